// Runs kernels/correlation.cu on the CPU, one thread after another. That is a faithful schedule
// only while the kernels use no shared memory, barriers or warp functions; those do not compile here.

#include <cstddef>
#include <cstring>
#include <utility>

#define __global__
#define __device__

struct Index {
  unsigned x;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

#include "correlation.cu"

// As with cuLaunchKernel, each argument is a pointer to its bytes.
template <typename... Parameters, std::size_t... N>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<N...>) {
  kernel(*static_cast<Parameters*>(arguments[N])...);
}

template <typename... Parameters>
void run(void (*kernel)(Parameters...), void** arguments) {
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
      call(kernel, arguments, std::index_sequence_for<Parameters...>());
    }
  }
}

extern "C" void launch(const char* name, unsigned grid, unsigned block, void** arguments) {
  gridDim.x = grid;
  blockDim.x = block;
#define OFFER(kernel) \
  if (!std::strcmp(name, #kernel)) run(kernel, arguments)
  OFFER(correlation_forward<float>);
  OFFER(correlation_forward<double>);
  OFFER(correlation_backward<float>);
  OFFER(correlation_backward<double>);
}
