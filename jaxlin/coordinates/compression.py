"""A quadratic loss on tall data, solved with one row for each column.

Its objective depends on the data only through one Gram matrix, whose Cholesky factor then serves as
the data. That squares the condition number, so it is done only where digits are to spare.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxlin.autodiff.by_row import derivatives_at
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.threads import runs, share
from jaxlin.core.types import Array
from jaxlin.data.base import added
from jaxlin.matrices.triangular import cholesky
from jaxlin.models.loss import Loss
from jaxlin.problems.problem import Problem
from jaxlin.problems.target import Target

LEAST_PIVOT = 1e-6  # of a column's square, which must lie outside the span of those before it
PANEL_ELEMENTS = 2**17
RUN_ROWS = 2**15  # whose losses are evaluated together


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
    p, live = problem.shape.p, problem.live
    if 2 * p > len(live):
        return None
    centre, level = np.zeros(p), 0.0
    if problem.intercept:  # sums are taken about a middling row, so that little cancels
        few = live[:: len(live) // 9 + 1]
        centre = np.sort(problem.X[few].astype(float), axis=0)[len(few) // 2]
        level = -np.sort(_parabolas(problem, few, 0.0).residuals)[len(few) // 2]
    (gram, total), first = _sums(problem, centre, level), 0 if problem.intercept else 1
    kept = first + np.flatnonzero(gram.diagonal()[first:] != 0)  # a constant column has no square
    unit = gram.diagonal()[kept] ** -0.5
    found = cholesky(gram[np.ix_(kept, kept)] * np.outer(unit, unit))
    if found is None or p + 1 not in kept[1:] or not found.least_pivot > least_pivot:
        return None
    factor = np.zeros((len(kept), p + 2))
    factor[:, kept] = found.lower.T / unit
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


class _Parabolas(NamedTuple):
    """Some rows' weighted losses, as ``(roots * (move + residuals))**2 / 2`` plus a constant."""

    roots: Array
    """Zero in a row of no weight. A loss that does not curve upwards makes the sums NaN."""
    residuals: Array
    total: float
    """Of the losses, before any move in eta."""


def _parabolas(problem: Problem, rows: Array | slice, level: float) -> _Parabolas:
    y, weights, offset = problem.observed.map(lambda values: values[rows])
    eta = np.full(len(y), level) if offset is None else offset + level
    values, slopes, curvatures = derivatives_at(problem.target.loss.replace(jit=False), eta, y)
    residuals = slopes / curvatures
    if weights is not None:
        values, curvatures = np.where(weights > 0, [weights * values, weights * curvatures], 0.0)
    return _Parabolas(np.sqrt(curvatures), residuals, values.sum())


def _sums(problem: Problem, centre: Array, level: float) -> tuple[Array, float]:
    """The weighted Gram matrix of ``[1, X - centre, residuals]``, and the loss at ``level``."""

    def of_run(rows: slice) -> tuple[Array, float]:
        own = _parabolas(problem, rows, level)
        dead = None if problem.weights is None else problem.weights[rows] == 0
        return _gram(problem.X[rows], centre, own, dead), own.total

    def in_thread(first: int, stop: int) -> tuple[Array, float]:
        return functools.reduce(added, map(of_run, runs(first, stop, RUN_ROWS)))

    n, p = problem.X.shape
    return functools.reduce(added, share(in_thread, n, n * p * (1 + p / 32)))


def _gram(X: Array, centre: Array, rows: _Parabolas, dead: Array | None) -> Array:
    (n, p), even = X.shape, dead is None and np.ptp(rows.roots) == 0
    step, total = max(512, PANEL_ELEMENTS // p), np.zeros((p + 2, p + 2))
    buffer = np.empty((min(step, n), p + 2), order="F" if X.strides[0] < X.strides[1] else "C")
    for part in runs(0, n, step):
        panel = buffer[: part.stop - part.start]
        np.subtract(X[part], centre, out=panel[:, 1:-1])
        panel[:, 0], panel[:, -1] = 1, rows.residuals[part]
        if dead is not None:
            panel[dead[part]] = 0
        if not even:
            panel *= rows.roots[part, None]
        total += panel.T @ panel
    return total * rows.roots[0] ** 2 if even else total
