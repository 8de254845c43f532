// The correlation layer for CPUs.
//
// Each thread takes a run of image rows. It keeps the source rows that its search window covers in
// a small ring, packed as [channel][zero-padded x], so the inner loops have no bounds checks, any
// input strides work, and no padded copy of a whole tensor is made. Vectors run along x; they are
// the compiler's own vector type, which becomes SSE, AVX, AVX-512 or NEON.
//
// Both gradients are gathers with the same inner loop, so no two threads write one element and the
// result does not depend on the number of threads.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <exception>
#include <vector>
#ifndef _OPENMP
#include <future>
#endif

namespace {

using i64 = std::int64_t;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// Independent accumulators: enough to hide the multiply-add latency, few enough for 16 registers.
constexpr int kShiftBlock = 9;
constexpr int kChannelBlock = 8;

// Problem and View are mirrored in flowtrain/ops/cpu.py.
struct Problem {
  i64 batch, channels, height, width, radius, dilation, threads;

  i64 side() const { return 2 * radius + 1; }
  i64 reach() const { return radius * dilation; }
};

template <typename T>
struct View {
  const T* data;
  i64 batch_stride, channel_stride, y_stride, x_stride;

  const T* row(i64 b, i64 c, i64 y) const {
    return data + b * batch_stride + c * channel_stride + y * y_stride;
  }
};

constexpr i64 round_up(i64 value, i64 step) { return (value + step - 1) / step * step; }

template <typename T>
struct Simd {
  typedef T Vector __attribute__((vector_size(kVectorBytes)));
  static constexpr i64 kLanes = kVectorBytes / sizeof(T);

  static Vector load(const T* from) {
    Vector value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }

  // Writes no more than `room` lanes, since a row may end inside the vector.
  static void store(T* to, Vector value, i64 room) {
    if (room >= kLanes) {
      std::memcpy(to, &value, sizeof value);
    } else {
      std::memcpy(to, &value, room * sizeof(T));
    }
  }
};

template <typename T>
void copy_row(T* to, const T* from, i64 count, i64 stride) {
  if (stride == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else {
    for (i64 x = 0; x < count; ++x) to[x] = from[x * stride];
  }
}

// The packed rows of one tensor, each packed when first asked for.
template <typename T>
class RowRing {
 public:
  RowRing(const Problem& p, const View<T>& source, i64 reach)
      : pitch(round_up(p.width, Simd<T>::kLanes) + 2 * reach),
        p_(p),
        source_(source),
        reach_(reach),
        row_size_(round_up(p.channels, kChannelBlock) * pitch),
        held_(std::min(2 * reach + 1, p.height), -1),
        values_(held_.size() * row_size_) {}

  // Channel 0 of row y, from x = -reach; null outside the image.
  const T* row(i64 b, i64 y) {
    if (y < 0 || y >= p_.height) return nullptr;
    const i64 slot = y % static_cast<i64>(held_.size());
    T* packed = values_.data() + slot * row_size_;
    if (held_[slot] != b * p_.height + y) {
      held_[slot] = b * p_.height + y;
      for (i64 c = 0; c < p_.channels; ++c) {
        copy_row(packed + c * pitch + reach_, source_.row(b, c, y), p_.width, source_.x_stride);
      }
    }
    return packed;
  }

  const i64 pitch;  // from one channel to the next

 private:
  const Problem p_;
  const View<T> source_;
  const i64 reach_, row_size_;
  std::vector<i64> held_;
  std::vector<T> values_;
};

// One output row for each of N neighbouring horizontal shifts.
template <typename T, int N, bool kDilated>
void correlate_shifts(const Problem p, const T* first, i64 first_pitch, const T* second,
                      i64 second_pitch, T* out) {
  using S = Simd<T>;
  const i64 step = kDilated ? p.dilation : 1;
  const T scale = T(1) / p.channels;
  for (i64 x = 0; x < p.width; x += S::kLanes) {
    typename S::Vector sums[N] = {};
    for (i64 c = 0; c < p.channels; ++c) {
      const auto value = S::load(first + c * first_pitch + x);
      const T* window = second + c * second_pitch + x;
#pragma GCC unroll 16
      for (int n = 0; n < N; ++n) sums[n] += value * S::load(window + n * step);
    }
#pragma GCC unroll 16
    for (int n = 0; n < N; ++n) S::store(out + n * p.height * p.width + x, sums[n] * scale, p.width - x);
  }
}

template <typename T, bool kDilated>
void forward_rows(const Problem& p, const View<T>& first, const View<T>& second, T* out, i64 begin,
                  i64 end) {
  RowRing<T> firsts(p, first, 0), seconds(p, second, p.reach());
  const i64 side = p.side(), plane = p.height * p.width;
  for (i64 index = begin; index < end; ++index) {
    const i64 b = index / p.height, y = index % p.height;
    const T* here = firsts.row(b, y);
    for (i64 i = 0; i < side; ++i) {
      const T* there = seconds.row(b, y + (i - p.radius) * p.dilation);
      T* to = out + (b * side + i) * side * plane + y * p.width;
      if (!there) {
        for (i64 j = 0; j < side; ++j) std::fill_n(to + j * plane, p.width, T(0));
        continue;
      }
      for (i64 j = 0; j < side;) {
        const i64 left = side - j;
        const auto run = left >= kShiftBlock ? correlate_shifts<T, kShiftBlock, kDilated>
                         : left >= 3         ? correlate_shifts<T, 3, kDilated>
                                             : correlate_shifts<T, 1, kDilated>;
        run(p, here, firsts.pitch, there + j * p.dilation, seconds.pitch, to + j * plane);
        j += left >= kShiftBlock ? kShiftBlock : left >= 3 ? 3 : 1;
      }
    }
  }
}

// weights[shift][x]: what source[y + dy, x + dx] is multiplied by in the gradient at (y, x).
// For the first input that is grad[shift, y, x]. For the second, the neighbour reached this pixel
// by the opposite shift, so it is grad[-shift, y + dy, x + dx].
template <typename T>
void pack_weights(const Problem& p, const View<T>& grad, bool for_second, i64 b, i64 y, T* weights,
                  i64 pitch) {
  const i64 side = p.side();
  for (i64 i = 0; i < side; ++i) {
    const i64 there = y + (i - p.radius) * p.dilation;
    if (there < 0 || there >= p.height) continue;
    for (i64 j = 0; j < side; ++j) {
      const i64 shift = i * side + j;
      T* to = weights + shift * pitch;
      if (!for_second) {
        copy_row(to, grad.row(b, shift, y), p.width, grad.x_stride);
        continue;
      }
      const i64 dx = (j - p.radius) * p.dilation;
      const i64 from = std::max<i64>(0, -dx), until = std::min(p.width, p.width - dx);
      if (from >= until) continue;
      const T* row = grad.row(b, side * side - 1 - shift, there);
      copy_row(to + from, row + (from + dx) * grad.x_stride, until - from, grad.x_stride);
    }
  }
}

template <typename T>
void gradient_rows(const Problem p, const View<T>& grad, const View<T>& source, bool for_second,
                   T* out, i64 begin, i64 end) {
  using S = Simd<T>;
  RowRing<T> sources(p, source, p.reach());
  const i64 side = p.side(), plane = p.height * p.width;
  const i64 pitch = round_up(p.width, S::kLanes), source_pitch = sources.pitch;
  const T scale = T(1) / p.channels;
  std::vector<T> weights(side * side * pitch);
  std::vector<const T*> rows(side);
  for (i64 index = begin; index < end; ++index) {
    const i64 b = index / p.height, y = index % p.height;
    pack_weights(p, grad, for_second, b, y, weights.data(), pitch);
    for (i64 i = 0; i < side; ++i) rows[i] = sources.row(b, y + (i - p.radius) * p.dilation);
    for (i64 c = 0; c < p.channels; c += kChannelBlock) {
      for (i64 x = 0; x < p.width; x += S::kLanes) {
        typename S::Vector sums[kChannelBlock] = {};
        for (i64 i = 0; i < side; ++i) {
          if (!rows[i]) continue;
          for (i64 j = 0; j < side; ++j) {
            const auto weight = S::load(weights.data() + (i * side + j) * pitch + x);
            const T* window = rows[i] + c * source_pitch + x + j * p.dilation;
#pragma GCC unroll 16
            for (int n = 0; n < kChannelBlock; ++n) sums[n] += weight * S::load(window + n * source_pitch);
          }
        }
        T* to = out + (b * p.channels + c) * plane + y * p.width + x;
#pragma GCC unroll 16
        for (int n = 0; n < kChannelBlock; ++n) {
          if (c + n < p.channels) S::store(to + n * plane, sums[n] * scale, p.width - x);
        }
      }
    }
  }
}

// Calls work(begin, end) on equal shares of all rows. Returns 1 if memory ran out: an exception
// must cross neither a thread's boundary nor the C interface.
template <typename Work>
int share_rows(const Problem& p, Work work) {
  const i64 rows = p.batch * p.height, shares = std::max<i64>(1, std::min(p.threads, rows));
  std::atomic<int> failed{0};
  const auto run = [&](i64 share) {
    try {
      work(rows * share / shares, rows * (share + 1) / shares);
    } catch (const std::exception&) {
      failed = 1;
    }
  };
#ifdef _OPENMP
  // The team keeps torch's size even with fewer shares, since resizing it restarts threads.
#pragma omp parallel for num_threads(p.threads) schedule(static, 1)
  for (i64 share = 0; share < shares; ++share) run(share);
#else
  std::vector<std::future<void>> others;
  for (i64 share = 1; share < shares; ++share) others.push_back(std::async(run, share));
  run(0);
  for (auto& other : others) other.wait();
#endif
  return failed;
}

template <typename T>
int forward(const Problem& p, const View<T>& first, const View<T>& second, T* out) {
  const auto rows = p.dilation == 1 ? forward_rows<T, false> : forward_rows<T, true>;
  return share_rows(p, [&](i64 begin, i64 end) { rows(p, first, second, out, begin, end); });
}

template <typename T>
int backward(const Problem& p, const View<T>& grad, const View<T>& first, const View<T>& second,
             T* grad_first, T* grad_second) {
  return share_rows(p, [&](i64 begin, i64 end) {
    if (grad_first) gradient_rows(p, grad, second, false, grad_first, begin, end);
    if (grad_second) gradient_rows(p, grad, first, true, grad_second, begin, end);
  });
}

}  // namespace

// Outputs are contiguous. A null gradient is not computed.
#define EXPORT(T, name)                                                                            \
  extern "C" int correlation_forward_##name(const void* p, const void* first, const void* second,  \
                                            T* out) {                                              \
    using V = const View<T>*;                                                                      \
    return forward(*static_cast<const Problem*>(p), *V(first), *V(second), out);                   \
  }                                                                                                \
  extern "C" int correlation_backward_##name(const void* p, const void* grad, const void* first,   \
                                             const void* second, T* grad_first, T* grad_second) {  \
    using V = const View<T>*;                                                                      \
    return backward(*static_cast<const Problem*>(p), *V(grad), *V(first), *V(second), grad_first,  \
                    grad_second);                                                                  \
  }

EXPORT(float, float32)
EXPORT(double, float64)
