# The memory in use after each phase,
# and the Python lines that hold on to more.
tools: [memory]
start: null # steps done before the window; null is 50, or fewer in a short run
steps: 20
