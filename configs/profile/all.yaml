# Every profiler at once. They slow each other,
# so take times from one alone.
tools: [torch, python, memory, nvtx, gpu]
start: null # steps done before the window; null is 50, or fewer in a short run
steps: 5
