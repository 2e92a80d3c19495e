"""A loss that has kinks but is not convex, minimised through a sequence of convex models.

Each model keeps the kinks where the slope jumps upwards. The rest of each row's loss is replaced by
its tangent, plus any positive curvature. The model's minimum gives a direction of descent for the
loss itself, and a point that minimises its own model is stationary. For a loss that is piecewise
linear, this is the concave-convex procedure (Yuille and Rangarajan, 2003).
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.by_row import derivatives_at, slopes_at
from jaxlin.autodiff.corners import Corners, find_corners
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.coordinates.selection import declared_parts
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.models.loss import Loss
from jaxlin.problems.problem import Problem
from jaxlin.problems.target import Target
from jaxlin.routes.one_target import Fitted
from jaxlin.solvers.solve import History, Options
from jaxlin.status.verdict import Evidence, status_of
from jaxlin.steps.certificate import kinked_optimality

# Of the curvature that the kinks would have if they were spread over the rows' scatter. It keeps a
# model bounded below, and its minimum near the current point where several are as good.
DAMPING = 1e-3
HALVINGS = 30


def _convex_model(eta: Array, row: Array) -> Array:
    """How much the loss is expected to change. ``row`` is as :func:`_model_at` lays it out."""
    (origin, slope, curvature), (places, jumps) = row[:3], row[3:].reshape(2, -1)
    hinges = jnp.maximum(eta - places, 0) - jnp.maximum(origin - places, 0)
    return slope * (eta - origin) + curvature / 2 * (eta - origin) ** 2 + jumps @ hinges


CONVEX_MODEL = RowLoss(Loss(_convex_model, "convex model", pure=True), (), convex=True)


def fit_by_convex_models(
    problem: Problem, options: Options, solve: Callable[[Problem], Fitted]
) -> Fitted:
    """Fit one target, where ``solve`` minimises a convex problem with kinks."""
    problem = problem.on_rows(problem.live) if len(problem.live) < len(problem.X) else problem
    loss, (y, weights, _), shape = problem.target.loss, problem.observed, problem.shape
    corners, (smooth, kinks) = find_corners(loss, y), declared_parts(problem)
    assert corners is not None

    def etas(x: Array) -> Array:
        return problem.etas(x[None, : shape.p], x[shape.p :].sum(keepdims=True))[:, 0]

    def penalty(x: Array) -> float:
        return sum(float(term(x)) for term in (smooth, kinks) if term is not None)

    def objective(x: Array) -> float:
        values = slopes_at(loss, etas(x), y)[0]
        return float((values.sum() if weights is None else weights @ values) + penalty(x))

    x = np.zeros(shape.size) if problem.start is None else problem.start[0, : shape.width]
    x = x if kinks is None else kinks.feasible(x)
    value, size, log = objective(x), 0.0, list[tuple[float, float, float]]()
    while True:
        target = Target(CONVEX_MODEL, _model_at(loss, y, corners, etas(x)))
        model = solve(problem.replace(target=target, start=None))
        end = np.append(model.coef, model.intercept)[: shape.width]
        gain = penalty(x) - model.solution.objective
        optimality = max(0.0, kinked_optimality(gain, abs(value))) if value else 0.0
        log.append((value, optimality, size))
        evidence = Evidence(
            certified=optimality <= options.tol and model.solution.status is Status.CONVERGED,
            exhausted=len(log) > options.max_iter,
            finite=np.isfinite(value + gain),
        )
        if evidence.certified or evidence.exhausted or not evidence.finite:
            break
        if not (size := _step_size(objective, x, end, value, gain)):
            break
        x = end if size == 1 else x + size * (end - x)
        value = objective(x)
    status = status_of(evidence)
    history = History(*np.array(log).T) if options.history else None
    solution = model.solution._replace(x=x, objective=value, status=status, history=history)
    solution = solution._replace(n_iter=len(log) - 1, optimality=optimality)
    intercept = x[shape.p :].sum(keepdims=True)
    return model._replace(coef=x[None, : shape.p], intercept=intercept, solution=solution)


def _step_size(
    objective: Callable[[Array], float], x: Array, end: Array, value: float, gain: float
) -> float:
    """The share of the way to ``end`` that meets Armijo's condition, or 0 if none does."""
    for size in 0.5 ** np.arange(HALVINGS):
        if gain > 0 and objective(x + size * (end - x)) < value - 1e-4 * size * gain:
            return float(size)
    return 0.0


def _model_at(loss: RowLoss, y: Array, corners: Corners, eta: Array) -> Array:
    """The convex model of each row, as the y that :func:`_convex_model` takes.

    A row has its eta, the slope and curvature of all but its kinks, then their places and jumps.
    """
    clear, beyond = corners.cleared(eta)
    _, slopes, curvatures = derivatives_at(loss, clear, y)
    slopes = slopes - np.bincount(corners.row, corners.jump * beyond, len(y))
    scatter = abs(eta[corners.row] - corners.place).mean() or 1.0
    curvatures = curvatures.clip(0) + DAMPING * corners.jump.mean() / scatter
    rank = np.arange(len(corners.row)) - np.searchsorted(corners.row, corners.row)
    places, jumps = np.zeros((2, len(y), rank.max() + 1))
    places[corners.row, rank], jumps[corners.row, rank] = corners.place, corners.jump
    return np.column_stack([eta, slopes, curvatures, places, jumps])
