"""A loss's values and derivatives at etas that are on the host."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.buffers import aligned
from jaxlin.core.compiled import launch
from jaxlin.core.control import Array, tiny

CAPACITY = 2**15  # numbers in the largest result of a launch
BLOCKS = 64  # a launch computes only as many of its blocks as it needs to


def slopes_at(loss: RowLoss, eta: Array, y: Array) -> tuple[Array, Array]:
    """The value and slope of each row. Rows are on the last axis, but on the first of ``y``."""
    values, slopes = in_launches(_slopes, math.prod(loss.shape), loss, eta, y)
    return values, slopes


def curvatures_at(loss: RowLoss, eta: Array, y: Array) -> Array:
    """The Hessian of each row."""
    return in_launches(_curvatures, math.prod(loss.shape) ** 2 // 4 + 1, loss, eta, y)[0]


def derivatives_at(loss: RowLoss, eta: Array, y: Array) -> list[Array]:
    """The value, slope and curvature of each row, in one go."""
    return in_launches(_derivatives, 4, loss, eta, y)


def in_launches(kernel: Any, cost: int, loss: RowLoss, eta: Array, y: Array) -> list[Array]:
    """Every launch has the same shape, so that no number of rows compiles anything."""
    block = 2 ** max(0, int(math.log2(CAPACITY / BLOCKS / cost)))
    capacity, parts = BLOCKS * block, []
    for first in range(0, len(y), capacity):
        count = min(capacity, len(y) - first)
        etas, ys = (
            aligned((*loss.shape, capacity), float),
            aligned((capacity, *y.shape[1:]), y.dtype),
        )
        etas[..., :count], ys[:count] = eta[..., first : first + count], y[first : first + count]
        etas[..., count : count + block], ys[count : count + block] = 1.0, y[0]
        parts.append((count, launch(kernel, loss, etas, ys, np.int64(count))))
    results = zip(
        *([np.asarray(a)[..., :count] for a in part] for count, part in parts), strict=True
    )
    return [each[0] if len(each) == 1 else np.concatenate(each, axis=-1) for each in results]


def by_blocks(function: Callable[..., Any], eta: Array, y: Array, count: Array) -> Any:
    """Within a launch, ``function(eta, y)`` for the first ``count`` rows."""
    block = len(y) // BLOCKS
    rows = jax.jit(jax.vmap(function, (-1, 0), -1), inline=True)

    def part(start: Array) -> Any:
        take = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
        return rows(off_zero(take(eta, start, block, eta.ndim - 1)), take(y, start, block))

    def fill(state: tuple[Array, Any]) -> tuple[Array, Any]:
        start, results = state
        put = functools.partial(lax.dynamic_update_slice_in_dim, allow_negative_indices=False)
        return start + block, jax.tree.map(
            lambda whole, new: put(whole, new, start, new.ndim - 1), results, part(start)
        )

    empty = jax.tree.map(lambda a: jnp.zeros((*a.shape[:-1], len(y))), jax.eval_shape(part, count))
    return lax.while_loop(lambda state: state[0] < count, fill, (0 * count, empty))[1]


def _slopes(loss: RowLoss, eta: Array, y: Array, count: Array) -> Any:
    return by_blocks(loss.__call__, eta, y, count)


def _derivatives(loss: RowLoss, eta: Array, y: Array, count: Array) -> Any:
    return by_blocks(lambda eta, y: (*loss(eta, y), loss.curvature(eta, y)), eta, y, count)


def _curvatures(loss: RowLoss, eta: Array, y: Array, count: Array) -> Any:
    return [by_blocks(loss.curvature, eta, y, count)]


def off_zero(eta: Array) -> Array:
    """Fits start at eta = 0, exactly where autodiff misjudges the slope of forms such as
    ``max(eta, 0) + log1p(exp(-abs(eta)))``. Just beside it, the slope is right."""
    return eta + jnp.where(eta == 0, tiny(eta), 0.0)
