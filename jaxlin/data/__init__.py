"""Placement: where the rows live, and sums over them."""
