"""Minimising a quadratic model plus a nonsmooth penalty: the subproblem of proximal Newton.

Two methods take turns. Accelerated proximal gradient finds which coefficients are zero, but is
slow to finish if the Hessian is ill conditioned. A Newton step among the others finishes at once
when the zeros are right, as they are from the start in the last outer iterations.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import TINY, Array, cond, select, while_loop
from jaxlin.models.penalties import L1
from jaxlin.objectives.base import Point
from jaxlin.solvers.cholesky import Solved
from jaxlin.solvers.curvature import Curvature
from jaxlin.solvers.momentum import momentum

MAX_ROUNDS = 50
BURST = 30  # gradient steps in the first round; each later round takes this many more
ENOUGH = 1e-3  # far from the minimum, a round that adds less than this share of the gain is last
SLACK = 1e-10  # by how much, relatively, the slope on a zero coefficient may exceed its strength


class _Iterate(NamedTuple):
    z: Array
    slope: Array
    """The gradient of the quadratic model at ``z``."""


def minimise_model(curvature: Curvature, point: Point, penalty: L1) -> Solved:
    """The step ``d`` that minimises ``gradient @ d + d @ H @ d / 2 + penalty(x + d)``."""
    start = _Iterate(point.x, point.gradient)

    def at(z: Array) -> _Iterate:
        return _Iterate(z, point.gradient + curvature.times(z - point.x))

    def change(old: _Iterate, new: _Iterate) -> Array:
        return (old.slope + new.slope) @ (new.z - old.z) / 2 + penalty.change(old.z, new.z)

    def face_step(old: _Iterate) -> tuple[_Iterate, Solved]:
        xp = curvature.xp
        lower, upper = penalty.face(old.z)
        free = lower < upper
        solved = curvature.solve(-penalty.residual(*old) * free, free)
        room = xp.where(solved.step > 0, upper, lower) - old.z
        reach = xp.where(solved.step == 0, np.inf, room / solved.step).min() * (1 + 1e-12)

        # Try to pass many kinks at once. Going only as far as the first one always gains.
        def shorten(state: tuple[_Iterate, Array]) -> tuple[_Iterate, Array]:
            size = xp.minimum(1.0, xp.maximum(state[1] / 4, reach))
            return at(xp.clip(old.z + size * solved.step, lower, upper)), size

        new, _ = while_loop(
            lambda s: (s[1] > 1) | ((s[1] > reach) & ~(change(old, s[0]) < 0)),
            shorten,
            (old, np.float64(4)),
        )
        settled = free | (abs(penalty.residual(*new)) <= SLACK * penalty.strength)
        return new, solved._replace(complete=solved.complete & (reach >= 1) & settled.all())

    def take_turns(state: tuple[_Iterate, Solved, Array, Array]) -> tuple:
        old, _, rounds, _ = state
        faced, solved = face_step(old)
        steps = BURST * (rounds + 1)
        new = cond(
            solved.complete, lambda: faced, lambda: _descend(curvature, penalty, faced, steps)
        )
        # On an indefinite model, a lower value need not lie downhill from the start.
        downhill = point.gradient @ (new.z - point.x) + penalty.change(point.x, new.z) < 0
        new = select(downhill | solved.complete, new, old)
        gain = -change(start, new)
        enough = (-change(old, new) < ENOUGH * gain) & (gain > 1e-9 * curvature.value)
        enough |= gain > 10 * curvature.value  # the model promises too much to be worth refining
        return new, solved, rounds + 1, solved.complete | solved.indefinite | enough | ~downhill

    blank = Solved(point.x, np.float64(1), np.False_, np.False_)
    end, solved, _, _ = while_loop(
        lambda state: ~state[3] & (state[2] < MAX_ROUNDS),
        take_turns,
        (start, blank, np.int64(0), np.False_),
    )
    stuck = ~solved.complete & (end.z == point.x).all()
    plain = penalty.prox(point.x - point.gradient / curvature.scale, 1 / curvature.scale)
    return solved._replace(step=select(stuck, plain, end.z) - point.x)


class _Descent(NamedTuple):
    current: _Iterate
    ahead: _Iterate
    lipschitz: Array
    age: Array
    remaining: Array


def _descend(curvature: Curvature, penalty: L1, start: _Iterate, steps: Array) -> _Iterate:
    """FISTA, diagonally scaled. Slopes are linear in the iterates, so a step costs one product."""
    xp, scale = curvature.xp, curvature.scale

    def iterate(state: _Descent) -> _Descent:
        current, ahead, lipschitz, age, remaining = state
        size = 1 / (lipschitz * scale)
        z = penalty.prox(ahead.z - size * ahead.slope, size)
        descent = z - ahead.z
        product = curvature.times(descent)
        bend = descent @ product / (descent**2 @ scale + TINY)
        new = _Iterate(z, ahead.slope + product)
        share, new_age = momentum(age, scale * descent, z - current.z)
        beyond = _Iterate(*(a + share * (a - b) for a, b in zip(new, current, strict=True)))
        return select(
            bend > lipschitz,
            _Descent(current, ahead, 1.2 * bend, age, remaining),
            _Descent(new, beyond, 0.95 * lipschitz, new_age, xp.where(bend > 0, remaining - 1, 0)),
        )

    initial = _Descent(start, start, np.float64(1), np.float64(0), steps)
    return while_loop(lambda state: state.remaining > 0, iterate, initial).current
