"""A penalty as a sum of terms, and a model as a loss plus a penalty."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from jaxlin.core.arguments import setting
from jaxlin.core.naming import Columns
from jaxlin.core.record import Record
from jaxlin.core.types import Array, JaxArray
from jaxlin.models.loss import Loss, loss
from jaxlin.models.terms import L1, L2, Bounds, Custom, Term


class Penalty(Record):
    """A sum of terms. Add it to a loss, a model or another penalty, or multiply it by a number."""

    terms: tuple[Term, ...] = ()

    __array_ufunc__: ClassVar[None] = None  # so that a NumPy number defers to __rmul__

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Penalty):
            return Penalty(self.terms + other.terms)
        return self if isinstance(other, int) and other == 0 else as_model(other) + self  # for sum

    __radd__ = __add__

    def __mul__(self, lam: float) -> Penalty:
        lam = setting("a penalty's multiplier", lam)
        return Penalty(tuple(term.replace(strength=lam * term.strength) for term in self.terms))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))

    @property
    def function(self) -> Callable[[Any], JaxArray] | None:
        """What :func:`penalty` was given, if that made it."""
        return next((term.function for term in self.of(Custom)), None)

    def on_columns(self, columns: Columns) -> Penalty:
        """The penalty with what was given by name put in the order of the columns."""
        return Penalty(tuple(term.on_columns(columns) for term in self.terms))

    def of[T: Term](self, kind: type[T]) -> list[T]:
        return [term for term in self.terms if isinstance(term, kind)]

    def has(self, *kinds: type[Term]) -> bool:
        return any(isinstance(term, kinds) for term in self.terms)

    @property
    def nonsmooth(self) -> Penalty:
        return Penalty(tuple(term for term in self.terms if not term.smooth))

    @property
    def has_strength(self) -> bool:
        return any(np.any(term.strength) for term in self.terms)

    @property
    def is_ridge(self) -> bool:
        """Whether all that has any effect is ``l2``, which allows a change of coordinates."""
        others = [term for term in self.terms if not isinstance(term, L2)]
        constrains = self.nonsmooth.has(Bounds, Custom)  # at any strength
        return not (constrains or any(np.any(term.strength) for term in others))

    def strength(self, kind: type[L1 | L2], size: int) -> Array:
        """The total strength of ``l1`` or ``l2`` on each of ``size`` coefficients."""
        total = np.zeros(size)
        for term in self.terms:
            if isinstance(term, kind):
                if np.shape(term.strength) not in ((), (size,)):
                    raise ValueError(
                        f"{term.name} has {len(term.strength)} factors for {size} coefficients"
                    )
                total = total + term.strength
        return total


class Model(Record):
    """``sum_i weight_i * loss(eta_i, y_i) + penalty(coef)``, written as ``loss + penalty``."""

    loss: Loss
    penalty: Penalty

    def __add__(self, other: Penalty) -> Model:
        if not isinstance(other, Penalty):
            return NotImplemented
        return Model(self.loss, self.penalty + other)

    def __repr__(self) -> str:
        return f"{self.loss} + {self.penalty}" if self.penalty.terms else repr(self.loss)


ModelLike = Model | Loss | Callable[..., Any]


def as_model(model: ModelLike) -> Model:
    """Accept a model, a loss or a plain function of ``(eta, y)``."""
    if isinstance(model, Model):
        return model
    if isinstance(model, Penalty):
        raise TypeError(f"{model} is only a penalty; add it to a loss: jl.squared_error + {model}")
    return Model(model if isinstance(model, Loss) else loss(model), Penalty())
