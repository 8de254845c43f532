// The transforms of Winograd's F(4x4, 3x3) convolution (Lavin and Gray, CVPR 2016), for float32 maps whose
// channels lie side by side.
//
// A 4x4 tile of the result needs 6x6 pixels. In a basis of polynomials' values at six points, that
// convolution is 36 products in place of 144. The products are matrix multiplications over the channels,
// which torch does; here are only the changes of basis. A dilated convolution is an ordinary one on each
// of the map's interleaved lattices.
//
// A spectrum is a (36, tiles, channels) array. The points are 0, +-POINT_A, +-POINT_B and infinity.

#include <cstdint>
#include <cstring>

namespace {

#include "float_vector.h"

constexpr float A = POINT_A, B = POINT_B, AA = A * A, BB = B * B;

struct Call {
  int64_t height, width, channels, dilation, first_tile, tiles, threads;
  float* map;
  int64_t batch_stride, row_stride, column_stride;
  float* spectrum;
  const float* bias;  // or null
  int64_t adds;       // to the map's values, in place of overwriting them
  double slope;       // of a leaky ReLU on the result
};

template <class V>
inline V load(const float* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
inline void store(float* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// SIDE x SIDE pixels, from `margin` before a tile's corner. One outside the map is null.
template <int SIDE>
struct Pixels {
  float* at[SIDE][SIDE];

  Pixels(const Call& call, int64_t tile, int margin) {
    const int64_t step = call.dilation, span = 4 * step;
    const int64_t across = (call.width + span - 1) / span * step, down = (call.height + span - 1) / span * step;
    const int64_t column = tile % across, row = tile / across % down;
    const int64_t top = row / step * span + row % step, left = column / step * span + column % step;
    float* const frame = call.map + tile / across / down * call.batch_stride;
    for (int i = 0; i < SIDE; ++i) {
      for (int j = 0; j < SIDE; ++j) {
        const int64_t y = top + (i - margin) * step, x = left + (j - margin) * step;
        const bool is_inside = y >= 0 && y < call.height && x >= 0 && x < call.width;
        at[i][j] = is_inside ? frame + y * call.row_stride + x * call.column_stride : nullptr;
      }
    }
  }
};

// Six inputs to their spectrum.
template <class V>
inline void to_spectrum(const V (&d)[6], V (&out)[6]) {
  const V even_a = d[4] - BB * d[2], odd_a = A * (d[3] - BB * d[1]);
  const V even_b = d[4] - AA * d[2], odd_b = B * (d[3] - AA * d[1]);
  out[0] = AA * BB * d[0] - (AA + BB) * d[2] + d[4];
  out[1] = even_a + odd_a, out[2] = even_a - odd_a;
  out[3] = even_b + odd_b, out[4] = even_b - odd_b;
  out[5] = AA * BB * d[1] - (AA + BB) * d[3] + d[5];
}

// Four gradients of results to their spectrum: the transpose of from_spectrum.
template <class V>
inline void to_spectrum(const V (&g)[4], V (&out)[6]) {
  const V even_a = g[0] + AA * g[2], odd_a = A * (g[1] + AA * g[3]);
  const V even_b = g[0] + BB * g[2], odd_b = B * (g[1] + BB * g[3]);
  out[0] = g[0];
  out[1] = even_a + odd_a, out[2] = even_a - odd_a;
  out[3] = even_b + odd_b, out[4] = even_b - odd_b;
  out[5] = g[3];
}

template <class V>
inline void from_spectrum(const V (&m)[6], V (&out)[4]) {
  const V even_a = m[1] + m[2], odd_a = A * (m[1] - m[2]);
  const V even_b = m[3] + m[4], odd_b = B * (m[3] - m[4]);
  out[0] = m[0] + even_a + even_b;
  out[1] = odd_a + odd_b;
  out[2] = AA * even_a + BB * even_b;
  out[3] = AA * odd_a + BB * odd_b + m[5];
}

// As many channels of one tile as V holds, from `channel`. `plane` is the stride of the 36.
template <class V, int SIDE>
inline void gather(const Pixels<SIDE>& pixels, int64_t channel, float* spectrum, int64_t plane) {
  V half[6][SIDE], line[SIDE], out[6];
  for (int j = 0; j < SIDE; ++j) {
    for (int i = 0; i < SIDE; ++i) line[i] = pixels.at[i][j] ? load<V>(pixels.at[i][j] + channel) : V{};
    to_spectrum(line, out);
    for (int i = 0; i < 6; ++i) half[i][j] = out[i];
  }
  for (int i = 0; i < 6; ++i) {
    to_spectrum(half[i], out);
    for (int j = 0; j < 6; ++j) store(spectrum + (6 * i + j) * plane + channel, out[j]);
  }
}

template <class V>
inline void scatter(const Call& call, const Pixels<4>& pixels, int64_t channel, const float* spectrum) {
  const int64_t plane = call.tiles * call.channels;
  const V bias = call.bias ? load<V>(call.bias + channel) : V{};
  const float slope = float(call.slope);
  V half[4][6], line[6], out[4];
  for (int j = 0; j < 6; ++j) {
    for (int i = 0; i < 6; ++i) line[i] = load<V>(spectrum + (6 * i + j) * plane + channel);
    from_spectrum(line, out);
    for (int i = 0; i < 4; ++i) half[i][j] = out[i];
  }
  for (int i = 0; i < 4; ++i) {
    from_spectrum(half[i], out);
    for (int j = 0; j < 4; ++j) {
      if (!pixels.at[i][j]) continue;
      float* const target = pixels.at[i][j] + channel;
      const V value = out[j] + (call.adds ? load<V>(target) : bias);
      store<V>(target, value > 0 ? value : slope * value);
    }
  }
}

template <int SIDE>
void gather_all(const Call call) {
#pragma omp parallel for num_threads(call.threads) schedule(static)
  for (int64_t tile = 0; tile < call.tiles; ++tile) {
    const Pixels<SIDE> pixels(call, call.first_tile + tile, (SIDE - 4) / 2);
    float* const spectrum = call.spectrum + tile * call.channels;
    const int64_t plane = call.tiles * call.channels;
    int64_t channel = 0;
    for (; channel + LANES <= call.channels; channel += LANES) gather<Vector>(pixels, channel, spectrum, plane);
    // Writing some channels twice is faster than taking the rest one by one.
    if (channel && channel < call.channels) gather<Vector>(pixels, call.channels - LANES, spectrum, plane);
    if (call.channels < LANES) {
      for (; channel < call.channels; ++channel) gather<float>(pixels, channel, spectrum, plane);
    }
  }
}

}  // namespace

extern "C" void winograd_inputs(const Call* call) { gather_all<6>(*call); }

extern "C" void winograd_gradients(const Call* call) { gather_all<4>(*call); }

extern "C" void winograd_results(const Call* given) {
  const Call call = *given;
#pragma omp parallel for num_threads(call.threads) schedule(static)
  for (int64_t tile = 0; tile < call.tiles; ++tile) {
    const Pixels<4> pixels(call, call.first_tile + tile, 0);
    const float* const spectrum = call.spectrum + tile * call.channels;
    int64_t channel = 0;
    for (; channel + LANES <= call.channels; channel += LANES) scatter<Vector>(call, pixels, channel, spectrum);
    for (; channel < call.channels; ++channel) scatter<float>(call, pixels, channel, spectrum);
  }
}
