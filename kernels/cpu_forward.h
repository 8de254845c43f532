// The forward pass for one strip.
//
// Vectors run along x, so a sum over the channels needs no shuffles, and a shift is a load from another
// address. Such loads are slow, as most straddle two cache lines. So the first image is taken in groups
// of three vectors whose search windows overlap, and each load from the second feeds three multiply-adds.

constexpr i64 kGroup = 3;
constexpr int kMaxSums = VECTOR_BYTES == 64 ? 15 : 12;  // AVX2 has 16 registers, and needs four for operands
constexpr i64 kChannelsPerPrefetch = 16;

// Some neighbouring vectors of a group, and a run of horizontal shifts in one row of the second image.
template <typename F>
struct Sweep {
  const F *first, *second;
  F* out;
  i64 shifts;
  i64 second_pitch;  // from one channel to the next
  i64 out_shift_stride, out_vector_stride;
};

// The sweep's first `shifts` <= kShifts shifts, with all their sums in registers.
template <typename F, int kVectors, int kShifts>
INLINE void correlate_block(const Strip& strip, const Sweep<F>& sweep, i64 shifts, Prefetcher& ahead) {
  using S = Simd<F>;
  if constexpr (kShifts > 1) {
    if (shifts < kShifts) return correlate_block<F, kVectors, kShifts - 1>(strip, sweep, shifts, ahead);
  }
  typename S::Vector sums[kVectors][kShifts] = {}, values[kVectors];
  for (i64 c = 0; c < strip.channels;) {
    ahead.step();
    for (const i64 end = std::min(strip.channels, c + kChannelsPerPrefetch); c < end; ++c) {
      const F *first = sweep.first + c * kGroup * S::kLanes, *second = sweep.second + c * sweep.second_pitch;
      UNROLL for (int k = 0; k < kVectors; ++k) values[k] = S::load_once(first + k * S::kLanes);
      UNROLL for (int j = 0; j < kShifts; ++j) {
        const auto shifted = S::load_once(second + j * strip.dilation_x);
        UNROLL for (int k = 0; k < kVectors; ++k) sums[k][j] += values[k] * shifted;
      }
    }
  }
  const F scale = F(1) / strip.divisor;
  UNROLL for (int j = 0; j < kShifts; ++j) {
    UNROLL for (int k = 0; k < kVectors; ++k) {
      S::store(sweep.out + j * sweep.out_shift_stride + k * sweep.out_vector_stride, sums[k][j] * scale);
    }
  }
}

template <typename F, int kVectors>
NOINLINE void correlate(const Strip strip, Sweep<F> sweep, Prefetcher& ahead) {
  constexpr int kMaxShifts = std::min(9, kMaxSums / kVectors);
  // Equal blocks: a short last one would have too few sums to hide the multiply-add's latency.
  const i64 block = divide_up(sweep.shifts, divide_up(sweep.shifts, kMaxShifts));
  while (true) {
    correlate_block<F, kVectors, kMaxShifts>(strip, sweep, std::min(block, sweep.shifts), ahead);
    if ((sweep.shifts -= block) <= 0) return;
    sweep.second += block * strip.dilation_x;
    sweep.out += block * sweep.out_shift_stride;
  }
}

template <typename T>
class ForwardPass {
  using F = Wide<T>;
  static constexpr i64 kLanes = Simd<F>::kLanes;
  static constexpr std::array kCorrelate{correlate<F, 1>, correlate<F, 2>, correlate<F, 3>};

 public:
  ForwardPass(const Strip& strip, Image<T> first, Image<T> second, Image<T> out)
      : strip_(strip),
        first_(first),
        second_(second),
        out_(out),
        slots_(std::min(strip.side_y() + kGroup - 1, strip.height)),
        seconds_(slots_ * strip.channels, round_up(strip.pixels(), kLanes) + 2 * strip.reach()),
        firsts_(1, strip.channels * kGroup * kLanes),
        costs_(kGroup, strip.shifts() * kLanes),
        ahead_(strip) {}

  void run() {
    // With no vertical shifts, as in stereo, only windows in the same row overlap.
    const bool along_rows = strip_.radius_y == 0 && strip_.dilation_x == 1 && strip_.side_x() > kLanes &&
                            strip_.useful_radius() == strip_.radius_x;
    const i64 middle = strip_.right - (along_rows ? strip_.pixels() % (kGroup * kLanes) : strip_.pixels());
    i64 loaded = std::max<i64>(0, strip_.top - strip_.radius_y);
    for (i64 y = strip_.top; y < strip_.bottom; y += kGroup) {
      const i64 rows = std::min(kGroup, strip_.bottom - y);
      while (loaded < std::min(strip_.height, y + rows + strip_.radius_y)) load_second_row(loaded++);
      prefetch_from(y + rows);
      for (i64 k = 0; k < rows; ++k) {
        for (i64 x = strip_.left; x < middle; x += kGroup * kLanes) group_along_row(y + k, x);
      }
      for (i64 x = middle; x < strip_.right; x += kLanes) group_down_column(y, x, rows);
    }
  }

 private:
  // Channel 0 of the second image's row y, at the leftmost shift of pixel x.
  F* second_at(i64 y, i64 x) const { return seconds_[y % slots_ * strip_.channels] + (x - strip_.left); }

  // What lies beside the image is never written, and stays zero.
  void load_second_row(i64 y) {
    const Matrix<F> to{second_at(y, strip_.halo_left() + strip_.reach()), seconds_.pitch, 1};
    copy(to, second_.row(0, y, strip_.halo_left()), strip_.channels, strip_.halo_pixels());
  }

  void prefetch_from(i64 top) {
    ahead_.clear();
    for (i64 y = top; y < std::min(strip_.bottom, top + kGroup); ++y) {
      ahead_.add(second_, strip_.channels, y + strip_.radius_y);
      ahead_.add(first_, strip_.channels, y);
      ahead_.add(out_, strip_.shifts(), y);
    }
    const i64 sums = kGroup * divide_up(strip_.pixels(), kLanes) * strip_.shifts();
    ahead_.spread_over(divide_up(sums, kMaxSums) * divide_up(strip_.channels, kChannelsPerPrefetch));
  }

  // Vector k lies in row y + k, and meets the window's row n at its vertical shift n - k.
  void group_down_column(i64 y, i64 x, i64 vectors) {
    const i64 side_y = strip_.side_y(), side_x = strip_.side_x(), pixels = std::min(kLanes, strip_.right - x);
    const i64 useless = strip_.radius_x - strip_.useful_radius();  // shifts at each end of a row
    const Image<T> out = out_.from(0, y, x);
    const Image<F> costs = begin_group(first_.from(0, y, x), out, vectors, pixels);
    for (i64 n = 0; n < side_y + vectors - 1; ++n) {
      const i64 begin = std::max<i64>(0, n - side_y + 1), end = std::min(vectors, n + 1);
      const i64 row = y + n - strip_.radius_y;
      const bool is_inside = row >= 0 && row < strip_.height;
      if (useless || !is_inside) {
        for (i64 k = begin; k < end; ++k) clear(costs.row((n - k) * side_x, k, 0), side_x);
      }
      if (!is_inside) continue;
      sweep(begin, end, second_at(row, x), costs, n * side_x + useless, side_x, side_x - 2 * useless);
    }
    end_group(out, costs, vectors, pixels);
  }

  // Vector k starts at x + k * kLanes, and meets the window's position n at its shift n - k * kLanes.
  void group_along_row(i64 y, i64 x) {
    // These strides present the three vectors as three rows.
    Image<T> first = first_.from(0, y, x), out = out_.from(0, y, x);
    first.y_stride = kLanes * first.x_stride;
    out.y_stride = kLanes * out.x_stride;
    const Image<F> costs = begin_group(first, out, kGroup, kLanes);
    // The windows of the vectors [begin, end) hold position n. A sweep lasts until one joins or leaves.
    for (i64 n = 0, begin = 0, end = 1; begin < kGroup;) {
      const i64 joins = end < kGroup ? end * kLanes : INT64_MAX, leaves = begin * kLanes + strip_.side_x();
      const i64 next = std::min(joins, leaves);
      sweep(begin, end, second_at(y, x) + n, costs, n, kLanes, next - n);
      n = next;
      end += next == joins;
      begin += next == leaves;
    }
    end_group(out, costs, kGroup, kLanes);
  }

  // Loads a group, given as the rows of an image, and says where its costs go.
  Image<F> begin_group(const Image<T>& first, const Image<T>& out, i64 vectors, i64 pixels) {
    for (i64 k = 0; k < vectors; ++k) {
      copy<F>({firsts_[0] + k * kLanes, kGroup * kLanes, 1}, first.row(0, k, 0), strip_.channels, pixels);
    }
    if constexpr (std::is_same_v<T, F>) {
      if (out.x_stride == 1 && pixels == kLanes) return out;
    }
    return {costs_[0], kLanes, costs_.pitch, 1};
  }

  void end_group(const Image<T>& out, const Image<F>& costs, i64 vectors, i64 pixels) {
    if (costs.data != costs_[0]) return;
    for (i64 k = 0; k < vectors; ++k) copy(out.row(0, k, 0), costs.row(0, k, 0), strip_.shifts(), pixels);
  }

  // For the vectors [begin, end). Each is `lag` shifts behind the one before it, and vector 0
  // would be at the shift `channel`.
  void sweep(i64 begin, i64 end, const F* second, const Image<F>& costs, i64 channel, i64 lag, i64 shifts) {
    const F* first = firsts_[0] + begin * kLanes;
    F* out = costs.from(channel - begin * lag, begin, 0).data;
    const i64 per_shift = costs.channel_stride, per_vector = costs.y_stride - lag * per_shift;
    const Sweep<F> sweep{first, second, out, shifts, seconds_.pitch, per_shift, per_vector};
    kCorrelate[end - begin - 1](strip_, sweep, ahead_);
  }

  static void clear(const Matrix<F>& costs, i64 shifts) {
    for (i64 j = 0; j < shifts; ++j) Simd<F>::store(costs.at(j, 0).data, typename Simd<F>::Vector{});
  }

  const Strip strip_;
  const Image<T> first_, second_, out_;
  const i64 slots_;
  Scratch<F> seconds_;  // a ring of the second image's rows: [slot and channel][x]
  Scratch<F> firsts_;   // a group: [channel][vector][x]
  Scratch<F> costs_;    // [vector][shift][x], if they cannot go straight to the result
  Prefetcher ahead_;
};
