"""A model: a loss plus a penalty."""

from collections.abc import Callable
from typing import Any

from jaxlin.core.record import Record
from jaxlin.models.loss import Loss, loss
from jaxlin.models.penalties import Penalty


class Model(Record):
    """``sum_i weight_i * loss(eta_i, y_i) + penalty(coef)``, written as ``loss + penalty``."""

    loss: Loss
    penalty: Penalty

    def __add__(self, other: Penalty) -> "Model":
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
