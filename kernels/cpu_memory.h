// Moves pixels between tensors and a thread's scratch space. Strides, stored types and the image's
// left and right edges end here: the arithmetic sees only dense, zero-padded floats or doubles.

#ifndef VECTOR_BYTES  // set by tests, to run the logic of a width that their machine lacks
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#endif

#define NOINLINE __attribute__((noinline))

constexpr i64 kCacheLine = 64;

constexpr i64 divide_up(i64 value, i64 step) { return (value + step - 1) / step; }
constexpr i64 round_up(i64 value, i64 step) { return divide_up(value, step) * step; }

// The compiler's own vector type, which becomes SSE, AVX, AVX-512 or NEON.
template <typename F>
struct Simd {
  typedef F Vector __attribute__((vector_size(VECTOR_BYTES)));
  static constexpr i64 kLanes = VECTOR_BYTES / sizeof(F);

  static INLINE Vector load(const F* from) {
    Vector value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
  static INLINE void store(F* to, Vector value) { std::memcpy(to, &value, sizeof value); }
};

// Evenly spaced image rows, such as the same row of every channel.
template <typename T>
struct Rows {
  T* data;
  i64 row_stride, x_stride;

  Rows at(i64 row, i64 x) const { return {data + row * row_stride + x * x_stride, row_stride, x_stride}; }
};

// A (C, H, W) tensor.
template <typename T>
struct Image {
  T* data;
  i64 channel_stride, y_stride, x_stride;

  // Row y of the channels from c on.
  Rows<T> rows(i64 c, i64 y) const {
    return {data + c * channel_stride + y * y_stride, channel_stride, x_stride};
  }
};

// The pixels [left, right) x [top, bottom) of an image: what a thread takes at a time.
struct Strip {
  i64 channels, height, width, radius_y, radius_x, divisor;
  i64 left, right, top, bottom;

  i64 rows() const { return 2 * radius_y + 1; }
  i64 side() const { return 2 * radius_x + 1; }
};

// In pieces of a size known at compile time: `count` is too small for a call to memcpy to pay.
// The last piece overlaps the one before it.
template <i64 kPiece, typename To, typename From>
INLINE void copy_dense(Rows<To> to, Rows<From> from, i64 rows, i64 count) {
  if (count < kPiece) {
    if constexpr (kPiece > 1) copy_dense<kPiece / 2>(to, from, rows, count);
    return;
  }
  for (i64 next = 0; next < count; next += kPiece) {
    const i64 x = std::min(next, count - kPiece);
    for (i64 row = 0; row < rows; ++row) {
      To* __restrict piece = to.data + row * to.row_stride + x;
      const From* __restrict source = from.data + row * from.row_stride + x;
      if constexpr (std::is_same_v<To, From>) {
        std::memcpy(piece, source, kPiece * sizeof(To));
      } else {
        for (i64 n = 0; n < kPiece; ++n) narrow(piece[n], widen(source[n]));
      }
    }
  }
}

template <typename To, typename From>
INLINE void copy(Rows<To> to, Rows<From> from, i64 rows, i64 count) {
  if (to.x_stride == 1 && from.x_stride == 1) {
    return copy_dense<Simd<Wide<To>>::kLanes>(to, from, rows, count);
  }
  for (i64 row = 0; row < rows; ++row) {
    for (i64 x = 0; x < count; ++x) narrow(*to.at(row, x).data, widen(*from.at(row, x).data));
  }
}

// Rows of a strip, cut into columns one vector wide and stored as [column][row][cell]. A cell holds
// the column's pixels and `margin` more on each side. Repeating the margins costs less than the
// cache lines that shifted loads would straddle in whole rows.
template <typename F>
class Columns {
  static constexpr i64 kLanes = Simd<F>::kLanes, kLine = kCacheLine / sizeof(F);
  // Rows moved together. Each is on a page of its own, and many more would overflow the TLB.
  static constexpr i64 kGroup = 9;

 public:
  const i64 count, cell;
  const i64 pitch;  // an odd number of cache lines, so that a row spreads over the cache's sets

  Columns(const Strip& strip, i64 rows, i64 margin = 0)
      : count(divide_up(strip.right - strip.left, kLanes)),
        cell(round_up(kLanes + 2 * margin, kLanes)),
        pitch((divide_up(rows * cell, kLine) | 1) * kLine),
        strip_(strip),
        margin_(margin),
        values_(count * pitch + kLine - 1),
        start_(values_.data() + -reinterpret_cast<std::uintptr_t>(values_.data()) / sizeof(F) % kLine) {}

  F* at(i64 column, i64 row) const { return start_ + column * pitch + row * cell; }

  // Fills the rows `first`, `first + step`, ... from `dx` pixels to the right. What lies outside the
  // image is never written and stays zero, so a row must always be read with the same `dx`.
  template <typename T>
  NOINLINE void read(i64 first, i64 step, const Rows<T> from, i64 rows, i64 dx = 0) {
    const i64 left = strip_.left + dx - margin_, right = left + count * kLanes, width = strip_.width;
    const i64 span = kLanes + 2 * margin_, next_column = pitch;
    const Rows<F> cells{at(0, first), step * cell, 1};
    for (i64 row = 0; row < rows; row += kGroup) {
      const i64 group = std::min(kGroup, rows - row);
      for (i64 x = left, offset = 0; x < right; x += kLanes, offset += next_column) {
        const i64 begin = std::max<i64>(0, x), end = std::min(width, x + span);
        if (begin < end) copy(cells.at(row, offset + begin - x), from.at(row, begin), group, end - begin);
      }
    }
  }

  template <typename T>
  NOINLINE void write(i64 first, i64 step, const Rows<T> to, i64 rows, i64 first_column = 0) const {
    const i64 left = strip_.left + first_column * kLanes, right = strip_.right, next_column = pitch;
    const Rows<F> cells{at(0, first), step * cell, 1};
    for (i64 row = 0; row < rows; row += kGroup) {
      const i64 group = std::min(kGroup, rows - row);
      for (i64 x = left, offset = first_column * next_column; x < right; x += kLanes, offset += next_column) {
        copy(to.at(row, x), cells.at(row, offset), group, std::min(kLanes, right - x));
      }
    }
  }

 private:
  const Strip strip_;
  const i64 margin_;
  std::vector<F> values_;
  F* const start_;
};

// Fetches what will be moved next, a few cache lines at a time between the multiplications. The
// hardware's own prefetcher cannot follow a hundred channels at once.
class Prefetcher {
 public:
  explicit Prefetcher(const Strip& strip) : strip_(strip) {}

  void clear() {
    queue_.clear();
    next_ = 0;
    done_ = 0;
  }

  template <typename T>
  void add(const Image<T>& image, i64 c, i64 channels, i64 y, i64 rows) {
    const i64 top = std::max<i64>(0, y), bottom = std::min(strip_.height, y + rows), size = sizeof(T);
    if (image.x_stride != 1) return;
    const i64 width = strip_.right - strip_.left, adjoining = image.y_stride == width ? bottom - top : 1;
    for (i64 row = top; row < bottom; row += adjoining) {
      const auto start = reinterpret_cast<std::uintptr_t>(image.rows(c, row).at(0, strip_.left).data);
      queue_.push_back({start, adjoining * width * size, image.channel_stride * size, channels});
    }
  }

  template <int kLines>
  INLINE void step() {
    if (next_ == queue_.size()) return;
    Runs& runs = queue_[next_];
    for (int line = 0; line < kLines && done_ + line * kCacheLine < runs.bytes; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(runs.start + done_ + line * kCacheLine), 0, 2);
    }
    done_ += kLines * kCacheLine;
    if (done_ < runs.bytes) return;
    done_ = 0;
    runs.start += runs.stride;
    next_ += --runs.count == 0;
  }

 private:
  struct Runs {
    std::uintptr_t start;  // not a pointer, since it may pass the tensor's end
    i64 bytes, stride, count;
  };

  const Strip strip_;
  std::vector<Runs> queue_;
  std::size_t next_ = 0;
  i64 done_ = 0;
};
