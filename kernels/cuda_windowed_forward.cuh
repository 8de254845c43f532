// The forward pass for any radius and dilation.
//
// A block takes a tile and one window of the search, and walks through the channels a chunk at a time. Each
// team of its threads takes one run of the window, so a search of a single row employs as many as a square one.
// A thread sums its run for four pixels. One block loads while another on its multiprocessor computes.

// A block's part of the search. The teams take its runs row by row.
struct Window {
  int rows, runs, first_row, first_run;

  // Takes the window's place off the block's number.
  INLINE Window(unsigned& block, const Problem& problem, const Runs& all)
      : rows(problem.window_rows), runs(problem.window_runs) {
    first_run = peel(block, divide_up(all.count, runs)) * runs;
    first_row = peel(block, divide_up(2 * problem.radius_y + 1, rows)) * rows;
  }

  INLINE bool employs(int team) const { return team < rows * runs; }
  INLINE int run_of(unsigned team) const { return team % runs; }

  // Odd rows of the tile are one vertical shift behind, so that both threads of a pair read the same row of the halo.
  INLINE int row_of(unsigned team, int y) const {
    const int row = int(team / runs) - (y & 1);
    return row < 0 ? rows - 1 : row;
  }

  // The team that takes in row y what `team` takes in the even rows.
  INLINE int stand_in(int team, int y) const {
    return y % 2 == 0 ? team : employs(team + runs) ? team + runs : run_of(team);
  }
};

// `here` and `there` are the thread's places in the first channel of the tile and of the halo.
template <int kStep, int kChunk>
INLINE void add_products(float (&sums)[kSide][4], const Patch<kChunk>& tile, float* here, const Patch<kChunk>& halo,
                         float* there) {
#pragma unroll (kStep == 1 ? 2 : 1)
  for (int c = 0; c < kChunk; ++c) {
    float first[4], second[4 + kRunStep * kStep];
    read_shared(first, here + tile.channel(c));
    read_shared(second, there + halo.channel(c));
#pragma unroll
    for (int n = 0; n < 4; ++n) {
#pragma unroll
      for (int j = 0; j < kSide; ++j) sums[j][n] += first[n] * second[j * kStep + n];
    }
  }
}

// A window's result passes through shared memory, so that it can be stored in the order of either layout.
template <int kWidth, int kHeight, int kTeamCount>
struct WindowCosts {
  static constexpr unsigned kSeats = kWidth / 4 * kHeight, kSeatStep = kSeats / kSide;
  static_assert(kSeatStep > 0, "each of the window's shifts needs a thread");

  Quad<float> quads[kTeamCount][kSide][kSeats + 1];  // padded, for the banks

  INLINE void put(const float (&sums)[kSide][4]) {
#pragma unroll
    for (int j = 0; j < kSide; ++j) quads[threadIdx.x / kSeats][j][threadIdx.x % kSeats] = Quad<float>::of(sums[j]);
  }

  // A thread keeps to one run. It steps through the run's shifts, or for a channels_last result through the seats.
  template <typename T>
  INLINE void store(const Sample<T>& out, const Window& window, const Runs& runs, int top, int left, float scale) {
    const bool by_shift = out.channel_stride == 1;
    unsigned thread = threadIdx.x, j = by_shift ? peel<unsigned>(thread, kSide) : 0;
    unsigned seat = by_shift ? thread / kTeamCount : thread % kSeats;
    const int team = by_shift ? thread % kTeamCount : thread / kSeats;
    const int run = window.first_run + window.run_of(team);
    if (!window.employs(team) || (by_shift && seat >= kSeatStep)) return;
    const int first_shift = (window.first_row + window.row_of(team, 0)) * runs.side + run * kRunStep;
#pragma unroll 1
    for (; j < kSide && seat < kSeats; by_shift ? seat += kSeatStep : ++j) {
      const Seat<kWidth, kHeight> owner(seat);
      const int shift = first_shift + j, y = top + owner.y, x = left + owner.x;
      float costs[4];
      Quad<float>(quads[window.stand_in(team, owner.y)][j][seat]).unpack(costs);  // a copy, so that it is one load
      if (runs.owns(run, j) && out.has(shift, y, x)) out.store(out.offset(shift, y, x), out.columns(x), costs, scale);
    }
  }
};

template <typename T, int kWidth, int kHeight, int kChunk, int kTeamCount, int kBlocks>
__global__ void __launch_bounds__(kWidth / 4 * kHeight * kTeamCount, kBlocks)
    windowed_forward(T* first_data, T* second_data, T* out_data, const Problem problem) {
  constexpr int kThreads = kWidth / 4 * kHeight * kTeamCount;
  using Costs = WindowCosts<kWidth, kHeight, kTeamCount>;

  const int channels = problem.channels, radius_y = problem.radius_y;
  const Runs runs(problem);
  // Blocks that read the same tile are neighbours, and so find it in the cache.
  unsigned block = blockIdx.x;
  const Window window(block, problem, runs);
  const PhaseTile<kWidth, kHeight> place(block, problem, runs);
  const Patch<kChunk> tile(kHeight, kWidth), halo(kHeight + window.rows - 1, kWidth + runs.reach(window.runs));
  const int halo_top = place.top + window.first_row - radius_y, halo_left = place.left + runs.start(window.first_run);
  const unsigned chunk_bytes = sizeof(float) * (tile.size() + halo.size());
  float* const shared = shared_memory<float>(chunk_bytes > sizeof(Costs) ? chunk_bytes : sizeof(Costs));

  const Seat<kWidth, kHeight> seat;
  const int run = window.run_of(seat.team), row = window.row_of(seat.team, seat.y);
  const int here = tile.index(seat.y, seat.x), there = tile.size() + halo.index(seat.y + row, seat.x + runs.reach(run));

  float sums[kSide][4] = {};
  const bool meets_image = halo_top + halo.rows > 0 && halo_top < place.height;
  for (int c = 0; c < channels && meets_image; c += kChunk) {
#pragma unroll 1  // one copy of this code needs fewer registers than two
    for (int input = 0; input < 2; ++input) {
      const int top = input ? halo_top : place.top, left = input ? halo_left : place.left;
      const Layout layout = input ? Layout(problem.layouts[1]) : problem.layouts[0];
      const Sample<T> from = place.view(input ? second_data : first_data, layout, channels, left);
      Patch<kChunk>(input ? halo : tile).template fill<kThreads>(shared + input * tile.size(), from, c, top, left);
    }
    __syncthreads();  // the window's chunk is in
    if (window.employs(seat.team)) {
      runs.step == 1 ? add_products<1>(sums, tile, shared + here, halo, shared + there)
                     : add_products<2>(sums, tile, shared + here, halo, shared + there);
    }
    __syncthreads();  // the window's chunk may be overwritten
  }

  Costs& costs = reinterpret_cast<Costs&>(*shared);
  if (window.employs(seat.team)) costs.put(sums);
  __syncthreads();  // the window's costs are in
  const Sample<T> out = place.view(out_data, problem.layouts[2], (2 * radius_y + 1) * runs.side, place.left);
  costs.store(out, window, runs, place.top, place.left, 1.0f / problem.divisor);
}
