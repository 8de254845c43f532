// Moves boxes of pixels between tensors and shared memory, four values at a time.
// Shared memory always holds [channel][y][x] in float32, whatever the tensor's layout and type.

constexpr int kHalo = 4, kSide = 2 * kHalo + 1;  // the largest radius; mirrored in flowtrain/ops/cuda_plan.py

INLINE int divide_up(int value, int step) { return (value + step - 1) / step; }
INLINE bool within(int shift, int radius) { return -radius <= shift && shift <= radius; }

// Along which axis a tensor can be moved in aligned vectors. The plan promises that a vector is then
// wholly inside or wholly outside the tensor. Mirrored in flowtrain/ops/cuda_plan.py.
enum Vectors { kNoVectors, kAlongX, kAlongChannels };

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

  INLINE unsigned offset(int c, int y, int x) const {
    return c * channel_stride + y * y_stride + x * x_stride;
  }

  // Bit n says whether x + n is inside the image.
  template <int kCount>
  INLINE unsigned columns(int x) const {
    unsigned mask = 0;
#pragma unroll
    for (int n = 0; n < kCount; ++n) mask |= inside(x + n, width) << n;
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

#define SAMPLE_PARAMETERS(name) \
  T* name##_data, i64 name##_b, unsigned name##_c, unsigned name##_y, unsigned name##_x, int name##_vectors
#define SAMPLE(name, channels) \
  Sample<T>{name##_data + b * name##_b, name##_c, name##_y, name##_x, name##_vectors, channels, height, width}

// A box that a block of kThreads threads moves together. A thread keeps one channel and x, and steps
// through y: that needs few registers, and neighbouring threads take neighbouring addresses.
template <int kChannels, int kHeight, int kWidth, int kThreads>
struct Box {
  static_assert(kChannels % 4 == 0 && kWidth % 4 == 0, "a box is made of quads along either axis");
  static constexpr int kRowQuads = kChannels * kWidth / 4;
  static_assert(kRowQuads <= kThreads, "a turn moves whole rows");
  static constexpr int kTurnRows = kThreads / kRowQuads, kTurns = (kHeight + kTurnRows - 1) / kTurnRows;

  alignas(16) float values[kChannels][kHeight * kWidth + 4];  // padded, to spread channels over the banks

  INLINE float* row(int c, int y) { return values[c] + y * kWidth; }

  // Where this thread's quad starts in one turn.
  struct Place {
    bool along_channels, exists;
    int c, y, x;

    INLINE Place(int turn, int vectors) : along_channels(vectors == kAlongChannels) {
      const unsigned quad = threadIdx.x % kRowQuads;
      c = along_channels ? quad % (kChannels / 4) * 4 : quad / (kWidth / 4);
      x = along_channels ? quad / (kChannels / 4) : quad % (kWidth / 4) * 4;
      y = turn * kTurnRows + threadIdx.x / kRowQuads;
      exists = threadIdx.x < kTurnRows * kRowQuads && y < kHeight;
    }
  };

  INLINE void put(const Place& place, const float (&from)[4]) {
    if (place.along_channels) {
#pragma unroll
      for (int n = 0; n < 4; ++n) row(place.c + n, place.y)[place.x] = from[n];
    } else {
      quad_at(row(place.c, place.y)[place.x]) = Quad<float>::of(from);
    }
  }

  INLINE void take(const Place& place, float (&to)[4]) {
    if (place.along_channels) {
#pragma unroll
      for (int n = 0; n < 4; ++n) to[n] = row(place.c + n, place.y)[place.x];
    } else {
      read_shared(to, row(place.c, place.y) + place.x);
    }
  }
};

// A thread's share of a box, in registers. The next box is fetched while the last one is in use.
template <typename T, typename BoxType>
struct InFlight {
  Quad<T> quads[BoxType::kTurns];

  // (c, y, x) is the box's corner; c and x are multiples of 4.
  INLINE void fetch(const Sample<T>& from, int c, int y, int x) {
    // The branch is outside the loop, so that all the loads are under way at once.
    from.vectors == kNoVectors ? fetch_as<false>(from, c, y, x) : fetch_as<true>(from, c, y, x);
  }

  template <bool kIsVector>
  INLINE void fetch_as(const Sample<T>& from, int c, int y, int x) {
    const typename BoxType::Place first(0, from.vectors);
    const unsigned start = from.offset(c + first.c, y + first.y, x + first.x);
    const unsigned mask = c + first.c < from.channels ? from.template columns<4>(x + first.x) : 0;
#pragma unroll
    for (int turn = 0; turn < BoxType::kTurns; ++turn) {
      const typename BoxType::Place place(turn, from.vectors);
      const bool is_inside = place.exists && inside(y + place.y, from.height);
      const unsigned row_start = start + turn * BoxType::kTurnRows * from.y_stride;
      quads[turn] = from.template load<kIsVector>(row_start, is_inside ? mask : 0);
    }
  }

  INLINE void land(BoxType& box, int vectors) const {
#pragma unroll
    for (int turn = 0; turn < BoxType::kTurns; ++turn) {
      const typename BoxType::Place place(turn, vectors);
      float wide[4];
      quads[turn].unpack(wide);
      if (place.exists) box.put(place, wide);
    }
  }
};
