// Both gradients for the fine levels: radius up to 4, no dilation.
//
// A gradient at (y, x) is the sum over shifts of a weight times other[y + dy, x + dx]. For the first
// input the weight is grad[shift, y, x]. The second input's pixel was reached from that neighbour by
// the opposite shift, so its weight is grad[-shift, y + dy, x + dx].
//
// A block takes a tile and some channels of one gradient, a chunk at a time. Its threads form three
// teams of three vertical shifts each. A thread keeps the 108 weights of its four pixels in registers
// throughout. The teams' sums meet in shared memory, which also turns them to the gradient's layout.

// Mirrored in flowtrain/ops/cuda_plan.py.
constexpr int kTeams = 3, kTeamRows = kSide / kTeams;
constexpr int kBlockChannels = 32;

// A thread's weights: its team's vertical shifts, by all horizontal shifts, by four pixels.
typedef float Weights[kTeamRows][kSide][4];

INLINE int shift_channel(int dy, int dx, int radius, bool of_second) {
  const int side = 2 * radius + 1, shift = dy * side + dx;
  return side * side / 2 + (of_second ? -shift : shift);
}

// Straight from `grad`, which has vectors along x. A shifted quad lies in two aligned ones.
template <bool kOfSecond, typename T>
INLINE void load_weights(Weights& weights, const Sample<T>& grad, int team, int y, int x, int radius) {
  const unsigned columns = grad.template columns<4 + 2 * kHalo>(x - kHalo);
#pragma unroll
  for (int i = 0; i < kTeamRows; ++i) {
    const int dy = team * kTeamRows + i - kHalo, from_y = kOfSecond ? y + dy : y;
    const unsigned row = within(dy, radius) && inside(from_y, grad.height) ? columns : 0;
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      const int skew = kOfSecond ? j % 4 : 0, column = kOfSecond ? j - skew : kHalo;
      const int c = shift_channel(dy, j - kHalo, radius, kOfSecond);
      const unsigned start = grad.offset(c, from_y, x - kHalo + column);
      const unsigned mask = within(j - kHalo, radius) ? row >> column : 0;
      float both[8];
      grad.template load<true>(start, mask).unpack(both);
      if (skew) grad.template load<true>(start + 4, mask >> 4).unpack(both + 4);
#pragma unroll
      for (int n = 0; n < 4; ++n) weights[i][j][n] = both[skew + n];
    }
  }
}

// For any other `grad`, such as a channels_last one. The block reads it in the order of its memory,
// one vertical shift of each team at a time, and the threads pick their weights from shared memory.
template <int kHeight, int kWidth, int kThreads>
struct WeightStage {
  static constexpr int kColumns = kWidth + 2 * kHalo;

  alignas(16) float values[kTeams][kSide][kHeight * kWidth + 4];

  template <typename T>
  INLINE void fill(const Sample<T>& grad, bool of_second, int i, int top, int left, int radius) {
    const bool by_channel = grad.channel_stride == 1;
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < kSide * kColumns; item += kThreads) {
      const int j = by_channel ? item % kSide : item / kColumns, dx = j - kHalo;
      const int from_x = int(by_channel ? item / kSide : item % kColumns) - kHalo;
      const int x = of_second ? from_x - dx : from_x;
      if (!inside(x, kWidth)) continue;
      const bool has_column = within(dx, radius) && inside(left + from_x, grad.width);
#pragma unroll 1
      for (int team = 0; team < kTeams; ++team) {
        const int dy = team * kTeamRows + i - kHalo, from_y = of_second ? top + dy : top;
        const unsigned start = grad.offset(shift_channel(dy, dx, radius, of_second), from_y, left + from_x);
        T column[kHeight];
#pragma unroll
        for (int y = 0; y < kHeight; ++y) {
          const bool exists = has_column && within(dy, radius) && inside(from_y + y, grad.height);
          column[y] = exists ? grad.data[start + y * grad.y_stride] : T();
        }
#pragma unroll
        for (int y = 0; y < kHeight; ++y) values[team][j][y * kWidth + x] = widen(column[y]);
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
      for (int j = 0; j < kSide; ++j) read_shared(weights[i][j], &values[team][j][y * kWidth + x]);
      __syncthreads();  // the weights may be overwritten
    }
  }
};

// A null gradient is not computed.
template <typename T, int kWidth, int kHeight, int kChunk>
__global__ void __launch_bounds__(kWidth / 4 * kHeight * kTeams, 2)
    tiled_backward(SAMPLE_PARAMETERS(grad), SAMPLE_PARAMETERS(first), SAMPLE_PARAMETERS(second),
                   SAMPLE_PARAMETERS(grad_first), SAMPLE_PARAMETERS(grad_second), int channels, int height,
                   int width, int radius) {
  static_assert(kBlockChannels % kChunk == 0, "blocks must not share a chunk");
  constexpr int kThreads = kWidth / 4 * kHeight * kTeams;
  using Tile = Box<kChunk, kHeight, kWidth, kThreads>;
  using Halo = Box<kChunk, kHeight + 2 * kHalo, kWidth + 2 * kHalo, kThreads>;
  struct Chunk {
    Halo other;
    Tile partial[kTeams];
  };
  union Memory {
    WeightStage<kHeight, kWidth, kThreads> weights;
    Chunk chunk;
  };
  SHARED(Memory, shared);

  // Blocks that read the same weights are neighbours, and so find them in the cache.
  int block = blockIdx.x, thread = threadIdx.x;
  const bool of_second = peel(block, grad_first_data && grad_second_data ? 2 : 1) == 1 || !grad_first_data;
  const int begin = peel(block, divide_up(channels, kBlockChannels)) * kBlockChannels;
  const int end = begin + kBlockChannels < channels ? begin + kBlockChannels : channels;
  const int left = peel(block, divide_up(width, kWidth)) * kWidth;
  const int top = peel(block, divide_up(height, kHeight)) * kHeight;
  const i64 b = block;
  const int x = peel(thread, kWidth / 4) * 4, y = peel(thread, kHeight), team = thread;
  const int first_dy = team * kTeamRows - kHalo, side = 2 * radius + 1;
  const Sample<T> other = of_second ? SAMPLE(first, channels) : SAMPLE(second, channels);
  const Sample<T> out = of_second ? SAMPLE(grad_second, channels) : SAMPLE(grad_first, channels);
  const float scale = 1.0f / channels;

  const Sample<T> grad = SAMPLE(grad, side * side);
  Weights weights;
  if (grad.vectors != kAlongX) {
    shared.weights.load(weights, grad, of_second, team, top, left, y, x, radius);
  } else if (of_second) {
    load_weights<true>(weights, grad, team, top + y, left + x, radius);
  } else {
    load_weights<false>(weights, grad, team, top + y, left + x, radius);
  }

  InFlight<T, Halo> next;
  next.fetch(other, begin, top - kHalo, left - kHalo);
  for (int chunk = begin; chunk < end; chunk += kChunk) {
    next.land(shared.chunk.other, other.vectors);
    __syncthreads();  // the backward chunk is in, and the last one's sums are out
    if (chunk + kChunk < end) next.fetch(other, chunk + kChunk, top - kHalo, left - kHalo);
#pragma unroll 1
    for (int c = 0; c < kChunk; ++c) {
      float sums[4] = {};
#pragma unroll
      for (int i = 0; i < kTeamRows; ++i) {
        if (!within(first_dy + i, radius)) continue;
        float there[4 + 2 * kHalo];
        read_shared(there, shared.chunk.other.row(c, y + first_dy + i + kHalo) + x);
#pragma unroll
        for (int j = 0; j < kSide; ++j) {
          // Its weights are zero, but zero times an infinity beyond the radius is not.
          if (!within(j - kHalo, radius)) continue;
#pragma unroll
          for (int n = 0; n < 4; ++n) sums[n] += weights[i][j][n] * there[j + n];
        }
      }
      quad_at(shared.chunk.partial[team].row(c, y)[x]) = Quad<float>::of(sums);
    }
    __syncthreads();  // every team's sums are in, and the chunk may be overwritten
#pragma unroll 1
    for (int turn = 0; turn < Tile::kTurns; ++turn) {
      const typename Tile::Place place(turn, out.vectors);
      if (!place.exists) break;
      float totals[4] = {}, sums[4];
#pragma unroll
      for (int from = 0; from < kTeams; ++from) {
        shared.chunk.partial[from].take(place, sums);
#pragma unroll
        for (int n = 0; n < 4; ++n) totals[n] += sums[n];
      }
      const bool is_inside = chunk + place.c < channels && top + place.y < height;
      out.store(out.offset(chunk + place.c, top + place.y, left + place.x),
                is_inside ? out.template columns<4>(left + place.x) : 0, totals, scale);
    }
  }
}
