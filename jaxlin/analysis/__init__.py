"""Paths, cross-validation, checks of a loss and races of solvers."""
