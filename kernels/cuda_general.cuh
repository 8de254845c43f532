// Kernels for any type, radius, dilation, strides and size.
//
// They also serve the coarse levels, which have too few pixels to fill a GPU. There the time goes
// into waiting for one load after another, so the work is cut into many short threads whose loads
// do not depend on each other. A shift that leaves the image reads the unshifted pixel and discards
// it, which is cheaper than guarding every load. A grid loops over what it does not cover.

// Mirrored in flowtrain/ops/cuda_plan.py.
constexpr int kGeneralThreads = 256;
constexpr int kShiftBlock = 9;    // horizontal shifts that a thread takes at once
constexpr int kSlices = 8;        // threads that share the channels of one forward sum
constexpr int kChannelBlock = 4;  // channels of a gradient that share one load of a weight

template <typename T>
struct View : Layout {
  T* data;

  INLINE View(T* data, const Layout& layout) : Layout(layout), data(data) {}

  INLINE T& at(i64 b, i64 c, i64 y, i64 x) const {
    return data[b * batch_stride + c * channel_stride + y * y_stride + x * x_stride];
  }
};

// An item is a pixel, a vertical shift and a block of horizontal shifts.
template <typename T>
__global__ void __launch_bounds__(kGeneralThreads)
    general_forward(T* first_data, T* second_data, T* out_data, const Problem problem) {
  constexpr int kItems = kGeneralThreads / kSlices;
  struct Partial {
    Wide<T> sums[kShiftBlock][kSlices][kItems + 4];  // padded, to spread the slices over the banks
  };
  SHARED(Partial, partial);
  const auto& [batch, channels, height, width, radius_y, radius_x, dilation_y, dilation_x, divisor,
               block_channels, layouts, window_rows, window_runs] = problem;
  const View<T> first(first_data, layouts[0]), second(second_data, layouts[1]), out(out_data, layouts[2]);
  // Neighbouring threads take neighbouring addresses in either layout.
  const bool by_channel = second.channel_stride == 1;
  const int slice = by_channel ? threadIdx.x % kSlices : threadIdx.x / kItems;
  const int lane = by_channel ? threadIdx.x / kSlices : threadIdx.x % kItems;
  const i64 rows = 2 * radius_y + 1, side = 2 * radius_x + 1, blocks = (side + kShiftBlock - 1) / kShiftBlock;
  const i64 items = batch * height * rows * blocks * width, step = static_cast<i64>(gridDim.x) * kItems;
  const Wide<T> scale = Wide<T>(1) / divisor;
  for (i64 start = static_cast<i64>(blockIdx.x) * kItems; start < items; start += step) {
    i64 b = start + lane;
    const i64 x = peel(b, width), j = peel(b, blocks) * kShiftBlock, i = peel(b, rows), y = peel(b, height);
    const i64 there_y = y + (i - radius_y) * dilation_y, there_x = x + (j - radius_x) * dilation_x;
    Wide<T> sums[kShiftBlock] = {};
    i64 offsets[kShiftBlock];
#pragma unroll
    for (int n = 0; n < kShiftBlock; ++n) {
      const i64 shifted = there_x + n * dilation_x;
      offsets[n] = (inside(shifted, width) ? shifted : x) * second.x_stride;
    }
    if (b < batch && inside(there_y, height)) {
      const T *here = &first.at(b, 0, y, x), *there = &second.at(b, 0, there_y, 0);
#pragma unroll (sizeof(T) == 8 ? 1 : 4)  // or else float64 spills
      for (i64 c = slice; c < channels; c += kSlices) {
        const Wide<T> value = widen(here[c * first.channel_stride]);
        const T* row = there + c * second.channel_stride;
#pragma unroll
        for (int n = 0; n < kShiftBlock; ++n) sums[n] += value * widen(row[offsets[n]]);
      }
    }
#pragma unroll
    for (int n = 0; n < kShiftBlock; ++n) {
      partial.sums[n][slice][lane] = inside(there_x + n * dilation_x, width) ? sums[n] : 0;
    }
    __syncthreads();  // every slice is in
    for (int n = slice; n < kShiftBlock && j + n < side && b < batch; n += kSlices) {
      Wide<T> total = 0;
#pragma unroll
      for (int other = 0; other < kSlices; ++other) total += partial.sums[n][other][lane];
      narrow(out.at(b, i * side + j + n, y, x), total * scale);
    }
    __syncthreads();  // the slices may be overwritten
  }
}

// A thread takes a pixel and a block of channels of one gradient. A null gradient is not computed.
template <typename T>
__global__ void __launch_bounds__(kGeneralThreads)
    general_backward(T* grad_data, T* first_data, T* second_data, T* grad_first_data, T* grad_second_data,
                     const Problem problem) {
  const auto& [batch, channels, height, width, radius_y, radius_x, dilation_y, dilation_x, divisor,
               block_channels, layouts, window_rows, window_runs] = problem;
  const View<T> grad(grad_data, layouts[0]), first(first_data, layouts[1]), second(second_data, layouts[2]);
  const View<T> grad_first(grad_first_data, layouts[3]), grad_second(grad_second_data, layouts[4]);
  const i64 rows = 2 * radius_y + 1, side = 2 * radius_x + 1, blocks = (channels + kChannelBlock - 1) / kChannelBlock;
  const i64 gradients = grad_first_data && grad_second_data ? 2 : 1;
  const i64 items = batch * gradients * blocks * height * width;
  const i64 step = static_cast<i64>(gridDim.x) * kGeneralThreads;
  const bool by_channel = second.channel_stride == 1;
  const Wide<T> scale = Wide<T>(1) / divisor;
  for (i64 item = static_cast<i64>(blockIdx.x) * kGeneralThreads + threadIdx.x; item < items; item += step) {
    i64 b = item;
    const i64 inner_block = by_channel ? peel(b, blocks) : 0, x = peel(b, width), y = peel(b, height);
    const i64 c = (by_channel ? inner_block : peel(b, blocks)) * kChannelBlock;
    const bool of_second = peel(b, gradients) == 1 || !grad_first_data;
    const View<T> other = of_second ? first : second;
    // A pixel of `second` was read from the pixel one shift back, and its weight is stored there.
    const i64 stride = of_second ? -dilation_x : dilation_x, y_step = of_second ? -dilation_y : dilation_y;
    const i64 weight_step = grad.channel_stride + (of_second ? stride * grad.x_stride : 0);
    const T* planes[kChannelBlock];
#pragma unroll
    for (int n = 0; n < kChannelBlock; ++n) planes[n] = &other.at(b, c + n < channels ? c + n : c, 0, x);
    Wide<T> sums[kChannelBlock] = {};
    for (i64 i = 0; i < rows; ++i) {
      const i64 there_y = y + (i - radius_y) * y_step;
      if (!inside(there_y, height)) continue;
      const T* weights = &grad.at(b, i * side + radius_x, of_second ? there_y : y, x);
#pragma unroll 3
      for (i64 j = -radius_x; j <= radius_x; ++j) {
        const bool is_inside = inside(x + j * stride, width);
        const Wide<T> weight = widen(is_inside ? weights[j * weight_step] : T());
        const i64 offset = there_y * other.y_stride + (is_inside ? j * stride * other.x_stride : 0);
#pragma unroll
        for (int n = 0; n < kChannelBlock; ++n) sums[n] += weight * widen(planes[n][offset]);
      }
    }
    const View<T> out = of_second ? grad_second : grad_first;
#pragma unroll
    for (int n = 0; n < kChannelBlock; ++n) {
      if (c + n < channels) narrow(out.at(b, c + n, y, x), sums[n] * scale);
    }
  }
}
