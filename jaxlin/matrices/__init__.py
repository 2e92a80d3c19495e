"""Storage: a block of X, dense or sparse, and the products with it."""
