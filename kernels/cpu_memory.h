// What a thread works with: a strip of an image, scratch space, and a queue of memory to fetch ahead.

constexpr i64 kCacheLine = 64;

// A (C, H, W) tensor.
template <typename T>
struct Image {
  T* data;
  i64 channel_stride, y_stride, x_stride;

  // The part from (c, y, x) on.
  Image from(i64 c, i64 y, i64 x) const {
    return {data + c * channel_stride + y * y_stride + x * x_stride, channel_stride, y_stride, x_stride};
  }
  // Row y as channels by pixels, from (c, x) on.
  Matrix<T> row(i64 c, i64 y, i64 x) const { return {from(c, y, x).data, channel_stride, x_stride}; }
};

// The pixels [left, right) x [top, bottom) of an image: what a thread takes at a time.
struct Strip {
  i64 channels, height, width, radius_y, radius_x, dilation_x, divisor;
  i64 left, right, top, bottom;

  i64 pixels() const { return right - left; }  // of one row
  i64 side_y() const { return 2 * radius_y + 1; }
  i64 side_x() const { return 2 * radius_x + 1; }
  i64 shifts() const { return side_y() * side_x(); }
  // Horizontal shifts beyond this radius leave the image from every pixel.
  i64 useful_radius() const { return std::min(radius_x, (width - 1) / dilation_x); }
  i64 reach() const { return useful_radius() * dilation_x; }
  // The part of a row that the strip's search windows cover.
  i64 halo_left() const { return std::max<i64>(0, left - reach()); }
  i64 halo_pixels() const { return std::min(width, right + reach()) - halo_left(); }
};

// Rows of zeros. Each takes an odd number of cache lines, so that a column spreads over the cache's sets.
template <typename F>
class Scratch {
  static constexpr i64 kLine = kCacheLine / sizeof(F);

 public:
  const i64 pitch;

  Scratch(i64 rows, i64 length)
      : pitch((divide_up(length, kLine) | 1) * kLine),
        values_(rows * pitch + kLine - 1),
        start_(values_.data() + -reinterpret_cast<std::uintptr_t>(values_.data()) / sizeof(F) % kLine) {}

  Scratch(const Scratch&) = delete;

  F* operator[](i64 row) const { return start_ + row * pitch; }

 private:
  std::vector<F> values_;
  F* const start_;
};

// A pointer that may step outside its array. With an index in its place, GCC's loops are a tenth slower.
template <typename F>
class Cursor {
  std::uintptr_t address_;

 public:
  Cursor(const F* array, i64 index) : address_(reinterpret_cast<std::uintptr_t>(array) + index * sizeof(F)) {}

  const F& operator[](i64 index) const { return *reinterpret_cast<const F*>(address_ + index * sizeof(F)); }
  void operator+=(i64 count) { address_ += count * sizeof(F); }
};

// Fetches the next rows a few cache lines at a time, between the multiplications. The hardware's own
// prefetcher cannot follow a hundred channels at once.
class Prefetcher {
  static constexpr i64 kPiece = 8 * kCacheLine;
  static constexpr i64 kMinPixels = 256;  // in a smaller image, the first rows bring in most of the others

 public:
  explicit Prefetcher(const Strip& strip) : strip_(strip) {}

  // Queues the strip's part of row y, if the image has such a row.
  template <typename T>
  void add(const Image<T>& image, i64 channels, i64 y) {
    if (y < 0 || y >= strip_.height || strip_.height * strip_.width < kMinPixels) return;
    Matrix<T> row = image.row(0, y, strip_.left);
    i64 runs = channels, length = strip_.pixels();
    if (row.row_stride < row.column_stride) row = row.transposed(), std::swap(runs, length);
    if (row.column_stride != 1) return;
    if (row.row_stride == length) length *= runs, runs = 1;
    const i64 size = sizeof(T), bytes = length * size;
    queue_.push_back({reinterpret_cast<std::uintptr_t>(row.data), bytes, row.row_stride * size, runs});
    bytes_ += runs * bytes;
  }

  void clear() {
    queue_.clear();
    next_ = offset_ = bytes_ = credit_ = 0;
  }

  // Sets the pace at which the queue lasts for this many calls of `step`.
  void spread_over(i64 steps) { pace_ = divide_up(bytes_, steps); }

  INLINE void step() {
    for (credit_ += pace_; credit_ > 0 && next_ < queue_.size();) {
      Runs& runs = queue_[next_];
      const i64 end = std::min(runs.bytes, offset_ + kPiece);
      for (i64 at = offset_; at < end; at += kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const void*>(runs.start + at), 0, 2);
      }
      credit_ -= end - offset_;
      offset_ = end;
      if (end < runs.bytes) continue;
      offset_ = 0;
      runs.start += runs.stride;
      next_ += --runs.count == 0;
    }
  }

 private:
  struct Runs {
    std::uintptr_t start;  // not a pointer, since it may pass the tensor's end
    i64 bytes, stride, count;
  };

  const Strip strip_;
  std::vector<Runs> queue_;
  std::size_t next_ = 0;
  i64 offset_ = 0, bytes_ = 0, pace_ = 0, credit_ = 0;
};
