"""A whole solve: running the loop in stretches, and what happens between them."""

import time
from typing import NamedTuple

import numpy as np

from jaxlin.core.arguments import count, number
from jaxlin.core.compiled import launch, to_host
from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers import loop
from jaxlin.solvers.base import Solver
from jaxlin.solvers.divergence import Divergence
from jaxlin.solvers.newton_step import NewtonStep
from jaxlin.solvers.progress import Progress
from jaxlin.solvers.saddles import way_out

FIRST_STRETCH = 16  # iterations; most Newton solves end within it
STRETCH_SECONDS = 0.2  # between chances to draw the progress bar and to notice Ctrl-C
PREDICTABLE = 1e-6  # a gain below this share of the objective is subtracted, not evaluated
MAX_NUDGES = 3
SLOW_NEWTON = 25  # iterations


class Options(NamedTuple):
    tol: float
    max_iter: int
    history: bool = False
    progress: bool | None = None
    pivot: float = 0.0
    """A smaller Cholesky pivot raises :class:`IllConditioned`."""


class Request(NamedTuple):
    """The options as the user gave them."""

    tol: float | None
    max_iter: int | None
    history: bool
    progress: bool | None

    def options(self, solver: Solver) -> Options:
        tol, max_iter = self.tol, self.max_iter
        return Options(
            solver.default_tol if tol is None else number("tol", tol),
            solver.default_max_iter if max_iter is None else count("max_iter", max_iter),
            bool(self.history),
            self.progress,
        )


class History(NamedTuple):
    """One entry for the start, then one for each iteration."""

    objective: Array
    optimality: Array
    step: Array


class Solution(NamedTuple):
    x: Array
    objective: float
    status: Status
    n_iter: int
    optimality: float
    history: History | None
    newton: NewtonStep
    slopes: Array | None = None
    """For a loss with kinks, the slope that was chosen for each row."""

    def collapsed(self) -> "Solution":
        """For a scale that has shrunk to nothing. No step leads to that limit."""
        return self._replace(status=Status.NO_MINIMUM, newton=NewtonStep.unknown(self.x))


class IllConditioned(Exception):
    """The caller asked to hear of a nearly singular Hessian, to try better coordinates."""


def solve(solver: Solver, objective: Objective, x: Array, options: Options) -> Solution:
    """Minimise from ``x``. The caller silences NumPy's warnings of overflow in trial steps."""
    state = loop.start(solver, objective, objective.feasible(x), history=options.history)
    log: list[Array] = []
    divergence = Divergence()
    done, stretch, nudges = -1, FIRST_STRETCH if objective.traceable else 1, 0
    with Progress(type(solver).__name__, options.progress) as progress:
        while True:
            began = time.monotonic()
            limits = loop.Limits(options.tol, options.max_iter, done + stretch, options.pivot)
            state = _advance(solver, objective, state, limits)
            code, n_iter = int(state.status), int(state.n_iter)
            if state.log is not None:
                log.append(np.asarray(state.log)[np.arange(done + 1, n_iter + 1) % loop.LOG_ROWS])
            progress.update(n_iter, float(state.optimality), options.tol)
            if objective.traceable:
                affordable = STRETCH_SECONDS * (n_iter - done) / (time.monotonic() - began + 1e-9)
                stretch = int(min(max(affordable, 1), loop.LOG_ROWS))
            done = n_iter
            if code == loop.RUNNING:
                continue
            point, newton = to_host((state.move.point, state.newton))
            if code == loop.ILL_CONDITIONED:
                raise IllConditioned
            inner, judged = objective.judged_at(point)
            if code == loop.DRIFTING and not divergence.is_shown(inner, judged, newton):
                state = state._replace(status=np.int64(loop.RUNNING))
                continue
            if code == loop.DRIFTING or divergence.outlasted(judged.x, newton):
                code, newton = Status.NO_MINIMUM.value, divergence.step or newton
            if code == Status.CONVERGED.value:
                # These are the signs of a point at which the curvature may have vanished.
                vanished = abs(point.value) < 1e-30 * abs(float(state.highest))
                suspect = vanished or not point.gradient.any()
                suspect = suspect or (state.audit is None and n_iter > SLOW_NEWTON)
                escape = way_out(objective, point, newton, suspect=suspect, seed=nudges)
                if escape is not None and nudges < MAX_NUDGES and n_iter < options.max_iter:
                    nudges += 1
                    fresh = loop.start(solver, objective, escape, history=False)
                    state = fresh._replace(n_iter=np.int64(n_iter), log=state.log)
                    continue
                if escape is not None:
                    code, newton = Status.STALLED.value, newton._replace(indefinite=np.True_)
            break

    history = History(*np.concatenate(log).T) if options.history else None
    if code == Status.CONVERGED.value and state.audit is None:
        return converged_solution(objective, point, newton, n_iter)._replace(history=history)
    value, optimality = float(objective.total(point)), float(state.optimality)
    return Solution(point.x, value, Status(code), n_iter, optimality, history, newton)


def converged_solution(
    objective: Objective, point: Point, newton: NewtonStep, n_iter: int
) -> Solution:
    """Take the last Newton step. It is too short to need checking, and the model gives its gain."""
    x, value = objective.feasible(point.x + newton.direction), float(objective.total(point))
    if newton.decrement < PREDICTABLE * abs(value):
        value -= float(newton.decrement) / 2
    elif newton.optimality > 0:  # the minimum is about zero, and the subtraction would cancel
        value = float(objective.total(objective.evaluate(x)))
    return Solution(x, value, Status.CONVERGED, n_iter, float(newton.optimality), None, newton)


def _advance(
    solver: Solver, objective: Objective, state: loop.State, limits: loop.Limits
) -> loop.State:
    if objective.traceable:
        return launch(loop.advance, solver, objective, state, limits)
    return loop.advance(solver, objective, state, limits)
