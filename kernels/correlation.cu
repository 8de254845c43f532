// The correlation layer for NVIDIA GPUs, compiled by NVRTC (so: no standard headers).
//
// Neighbouring threads take neighbouring x, so reads and writes coalesce. Both gradients are
// gathers in one launch: no atomics, hence the same bits on every run. Sizes and strides are
// arguments, so a new shape or layout compiles nothing. Outputs are contiguous.
//
// flowtrain/ops/cuda_plan.py builds the argument lists.

typedef long long i64;

// Horizontal shifts that a thread sums at once, to read each value of `first` once for all of them.
constexpr int kShiftBlock = 9;

template <typename T>
struct View {
  const T* data;
  i64 batch_stride, channel_stride, y_stride, x_stride;

  __device__ T operator()(i64 b, i64 c, i64 y, i64 x) const {
    return data[b * batch_stride + c * channel_stride + y * y_stride + x * x_stride];
  }
};

#define VIEW_PARAMETERS(name) const T* name##_data, i64 name##_b, i64 name##_c, i64 name##_y, i64 name##_x
#define VIEW(name) const View<T> name = {name##_data, name##_b, name##_c, name##_y, name##_x}

__device__ inline i64 thread_index() { return static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return static_cast<i64>(gridDim.x) * blockDim.x; }
__device__ inline bool inside(i64 position, i64 size) { return position >= 0 && position < size; }

// A thread: one pixel and one vertical shift.
template <typename T>
__global__ void correlation_forward(VIEW_PARAMETERS(first), VIEW_PARAMETERS(second), T* out, int batch,
                                    int channels, int height, int width, int radius, int dilation) {
  VIEW(first);
  VIEW(second);
  const int side = 2 * radius + 1;
  const i64 plane = static_cast<i64>(height) * width;
  for (i64 index = thread_index(); index < plane * side * batch; index += thread_count()) {
    const i64 pixel = index % plane, i = index / plane % side, b = index / plane / side;
    const i64 y = pixel / width, x = pixel % width;
    const i64 y2 = y + (i - radius) * dilation;
    for (i64 j = 0; j < side; j += kShiftBlock) {
      T sums[kShiftBlock] = {};
      if (inside(y2, height)) {
        for (int c = 0; c < channels; ++c) {
          const T value = first(b, c, y, x);
#pragma unroll
          for (int n = 0; n < kShiftBlock; ++n) {
            const i64 x2 = x + (j + n - radius) * dilation;
            if (j + n < side && inside(x2, width)) sums[n] += value * second(b, c, y2, x2);
          }
        }
      }
#pragma unroll
      for (int n = 0; n < kShiftBlock; ++n) {
        if (j + n < side) out[((b * side + i) * side + j + n) * plane + pixel] = sums[n] / channels;
      }
    }
  }
}

// A thread: one element of each gradient. A null gradient is not computed.
template <typename T>
__global__ void correlation_backward(VIEW_PARAMETERS(grad), VIEW_PARAMETERS(first),
                                     VIEW_PARAMETERS(second), T* grad_first, T* grad_second, int batch,
                                     int channels, int height, int width, int radius, int dilation) {
  VIEW(grad);
  VIEW(first);
  VIEW(second);
  const i64 plane = static_cast<i64>(height) * width;
  for (i64 index = thread_index(); index < plane * channels * batch; index += thread_count()) {
    const i64 pixel = index % plane, c = index / plane % channels, b = index / plane / channels;
    const i64 y = pixel / width, x = pixel % width;
    T sum_first = 0, sum_second = 0;
    i64 shift = 0;
    for (int i = -radius; i <= radius; ++i) {
      for (int j = -radius; j <= radius; ++j, ++shift) {
        const i64 dy = static_cast<i64>(i) * dilation, dx = static_cast<i64>(j) * dilation;
        if (grad_first && inside(y + dy, height) && inside(x + dx, width)) {
          sum_first += grad(b, shift, y, x) * second(b, c, y + dy, x + dx);
        }
        // This pixel of `second` was read from the pixel one shift back.
        if (grad_second && inside(y - dy, height) && inside(x - dx, width)) {
          sum_second += grad(b, shift, y - dy, x - dx) * first(b, c, y - dy, x - dx);
        }
      }
    }
    if (grad_first) grad_first[index] = sum_first / channels;
    if (grad_second) grad_second[index] = sum_second / channels;
  }
}
