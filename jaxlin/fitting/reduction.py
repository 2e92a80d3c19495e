"""A ridge-penalised model with more columns than rows, solved with one column for each row.

A part of the coefficients that is orthogonal to every row changes no eta and only adds to the
penalty, so for any loss the minimiser lies in the span of the rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import Array
from jaxlin.core.record import Record
from jaxlin.data.checks import require_finite
from jaxlin.data.columns import exact_moments
from jaxlin.data.row_space import RowSpace
from jaxlin.models.penalties import L2, Penalty

MAX_ROWS = 4000  # beyond this the reduced Hessian is too large to factorise


class Reduction(Record):
    """``X`` replaces the user's data, with the penalty ``l2(1)`` and no standardising."""

    X: Array
    space: RowSpace
    origin: Array
    stretch: Array

    @staticmethod
    def applies(penalty: Penalty, n: int, p: int) -> bool:
        wide = 2 < n < p and n <= MAX_ROWS
        return wide and penalty.is_ridge and bool(penalty.strength(L2, p).all())

    @staticmethod
    def of(
        X: NDArray[Any], weights: Array | None, penalty: Penalty, intercept: bool, standardize: bool
    ) -> "Reduction":
        require_finite("X", X, weights)
        n, p = X.shape
        rows = np.arange(n) if weights is None else np.flatnonzero(weights)
        stretch = penalty.strength(L2, p) ** -0.5
        if standardize:
            sd = exact_moments(X, rows, weights).sd
            stretch /= np.where(sd > 0, sd, 1.0)
        # An intercept absorbs any shift. One by a row, unlike the mean, keeps the rest independent.
        origin = X[rows[0]].astype(float) if intercept else np.zeros(p)
        rows = rows[int(intercept and len(rows) > 1) :]
        space = RowSpace(X, rows, origin, stretch)
        reduced = np.zeros((n, space.coordinates.shape[1]))
        reduced[rows] = space.coordinates
        return Reduction(reduced, space, origin, stretch)

    def inward(self, start: Array) -> Array:
        """For rows of coefficients, each followed by its intercept."""
        coef, intercept = start[:, :-1], start[:, -1]
        reduced = self.space.reduce(coef / self.stretch)
        return np.column_stack([reduced, intercept + coef @ self.origin])

    def outward(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        coef = self.space.expand(coef) * self.stretch
        return coef, intercept - coef @ self.origin
