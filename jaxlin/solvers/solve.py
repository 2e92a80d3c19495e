"""A whole solve: running the loop in stretches, and what happens between them."""

import operator
import time
from typing import NamedTuple

import jax
import numpy as np

from jaxlin.core.arguments import count, number
from jaxlin.core.compiled import launch, to_host
from jaxlin.core.control import loosened, select, while_loop
from jaxlin.core.progress import Progress
from jaxlin.core.status import Status
from jaxlin.core.types import Array, Count, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers import loop
from jaxlin.solvers.base import Solver
from jaxlin.solvers.review import Review, Stop, reviewed
from jaxlin.status.verdict import Evidence, status_of, verdict
from jaxlin.steps.certificate import NewtonStep

FIRST_STRETCH = 16  # iterations; most Newton solves end within it
STRETCH_SECONDS = 0.2  # between chances to draw the progress bar and to notice Ctrl-C
RISE = 1e-3  # a smaller share of the objective is left to momentum and to minibatches
PREDICTABLE = 1e-6  # a gain below this share of the objective is subtracted, not evaluated


class Options(NamedTuple):
    """The options of one solve, with their defaults filled in."""

    tol: float
    max_iter: int
    history: bool = False
    progress: bool | None = None
    pivot: float = 0.0
    """A smaller Cholesky pivot ends the solve at once, for the caller to improve the columns."""

    @property
    def wants_iterations(self) -> bool:
        """Whether a direct method would not do, having no iterations to record or to stop at."""
        return self.history or not self.max_iter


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
    """Where one solve has ended, in the objective's own coordinates."""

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
        """This solution, marked as having a scale that has shrunk to nothing."""
        return self._replace(
            status=status_of(Evidence(diverges=True)), newton=NewtonStep.unknown(self.x)
        )

    def spread(self, entries: Array, size: int) -> Solution:
        """This solution for some ``entries`` of the parameters, with zeros for the others."""
        x, direction = np.zeros((2, size))
        x[entries], direction[entries] = self.x, self.newton.direction
        return self._replace(x=x, newton=self.newton._replace(direction=direction))

    def on_plateau(self) -> Solution:
        return self._replace(
            status=status_of(Evidence(certified=False)),
            newton=self.newton._replace(plateau=np.True_),
        )


class Ending(NamedTuple):
    """How a solve in a trace has ended."""

    evidence: Evidence
    n_iter: Count
    optimality: Scalar
    pivot: Scalar

    @property
    def status(self) -> Array:
        return verdict(self.evidence)

    @property
    def summary(self) -> tuple[Count, Count, Scalar]:
        return self.status, self.n_iter, self.optimality


def solve(solver: Solver, objective: Objective, x: Array, options: Options) -> Solution:
    """Minimise from ``x``. The caller silences NumPy's warnings of overflow in trial steps."""
    review = Review.first(
        loop.start(solver, objective, objective.feasible(x), history=options.history)
    )
    on_host = objective.on_host()  # a review evaluates it too seldom to repay another program
    with Progress(type(solver).__name__, options.progress) as progress:
        stretches = _Stretches(solver, objective, options, progress)
        while review.state.running:
            state = stretches.until_it_stops(review.state)
            stop = to_host(Stop.of(state)) if objective.traceable else Stop.of(state)
            review = review._replace(state=state, newton=stop.newton)
            if not stop.newton.pivot < options.pivot:
                review = reviewed(solver, on_host, review, stop)
    state, newton, history = review.state, review.newton, stretches.history()
    point, evidence = state.move.point, state.evidence
    if objective.traceable:
        point, evidence = to_host((point, evidence))
    if on_host.has_vanished(point):
        evidence, newton = evidence._replace(diverges=True), newton._replace(direction=point.x)
    status, n_iter, value = status_of(evidence), int(state.n_iter), float(objective.total(point))
    if status is Status.CONVERGED and solver.second_order:
        x, value = _after_last_step(on_host, point, newton)
        return Solution(x, value, status, n_iter, float(newton.optimality), history, newton)
    lowest = float(state.lowest)
    rose = value - lowest > RISE * (abs(lowest) + abs(value))
    return Solution(
        point.x, value, status, n_iter, float(state.optimality), history, newton, rose=rose
    )


class _Stretches:
    """Runs the loop a few iterations at a time, to show progress and to let Ctrl-C through."""

    def __init__(
        self, solver: Solver, objective: Objective, options: Options, progress: Progress
    ) -> None:
        self._solver, self._objective = solver, objective
        self._options, self._progress = options, progress
        self._done, self._length = -1, FIRST_STRETCH if objective.traceable else 1
        self._log: list[Array] = []

    def until_it_stops(self, state: loop.State) -> loop.State:
        while state.running and not state.drifting:
            state = self._advance(state)
        return state

    def _advance(self, state: loop.State) -> loop.State:
        options, began = self._options, time.monotonic()
        limits = loop.Limits(
            options.tol, options.max_iter, self._done + self._length, options.pivot
        )
        run = launch if self._objective.traceable else operator.call
        state = run(loop.advance, self._solver, self._objective, state, limits)
        rate = (int(state.n_iter) - self._done) / (time.monotonic() - began + 1e-9)
        self._length = int(min(max(STRETCH_SECONDS * rate, 1), loop.LOG_ROWS))
        first, self._done = self._done + 1, int(state.n_iter)
        if state.log is not None:
            self._log.append(
                np.asarray(state.log)[np.arange(first, self._done + 1) % loop.LOG_ROWS]
            )
        self._progress.update(self._done, float(state.optimality), options.tol)
        return state

    def history(self) -> History | None:
        return History(*np.concatenate(self._log).T) if self._log else None


def solve_in_trace(
    solver: Solver, objective: Objective, x: Array, tol: Scalar, max_iter: Count
) -> tuple[Array, Ending]:
    """:func:`solve` with no return to the host."""
    limits = loop.Limits(tol, max_iter, max_iter + 1, 0.0)

    def stretch(review: Review) -> Review:
        state = loop.advance(solver, objective, review.state, limits)
        return reviewed(solver, objective, review._replace(state=state), Stop.of(state))

    first = Review.first(loop.start(solver, objective, objective.feasible(x), history=False))
    state = while_loop(lambda review: review.state.running, stretch, first).state
    x = state.move.point.x
    ending = Ending(state.evidence, state.n_iter, state.optimality, state.newton.pivot)
    if solver.second_order:
        x = select(
            ending.status == Status.CONVERGED, objective.feasible(x + state.newton.direction), x
        )
    return x, ending


def _after_last_step(objective: Objective, point: Point, newton: NewtonStep) -> tuple[Array, float]:
    """The last Newton step is too short to need checking, and the model gives its gain."""
    x, value = objective.feasible(point.x + newton.direction), float(objective.total(point))
    if newton.decrement < PREDICTABLE * abs(value):
        return x, value - float(newton.decrement) / 2
    if newton.optimality > 0:  # the minimum is about zero, and the subtraction would cancel
        return x, float(objective.total(objective.evaluate(x)))
    return x, value
