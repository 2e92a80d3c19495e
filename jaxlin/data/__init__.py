"""Checked input, and sums over its rows."""
