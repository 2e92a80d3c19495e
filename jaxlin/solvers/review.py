"""A second look each time the loop stops: is there no minimum, or is this point not one?"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.core.control import Array, cond, loosened, select
from jaxlin.core.status import Status
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers import false_minima, loop
from jaxlin.solvers.base import Solver
from jaxlin.solvers.divergence import Drift, runaways
from jaxlin.solvers.false_minima import MAX_NUDGES, Exit
from jaxlin.steps.cholesky import SINGULAR
from jaxlin.steps.newton_step import NewtonStep

SLOW_NEWTON = 25  # iterations
LONG_STEP = 1e-4  # relative to the parameters
SOFT = 1e-5  # with less of the greatest curvature, a direction may be passing an inflection


class Stop(NamedTuple):
    """What matters in a state of the loop."""

    point: Point
    newton: NewtonStep
    status: Array
    n_iter: Array
    highest: Array
    confirmed: Array

    @staticmethod
    def of(state: loop.State) -> Stop:
        numbers = state.status, state.n_iter, state.highest, state.confirmed
        return Stop(state.move.point, state.newton, *numbers)


class Review(NamedTuple):
    state: loop.State
    """It may be running again."""
    newton: NewtonStep
    """The step that explains its status."""
    drift: Drift
    nudges: Array

    @staticmethod
    def first(state: loop.State) -> Review:
        drift = Drift.none(state.move.point.x)
        return Review(state, drift.step, drift, np.int64(0))


def reviewed(
    solver: Solver, objective: Objective, last: Review, stop: Stop, max_iter: Array
) -> Review:
    """``stop`` comes from ``last.state``. On the host, it has to be in NumPy."""
    state, (point, newton, status, n_iter, *_) = last.state, stop
    (inner, judged), drifting = objective.judged_at(point), status == loop.DRIFTING
    # A parameter may have leapt so far along a tail that what is left to gain is below rounding.
    faded = (status == Status.CONVERGED) & (newton.distance > loosened(LONG_STEP, point.x))
    faded &= (newton.pivot >= loosened(SINGULAR, point.x)) & (not inner.is_convex)
    drift, diverges = cond(
        drifting | faded,
        lambda: last.drift.examined(inner, judged, newton),
        lambda: (last.drift, last.drift.outlasted(judged.x, newton)),
    )
    status = select(drifting, np.int64(loop.RUNNING), status)
    status, newton = select(diverges, (np.int64(Status.NO_MINIMUM), drift.step), (status, newton))

    if (marked := inner.may_have_run_off(judged)) is not None:
        ended = (status != loop.RUNNING) & (status != Status.NO_MINIMUM) & (n_iter > 0)
        x, away = cond(
            ended, lambda: runaways(inner, judged, marked), lambda: (judged.x, 0 * judged.x)
        )
        x = objective.from_judged(x)
        point = cond(away.any(), lambda: objective.evaluate(x), lambda: point)
        state = state._replace(move=state.move._replace(point=point))
        limit = np.int64(Status.NO_MINIMUM), newton._replace(direction=away)
        status, newton = select(away.any(), limit, (status, newton))

    converged = status == Status.CONVERGED
    found = cond(
        converged,
        lambda: _probed(inner, stop._replace(point=judged), last.nudges, state.audit is None),
        lambda: Exit(judged.x, np.False_, np.True_),
    )
    # Beside the valley of (x * y)**2 the Hessian is indefinite, yet every nudge leads back to zero.
    is_valley = (last.nudges == MAX_NUDGES) & (abs(point.value) <= newton.negligible)
    saddle = converged & newton.indefinite & ~found.lower & ~is_valley
    plateau = ~found.lower & ~found.higher
    again = (found.lower | (saddle & (last.nudges < MAX_NUDGES))) & (n_iter < max_iter)
    status = select(found.lower, np.int64(Status.MAX_ITER), status)
    status = select(saddle | plateau, np.int64(Status.STALLED), status)

    def restarted() -> loop.State:
        x = select(saddle, false_minima.nudged(inner, judged, last.nudges), found.x)
        fresh = loop.start(solver, objective, objective.from_judged(x), history=False)
        return fresh._replace(n_iter=n_iter, log=state.log)

    state = cond(again, restarted, lambda: state._replace(status=status))
    newton = newton._replace(plateau=plateau)
    return Review(state, newton, drift, last.nudges + (again & (saddle | (last.nudges == 0))))


def _probed(objective: Objective, stop: Stop, nudges: Array, is_newton: bool) -> Exit:
    """Make those probes that the way in which the solve has ended calls for."""
    point, newton = stop.point, stop.newton
    found, suspect = Exit(point.x, np.False_, np.True_), _may_lack_curvature(stop, is_newton)

    def unless_found(wanted: Array, probe: Callable[..., Exit], *more: Array) -> Exit:
        return cond(
            wanted & ~found.lower, lambda: probe(objective, point, newton, *more), lambda: found
        )

    if not objective.is_regular:
        found = unless_found(~stop.confirmed, false_minima.down_the_gradient, nudges)
    if not objective.is_convex:
        found = unless_found(np.True_, false_minima.past_the_step)
        suspect |= ~found.higher | (newton.softness < loosened(SOFT, point.x))
        # A step sees no curvature where the slope is exactly zero, if it is matrix-free or a bound
        # holds the parameter there.
        suspect |= newton.pivot == np.inf
        if objective.nonsmooth is not None:
            suspect |= objective.active(1.0 * (point.gradient == 0)).any()
    found = unless_found(suspect, false_minima.all_round, nudges)
    return found._replace(higher=found.higher | objective.is_convex)


def _may_lack_curvature(stop: Stop, is_newton: bool) -> Array:
    point, newton = stop.point, stop.newton
    singular = newton.indefinite | (newton.pivot < loosened(SINGULAR, point.x))
    vanished = abs(point.value) < loosened(1e-30, point.x) * abs(stop.highest)
    slow = is_newton & (stop.n_iter > SLOW_NEWTON)
    return singular | vanished | slow | ~point.gradient.any()
