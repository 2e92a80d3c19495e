"""What a solver may ask of the thing it minimises."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.compiled import call
from jaxlin.core.control import loosened, namespace, tiny
from jaxlin.core.record import Record
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.data.base import Batch
from jaxlin.data.tiled import Chunk
from jaxlin.objectives.nonsmooth import Nonsmooth
from jaxlin.objectives.smooth_penalty import SmoothPenalty

JITTER = 1e-13  # relative to each parameter


def irregular(size: int) -> Array:
    """Fixed numbers between -1 and 1, for a move that no pattern in the data will cancel."""
    return np.sin(1 + 2.4 * np.arange(size))


class Point(NamedTuple):
    """Parameters, with the value and gradient of the objective's smooth part there."""

    x: Array
    value: Scalar
    gradient: Array

    @property
    def finite(self) -> Flag:
        """A gradient too large to square is as useless as an infinite one."""
        return namespace(self.x).isfinite(self.value + self.gradient @ self.gradient)


class Objective(Record):
    """A smooth function of a flat vector, plus perhaps a nonsmooth penalty."""

    smooth: SmoothPenalty | None
    """The smooth terms of the penalty. They are included in a point's value and gradient."""
    nonsmooth: Nonsmooth | None

    def evaluate(self, x: Array) -> Point:
        raise NotImplementedError

    def hessian(self, x: Array) -> Array:
        raise NotImplementedError

    def hessian_times(self, x: Array, direction: Array) -> Array:
        raise NotImplementedError

    def hessian_diagonal(self, x: Array) -> Array:
        """The Hessian's diagonal, or something of like size. It serves only as a scale."""
        raise NotImplementedError

    def curvature_products(self, x: Array) -> tuple[Callable[[Array], Array], Array]:
        """The product with the Hessian at ``x``, and its diagonal."""
        return lambda direction: self.hessian_times(x, direction), self.hessian_diagonal(x)

    def magnitudes(self, x: Array) -> Array:
        """The sizes against which an error in the parameters is judged."""
        raise NotImplementedError

    def rounding(self, x: Array) -> Array:
        """The size of the numbers that each parameter is added to, which limits its precision."""
        return abs(x)

    def cancellation(self, x: Array) -> Array:
        """The size of each parameter where its terms may cancel within the gradient itself."""
        return 0 * x

    def off_cusps(self, x: Array) -> Array:
        """A point a few hundred rounding errors from ``x``, at which to take the Hessian.

        ``abs(r)**1.5`` has infinite curvature at r = 0, which whole numbers and steps both land on.
        """
        if self.is_regular:
            return x
        xp, largest = namespace(x), abs(x).max(initial=0)
        size = xp.where(x == 0, 1e-3 * largest, abs(x))
        size = xp.where(largest > 0, loosened(JITTER, x) * size, tiny(x) ** 0.4)
        return x + size * irregular(len(x))

    @property
    def is_regular(self) -> bool:
        """Whether its loss is known to be convex, with a curvature that is finite everywhere."""
        return False

    @property
    def is_convex(self) -> bool:
        """Whether it is known or has been found to be convex."""
        return False

    def may_have_run_off(self, point: Point) -> Array | None:
        """Marks the parameters that may have gone to a limit, if there can be any."""
        return None

    def has_vanished(self, point: Point) -> bool:
        """Whether it has fallen to zero along a curve to infinity. It runs on the host."""
        return False

    def on_host(self) -> Objective:
        """The same objective, evaluated by NumPy if it would otherwise be one compiled program."""
        return self

    def solving(self, function: Callable[..., Array], *args: Any) -> Array:
        """``function(self, *args)``, compiled if a whole solve would be."""
        return call(function, self, *args) if self.traceable else function(self, *args)

    @property
    def greatest_spread(self) -> Scalar:
        """A generous bound on how far the data scatter, in the units of the parameters."""
        return np.inf

    @property
    def traceable(self) -> bool:
        """Whether a whole solve can be compiled as one program."""
        return True

    @property
    def scaled_by_sample(self) -> bool:
        """Whether the parameters' units may have missed a wild entry."""
        return False

    @property
    def dense(self) -> bool:
        """Whether a dense Hessian is cheaper than conjugate gradients."""
        raise NotImplementedError

    @property
    def row_count(self) -> int:
        raise NotImplementedError

    def chunks(self) -> Iterator[Chunk]:
        """The rows of a linear model, for minibatches."""
        raise NotImplementedError

    def over(self, batch: Batch | None) -> Objective:
        """The objective of one batch alone. With None, it has no rows and can enter a program."""
        raise NotImplementedError

    def unravel(self, x: Array) -> Any:
        """The parameters in the structure that the user gave them."""
        return x

    def judged_at(self, point: Point) -> tuple[Objective, Point]:
        """This objective and ``point``, in the coordinates where optimality is measured."""
        return self, point

    def from_judged(self, x: Array) -> Array:
        """This objective's parameters, from those of :meth:`judged_at`."""
        return x

    def penalty(self, x: Array) -> Scalar:
        """The value of the whole penalty, smooth or not."""
        return sum(term(x) for term in (self.smooth, self.nonsmooth) if term is not None)

    def total(self, point: Point) -> Scalar:
        return point.value if self.nonsmooth is None else point.value + self.nonsmooth(point.x)

    def nonsmooth_change(self, old: Array, new: Array) -> Scalar:
        """How much the nonsmooth penalty changes between two points."""
        return 0.0 if self.nonsmooth is None else self.nonsmooth.change(old, new)

    def resists(self, direction: Array) -> Flag:
        """Whether the penalty grows without bound along ``direction``."""
        smooth, kinks = self.smooth, self.nonsmooth
        grows = np.False_ if smooth is None else smooth(2 * direction) > smooth(direction)
        return grows if kinks is None else grows | kinks.resists(direction)

    def active(self, values: Array) -> Array:
        """``values`` with zeros for any parameters that are held, and so must not be moved."""
        return values

    def feasible(self, x: Array) -> Array:
        return x if self.nonsmooth is None else self.nonsmooth.feasible(x)

    def residual(self, point: Point) -> Array:
        """The smallest subgradient, which is zero exactly at a stationary point."""
        if self.nonsmooth is None:
            return point.gradient
        return self.nonsmooth.residual(point.x, point.gradient)
