"""The network `pwcnet_far`. Start at network.py, whose `forward` calls the other files' parts in turn."""
