"""Leaving a stationary point that is not a minimum."""

import numpy as np

from jaxlin.core.control import Array
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.cholesky import SINGULAR
from jaxlin.solvers.newton_step import NewtonStep

NUDGE = 1e-2  # relative to each parameter
PROBES = 3


def way_out(
    objective: Objective, point: Point, newton: NewtonStep, *, suspect: bool, seed: int
) -> Array | None:
    """A nearby point to go on from, or None if ``point`` appears to be a minimum.

    Where the curvature vanishes it cannot tell a minimum from an inflection, so values are tried.
    """
    if not (newton.indefinite or newton.pivot < SINGULAR or suspect):
        return None
    size = objective.magnitudes(point.x)
    size = NUDGE * np.where(size > 0, size, size.max() or 1.0)
    nudges = size[None] * np.random.default_rng(seed).normal(size=(PROBES, len(size)))
    if newton.indefinite:
        return objective.feasible(point.x + nudges[0])
    value = objective.total(point)
    for x in (objective.feasible(point.x + sign * nudge) for nudge in nudges for sign in (1, -1)):
        if objective.total(objective.evaluate(x)) < value - 1e-9 * abs(value) - newton.decrement:
            return x
    return None
