"""Starts for a loss that is not convex."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.landscape import best_etas, curves_upwards, is_least_at_row
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.inputs.checks import all_finite, live_rows
from jaxlin.matrices.moments import exact_moments
from jaxlin.models.loss import Loss
from jaxlin.models.model import Penalty
from jaxlin.problems.problem import Problem
from jaxlin.problems.target import Target
from jaxlin.routes.run import Answer, solve_problem
from jaxlin.solvers.solve import Request

ROUGHLY = Request(tol=1e4, max_iter=30, history=False, progress=False)  # to 0.1% of the objective
ROWS_A_COLUMN = 200  # enough for a start
MAX_COLUMNS = 2000  # with more, the start is only the median
SPREADS = 1.0, 3.0, 0.3  # the sizes of random moves, in turn


def _distance(eta: Array, y: Array) -> Array:
    return jnp.abs(eta - y)


DISTANCE = RowLoss(Loss(_distance, "distance", pure=True), (), convex=True)


def _sample(problem: Problem, size: int) -> Array:
    live = problem.live
    if len(live) <= size:
        return live
    return np.sort(np.random.default_rng(0).choice(live, size, replace=False))


def needs_robust_start(problem: Problem) -> bool:
    """Whether the loss is not convex in its one eta, and so may give up on distant rows."""
    target = problem.target
    if target.coding is not None or target.loss.convex:
        return False
    y = target.y[live_rows(problem.weights)]
    if target.loss.shape and target.outputs:
        return target.outputs == y.shape[1:] and is_least_at_row(target.loss, y)
    return target.learned is None or not curves_upwards(target.loss, y)


def robust_start(problem: Problem) -> Array | None:
    """The fit of least absolute deviations to the etas at which each row's own loss is least.

    From zero, a loss that gives up on distant rows would see only those that lie near zero.
    """
    if not needs_robust_start(problem):
        return None
    p = problem.shape.p
    rows = _sample(problem, max(5000, ROWS_A_COLUMN * p))
    columns = np.arange(p if 2 * p < len(rows) and p <= MAX_COLUMNS else 0)
    sample = problem._replace(X=problem.X[:, : len(columns)]).on_rows(rows)
    if not (len(columns) or problem.intercept) or not all_finite(sample.X):
        return None  # the fit itself names an entry that is not finite
    start = np.zeros((problem.target.rows, p + 1))
    for k, centres in enumerate(_best_etas(sample)):
        if 2 * np.isnan(centres).sum() > len(centres):
            return None
        deviations = Problem(
            sample.X,
            Target(DISTANCE, centres),
            sample.weights,
            None,
            Penalty(),
            problem.intercept,
            False,
        )
        answer = solve_problem(
            deviations.on_rows(np.flatnonzero(~np.isnan(centres))), None, ROUGHLY
        )
        start[k, columns], start[k, -1] = answer.coef[0], answer.intercept[0]
    if not np.isfinite(start).all():
        return None
    if problem.shape.learned:  # a scale, say, is fitted to those residuals
        eta, none = sample.etas(start[:, columns], start[:, -1]), sample.X[:, :0]
        alone = solve_problem(
            Problem(none, sample.target, sample.weights, eta, Penalty(), False, False),
            None,
            ROUGHLY,
        )
        if alone.worst.solution.status is Status.CONVERGED:
            start[:, -1] += alone.intercept
    return start


def _best_etas(problem: Problem) -> Array:
    """For each output or target, where each row's loss is least, less the offset, or NaN."""
    target, n = problem.target, len(problem.X)
    if target.outputs and not target.separate:
        best = target.y
    else:
        best = best_etas(target.loss, target.y.ravel() if target.separate else target.y).reshape(
            n, -1
        )
    if problem.offset is not None:
        best = best - problem.offset.reshape(n, -1)[:, : best.shape[1]]
    return np.ascontiguousarray(best.T)


class Scatter:
    """Random starts round a first answer, and a way to tell answers apart, in units of eta."""

    def __init__(self, problem: Problem, first: Answer) -> None:
        self._problem, self._first = problem, np.column_stack([first.coef, first.intercept])
        if first.worst.solution.status is not Status.CONVERGED:  # it may have run off for good
            self._first = np.zeros_like(self._first) if problem.start is None else problem.start
        self._rows = _sample(problem, max(1000, 2 * problem.shape.p))
        self._X = np.column_stack([problem.X[self._rows].astype(float), np.ones(len(self._rows))])

    def place(self, answer: Answer) -> Array:
        """Its etas. The minimisers of a convex loss with kinks, which may be many, count as one."""
        eta = np.column_stack([answer.coef, answer.intercept]) @ self._X.T
        return 0 * eta if answer.solver.finds_kinks and self._problem.target.loss.convex else eta

    def starts(self, count: int, seed: int) -> Iterator[Array]:
        """For a loss of residuals, every other one passes exactly through a few random rows."""
        problem, first, X, rng = self._problem, self._first, self._X, np.random.default_rng(seed)
        mean, sd, _ = exact_moments(X[:, :-1], slice(None), None)
        sd = np.where(sd > 0, sd if problem.intercept else np.hypot(mean, sd), np.inf)
        spread = (first @ X.T).std(axis=1)
        y = np.full(len(X), np.nan)
        if needs_robust_start(problem):
            y = _best_etas(problem.on_rows(self._rows))[0]
        if len(known := np.flatnonzero(~np.isnan(y))):
            spread[0] = max(spread[0], y[known].std())
        else:
            spread = np.maximum(spread, 1.0)
        spread[problem.target.rows - problem.shape.learned :] = 1.0
        width = X.shape[1] - (not problem.intercept)
        for k in range(count):
            move = SPREADS[k % 3] * spread[:, None] * rng.normal(size=first.shape)
            move[:, :-1] /= sd * np.sqrt(len(sd))
            move[:, -1] -= move[:, :-1] @ mean
            start = first + move
            if k % 2 == 0 and width < len(known):
                rows = rng.choice(known, width, replace=False)
                start[0, :width] = np.linalg.lstsq(X[rows, :width], y[rows], rcond=None)[0]
            yield start
