// The forward pass for the fine levels, where nearly all the bytes are: radius up to 4, no dilation.
//
// A block takes a tile of pixels and walks through the channels a chunk at a time, with the chunk's
// tile and halo in shared memory. A thread takes four neighbouring pixels, one vertical shift and all
// nine horizontal ones, so 16 values read from shared memory feed 36 multiply-adds.
// The launch bounds leave room for two blocks a multiprocessor: one computes while the other waits.

template <typename T, int kWidth, int kHeight, int kChunk>
__global__ void __launch_bounds__(kWidth / 4 * kHeight * kSide, 2)
    tiled_forward(SAMPLE_PARAMETERS(first), SAMPLE_PARAMETERS(second), SAMPLE_PARAMETERS(out), int channels,
                  int height, int width, int radius) {
  constexpr int kThreads = kWidth / 4 * kHeight * kSide;
  using Tile = Box<kChunk, kHeight, kWidth, kThreads>;
  using Halo = Box<kChunk, kHeight + 2 * kHalo, kWidth + 2 * kHalo, kThreads>;
  struct Inputs {
    Tile first;
    Halo second;
  };
  union Memory {
    Inputs inputs;
    float costs[kHeight][kWidth * kSide * kSide + 1];  // rows of a channels_last result
  };
  SHARED(Memory, shared);

  int block = blockIdx.x, thread = threadIdx.x;
  const int left = peel(block, divide_up(width, kWidth)) * kWidth;
  const int top = peel(block, divide_up(height, kHeight)) * kHeight;
  const i64 b = block;
  const int x = peel(thread, kWidth / 4) * 4, y = peel(thread, kHeight), dy = thread - kHalo;
  const int side = 2 * radius + 1, shifts = side * side;
  const Sample<T> first = SAMPLE(first, channels), second = SAMPLE(second, channels);

  InFlight<T, Tile> next_first;
  InFlight<T, Halo> next_second;
  float sums[kSide][4] = {};
  // The turn before the first only fetches.
  for (int chunk = -kChunk; chunk < channels; chunk += kChunk) {
    if (chunk >= 0) {
      next_first.land(shared.inputs.first, first.vectors);
      next_second.land(shared.inputs.second, second.vectors);
      __syncthreads();  // the forward chunk is in
    }
    if (chunk + kChunk < channels) {
      next_first.fetch(first, chunk + kChunk, top, left);
      next_second.fetch(second, chunk + kChunk, top - kHalo, left - kHalo);
    }
    if (chunk < 0) continue;
    if (within(dy, radius)) {
#pragma unroll 1
      for (int c = 0; c < kChunk; ++c) {
        float here[4], there[4 + 2 * kHalo];
        read_shared(here, shared.inputs.first.row(c, y) + x);
        read_shared(there, shared.inputs.second.row(c, y + dy + kHalo) + x);
#pragma unroll
        for (int j = 0; j < kSide; ++j) {
#pragma unroll
          for (int n = 0; n < 4; ++n) sums[j][n] += here[n] * there[j + n];
        }
      }
    }
    __syncthreads();  // the forward chunk may be overwritten
  }

  const Sample<T> out = SAMPLE(out, shifts);
  const float scale = 1.0f / channels;
  // A thread's own channels_last stores would be 81 values apart, so they go through shared memory.
  const bool by_pixel = out.channel_stride == 1 && out.x_stride == unsigned(shifts);
  const unsigned mask = top + y < height ? out.template columns<4>(left + x) : 0;
#pragma unroll
  for (int j = 0; j < kSide; ++j) {
    if (!within(dy, radius) || !within(j - kHalo, radius)) continue;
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
