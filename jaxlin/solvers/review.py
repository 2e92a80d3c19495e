"""A second look each time the loop stops: is there no minimum, or is this point not one?"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.core.control import cond, loosened, select
from jaxlin.core.types import Count, Flag, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers import loop
from jaxlin.solvers.base import Solver
from jaxlin.status import false_minima
from jaxlin.status.divergence import Drift, runaways
from jaxlin.status.false_minima import MAX_NUDGES, Exit
from jaxlin.status.verdict import Evidence
from jaxlin.steps.certificate import NewtonStep
from jaxlin.steps.cholesky import SINGULAR

SLOW_NEWTON = 25  # iterations
LONG_STEP = 1e-4  # relative to the parameters
SOFT = 1e-5  # with less of the greatest curvature, a direction may be passing an inflection


class Stop(NamedTuple):
    """What a review needs of the loop's state."""

    point: Point
    newton: NewtonStep
    evidence: Evidence
    running: Flag
    n_iter: Count
    highest: Scalar
    confirmed: Flag

    @staticmethod
    def of(state: loop.State) -> Stop:
        numbers = state.running, state.n_iter, state.highest, state.confirmed
        return Stop(state.move.point, state.newton, state.evidence, *numbers)


class Review(NamedTuple):
    """The loop's state after a review, and what is remembered for the next one."""

    state: loop.State
    """It may be running again."""
    newton: NewtonStep
    """The step that explains its status."""
    drift: Drift
    nudges: Count
    """How often the solve has been restarted from a point nearby."""

    @staticmethod
    def first(state: loop.State) -> Review:
        drift = Drift.none(state.move.point.x)
        return Review(state, drift.step, drift, np.int64(0))


def reviewed(solver: Solver, objective: Objective, last: Review, stop: Stop) -> Review:
    """``stop`` comes from ``last.state``. On the host, it has to be in NumPy."""
    drift, diverges, point, newton = _looking_outwards(objective, last.drift, stop)
    evidence, state = stop.evidence._replace(diverges=diverges), last.state

    inner, judged = objective.judged_at(stop.point)
    converged = evidence.certified & evidence.finite & ~diverges
    found = cond(
        converged,
        lambda: _probed(inner, stop._replace(point=judged), last.nudges, solver.second_order),
        lambda: Exit(judged.x, np.False_, np.True_),
    )
    # Beside the valley of (x * y)**2 the Hessian is indefinite, yet every nudge leads back to zero.
    is_valley = (last.nudges == MAX_NUDGES) & (abs(point.value) <= newton.negligible)
    saddle = converged & newton.indefinite & ~found.lower & ~is_valley
    plateau = ~found.lower & ~found.higher
    stuck = saddle | plateau
    evidence = evidence._replace(
        certified=evidence.certified & ~found.lower & ~stuck, exhausted=evidence.exhausted & ~stuck
    )

    def restarted() -> loop.State:
        x = select(saddle, false_minima.nudged(inner, judged, last.nudges), found.x)
        fresh = loop.start(solver, objective, objective.from_judged(x), history=False)
        return fresh._replace(n_iter=stop.n_iter, log=state.log)

    def resumed() -> loop.State:
        move, running = state.move._replace(point=point), stop.running & ~diverges
        return state._replace(move=move, running=running, drifting=np.False_, evidence=evidence)

    again = (found.lower | (saddle & (last.nudges < MAX_NUDGES))) & ~stop.evidence.exhausted
    nudges = select(again & (saddle | (last.nudges == 0)), last.nudges + 1, last.nudges)
    return Review(cond(again, restarted, resumed), newton._replace(plateau=plateau), drift, nudges)


def _looking_outwards(
    objective: Objective, drift: Drift, stop: Stop
) -> tuple[Drift, Flag, Point, NewtonStep]:
    """The drift so far, whether there is no minimum, and the point and the step to report."""
    point, newton = stop.point, stop.newton
    inner, judged = objective.judged_at(point)
    new_drift, diverges = cond(
        stop.running | _may_have_faded(inner, stop),
        lambda: drift.examined(inner, judged, newton),
        lambda: (drift, drift.outlasted(judged.x, newton)),
    )
    newton = select(diverges, new_drift.step, newton)
    if (marked := inner.may_have_run_off(judged)) is not None:
        ended = ~stop.running & ~diverges & (stop.n_iter > 0)
        x, away = cond(
            ended, lambda: runaways(inner, judged, marked), lambda: (judged.x, 0 * judged.x)
        )
        point = cond(
            away.any(), lambda: objective.evaluate(objective.from_judged(x)), lambda: stop.point
        )
        newton = select(away.any(), newton._replace(direction=away), newton)
        diverges |= away.any()
    return new_drift, diverges, point, newton


def _may_have_faded(objective: Objective, stop: Stop) -> Flag:
    """Whether a parameter may have leapt so far along a tail that only rounding is left."""
    if objective.is_convex:
        return np.False_
    newton, x = stop.newton, stop.point.x
    is_long = (newton.distance > loosened(LONG_STEP, x)) & (newton.pivot >= loosened(SINGULAR, x))
    return stop.evidence.certified & stop.evidence.finite & is_long


def _probed(objective: Objective, stop: Stop, nudges: Count, is_newton: bool) -> Exit:
    """Make those probes that the way in which the solve has ended calls for."""
    point, newton = stop.point, stop.newton
    found, suspect = Exit(point.x, np.False_, np.True_), _may_lack_curvature(stop, is_newton)

    def unless_found(wanted: Flag, probe: Callable[..., Exit], *more: Count) -> Exit:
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


def _may_lack_curvature(stop: Stop, is_newton: bool) -> Flag:
    point, newton = stop.point, stop.newton
    singular = newton.indefinite | (newton.pivot < loosened(SINGULAR, point.x))
    vanished = abs(point.value) < loosened(1e-30, point.x) * abs(stop.highest)
    slow = is_newton & (stop.n_iter > SLOW_NEWTON)
    return singular | vanished | slow | ~point.gradient.any()
