"""A second look each time the loop stops: is there no minimum, or is this a saddle?"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import Array, cond, loosened, select
from jaxlin.core.status import Status
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers import loop
from jaxlin.solvers.base import Solver
from jaxlin.solvers.cholesky import SINGULAR
from jaxlin.solvers.divergence import Drift
from jaxlin.solvers.newton_step import NewtonStep
from jaxlin.solvers.saddles import MAX_NUDGES, way_out

SLOW_NEWTON = 25  # iterations


class Stop(NamedTuple):
    """What matters in a state of the loop."""

    point: Point
    newton: NewtonStep
    status: Array
    n_iter: Array
    highest: Array

    @staticmethod
    def of(state: loop.State) -> "Stop":
        return Stop(state.move.point, state.newton, state.status, state.n_iter, state.highest)


class Review(NamedTuple):
    state: loop.State
    """It may be running again."""
    newton: NewtonStep
    """The step that explains its status."""
    drift: Drift
    nudges: Array

    @staticmethod
    def first(state: loop.State) -> "Review":
        drift = Drift.none(state.move.point.x)
        return Review(state, drift.step, drift, np.int64(0))


def reviewed(
    solver: Solver, objective: Objective, last: Review, stop: Stop, max_iter: Array
) -> Review:
    """``stop`` comes from ``last.state``. On the host, it has to be in NumPy."""
    state, (point, newton, status, n_iter, highest) = last.state, stop
    (inner, judged), drifting = objective.judged_at(point), status == loop.DRIFTING
    drift, diverges = cond(
        drifting,
        lambda: last.drift.examined(inner, judged, newton),
        lambda: (last.drift, last.drift.outlasted(judged.x, newton)),
    )
    status = select(drifting, np.int64(loop.RUNNING), status)
    status, newton = select(diverges, (np.int64(Status.NO_MINIMUM), drift.step), (status, newton))

    # These are the signs of a point at which the curvature may have vanished.
    suspect = newton.indefinite | (newton.pivot < loosened(SINGULAR, point.x))
    suspect |= (abs(point.value) < loosened(1e-30, point.x) * abs(highest)) | ~point.gradient.any()
    suspect |= (n_iter > SLOW_NEWTON) & (state.audit is None)
    escape, saddle = cond(
        suspect & (status == Status.CONVERGED),
        lambda: way_out(objective, point, newton, last.nudges),
        lambda: (point.x, np.False_),
    )
    again = saddle & (last.nudges < MAX_NUDGES) & (n_iter < max_iter)
    state = cond(
        again,
        lambda: loop.start(solver, objective, escape, history=False)._replace(
            n_iter=n_iter, log=state.log
        ),
        lambda: state._replace(status=select(saddle, np.int64(Status.STALLED), status)),
    )
    newton = newton._replace(indefinite=newton.indefinite | saddle)
    return Review(state, newton, drift, last.nudges + again)
