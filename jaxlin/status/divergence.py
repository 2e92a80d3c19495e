"""Recognising an objective that keeps falling as the parameters grow without bound.

The sign is that Newton's method promises less and less while its steps do not shrink. A minimum
that is merely far away looks the same for a time, so the objective is probed further out.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import EPSILON, cond, loosened, namespace, select, while_loop
from jaxlin.core.types import Array, Count, Flag, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.steps.certificate import NewtonStep

# In Newton steps. It takes an exponential tail down by e**-20, yet the small errors in the step's
# other components, which grow with it, stay negligible.
PROBE = 20
LEVELLED = 1e-9  # a step that promises less than this share of the objective has levelled off
GROWING = 1e-2  # the share of the largest entry of a step that marks a parameter as diverging
LOST_CURVATURE = 1e-9  # a Cholesky pivot
SCALES = np.array([2.0, 1000.0, 2000.0])

# A learned parameter is usually a logarithm, so these distances from its start have no units.
FAR = 8
SOUND = 14  # beyond this, a difference of lgamma's has too few digits left
SHARES = np.array([0.0, 0.75, 1.0, 1.25])  # of the way that it has come, at which it is tried
LEVEL = 1e-4  # a relative change in the objective


class Drift(NamedTuple):
    """The evidence from the points at which the loop found the solver drifting."""

    origin: Array
    first: NewtonStep
    """The step from ``origin``, where the objective first levelled off, if it has."""
    levelled: Flag
    step: NewtonStep
    """The latest step that drifted, which shows the way to infinity."""

    @staticmethod
    def none(x: Array) -> Drift:
        unknown = NewtonStep.unknown(x)
        return Drift(x, unknown, np.False_, unknown)

    def examined(
        self, objective: Objective, point: Point, newton: NewtonStep
    ) -> tuple[Drift, Flag]:
        """The evidence with one more such point, and whether it shows there is no minimum."""
        x, direction, value = point.x, newton.direction, objective.total(point)

        def falling() -> tuple[Drift, Flag]:
            return self._replace(step=newton._replace(direction=x)), _vanishes(objective, x, value)

        def level() -> tuple[Drift, Flag]:
            origin, first = select(self.levelled, (self.origin, self.first), (x, newton))
            drift = Drift(origin, first, np.True_, newton)
            outlasted = drift.outlasted(x, newton)
            return drift, cond(outlasted, lambda: outlasted, stays_level)

        def stays_level() -> Flag:
            far = objective.evaluate(objective.feasible(x + PROBE * direction))
            slope = far.gradient @ direction + objective.nonsmooth_change(far.x, far.x + direction)
            lower = objective.total(far) - value <= loosened(1e-12, x) * abs(value)
            return (abs(slope) <= 1e-3 * newton.decrement) & lower

        growing = direction * (abs(direction) > GROWING * abs(direction).max())
        return cond(
            objective.resists(growing),  # however weak, a penalty wins in the end
            lambda: (self, np.False_),
            lambda: cond(newton.decrement >= loosened(LEVELLED, x) * abs(value), falling, level),
        )

    def outlasted(self, x: Array, last: NewtonStep) -> Flag:
        """Whether a solve that drifted has gone on until the curvature sank into rounding.

        On the way to a flat minimum, such as that of x**4, the steps would have shrunk, and
        together they would be only a few times as long as the first.
        """
        first = self.first

        def judged() -> Flag:
            # Otherwise the columns, not the drift, are what leaves so little curvature.
            lost = (first.pivot > 100 * loosened(EPSILON, x)) & (last.pivot < first.pivot / 10)
            length = abs(first.direction).max()
            undiminished = 2 * abs(last.direction).max() > length
            undiminished &= 30 * last.decrement < first.decrement
            return lost & (undiminished | (abs(x - self.origin).max() > 6 * length))

        due = self.levelled & (last.pivot < loosened(LOST_CURVATURE, x))
        return cond(due, judged, lambda: np.False_)


def runaways(objective: Objective, point: Point, marked: Array) -> tuple[Array, Array]:
    """The parameters, and for each of those ``marked`` that has run off, the sign of its way there.

    Such a parameter has come far from its start, which mattered, yet the last quarter of the way
    made no difference, and going further does no harm. One that has gone on until rounding spoils
    the loss is judged from where it is still sound, and is put back there.
    """
    xp = namespace(point.x)
    marked = marked & (abs(point.x) > FAR)
    entries = xp.argsort(~marked)

    def is_level(x: Array, own: Array) -> Flag:
        def evaluate(state: tuple[Array, Array]) -> tuple[Array, Array]:
            j, values = state
            trial = objective.evaluate(xp.where(own, xp.asarray(SHARES, x.dtype)[j] * x, x))
            return j + 1, xp.where(np.arange(len(SHARES)) == j, objective.total(trial), values)

        start = np.int64(0), np.zeros(len(SHARES))
        home, back, here, further = while_loop(lambda s: s[0] < len(SHARES), evaluate, start)[1]
        level = abs(back - here) <= xp.minimum(loosened(LEVEL, x) * abs(here), (home - here) / 100)
        harmless = further - here <= xp.maximum(loosened(1e-12, x) * abs(here), (back - here) / 10)
        return level & (home > here) & (harmless | (abs(x * own).max() >= SOUND))

    def examine(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        k, x, signs = state
        entry, is_drawn_in = entries[k // 2], k % 2 == 1
        own, distance = np.arange(len(x)) == entry, abs(x[entry])
        trial = xp.where(own & is_drawn_in, SOUND * xp.sign(x), x)
        due = (signs[entry] == 0) & (~is_drawn_in | (distance > SOUND))
        away = cond(due, lambda: is_level(trial, own), lambda: np.False_)
        return k + 1, xp.where(away, trial, x), xp.where(own & away, xp.sign(x), signs)

    start = np.int64(0), point.x, 0 * point.x
    return while_loop(lambda state: state[0] < 2 * marked.sum(), examine, start)[1:]


def _vanishes(objective: Objective, x: Array, value: Scalar) -> Flag:
    """Whether scaling ``x`` up removes the whole loss for good, as under complete separation."""

    def further(state: tuple[Count, Scalar, Flag]) -> tuple[Count, Scalar, Flag]:
        k, ceiling, _ = state
        far = (SCALES @ (np.arange(len(SCALES)) == k)) * x
        penalty = (1 + loosened(1e-9, x)) * objective.penalty(far)  # with a margin for rounding
        loss = objective.total(objective.evaluate(far)) - penalty
        holds = select(k == 0, loss < ceiling, loss <= ceiling)
        return k + 1, select((k == 0) & (loss < 0), 0 * loss, loss), holds

    far = SCALES[-1] * x
    unbounded = (abs(objective.feasible(far) - far) <= 1e-5 * abs(far)).all()
    start = np.int64(0), 0.01 * value, unbounded
    return while_loop(lambda state: state[2] & (state[0] < len(SCALES)), further, start)[2]
