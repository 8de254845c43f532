# cProfile: the time in each Python function.
# Loader workers are not seen; train.workers=0 brings their work into view.
tools: [python]
start: null # steps done before the window; null is 50, or fewer in a short run
steps: 20
