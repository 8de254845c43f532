"""The three networks, each written as its figure is drawn, and the loading and export of their weights."""
