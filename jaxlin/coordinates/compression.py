"""A quadratic loss on tall data, solved with one row for each column.

Its objective depends on the data only through one Gram matrix, whose Cholesky factor then serves as
the data. That squares the condition number, so it is done only where digits are to spare.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jaxlin.autodiff.by_row import derivatives_at
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.threads import share
from jaxlin.core.types import Array
from jaxlin.inputs.checks import live_rows
from jaxlin.models.loss import Loss
from jaxlin.problems.problem import Problem
from jaxlin.problems.target import Target

LEAST_PIVOT = 1e-6  # of a column's square, which must lie outside the span of those before it
PANEL_ELEMENTS = 2**17


def _parabola(eta: Array, y: Array, constant: Array) -> Array:
    return (eta - y) ** 2 / 2 + constant


class Compression(NamedTuple):
    """A small problem that stands for a tall one with a quadratic loss."""

    problem: Problem
    """It has the same objective, with the intercept minimised out."""
    intercept: Array
    """The best intercept is ``intercept[:-1] @ coef + intercept[-1]``."""
    constant: float
    """What its objective has beyond half the sum of its squared residuals, and the penalty."""


def compressed(problem: Problem, least_pivot: float = LEAST_PIVOT) -> Compression | None:
    """The compression of one target's problem, or None if it would lose digits or save nothing."""
    (n, p), loss, live = problem.X.shape, problem.target.loss, live_rows(problem.weights)
    y, weights, offset = problem.observed.map(lambda values: values[live])
    if 2 * p > len(y):
        return None
    weights = np.ones(len(y)) if weights is None else weights
    eta = np.zeros(len(y)) if offset is None else offset
    values, slopes, bends = derivatives_at(loss, eta, y)
    curvatures = weights * bends
    if not curvatures.min() > 0:
        return None
    level = -(weights @ slopes) / curvatures.sum() if problem.intercept else 0.0
    before = weights @ values
    total, slopes = before - level**2 * curvatures.sum() / 2, slopes + level * bends
    if not abs(total) > 0.01 * abs(before):  # that has cancelled, so it is found afresh
        values, slopes, _ = derivatives_at(loss, eta + level, y)
        total = weights @ values
    roots, residuals = np.zeros(n), np.zeros(n)
    roots[live], residuals[live] = np.sqrt(curvatures), weights * slopes / curvatures
    some = slice(None, None, len(y) // 9 + 1)
    sample = np.sort(
        problem.X[some if isinstance(live, slice) else live[some]].astype(float), axis=0
    )
    centre = sample[len(sample) // 2] if problem.intercept else np.zeros(p)

    gram, first = _gram(problem.X, centre, residuals, roots), 0 if problem.intercept else 1
    kept = first + np.flatnonzero(gram.diagonal()[first:] != 0)  # a constant column has no square
    unit = gram.diagonal()[kept] ** -0.5
    upper, failed = lapack.dpotrf(gram[np.ix_(kept, kept)] * np.outer(unit, unit))
    if failed or p + 1 not in kept[1:] or not upper.diagonal().min() ** 2 > least_pivot:
        return None
    factor = np.zeros((len(kept), p + 2))
    factor[:, kept] = upper / unit
    rows, intercept = factor[1:] if problem.intercept else factor, np.zeros(p + 1)
    if problem.intercept:
        intercept = np.append(-centre, level) - factor[0, 1:] / factor[0, 0]
    constant = total - gram[-1, -1] / 2
    parabola = RowLoss(Loss(_parabola, "parabola", settings=(constant / len(rows),), pure=True), ())
    X, target = np.ascontiguousarray(rows[:, 1:-1]), Target(parabola, -rows[:, -1])
    return Compression(
        Problem(X, target, None, None, problem.penalty, False, False, None, problem.jit),
        intercept,
        constant,
    )


def _gram(X: Array, centre: Array, residuals: Array, roots: Array) -> Array:
    """The Gram matrix of ``[1, X - centre, residuals]``, with each row times its root."""
    (n, p), even = X.shape, np.ptp(roots) == 0
    step = max(512, PANEL_ELEMENTS // p)

    def in_thread(first: int, stop: int) -> Array:
        buffer = np.empty((min(step, n), p + 2), order="F" if X.flags.f_contiguous else "C")
        total = np.zeros((p + 2, p + 2))
        for start in range(first, stop, step):
            rows = slice(start, min(start + step, stop))
            panel = buffer[: rows.stop - start]
            np.subtract(X[rows], centre, out=panel[:, 1:-1])
            panel[:, 0], panel[:, -1] = 1, residuals[rows]
            if not even:
                panel[roots[rows] == 0] = 0
                panel *= roots[rows, None]
            total += panel.T @ panel
        return total

    gram = np.sum(share(in_thread, n, X.size * (1 + p / 32)), axis=0)
    return gram * roots[0] ** 2 if even else gram
