"""Penalties on the coefficients."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from jaxlin.core.arguments import number
from jaxlin.core.control import Array, namespace
from jaxlin.core.record import Record


class Term(Record):
    """One term of a penalty, with a strength that is a scalar or one number a coefficient."""

    strength: Array
    name: ClassVar[str]


class L2(Term):
    """``sum(strength * w**2)``. It is smooth, so it is differentiated like a loss."""

    name = "l2"

    def __call__(self, w: Array) -> Array:
        return (self.strength * w**2).sum()


class L1(Term):
    """``sum(strength * abs(w))``, with what a proximal solver needs to know of its kink."""

    name = "l1"

    def __call__(self, w: Array) -> Array:
        return (self.strength * abs(w)).sum()

    def change(self, old: Array, new: Array) -> Array:
        """``self(new) - self(old)``, accurate however small it is."""
        return (self.strength * (abs(new) - abs(old))).sum()

    def prox(self, v: Array, step: Array) -> Array:
        """Soft thresholding. ``step`` is a scalar or one number a coefficient."""
        threshold = step * self.strength
        return v - namespace(v).clip(v, -threshold, threshold)

    def residual(self, w: Array, gradient: Array) -> Array:
        """The smallest subgradient of this term plus a function with ``gradient`` at ``w``."""
        xp = namespace(w)
        return xp.where(w == 0, self.prox(gradient, 1.0), gradient + self.strength * xp.sign(w))

    def face(self, w: Array) -> tuple[Array, Array]:
        """The bounds of the largest box round ``w`` on which the term is linear."""
        xp, kinked = namespace(w), self.strength > 0
        return xp.where(kinked & (w >= 0), 0.0, -np.inf), xp.where(kinked & (w <= 0), 0.0, np.inf)


class Penalty(Record):
    """A sum of terms. Add it to a loss, a plain function, a model or another penalty."""

    terms: tuple[Term, ...] = ()

    def __add__(self, other: Any) -> Any:
        from jaxlin.models.model import as_model

        if isinstance(other, Penalty):
            return Penalty(self.terms + other.terms)
        return as_model(other) + self

    __radd__ = __add__

    def __repr__(self) -> str:
        return " + ".join(
            f"{term.name}({'...' if np.ndim(term.strength) else format(term.strength, 'g')})"
            for term in self.terms
        )

    def has(self, kind: type[Term]) -> bool:
        return any(isinstance(term, kind) for term in self.terms)

    def strength(self, kind: type[Term], size: int) -> Array:
        """The total strength of one kind of term on each of ``size`` coefficients."""
        total = np.zeros(size)
        for term in self.terms:
            if isinstance(term, kind):
                if np.shape(term.strength) not in ((), (size,)):
                    raise ValueError(
                        f"{term.name} has {len(term.strength)} factors for {size} coefficients"
                    )
                total += term.strength
        return total


def _strength(lam: float, factors: ArrayLike | None) -> Array:
    lam = number("lam", lam)
    if factors is None:
        return lam
    factors = np.asarray(factors, dtype=float)
    if factors.ndim != 1 or not ((factors >= 0) & (factors < np.inf)).all():
        raise ValueError("factors must be one finite number of at least 0 for each column")
    return lam * factors


def l1(lam: float = 1.0, factors: ArrayLike | None = None) -> Penalty:
    """``lam * sum(factors * abs(w))``, which sets some coefficients exactly to zero."""
    return Penalty((L1(_strength(lam, factors)),))


def l2(lam: float = 1.0, factors: ArrayLike | None = None) -> Penalty:
    """``lam * sum(factors * w**2)``. There is no factor of one half."""
    return Penalty((L2(_strength(lam, factors)),))
