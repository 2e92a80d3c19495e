"""The loop that runs every solver and decides when it has finished."""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import Array, cond, loosened, namespace, select, while_loop
from jaxlin.core.status import Status
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.base import Move, Solver
from jaxlin.steps.cholesky import SINGULAR
from jaxlin.steps.curvature import curvature_at
from jaxlin.steps.newton_step import NewtonStep, newton_step

# Besides the values of Status, the loop can stop with one of these, for its caller to act on.
RUNNING = -1
DRIFTING = -2
"""The objective has levelled off but the steps have not shrunk, as when there is no minimum."""
ILL_CONDITIONED = -3

LEVELLED = 1e-9
CONFIRMING = 0.2  # the share of the gradient that a step may leave
LOG_ROWS = 512


class Limits(NamedTuple):
    tol: Array
    max_iter: Array
    pause: Array
    """The iteration at which to hand control back."""
    pivot: Array
    """A smaller Cholesky pivot stops the loop as ``ILL_CONDITIONED``."""


class Audit(NamedTuple):
    """For a solver without Newton steps of its own: the last one found, and when."""

    newton: NewtonStep
    residual: Array
    """The norm of the gradient then."""
    n_iter: Array


class State(NamedTuple):
    move: Move
    audit: Audit | None
    n_iter: Array
    status: Array
    optimality: Array
    highest: Array
    """The objective at the start."""
    lowest: Array
    confirmed: Array
    """Whether the last step cut the gradient, as it does if the curvature is to be trusted."""
    log: Array | None
    """A ring of the latest rows of history."""

    @property
    def newton(self) -> NewtonStep:
        newton = self.move.newton if self.audit is None else self.audit.newton
        assert newton is not None
        return newton


def start(solver: Solver, objective: Objective, x: Array, *, history: bool) -> State:
    """The state before iteration 0, which only evaluates the start."""
    zero, far, before = np.float64(0), np.float64(np.inf), np.int64(-1)
    move = solver.init(objective, Move(Point.unevaluated(x), zero, np.True_))
    audit = Audit(NewtonStep.unknown(x), zero, before) if move.newton is None else None
    log = np.zeros((LOG_ROWS, 3)) if history else None
    return State(move, audit, before, np.int64(RUNNING), zero, -far, far, np.False_, log)


def advance(solver: Solver, objective: Objective, state: State, limits: Limits) -> State:
    """Iterate until the solve ends or ``limits.pause`` is reached."""
    return while_loop(
        lambda state: (state.status == RUNNING) & (state.n_iter < limits.pause),
        lambda state: _iterate(solver, objective, state, limits),
        state,
    )


def _iterate(solver: Solver, objective: Objective, old: State, limits: Limits) -> State:
    xp = namespace(old.move.point.x)
    move, n_iter = solver.step(objective, old.move), old.n_iter + 1
    finite = move.point.finite
    if old.audit is not None:  # such a solver may have no line search to keep it finite
        move = move._replace(point=select(finite | (n_iter == 0), move.point, old.move.point))
    value = objective.total(move.point)
    highest, lowest = xp.maximum(old.highest, value), xp.minimum(old.lowest, value)
    state = old._replace(move=move, n_iter=n_iter, highest=highest, lowest=lowest)
    if not objective.judged_at(move.point)[0].is_regular:
        before, after = (abs(objective.residual(p)).max() for p in (old.move.point, move.point))
        state = state._replace(confirmed=old.move.point.finite & (after < CONFIRMING * before))

    if old.audit is None:
        optimality, current = state.newton.optimality, np.True_
    else:
        last = ~finite | ~move.moved | (n_iter >= limits.max_iter)
        audit, optimality = _audited(objective, move.point, old.audit, n_iter, limits.tol, last)
        state, current = state._replace(audit=audit), audit.n_iter == n_iter
    newton = state.newton
    objective_scale, x = xp.maximum(state.highest - value, abs(value)), move.point.x
    levelled = newton.decrement < loosened(LEVELLED, x) * objective_scale
    undiminished = newton.distance > xp.maximum(0.3 * old.newton.distance, loosened(1e-5, x))

    # Steps that are short but not shrinking come from curvature that is about to vanish, as when
    # one wild row dominates it. Only a singular Hessian makes such steps out of rounding errors.
    singular = newton.pivot < loosened(SINGULAR, x)
    shrinking = (newton.distance <= 0.9 * old.newton.distance) | singular
    settled = (
        current & newton.certain & (optimality <= limits.tol) & (shrinking | (optimality == 0))
    )

    status = RUNNING
    for applies, outcome in (  # each overrides those before it
        (current & levelled & undiminished, DRIFTING),
        (~move.moved, Status.STALLED.value),
        (n_iter >= limits.max_iter, Status.MAX_ITER.value),
        (settled, Status.CONVERGED.value),
        (newton.pivot < limits.pivot, ILL_CONDITIONED),
        (~finite | ((old.audit is None) & xp.isnan(optimality)), Status.NON_FINITE.value),
    ):
        status = select(applies, outcome, status)

    if state.log is not None:
        row = np.arange(LOG_ROWS)[:, None] == (n_iter % LOG_ROWS)[None, None]
        entry = xp.stack([value, optimality, move.size * (n_iter > 0)])
        state = state._replace(log=xp.where(row, entry[None], state.log))
    return state._replace(status=xp.asarray(status, int), optimality=optimality)


def _audited(
    objective: Objective, point: Point, audit: Audit, n_iter: Array, tol: Array, last: Array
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
