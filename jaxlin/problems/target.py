"""Reading y in the way that a loss takes it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.autodiff.by_row import slopes_at
from jaxlin.autodiff.landscape import curves_upwards
from jaxlin.autodiff.row_loss import RowLoss, row_loss, telling_rows
from jaxlin.autodiff.staging import stand_in
from jaxlin.core.types import Array, Flag
from jaxlin.inputs.checks import (
    as_numbers,
    as_offset,
    live_rows,
    per_row,
    require_finite,
    require_offset_for_each,
    require_within,
)
from jaxlin.inputs.labels import Coding, encode, read_labels
from jaxlin.models.loss import Loss
from jaxlin.models.params import Params
from jaxlin.problems.learned import Learned

MAX_LEARNED = 200  # each row's Hessian has an entry for each pair of them
REACHES = 1, 30, 1e4  # a robust loss may be a sum of squares near its targets
STAGING_ERRORS = TypeError, IndexError, ValueError


class Target(NamedTuple):
    """y as the loss takes it, together with that loss."""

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
        """The checked offset, with an entry for each output and each learned parameter."""
        if not (self.separate or self.loss.separate):
            require_offset_for_each(offset, self.outputs)
        offset = as_offset(offset, n, self.outputs, weights)
        if offset is None or self.learned is None:
            return offset
        return np.column_stack([offset, np.zeros((n, self.learned.params.size))])

    def require_in_range(self, name: Loss, weights: NDArray[Any] | None) -> None:
        """Refuse an index that is out of range, which JAX would clamp."""
        y = self.y[live_rows(weights)]
        if not stand_in(self.loss).misreads(y.ravel() if self.separate else y):
            return
        sizes = [f"eta has shape {self.outputs}", f"a row of y has shape {y.shape[1:]}"]
        if self.coding is not None:
            sizes[1] = f"y has {len(self.coding.labels)} classes"
        raise IndexError(
            f"the loss {name} reads an array at an index that is out of range. Indices count from "
            f"0; {sizes[0]}, and {sizes[1]}"
        )

    def tied(self) -> Target:
        """Separate targets as the outputs of one, for a penalty that sees them all."""
        if not self.separate:
            return self
        return Target(self.loss.for_each(self.y.shape[1], summed=True), self.y)


def read_target(loss: Loss, y: Any, n: int, weights: NDArray[Any] | None) -> Target:
    """y as the loss takes it, and the loss with what probing it on that y shows."""
    target = _read(loss, y, n, weights)
    if target.loss.convex or target.loss.shape:
        return target
    rows = target.y[live_rows(weights)]
    convex = curves_upwards(stand_in(target.loss), rows.ravel() if target.separate else rows)
    return target._replace(loss=target.loss.replace(convex=convex))


def _read(loss: Loss, y: Any, n: int, weights: NDArray[Any] | None) -> Target:
    if (labels := loss.labels) is not None:
        y, coding = encode(read_labels("y", y, n), labels, weights)
        classes = len(coding.codes)
        outputs = loss.outputs(classes) if callable(loss.outputs) else loss.outputs
        if isinstance(labels, str) and outputs is not None and classes - outputs not in (0, 1):
            raise ValueError(f"y has {classes} classes but the loss has {outputs} outputs")
        if callable(loss.params):
            loss = loss.replace(params=Params.of(loss.params(classes)))
        return _declared(loss, outputs, y, weights)._replace(coding=coding)

    y = per_row("y", as_numbers("y", y), n).astype(float, copy=False)
    require_finite("y", y, weights)
    if loss.support is not None:
        require_within("y", y, loss.support, weights, f"the loss {loss}")
    if y.ndim == 2 and loss.outputs is None:
        target = _for_several_columns(loss, y, weights)
    else:
        target = _declared(loss, loss.outputs, y, weights)
    if target.loss.integer:
        require_indices(f"the loss {loss}", y[live_rows(weights)], target.loss.shape)
    return target


def _declared(loss: Loss, outputs: Any, y: NDArray[Any], weights: Any) -> Target:
    """The target with eta as the loss declares it. A loss of a vector has to say how long."""
    try:
        return _staged(loss, () if outputs is None else (outputs,), y, weights)
    except STAGING_ERRORS as error:
        lengths = (2, 3, *y.shape[1:], 10) if outputs is None else ()
        if not any(_attempt(loss, (length,), y, weights) for length in lengths):
            raise
        example = "outputs=2" if loss.labels is None else "labels=..., outputs=lambda k: k"
        raise TypeError(
            f"the loss {loss} treats eta as a vector, but does not say how long; declare that, as "
            f"in jl.loss(fn, {example})"
        ) from error


def _for_several_columns(loss: Loss, y: NDArray[Any], weights: Any) -> Target:
    """Find out how a loss that declares no outputs takes a y of several columns.

    - If it reduces a vector of etas against the row, the columns are fitted jointly.
    - If it reduces the row against one eta, it gets the whole row.
    - Otherwise it takes one number, and each column is a target of its own.
    """
    single = _attempt(loss, (), y[:, 0], weights)
    joint = whole_row = None
    if not loss.pure:  # the built-in losses reduce over nothing
        joint, whole_row = (_attempt(loss, shape, y, weights) for shape in (y.shape[1:], ()))
    if joint is not None:
        eta, rows = _probes(joint, y[live_rows(weights)])
        values, slopes = slopes_at(stand_in(joint.loss), eta, rows)
        if single is not None and single.learned is None and _adds_up(single, eta, rows, values):
            return Target(single.loss, y, separate=True)
        if whole_row is not None and not _has_distinct_outputs(joint, eta, rows, values):
            return whole_row
        if single is not None or whole_row is not None or slopes.any(axis=1).all():
            return joint
    if whole_row is not None or single is None:
        return whole_row or _declared(loss, None, y, weights)
    if single.learned is not None:
        raise ValueError(
            f"y has {y.shape[1]} columns, but the loss {loss} takes one number and learns "
            "parameters; fit each column by itself"
        )
    return Target(single.loss, y, separate=True)


def _probes(joint: Target, y: NDArray[Any]) -> tuple[Array, Array]:
    """Some rows of y, each with etas near zero, near itself and at ``REACHES`` from itself.

    The rows come again with their columns mixed, in case the columns agree in all of them.
    """
    rows = telling_rows(y)
    mixed = np.column_stack([np.roll(column, k) for k, column in enumerate(rows.T)])
    rows = np.repeat(np.vstack([rows, mixed]), len(REACHES) + 1, axis=0)
    eta = np.random.default_rng(0).uniform(0.1, 0.9, (joint.loss.shape[0], len(rows)))
    for k, reach in enumerate(REACHES):
        own = slice(k, None, len(REACHES) + 1)
        eta[: y.shape[1], own] = rows[own].T + reach * eta[: y.shape[1], own]
    return eta, rows


def _adds_up(single: Target, eta: Array, y: Array, values: Array) -> bool:
    """Whether the joint ``values`` are the sums of each column's own loss."""
    each = slopes_at(stand_in(single.loss), eta.ravel(), y.T.ravel())[0].reshape(eta.shape)
    return np.allclose(each.sum(axis=0), values, rtol=1e-10, atol=0, equal_nan=True)


def _has_distinct_outputs(joint: Target, eta: Array, y: Array, values: Array) -> bool:
    """Whether it matters which output is which. If not, the loss has only broadcast one eta."""
    rotated = eta.copy()
    rotated[: y.shape[1]] = np.roll(eta[: y.shape[1]], 1, axis=0)
    others = slopes_at(stand_in(joint.loss), rotated, y)[0]
    return not np.allclose(others, values, rtol=1e-10, atol=0, equal_nan=True)


def _attempt(loss: Loss, shape: tuple[int, ...], y: NDArray[Any], weights: Any) -> Target | None:
    """The target for an eta of this shape, or None if the loss does not then give one number."""
    try:
        return _staged(loss, shape, y, weights)
    except STAGING_ERRORS:
        return None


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


def are_indices(y: Array, shape: tuple[int, ...]) -> Flag:
    """JAX clamps an index that is out of range, which would silently merge classes."""
    whole, low, high = ~(y % 1).any(), y.min(), y.max()
    return whole & (low >= 0) & (high < shape[0] + (low == 0)) if shape else whole


def require_indices(taker: str, y: NDArray[Any], shape: tuple[int, ...]) -> None:
    if not are_indices(y, shape):
        low, high = y.min(), y.max()
        remedy = 'declare it with jl.loss(..., labels="classes") to have labels mapped'
        if y.ndim > 1:
            remedy = "to index with just one of its columns, write y[k].astype(int)"
        raise ValueError(
            f"{taker} needs y as whole numbers from 0, but y runs from {low:g} to {high:g}; "
            + remedy
        )
