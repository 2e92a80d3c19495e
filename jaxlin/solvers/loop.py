"""The loop that runs every solver:

    evaluate the start
    repeat:
        find the Newton step from the point, and stop if its certificate allows
        take the solver's step

A first-order solver has no Newton step of its own, so the loop finds one for it now and then. The
same code runs in NumPy, or compiled as one ``lax.while_loop``.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import cond, loosened, namespace, select, while_loop
from jaxlin.core.types import Array, Count, Flag, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.base import Move, Solver
from jaxlin.status.divergence import LEVELLED
from jaxlin.status.verdict import Evidence
from jaxlin.steps.certificate import NewtonStep
from jaxlin.steps.cholesky import SINGULAR
from jaxlin.steps.curvature import curvature_at
from jaxlin.steps.newton_step import newton_step

CONFIRMING = 0.2  # the share of the gradient that a step may leave
LOG_ROWS = 512


class Limits(NamedTuple):
    """When the loop stops."""

    tol: Scalar
    max_iter: Count
    pause: Count
    """The iteration at which to hand control back."""
    pivot: Scalar
    """A smaller Cholesky pivot ends the solve, so that the caller can try better coordinates."""


class Audit(NamedTuple):
    """The last Newton step that was found for a first-order solver, and when."""

    newton: NewtonStep
    residual: Scalar
    """The norm of the gradient then."""
    n_iter: Count


class State(NamedTuple):
    """All that the loop carries from one iteration to the next."""

    move: Move
    audit: Audit | None
    n_iter: Count
    is_new: Flag
    """Whether ``move`` holds only a start, which has yet to be evaluated."""
    running: Flag
    drifting: Flag
    """Whether the objective has levelled off while the steps have not shrunk, as when there is no
    minimum. The loop then pauses for a review."""
    evidence: Evidence
    optimality: Scalar
    highest: Scalar
    """The objective at the start."""
    lowest: Scalar
    confirmed: Flag
    """Whether the last step cut the gradient, as it does if the curvature is to be trusted."""
    log: Array | None
    """A ring of the latest rows of history."""

    @property
    def newton(self) -> NewtonStep:
        newton = self.move.newton if self.audit is None else self.audit.newton
        assert newton is not None
        return newton


def start(solver: Solver, objective: Objective, x: Array, *, history: bool) -> State:
    """The state before the start has been evaluated, which counts as iteration 0."""
    zero, far, before = np.float64(0), np.float64(np.inf), np.int64(-1)
    x, memory = solver.init(objective, x)
    point, unknown = Point(x, far, namespace(x).zeros_like(x)), NewtonStep.unknown(x)
    return State(
        move=Move(point, zero, np.True_, memory, unknown if solver.second_order else None),
        audit=None if solver.second_order else Audit(unknown, zero, before),
        n_iter=before,
        is_new=np.True_,
        running=np.True_,
        drifting=np.False_,
        evidence=Evidence(),
        optimality=zero,
        highest=-far,
        lowest=far,
        confirmed=np.False_,
        log=np.zeros((LOG_ROWS, 3)) if history else None,
    )


def advance(solver: Solver, objective: Objective, state: State, limits: Limits) -> State:
    """Iterate until the solve ends, needs a review or reaches ``limits.pause``."""

    def iterate(old: State) -> State:
        move = cond(
            old.is_new,
            lambda: old.move._replace(point=objective.evaluate(old.move.point.x)),
            lambda: solver.step(objective, old.move),
        )
        return _examined(solver, objective, old, move, limits)

    return while_loop(
        lambda state: state.running & ~state.drifting & (state.n_iter < limits.pause),
        iterate,
        state,
    )


def _examined(
    solver: Solver, objective: Objective, old: State, move: Move, limits: Limits
) -> State:
    """The state at the point that ``move`` has reached, with the evidence for stopping there."""
    xp, n_iter, finite = namespace(move.point.x), old.n_iter + 1, move.point.finite
    exhausted, audit = n_iter >= limits.max_iter, old.audit
    if audit is None:
        move = solver.direction(objective, move)
        assert move.newton is not None
        newton, optimality = move.newton, move.newton.optimality
        is_current: Flag = np.True_
        finite &= ~xp.isnan(optimality)
    else:  # such a solver may have no line search to keep it finite
        move = move._replace(point=select(finite | (n_iter == 0), move.point, old.move.point))
        is_last = ~finite | ~move.moved | exhausted
        audit, optimality = _audited(objective, move.point, audit, n_iter, limits.tol, is_last)
        newton, is_current = audit.newton, audit.n_iter == n_iter

    value = objective.total(move.point)
    highest = xp.maximum(old.highest, value)
    certified = is_current & newton.certain & (optimality <= limits.tol)
    certified &= _is_shrinking(newton, old.newton) | (optimality == 0)
    well_conditioned = ~(newton.pivot < limits.pivot)
    running = finite & well_conditioned & move.moved & ~certified & ~exhausted
    objective_scale = xp.maximum(highest - value, abs(value))
    return State(
        move=move,
        audit=audit,
        n_iter=n_iter,
        is_new=np.False_,
        running=running,
        drifting=running & is_current & _is_drifting(newton, old.newton, objective_scale),
        evidence=Evidence(certified & well_conditioned, exhausted, finite),
        optimality=optimality,
        highest=highest,
        lowest=xp.minimum(old.lowest, value),
        confirmed=_cut_the_gradient(objective, old.move.point, move.point),
        log=None if old.log is None else _logged(old.log, n_iter, value, optimality, move.size),
    )


def _is_shrinking(newton: NewtonStep, last: NewtonStep) -> Flag:
    """Steps that are short but not shrinking come from curvature that is about to vanish, as when
    one wild row dominates it. Only a singular Hessian makes such steps out of rounding errors."""
    singular = newton.pivot < loosened(SINGULAR, newton.direction)
    return (newton.distance <= 0.9 * last.distance) | singular


def _is_drifting(newton: NewtonStep, last: NewtonStep, objective_scale: Scalar) -> Flag:
    """Whether the step promises next to nothing, and yet is not much shorter than the last."""
    x = newton.direction
    levelled = newton.decrement < loosened(LEVELLED, x) * objective_scale
    shrunk = namespace(x).maximum(0.3 * last.distance, loosened(1e-5, x))
    return levelled & (newton.distance > shrunk)


def _cut_the_gradient(objective: Objective, old: Point, new: Point) -> Flag:
    """Whether a step has cut the gradient, which only an objective with cusps has to show."""
    if objective.judged_at(new)[0].is_regular:
        return np.False_
    before, after = (abs(objective.residual(point)).max() for point in (old, new))
    return old.finite & (after < CONFIRMING * before)


def _logged(log: Array, n_iter: Count, *entries: Scalar) -> Array:
    xp = namespace(log, *entries)
    is_this_row = xp.arange(LOG_ROWS) == n_iter % LOG_ROWS
    return xp.where(is_this_row[:, None], xp.stack(entries)[None], log)


def _audited(
    objective: Objective, point: Point, audit: Audit, n_iter: Count, tol: Scalar, last: Flag
) -> tuple[Audit, Array]:
    """Optimality for a first-order solver.

    A Newton step is found at ever longer intervals, and whenever the solver seems to be done. In
    between, optimality is taken to fall in proportion to the gradient.
    """
    xp = namespace(point.x)
    objective, point = objective.judged_at(point)
    residual = xp.linalg.norm(objective.residual(point))
    estimate = audit.newton.optimality * residual / audit.residual
    seems_done = (estimate <= tol / 2) & (residual < audit.residual / 2)
    due = last | seems_done | (residual <= 1e-2 * audit.residual) | (n_iter >= 4 * audit.n_iter)
    audit = cond(
        due,
        lambda: Audit(
            newton_step(objective, point, curvature_at(objective, point)), residual, n_iter
        ),
        lambda: audit,
    )
    return audit, xp.where(due, audit.newton.optimality, estimate)
