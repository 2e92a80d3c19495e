"""Recognising an objective that keeps falling as the parameters grow without bound.

The sign is that Newton's method promises less and less while its steps do not shrink. A minimum
that is merely far away looks the same for a time, so the objective is probed further out.
"""

import numpy as np

from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.loop import LEVELLED
from jaxlin.solvers.newton_step import NewtonStep

# In Newton steps. It takes an exponential tail down by e**-20, yet the small errors in the step's
# other components, which grow with it, stay negligible.
PROBE = 20
LOST_CURVATURE = 1e-9  # a Cholesky pivot


class Divergence:
    """Collects the evidence from the points at which the loop found the solver drifting."""

    def __init__(self) -> None:
        self._first: NewtonStep | None = None
        self.step: NewtonStep | None = None
        """The latest step that was no shorter than the first, though it promised far less."""

    def is_shown(self, objective: Objective, point: Point, newton: NewtonStep) -> bool:
        x, direction, value = point.x, newton.direction, objective.total(point)
        if objective.penalty(x + 1000 * direction) > 1.01 * objective.penalty(x):
            return False  # however weak, a penalty wins in the end
        if newton.decrement >= LEVELLED * abs(value):
            # The whole objective seems to be vanishing, as under complete separation.
            further = (objective.total(objective.evaluate(scale * x)) for scale in (2, 1000))
            return bool(0 <= next(further) < 0.01 * value and not next(further) > value)
        first = self._first = self._first or newton
        undiminished = 2 * abs(direction).max() > abs(first.direction).max()
        if undiminished and 30 * newton.decrement < first.decrement:
            self.step = newton
        if self.outlasted(newton):
            return True
        far = objective.evaluate(x + PROBE * direction)
        slope = far.gradient @ direction + objective.kink_change(far.x, far.x + direction)
        level = abs(slope) <= 1e-3 * newton.decrement
        return bool(level and objective.total(far) - value <= 1e-12 * abs(value))

    def outlasted(self, last: NewtonStep) -> bool:
        """Whether a solve that drifted has gone on until the curvature sank into rounding."""
        return self.step is not None and bool(np.less(last.pivot, LOST_CURVATURE))
