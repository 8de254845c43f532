// Vectors, and copies between any two layouts and stored types.

#ifndef VECTOR_BYTES  // set by tests, to run the logic of a width that their machine lacks
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#ifdef __x86_64__
#define VECTOR_REGISTER "+v"
#endif
#endif

#define NOINLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")

constexpr i64 divide_up(i64 value, i64 step) { return (value + step - 1) / step; }
constexpr i64 round_up(i64 value, i64 step) { return divide_up(value, step) * step; }

// The compiler's own vector type, which becomes SSE, AVX, AVX-512 or NEON.
template <typename F, int kCount = VECTOR_BYTES / sizeof(F)>
struct Simd {
  typedef F Vector __attribute__((vector_size(kCount * sizeof(F))));
  static constexpr i64 kLanes = kCount;

  template <typename T>
  static INLINE Vector load(const T* from) {
    Vector value;
    if constexpr (std::is_same_v<T, F>) {
      std::memcpy(&value, from, sizeof value);
    } else {
      F wide[kLanes];
      _Pragma("GCC unroll 1") for (int n = 0; n < kLanes; ++n) wide[n] = widen(from[n]);
      value = load(wide);
    }
    return value;
  }

  template <typename T>
  static INLINE void store(T* to, Vector value) {
    if constexpr (std::is_same_v<T, F>) {
      std::memcpy(to, &value, sizeof value);
    } else {
      F wide[kLanes];
      store(wide, value);
      _Pragma("GCC unroll 1") for (int n = 0; n < kLanes; ++n) narrow(to[n], wide[n]);
    }
  }

  // Left alone, GCC repeats the load in every multiply-add that uses it. Most such loads straddle two
  // cache lines, which doubles their cost.
  static INLINE Vector load_once(const F* from) {
    Vector value = load(from);
#ifdef VECTOR_REGISTER
    asm("" : VECTOR_REGISTER(value));
#endif
    return value;
  }

  // Each round pairs the rows that are kDistance apart.
  template <int kDistance = kCount / 2>
  static INLINE void transpose(Vector (&rows)[kCount]) {
    if constexpr (kDistance > 0) {
      constexpr auto lanes = std::make_integer_sequence<int, kCount>();
      UNROLL for (int n = 0; n < kCount; ++n) {
        if (n & kDistance) continue;
        const Vector a = rows[n], b = rows[n + kDistance];
        rows[n] = mix<kDistance, 0>(a, b, lanes);
        rows[n + kDistance] = mix<kDistance, 1>(a, b, lanes);
      }
      transpose<kDistance / 2>(rows);
    }
  }

 private:
  // Where a lane of a pair's first or second result comes from, counting through both of its inputs.
  // Far rows swap whole blocks, and near rows interleave within 16 bytes. Either is one instruction.
  static constexpr int source_lane(int lane, int distance, int half) {
    constexpr int kNear = std::min<int>(kCount, 16 / sizeof(F));
    if (distance >= kNear) return (lane & ~distance) + half * distance + (lane & distance ? kCount : 0);
    return lane / kNear * kNear + (half * kNear + lane % kNear) / 2 + lane % 2 * kCount;
  }

  template <int kDistance, int kHalf, int... kLane>
  static INLINE Vector mix(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, source_lane(kLane, kDistance, kHalf)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){source_lane(kLane, kDistance, kHalf)...});
#endif
  }
};

template <typename T>
struct Matrix {
  T* data;
  i64 row_stride, column_stride;

  Matrix at(i64 row, i64 column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// In both fast copies, the last piece overlaps the one before it, and a small matrix takes narrower vectors.
template <int kLanes, typename To, typename From>
INLINE void copy_rows(Matrix<To> to, Matrix<From> from, i64 rows, i64 columns) {
  using S = Simd<Wide<To>, kLanes>;
  if constexpr (kLanes > 1) {
    if (columns < kLanes) return copy_rows<kLanes / 2>(to, from, rows, columns);
  }
  for (i64 row = 0; row < rows; ++row, to.data += to.row_stride, from.data += from.row_stride) {
    for (i64 x = 0; x < columns - kLanes; x += kLanes) S::store(to.data + x, S::load(from.data + x));
    S::store(to.data + columns - kLanes, S::load(from.data + columns - kLanes));
  }
}

// The rows of `to` and the columns of `from` are dense.
template <int kLanes, typename To, typename From>
INLINE void copy_transposing(Matrix<To> to, Matrix<From> from, i64 rows, i64 columns) {
  using S = Simd<Wide<To>, kLanes>;
  if constexpr (kLanes > 1) {
    if (std::min(rows, columns) < kLanes) return copy_transposing<kLanes / 2>(to, from, rows, columns);
  }
  for (i64 next_column = 0; next_column < columns; next_column += kLanes) {
    for (i64 next_row = 0; next_row < rows; next_row += kLanes) {
      const i64 row = std::min(next_row, rows - kLanes), column = std::min(next_column, columns - kLanes);
      const From* source = from.data + column * from.column_stride + row;
      To* target = to.data + row * to.row_stride + column;
      typename S::Vector square[kLanes];
      UNROLL for (int n = 0; n < kLanes; ++n) square[n] = S::load(source + n * from.column_stride);
      S::transpose(square);
      UNROLL for (int n = 0; n < kLanes; ++n) S::store(target + n * to.row_stride, square[n]);
    }
  }
}

template <typename To, typename From>
NOINLINE void copy(Matrix<To> to, Matrix<From> from, i64 rows, i64 columns) {
  constexpr int kLanes = Simd<Wide<To>>::kLanes;
  if (to.column_stride != 1) to = to.transposed(), from = from.transposed(), std::swap(rows, columns);
  if (to.column_stride == 1 && from.column_stride == 1) return copy_rows<kLanes>(to, from, rows, columns);
  if (to.column_stride == 1 && from.row_stride == 1) return copy_transposing<kLanes>(to, from, rows, columns);
  for (i64 row = 0; row < rows; ++row) {
    for (i64 x = 0; x < columns; ++x) narrow(*to.at(row, x).data, widen(*from.at(row, x).data));
  }
}
