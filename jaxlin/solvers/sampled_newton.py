"""Newton's method for tall data, where one exact Hessian costs more than the whole fit need."""

from typing import ClassVar, NamedTuple

import numpy as np

from jaxlin.core.control import Array
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.sampling import SamplingPlan, plan_samples
from jaxlin.solvers.base import Move, Solver
from jaxlin.solvers.newton import Newton, follow_newton, next_damping
from jaxlin.steps.cholesky import ROUGH_PIVOT
from jaxlin.steps.newton_step import NewtonStep, newton_step
from jaxlin.steps.secant import Secant, UpdatedHessian

FLAT = 0.35  # laxer than for exact Newton, as here a pass costs as much as an iteration
AMPLE = 60  # rows for each parameter, which make a Hessian good enough for any warm-up
SLOW = 0.4  # steps that shrink by less than this factor show that the Hessian misleads
STALE = 0.15  # a Hessian is out of date after this relative change in the parameters
SAMPLE_PIVOT = 1e-8  # a smaller one suggests that the sample missed the rows that matter

# The fit to the first sample, and then to each larger one, has done its job once its steps are this
# short relative to the parameters. If that takes more than these iterations, the sample misleads.
FIRST_WARM_UP = 0.5, 10
LATER_WARM_UP = 1.5, 3


class Metric(NamedTuple):
    """A stand-in for the Hessian, and how it was found."""

    hessian: UpdatedHessian
    anchor: Array
    """Where it was computed."""
    rows: int
    rough: bool
    """Whether in float32."""
    replacement: bool
    """Whether an earlier one had already proved too slow."""


class SampledNewton(Solver):
    """Newton's method with a cheap Hessian and exact gradients. It is the default for large data.

    It starts from fits to small samples of the rows. The Hessian comes from a sample, in float32,
    and is kept up to date by BFGS. It only steers: if steps do not shrink fast, it is replaced by a
    better one, up to the exact one, and until they do it cannot end the solve.
    """

    proximal: ClassVar[bool] = True
    default_tol: ClassVar[float] = Newton.default_tol
    default_max_iter: ClassVar[int] = Newton.default_max_iter

    @property
    def always_dense(self) -> bool:
        return True

    def init(self, objective: Objective, start: Move) -> Move:
        assert isinstance(objective, LinearObjective)
        x, plan = start.point.x, plan_samples(objective)
        metric = None
        if not objective.magnitudes(x).any():  # a warm start is likely to beat a sample's fit
            for size in plan.warm_up:
                x, metric = _warm_up(objective.common_sample(size), x, metric, plan)
        return _begin(x, None if objective.rare is not None else metric)

    def step(self, objective: Objective, last: Move) -> Move:
        assert isinstance(objective, LinearObjective)
        return _step(objective, last, plan_samples(objective), careful=True)


def _begin(x: Array, metric: Metric | None) -> Move:
    return Move(Point.unevaluated(x), np.float64(0), np.True_, metric, NewtonStep.unknown(x))


def _warm_up(
    sample: LinearObjective, x: Array, metric: Metric | None, plan: SamplingPlan
) -> tuple[Array, Metric | None]:
    """Move towards the minimum for a sample, only about as near as that is to the true one."""
    settled, iterations = LATER_WARM_UP if sample.magnitudes(x).any() else FIRST_WARM_UP
    if metric is not None and metric.rows >= AMPLE * len(x):
        plan = plan._replace(hessian_rows=metric.rows)  # save the large Hessian for a better point
    move = _begin(x, metric)
    for _ in range(iterations):
        move = _step(sample, move, plan, careful=False)
        assert move.newton is not None
        if not (move.moved and np.isfinite(move.newton.optimality)):
            break
        if move.newton.distance < settled:
            return sample.feasible(move.point.x + move.newton.direction), move.memory._replace(
                replacement=False
            )
    return x, None


def _step(objective: LinearObjective, last: Move, plan: SamplingPlan, *, careful: bool) -> Move:
    assert last.newton is not None
    point, size, moved = follow_newton(objective, last, FLAT)
    if not point.finite:
        return last._replace(point=point)
    n, metric, first = objective.row_count, last.memory, last.point.value == np.inf
    rows, rough, was_exact = min(n, plan.hessian_rows), True, False

    def steer(metric: Metric) -> NewtonStep:
        return newton_step(objective, point, Secant(objective, point, metric.hessian))

    # Keep the Hessian for as long as it gives fast progress.
    if metric is not None and (metric.rows >= 0.7 * rows if first else moved and size == 1):
        metric.hessian.update(last.point, point)
        newton = steer(metric)
        shrinkage = abs(newton.direction).max() / abs(last.newton.direction).max()
        if (first or shrinkage < SLOW) and _is_resolved(newton, metric, n):
            error = 2 * max(shrinkage, 0.03) * newton.direction  # what this step will leave
            precise = not first and objective.is_precise(point.x, error)
            certain = newton.certain & precise
            return Move(point, size, moved, metric, newton._replace(certain=certain))

    # Otherwise find a new one, and a better one unless only its age was to blame.
    replacement = metric is not None and not first
    if replacement:
        rows, rough = metric.rows, metric.rough
        was_exact = rows >= n and not rough and np.array_equal(metric.anchor, last.point.x)
        stale = abs(point.x - metric.anchor).max() > STALE * objective.magnitudes(point.x).max()
        if not stale or metric.replacement:
            rows, rough = min(n, 4 * rows), rough and (stale or rows < n)
    while True:
        source = objective.sample(rows)
        matrix = source.hessian(objective.off_cusps(point.x), np.float32 if rough else float)
        hessian = UpdatedHessian(matrix, next_damping(last.newton, size))
        metric = Metric(hessian, point.x, source.row_count, rough, replacement)
        newton, exact = steer(metric), source is objective and not rough
        if exact or not careful or _is_resolved(newton, metric, n):
            newton = newton._replace(certain=newton.certain & exact)
            return Move(point, size, np.bool_(moved or not was_exact), metric, newton)
        # Either float32 lost a weak direction, or the sample missed the few rows that inform it.
        rows, rough = rows if rough else n, False


def _is_resolved(newton: NewtonStep, metric: Metric, n: int) -> bool:
    """Whether the Hessian's weakest direction stands clear of the errors in it."""
    return bool(newton.pivot > (ROUGH_PIVOT if metric.rough else SAMPLE_PIVOT * (metric.rows < n)))
