"""A ridge-penalised model with more columns than rows, solved with one column for each row.

A part of the coefficients that is orthogonal to every row changes no eta and only adds to the
penalty, so for any loss the minimiser lies in the span of the rows.
"""

import numpy as np

from jaxlin.core.record import Record
from jaxlin.core.types import Array
from jaxlin.inputs.checks import live_rows, require_finite
from jaxlin.matrices.moments import exact_moments
from jaxlin.matrices.row_space import RowSpace
from jaxlin.models.penalties import l2
from jaxlin.models.terms import L2
from jaxlin.problems.problem import Problem


class Reduction(Record):
    """A wide problem in the span of its rows, and the way back to its own columns."""

    problem: Problem
    """It replaces the user's, with the penalty ``l2(1)`` and no standardising."""
    space: RowSpace
    origin: Array
    stretch: Array

    @staticmethod
    def of(problem: Problem) -> Reduction:
        X, weights, intercept, start = problem.X, problem.weights, problem.intercept, problem.start
        require_finite("X", X, weights)
        n, p = X.shape
        rows = np.arange(n)[live_rows(weights)]
        stretch = problem.penalty.strength(L2, p) ** -0.5
        if problem.standardize:
            stretch /= exact_moments(X, rows, weights).units
        # An intercept absorbs any shift. One by a row, unlike the mean, keeps the rest independent.
        origin = X[rows[0]].astype(float) if intercept else np.zeros(p)
        rows = rows[int(intercept and len(rows) > 1) :]
        space = RowSpace(X, rows, origin, stretch)
        reduced = np.zeros((n, space.coordinates.shape[1]))
        reduced[rows] = space.coordinates
        if start is not None:
            coef = start[:, :-1]
            start = np.column_stack([space.reduce(coef / stretch), start[:, -1] + coef @ origin])
        problem = problem.replace(X=reduced, penalty=l2(1), standardize=False, start=start)
        return Reduction(problem, space, origin, stretch)

    def outward(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        coef = self.space.expand(coef) * self.stretch
        return coef, intercept - coef @ self.origin
