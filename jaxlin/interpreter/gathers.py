"""The primitives that read or write an array at computed indices, as NumPy functions.

Their values have the two row axes that ``primitives.py`` describes, so each row may have indices of
its own. The terms are those of ``jax.lax.GatherDimensionNumbers``.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from jaxlin.interpreter.elementwise import Values


def dynamic_slice(eqn: Any, operand: Values, *starts: Values) -> Values:
    return _taken(operand, _window(operand, starts, eqn.params["slice_sizes"]))


def dynamic_update_slice(eqn: Any, operand: Values, update: Values, *starts: Values) -> Values:
    result = _writable(operand, update, *starts)
    result[_window(result, starts, update.shape[:-2])] = update
    return result


def gather(eqn: Any, operand: Values, indices: Values) -> Values:
    shape = eqn.outvars[0].aval.shape
    index, inside = _entries(operand, indices, shape, *eqn.params["dimension_numbers"])
    taken = _taken(operand, index)
    if eqn.params["mode"] == GatherScatterMode.FILL_OR_DROP:
        taken = np.where(inside, taken, np.asarray(eqn.params["fill_value"], taken.dtype))
    return np.broadcast_to(taken, (*shape, *taken.shape[-2:]))


def scatter(eqn: Any, operand: Values, indices: Values, updates: Values) -> Values:
    """Set the entries, or for ``scatter-add`` add to them."""
    result = _writable(operand, indices, updates)
    index, inside = _entries(result, indices, updates.shape[:-2], *eqn.params["dimension_numbers"])
    kept = inside | (eqn.params["mode"] == GatherScatterMode.CLIP)
    kept, updates, *places = np.broadcast_arrays(kept, updates, *index)
    chosen = tuple(place[kept] for place in places)
    if eqn.primitive.name == "scatter":
        result[chosen] = updates[kept]
    else:
        np.add.at(result, chosen, updates[kept])
    return result


def _taken(operand: Values, index: tuple[Values, ...]) -> Values:
    """``operand[index]``, which is many times quicker if all the rows read the same entries."""
    if any(place.shape[-2:] != (1, 1) for place in index[:-2]) or len(index) == 2:
        return operand[index]
    return operand[tuple(place[..., 0, 0] for place in index[:-2])]


def _writable(operand: Values, *others: Values) -> Values:
    """A copy of ``operand`` for each row that it or any of the others has."""
    rows = np.broadcast_shapes(*(a.shape[-2:] for a in (operand, *others)))
    return np.broadcast_to(operand, (*operand.shape[:-2], *rows)).copy()


def _window(operand: Values, starts: Sequence[Values], sizes: Sequence[int]) -> tuple[Values, ...]:
    """The index of a box of these sizes, which is moved inside the operand if it sticks out."""
    *offsets, fits, rows = np.indices((*sizes, *operand.shape[-2:]), sparse=True)
    axes = zip(starts, offsets, sizes, operand.shape, strict=False)
    index = [start.clip(0, length - size) + offset for start, offset, size, length in axes]
    return *index, fits, rows


def _entries(
    operand: Values,
    indices: Values,
    shape: Sequence[int],
    offset_dims: Sequence[int],
    collapsed_dims: Sequence[int],
    start_index_map: Sequence[int],
    operand_batching_dims: Sequence[int],
    indices_batching_dims: Sequence[int],
) -> tuple[tuple[Values, ...], Values]:
    """The operand's index for each entry of a result of ``shape``, and whether it was in range."""
    *counters, fits, rows = np.indices((*shape, *operand.shape[-2:]), sparse=True)
    batch_dims = [axis for axis in range(len(shape)) if axis not in offset_dims]
    offsets, index, inside = iter(offset_dims), [], np.ones((1, 1), bool)
    for axis, length in enumerate(operand.shape[:-2]):
        if axis in operand_batching_dims:
            place = counters[batch_dims[indices_batching_dims[operand_batching_dims.index(axis)]]]
        elif axis in collapsed_dims:
            place = np.zeros_like(rows, shape=[1] * rows.ndim)
        else:
            place = counters[next(offsets)]
        if axis in start_index_map:
            start = np.expand_dims(
                indices[..., start_index_map.index(axis), :, :], tuple(offset_dims)
            )
            clipped = start.clip(0, length - place.size)
            place, inside = place + clipped, inside & (clipped == start)
        index.append(place)
    return (*index, fits, rows), inside
