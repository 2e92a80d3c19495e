"""Linear systems on the host: Cholesky's method and triangular solves, in blocks.

NumPy has no triangular solve, and importing SciPy's takes longer than most fits. So the blocks on
the diagonal are inverted, as accelerators do, and all the rest is matrix products. That also keeps
float32 in float32, which ``np.linalg`` does not.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.types import Array

BLOCK = 40  # inverting a larger block costs more than the calls that it saves


class Cholesky(NamedTuple):
    """A positive definite matrix as ``lower @ lower.T``."""

    lower: Array
    inverses: list[tuple[slice, Array]]
    """The place and the inverse of each block on the diagonal of ``lower``."""

    @property
    def least_pivot(self) -> float:
        return self.lower.diagonal().min(initial=np.inf) ** 2

    def forward(self, rhs: Array) -> Array:
        """``lower^-1 @ rhs``, for a vector or for each column."""
        x = np.array(rhs, self.lower.dtype)
        for own, inverse in self.inverses:
            if own.start:
                x[own] -= self.lower[own, : own.start] @ x[: own.start]
            x[own] = inverse @ x[own]
        return x

    def backward(self, rhs: Array) -> Array:
        """``lower.T^-1 @ rhs``"""
        x = np.array(rhs, self.lower.dtype)
        for own, inverse in reversed(self.inverses):
            x[own] = inverse.T @ x[own]
            if own.start:
                x[: own.start] -= self.lower[own, : own.start].T @ x[own]
        return x

    def solve(self, rhs: Array) -> Array:
        return self.backward(self.forward(rhs))


def cholesky(matrix: Array) -> Cholesky | None:
    """The factor, written over ``matrix``, or None if that is not positive definite."""
    inverses = []
    for first in range(0, len(matrix), BLOCK):
        stop = first + BLOCK
        own, panel = slice(first, stop), matrix[first:, first:stop]
        if first:
            panel -= matrix[first:, :first] @ matrix[own, :first].T
        try:
            panel[:BLOCK] = corner = np.linalg.cholesky(panel[:BLOCK])
            inverse = np.linalg.inv(corner.T).T  # of an upper triangle, so that no rows are swapped
        except np.linalg.LinAlgError:
            return None
        inverses.append((own, inverse))
        if stop < len(matrix):
            panel[BLOCK:] = panel[BLOCK:] @ inverse.T
            matrix[own, stop:] = 0
    factor = Cholesky(matrix, inverses)
    return factor if factor.least_pivot > 0 else None  # NaN raises no error


def solution(matrix: Array, rhs: Array) -> Array:
    """``matrix^-1 @ rhs`` for any square matrix, or NaN if it is singular."""
    try:
        return np.linalg.solve(matrix, rhs)
    except np.linalg.LinAlgError:
        return np.nan * rhs
