"""A function of one row's eta and y, applied to many rows: in a trace, by NumPy or compiled.

Whatever has an entry for each row has the rows on its last axis, except y, which has them on its
first. Eta has the shape ``(*loss.shape, rows)``, or ``(*loss.shape, fits, rows)`` for several fits.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.buffers import aligned
from jaxlin.core.compiled import launch
from jaxlin.core.control import namespace, tiny
from jaxlin.core.threads import runs
from jaxlin.core.types import Array
from jaxlin.interpreter.evaluator import NumpyProgram, kind_of, shared, translated

CAPACITY = 2**15  # numbers in the largest result of a launch, which then stays in the cache
# The same for NumPy. Threads hand Python's lock over at each operation, so these have to be long.
NUMPY_CAPACITY = 2**17
BLOCKS = 64  # a launch computes only as many of its blocks as it needs to

RowFunction = Callable[..., Any]
"""``function(loss, eta, y, *more)`` for one row, where each of ``more`` has the shape of eta."""


class OfRow(Protocol):
    """A pytree of what all rows share, such as a :class:`RowLoss`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def jit(self) -> bool: ...


def slopes_at(loss: RowLoss, eta: Array, y: Array) -> tuple[Array, Array]:
    """The value and slope of each row."""
    return each_row(RowLoss.__call__, loss, eta, y)


def curvatures_at(loss: RowLoss, eta: Array, y: Array) -> Array:
    """The Hessian of each row."""
    return each_row(RowLoss.curvature, loss, eta, y, cost=math.prod(loss.shape) ** 2 // 4 + 1)


def derivatives_at(loss: RowLoss, eta: Array, y: Array) -> tuple[Array, Array, Array]:
    """The value, slope and curvature of each row, in one go."""
    return each_row(_derivatives, loss, eta, y, cost=4)


def _derivatives(loss: RowLoss, eta: Array, y: Array) -> tuple[Array, Array, Array]:
    return *loss(eta, y), loss.curvature(eta, y)


def each_row(
    function: RowFunction, loss: RowLoss, eta: Array, y: Array, *more: Array, cost: int = 0
) -> Any:
    """The results for all rows. ``cost`` is how many numbers a row needs, if more than eta's."""
    return over_rows(function, loss, off_zero(eta), y, *more, cost=cost)


def over_rows(
    function: RowFunction, loss: OfRow, eta: Array, y: Array, *more: Array, cost: int = 0
) -> Any:
    """:func:`each_row` at exactly these etas, for a function that takes no derivative."""
    constants, structure = jax.tree.flatten(loss)
    if namespace(eta, y, *more, *constants) is not np:
        return _mapped(function, loss, eta, y, *more)
    cost = cost or math.prod(loss.shape)
    if not loss.jit:
        one_eta, one_y = (loss.shape, eta.dtype), (y.shape[1:], y.dtype)
        kinds = *map(kind_of, constants), one_eta, one_y, *[one_eta] * len(more)
        if (program := translated(function, structure, kinds)) is not None:
            return _by_numpy(program, constants, len(loss.shape), cost, y, eta, *more)
    return _by_launches(function, cost, loss, y, eta, *more)


def off_zero(eta: Array) -> Array:
    """Fits start at eta = 0, exactly where autodiff misjudges the slope of forms such as
    ``max(eta, 0) + log1p(exp(-abs(eta)))``. Just beside it, the slope is right."""
    xp = namespace(eta)
    if xp is np and not np.count_nonzero(eta == 0):
        return eta
    return eta + xp.where(eta == 0, tiny(eta), 0.0)


def _mapped(function: RowFunction, loss: OfRow, eta: Array, y: Array, *more: Array) -> Any:
    mapped, others = functools.partial(function, loss), (-1,) * len(more)
    if eta.ndim > len(loss.shape) + 1:
        mapped = jax.vmap(mapped, (-1, None, *others), -1)
    return jax.vmap(mapped, (-1, 0, *others), -1)(eta, y, *more)


def _by_numpy(
    program: NumpyProgram, constants: list[Array], rank: int, cost: int, y: Array, *etas: Array
) -> Any:
    """A part at a time, so that the intermediate arrays stay in the cache."""
    layout, fixed = etas[0].shape[rank:], list(map(shared, constants))
    eta, *more = [each[..., None, :] for each in etas] if len(layout) == 1 else etas
    by_row, (fits, n), most = (
        [eta, y.T[..., None, :], *more],
        eta.shape[-2:],
        NUMPY_CAPACITY // cost,
    )
    if fits * n <= most:
        return program.results.unflatten([_whole(a, layout) for a in program(fixed + by_row)])
    results: list[Array] = []
    length = min(n, max(16, most))  # NumPy is quickest on long rows
    for some, rows in itertools.product(runs(0, fits, max(1, most // length)), runs(0, n, length)):
        parts = [a[..., some, rows] if a.shape[-2] > 1 else a[..., rows] for a in by_row]
        outputs = program(fixed + parts)
        results = results or [np.empty((*a.shape[:-2], fits, n), a.dtype) for a in outputs]
        for whole, part in zip(results, outputs, strict=True):
            whole[..., some, rows] = part
    return program.results.unflatten([_whole(a, layout) for a in results])


def _whole(values: Array, layout: tuple[int, ...]) -> Array:
    """An output with an entry for each row and fit, even if it is the same for all of them."""
    if len(layout) == 1:
        values = values[..., 0, :]
    if values.shape[-len(layout) :] == layout:
        return values
    return np.broadcast_to(values, values.shape[: -len(layout)] + layout).copy()


def _by_launches(function: RowFunction, cost: int, loss: OfRow, y: Array, *etas: Array) -> Any:
    """Every launch has the same shape, so that no number of rows compiles anything."""
    layout = etas[0].shape[len(loss.shape) :]
    if len(layout) > 1:
        y, etas = np.concatenate([y] * layout[0]), tuple(a.reshape(*loss.shape, -1) for a in etas)
    block = 2 ** max(0, int(math.log2(CAPACITY / BLOCKS / cost)))
    capacity, counts, launched = BLOCKS * block, [], []
    for first in range(0, max(len(y), 1), capacity):
        count = min(capacity, len(y) - first)
        ys = aligned((capacity, *y.shape[1:]), y.dtype)
        ys[:count], ys[count : count + block] = y[first : first + count], y[0] if len(y) else 0
        padded = [aligned((*loss.shape, capacity), float) for _ in etas]
        for buffer, eta in zip(padded, etas, strict=True):
            buffer[..., :count] = eta[..., first : first + count]
            buffer[..., count : count + block] = 1.0
        counts.append(count)
        launched.append(launch(_by_blocks, Partial(function), loss, np.int64(count), ys, *padded))

    def joined(*parts: Array) -> Array:
        used = [np.asarray(a)[..., :count] for a, count in zip(parts, counts, strict=True)]
        whole = used[0] if len(used) == 1 else np.concatenate(used, axis=-1)
        return whole.reshape(*whole.shape[:-1], *layout)

    return jax.tree.map(joined, *launched)


def _by_blocks(function: RowFunction, loss: OfRow, count: Array, y: Array, *etas: Array) -> Any:
    """The results for the first ``count`` rows of one compiled launch."""
    block = len(y) // BLOCKS
    take = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
    put = functools.partial(lax.dynamic_update_slice_in_dim, allow_negative_indices=False)

    @functools.partial(jax.jit, inline=True)  # traced once, for its shapes and for the loop
    def part(start: Array) -> Any:
        eta, *more = (take(each, start, block, each.ndim - 1) for each in etas)
        return _mapped(function, loss, eta, take(y, start, block), *more)

    def fill(state: tuple[Array, Any]) -> tuple[Array, Any]:
        start, results = state
        return start + block, jax.tree.map(
            lambda whole, new: put(whole, new, start, new.ndim - 1), results, part(start)
        )

    empty = jax.tree.map(
        lambda a: jnp.zeros((*a.shape[:-1], len(y)), a.dtype), part.eval_shape(count)
    )
    return lax.while_loop(lambda state: state[0] < count, fill, (0 * count, empty))[1]
