// Both gradients for the fine levels: radius up to 4, no dilation.
//
// A gradient at (y, x) is the sum over shifts of a weight times other[y + dy, x + dx]. For the first
// input the weight is grad[shift, y, x]. The second input's pixel was reached from that neighbour by
// the opposite shift, so its weight is grad[-shift, y + dy, x + dx].
//
// A block takes a tile and some channels of one gradient, a chunk at a time. Its threads form three
// teams of three vertical shifts each. A thread keeps the 108 weights of its four pixels in registers
// throughout. The teams' sums meet in shared memory, which also turns them to the gradient's layout.

// Mirrored in flowtrain/ops/cuda_tiles.py.
constexpr int kTeams = 3, kTeamRows = kSide / kTeams;

// A thread's weights: its team's vertical shifts, by all horizontal shifts, by four pixels.
typedef float Weights[kTeamRows][kSide][4];

INLINE int shift_channel(int dy, int dx, int radius, bool of_second) {
  const int side = 2 * radius + 1, shift = dy * side + dx;
  return side * side / 2 + (of_second ? -shift : shift);
}

// kCount aligned values in one load, or zeros.
template <int kCount, typename T>
INLINE void load_run(float* to, const T* from, bool exists) {
  struct alignas(kCount * sizeof(T)) Run {
    T values[kCount];
  } run = {};
  if (exists) run = *reinterpret_cast<const Run*>(from);
#pragma unroll
  for (int n = 0; n < kCount; ++n) to[n] = widen(run.values[n]);
}

// Straight from `grad`, which has vectors along x. A shifted quad is read in its aligned parts, so that every
// load goes to its final register and all of them can be under way at once.
template <bool kOfSecond, typename T>
INLINE void load_weights(Weights& weights, const Sample<T>& grad, int team, int y, int x, int radius) {
#pragma unroll
  for (int i = 0; i < kTeamRows; ++i) {
    const int dy = shift_in_turn(team * kTeamRows + i, y), from_y = kOfSecond ? y + dy : y;
    const bool has_row = within(dy, radius) && inside(from_y, grad.height);
    const bool has_quad[3] = {has_row && inside(x - 4, grad.width), has_row && inside(x, grad.width),
                              has_row && inside(x + 4, grad.width)};
    const T* centre = grad.data + grad.offset(shift_channel(dy, 0, radius, kOfSecond), from_y, x);
    const i64 step = kOfSecond ? 1 - i64(grad.channel_stride) : grad.channel_stride;
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      const int dx = kOfSecond ? j - kHalo : 0;
      const T* from = centre + (j - kHalo) * step;
      const auto exists = [&](int n) { return within(j - kHalo, radius) && has_quad[(4 + dx + n) / 4]; };
      float* to = weights[i][j];
      if (dx % 4 == 0) {
        load_run<4>(to, from, exists(0));
      } else if (dx % 2 == 0) {
        load_run<2>(to, from, exists(0));
        load_run<2>(to + 2, from + 2, exists(2));
      } else {
        load_run<1>(to, from, exists(0));
        load_run<2>(to + 1, from + 1, exists(1));
        load_run<1>(to + 3, from + 3, exists(3));
      }
    }
  }
}

// For any other `grad`, such as a channels_last one. The block reads it in the order of its memory,
// one vertical shift of each team at a time, and the threads pick their weights from shared memory.
template <typename Tile, int kThreads>
struct WeightStage {
  static constexpr int kColumns = Tile::kWidth + 2 * kHalo;

  Tile planes[kTeams][kSide];

  template <typename T>
  INLINE void fill(const Sample<T>& grad, bool of_second, int i, int top, int left, int radius) {
    const bool by_channel = grad.channel_stride == 1;
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < kSide * kColumns; item += kThreads) {
      const int j = by_channel ? item % kSide : item / kColumns, dx = j - kHalo;
      const int from_x = int(by_channel ? item / kSide : item % kColumns) - kHalo;
      const int x = of_second ? from_x - dx : from_x;
      if (!inside(x, Tile::kWidth)) continue;
      const bool has_column = within(dx, radius) && inside(left + from_x, grad.width);
      T columns[kTeams][Tile::kHeight];
#pragma unroll
      for (int team = 0; team < kTeams; ++team) {
#pragma unroll
        for (int y = 0; y < Tile::kHeight; ++y) {
          const int dy = shift_in_turn(team * kTeamRows + i, y), from_y = top + y + (of_second ? dy : 0);
          const unsigned start = grad.offset(shift_channel(dy, dx, radius, of_second), from_y, left + from_x);
          const bool exists = has_column && within(dy, radius) && inside(from_y, grad.height);
          columns[team][y] = exists ? grad.data[start] : T();
        }
      }
#pragma unroll
      for (int team = 0; team < kTeams; ++team) {
#pragma unroll
        for (int y = 0; y < Tile::kHeight; ++y) planes[team][j].values[Tile::index(y, x)] = widen(columns[team][y]);
      }
    }
  }

  // (y, x) is the thread's place in the tile, whose corner is (top, left).
  template <typename T>
  INLINE void load(Weights& weights, const Sample<T>& grad, bool of_second, int team, int top, int left,
                   int y, int x, int radius) {
#pragma unroll
    for (int i = 0; i < kTeamRows; ++i) {
      fill(grad, of_second, i, top, left, radius);
      __syncthreads();  // the weights are in
#pragma unroll
      for (int j = 0; j < kSide; ++j) read_shared(weights[i][j], planes[team][j].values + Tile::index(y, x));
      __syncthreads();  // the weights may be overwritten
    }
  }
};

// One team's part of a chunk's gradient, at (y, x) in the tile. With kIsWhole, the radius is the largest.
template <bool kIsWhole, int kChunk, typename Tile, typename Halo>
INLINE void sum_chunk(Tile* partial, Halo* other, const Weights& weights, int team, int y, int x, int radius) {
#pragma unroll (kIsWhole ? 4 : 1)
  for (int c = 0; c < kChunk; ++c) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kTeamRows; ++i) {
      const int dy = shift_in_turn(team * kTeamRows + i, y);
      if (!kIsWhole && !within(dy, radius)) continue;
      float there[4 + 2 * kHalo];
      read_shared(there, other[c].values + Halo::index(y + dy + kHalo, x));
#pragma unroll
      for (int j = 0; j < kSide; ++j) {
        // Its weights are zero, but zero times an infinity beyond the radius is not.
        if (!kIsWhole && !within(j - kHalo, radius)) continue;
#pragma unroll
        for (int n = 0; n < 4; ++n) sums[n] += weights[i][j][n] * there[j + n];
      }
    }
    quad_at(partial[c].values[Tile::index(y, x)]) = Quad<float>::of(sums);
  }
}

// Adds up the teams' sums for the quad that starts at (c, y, x) in the chunk, and stores it.
template <bool kByChannel, int kChunk, typename Tile, typename T>
INLINE void store_total(const Sample<T>& out, Tile (&partial)[kTeams][kChunk], int first_channel, int top,
                        int left, int c, int y, int x, float scale) {
  float totals[4], sums[4];
#pragma unroll
  for (int team = 0; team < kTeams; ++team) {
    if (!kByChannel) read_shared(sums, partial[team][c].values + Tile::index(y, x));
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (kByChannel) sums[n] = partial[team][c + n].values[Tile::index(y, x)];
      totals[n] = team ? totals[n] + sums[n] : sums[n];
    }
  }
  const bool is_inside = first_channel + c < out.channels && top + y < out.height;
  out.store(out.offset(first_channel + c, top + y, left + x), is_inside ? out.columns(left + x) : 0, totals, scale);
}

// A null gradient is not computed.
template <typename T, int kWidth, int kHeight, int kChunk, int kStages, int kBlocks>
__global__ void __launch_bounds__(kWidth / 4 * kHeight * kTeams, kBlocks)
    tiled_backward(T* grad_data, T* first_data, T* second_data, T* grad_first_data, T* grad_second_data,
                   const Problem problem) {
  constexpr int kThreads = kWidth / 4 * kHeight * kTeams, kAhead = Feeds<kStages>::kAhead;
  constexpr bool kIsDirect = kStages > 1;
  using Tile = Plane<kWidth, kHeight, 0>;
  using Halo = Plane<kWidth, kHeight, kHalo>;
  struct Chunks {
    Halo other[kStages][kChunk];
    Tile partial[kTeams][kChunk];
  };
  union Memory {
    WeightStage<Tile, kThreads> weights;
    Chunks chunks;
  };
  SHARED(Memory, shared);

  const int channels = problem.channels, block_channels = problem.block_channels;
  const int radius = kIsDirect ? kHalo : problem.radius_x;
  // Blocks that read the same weights are neighbours, and so find them in the cache.
  unsigned block = blockIdx.x;
  const bool of_second = peel(block, grad_first_data && grad_second_data ? 2u : 1u) == 1 || !grad_first_data;
  const int begin = peel(block, divide_up(channels, block_channels)) * block_channels;
  const int chunks = divide_up(begin + block_channels < channels ? block_channels : channels - begin, kChunk);
  const int left = peel(block, divide_up(problem.width, kWidth)) * kWidth;
  const int top = peel(block, divide_up(problem.height, kHeight)) * kHeight;
  const Seat<kWidth, kHeight> seat;
  const int y = seat.y, x = seat.x, team = seat.team, side = 2 * radius + 1;
  const Sample<T> grad(grad_data, problem.layouts[0], block, side * side, problem, kIsDirect);
  const Sample<T> other = of_second ? Sample<T>(first_data, problem.layouts[1], block, channels, problem, kIsDirect)
                                    : Sample<T>(second_data, problem.layouts[2], block, channels, problem, kIsDirect);
  const Sample<T> out = of_second
                            ? Sample<T>(grad_second_data, problem.layouts[4], block, channels, problem, kIsDirect)
                            : Sample<T>(grad_first_data, problem.layouts[3], block, channels, problem, kIsDirect);
  const float scale = 1.0f / problem.divisor;

  typename Feeds<kStages>::template Type<T, Halo, kChunk, kThreads> feed(other, top - kHalo, left - kHalo);
  const auto start = [&](int chunk) {
    if (chunk < chunks) feed.start(shared.chunks.other[unsigned(chunk) % kStages], begin + chunk * kChunk);
    if (kIsDirect) close_copy_group();
  };
#pragma unroll
  for (int chunk = 0; chunk < kAhead; ++chunk) start(chunk);
  Weights weights;
  if (grad.vectors != kAlongX) {
    shared.weights.load(weights, grad, of_second, team, top, left, y, x, radius);
  } else if (of_second) {
    load_weights<true>(weights, grad, team, top + y, left + x, radius);
  } else {
    load_weights<false>(weights, grad, team, top + y, left + x, radius);
  }

  for (int chunk = 0; chunk < chunks; ++chunk) {
    Halo* const stage = shared.chunks.other[unsigned(chunk) % kStages];
    feed.land(stage);
    if (kIsDirect) wait_for_copies<kAhead - 1>();
    __syncthreads();  // the backward chunk is in, and the last one's sums are out
    start(chunk + kAhead);
    if (radius == kHalo) {
      sum_chunk<true, kChunk>(shared.chunks.partial[team], stage, weights, team, y, x, radius);
    } else {
      sum_chunk<false, kChunk>(shared.chunks.partial[team], stage, weights, team, y, x, radius);
    }
    __syncthreads();  // every team's sums are in, and the chunk may be overwritten
    const int first_channel = begin + chunk * kChunk;
    if (out.vectors == kAlongChannels) {
#pragma unroll 1
      for (unsigned quad = threadIdx.x; quad < kChunk / 4 * kWidth * kHeight; quad += kThreads) {
        unsigned rest = quad;
        const int c = peel<unsigned>(rest, kChunk / 4) * 4, column = peel<unsigned>(rest, kWidth);
        store_total<true>(out, shared.chunks.partial, first_channel, top, left, c, rest, column, scale);
      }
    } else {
#pragma unroll
      for (int c = 0; c < kChunk; c += kTeams) {
        if (c + kTeams > kChunk && c + team >= kChunk) break;
        store_total<false>(out, shared.chunks.partial, first_channel, top, left, c + team, y, x, scale);
      }
    }
  }
}
