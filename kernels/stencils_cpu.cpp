// Small windows over float32 maps with a few contiguous channels, such as flow. There are no gradients.
//
// In torch each of these is tens of operators, and each operator is a pass over memory. Here a window's
// whole arithmetic stays in registers. flowtrain/ops/stencils.py has the same functions in torch.
//
// A pixel outside a map is the nearest one inside, unless a function says otherwise.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace {

#include "float_vector.h"
#include "stencil_maps.h"

template <int TAPS, int STRIDE>
void filter(const Maps& in, const Maps& out, const float* taps, int threads) {
  constexpr int BEFORE = (TAPS - 1) / 2;
  for_each_row(out, threads, [&](i64 pair, i64 y) {
    thread_local std::vector<float> scratch;
    scratch.resize(in.width + 2 * TAPS);
    float* __restrict const line = scratch.data() + BEFORE;
    float weights[TAPS];
    std::copy_n(taps, TAPS, weights);
    for (i64 channel = 0; channel < in.channels; ++channel) {
      const float* rows[TAPS];
      for (int n = 0; n < TAPS; ++n) rows[n] = in.row(pair, channel, STRIDE * y + n - BEFORE);
      for (i64 x = 0; x < in.width; ++x) {
        float sum = 0;
        for (int n = 0; n < TAPS; ++n) sum += weights[n] * rows[n][x];
        line[x] = sum;
      }
      std::fill_n(line - BEFORE, BEFORE, line[0]);
      std::fill_n(line + in.width, TAPS, line[in.width - 1]);
      float* __restrict const to = out.row(pair, channel, y);
      for (i64 x = 0; x < out.width; ++x) {
        float sum = 0;
        for (int n = 0; n < TAPS; ++n) sum += weights[n] * line[STRIDE * x + n - BEFORE];
        to[x] = sum;
      }
    }
  });
}

template <int FACTOR>
void enlarge(const Maps& in, const Maps& out, int threads) {
  for_each_row(out, threads, [&](i64 pair, i64 y) {
    thread_local std::vector<float> scratch;
    scratch.resize((FACTOR + 1) * in.width + 2);
    float* __restrict const line = scratch.data() + 1;
    float* __restrict const wide = line + in.width + 1;
    const float down = (y % FACTOR + 0.5f) / FACTOR - 0.5f;
    for (i64 channel = 0; channel < in.channels; ++channel) {
      const float* const near = in.row(pair, channel, y / FACTOR);
      const float* const far = in.row(pair, channel, y / FACTOR + (down < 0 ? -1 : 1));
      for (i64 x = 0; x < in.width; ++x) line[x] = near[x] + std::abs(down) * (far[x] - near[x]);
      line[-1] = line[0], line[in.width] = line[in.width - 1];
      for (i64 x = 0; x < in.width; ++x) {
        for (int part = 0; part < FACTOR; ++part) {
          const float across = (part + 0.5f) / FACTOR - 0.5f;
          wide[FACTOR * x + part] = line[x] + std::abs(across) * (line[x + (across < 0 ? -1 : 1)] - line[x]);
        }
      }
      std::copy_n(wide, out.width, out.row(pair, channel, y));
    }
  });
}

// The first pixel and the weights of one axis. A position that is not a number lies outside.
template <int TAPS>
INLINE Integers interpolation(Vector position, i64 size, Vector (&weights)[TAPS]) {
  position = -larger(-larger(position, Vector{} - 4), Vector{} - float(size + 4));
  Integers low = __builtin_convertvector(position, Integers);
  low += __builtin_convertvector(low, Vector) > position;  // true is -1
  const Vector t = position - __builtin_convertvector(low, Vector), s = 1 - t;
  if constexpr (TAPS == 2) {
    weights[0] = low >= 0 && low < int(size) ? s : Vector{};
    weights[1] = low >= -1 && low < int(size) - 1 ? t : Vector{};
    return low;
  } else {  // Keys' kernel, with torch's a = -0.75
    weights[0] = -0.75f * t * s * s, weights[3] = -0.75f * s * t * t;
    weights[1] = (1.25f * t - 2.25f) * t * t + 1, weights[2] = (1.25f * s - 2.25f) * s * s + 1;
    return low - 1;
  }
}

template <int TAPS>
void warp(const Maps& image, const Maps& flow, const Maps& out, int threads) {
  const Vector lanes = __builtin_convertvector(lane_numbers(), Vector);
  for_each_row(out, threads, [&](i64 pair, i64 y) {
    for (i64 x = 0; x < out.width; x += LANES) {
      Vector across[TAPS], down[TAPS];
      const Integers left = interpolation(flow.read(pair, 0, y, x) + (lanes + float(x)), image.width, across);
      const Integers top = interpolation(flow.read(pair, 1, y, x) + float(y), image.height, down);
      for (i64 channel = 0; channel < image.channels; ++channel) {
        const float* const plane = image.row(pair, channel, 0);
        Vector sum{};
        for (int i = 0; i < TAPS; ++i) {
          const Integers start = within(top + i, image.height) * int(image.width);
          Vector line{};
          for (int j = 0; j < TAPS; ++j) line += across[j] * gather(plane, start + within(left + j, image.width));
          sum += down[i] * line;
        }
        out.write(pair, channel, y, x, sum);
      }
    }
  });
}

}  // namespace

#include "stencil_channels.h"

extern "C" void stencil_filter(const Maps* in, const Maps* out, const float* taps, int count, int threads) {
  (count == 2 ? filter<2, 2> : count == 3 ? filter<3, 1> : filter<4, 2>)(*in, *out, taps, threads);
}

// Bilinear, by a factor of 2 or 4. `out` may lack the last rows and columns.
extern "C" void stencil_enlarge(const Maps* in, const Maps* out, int factor, int threads) {
  (factor == 2 ? enlarge<2> : enlarge<4>)(*in, *out, threads);
}

// Bilinear with zeros outside, or bicubic.
extern "C" void stencil_warp(const Maps* image, const Maps* flow, const Maps* out, int is_cubic, int threads) {
  (is_cubic ? warp<4> : warp<2>)(*image, *flow, *out, threads);
}

// Each pixel gives factor x factor pixels, each a softmax-weighted mean of 3x3 neighbours.
extern "C" void stencil_mix(const Maps* flow, const Maps* logits, const Maps* out, int distance, int factor,
                            int threads) {
  for_each_row(*flow, threads, [&](i64 pair, i64 y) {
    const Maps from = *flow, by = *logits, to = *out;  // No store can change a copy, so rows are found once.
    for (int part = 0; part < factor * factor; ++part) {
      for (i64 x = 0; x < from.width; x += LANES) {
        Vector weights[9];
        for (int n = 0; n < 9; ++n) weights[n] = by.read(pair, n * factor * factor + part, y, x);
        const Vector scale = softmax(weights);
        for (i64 channel = 0; channel < from.channels; ++channel) {
          Vector sum{};
#pragma GCC unroll 9
          for (int n = 0; n < 9; ++n) {
            sum += weights[n] * from.read(pair, channel, y + (n / 3 - 1) * distance, x + (n % 3 - 1) * distance);
          }
          to.write(pair, channel, factor * y + part / factor, factor * x + part % factor, sum * scale, factor);
        }
      }
    }
  });
}

// The channels of `settings` are the penalty on another flow, the penalty on distance, and the ridge.
extern "C" void stencil_fit(const Maps* flow, const Maps* logits, const Maps* settings, const Maps* out,
                            int dilation, int threads) {
  constexpr int RADIUS = FIT_RADIUS, SIDE = 2 * RADIUS + 1, COUNT = SIDE * SIDE;
  for_each_row(*flow, threads, [&](i64 pair, i64 y) {
    for (i64 x = 0; x < flow->width; x += LANES) {
      const Vector u = flow->read(pair, 0, y, x), v = flow->read(pair, 1, y, x);
      const Vector by_flow = settings->read(pair, 0, y, x), by_distance = settings->read(pair, 1, y, x);
      Vector du[COUNT], dv[COUNT], weights[COUNT];
      for (int n = 0; n < COUNT; ++n) {
        const int i = n / SIDE - RADIUS, j = n % SIDE - RADIUS;
        du[n] = flow->read(pair, 0, y + i * dilation, x + j * dilation) - u;
        dv[n] = flow->read(pair, 1, y + i * dilation, x + j * dilation) - v;
        weights[n] = logits->read(pair, n, y, x) - by_distance * float(i * i + j * j) -
                     by_flow * logarithm(du[n] * du[n] + dv[n] * dv[n] + float(SAME_FLOW));
      }
      const Vector scale = softmax(weights), ridge = settings->read(pair, 2, y, x);
      Vector mx{}, my{}, xx{}, xy{}, yy{};
      for (int n = 0; n < COUNT; ++n) {
        const float i = n / SIDE - RADIUS, j = n % SIDE - RADIUS;
        const Vector weight = weights[n] *= scale;
        mx += weight * j, my += weight * i, xx += weight * (j * j), xy += weight * (i * j), yy += weight * (i * i);
      }
      xx += ridge - mx * mx, xy -= mx * my, yy += ridge - my * my;
      const Vector determinant = xx * yy - xy * xy;
      const Vector tilt_x = (xy * my - yy * mx) / determinant, tilt_y = (xy * mx - xx * my) / determinant;
      Vector change_u{}, change_v{};
      for (int n = 0; n < COUNT; ++n) {
        const float i = n / SIDE - RADIUS, j = n % SIDE - RADIUS;
        const Vector share = weights[n] * (1 + tilt_x * (j - mx) + tilt_y * (i - my));
        change_u += share * du[n], change_v += share * dv[n];
      }
      out->write(pair, 0, y, x, u + change_u);
      out->write(pair, 1, y, x, v + change_v);
    }
  });
}
