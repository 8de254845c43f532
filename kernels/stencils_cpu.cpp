// Small windows over float32 maps with a few contiguous channels, such as flow. There are no gradients.
//
// In torch each of these is tens of operators, and each operator is a pass over memory. Here a window's
// whole arithmetic stays in registers. flowtrain/ops/stencils.py has the same functions in torch.
//
// A pixel outside a map is the nearest one inside, unless a function says otherwise.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace {

#include "float_vector.h"

typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
using i64 = int64_t;

#define INLINE inline __attribute__((always_inline))

struct Maps {
  float* data;
  i64 batch, channels, height, width;

  INLINE float* row(i64 pair, i64 channel, i64 y) const {
    return data + ((pair * channels + channel) * height + std::clamp<i64>(y, 0, height - 1)) * width;
  }

  INLINE Vector read(i64 pair, i64 channel, i64 y, i64 x) const {
    const float* from = row(pair, channel, y);
    Vector value;
    if (x >= 0 && x + LANES <= width) {
      std::memcpy(&value, from + x, sizeof value);
    } else {
      for (int n = 0; n < LANES; ++n) value[n] = from[std::clamp<i64>(x + n, 0, width - 1)];
    }
    return value;
  }

  // Writes every `step`-th pixel from x on, as far as the row goes.
  INLINE void write(i64 pair, i64 channel, i64 y, i64 x, Vector value, int step = 1) const {
    float* to = row(pair, channel, y) + x;
    if (step == 1 && x + LANES <= width) {
      std::memcpy(to, &value, sizeof value);
    } else {
      for (int n = 0; n < LANES && x + n * step < width; ++n) to[n * step] = value[n];
    }
  }
};

template <class Work>
void for_each_row(const Maps& maps, int threads, Work work) {
#pragma omp parallel for num_threads(threads) schedule(static) if (maps.height * maps.width > 512)
  for (i64 n = 0; n < maps.batch * maps.height; ++n) work(n / maps.height, n % maps.height);
}

INLINE Vector larger(Vector a, Vector b) { return a > b ? a : b; }

// For x <= 0. It stops at e^-60, since products of smaller numbers would be subnormal, and slow.
INLINE Vector exponential(Vector x) {
  x = larger(Vector{} - 60, x);
  const Integers power = __builtin_convertvector(x * 1.44269504f - 0.5f, Integers);
  const Vector whole = __builtin_convertvector(power, Vector);
  const Vector r = x - whole * 0.693359375f + whole * 2.12194440e-4f;  // ln 2 in two parts
  Vector series = Vector{} + 1.f / 5040;
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * r + term;
  return series * (Vector)((power + 127) << 23);
}

// For a normal x > 0, by the series of 2 atanh round the nearest power of 2.
INLINE Vector logarithm(Vector x) {
  const Integers power = ((Integers)x - 0x3f3504f3) >> 23;  // the bits of sqrt(1/2)
  const Vector rest = (Vector)((Integers)x - power * (1 << 23));
  const Vector s = (rest - 1) / (rest + 1), square = s * s;
  const Vector series = 2 + square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7)));
  return s * series + __builtin_convertvector(power, Vector) * 0.693147181f;
}

// Returns 1 over the sum, which the caller still has to multiply by.
template <int COUNT>
INLINE Vector softmax(Vector (&values)[COUNT]) {
  Vector most = values[0], sum{};
  for (const Vector& value : values) most = larger(most, value);
  for (Vector& value : values) sum += value = exponential(value - most);
  return 1 / sum;
}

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

INLINE Integers within(Integers index, i64 size) {
  index = index < 0 ? Integers{} : index;
  return index < int(size) ? index : Integers{} + int(size - 1);
}

INLINE Vector gather(const float* from, Integers places) {
#ifdef __AVX512F__
  return _mm512_mask_i32gather_ps(Vector{}, 0xffff, (__m512i)places, from, sizeof(float));
#else
  Vector value;
  for (int n = 0; n < LANES; ++n) value[n] = from[places[n]];
  return value;
#endif
}

template <int TAPS>
void warp(const Maps& image, const Maps& flow, const Maps& out, int threads) {
  Vector lanes;
  for (int n = 0; n < LANES; ++n) lanes[n] = n;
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

extern "C" void stencil_filter(const Maps* in, const Maps* out, const float* taps, int count, int threads) {
  (count == 2 ? filter<2, 2> : count == 3 ? filter<3, 1> : filter<4, 2>)(*in, *out, taps, threads);
}

// Bilinear with zeros outside, or bicubic.
extern "C" void stencil_warp(const Maps* image, const Maps* flow, const Maps* out, int is_cubic, int threads) {
  (is_cubic ? warp<4> : warp<2>)(*image, *flow, *out, threads);
}

// Each pixel gives factor x factor pixels, each a softmax-weighted mean of 3x3 neighbours.
extern "C" void stencil_mix(const Maps* flow, const Maps* logits, const Maps* out, int distance, int factor,
                            int threads) {
  for_each_row(*flow, threads, [&](i64 pair, i64 y) {
    for (i64 x = 0; x < flow->width; x += LANES) {
      for (int part = 0; part < factor * factor; ++part) {
        Vector weights[9];
        for (int n = 0; n < 9; ++n) weights[n] = logits->read(pair, n * factor * factor + part, y, x);
        const Vector scale = softmax(weights);
        for (i64 channel = 0; channel < flow->channels; ++channel) {
          Vector sum{};
          for (int n = 0; n < 9; ++n) {
            sum += weights[n] * flow->read(pair, channel, y + (n / 3 - 1) * distance, x + (n % 3 - 1) * distance);
          }
          out->write(pair, channel, factor * y + part / factor, factor * x + part % factor, sum * scale, factor);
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
