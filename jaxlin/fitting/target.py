"""Reading y in the way that a loss takes it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import Array
from jaxlin.data.checks import (
    as_numbers,
    as_offset,
    live_rows,
    per_row,
    require_finite,
    require_within,
)
from jaxlin.data.labels import Coding, encode, read_labels
from jaxlin.fitting.learned import Learned
from jaxlin.models.loss import Loss
from jaxlin.models.params import Params
from jaxlin.objectives.row_loss import RowLoss, row_loss

MAX_LEARNED = 200  # each row's Hessian has an entry for each pair of them


class Target(NamedTuple):
    loss: RowLoss
    y: NDArray[Any]
    coding: Coding | None = None
    separate: bool = False
    """Whether each column of y is a target of its own."""
    learned: Learned | None = None

    @property
    def outputs(self) -> tuple[int, ...]:
        """The shape of one row's eta, over all targets."""
        if self.learned is not None:
            return self.learned.outputs
        return self.y.shape[1:] if self.separate else self.loss.shape

    @property
    def rows(self) -> int:
        """How many outputs there are, over all targets and learned parameters."""
        return math.prod(self.y.shape[1:] if self.separate else self.loss.shape)

    def read_offset(self, offset: Any, n: int, weights: NDArray[Any] | None) -> NDArray[Any] | None:
        """With an entry for each output, learned parameters included."""
        if not (self.separate or self.loss.separate):
            require_offset_for_each(offset, self.outputs)
        offset = as_offset(offset, n, self.outputs, weights)
        if offset is None or self.learned is None:
            return offset
        return np.column_stack([offset, np.zeros((n, self.learned.params.size))])

    def tied(self) -> "Target":
        """Separate targets as the outputs of one, for a penalty that sees them all."""
        if not self.separate:
            return self
        return Target(self.loss.for_each(self.y.shape[1], summed=True), self.y)


def read_target(loss: Loss, y: Any, n: int, weights: NDArray[Any] | None) -> Target:
    if (labels := loss.labels) is not None:
        y, coding = encode(read_labels("y", y, n), labels, weights)
        classes = len(coding.codes)
        outputs = loss.outputs(classes) if callable(loss.outputs) else loss.outputs
        if isinstance(labels, str) and outputs is not None and classes - outputs not in (0, 1):
            raise ValueError(f"y has {classes} classes but the loss has {outputs} outputs")
        if callable(loss.params):
            loss = loss.replace(params=Params.of(loss.params(classes)))
        return _staged(loss, () if outputs is None else (outputs,), y, weights)._replace(
            coding=coding
        )

    y = per_row("y", as_numbers("y", y), n).astype(float, copy=False)
    require_finite("y", y, weights)
    if loss.support is not None:
        require_within("y", y, loss.support, weights, f"the loss {loss}")
    shape: Any = () if loss.outputs is None else (loss.outputs,)
    if y.ndim == 2 and not shape and (first := _for_one_column(loss, y, weights)):
        if first.learned is not None:
            raise ValueError(
                f"y has {y.shape[1]} columns, but the loss {loss} takes one number and learns "
                "parameters; fit each column by itself"
            )
        return Target(first.loss, y, separate=True)
    target = _staged(loss, shape, y, weights)
    if target.loss.integer:
        require_indices(f"the loss {loss}", y[live_rows(weights)], shape)
    return target


def _for_one_column(loss: Loss, y: NDArray[Any], weights: Any) -> Target | None:
    try:
        return _staged(loss, (), y[:, 0], weights)
    except (TypeError, IndexError, ValueError):
        return None  # it cannot take a single number, so it may want the whole row


def _staged(loss: Loss, shape: tuple[int, ...], y: NDArray[Any], weights: Any) -> Target:
    if not isinstance(loss.params, Params):
        return Target(row_loss(loss, shape, y.shape[1:]), y)
    if loss.params.size > MAX_LEARNED:
        raise ValueError(
            f"the loss {loss} would learn {loss.params.size:,} parameters, over the limit of "
            f"{MAX_LEARNED}; merge classes, or make them coefficients of columns of X"
        )
    learned = Learned(loss.params, shape)
    staged = row_loss(learned.extended(loss), (learned.first + loss.params.size,), y.shape[1:])
    return Target(staged, y, learned=learned.with_shift(staged, y[live_rows(weights)]))


def are_indices(y: Array, shape: tuple[int, ...]) -> Array:
    """JAX clamps an index that is out of range, which would silently merge classes."""
    whole, low, high = ~(y % 1).any(), y.min(), y.max()
    return whole & (low >= 0) & (high < shape[0] + (low == 0)) if shape else whole


def require_indices(taker: str, y: NDArray[Any], shape: tuple[int, ...]) -> None:
    if not are_indices(y, shape):
        low, high = y.min(), y.max()
        raise ValueError(
            f"{taker} needs y as whole numbers from 0, but y runs from {low:g} to "
            f'{high:g}; declare it with jl.loss(..., labels="classes") to have labels mapped'
        )
