"""Starts for a loss that is not convex."""

from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.landscape import best_etas, curves_upwards, is_least_at_row
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.types import Array
from jaxlin.inputs.checks import all_finite, live_rows
from jaxlin.inputs.linear_predictor import product
from jaxlin.models.loss import Loss
from jaxlin.models.model import Penalty
from jaxlin.problems.plan import MAX_ROBUSTLY_STARTED, Placement, starts_robustly
from jaxlin.problems.problem import Problem
from jaxlin.problems.target import Target
from jaxlin.routes.answer import Answer
from jaxlin.routes.run import FOR_A_START, solve_problem
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Request

ROUGHLY = Request(tol=1e4, max_iter=30, history=False, progress=False)  # to 0.1% of the objective
ROWS_A_COLUMN = 200  # enough for a start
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


def default_start(problem: Problem, named: Solver | None) -> Array | None:
    """The start if the user gives none, or None for zero.

    Rows that are not in memory start from a fit to a sample of them, which saves passes.
    """
    if not starts_robustly(named):
        return None
    if problem.in_memory:
        return robust_start(problem)
    saves_passes = named is None and problem.summary.placement is Placement.STREAM
    if not (saves_passes or problem.shape.learned or needs_robust_start(problem)):
        return None

    def fitted(sample: Problem) -> Array | None:
        start = robust_start(sample)
        rough = solve_problem(sample.replace(start=start), None, FOR_A_START)
        return rough.coefficients if rough.converged else start

    starts = problem.on_samples(fitted, None if saves_passes else _rows_for_a_start(problem))
    return next((np.array(start) for start in starts if start is not None), None)


def _rows_for_a_start(problem: Problem) -> int:
    return max(5000, ROWS_A_COLUMN * problem.shape.p)


def robust_start(problem: Problem) -> Array | None:
    """The fit of least absolute deviations to the etas at which each row's own loss is least.

    From zero, a loss that gives up on distant rows would see only those that lie near zero.
    """
    if not needs_robust_start(problem):
        return None
    p = problem.shape.p
    rows = _sample(problem, _rows_for_a_start(problem))
    columns = np.arange(p if 2 * p < len(rows) and p <= MAX_ROBUSTLY_STARTED else 0)
    sample = problem.replace(X=problem.X[:, : len(columns)]).on_rows(rows)
    if not (len(columns) or problem.intercept) or not all_finite(sample.X):
        return None  # the fit itself names an entry that is not finite
    bare = sample.replace(penalty=Penalty(), standardize=False, start=None)
    start = np.zeros((problem.target.rows, p + 1))
    for k, centres in enumerate(_best_etas(sample)):
        if 2 * np.isnan(centres).sum() > len(centres):
            return None
        deviations = bare.replace(target=Target(DISTANCE, centres), offset=None)
        known = np.flatnonzero(~np.isnan(centres))
        answer = solve_problem(deviations.on_rows(known), None, ROUGHLY)
        start[k, columns], start[k, -1] = answer.coef[0], answer.intercept[0]
    if not np.isfinite(start).all():
        return None
    if problem.shape.learned:  # a scale, say, is fitted to those residuals
        eta = sample.etas(start[:, columns], start[:, -1])
        params_alone = bare.replace(X=sample.X[:, :0], offset=eta, intercept=False)
        if (alone := solve_problem(params_alone, None, ROUGHLY)).converged:
            start[:, -1] += alone.intercept
    return start


def _best_etas(problem: Problem) -> Array:
    """Where each row's loss is least, less the offset, for each output or target; or NaN."""
    target, n = problem.target, len(problem.X)
    if target.outputs and not target.separate:
        best = target.y
    else:
        y = target.y.ravel() if target.separate else target.y
        best = best_etas(target.loss, y).reshape(n, -1)
    if problem.offset is not None:
        best = best - problem.offset.reshape(n, -1)[:, : best.shape[1]]
    return np.ascontiguousarray(best.T)


def from_more_starts(
    problem: Problem, named: Solver | None, request: Request, first: Answer, count: int, seed: int
) -> tuple[list[Answer], list[Array]]:
    """``first`` and the answers from random starts, with places by which to tell them apart."""
    size = max(1000, 2 * min(problem.shape.p, MAX_ROBUSTLY_STARTED))

    def on_sample(function: Callable[[Problem], list[Array]]) -> list[Array]:
        def on_rows(own: Problem) -> list[Array]:
            return function(own.on_rows(_sample(own, size)).replace(start=problem.start))

        return list(map(np.array, problem.on_samples(on_rows, size)[0]))

    def solve(start: Array) -> Answer:
        return solve_problem(problem.replace(start=start), named, request).without_data()

    starts = on_sample(lambda sample: list(_random_starts(sample, first, count, seed)))
    answers = [first, *problem.map(solve, starts)]
    return answers, on_sample(lambda sample: [_place(sample, answer) for answer in answers])


def _place(sample: Problem, answer: Answer) -> Array:
    """An answer's etas. The many minimisers of a convex loss with kinks count as one place."""
    eta = product(sample.X, answer.coef.T) + answer.intercept
    return 0 * eta if answer.solver.finds_kinks and sample.target.loss.convex else eta


def _random_starts(sample: Problem, first: Answer, count: int, seed: int) -> Iterator[Array]:
    """Random moves from a first answer, of about the size of its etas.

    For a loss of residuals, every other start passes exactly through a few random rows instead.
    """
    centre, rng, shape = first.coefficients, np.random.default_rng(seed), sample.shape
    if not first.converged:  # it may have run off for good
        centre = np.zeros_like(centre) if sample.start is None else sample.start
    mean, sd, _ = sample.replace(weights=None).moments(exact=True)
    sd = np.where(sd > 0, sd if sample.intercept else np.hypot(mean, sd), np.inf)
    spread = product(sample.X, centre[:, :-1].T).std(axis=0)
    y = _best_etas(sample)[0] if needs_robust_start(sample) else np.full(len(sample.X), np.nan)
    if len(known := np.flatnonzero(~np.isnan(y))):
        spread[0] = max(spread[0], y[known].std())
    else:
        spread = np.maximum(spread, 1.0)
    spread[sample.target.rows - shape.learned :] = 1.0
    width = shape.p + sample.intercept
    for k in range(count):
        move = SPREADS[k % 3] * spread[:, None] * rng.normal(size=centre.shape)
        move[:, :-1] /= sd * np.sqrt(len(sd))
        move[:, -1] -= move[:, :-1] @ mean
        start = centre + move
        if k % 2 == 0 and width < len(known) and shape.p <= MAX_ROBUSTLY_STARTED:
            rows = rng.choice(known, width, replace=False)
            X = sample.X.csr[rows].toarray() if sample.sparse else sample.X[rows]
            design = np.column_stack([X, np.ones(width)])[:, :width]
            start[0, :width] = np.linalg.lstsq(design, y[rows], rcond=None)[0]
        yield start
