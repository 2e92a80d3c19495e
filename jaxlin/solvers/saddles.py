"""Leaving a stationary point that is not a minimum."""

import numpy as np

from jaxlin.core.control import Array, cond, loosened, namespace, while_loop
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.newton_step import NewtonStep

NUDGE = 1e-2  # relative to each parameter
MAX_NUDGES = 3
PROBES = 3  # each is tried in both directions


def way_out(
    objective: Objective, point: Point, newton: NewtonStep, nudges: Array
) -> tuple[Array, Array]:
    """A nearby point, and whether to go on from it because ``point`` is no minimum.

    Where the curvature vanishes it cannot tell a minimum from an inflection, so values are tried.
    """
    xp, size, value = namespace(point.x), objective.magnitudes(point.x), objective.total(point)
    size = NUDGE * xp.where(size > 0, size, size.max() + (size.max() == 0))
    noise = xp.asarray(np.random.default_rng(0).normal(size=(MAX_NUDGES + 1, PROBES, len(size))))
    enough = value - loosened(1e-9, point.x) * abs(value) - newton.decrement

    def probe(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        k = state[2]
        x = objective.feasible(point.x + (1 - k % 2 * 2) * size * noise[nudges, k // 2])
        lower = cond(
            newton.indefinite,
            lambda: np.True_,
            lambda: objective.total(objective.evaluate(x)) < enough,
        )
        return x, lower, k + 1

    start = point.x, np.False_, np.int64(0)
    return while_loop(lambda state: ~state[1] & (state[2] < 2 * PROBES), probe, start)[:2]
