// What the two windowed kernels share. They are the tiled kernels for any radius and dilation.
//
// A search too large for shared memory is taken a window at a time: some vertical shifts, by some runs
// of horizontal ones. The plan chooses the window's size. A run is the nine shifts that a thread takes at
// once. Runs start eight apart, so that they read aligned vectors, and a radius of 4n takes exactly n.
//
// Under dilation a pixel meets only those of its own phase, so a tile lies within one phase. An even
// dilation keeps the two neighbouring phases of columns together, and steps over one of them in shared
// memory. At dilation 2 a tile's rows are therefore whole, and move as vectors.

constexpr int kRunStep = kSide - 1;  // mirrored in flowtrain/ops/cuda_tiles.py

// One row of the search.
struct Runs {
  int side, count;
  int step;  // columns of a phase, from one shift to the next

  INLINE explicit Runs(const Problem& problem)
      : side(2 * problem.radius_x + 1),
        count(side > 1 ? divide_up(side - 1, kRunStep) : 1),
        step(problem.dilation_x % 2 ? 1 : 2) {}

  // A run's first shift belongs to the run before it, if there is one. The others come in pairs, as `side` is odd.
  INLINE bool owns(int run, int j) const { return (j > 0 || run == 0) & (j + j % 2 < side - run * kRunStep); }

  // In columns: how far a number of runs reach, and how far a run's first shift moves a pixel.
  INLINE int reach(int runs) const { return runs * kRunStep * step; }
  INLINE int start(int run) const { return reach(run) - side / 2 * step; }
};

// A block's tile, in the coordinates of its phase.
template <int kWidth, int kHeight>
struct PhaseTile {
  static_assert(kWidth % 8 == 0, "a Patch's gaps assume it");

  const Problem& problem;
  unsigned y_period, x_period, first_y, first_x, b;  // which pixels of which sample the phase holds
  int height, width;                                 // of the phase
  int top, left;

  INLINE PhaseTile(unsigned number, const Problem& problem, const Runs& runs)
      : problem(problem), y_period(problem.dilation_y), x_period(problem.dilation_x >> (runs.step - 1)) {
    first_x = peel(number, x_period);
    left = peel(number, divide_up(divide_up(problem.width, x_period), kWidth)) * kWidth;
    top = peel(number, divide_up(divide_up(problem.height, y_period), kHeight)) * kHeight;
    first_y = peel(number, y_period);
    b = number;
    height = divide_up(problem.height - first_y, y_period);
    width = divide_up(problem.width - first_x, x_period);
  }

  // The phase as an image of its own. One of the quads that will be moved starts at column `x`.
  template <typename T>
  INLINE Sample<T> view(T* tensor, const Layout& layout, int channels, int x) const {
    Sample<T> sample(tensor, layout, b, channels, problem, false);
    sample.data = computed_once(sample.data + sample.offset(0, first_y, first_x));
    sample.y_stride *= y_period;
    sample.x_stride *= x_period;
    sample.height = height;
    sample.width = width;
    if (sample.vectors == kAlongX && (x_period > 1 || x % 4)) sample.vectors = kNoVectors;
    return sample;
  }
};

// Four channels by four columns are four vectors in either layout. This turns one layout into the other.
INLINE void transpose(float (*square)[4]) {
#pragma unroll
  for (int m = 0; m < 4; ++m) {
#pragma unroll
    for (int n = 0; n < m; ++n) {
      const float below = square[m][n];
      square[m][n] = square[n][m];
      square[n][m] = below;
    }
  }
}

// Some channels of a rectangle of pixels in shared memory, in float32: like Planes, but the plan sets the size.
// Gaps put quads that move together in different banks: those of an even row and the next, and those four
// channels apart. Mirrored in flowtrain/ops/cuda_tiles.py.
template <int kChannels>
struct Patch {
  static_assert(kChannels % 4 == 0, "a patch is filled four channels at a time");
  static constexpr int kChannelGap = kChannels < 32 ? 8 : 4;

  int rows, columns, row_gap, plane;

  INLINE Patch(int rows, int columns)
      : rows(rows), columns(columns), row_gap((16 - columns) & 31), plane(rows * columns + rows / 2 * row_gap) {}

  INLINE int size() const { return channel(kChannels); }
  INLINE int channel(unsigned c) const { return c * plane + c / 4 * kChannelGap; }
  INLINE int index(int y, int x) const { return y * columns + ((y + 1) >> 1) * row_gap + x; }

  // (first_channel, top, left) is the patch's corner in `from`. Neighbouring threads take neighbouring addresses.
  template <int kThreads, typename T>
  INLINE void fill(float* to, const Sample<T>& from, int first_channel, int top, int left) const {
    if (from.vectors == kAlongX) {
      fill_by_squares<kThreads, false>(to, from, first_channel, top, left);
    } else if (from.vectors == kAlongChannels) {
      fill_by_squares<kThreads, true>(to, from, first_channel, top, left);
    } else {
      fill_by_values<kThreads>(to, from, first_channel, top, left);
    }
  }

  template <int kThreads, bool kByChannel, typename T>
  INLINE void fill_by_squares(float* to, const Sample<T>& from, int first_channel, int top, int left) const {
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < unsigned(kChannels * rows * columns) / 16; item += kThreads) {
      unsigned y = item;
      const int inner = kByChannel ? peel<unsigned>(y, kChannels / 4) : 0, x = peel<unsigned>(y, columns / 4) * 4;
      const int c = (kByChannel ? inner : peel<unsigned>(y, kChannels / 4)) * 4;
      const unsigned start = from.offset(first_channel + c, top + y, left + x);
      Quad<T> quads[4];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int deeper = kByChannel ? 0 : n, across = kByChannel ? n : 0;
        const bool exists = from.has(first_channel + c + deeper, top + y, left + x + across);
        quads[n] = from.template load<true>(start + from.offset(deeper, 0, across), exists);
      }
      float square[4][4];
#pragma unroll
      for (int n = 0; n < 4; ++n) quads[n].unpack(square[n]);
      if (kByChannel) transpose(square);
      // Indexed as quads, or else the compiler stores single values.
      Quad<float>* const target = &quad_at(to[channel(c) + index(y, x)]);
#pragma unroll
      for (int n = 0; n < 4; ++n) target[n * (plane / 4)] = Quad<float>::of(square[n]);
    }
  }

  template <int kThreads, typename T>
  INLINE void fill_by_values(float* to, const Sample<T>& from, int first_channel, int top, int left) const {
    constexpr int kCount = kChannels % 8 ? 4 : 8;  // channels that are under way at once
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < unsigned(kChannels * rows * columns) / kCount; item += kThreads) {
      unsigned y = item;
      const int x = peel<unsigned>(y, columns), c = peel<unsigned>(y, kChannels / kCount) * kCount;
      const unsigned start = from.offset(first_channel + c, top + y, left + x);
      T values[kCount];
#pragma unroll
      for (int n = 0; n < kCount; ++n) {
        const bool exists = from.has(first_channel + c + n, top + y, left + x);
        values[n] = exists ? from.data[start + n * from.channel_stride] : T();
      }
#pragma unroll
      for (int n = 0; n < kCount; ++n) to[channel(c) + channel(n) + index(y, x)] = widen(values[n]);
    }
  }
};
