// The forward pass for the fine levels, where nearly all the bytes are: radius up to 4, no dilation.
//
// A block takes a tile of pixels and walks through the channels a chunk at a time, with the chunk's
// tile and halo in shared memory. A thread takes four neighbouring pixels, one vertical shift and all
// nine horizontal ones, so 16 values read from shared memory feed 36 multiply-adds.
// The launch bounds leave room for kBlocks blocks a multiprocessor: one computes while another waits.

template <typename T, int kWidth, int kHeight, int kChunk, int kStages, int kBlocks>
__global__ void __launch_bounds__(kWidth / 4 * kHeight * kSide, kBlocks)
    tiled_forward(T* first_data, T* second_data, T* out_data, const Problem problem) {
  constexpr int kThreads = kWidth / 4 * kHeight * kSide, kAhead = Feeds<kStages>::kAhead;
  constexpr bool kIsDirect = kStages > 1;
  using Tile = Plane<kWidth, kHeight, 0>;
  using Halo = Plane<kWidth, kHeight, kHalo>;
  struct Stage {
    Tile first[kChunk];
    Halo second[kChunk];
  };
  union Memory {
    Stage stages[kStages];
    float costs[kIsDirect ? 1 : kHeight][kWidth * kSide * kSide + 4];  // rows of a channels_last result
  };
  SHARED(Memory, shared);

  const int channels = problem.channels, height = problem.height, width = problem.width;
  const int radius = kIsDirect ? kHalo : problem.radius_x, side = 2 * radius + 1, shifts = side * side;
  unsigned block = blockIdx.x;
  const int left = peel(block, divide_up(width, kWidth)) * kWidth;
  const int top = peel(block, divide_up(height, kHeight)) * kHeight;
  const Seat<kWidth, kHeight> seat;
  const int y = seat.y, x = seat.x, dy = shift_in_turn(seat.team, y);
  const Sample<T> first(first_data, problem.layouts[0], block, channels, problem, kIsDirect);
  const Sample<T> second(second_data, problem.layouts[1], block, channels, problem, kIsDirect);

  typename Feeds<kStages>::template Type<T, Tile, kChunk, kThreads> first_feed(first, top, left);
  typename Feeds<kStages>::template Type<T, Halo, kChunk, kThreads> second_feed(second, top - kHalo, left - kHalo);
  const int chunks = divide_up(channels, kChunk);
  float sums[kSide][4] = {};
  // The turns before the first only start loads.
  for (int chunk = -kAhead; chunk < chunks; ++chunk) {
    Stage &stage = shared.stages[unsigned(chunk) % kStages], &next = shared.stages[unsigned(chunk + kAhead) % kStages];
    if (chunk >= 0) {
      first_feed.land(stage.first);
      second_feed.land(stage.second);
      if (kIsDirect) wait_for_copies<kAhead - 1>();
      __syncthreads();  // the forward chunk is in
    }
    if (chunk + kAhead < chunks) {
      first_feed.start(next.first, (chunk + kAhead) * kChunk);
      second_feed.start(next.second, (chunk + kAhead) * kChunk);
    }
    if (kIsDirect) close_copy_group();
    if (chunk < 0) continue;
    if (kIsDirect || within(dy, radius)) {
#pragma unroll (kIsDirect ? kChunk : 1)
      for (int c = 0; c < kChunk; ++c) {
        float here[4], there[4 + 2 * kHalo];
        read_shared(here, stage.first[c].values + Tile::index(y, x));
        read_shared(there, stage.second[c].values + Halo::index(y + dy + kHalo, x));
#pragma unroll
        for (int n = 0; n < 4; ++n) {
#pragma unroll
          for (int j = 0; j < kSide; ++j) sums[j][n] += here[n] * there[j + n];
        }
      }
    }
    if (!kIsDirect) __syncthreads();  // the forward chunk may be overwritten
  }

  const Sample<T> out(out_data, problem.layouts[2], block, shifts, problem, kIsDirect);
  const float scale = 1.0f / problem.divisor;
  // A thread's own channels_last stores would be 81 values apart, so they go through shared memory.
  const bool by_pixel = !kIsDirect && out.channel_stride == 1 && out.x_stride == unsigned(shifts);
  const unsigned mask = top + y < height ? out.columns(left + x) : 0;
  const bool has_results = kIsDirect ? mask & 1 : within(dy, radius);
#pragma unroll
  for (int j = 0; j < kSide && has_results; ++j) {
    if (!within(j - kHalo, radius)) continue;
    const int shift = (dy + radius) * side + j - kHalo + radius;
    if (by_pixel) {
#pragma unroll
      for (int n = 0; n < 4; ++n) shared.costs[y][(x + n) * shifts + shift] = sums[j][n];
    } else {
      out.store(out.offset(shift, top + y, left + x), mask, sums[j], scale);
    }
  }
  if (!by_pixel) return;
  __syncthreads();  // the costs are in
  const int count = (width - left < kWidth ? width - left : kWidth) * shifts;
  for (int row = 0; row < kHeight && top + row < height; ++row) {
    T* to = out.data + out.offset(0, top + row, left);
    for (int n = threadIdx.x; n < count; n += kThreads) narrow(to[n], shared.costs[row][n] * scale);
  }
}
