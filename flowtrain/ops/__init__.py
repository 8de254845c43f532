"""The operators and layers below the networks. routes.py chooses among their implementations."""

# A saved program that holds the correlation can be loaded after `import flowtrain.ops`.
from flowtrain.ops import registration as registration
