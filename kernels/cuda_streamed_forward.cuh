// The forward pass for float32 with vectors along x, at the largest radius.
//
// The arithmetic is that of cuda_tiled_forward.cuh. But the chunks are copied past the registers, so several
// can be under way. And a block takes many tiles, so the next one's chunks arrive while a result is stored.

// A thread's share of the copies of a chunk. It keeps its places in the plane, and steps through the channels.
template <typename PlaneType, int kChunk, int kThreads>
struct DirectFeed {
  static constexpr int kPlaces = PlaneType::kRowQuads * PlaneType::kHeight;
  static constexpr int kTurns = (kPlaces + kThreads - 1) / kThreads;
  static constexpr int kGroups = kTurns > 1 ? 1 : kThreads / kPlaces;  // of threads, each on other channels

  Sample<float> from;
  int group = threadIdx.x / kPlaces;
  unsigned sources[kTurns] = {};
  bool is_inside[kTurns] = {};

  static INLINE unsigned place(int turn) { return turn * kThreads + threadIdx.x % kPlaces; }
  static INLINE int y(int turn) { return place(turn) / PlaneType::kRowQuads; }
  static INLINE int x(int turn) { return place(turn) % PlaneType::kRowQuads * 4; }

  // (top, left) is the planes' corner in the sample.
  INLINE void aim(float* sample, int top, int left) {
    from.data = sample;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      sources[turn] = from.offset(group, top + y(turn), left + x(turn));
      is_inside[turn] = inside(top + y(turn), from.height) && inside(left + x(turn), from.width);
    }
  }

  INLINE void start(PlaneType* planes, int first_channel) const {
    if (group >= kGroups) return;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn > 0 && turn * kThreads + threadIdx.x >= kPlaces) break;
#pragma unroll
      for (int c = 0; c < kChunk; c += kGroups) {
        if (c + kGroups > kChunk && c + group >= kChunk) break;
        const bool exists = is_inside[turn] && first_channel + c + group < from.channels;
        const unsigned source = sources[turn] + (first_channel + c) * from.channel_stride;
        copy_async(planes[c + group].values + PlaneType::index(y(turn), x(turn)), from.data + source, exists);
      }
    }
  }
};

// A thread takes kRows vertical shifts. Shared memory has room for kStages chunks.
template <int kWidth, int kHeight, int kChunk, int kStages, int kRows, int kBlocks>
__global__ void __launch_bounds__(kWidth / 4 * kHeight * kSide / kRows, kBlocks)
    streamed_forward(float* first_data, float* second_data, float* out_data, const Problem problem) {
  constexpr int kThreads = kWidth / 4 * kHeight * kSide / kRows;
  using Tile = Plane<kWidth, kHeight, 0>;
  using Halo = Plane<kWidth, kHeight, kHalo>;
  struct Stage {
    Tile first[kChunk];
    Halo second[kChunk];
  };
  using Stages = Stage[kStages];
  SHARED(Stages, stages);

  const int channels = problem.channels, chunks = divide_up(channels, kChunk);
  const unsigned columns = divide_up(problem.width, kWidth), rows = divide_up(problem.height, kHeight);
  const unsigned tiles = columns * rows * unsigned(problem.batch);

  // The copies run kStages - 1 chunks ahead of the sums, also from one tile into the next.
  DirectFeed<Tile, kChunk, kThreads> first{{first_data, problem.layouts[0], 0, channels, problem, true}};
  DirectFeed<Halo, kChunk, kThreads> second{{second_data, problem.layouts[1], 0, channels, problem, true}};
  unsigned next_tile = blockIdx.x;
  int next_chunk = 0, next_stage = 0;
  const auto start_a_chunk = [&] {
    if (next_tile < tiles) {
      if (next_chunk == 0) {
        unsigned b = next_tile;
        const int left = peel(b, columns) * kWidth, top = peel(b, rows) * kHeight;
        first.aim(first_data + b * problem.layouts[0].batch_stride, top, left);
        second.aim(second_data + b * problem.layouts[1].batch_stride, top - kHalo, left - kHalo);
      }
      first.start(stages[next_stage].first, next_chunk * kChunk);
      second.start(stages[next_stage].second, next_chunk * kChunk);
      advance(next_stage, kStages);
      if (advance(next_chunk, chunks)) next_tile += gridDim.x;
    }
    close_copy_group();
  };
#pragma unroll 1
  for (int ahead = 1; ahead < kStages; ++ahead) start_a_chunk();

  const Seat<kWidth, kHeight> seat;
  const int y = seat.y, x = seat.x;
  const float scale = 1.0f / channels;
  int stage = 0;
  for (unsigned tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    float sums[kRows][kSide][4] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      wait_for_copies<kStages - 2>();
      __syncthreads();  // the streamed chunk is in, and the last one may be overwritten
      start_a_chunk();
#pragma unroll
      for (int c = 0; c < kChunk; ++c) {
        float here[4];
        read_shared(here, stages[stage].first[c].values + Tile::index(y, x));
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const int dy = shift_in_turn(seat.team * kRows + i, y);
          add_products(sums[i], here, stages[stage].second[c].values + Halo::index(y + dy + kHalo, x));
        }
      }
      advance(stage, kStages);
    }

    unsigned b = tile;
    const int out_x = peel(b, columns) * kWidth + x, out_y = peel(b, rows) * kHeight + y;
    const Sample<float> out(out_data, problem.layouts[2], b, kSide * kSide, problem, true);
    if (out_y >= out.height || out_x >= out.width) continue;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int first_shift = (shift_in_turn(seat.team * kRows + i, y) + kHalo) * kSide;
#pragma unroll
      for (int j = 0; j < kSide; ++j) out.store(out.offset(first_shift + j, out_y, out_x), 1, sums[i][j], scale);
    }
  }
}
