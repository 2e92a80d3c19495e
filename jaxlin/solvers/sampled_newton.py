"""Newton's method for tall data, where one exact Hessian costs more than the whole fit need."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxlin.core.types import Array
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.sampling import SamplingPlan, plan_samples
from jaxlin.solvers.base import Move, Solver
from jaxlin.solvers.newton import Newton, along_newton_step, next_damping
from jaxlin.steps.certificate import NewtonStep
from jaxlin.steps.cholesky import ROUGH_PIVOT
from jaxlin.steps.newton_step import newton_step
from jaxlin.steps.secant import Secant, UpdatedHessian

SLOPE_LEFT = 0.35  # laxer than for exact Newton, as here a pass costs as much as an iteration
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


class _Memory(NamedTuple):
    """What the solver carries from one iteration to the next."""

    metric: Metric | None
    previous: Point | None = None
    """Where the last direction was found. It is None at the start."""


class SampledNewton(Solver):
    """Newton's method with a cheap Hessian and exact gradients. It is the default for large data.

    It starts from fits to small samples of the rows. The Hessian comes from a sample, in float32,
    and is kept up to date by BFGS. It only steers: if steps do not shrink fast, it is replaced by a
    better one, up to the exact one, and until they do it cannot end the solve.
    """

    proximal: ClassVar[bool] = True
    second_order: ClassVar[bool] = True
    default_tol: ClassVar[float] = Newton.default_tol
    default_max_iter: ClassVar[int] = Newton.default_max_iter

    @property
    def always_dense(self) -> bool:
        return True

    def init(self, objective: Objective, x: Array) -> tuple[Array, Any]:
        assert isinstance(objective, LinearObjective)
        plan, metric = plan_samples(objective), None
        if not objective.magnitudes(x).any():  # a warm start is likely to beat a sample's fit
            for size in plan.warm_up:
                x, metric = _warm_up(objective.common_sample(size), x, metric, plan)
        return x, _Memory(None if objective.rare is not None else metric)

    def direction(self, objective: Objective, move: Move) -> Move:
        assert isinstance(objective, LinearObjective)
        return _direction(objective, move, plan_samples(objective), careful=True)

    def step(self, objective: Objective, last: Move) -> Move:
        return along_newton_step(objective, last, SLOPE_LEFT)


def _warm_up(
    sample: LinearObjective, x: Array, metric: Metric | None, plan: SamplingPlan
) -> tuple[Array, Metric | None]:
    """Move towards the minimum for a sample, only about as near as that is to the true one."""
    settled, iterations = LATER_WARM_UP if sample.magnitudes(x).any() else FIRST_WARM_UP
    if metric is not None and metric.rows >= AMPLE * len(x):
        plan = plan._replace(hessian_rows=metric.rows)  # save the large Hessian for a better point
    move = Move(sample.evaluate(x), np.float64(0), np.True_, _Memory(metric), NewtonStep.unknown(x))
    for k in range(iterations):
        if k:
            move = along_newton_step(sample, move, SLOPE_LEFT)
        move = _direction(sample, move, plan, careful=False)
        assert move.newton is not None
        if not (move.moved and np.isfinite(move.newton.optimality)):
            break
        if move.newton.distance < settled:
            end = sample.feasible(move.point.x + move.newton.direction)
            return end, move.memory.metric._replace(replacement=False)
    return x, None


def _direction(
    objective: LinearObjective, move: Move, plan: SamplingPlan, *, careful: bool
) -> Move:
    """Keep the Hessian for as long as it gives fast progress, and otherwise find a new one."""
    if not move.point.finite:
        return move
    rows = min(objective.row_count, plan.hessian_rows)
    kept = _with_updated_hessian(objective, move, rows)
    return kept or _with_new_hessian(objective, move, rows, careful=careful)


def _with_updated_hessian(objective: LinearObjective, move: Move, rows: int) -> Move | None:
    (metric, previous), point = move.memory, move.point
    assert move.newton is not None
    if metric is None or (previous is None and metric.rows < 0.7 * rows):
        return None
    if previous is None:  # the Hessian is the warm-up's, and has yet to prove itself
        newton, usable = _steered(objective, point, metric)._replace(certain=np.False_), True
    elif move.moved and move.size == 1:
        metric.hessian.update(previous, point)
        newton = _steered(objective, point, metric)
        shrinkage = abs(newton.direction).max() / abs(move.newton.direction).max()
        error = 2 * max(shrinkage, 0.03) * newton.direction  # what this step will leave
        newton = newton._replace(certain=newton.certain & objective.is_precise(point.x, error))
        usable = shrinkage < SLOW
    else:
        return None
    if usable and _is_resolved(newton, metric, objective.row_count):
        return move._replace(memory=_Memory(metric, point), newton=newton)
    return None


def _with_new_hessian(objective: LinearObjective, move: Move, rows: int, *, careful: bool) -> Move:
    """The step from a new Hessian: a better one, unless only the last one's age was to blame."""
    (old, previous), point, n = move.memory, move.point, objective.row_count
    replacement, rough, was_exact = old is not None and previous is not None, True, False
    if replacement:
        rows, rough = old.rows, old.rough
        was_exact = rows >= n and not rough and np.array_equal(old.anchor, previous.x)
        stale = abs(point.x - old.anchor).max() > STALE * objective.magnitudes(point.x).max()
        if not stale or old.replacement:
            rows, rough = min(n, 4 * rows), rough and (stale or rows < n)
    while True:
        sample = objective.sample(rows)
        matrix = sample.hessian(objective.off_cusps(point.x), np.float32 if rough else float)
        hessian = UpdatedHessian(matrix, next_damping(objective, move))
        metric = Metric(hessian, point.x, sample.row_count, rough, replacement)
        newton, exact = _steered(objective, point, metric), sample is objective and not rough
        if exact or not careful or _is_resolved(newton, metric, n):
            break
        if rough:  # float32 may have lost a weak direction
            rough = False
        else:  # the sample has missed the few rows that inform it
            rows = n
    # A failed search ends the solve only if it followed the exact Newton step.
    moved = np.bool_(move.moved or not was_exact)
    newton = newton._replace(certain=newton.certain & exact)
    return move._replace(moved=moved, memory=_Memory(metric, point), newton=newton)


def _steered(objective: LinearObjective, point: Point, metric: Metric) -> NewtonStep:
    return newton_step(objective, point, Secant(objective, point, metric.hessian))


def _is_resolved(newton: NewtonStep, metric: Metric, n: int) -> bool:
    """Whether the Hessian's weakest direction stands clear of the errors in it."""
    if metric.rough:
        return bool(newton.pivot > ROUGH_PIVOT)
    return bool(newton.pivot > (SAMPLE_PIVOT if metric.rows < n else 0))
