# torch.profiler, on the CPU and the GPU: a trace for Perfetto, and the costliest operators.
# The trace grows by megabytes a step.
tools: [torch]
start: null # steps done before the window; null is 50, or fewer in a short run
steps: 5
