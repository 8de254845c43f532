// The correlation layer for CPUs: this file shares the pixels among threads.
//
// Vertical shifts in steps of a dilation d never leave the grid of every d-th row. So a sample is d images
// with longer strides, and the passes know only the horizontal dilation. Wide images are cut into strips,
// which bounds a thread's scratch space.
//
// Both gradients are gathers: no two threads write one element, and each sum has a fixed order, so
// the result does not depend on the number of threads, or on which of them takes what.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <exception>
#include <type_traits>
#include <utility>
#include <vector>
#ifndef _OPENMP
#include <future>
#endif

namespace {

#include "numbers.h"
#include "cpu_vectors.h"
#include "cpu_memory.h"
#include "cpu_forward.h"
#include "cpu_backward.h"

constexpr i64 kMaxStripWidth = 512;  // narrower strips read memory in runs too short to stream
constexpr i64 kBandRows = kGroup;    // threads take whole bands, so that the forward pass has whole groups
constexpr i64 kMinBands = 4;         // that a thread takes at once, since it must first load the rows above

// Problem and View are mirrored in flowtrain/ops/cpu.py.
struct Problem {
  i64 batch, channels, height, width, radius_y, radius_x, dilation_y, dilation_x, divisor, threads;
};

template <typename T>
struct View {
  T* data;
  i64 batch_stride, channel_stride, y_stride, x_stride;
};

// Every `step`-th row of a sample from row y on.
struct Grid {
  i64 b, y, step;

  template <typename T>
  Image<T> of(const View<T>& view) const {
    T* start = view.data + b * view.batch_stride + y * view.y_stride;
    return {start, view.channel_stride, view.y_stride * step, view.x_stride};
  }
};

// Takes turns at the bands of rows, and calls work(strip, grid) for each turn. The turns shrink
// towards the end, so that threads finish together even on cores of unequal speed.
template <typename Work>
void take_turns(const Problem& p, std::atomic<i64>& next_band, const Work& work) {
  const i64 grids = p.dilation_y, bands = divide_up(p.height, grids * kBandRows);
  const i64 strips = divide_up(p.width, kMaxStripWidth);
  const i64 strip_width = round_up(divide_up(p.width, strips), Simd<float>::kLanes);
  const i64 total = p.batch * grids * strips * bands;
  const i64 least = std::min(kMinBands, divide_up(total, p.threads));
  for (i64 index = next_band; index < total; index = next_band) {
    const i64 band = index % bands, image = index / bands / strips;
    const i64 turn = std::min(bands - band, std::max(least, (total - index) / (2 * p.threads - 1)));
    if (!next_band.compare_exchange_strong(index, index + turn)) continue;
    const Grid grid{image / grids, image % grids, grids};
    const i64 height = divide_up(p.height - grid.y, grids);
    const i64 left = index / bands % strips * strip_width, right = std::min(p.width, left + strip_width);
    const i64 top = band * kBandRows, bottom = std::min(height, top + turn * kBandRows);
    const Strip strip{p.channels, height, p.width, p.radius_y, p.radius_x, p.dilation_x, p.divisor,
                      left,       right,  top,     bottom};
    if (left < right && top < bottom) work(strip, grid);
  }
}

// Returns 1 if memory ran out: an exception must cross neither a thread's boundary nor the C interface.
template <typename Work>
int share_strips(const Problem& p, const Work& work) {
  std::atomic<int> failed{0};
  std::atomic<i64> next_band{0};
  const auto run = [&] {
    try {
      take_turns(p, next_band, work);
    } catch (const std::exception&) {
      failed = 1;
    }
  };
#ifdef _OPENMP
  // The team keeps torch's size even with little work, since resizing it restarts threads.
#pragma omp parallel num_threads(p.threads)
  run();
#else
  std::vector<std::future<void>> others;
  for (i64 thread = 1; thread < p.threads; ++thread) others.push_back(std::async(run));
  run();
  for (auto& other : others) other.wait();
#endif
  return failed;
}

template <typename T>
struct Forward {
  Problem problem;
  View<T> first, second, out;

  void operator()(const Strip& strip, const Grid& grid) const {
    ForwardPass<T>(strip, grid.of(first), grid.of(second), grid.of(out)).run();
  }
};

// A null gradient is not computed.
template <typename T>
struct Backward {
  Problem problem;
  View<T> grad, first, second, grad_first, grad_second;

  void operator()(const Strip& strip, const Grid& grid) const {
    const Image<T> weights = grid.of(grad);
    if (grad_first.data) BackwardPass<T>(strip, weights, false).run(grid.of(second), grid.of(grad_first));
    if (grad_second.data) BackwardPass<T>(strip, weights, true).run(grid.of(first), grid.of(grad_second));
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
