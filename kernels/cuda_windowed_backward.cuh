// Both gradients for any radius and dilation, as the same gathers as in cuda_tiled_backward.cuh.
//
// A large search has too many weights for the registers, so here the sums stay and the weights pass by.
// A block takes a tile and a chunk of channels of one gradient. Each team of its threads takes some of these
// channels, and a thread keeps their sums for four pixels. The block walks down the other input a row at a time,
// and each row of the tile uses that row at its own vertical shift. So a pair of threads reads the same values.
// In a search of a single row, the tile's rows have nothing to share, and theirs come in together.

// Brings one run's weights for a whole tile into shared memory. A thread keeps to one row of the tile.
// `start` sets the loads off, and `land` finishes them before a barrier.
template <typename T, int kWidth, int kHeight, int kThreads>
struct WeightFeed {
  using Tile = Plane<kWidth, kHeight, 0>;
  static constexpr int kRowThreads = kThreads / kHeight;
  static_assert(kRowThreads >= kWidth && kWidth >= 2 * kRunStep, "a turn moves whole rows, which may be rotated");

  // A thread's weight in one turn. Neighbours take neighbouring columns, or with kByShift neighbouring shifts.
  template <bool kByShift>
  struct Turn {
    static constexpr int kInner = kByShift ? kSide : kWidth, kOuter = kByShift ? kWidth : kSide;
    static constexpr int kGroups = kRowThreads / kInner, kCount = (kOuter + kGroups - 1) / kGroups;
    int j, x;
    bool exists;

    // The columns are rotated by the slant, so that a group of threads reads one pixel's memory.
    INLINE Turn(int turn, int slant) {
      unsigned group = threadIdx.x % kRowThreads;
      const unsigned inner = peel<unsigned>(group, kInner), outer = turn * kGroups + group;
      j = kByShift ? inner : outer;
      x = kByShift ? (outer + kWidth - j * slant) % kWidth : inner;
      exists = group < kGroups && outer < kOuter;
    }
  };

  const Sample<T>& grad;
  const Runs& runs;
  const int radius_y;
  const int slant;  // The second gradient's weights are stored at the shifted pixel: so many columns a shift.
  T values[Turn<true>::kCount > Turn<false>::kCount ? Turn<true>::kCount : Turn<false>::kCount];

  INLINE WeightFeed(const Sample<T>& grad, const Runs& runs, int radius_y, bool of_second)
      : grad(grad), runs(runs), radius_y(radius_y), slant(of_second ? runs.step : 0) {}

  static INLINE int row() { return threadIdx.x / kRowThreads; }

  // The thread's row starts at (y, left) in the image, and takes the vertical shift dy.
  INLINE void start(int y, int left, int dy, int run) {
    grad.channel_stride == 1 ? fetch<true>(y, left, dy, run) : fetch<false>(y, left, dy, run);
  }

  template <bool kByShift>
  INLINE void fetch(int y, int left, int dy, int run) {
    const int shift = (dy + radius_y) * runs.side + run * kRunStep;
    const int from_y = slant ? y + dy : y, from_x = slant ? left + runs.start(run) : left;
    const unsigned start = grad.offset(slant ? grad.channels - 1 - shift : shift, from_y, from_x);
    const unsigned shift_stride = slant ? slant * grad.x_stride - grad.channel_stride : grad.channel_stride;
    const bool has_row = within(dy, radius_y) && inside(from_y, grad.height);
#pragma unroll
    for (int turn = 0; turn < Turn<kByShift>::kCount; ++turn) {
      const Turn<kByShift> own(turn, slant);
      const bool has_column = runs.owns(run, own.j) && inside(from_x + own.x + own.j * slant, grad.width);
      const unsigned source = start + own.j * shift_stride + own.x * grad.x_stride;
      values[turn] = own.exists && has_row && has_column ? grad.data[source] : T();
    }
  }

  INLINE void land(Tile* planes) const { grad.channel_stride == 1 ? put<true>(planes) : put<false>(planes); }

  template <bool kByShift>
  INLINE void put(Tile* planes) const {
#pragma unroll
    for (int turn = 0; turn < Turn<kByShift>::kCount; ++turn) {
      const Turn<kByShift> own(turn, slant);
      if (own.exists) planes[own.j].values[Tile::index(row(), own.x)] = widen(values[turn]);
    }
  }
};

// Adds a run to the sums of at most `channels` channels. `there` is the thread's place in the first of them.
template <int kStep, int kCount, int kChunk>
INLINE void add_run(float (&sums)[kCount][4], int channels, const float (&weights)[kSide][4], const Runs& runs, int run,
                    const Patch<kChunk>& halo, float* there) {
#pragma unroll
  for (int c = 0; c < kCount; ++c) {
    if (c >= channels) break;  // which also keeps the compiler from reading far ahead, and spilling
    float other[4 + kRunStep * kStep];
    read_shared(other, there + halo.channel(c));
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      if (!runs.owns(run, j)) continue;  // Its weights are zero, but zero times an infinity is not.
#pragma unroll
      for (int n = 0; n < 4; ++n) sums[c][n] += weights[j][n] * other[j * kStep + n];
    }
  }
}

// Four channels by four columns, from (c, y, x) on.
template <typename T>
INLINE void store_square(const Sample<T>& out, float (*square)[4], int c, int y, int x, float scale) {
  const bool by_channel = out.vectors == kAlongChannels;
  const unsigned start = out.offset(c, y, x), columns = out.has(c, y, x) ? out.columns(x) : 0;
  if (by_channel) transpose(square);
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    const unsigned mask = by_channel ? columns >> n : c + n < out.channels ? columns : 0;
    out.store(start + n * (by_channel ? out.x_stride : out.channel_stride), mask, square[n], scale);
  }
}

// A null gradient is not computed.
template <typename T, int kWidth, int kHeight, int kChunk, int kTeamCount, int kBlocks>
__global__ void __launch_bounds__(kWidth / 4 * kHeight * kTeamCount, kBlocks)
    windowed_backward(T* grad_data, T* first_data, T* second_data, T* grad_first_data, T* grad_second_data,
                      const Problem problem) {
  constexpr int kThreads = kWidth / 4 * kHeight * kTeamCount, kTeamChannels = kChunk / kTeamCount;
  static_assert(kChunk % (4 * kTeamCount) == 0, "a thread stores four channels at a time");
  using Tile = Plane<kWidth, kHeight, 0>;

  const int channels = problem.channels, radius_y = problem.radius_y, window_runs = problem.window_runs;
  const Runs runs(problem);
  // Blocks that read the same weights are neighbours, and so find them in the cache.
  unsigned block = blockIdx.x;
  const int first_channel = peel(block, divide_up(channels, kChunk)) * kChunk;
  const bool of_second = peel(block, grad_first_data && grad_second_data ? 2u : 1u) == 1 || !grad_first_data;
  const PhaseTile<kWidth, kHeight> place(block, problem, runs);
  const int top = place.top, left = place.left;
  const Sample<T> grad = place.view(grad_data, problem.layouts[0], (2 * radius_y + 1) * runs.side, left);
  const Layout other_layout = of_second ? Layout(problem.layouts[1]) : problem.layouts[2];
  const Sample<T> other = place.view(of_second ? first_data : second_data, other_layout, channels, runs.start(0));

  const Patch<kChunk> halo(radius_y ? 1 : kHeight, kWidth + runs.reach(window_runs));
  const auto halo_row = [&](int y) { return radius_y ? 0 : y; };
  Tile* const stage = shared_memory<Tile>(kSide * sizeof(Tile) + sizeof(float) * halo.size());
  float* const halo_values = reinterpret_cast<float*>(stage + kSide);
  WeightFeed<T, kWidth, kHeight, kThreads> feed(grad, runs, radius_y, of_second);
  const Seat<kWidth, kHeight> seat;
  const int c = seat.team * kTeamChannels, channels_left = channels - first_channel - c;
  float* const there = halo_values + halo.channel(c) + halo.index(halo_row(seat.y), seat.x);

  float sums[kTeamChannels][4] = {};
  const int end = top + kHeight + radius_y < place.height ? top + kHeight + radius_y : place.height;
  for (int halo_top = top > radius_y ? top - radius_y : 0; halo_top < end; halo_top += halo.rows) {
    const auto dy = [&](int y) { return halo_top + halo_row(y) - (top + y); };
    for (int run = 0, in_window = 0; run < runs.count; ++run, ++in_window) {
      if (in_window == window_runs) in_window = 0;
      feed.start(top + feed.row(), left, dy(feed.row()), run);
      __syncthreads();  // the last run may be overwritten
      if (in_window == 0) {
        halo.template fill<kThreads>(halo_values, other, first_channel, halo_top, left + runs.start(run));
      }
      feed.land(stage);
      __syncthreads();  // the run is in
      if (!within(dy(seat.y), radius_y)) continue;
      float weights[kSide][4];
#pragma unroll
      for (int j = 0; j < kSide; ++j) read_shared(weights[j], stage[j].values + Tile::index(seat.y, seat.x));
      runs.step == 1 ? add_run<1>(sums, channels_left, weights, runs, run, halo, there + runs.reach(in_window))
                     : add_run<2>(sums, channels_left, weights, runs, run, halo, there + runs.reach(in_window));
    }
  }

  const Layout out_layout = of_second ? Layout(problem.layouts[4]) : problem.layouts[3];
  const Sample<T> out = place.view(of_second ? grad_second_data : grad_first_data, out_layout, channels, left);
#pragma unroll
  for (int n = 0; n < kTeamChannels; n += 4) {
    store_square(out, sums + n, first_channel + c + n, top + seat.y, left + seat.x, 1.0f / problem.divisor);
  }
}
