"""Starts for a loss that is not convex."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.data.checks import all_finite, live_rows
from jaxlin.data.columns import exact_moments
from jaxlin.fitting.problem import Problem
from jaxlin.fitting.routes import Answer, solve_problem
from jaxlin.fitting.target import Target
from jaxlin.models.loss import Loss
from jaxlin.models.penalties import Penalty
from jaxlin.objectives.landscape import is_redescending
from jaxlin.objectives.row_loss import RowLoss
from jaxlin.solvers.solve import Request

ROUGHLY = Request(tol=1e4, max_iter=30, history=False, progress=False)  # to 0.1% of the objective
ROWS_A_COLUMN = 200  # enough for a start
MAX_COLUMNS = 2000  # with more, the start is only the median
SPREADS = 1.0, 3.0, 0.3  # the sizes of random moves, in turn


def _distance(eta: Array, y: Array) -> Array:
    return jnp.abs(eta - y)


def _sample(problem: Problem, size: int) -> Array:
    live = problem.live
    if len(live) <= size:
        return live
    return np.sort(np.random.default_rng(0).choice(live, size, replace=False))


def is_residual_like(problem: Problem) -> bool:
    target = problem.target
    if target.coding is not None or target.outputs:
        return False
    return is_redescending(target.loss, target.y[live_rows(problem.weights)])


def robust_start(problem: Problem) -> Array | None:
    """For a loss that gives up on distant rows, the fit of least absolute deviations.

    From zero, such a loss would see only the rows that happen to lie near zero.
    """
    p = problem.shape.p
    if not is_residual_like(problem):
        return None
    rows = _sample(problem, max(5000, ROWS_A_COLUMN * p))
    columns = np.arange(p if 2 * p < len(rows) and p <= MAX_COLUMNS else 0)
    if not (len(columns) or problem.intercept):
        return None
    sample = problem._replace(X=problem.X[:, : len(columns)]).on_rows(rows)
    X, (y, weights, offset) = sample.X, sample.observed
    offset = offset if offset is None or offset.ndim == 1 else offset[:, 0]
    target = Target(RowLoss(Loss(_distance, "distance", pure=True), ()), y)
    if not all_finite(X):
        return None  # the fit itself names the entry
    deviations = Problem(X, target, weights, offset, Penalty(), problem.intercept, False)
    answer = solve_problem(deviations, None, ROUGHLY)
    start = np.zeros((problem.target.rows, p + 1))
    start[0, columns], start[0, -1] = answer.coef[0], answer.intercept[0]
    if not np.isfinite(start).all():
        return None
    if problem.shape.learned:  # a scale, say, is fitted to those residuals
        eta = X @ start[:, columns].T + start[:, -1]
        eta += 0.0 if sample.offset is None else sample.offset
        alone = solve_problem(
            Problem(X[:, :0], sample.target, weights, eta, Penalty(), False, False), None, ROUGHLY
        )
        if alone.worst.solution.status is Status.CONVERGED:
            start[:, -1] += alone.intercept
    return start


class Scatter:
    """Random starts round a first answer, and a way to tell answers apart, in units of eta."""

    def __init__(self, problem: Problem, first: Answer) -> None:
        self._problem, self._first = problem, np.column_stack([first.coef, first.intercept])
        self._rows = _sample(problem, max(1000, 2 * problem.shape.p))
        self._X = np.column_stack([problem.X[self._rows].astype(float), np.ones(len(self._rows))])

    def place(self, answer: Answer) -> Array:
        """Its etas. A loss with kinks is taken to be convex, so all its minimisers are one."""
        eta = np.column_stack([answer.coef, answer.intercept]) @ self._X.T
        return eta * (not answer.solver.finds_kinks)

    def starts(self, count: int, seed: int) -> Iterator[Array]:
        """For a loss of residuals, every other one passes exactly through a few random rows."""
        problem, first, X, rng = self._problem, self._first, self._X, np.random.default_rng(seed)
        mean, sd, _ = exact_moments(X[:, :-1], slice(None), None)
        sd = np.where(sd > 0, sd if problem.intercept else np.hypot(mean, sd), np.inf)
        spread = (first @ X.T).std(axis=1)
        y, _, offset = problem.observed.map(lambda values: values[self._rows])
        if residual_like := is_residual_like(problem):
            y = y - (0.0 if offset is None else offset.reshape(len(y), -1)[:, 0])
            spread[0] = max(spread[0], y.std())
        else:
            spread = np.maximum(spread, 1.0)
        spread[problem.target.rows - problem.shape.learned :] = 1.0
        width = X.shape[1] - (not problem.intercept)
        for k in range(count):
            move = SPREADS[k % 3] * spread[:, None] * rng.normal(size=first.shape)
            move[:, :-1] /= sd * np.sqrt(len(sd))
            move[:, -1] -= move[:, :-1] @ mean
            start = first + move
            if residual_like and k % 2 == 0 and width < len(y):
                rows = rng.choice(len(y), width, replace=False)
                start[0, :width] = np.linalg.lstsq(X[rows, :width], y[rows], rcond=None)[0]
            yield start
