"""Recognising an objective that keeps falling as the parameters grow without bound.

The sign is that Newton's method promises less and less while its steps do not shrink. A minimum
that is merely far away looks the same for a time, so the objective is probed further out.
"""

import numpy as np

from jaxlin.core.control import EPSILON, Array
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.loop import LEVELLED
from jaxlin.solvers.newton_step import NewtonStep

# In Newton steps. It takes an exponential tail down by e**-20, yet the small errors in the step's
# other components, which grow with it, stay negligible.
PROBE = 20
GROWING = 1e-2  # the share of the largest entry of a step that marks a parameter as diverging
LOST_CURVATURE = 1e-9  # a Cholesky pivot


class Divergence:
    """Collects the evidence from the points at which the loop found the solver drifting."""

    def __init__(self) -> None:
        self._first: tuple[Array, NewtonStep] | None = None
        self.step: NewtonStep | None = None
        """The latest step that drifted, which shows the way to infinity."""

    def is_shown(self, objective: Objective, point: Point, newton: NewtonStep) -> bool:
        x, direction, value = point.x, newton.direction, objective.total(point)
        growing = direction * (abs(direction) > GROWING * abs(direction).max())
        if objective.resists(growing):
            return False  # however weak, a penalty wins in the end
        if newton.decrement >= LEVELLED * abs(value):
            self.step = newton._replace(direction=x)
            unbounded = np.allclose(objective.feasible(2000 * x), 2000 * x, atol=0)
            return unbounded and _vanishes(objective, x, value)
        if self._first is None:
            self._first = x, newton
        self.step = newton
        if self.outlasted(x, newton):
            return True
        far = objective.evaluate(objective.feasible(x + PROBE * direction))
        slope = far.gradient @ direction + objective.kink_change(far.x, far.x + direction)
        level = abs(slope) <= 1e-3 * newton.decrement
        return bool(level and objective.total(far) - value <= 1e-12 * abs(value))

    def outlasted(self, x: Array, last: NewtonStep) -> bool:
        """Whether a solve that drifted has gone on until the curvature sank into rounding.

        On the way to a flat minimum, such as that of x**4, the steps would have shrunk, and
        together they would be only a few times as long as the first.
        """
        if self._first is None or not last.pivot < LOST_CURVATURE:
            return False
        origin, first = self._first
        if not (first.pivot > 100 * EPSILON and last.pivot < first.pivot / 10):
            return False  # the columns, not the drift, are what leaves so little curvature
        length = abs(first.direction).max()
        undiminished = (
            2 * abs(last.direction).max() > length and 30 * last.decrement < first.decrement
        )
        return bool(undiminished or abs(x - origin).max() > 6 * length)


def _vanishes(objective: Objective, x: Array, value: Array) -> bool:
    """Whether scaling ``x`` up removes the whole loss for good, as under complete separation."""

    def loss(scale: float) -> Array:
        penalty = (1 + 1e-9) * objective.penalty(scale * x)  # with a margin for its rounding
        return objective.total(objective.evaluate(scale * x)) - penalty

    near = loss(2)
    return bool(near < 0.01 * value and loss(2000) <= loss(1000) <= max(near, 0))
