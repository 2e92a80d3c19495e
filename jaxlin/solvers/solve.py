"""A whole solve: running the loop in stretches, and what happens between them."""

import time
from typing import NamedTuple

import jax
import numpy as np

from jaxlin.core.arguments import count, number
from jaxlin.core.compiled import launch, to_host
from jaxlin.core.control import Array, loosened, select, while_loop
from jaxlin.core.progress import Progress
from jaxlin.core.status import Status
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers import loop
from jaxlin.solvers.base import Solver
from jaxlin.solvers.review import Review, Stop, reviewed
from jaxlin.steps.newton_step import NewtonStep

FIRST_STRETCH = 16  # iterations; most Newton solves end within it
STRETCH_SECONDS = 0.2  # between chances to draw the progress bar and to notice Ctrl-C
RISE = 1e-3  # a smaller share of the objective is left to momentum and to minibatches
PREDICTABLE = 1e-6  # a gain below this share of the objective is subtracted, not evaluated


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
            solver.iteration_limit if max_iter is None else count("max_iter", max_iter),
            bool(self.history),
            self.progress,
        )

    def in_trace(self, solver: Solver) -> tuple[float, int]:
        """``tol`` and ``max_iter``, with a default that suits the caller's precision."""
        tol, max_iter, *_ = self.options(solver)
        precision = np.zeros(0, jax.dtypes.canonicalize_dtype(float))
        return loosened(tol, precision) if self.tol is None else tol, max_iter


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
    rose: bool = False
    """Whether it ended clearly above a value that it had reached."""

    def collapsed(self) -> Solution:
        """For a scale that has shrunk to nothing. No step leads to that limit."""
        return self._replace(status=Status.NO_MINIMUM, newton=NewtonStep.unknown(self.x))

    def on_plateau(self) -> Solution:
        return self._replace(status=Status.STALLED, newton=self.newton._replace(plateau=np.True_))


class Ending(NamedTuple):
    status: Array
    n_iter: Array
    optimality: Array
    pivot: Array


class IllConditioned(Exception):
    """The caller asked to hear of a nearly singular Hessian, to try better coordinates."""


def solve(solver: Solver, objective: Objective, x: Array, options: Options) -> Solution:
    """Minimise from ``x``. The caller silences NumPy's warnings of overflow in trial steps."""
    state = loop.start(solver, objective, objective.feasible(x), history=options.history)
    log: list[Array] = []
    review, done, stretch = Review.first(state), -1, FIRST_STRETCH if objective.traceable else 1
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
            if code == loop.ILL_CONDITIONED:
                raise IllConditioned
            stop = to_host(Stop.of(state))
            review = reviewed(
                solver, objective, review._replace(state=state), stop, options.max_iter
            )
            state, point, newton = review.state, to_host(review.state.move.point), review.newton
            if (code := int(state.status)) != loop.RUNNING:
                break

    history = History(*np.concatenate(log).T) if options.history else None
    if objective.has_vanished(point):
        code, newton = Status.NO_MINIMUM.value, newton._replace(direction=point.x)
    if code == Status.CONVERGED.value and state.audit is None:
        return converged_solution(objective, point, newton, n_iter)._replace(history=history)
    value, optimality = float(objective.total(point)), float(state.optimality)
    lowest = float(state.lowest)
    rose = value - lowest > RISE * (abs(lowest) + abs(value))
    return Solution(point.x, value, Status(code), n_iter, optimality, history, newton, rose=rose)


def solve_in_trace(
    solver: Solver, objective: Objective, x: Array, tol: Array, max_iter: Array
) -> tuple[Array, Ending]:
    """:func:`solve` with no return to the host."""
    limits = loop.Limits(tol, max_iter, max_iter + 1, 0.0)

    def stretch(review: Review) -> Review:
        state = loop.advance(solver, objective, review.state, limits)
        return reviewed(solver, objective, review._replace(state=state), Stop.of(state), max_iter)

    first = Review.first(loop.start(solver, objective, objective.feasible(x), history=False))
    state = while_loop(lambda review: review.state.status == loop.RUNNING, stretch, first).state
    x, last = state.move.point.x, (state.status == Status.CONVERGED) & (state.audit is None)
    x = select(last, objective.feasible(x + state.newton.direction), x)
    return x, Ending(state.status, state.n_iter, state.optimality, state.newton.pivot)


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
