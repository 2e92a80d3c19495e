"""Derivatives of a block's loss in the parameters.

Autodiff differentiates the loss in eta only, row by row, and the block of X applies the chain
rule. The parameters ``theta`` have one row for each output, or are a vector if there is one.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.by_row import off_zero
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.control import Array
from jaxlin.data.rows import Batch
from jaxlin.matrices.block import triangle_index, unpack

PROBES = 12


def _by_row(function: Callable[..., Any], theta: Array, batch: Batch, *more: Array) -> Any:
    """``function(eta, y, *more)`` for each row, weighted, with the rows on the last axis."""
    eta = batch.design.matvec(theta)
    if batch.observed.offset is not None:
        eta += batch.observed.offset.T
    eta = off_zero(eta)
    axes = (-1, 0) + (-1,) * len(more)
    return jax.tree.map(batch.weigh, jax.vmap(function, axes, -1)(eta, batch.observed.y, *more))


def value_and_gradient(loss: RowLoss, theta: Array, batch: Batch) -> tuple[Array, Array]:
    values, slopes = _by_row(loss, theta, batch)
    return values.sum(axis=-1), batch.design.rmatvec(slopes)


def hessian_times(loss: RowLoss, theta: Array, direction: Array, batch: Batch) -> Array:
    return batch.design.rmatvec(
        _by_row(loss.curvature_times, theta, batch, batch.design.matvec(direction))
    )


def hessian_diagonal(loss: RowLoss, theta: Array, batch: Batch) -> Array:
    def diagonal(eta: Array, y: Array) -> Array:
        if not loss.shape:
            return loss.curvature(eta, y)
        probes = np.eye(len(eta))
        if len(eta) > PROBES:  # random signs give the diagonal on average, in time linear in it
            probes = np.random.default_rng(0).choice([-1, 1], (PROBES, len(eta))) / PROBES**0.5
        return (jax.vmap(lambda v: loss.curvature_times(eta, y, v))(probes) * probes).sum(axis=0)

    return batch.design.squared().rmatvec(_by_row(diagonal, theta, batch))


def hessian_blocks(
    loss: RowLoss, theta: Array, batch: Batch, dtype: Any = float, fits: int = 1
) -> Array:
    """One Gram matrix, or one for each pair of outputs in the upper triangle."""
    curvature = _by_row(loss.curvature, theta, batch)
    pairs = curvature[np.triu_indices(*loss.shape)] if loss.shape else curvature[None]
    # This changes no value, as dead rows are zero. But XLA stores a quotient, where it would
    # recompute cheaper operations for each column that they multiply.
    return batch.design.gram(pairs / jnp.where(batch.live, 1.0, 2.0)[None], dtype, fits)


def rough_hessian_blocks(loss: RowLoss, theta: Array, batch: Batch) -> Array:
    """In float32, which takes less than half the time."""
    return hessian_blocks(loss, theta, batch, np.float32)


def assemble(blocks: Array) -> Array:
    """The whole Hessian from the sum of :func:`hessian_blocks`."""
    blocks = unpack(blocks)
    if len(blocks) == 1:
        return blocks[0]
    hessian = blocks[triangle_index(len(blocks))].transpose(0, 2, 1, 3)
    return hessian.reshape(len(hessian) * blocks.shape[1], -1)
