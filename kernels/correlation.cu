// The correlation layer for NVIDIA GPUs, compiled by NVRTC (so: no standard headers).
//
// A pass is one launch. Both gradients are gathers: no atomics, hence the same bits on every run.
// Sizes and strides are arguments, so a new shape or layout compiles nothing and copies nothing.
// flowtrain/ops/cuda_plan.py chooses a kernel and builds its arguments.

#include "numbers.h"
#include "cuda_hardware.cuh"
#include "cuda_problem.cuh"
#include "cuda_general.cuh"
#include "cuda_tile_memory.cuh"
#include "cuda_tile_feeds.cuh"
#include "cuda_tiled_forward.cuh"
#include "cuda_tiled_backward.cuh"
#include "cuda_windows.cuh"
#include "cuda_windowed_forward.cuh"
#include "cuda_windowed_backward.cuh"
