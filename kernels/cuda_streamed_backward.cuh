// Both gradients for float32 with vectors along x, at the largest radius. cuda_tiled_backward.cuh has the sums.
//
// A block walks down a strip of one gradient, a band of rows at a time. A thread sums four pixels of several
// channels in registers, in nine turns of one vertical shift each. A turn needs only nine planes of weights
// and at most one new row of the other image, so copying never stops and no row is read twice.

INLINE constexpr int padded(int quads, int remainder) { return quads + ((remainder - quads) & 7); }

// kGroups threads share each four pixels, and take kOwn channels each. Shared memory has room for the weights
// of kStages turns. With kEarly, a turn's weights are read during the turn before.
template <int kWidth, int kHeight, int kOwn, int kGroups, int kStages, int kEarly>
struct Strip {
  static_assert(kHeight % 2 == 0 && kHeight <= 2 * kHalo, "a band has pairs of rows, and fewer rows than turns");
  static constexpr int kThreads = kWidth / 4 * kHeight * kGroups, kChannels = kOwn * kGroups, kAhead = kStages - 1;

  // The ring holds a band with its halo, and the rows that are already under way for the next band.
  // The gaps spread the quads that are read together over the banks. Mirrored in flowtrain/ops/cuda_tiles.py.
  static constexpr int kRing = kHeight + (2 * kHalo > kHeight + kAhead - 1 ? 2 * kHalo : kHeight + kAhead - 1);
  static constexpr int kRowQuads = kWidth / 4 + 2, kGroupQuads = padded(kOwn * kRowQuads, 8 / kGroups);
  static constexpr int kWeightQuads = kWidth / 4 + 1;  // a shifted row starts inside a quad
  struct Memory {
    alignas(16) float ring[kRing][4 * (kGroups * kGroupQuads + (kGroups == 2 ? 2 : 1))];
    alignas(16) float weights[kStages][kHeight][4 * padded(kSide * kWeightQuads, 4)];
  };

  // As shift_in_turn, but the odd one out comes last, when all of the band's rows are in.
  static INLINE int shift(int turn, int y) {
    return (y & 1 ? turn : turn == kSide - 1 ? 0 : turn + 1) - kHalo;
  }

  // A thread's share of the copies of the other image's rows, which go into the ring one after another.
  struct RowFeed {
    static constexpr int kQuads = kChannels * kRowQuads, kCopies = (kQuads + kThreads - 1) / kThreads;

    const Sample<float>& from;
    int y, slot = 0;
    unsigned sources[kCopies], targets[kCopies];
    bool exists[kCopies];

    INLINE RowFeed(const Sample<float>& from, int first_channel, int top, int left) : from(from), y(top - kHalo) {
#pragma unroll
      for (int n = 0; n < kCopies; ++n) {
        unsigned c = threadIdx.x + n * kThreads;
        const int quad = peel<unsigned>(c, kRowQuads), x = left - kHalo + 4 * quad;
        sources[n] = from.offset(first_channel + c, 0, x);
        targets[n] = 4 * (c / kOwn * kGroupQuads + c % kOwn * kRowQuads + quad);
        exists[n] = inside(x, from.width) && first_channel + int(c) < from.channels;
      }
    }

    INLINE void start(Memory& shared) {
#pragma unroll
      for (int n = 0; n < kCopies; ++n) {
        if ((n + 1) * kThreads > kQuads && threadIdx.x + n * kThreads >= kQuads) break;
        const unsigned source = sources[n] + y * from.y_stride;
        copy_async(shared.ring[slot] + targets[n], from.data + source, exists[n] && inside(y, from.height));
      }
      ++y;
      advance(slot, kRing);
    }
  };

  // A thread's share of the copies of a turn's weights. It keeps its row and quad, and steps through the shifts.
  template <bool kOfSecond>
  struct WeightFeed {
    static constexpr int kQuads = kWidth / 4 + kOfSecond, kAtOnce = kThreads / (kQuads * kHeight);
    static constexpr int kCopies = (kSide + kAtOnce - 1) / kAtOnce;

    const Sample<float>& grad;
    int y, target, stage = 0;
    unsigned sources[kCopies];
    bool is_due[kCopies], exists[kCopies];

    INLINE WeightFeed(const Sample<float>& grad, int left) : grad(grad) {
      unsigned first_j = threadIdx.x;
      const int quad = peel<unsigned>(first_j, kQuads);
      y = peel<unsigned>(first_j, kHeight);
      target = 4 * (first_j * kWeightQuads + quad);
#pragma unroll
      for (int n = 0; n < kCopies; ++n) {
        const int j = first_j + n * kAtOnce, x = left + 4 * quad + (kOfSecond ? (j & ~3) - kHalo : 0);
        sources[n] = grad.offset(shift_channel(0, j - kHalo, kHalo, kOfSecond), 0, x);
        is_due[n] = first_j < kAtOnce && j < kSide && (quad < kWidth / 4 || j % 4);
        exists[n] = inside(x, grad.width);
      }
    }

    INLINE void start(Memory& shared, int top, int turn) {
      const int dy = shift(turn, y), from_y = top + y + (kOfSecond ? dy : 0);
      const unsigned row = grad.offset((kOfSecond ? -dy : dy) * kSide, from_y, 0);
#pragma unroll
      for (int n = 0; n < kCopies; ++n) {
        if (!is_due[n]) continue;
        float* to = shared.weights[stage][y] + target + 4 * n * kAtOnce * kWeightQuads;
        copy_async(to, grad.data + (sources[n] + row), exists[n] && inside(from_y, grad.height));
      }
      advance(stage, kStages);
    }
  };

  template <bool kOfSecond>
  static INLINE void read_weights(float (&weights)[kSide][4], const float* from) {
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      const int skew = kOfSecond ? j % 4 : 0;
      load_shifted_quad(weights[j], from + 4 * kWeightQuads * j + skew, skew, [](int) { return true; });
    }
  }

  // Computes `bands` bands of `out`, from the corner (top, left) down.
  template <bool kOfSecond>
  static INLINE void walk(Memory& shared, const Sample<float>& grad, const Sample<float>& other,
                          const Sample<float>& out, int first_channel, int top, int left, int bands) {
    RowFeed rows(other, first_channel, top, left);
    WeightFeed<kOfSecond> weight_feed(grad, left);
    int next_turn = 0, next_top = top;
    const auto start_a_turn = [&] {
      if (next_top < top + bands * kHeight) {
        if (rows.y < next_top + kHeight + next_turn - kHalo) rows.start(shared);
        weight_feed.start(shared, next_top, next_turn);
        if (advance(next_turn, kSide)) next_top += kHeight;
      }
      close_copy_group();
    };
#pragma unroll 1
    for (int row = 1; row < kHeight; ++row) rows.start(shared);
#pragma unroll 1
    for (int turn = 0; turn < kAhead; ++turn) start_a_turn();

    // Neighbouring threads read the same row of the ring, and neighbouring pairs the same weights.
    unsigned thread = threadIdx.x;
    const int parity = peel(thread, 2u), group = peel<unsigned>(thread, kGroups);
    const int x = peel<unsigned>(thread, kWidth / 4) * 4, y = 2 * thread + parity;
    const float scale = 1.0f / other.channels;
    int stage = kEarly;
    float weights[kSide][4];
    if (kEarly) {
      wait_for_copies<kAhead - 1>();
      __syncthreads();  // the first turn is in
      read_weights<kOfSecond>(weights, shared.weights[0][y] + x);
    }
    for (int band = 0; band < bands; ++band) {
      float sums[kOwn][4] = {};
#pragma unroll (kEarly ? 3 : 1)
      for (int turn = 0; turn < kSide; ++turn) {
        wait_for_copies<kAhead - 1 - kEarly>();
        __syncthreads();  // the turn is in, and the last one's weights may be overwritten
        float later[kSide][4];
        if (!kEarly) read_weights<kOfSecond>(weights, shared.weights[stage][y] + x);
        float* row = shared.ring[unsigned(band * kHeight + y + shift(turn, y) + kHalo) % kRing];
#pragma unroll
        for (int c = 0; c < kOwn; ++c) {
          if (c == 2) start_a_turn();  // not at once, when every thread is reading its weights
          if (kEarly && c == kOwn / 2) read_weights<kOfSecond>(later, shared.weights[stage][y] + x);
          float there[4 + 2 * kHalo];
          read_shared(there, row + 4 * (group * kGroupQuads + c * kRowQuads) + x);
#pragma unroll
          for (int j = 0; j < kSide; ++j) {
#pragma unroll
            for (int n = 0; n < 4; ++n) sums[c][n] += weights[j][n] * there[j + n];
          }
        }
        advance(stage, kStages);
#pragma unroll
        for (int n = 0; n < 4 * kSide * kEarly; ++n) weights[n / 4][n % 4] = later[n / 4][n % 4];
      }

      const int out_y = top + band * kHeight + y;
      if (out_y >= out.height || left + x >= out.width) continue;
#pragma unroll
      for (int c = 0; c < kOwn; ++c) {
        const int channel = first_channel + group * kOwn + c;
        out.store(out.offset(channel, out_y, left + x), channel < out.channels, sums[c], scale);
      }
    }
  }
};

// A null gradient is not computed.
template <int kWidth, int kHeight, int kOwn, int kGroups, int kStages, int kEarly, int kBlocks>
__global__ void __launch_bounds__(kWidth / 4 * kHeight * kGroups, kBlocks)
    streamed_backward(float* grad_data, float* first_data, float* second_data, float* grad_first_data,
                      float* grad_second_data, const Problem problem) {
  using Own = Strip<kWidth, kHeight, kOwn, kGroups, kStages, kEarly>;
  SHARED(typename Own::Memory, shared);
  const int channels = problem.channels, height = problem.height, strip_rows = problem.block_size;
  // Blocks that read the same weights are neighbours, and so find them in the cache.
  unsigned block = blockIdx.x;
  const bool of_second = peel(block, grad_first_data && grad_second_data ? 2u : 1u) == 1 || !grad_first_data;
  const int first_channel = peel(block, divide_up(channels, Own::kChannels)) * Own::kChannels;
  const int left = peel(block, divide_up(problem.width, kWidth)) * kWidth;
  const int top = peel(block, divide_up(height, strip_rows)) * strip_rows;
  const int bands = divide_up(top + strip_rows < height ? strip_rows : height - top, kHeight);

  const auto sample = [&](float* data, int number) {
    return Sample<float>(data, problem.layouts[number], block, number ? channels : kSide * kSide, problem, true);
  };
  if (of_second) {
    Own::template walk<true>(shared, sample(grad_data, 0), sample(first_data, 1), sample(grad_second_data, 4),
                             first_channel, top, left, bands);
  } else {
    Own::template walk<false>(shared, sample(grad_data, 0), sample(second_data, 2), sample(grad_first_data, 3),
                              first_channel, top, left, bands);
  }
}
