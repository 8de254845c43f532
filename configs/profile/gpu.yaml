# Utilisation, clocks and throttling, through NVML.
# The driver averages over up to a second, so the window is long.
tools: [gpu]
start: null # steps done before the window; null is 50, or fewer in a short run
steps: 200
