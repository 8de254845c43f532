"""Generated pairs with exact ground truth."""
