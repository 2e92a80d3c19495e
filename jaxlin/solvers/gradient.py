"""Gradient descent, and its proximal form. With the gradient of ``jax.grad``, each iteration is

    x = x - t * gradient(x)                 or, with a nonsmooth penalty,
    x = prox(x - t * gradient(x), t)

Acceleration takes the same step from ``x + velocity``, a little further along the last move.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxlin.core.arguments import setting
from jaxlin.core.control import namespace, select
from jaxlin.core.record import static
from jaxlin.core.types import Array, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.base import Move, Solver
from jaxlin.steps.fista import momentum
from jaxlin.steps.gradient_step import polyak_step_size, proximal_gradient_step
from jaxlin.steps.line_search import Found, line_search

# Each search starts a little above the last step size, so that the size can recover.
GROWTH = 1.1


class _Momentum(NamedTuple):
    """What Nesterov's method remembers."""

    velocity: Array
    age: Scalar
    """The iterations since it was last restarted."""


class GradientDescent(Solver):
    """``x <- x - t * g``, in the user's own coordinates.

    Args:
        step_size: a fixed ``t``. By default it is found by backtracking.
        accelerated: take each step from a point extrapolated by Nesterov's momentum, which
            restarts whenever it points uphill.
        precondition: step in centred and scaled columns. The answer is the same, and it comes far
            sooner when the columns differ in units. It has no effect in ``minimize``.
    """

    step_size: float | None = None
    accelerated: bool = static(default=False)
    precondition: bool = static(default=False)

    def __post_init__(self) -> None:
        if self.step_size is not None:
            self.__dict__["step_size"] = setting("step_size", self.step_size, positive=True)

    @property
    def user_units(self) -> bool:
        return not self.precondition

    def init(self, objective: Objective, x: Array) -> tuple[Array, Any]:
        return x, _Momentum(namespace(x).zeros_like(x), np.float64(1)) if self.accelerated else ()

    def step(self, objective: Objective, last: Move) -> Move:
        if not self.accelerated:
            return Move(*self._descend(objective, last.point, last.size))
        ahead = objective.evaluate(objective.feasible(last.point.x + last.memory.velocity))
        ahead, age = select(ahead.finite, (ahead, last.memory.age), (last.point, np.float64(0)))
        point, size, moved = self._descend(objective, ahead, last.size)
        move = point.x - last.point.x
        share, age = momentum(age, point.x - ahead.x, move)
        return Move(point, size, moved, _Momentum(share * move, age))

    def _descend(self, objective: Objective, start: Point, last_size: Scalar) -> Found:
        def trial(t: Scalar) -> Array:
            return proximal_gradient_step(objective, start, t)

        xp = namespace(start.x)
        if self.step_size is not None:
            t = xp.asarray(self.step_size, start.x.dtype)
            point = objective.evaluate(trial(t))
            return Found(point, t, (point.x != start.x).any())
        t = xp.where(last_size > 0, GROWTH * last_size, polyak_step_size(start))
        return line_search(objective, start, trial, t, sufficient=0.5)


class ProximalGradient(GradientDescent):
    """``x <- prox(x - t * g, t)``, which gives exact zeros.

    This is FISTA with restarts (Beck and Teboulle, 2009; O'Donoghue and Candes, 2015), or ISTA
    if ``accelerated`` is false. It has the options of :class:`GradientDescent`.
    """

    accelerated: bool = static(default=True)

    proximal: ClassVar[bool] = True
