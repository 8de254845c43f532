"""The operators and layers below the networks. routes.py chooses among their implementations."""
