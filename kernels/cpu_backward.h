// One input's gradient for one strip.
//
// A pixel's gradient is a weighted sum of its sources: the other input's pixels in its search window.
// The weights come from the incoming gradient. Here vectors run along the channels, so a weight is one
// number for a whole vector. No load is shifted, and a source outside the image is skipped.

// The sums that are kept in registers. AVX2 has room for twelve.
constexpr int kBlockPixels = VECTOR_BYTES == 64 ? 8 : 6, kBlockVectors = 2;
constexpr i64 kRingChannels = 128;  // at a time, so that the ring of rows stays in the L2 cache

// A block is some pixels of a row, one dilation apart. Its sources are numbered from the leftmost one of
// its first pixel, so pixel p meets source n at its horizontal shift n - p.
struct Block {
  i64 pixels;
  i64 begin, end;      // the sources that are inside the image
  i64 source, weight;  // the offsets of source 0, and of its weight for pixel 0
};

// What the blocks of a row share.
template <typename F>
struct Gather {
  std::vector<const F*> source_rows;  // those inside the image
  const F* weights;
  i64 row_stride, source_stride, pixel_stride;  // of the weights
  i64 side, step;  // `step` leads from one source to the next, and from one pixel's sums to the next
  F scale;
};

// Only a block with kIsClipped may lack pixels or sources. The others run without the tests for that.
template <typename F, int kPixels, bool kIsClipped>
NOINLINE void gather_block(const Gather<F>& gather, const Block& block, F* out, Prefetcher& ahead) {
  using S = Simd<F>;
  if constexpr (kIsClipped && kPixels > 1) {
    if (block.pixels < kPixels) return gather_block<F, kPixels - 1, true>(gather, block, out, ahead);
  }
  const i64 side = gather.side, step = gather.step;
  const i64 per_source = gather.source_stride, per_pixel = gather.pixel_stride;
  const i64 begin = kIsClipped ? block.begin : 0, end = kIsClipped ? block.end : side + kPixels - 1;
  typename S::Vector sums[kPixels][kBlockVectors] = {};
  i64 row_weight = block.weight + begin * per_source;
  for (const F* row : gather.source_rows) {
    ahead.step();
    Cursor<F> source(row, block.source + begin * step), weights(gather.weights, row_weight);
    // Adds the next source to the pixels [low, high], whose windows hold it.
    const auto add = [&](int low, int high) __attribute__((always_inline)) {
      typename S::Vector values[kBlockVectors];
      UNROLL for (int v = 0; v < kBlockVectors; ++v) values[v] = S::load_once(&source[v * S::kLanes]);
      UNROLL for (int p = 0; p < kPixels; ++p) {
        if (p < low || p > high) continue;
        UNROLL for (int v = 0; v < kBlockVectors; ++v) sums[p][v] += weights[p * per_pixel] * values[v];
      }
      source += step;
      weights += per_source;
    };
    UNROLL for (int n = 0; n < kPixels - 1; ++n) {
      if (!kIsClipped || (n >= begin && n < end)) add(0, n);
    }
    for (i64 n = std::max<i64>(begin, kPixels - 1); n < std::min(end, side); ++n) add(0, kPixels - 1);
    UNROLL for (int n = 0; n < kPixels - 1; ++n) {
      if (!kIsClipped || side + n < end) add(n + 1, kPixels - 1);
    }
    row_weight += gather.row_stride;
  }
  const F scale = gather.scale;
  UNROLL for (int p = 0; p < kPixels; ++p) {
    F* pixel = out + p * step;
    UNROLL for (int v = 0; v < kBlockVectors; ++v) S::store(pixel + v * S::kLanes, sums[p][v] * scale);
  }
}

template <typename T>
class BackwardPass {
  using F = Wide<T>;
  static constexpr i64 kBlockChannels = kBlockVectors * Simd<F>::kLanes;

 public:
  BackwardPass(const Strip& strip, Image<T> grad, bool of_second)
      : strip_(strip),
        grad_(grad),
        of_second_(of_second),
        slots_(std::min(strip.side_y(), strip.height)),
        sources_(divide_up(std::min(strip.channels, kRingChannels), kBlockChannels) * slots_,
                strip.halo_pixels() * kBlockChannels),
        weights_(slots_ * strip.side_x(), strip.halo_pixels()),
        sums_(1, strip.pixels() * kBlockChannels),
        ahead_(strip) {
    // For the first input, a weight is grad[shift] at the pixel itself. A pixel of the second input was
    // reached from its source by the opposite shift, so its weight is grad[-shift] at the source.
    const i64 side = strip.side_x(), next_shift = weights_.pitch;
    const i64 next_x = strip.dilation_x - next_shift;  // to the right by one dilation, and back by one shift
    gather_.weights = weights_[0];
    gather_.row_stride = side * next_shift;
    gather_.source_stride = of_second ? next_x : next_shift;
    gather_.pixel_stride = of_second ? next_shift : next_x;
    gather_.side = side;
    gather_.step = strip.dilation_x * kBlockChannels;
    gather_.scale = F(1) / strip.divisor;
    first_weight_ = of_second ? (side - 1) * next_shift - strip.radius_x * strip.dilation_x : 0;
  }

  void run(const Image<T>& other, const Image<T>& out) {
    for (i64 c = 0; c < strip_.channels; c += kRingChannels) {
      run_channels(other.from(c, 0, 0), out.from(c, 0, 0), std::min(kRingChannels, strip_.channels - c));
    }
  }

 private:
  void run_channels(const Image<T>& other, const Image<T>& out, i64 channels) {
    for (i64 y = strip_.top, loaded = 0; y < strip_.bottom; ++y) {
      const i64 top = std::max<i64>(0, y - strip_.radius_y);
      const i64 bottom = std::min(strip_.height, y + strip_.radius_y + 1);
      load_weights(y, top, bottom);
      prefetch(y + 1, other, out, channels);
      for (i64 c = 0; c < channels; c += kBlockChannels) {
        const i64 count = std::min(kBlockChannels, channels - c);
        gather_.source_rows.clear();
        for (i64 row = top; row < bottom; ++row) {
          const Matrix<F> slot{sources_[c / kBlockChannels * slots_ + row % slots_], 1, kBlockChannels};
          if (row >= loaded) copy(slot, other.row(c, row, strip_.halo_left()), count, strip_.halo_pixels());
          gather_.source_rows.push_back(slot.data);
        }
        gather_row();
        copy(out.row(c, y, strip_.left), Matrix<F>{sums_[0], 1, kBlockChannels}, count, strip_.pixels());
      }
      loaded = bottom;
    }
  }

  // For row y, whose sources are in the rows [top, bottom).
  void load_weights(i64 y, i64 top, i64 bottom) {
    const i64 side = strip_.side_x(), radius = strip_.radius_y, x = strip_.halo_left();
    const Matrix<F> to{weights_[0], weights_.pitch, 1};
    if (of_second_) {
      for (i64 row = top; row < bottom; ++row) {
        const Matrix<T> opposite = grad_.row((radius + y - row) * side, row, x);
        copy(to.at((row - top) * side, 0), opposite, side, strip_.halo_pixels());
      }
    } else {
      copy(to, grad_.row((radius + top - y) * side, y, x), (bottom - top) * side, strip_.halo_pixels());
    }
  }

  void gather_row() {
    const i64 dilation = strip_.dilation_x, radius = strip_.radius_x;
    // In a wider block, gather_block's first and last loops would overlap.
    const i64 most = std::min<i64>(kBlockPixels, strip_.side_x() + 1);
    for (i64 start = strip_.left; start < std::min(strip_.right, strip_.left + dilation); ++start) {
      const i64 pixels = divide_up(strip_.right - start, dilation);
      const i64 begin = radius - start / dilation, end = radius + divide_up(strip_.width - start, dilation);
      for (i64 n = 0; n < pixels; n += most) {
        const i64 x = start + n * dilation, in_halo = x - strip_.halo_left();
        const Block block{std::min(most, pixels - n), std::max<i64>(0, begin - n), end - n,
                          (in_halo - radius * dilation) * kBlockChannels, first_weight_ + in_halo};
        const bool is_whole = block.pixels == kBlockPixels && !block.begin && block.end >= most + 2 * radius;
        F* out = sums_[0] + (x - strip_.left) * kBlockChannels;
        is_whole ? gather_block<F, kBlockPixels, false>(gather_, block, out, ahead_)
                 : gather_block<F, kBlockPixels, true>(gather_, block, out, ahead_);
      }
    }
  }

  void prefetch(i64 y, const Image<T>& other, const Image<T>& out, i64 channels) {
    const i64 side = strip_.side_x(), radius = strip_.radius_y;
    ahead_.clear();
    if (y == strip_.bottom) return;
    if (of_second_ && grad_.channel_stride != 1) {
      for (i64 i = 0; i < strip_.side_y(); ++i) ahead_.add(grad_.from(i * side, 0, 0), side, y + radius - i);
    } else {
      ahead_.add(grad_, strip_.shifts(), of_second_ ? y + radius : y);
    }
    ahead_.add(other, channels, y + radius);
    ahead_.add(out, channels, y);
    const i64 blocks = divide_up(channels, kBlockChannels) * divide_up(strip_.pixels(), kBlockPixels);
    ahead_.spread_over(blocks * slots_);
  }

  const Strip strip_;
  const Image<T> grad_;
  const bool of_second_;
  const i64 slots_;
  Scratch<F> sources_;  // a ring of the other input's rows: [block of channels, slot][x, channel]
  Scratch<F> weights_;  // [source row, horizontal shift][x]
  Scratch<F> sums_;     // [x, channel]
  Prefetcher ahead_;
  Gather<F> gather_;
  i64 first_weight_;  // `Block::weight` at the halo's left edge
};
