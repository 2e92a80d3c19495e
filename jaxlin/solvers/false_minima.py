"""Leaving a point that the Newton step takes for a minimum, but that is not one.

That step trusts the curvature at the point. It is too short where the curvature is huge and about
to fall, as next to the cusp of ``abs(r)**1.5``. It says nothing where the curvature vanishes, as at
an inflection or on a plateau. So the objective itself is tried at a few points nearby.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.core.control import Array, loosened, namespace, select, tiny, while_loop
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.curvature import curvature_at
from jaxlin.solvers.newton_step import NewtonStep

LOWER = 1e-9  # a relative fall in the objective that shows that a point was not a minimum
NUDGE = 1e-2  # relative to each parameter
MAX_NUDGES = 3
RANDOM_PROBES = 3  # each is tried in both directions
REACHES = NUDGE, 0.1, 1.0, 10.0  # of the probes along the weakest curvature
FLAT = 1e-7  # a nudge that raises the objective by a smaller share has met almost no curvature


class Exit(NamedTuple):
    """What the probes round a point have shown."""

    x: Array
    """Where to go on from, if anywhere is lower."""
    lower: Array
    higher: Array
    """Whether the objective rises anywhere. If it does neither, the point is on a plateau."""


def down_the_gradient(
    objective: Objective, point: Point, newton: NewtonStep, nudges: Array
) -> Exit:
    """Try the gradient step that would gain a little more than counts, if the slope held.

    Its length owes nothing to the curvature, and at a true minimum it overshoots.
    """
    xp, value, residual = namespace(point.x), objective.total(point), objective.residual(point)
    wanted = loosened(LOWER, point.x) * abs(value)
    size = 4 * wanted / (residual @ residual + tiny(point.x))
    trial = objective.evaluate(objective.descended(point, size))
    move = trial.x - point.x
    still_falling = trial.gradient @ move + objective.kink_change(point.x, trial.x) < 0
    resolved = abs(move).max() > loosened(1e-13, move) * abs(point.x).max()
    change = objective.total(trial) - value
    lower = (change < -wanted - xp.fmax(newton.decrement, 0)) & still_falling & resolved
    # At zero, all rows whose y is 0 are on their cusps at once, and can block this one direction.
    # The slope is then real but the rise slight, and a solve from beside zero finds the way.
    at_zero = abs(point.x).max() < loosened(1e-9, move) * abs(move).max()
    blocked = at_zero & (nudges == 0) & (abs(change) < 100 * wanted)
    return Exit(trial.x, lower | blocked, np.True_)


def past_the_step(objective: Objective, point: Point, newton: NewtonStep) -> Exit:
    """Try further along the Newton step, which is how an inflection is approached."""
    move = NUDGE * _stretched(newton.direction, _sizes(objective, point.x))
    return _first_lower(objective, point, newton, lambda _: move, 1)


def all_round(objective: Objective, point: Point, newton: NewtonStep, nudges: Array) -> Exit:
    """Try at random, and unless the objective is convex, along its weakest curvature too."""
    xp, sizes = namespace(point.x), _sizes(objective, point.x)
    noise = np.random.default_rng(0).normal(size=(MAX_NUDGES + 1, RANDOM_PROBES, len(sizes)))
    moves = NUDGE * sizes[None] * xp.asarray(noise)[nudges]
    if not objective.is_convex:
        free = None if objective.nonsmooth is None else point.x != 0
        inverse = objective.solving(_inverse_hessian_times, point, moves[0] / sizes**2, free)
        weakest = _stretched(inverse, sizes)
        moves = xp.concatenate([moves, xp.outer(np.array(REACHES), weakest), point.x[None]])
    moves = xp.stack([moves, -moves], axis=1).reshape(-1, len(sizes))
    return _first_lower(objective, point, newton, lambda k: moves[k], len(moves))


def _inverse_hessian_times(objective: Objective, point: Point, v: Array, free: Array) -> Array:
    return curvature_at(objective, point).solve(v, free).step


def _sizes(objective: Objective, x: Array) -> Array:
    sizes = objective.magnitudes(x)
    fallback = select(sizes.any(), sizes.max(), np.float64(1))
    return namespace(x).where(sizes > 0, sizes, fallback)


def _stretched(direction: Array, sizes: Array) -> Array:
    """The multiple of ``direction`` that changes some parameter by its whole size."""
    xp = namespace(direction)
    return xp.nan_to_num(direction / abs(direction / sizes).max(), posinf=0, neginf=0)


def _first_lower(
    objective: Objective,
    point: Point,
    newton: NewtonStep,
    move: Callable[[Array], Array],
    count: int,
) -> Exit:
    value = objective.total(point)
    floor = value - loosened(LOWER, point.x) * abs(value) - abs(newton.decrement)
    ceiling = value + loosened(FLAT, point.x) * abs(value)

    def probe(state: tuple[Exit, Array]) -> tuple[Exit, Array]:
        found, k = state
        x = objective.feasible(point.x + move(k))
        trial = objective.total(objective.evaluate(x))
        return Exit(x, trial < floor, found.higher | ~(trial <= ceiling)), k + 1

    start = Exit(point.x, np.False_, np.False_), np.int64(0)
    return while_loop(lambda state: ~state[0].lower & (state[1] < count), probe, start)[0]


def nudged(objective: Objective, point: Point, nudges: Array) -> Array:
    """A random point nearby, from which to leave a saddle that no probe found the way out of."""
    noise = np.random.default_rng(1).normal(size=(MAX_NUDGES + 1, len(point.x)))
    move = NUDGE * _sizes(objective, point.x) * namespace(point.x).asarray(noise)[nudges]
    return objective.feasible(point.x + move)
