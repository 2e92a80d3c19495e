"""The nonsmooth part of a penalty, as a proximal solver sees it."""

from typing import Self

from jaxlin.core.record import Record
from jaxlin.core.types import Array, Flag, Scalar


class Nonsmooth(Record):
    """A function of a solver's flat parameters, known through its prox."""

    def __call__(self, x: Array) -> Array:
        """The value at a feasible point."""
        raise NotImplementedError

    def change(self, old: Array, new: Array) -> Array:
        """``self(new) - self(old)``, accurate however small it is."""
        raise NotImplementedError

    def metric(self, scale: Array) -> Array:
        """The diagonal metric most like ``scale`` in which the prox is known."""
        raise NotImplementedError

    def prox(self, v: Array, step: Array) -> Array:
        """``step`` has one number for each parameter, and is a scalar over a :meth:`metric`."""
        raise NotImplementedError

    def residual(self, x: Array, gradient: Array) -> Array:
        """The smallest subgradient of this term plus a function with ``gradient`` at ``x``."""
        raise NotImplementedError

    def feasible(self, x: Array) -> Array:
        """The nearest point that meets any constraints."""
        raise NotImplementedError

    def resists(self, direction: Array) -> Flag:
        """Whether it grows without bound along ``direction``."""
        raise NotImplementedError

    def zeroed(self) -> Array:
        """Marks the parameters that a great enough strength sets to zero."""
        raise NotImplementedError

    def take(self, entries: Array) -> Self:
        """The penalty on some of the parameters, with the rest at zero."""
        raise NotImplementedError

    @property
    def shiftable(self) -> Array:
        """Marks the parameters that it would leave centred over the outputs."""
        raise NotImplementedError

    def times(self, lam: Scalar) -> Self:
        raise NotImplementedError

    def rescaled(self, scale: Array) -> Self:
        """The same function of the parameters ``x * scale``."""
        raise NotImplementedError
