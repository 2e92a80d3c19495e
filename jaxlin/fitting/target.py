"""Reading y in the way that a loss takes it."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from jaxlin.data.checks import (
    as_array,
    as_numbers,
    live_rows,
    per_row,
    require_finite,
    require_within,
)
from jaxlin.data.labels import Coding, encode
from jaxlin.models.loss import Loss
from jaxlin.objectives.row_loss import RowLoss, row_loss


class Target(NamedTuple):
    loss: RowLoss
    y: NDArray[Any]
    coding: Coding | None = None
    separate: bool = False
    """Whether each column of y is a target of its own."""

    @property
    def outputs(self) -> tuple[int, ...]:
        """The shape of one row's eta, over all targets."""
        return self.y.shape[1:] if self.separate else self.loss.shape

    def tied(self) -> "Target":
        """Separate targets as the outputs of one, for a penalty that sees them all."""
        if not self.separate:
            return self
        return Target(self.loss.for_each(self.y.shape[1], summed=True), self.y)


def read_target(loss: Loss, y: Any, n: int, weights: NDArray[Any] | None) -> Target:
    if loss.labels is not None:
        labels = None if isinstance(loss.labels, str) else loss.labels
        y, coding = encode(per_row("y", as_array("y", y), n), labels, weights)
        outputs = loss.outputs(len(coding.codes)) if callable(loss.outputs) else loss.outputs
        if labels is None and outputs is not None and len(coding.codes) - outputs not in (0, 1):
            raise ValueError(
                f"y has {len(coding.codes)} classes but the loss has {outputs} outputs"
            )
        return Target(row_loss(loss, () if outputs is None else (outputs,), ()), y, coding)

    y = per_row("y", as_numbers("y", y), n).astype(float, copy=False)
    require_finite("y", y, weights)
    if loss.support is not None:
        require_within("y", y, loss.support, weights, f"the loss {loss}")
    shape: Any = () if loss.outputs is None else (loss.outputs,)
    if y.ndim == 2 and not shape:
        try:
            return Target(row_loss(loss, (), ()), y, separate=True)
        except (TypeError, IndexError, ValueError):
            pass  # it cannot take a single number, so it may want the whole row
    staged = row_loss(loss, shape, y.shape[1:])
    if staged.integer:
        _require_indices(loss, y[live_rows(weights)], shape)
    return Target(staged, y)


def _require_indices(loss: Loss, y: NDArray[Any], shape: tuple[int, ...]) -> None:
    """JAX clamps an index that is out of range, which would silently merge classes."""
    low, high = y.min(), y.max()
    if (y % 1).any() or (shape and (low < 0 or high > shape[0] or (high == shape[0] and low > 0))):
        raise ValueError(
            f"the loss {loss} needs y as whole numbers from 0, but y runs from {low:g} to "
            f'{high:g}; declare it with jl.loss(..., labels="classes") to have labels mapped'
        )
