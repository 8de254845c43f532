// What the kernels of stencils_cpu.cpp share: contiguous maps, and arithmetic on vectors of their pixels.

typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
using i64 = int64_t;

#define INLINE inline __attribute__((always_inline))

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

INLINE Integers lane_numbers() {
  Integers numbers;
  for (int n = 0; n < LANES; ++n) numbers[n] = n;
  return numbers;
}

struct Maps {
  float* data;
  i64 batch, channels, height, width;

  INLINE float* row(i64 pair, i64 channel, i64 y) const {
    return data + ((pair * channels + channel) * height + std::clamp<i64>(y, 0, height - 1)) * width;
  }

  INLINE Vector read(i64 pair, i64 channel, i64 y, i64 x) const {
    const float* from = row(pair, channel, y);
    if (x < 0 || x + LANES > width) return gather(from, within(lane_numbers() + int(x), width));
    Vector value;
    std::memcpy(&value, from + x, sizeof value);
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

// The first `count` numbers. The other lanes get `rest`.
INLINE Vector load(const float* from, i64 count, float rest = 0) {
  Vector value = Vector{} + rest;
#ifdef __AVX512F__
  value = _mm512_mask_loadu_ps(value, count < LANES ? (1 << count) - 1 : 0xffff, from);
#else
  if (count >= LANES) std::memcpy(&value, from, sizeof value);
  else std::copy_n(from, count, reinterpret_cast<float*>(&value));
#endif
  return value;
}

INLINE void store(float* to, i64 count, Vector value) {
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, count < LANES ? (1 << count) - 1 : 0xffff, value);
#else
  if (count >= LANES) std::memcpy(to, &value, sizeof value);
  else std::memcpy(to, &value, count * sizeof(float));
#endif
}

INLINE float total(Vector value) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[LANES / 4], sum{};
  std::memcpy(parts, &value, sizeof value);
  for (const Four& part : parts) sum += part;
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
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
