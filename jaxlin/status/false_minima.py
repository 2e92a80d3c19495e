"""Leaving a point that the Newton step takes for a minimum, but that is not one.

That step trusts the curvature at the point. It is too short where the curvature is huge and about
to fall, as next to the cusp of ``abs(r)**1.5``. It says nothing where the curvature vanishes, as at
an inflection or on a plateau. So the objective itself is tried at a few points nearby.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import loosened, namespace, select, tiny, while_loop
from jaxlin.core.types import Array, Count, Flag, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.steps.certificate import NewtonStep
from jaxlin.steps.curvature import curvature_at
from jaxlin.steps.gradient_step import proximal_gradient_step

LOWER = 1e-9  # a relative fall in the objective that shows that a point was not a minimum
NUDGE = 1e-2  # relative to each parameter
MAX_NUDGES = 3
RANDOM_PROBES = 3  # each is tried in both directions
FLAT = 1e-7  # a smaller relative rise does not show that the objective curves upwards
REACHES = 1e-5 * 3.0 ** np.arange(36)  # of a walk, relative to the parameters


class Exit(NamedTuple):
    """What the probes round a point have shown."""

    x: Array
    """Where to go on from, if anywhere is lower."""
    lower: Flag
    higher: Flag
    """Whether the objective rises as it would round a minimum."""


def down_the_gradient(
    objective: Objective, point: Point, newton: NewtonStep, nudges: Count
) -> Exit:
    """Try the gradient step that would gain a little more than counts, if the slope held.

    Its length owes nothing to the curvature, and at a true minimum it overshoots.
    """
    value, residual = objective.total(point), objective.residual(point)
    wanted = loosened(LOWER, point.x) * abs(value)
    size = 4 * wanted / (residual @ residual + tiny(point.x))
    trial = objective.evaluate(proximal_gradient_step(objective, point, size))
    move = trial.x - point.x
    still_falling = trial.gradient @ move + objective.nonsmooth_change(point.x, trial.x) < 0
    resolved = abs(move).max() > loosened(1e-13, move) * abs(point.x).max()
    change = objective.total(trial) - value
    lower = (change < -_margin(value, newton)) & still_falling & resolved
    # At zero, all rows whose y is 0 are on their cusps at once, and can block this one direction.
    # The slope is then real but the rise slight, and a solve from beside zero finds the way.
    at_zero = abs(point.x).max() < loosened(1e-9, move) * abs(move).max()
    blocked = at_zero & (nudges == 0) & (abs(change) < 100 * wanted)
    return Exit(trial.x, lower | blocked, np.True_)


def past_the_step(objective: Objective, point: Point, newton: NewtonStep) -> Exit:
    """Try further along the Newton step, which is how an inflection is approached.

    The point is ``higher`` only if the objective rises there about as its curvature predicts.
    """
    xp, value = namespace(point.x), objective.total(point)
    length = abs(newton.direction / _sizes(objective, point.x)).max()
    multiple = xp.sqrt(20 * loosened(FLAT, point.x) * abs(value) / abs(newton.decrement))
    multiple = xp.minimum(xp.fmax(multiple, loosened(1e-6, point.x) / length), NUDGE / length)
    multiple = xp.where(length > 0, xp.maximum(multiple, 8.0), 0.0)
    x = objective.feasible(point.x + multiple * newton.direction)
    rise = objective.total(objective.evaluate(x)) - value
    predicted = newton.decrement * multiple * (multiple / 2 - 1)
    return Exit(x, rise < -_margin(value, newton), (rise > predicted / 3) & (rise < 3 * predicted))


def all_round(objective: Objective, point: Point, newton: NewtonStep, nudges: Count) -> Exit:
    """Walk outwards in several directions, in each until the objective rises or falls.

    They are random, and unless the objective is convex, that of its weakest curvature too. If the
    objective does neither in any of them, the point is on a plateau.
    """
    xp, sizes, value = namespace(point.x), _sizes(objective, point.x), objective.total(point)
    noise = np.random.default_rng(0).normal(size=(MAX_NUDGES + 1, RANDOM_PROBES, len(sizes)))
    lines = sizes[None] * xp.asarray(noise, sizes.dtype)[nudges]
    reaches = xp.asarray([NUDGE], sizes.dtype)
    if not objective.is_convex:
        free = None if objective.nonsmooth is None else (point.x != 0) | (point.gradient == 0)
        inverse = objective.solving(_weakest, point, lines[0] / sizes**2, free)
        weakest = xp.nan_to_num(inverse / abs(inverse / sizes).max(), posinf=0, neginf=0)
        lines, reaches = xp.concatenate([weakest[None], lines]), xp.asarray(REACHES, sizes.dtype)
    lines = objective.active(xp.concatenate([lines, -lines]))

    def probe(state: tuple[Exit, Array, Array]) -> tuple[Exit, Array, Array]:
        found, line, k = state
        x = objective.feasible(point.x + reaches[k] * lines[line])
        rise = objective.total(objective.evaluate(x)) - value
        higher = ~(rise <= loosened(FLAT, x) * abs(value))
        ends = higher | (k + 1 == len(reaches))
        found = Exit(x, rise < -_margin(value, newton), found.higher | (higher & ~xp.isnan(rise)))
        return found, *select(ends, (line + 1, 0 * k), (line, k + 1))

    start = Exit(point.x, np.False_, np.False_), np.int64(0), np.int64(0)
    return while_loop(lambda state: ~state[0].lower & (state[1] < len(lines)), probe, start)[0]


def _margin(value: Scalar, newton: NewtonStep) -> Scalar:
    """The least fall that the last Newton step does not account for."""
    return (
        loosened(LOWER, newton.direction) * abs(value) + abs(newton.decrement) + newton.negligible
    )


def _weakest(objective: Objective, point: Point, v: Array, free: Array) -> Array:
    return curvature_at(objective, point).weakest(v, free)


def _sizes(objective: Objective, x: Array) -> Array:
    sizes = objective.magnitudes(x)
    # Coefficients that are only rounding errors beside the intercept count as zero.
    sizes = select(sizes.max() > loosened(1e-9, x) * abs(x).max(), sizes, 0 * sizes)
    fallback = select(sizes.any(), sizes.max(), np.float64(1))
    return namespace(x).where(sizes > 0, sizes, fallback)


def nudged(objective: Objective, point: Point, nudges: Count) -> Array:
    """A random point nearby, from which to leave a saddle that no probe found the way out of."""
    noise = np.random.default_rng(1).normal(size=(MAX_NUDGES + 1, len(point.x)))
    move = NUDGE * _sizes(objective, point.x) * namespace(point.x).asarray(noise)[nudges]
    return objective.feasible(point.x + objective.active(move))
