"""JAX's primitives as NumPy functions, each applied to many rows at once.

A jaxpr describes one row. Here each of its values has two more axes at the end, for the fits that
are made together and for the rows. Either axis has length 1 where the value does not vary along
it, and a scalar that varies along neither may have no axes at all.
"""

import math
from typing import Any

import numpy as np

from jaxlin.interpreter import gathers
from jaxlin.interpreter.elementwise import CONFIGURED, ELEMENTWISE, Rule, Values


def rule_for(eqn: Any) -> Rule | None:
    """The function of an equation's inputs that gives its output, or None if the table lacks it."""
    name = eqn.primitive.name
    if name in ELEMENTWISE:
        return ELEMENTWISE[name]
    if name in CONFIGURED:
        return CONFIGURED[name](eqn)
    if name not in STRUCTURAL:
        return None
    function = STRUCTURAL[name]
    return lambda *inputs: function(eqn, *map(with_row_axes, inputs))


def with_row_axes(values: Values) -> Values:
    return values if values.ndim else values.reshape(1, 1)


def _shape(eqn: Any) -> tuple[int, ...]:
    """The shape of an equation's output for one row."""
    return tuple(eqn.outvars[0].aval.shape)


def _alike(*arrays: Values) -> list[Values]:
    """The arrays, broadcast to have the same row axes."""
    rows = np.broadcast_shapes(*(a.shape[-2:] for a in arrays))
    return [np.broadcast_to(a, (*a.shape[:-2], *rows)) for a in arrays]


def _broadcast(eqn: Any, x: Values) -> Values:
    kept = [1] * len(_shape(eqn))
    for axis, length in zip(eqn.params["broadcast_dimensions"], x.shape, strict=False):
        kept[axis] = length
    x = x.reshape(*kept, *x.shape[-2:])
    return x if tuple(kept) == _shape(eqn) else np.broadcast_to(x, (*_shape(eqn), *x.shape[-2:]))


def _reshape(eqn: Any, x: Values) -> Values:
    if eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None:
        x = x.transpose(*eqn.params["dimensions"], -2, -1)
    return x.reshape(*_shape(eqn), *x.shape[-2:])


def _slice(eqn: Any, x: Values) -> Values:
    starts, stops = eqn.params["start_indices"], eqn.params["limit_indices"]
    strides = eqn.params["strides"] or [1] * len(starts)
    return x[tuple(map(slice, starts, stops, strides, strict=True))]


def _split(eqn: Any, x: Values) -> list[Values]:
    return np.split(x, np.cumsum(eqn.params["sizes"])[:-1], eqn.params["axis"])


def _pad(eqn: Any, x: Values, filler: Values) -> Values:
    """Pad each axis before, after and between its entries. A negative amount crops it."""
    (x, filler), places, kept, shape = _alike(x, filler), [], [], []
    for length, (before, after, between) in zip(
        x.shape, eqn.params["padding_config"], strict=False
    ):
        first, span = max(before, 0), length + max(length - 1, 0) * between
        shape.append(first + span + max(after, 0))
        places.append(slice(first, first + span, between + 1))
        kept.append(slice(max(-before, 0), shape[-1] + min(after, 0)))
    padded = np.full((*shape, *x.shape[-2:]), filler)
    padded[tuple(places)] = x
    return padded[tuple(kept)]


def _iota(eqn: Any) -> Values:
    indices = np.indices((*_shape(eqn), 1, 1), eqn.params["dtype"], sparse=True)
    return np.broadcast_to(indices[eqn.params["dimension"]], (*_shape(eqn), 1, 1))


def _reduction(ufunc: np.ufunc) -> Rule:
    return lambda eqn, x: ufunc.reduce(x, tuple(eqn.params["axes"]), x.dtype)


def _accumulation(ufunc: np.ufunc) -> Rule:
    def accumulated(eqn: Any, x: Values) -> Values:
        axis = eqn.params["axis"]
        if eqn.params["reverse"]:
            return np.flip(ufunc.accumulate(np.flip(x, axis), axis, x.dtype), axis)
        return ufunc.accumulate(x, axis, x.dtype)

    return accumulated


def _position(find: Rule) -> Rule:
    return lambda eqn, x: find(x, *eqn.params["axes"]).astype(eqn.params["index_dtype"])


def _sort(eqn: Any, *operands: Values) -> list[Values]:
    alike, axis = _alike(*operands), eqn.params["dimension"]
    order = np.lexsort(alike[: eqn.params["num_keys"]][::-1], axis)
    return [np.take_along_axis(each, order, axis) for each in alike]


def _dot(eqn: Any, a: Values, b: Values) -> Values:
    """A general dot product as a stack of matrix products, with the row axes in front."""
    (a_summed, b_summed), (a_batch, b_batch) = eqn.params["dimension_numbers"]

    def stacked(x: Values, batch: Any, summed: Any) -> Values:
        free = [axis for axis in range(x.ndim - 2) if axis not in (*batch, *summed)]
        sizes = (math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed))
        return x.transpose(-2, -1, *batch, *free, *summed).reshape(*x.shape[-2:], *sizes)

    product = stacked(a, a_batch, a_summed) @ stacked(b, b_batch, b_summed).mT
    product = product.reshape(*product.shape[:2], *_shape(eqn))
    return np.moveaxis(product, (0, 1), (-2, -1)).astype(eqn.outvars[0].aval.dtype, copy=False)


# These move entries about within a row. Each takes the equation, and then its inputs.
STRUCTURAL: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": lambda eqn, x: x.transpose(*eqn.params["permutation"], -2, -1),
    "rev": lambda eqn, x: np.flip(x, tuple(eqn.params["dimensions"])),
    "slice": _slice,
    "split": _split,
    "unstack": lambda eqn, x: list(np.moveaxis(x, eqn.params["axis"], 0)),
    "concatenate": lambda eqn, *xs: np.concatenate(_alike(*xs), eqn.params["dimension"]),
    "stack": lambda eqn, *xs: np.stack(_alike(*xs), eqn.params["axis"]),
    "pad": _pad,
    "iota": _iota,
    "reduce_sum": _reduction(np.add),
    "reduce_prod": _reduction(np.multiply),
    "reduce_max": _reduction(np.maximum),
    "reduce_min": _reduction(np.minimum),
    "reduce_and": _reduction(np.bitwise_and),
    "reduce_or": _reduction(np.bitwise_or),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "cumsum": _accumulation(np.add),
    "cumprod": _accumulation(np.multiply),
    "cummax": _accumulation(np.maximum),
    "cummin": _accumulation(np.minimum),
    "cumlogsumexp": _accumulation(np.logaddexp),
    "sort": _sort,
    "dot_general": _dot,
    "dynamic_slice": gathers.dynamic_slice,
    "dynamic_update_slice": gathers.dynamic_update_slice,
    "gather": gathers.gather,
    "scatter": gathers.scatter,
    "scatter-add": gathers.scatter,
}
