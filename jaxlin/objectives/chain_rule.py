"""The chain rule: from each row's derivatives in eta to a block's in the coefficients.

With ``eta = X @ theta + offset``, and each row's slope and curvature from autodiff:

    value    = sum(weights * loss(eta, y))
    gradient = X.T @ (weights * slope)
    hessian  = X.T @ diag(weights * curvature) @ X

Each is a kernel that ``Data.sum`` adds up over the blocks, in NumPy or fused by XLA. ``theta`` has
the shape ``(*loss.shape, columns)``, or ``(*loss.shape, fits, columns)`` for several fits at once.
"""

import math
from typing import Any

import jax
import numpy as np

from jaxlin.autodiff.by_row import curvatures_at, each_row, slopes_at
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array
from jaxlin.data.base import Batch
from jaxlin.matrices.block import Block
from jaxlin.matrices.matrix import Entries

PROBES = 12  # random directions, from which the diagonal is estimated for more outputs than these


def etas(theta: Array, batch: Batch) -> Array:
    eta, offset = batch.design.matvec(theta), batch.observed.offset
    if offset is None:
        return eta
    return eta + (offset.T if offset.ndim == eta.ndim else offset.T[..., None, :])


def slopes(loss: RowLoss, theta: Array, batch: Batch) -> Array:
    """The weighted slope of each row's loss in its eta."""
    return batch.weigh(slopes_at(loss, etas(theta, batch), batch.observed.y)[1])


def curvatures(loss: RowLoss, theta: Array, batch: Batch) -> Array:
    """The weighted curvature of each row's loss, in the shape (outputs, outputs, rows)."""
    if batch.curvature is not None:
        return batch.curvature
    curvature = batch.weigh(curvatures_at(loss, etas(theta, batch), batch.observed.y))
    return curvature if loss.shape else curvature[None, None]


def value_and_gradient(loss: RowLoss, theta: Array, batch: Batch) -> tuple[Array, Array]:
    values, slopes = slopes_at(loss, etas(theta, batch), batch.observed.y)
    return batch.weigh(values).sum(axis=-1), batch.design.rmatvec(batch.weigh(slopes))


class Hessian(Record):
    """The kernel for the Hessian in some ``entries`` of theta, in multiples of ``unit``."""

    loss: RowLoss
    theta: Array
    entries: Entries | None = None
    dtype: Any = static(default=float)
    unit: float | None = None
    columns: Array | None = None
    """In a trace, which takes no ``entries``, the only columns that are wanted."""

    def __call__(self, batch: Batch) -> Any:
        curvature = curvatures(self.loss, self.theta, batch)
        if self.unit is not None:
            curvature = curvature / self.unit
        design = batch.design
        if self.columns is not None:
            assert isinstance(design, Block)
            design = design.replace(values=design.values.take(self.columns, design.column_axis))
        return design.gram(curvature, self.entries, self.dtype)


class ManyWeightings(Record):
    """The kernel for the gradients and Hessians of several fits, each with weights of its own."""

    loss: RowLoss
    theta: Array
    """With an axis of fits, which may have length 1."""
    fits: Array
    """Which columns of the weights they have."""
    dtype: Any = static()
    """Of the Hessians, each as the upper triangles of :class:`PairGrams`. None leaves them out."""

    def __call__(self, batch: Batch) -> tuple[Array, Array | None]:
        eta, (y, weights, _) = etas(self.theta, batch), batch.observed
        assert weights is not None
        weights = weights.T[self.fits].astype(float).T
        batch = batch._replace(observed=batch.observed._replace(weights=weights))
        if self.dtype is None:
            return batch.design.rmatvec(batch.weigh(each_row(_slope, self.loss, eta, y))), None
        outputs = math.prod(self.loss.shape)
        slope, curvature = each_row(
            _slope_and_curvature, self.loss, eta, y, cost=outputs**2 // 4 + 1
        )
        pairs = curvature[np.triu_indices(outputs)] if self.loss.shape else curvature[None]
        pairs = batch.weigh(pairs).astype(self.dtype)
        grams = batch.design.pair_grams(pairs.reshape(-1, len(y)))
        return batch.design.rmatvec(batch.weigh(slope)), grams.reshape(*pairs.shape[:2], -1)


def _slope(loss: RowLoss, eta: Array, y: Array) -> Array:
    return loss(eta, y)[1]


def _slope_and_curvature(loss: RowLoss, eta: Array, y: Array) -> tuple[Array, Array]:
    return _slope(loss, eta, y), loss.curvature(eta, y)


def hessian_times(loss: RowLoss, theta: Array, direction: Array, batch: Batch) -> Array:
    """``X.T @ (weights * curvature * (X @ direction))``, which never forms the Hessian."""
    move = batch.design.matvec(direction)
    if batch.curvature is None:
        eta, y = etas(theta, batch), batch.observed.y
        curved = batch.weigh(each_row(RowLoss.curvature_times, loss, eta, y, move))
    else:
        curved = np.einsum("kln,ln->kn", batch.curvature, np.atleast_2d(move)).reshape(move.shape)
    return batch.design.rmatvec(curved)


def hessian_diagonal(loss: RowLoss, theta: Array, batch: Batch) -> Array:
    if batch.curvature is None:
        eta, cost = etas(theta, batch), min(math.prod(loss.shape), PROBES) * math.prod(loss.shape)
        diagonal = batch.weigh(each_row(_diagonal_of_row, loss, eta, batch.observed.y, cost=cost))
    else:
        diagonal = np.einsum("kkn->kn", batch.curvature).reshape(*loss.shape, -1)
    return batch.design.rmatvec_squares(diagonal)


def _diagonal_of_row(loss: RowLoss, eta: Array, y: Array) -> Array:
    if not loss.shape:
        return loss.curvature(eta, y)
    probes = np.eye(len(eta))
    if len(eta) > PROBES:  # random signs give the diagonal on average, in time linear in it
        probes = np.random.default_rng(0).choice([-1, 1], (PROBES, len(eta))) / PROBES**0.5
    return (jax.vmap(lambda v: loss.curvature_times(eta, y, v))(probes) * probes).sum(axis=0)
