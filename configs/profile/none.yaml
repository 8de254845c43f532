# No profiler. Each option writes to profile/ in the run directory.
# profile.tools=[torch,gpu] combines them.
tools: []
start: null # steps done before the window; null is 50, or fewer in a short run
steps: 5
