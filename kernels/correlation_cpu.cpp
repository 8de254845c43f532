// The correlation layer for CPUs: this file shares the pixels among threads.
//
// Shifts in steps of a dilation d never leave the grid of every d-th pixel. So a sample is d * d
// undilated images with longer strides, and only this file knows about dilation. Wide images are cut
// into strips, which bounds a thread's scratch space.
//
// Both gradients are gathers: no two threads write one element, and each sum has a fixed order, so
// the result does not depend on the number of threads.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <exception>
#include <type_traits>
#include <vector>
#ifndef _OPENMP
#include <future>
#endif

namespace {

#include "numbers.h"
#include "cpu_memory.h"
#include "cpu_passes.h"

constexpr i64 kMaxStripWidth = 512;  // narrower strips read memory in runs too short to stream

// Problem and View are mirrored in flowtrain/ops/cpu.py.
struct Problem {
  i64 batch, channels, height, width, radius_y, radius_x, dilation_y, dilation_x, divisor, threads;
};

template <typename T>
struct View {
  T* data;
  i64 batch_stride, channel_stride, y_stride, x_stride;
};

// One undilated image of a sample: every `step`-th pixel from (y, x) on.
struct Grid {
  i64 b, y, x, y_step, x_step;

  template <typename T>
  Image<T> operator()(const View<T>& view) const {
    T* start = view.data + b * view.batch_stride + y * view.y_stride + x * view.x_stride;
    return {start, view.channel_stride, view.y_stride * y_step, view.x_stride * x_step};
  }
};

// Calls work(strip, grid) for one thread's run of all the strips' bands.
template <typename Work>
void visit_strips(const Problem& p, i64 thread, const Work& work) {
  const i64 grid_ys = p.dilation_y, grid_xs = p.dilation_x;
  const i64 bands = divide_up(p.height, grid_ys * kBandRows), strips = divide_up(p.width, grid_xs * kMaxStripWidth);
  const i64 strip_width = round_up(divide_up(p.width, grid_xs * strips), Simd<float>::kLanes);
  const i64 total = p.batch * grid_ys * grid_xs * strips * bands, end = total * (thread + 1) / p.threads;
  for (i64 index = total * thread / p.threads; index < end;) {
    const i64 band = index % bands, run = std::min(bands - band, end - index), image = index / bands / strips;
    const Grid grid{image / grid_xs / grid_ys, image / grid_xs % grid_ys, image % grid_xs, grid_ys, grid_xs};
    const i64 height = divide_up(p.height - grid.y, grid_ys), width = divide_up(p.width - grid.x, grid_xs);
    const i64 left = index / bands % strips * strip_width, right = std::min(width, left + strip_width);
    const i64 top = band * kBandRows, bottom = std::min(height, top + run * kBandRows);
    if (left < right && top < bottom) {
      work(Strip{p.channels, height, width, p.radius_y, p.radius_x, p.divisor, left, right, top, bottom}, grid);
    }
    index += run;
  }
}

// Returns 1 if memory ran out: an exception must cross neither a thread's boundary nor the C interface.
template <typename Work>
int share_strips(const Problem& p, const Work& work) {
  std::atomic<int> failed{0};
  const auto run = [&](i64 thread) {
    try {
      visit_strips(p, thread, work);
    } catch (const std::exception&) {
      failed = 1;
    }
  };
#ifdef _OPENMP
  // The team keeps torch's size even with little work, since resizing it restarts threads.
#pragma omp parallel for num_threads(p.threads) schedule(static, 1)
  for (i64 thread = 0; thread < p.threads; ++thread) run(thread);
#else
  std::vector<std::future<void>> others;
  for (i64 thread = 1; thread < p.threads; ++thread) others.push_back(std::async(run, thread));
  run(0);
  for (auto& other : others) other.wait();
#endif
  return failed;
}

template <typename T>
struct Forward {
  Problem problem;
  View<T> first, second, out;

  void operator()(const Strip& strip, const Grid& grid) const {
    forward_strip(strip, grid(first), grid(second), grid(out));
  }
};

// A null gradient is not computed.
template <typename T>
struct Backward {
  Problem problem;
  View<T> grad, first, second, grad_first, grad_second;

  void operator()(const Strip& strip, const Grid& grid) const {
    if (grad_first.data) gradient_strip(strip, grid(grad), grid(second), grid(grad_first), false);
    if (grad_second.data) gradient_strip(strip, grid(grad), grid(first), grid(grad_second), true);
  }
};

template <typename Call>
int run(const void* bytes) {
  const Call& call = *static_cast<const Call*>(bytes);
  return share_strips(call.problem, call);
}

}  // namespace

// A library serves one stored type, so that a user waits only for the compiler's work on that one.
#ifndef ELEMENT
#define ELEMENT float32
#endif

extern "C" int correlation_forward(const void* call) { return run<Forward<ELEMENT>>(call); }
extern "C" int correlation_backward(const void* call) { return run<Backward<ELEMENT>>(call); }
