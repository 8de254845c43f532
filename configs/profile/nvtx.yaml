# NVTX ranges for each step and phase.
# Run under: nsys profile --capture-range=cudaProfilerApi
tools: [nvtx]
start: null # steps done before the window; null is 50, or fewer in a short run
steps: 20
