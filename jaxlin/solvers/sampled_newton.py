"""Newton's method for tall data, where one exact Hessian costs more than the whole fit need."""

from typing import ClassVar, NamedTuple

import numpy as np

from jaxlin.core.control import Array
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.sampling import SamplingPlan, plan_samples
from jaxlin.solvers.base import Move, Solver
from jaxlin.solvers.curvature import Dense
from jaxlin.solvers.newton import Newton, follow_newton
from jaxlin.solvers.newton_step import NewtonStep, newton_step

SLOW = 0.4  # steps that shrink by less than this factor show that the Hessian misleads
STALE = 0.15  # a Hessian is out of date after this relative change in the parameters
ROUGH_PIVOT = 1e-5  # float32 cannot resolve a smaller pivot
SETTLED = 0.5  # a warm-up on a sample has done its job once its steps are this short, relatively
MAX_WARM_UP = 12  # iterations on one sample


class Metric(NamedTuple):
    """A stand-in for the Hessian, and how it was found."""

    matrix: Array
    anchor: Array
    """Where it was computed, before any BFGS update."""
    rows: int
    rough: bool
    """Whether in float32."""


class SampledNewton(Solver):
    """Newton's method with a cheap Hessian and exact gradients. It is the default for tall data.

    It starts from fits to small samples of the rows. The Hessian comes from a sample, in float32,
    and is kept up to date by BFGS. It only steers: if steps do not shrink fast, it is replaced by a
    better one, up to the exact one, and until they do it cannot end the solve.
    """

    proximal: ClassVar[bool] = True
    default_tol: ClassVar[float] = Newton.default_tol
    default_max_iter: ClassVar[int] = Newton.default_max_iter

    def init(self, objective: Objective, start: Move) -> Move:
        assert isinstance(objective, LinearObjective)
        x, plan = start.point.x, plan_samples(objective)
        metric = None
        if not x.any():  # a warm start is likely to be better than a sample's fit
            for size in plan.warm_up:
                x, metric = _warm_up(objective.sample(size), x, metric, plan)
        return _begin(x, metric)

    def step(self, objective: Objective, last: Move) -> Move:
        assert isinstance(objective, LinearObjective)
        return _step(objective, last, plan_samples(objective))


def _begin(x: Array, metric: Metric | None) -> Move:
    return Move(Point.unevaluated(x), np.float64(0), np.True_, metric, NewtonStep.unknown(x))


def _warm_up(
    sample: LinearObjective, x: Array, metric: Metric | None, plan: SamplingPlan
) -> tuple[Array, Metric | None]:
    """Move towards the minimum for a sample, only about as near as that is to the true one."""
    move = _begin(x, metric)
    for _ in range(MAX_WARM_UP):
        move = _step(sample, move, plan, careful=False)
        assert move.newton is not None
        if not (move.moved and np.isfinite(move.newton.optimality)):
            break
        if move.newton.distance < SETTLED * (1 if metric is None else 3):
            return move.point.x + move.newton.direction, move.memory
    return x, None  # the sample may well have no minimum


def _step(
    objective: LinearObjective, last: Move, plan: SamplingPlan, *, careful: bool = True
) -> Move:
    assert last.newton is not None
    point, size, moved = follow_newton(objective, last)
    if not np.isfinite(point.value + point.gradient.sum()):
        return last._replace(point=point)
    n, metric = len(objective.rows), last.memory
    first = last.point.value == np.inf
    rows = min(n, plan.hessian_rows)

    def steer(metric: Metric) -> NewtonStep:
        return newton_step(objective, point, Dense(objective, point, metric.matrix))

    if metric is not None and (metric.rows >= 0.8 * rows if first else moved):
        metric = metric._replace(matrix=_bfgs(metric.matrix, last.point, point))
        newton = steer(metric)
        shrinkage = abs(newton.direction).max() / (size * abs(last.newton.direction).max())
        fast = shrinkage < SLOW and size == 1
        if newton.pivot > ROUGH_PIVOT * metric.rough and (fast or first):
            certain = (
                newton.certain & fast & objective.is_precise(point.x, shrinkage * newton.direction)
            )
            return Move(point, size, moved, metric, newton._replace(certain=certain))

    rough, was_exact = True, False
    if metric is not None and not first:
        rows, rough = metric.rows, metric.rough
        was_exact = rows >= n and not rough and np.array_equal(metric.anchor, last.point.x)
        drift = abs(point.x - metric.anchor).max()
        if drift <= STALE * objective.magnitudes(point.x).max():  # so its quality is to blame
            rows, rough = min(n, 4 * rows), rough and rows < n
    while True:
        source = objective.sample(rows)
        rows = len(source.rows)
        metric = Metric(source.hessian(point.x, rough=rough), point.x, rows, rough)
        newton = steer(metric)
        exact = rows >= n and not rough
        if exact or newton.pivot > ROUGH_PIVOT * rough + 1e-8 or not careful:
            newton = newton._replace(certain=newton.certain & exact)
            return Move(point, size, np.bool_(moved or not was_exact), metric, newton)
        # Either float32 lost a weak direction, or the sample missed the few rows that inform it.
        rows, rough = (rows, False) if rough else (n, False)


def _bfgs(matrix: Array, old: Point, new: Point) -> Array:
    """The nearest matrix that agrees with the change of gradient between two points."""
    move, change = new.x - old.x, new.gradient - old.gradient
    predicted = matrix @ move
    bend, expected = move @ change, move @ predicted
    if not 0 < 0.1 * expected < bend < 10 * expected:
        return matrix
    pair = np.stack([change / np.sqrt(bend), predicted / np.sqrt(expected)])
    return matrix + (pair.T * [1, -1]) @ pair
