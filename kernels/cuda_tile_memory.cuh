// How the tiled kernels see a tensor, how they lay a tile out in shared memory, and who takes which pixels.
//
// Reading shared memory is what limits them. A vector load takes half the time when each two neighbouring
// threads ask for the same address. So such a pair takes the same columns of two neighbouring rows, and the
// lower thread's vertical shift is one less, which makes both read the same row of the other image.

constexpr int kHalo = 4, kSide = 2 * kHalo + 1;  // the largest radius; mirrored in flowtrain/ops/cuda_tiles.py

INLINE unsigned divide_up(unsigned value, unsigned step) { return (value + step - 1) / step; }
INLINE bool within(int shift, int radius) { return -radius <= shift && shift <= radius; }

// The vertical shift that row y takes in each of nine turns.
INLINE int shift_in_turn(int turn, int y) { return turn == 0 && y & 1 ? kHalo : turn - (y & 1) - kHalo; }

// A thread's four pixels in its tile. `team` counts the threads that have the same ones.
template <int kWidth, int kHeight>
struct Seat {
  static_assert(kWidth % 4 == 0 && kHeight % 2 == 0, "threads take four columns, and pairs of them two rows");
  int y, x, team;

  INLINE explicit Seat(unsigned thread = threadIdx.x) {
    y = peel(thread, 2u);
    x = peel<unsigned>(thread, kWidth / 4) * 4;
    y += peel<unsigned>(thread, kHeight / 2) * 2;
    team = thread;
  }
};

// Four values as they are stored. They stay packed until used, since unpacking waits for the load.
template <typename T>
struct alignas(4 * sizeof(T)) Quad {
  unsigned words[sizeof(T)];

  INLINE void unpack(float* to) const {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if constexpr (sizeof(T) == 4) {
        to[n] = float_of(words[n]);
      } else {
        to[n] = widen(T{static_cast<unsigned short>(words[n / 2] >> (n % 2 * 16))});
      }
    }
  }

  static INLINE Quad of(const T (&values)[4]) {
    if constexpr (sizeof(T) == 4) {
      return {{bits_of(values[0]), bits_of(values[1]), bits_of(values[2]), bits_of(values[3])}};
    } else {
      return {{values[0].bits | static_cast<unsigned>(values[1].bits) << 16,
               values[2].bits | static_cast<unsigned>(values[3].bits) << 16}};
    }
  }
};

template <typename T>
INLINE Quad<T>& quad_at(T& first) {
  return reinterpret_cast<Quad<T>&>(first);
}

template <int kCount>
INLINE void read_shared(float (&to)[kCount], float* from) {
#pragma unroll
  for (int start = 0; start < kCount; start += 4) {
    const Quad<float> quad = quad_at(from[start]);  // a copy, so that it is one load
    quad.unpack(to + start);
  }
}

// One sample of a tensor. The plan promises that offsets within it fit 32 bits, which saves registers
// and instructions. Those of places outside it may wrap round, and are never used.
template <typename T>
struct Sample {
  T* data;
  unsigned channel_stride, y_stride, x_stride;
  int vectors, channels, height, width;

  // A kernel that knows `is_along_x` when it is compiled drops the code for all other layouts.
  INLINE Sample(T* tensor, const Layout& layout, i64 b, int channels, const Problem& problem, bool is_along_x)
      : data(tensor + b * layout.batch_stride),
        channel_stride(layout.channel_stride),
        y_stride(layout.y_stride),
        x_stride(is_along_x ? 1 : layout.x_stride),
        vectors(is_along_x ? int(kAlongX) : int(layout.vectors)),
        channels(channels),
        height(problem.height),
        width(problem.width) {}

  INLINE unsigned offset(int c, int y, int x) const {
    return c * channel_stride + y * y_stride + x * x_stride;
  }

  INLINE bool has(int c, int y, int x) const { return (c < channels) & inside(y, height) & inside(x, width); }

  // Bit n says whether x + n is inside the image.
  INLINE unsigned columns(int x) const {
    unsigned mask = 0;
#pragma unroll
    for (int n = 0; n < 4; ++n) mask |= inside(x + n, width) << n;
    return mask;
  }

  // Four values from `start` on: a vector along the tensor's own axis, or else scalars along x.
  // The low bits of `mask` say which exist. The others read as zero and are not written.
  template <bool kIsVector>
  INLINE Quad<T> load(unsigned start, unsigned mask) const {
    if constexpr (kIsVector) {
      Quad<T> quad = {};
      if (mask & 1) quad = quad_at(data[start]);
      return quad;
    } else {
      return Quad<T>::of(
          {get(start, mask, 0), get(start, mask, 1), get(start, mask, 2), get(start, mask, 3)});
    }
  }

  INLINE T get(unsigned start, unsigned mask, int n) const {
    return mask >> n & 1 ? data[start + n * x_stride] : T();
  }

  INLINE void store(unsigned start, unsigned mask, const float (&sums)[4], float scale) const {
    T values[4];
#pragma unroll
    for (int n = 0; n < 4; ++n) narrow(values[n], sums[n] * scale);
    if (vectors != kNoVectors) {
      if (mask & 1) quad_at(data[start]) = Quad<T>::of(values);
    } else {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        if (mask >> n & 1) data[start + n * x_stride] = values[n];
      }
    }
  }
};

// One channel of a tile and its border, in float32 whatever the tensor's type.
// The gaps between rows put any eight quads that are read together in different banks: with a border,
// eight along the even or the odd rows, and without, four of each. Mirrored in flowtrain/ops/cuda_tiles.py.
template <int kTileWidth, int kTileHeight, int kBorder>
struct Plane {
  static constexpr int kWidth = kTileWidth + 2 * kBorder, kHeight = kTileHeight + 2 * kBorder;
  static constexpr int kRowQuads = kWidth / 4, kHalfQuads = kRowQuads * kHeight / 2;
  // In quads: from one even row to the next, and from an even row to the odd one below it.
  static constexpr int kPairStep = kBorder ? 2 * kRowQuads + ((kTileWidth / 4 - 2 * kRowQuads) & 7) : kRowQuads;
  static constexpr int kOddStep = kBorder ? kRowQuads : kHalfQuads + ((4 - kHalfQuads) & 7);
  static constexpr int kQuads = ((kHeight / 2 - 1) * kPairStep + kOddStep + kRowQuads) | 1;  // odd: for the banks

  alignas(16) float values[4 * kQuads];

  static INLINE int index(int y, int x) { return 4 * ((y >> 1) * kPairStep + (y & 1) * kOddStep) + x; }
};
