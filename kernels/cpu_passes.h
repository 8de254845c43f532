// The forward pass and a gradient, for one strip.
//
// Vectors run along x, and a band of three image rows is computed at once. Each shifted load from
// the other image then feeds three multiply-adds, so the loads keep up with the arithmetic.
// No block has more than 12 sums, which leaves four of AVX2's 16 registers for the operands.

#define UNROLL _Pragma("GCC unroll 16")

constexpr i64 kBandRows = 3, kChannelBlock = 4;

// The rows of the other image that a band's search windows cover, in a ring. Row k of the band meets
// window row n at its vertical shift n - k.
template <typename T>
class Window {
  const Strip strip_;
  const Image<T> image_;
  const i64 slots_, slot_rows_;

 public:
  Columns<Wide<T>> columns;
  std::vector<const Wide<T>*> rows;  // channel 0 of column 0; null outside the image

  Window(const Strip& strip, const Image<T>& image)
      : strip_(strip),
        image_(image),
        slots_(std::min(strip.rows() + kBandRows - 1, strip.height)),
        slot_rows_(round_up(strip.channels, kChannelBlock)),
        columns(strip, slots_ * slot_rows_, strip.radius_x),
        rows(strip.rows() + kBandRows - 1) {}

  // The strip's bands must be visited in order.
  void move_to(i64 band_y) {
    for (i64 n = 0; n < strip_.rows() + kBandRows - 1; ++n) {
      const i64 y = band_y - strip_.radius_y + n, row = y % slots_ * slot_rows_;
      const bool inside = y >= 0 && y < strip_.height;
      const bool is_new = band_y == strip_.top || n >= 2 * strip_.radius_y;
      if (inside && is_new) columns.read(row, 1, image_.rows(0, y), strip_.channels);
      rows[n] = inside ? columns.at(0, row) : nullptr;
    }
  }

  void announce_next(i64 band_y, Prefetcher& ahead) const {
    ahead.add(image_, 0, strip_.channels, band_y + kBandRows + strip_.radius_y, kBandRows);
  }
};

// Where the vectors of a block of costs go.
template <typename F>
struct Target {
  F* data;
  i64 shift_stride, row_stride;
};

// One column's costs, for kRows rows of the band and `shifts` <= kShifts neighbouring horizontal shifts.
template <typename F, int kRows, int kShifts>
INLINE void correlate_block(const Strip& strip, i64 shifts, const F* first, const F* second, i64 cell,
                            F scale, const Target<F> out) {
  using S = Simd<F>;
  if constexpr (kShifts > 1) {
    if (shifts < kShifts) {
      return correlate_block<F, kRows, kShifts - 1>(strip, shifts, first, second, cell, scale, out);
    }
  }
  typename S::Vector sums[kRows][kShifts] = {}, values[kRows];
#pragma GCC unroll 4
  for (i64 c = 0; c < strip.channels; ++c, first += kBandRows * S::kLanes, second += cell) {
    UNROLL for (int k = 0; k < kRows; ++k) values[k] = S::load(first + k * S::kLanes);
    UNROLL for (int j = 0; j < kShifts; ++j) {
      const auto shifted = S::load(second + j);
      UNROLL for (int k = 0; k < kRows; ++k) sums[k][j] += values[k] * shifted;
    }
  }
  UNROLL for (int k = 0; k < kRows; ++k) {
    UNROLL for (int j = 0; j < kShifts; ++j) {
      S::store(out.data + j * out.shift_stride + k * out.row_stride, sums[k][j] * scale);
    }
  }
}

// The band's rows from `top` on, against one window row. The first `direct` columns go straight to
// `out`, and the others to `costs`.
template <typename F, int kRows>
NOINLINE void correlate_rows(const Strip strip, i64 top, const Columns<F>& firsts, const Columns<F>& seconds,
                             const F* second, const Target<F> out, i64 direct, Columns<F>& costs,
                             Prefetcher& ahead) {
  constexpr i64 kLanes = Simd<F>::kLanes;
  constexpr int kMaxShifts = std::min(9, 12 / kRows);
  // Equal blocks: a short last one would have too few sums to hide the multiply-add's latency.
  const i64 side = strip.side(), block = divide_up(side, divide_up(side, kMaxShifts));
  const F scale = F(1) / strip.divisor;
  for (i64 column = 0; column < costs.count; ++column) {
    Target<F> to{costs.at(column, top), kBandRows * kLanes, kLanes};
    if (column < direct) to = {out.data + column * kLanes, out.shift_stride, out.row_stride};
    for (i64 j = 0; j < side; j += block) {
      ahead.step<8>();
      correlate_block<F, kRows, kMaxShifts>(strip, std::min(block, side - j), firsts.at(column, top),
                                            second + column * seconds.pitch + j, seconds.cell, scale,
                                            {to.data + j * to.shift_stride, to.shift_stride, to.row_stride});
    }
  }
}

template <typename T>
void forward_strip(const Strip strip, const Image<T> first, const Image<T> second, const Image<T> out) {
  using F = Wide<T>;
  constexpr std::array correlate{correlate_rows<F, 1>, correlate_rows<F, 2>, correlate_rows<F, 3>};
  const i64 side = strip.side(), row_stride = out.y_stride - side * out.channel_stride;
  // Whole vectors that need no conversion skip the scratch space, which saves a tenth of the time.
  const bool is_plain = std::is_same_v<T, F> && out.x_stride == 1;
  const i64 direct = is_plain ? (strip.right - strip.left) / Simd<F>::kLanes : 0;
  Window<T> window(strip, second);
  // Their rows are [channel][band row] and [horizontal shift][band row].
  Columns<F> firsts(strip, strip.channels * kBandRows), costs(strip, side * kBandRows), zeros(strip, 1);
  Prefetcher ahead(strip);
  for (i64 y = strip.top; y < strip.bottom; y += kBandRows) {
    const i64 band = std::min(kBandRows, strip.bottom - y);
    window.move_to(y);
    for (i64 k = 0; k < band; ++k) firsts.read(k, kBandRows, first.rows(0, y + k), strip.channels);
    ahead.clear();
    ahead.add(out, 0, strip.rows() * side, y, band);
    ahead.add(first, 0, strip.channels, y + kBandRows, kBandRows);
    window.announce_next(y, ahead);
    for (i64 n = 0; n < strip.rows() + band - 1; ++n) {
      const i64 top = std::max<i64>(0, n - strip.rows() + 1), end = std::min(band, n + 1);
      const F* there = window.rows[n];
      if (there) {
        T* start = out.rows((n - top) * side, y + top).at(0, strip.left).data;
        const Target<F> target{reinterpret_cast<F*>(start), out.channel_stride, row_stride};
        correlate[end - top - 1](strip, top, firsts, window.columns, there, target, direct, costs, ahead);
      }
      for (i64 k = top; k < end; ++k) {
        const Rows<T> to = out.rows((n - k) * side, y + k);
        there ? costs.write(k, kBandRows, to, side, direct) : zeros.write(0, 0, to, side);
      }
    }
  }
}

// A gradient at (y, x) is the sum over shifts of a weight times other[y + dy, x + dx]. For the first
// input the weight is grad[shift, y, x]. The second input's pixel was reached from that neighbour by
// the opposite shift, so its weight is grad[-shift, y + dy, x + dx].
// The rows of `weights` are [window row][horizontal shift][band row].
template <typename T>
void read_weights(const Strip& strip, const Image<T>& grad, bool of_second, i64 band_y,
                  Columns<Wide<T>>& weights) {
  const i64 side = strip.side(), rows = strip.rows(), radius = strip.radius_y;
  for (i64 j = 0; j < side; ++j) {
    for (i64 k = 0, y = band_y; k < kBandRows && y < strip.bottom; ++k, ++y) {
      // The vertical shifts that stay inside the image.
      const i64 top = std::max<i64>(0, radius - y), end = std::min(rows, strip.height + radius - y);
      const i64 shift = top * side + j, step = side * grad.channel_stride;
      Rows<T> from = of_second ? grad.rows(rows * side - 1 - shift, y + top - radius) : grad.rows(shift, y);
      from.row_stride = of_second ? grad.y_stride - step : step;
      const i64 first = (shift + k * side) * kBandRows + k;
      weights.read(first, side * kBandRows, from, end - top, of_second ? j - strip.radius_x : 0);
    }
  }
}

// One column's gradient, for the band and a block of channels.
template <typename F>
struct Gather {
  using S = Simd<F>;

  const F* weights;
  const F* const* window_rows;
  i64 offset, cell, rows, side;
  typename S::Vector sums[kChannelBlock][kBandRows] = {};

  template <int kTop, int kEnd>
  INLINE void add_window_row(i64 n) {
    if (!window_rows[n]) return;
    const F *weight = weights + n * side * kBandRows * S::kLanes, *other = window_rows[n] + offset;
#pragma GCC unroll 3
    for (i64 j = 0; j < side; ++j, weight += kBandRows * S::kLanes) {
      typename S::Vector factors[kBandRows];
      UNROLL for (int k = kTop; k < kEnd; ++k) factors[k] = S::load(weight + k * S::kLanes);
      UNROLL for (int c = 0; c < kChannelBlock; ++c) {
        const auto shifted = S::load(other + c * cell + j);
        UNROLL for (int k = kTop; k < kEnd; ++k) sums[c][k] += factors[k] * shifted;
      }
    }
  }

  // The two window rows at each end are out of some band rows' reach.
  INLINE void run(F scale, F* out, Prefetcher& ahead) {
    static_assert(kBandRows == 3);
    add_window_row<0, 1>(0);
    rows == 1 ? add_window_row<1, 2>(1) : add_window_row<0, 2>(1);
    for (i64 n = 2; n < rows; ++n) {
      ahead.step<4>();
      add_window_row<0, 3>(n);
    }
    if (rows > 1) add_window_row<1, 3>(rows);
    add_window_row<2, 3>(rows + 1);
    UNROLL for (int c = 0; c < kChannelBlock; ++c) {
      UNROLL for (int k = 0; k < kBandRows; ++k) {
        S::store(out + (c * kBandRows + k) * S::kLanes, sums[c][k] * scale);
      }
    }
  }
};

template <typename F>
NOINLINE void gather_band(const Strip strip, const Columns<F>& weights, const Columns<F>& others,
                          const F* const* window_rows, Columns<F>& sums, Prefetcher& ahead) {
  const F scale = F(1) / strip.divisor;
  for (i64 column = 0; column < sums.count; ++column) {
    for (i64 c = 0; c < strip.channels; c += kChannelBlock) {
      const i64 offset = column * others.pitch + c * others.cell;
      Gather<F> block{weights.at(column, 0), window_rows, offset, others.cell, strip.rows(), strip.side()};
      block.run(scale, sums.at(column, c * kBandRows), ahead);
    }
  }
}

template <typename T>
void gradient_strip(const Strip strip, const Image<T> grad, const Image<T> other, const Image<T> out,
                    bool of_second) {
  const i64 side = strip.side();
  Window<T> window(strip, other);
  Columns<Wide<T>> weights(strip, (strip.rows() + kBandRows - 1) * side * kBandRows);
  Columns<Wide<T>> sums(strip, round_up(strip.channels, kChannelBlock) * kBandRows);  // [channel][band row]
  Prefetcher ahead(strip);
  for (i64 y = strip.top; y < strip.bottom; y += kBandRows) {
    const i64 band = std::min(kBandRows, strip.bottom - y);
    window.move_to(y);
    read_weights(strip, grad, of_second, y, weights);
    ahead.clear();
    for (i64 i = 0; i < strip.rows(); ++i) {
      ahead.add(grad, i * side, side, y + kBandRows + (of_second ? strip.radius_y - i : 0), kBandRows);
    }
    window.announce_next(y, ahead);
    ahead.add(out, 0, strip.channels, y, band);
    gather_band(strip, weights, window.columns, window.rows.data(), sums, ahead);
    for (i64 k = 0; k < band; ++k) sums.write(k, kBandRows, out.rows(0, y + k), strip.channels);
  }
}
