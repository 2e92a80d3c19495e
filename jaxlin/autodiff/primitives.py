"""JAX's primitives as NumPy functions, each applied to many rows at once.

A jaxpr describes one row. Here each of its values has two more axes at the end, for the fits that
are made together and for the rows. Either axis has length 1 where the value does not vary along
it, and a scalar that varies along neither may have no axes at all.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.autodiff import gathers

Values = NDArray[Any]
Rule = Callable[..., Any]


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


def _special(name: str) -> Rule:
    def function(*inputs: Values) -> Values:
        import scipy.special  # imported here because most losses never need its 40 ms

        return getattr(scipy.special, name)(*inputs)

    return function


def _select(which: Values, *cases: Values) -> Values:
    if which.dtype == bool:
        return np.where(which, cases[1], cases[0])
    return np.choose(which, cases, mode="clip")


def bit_mask(which: Values) -> Values:
    """All the bits of a float64 where ``which`` holds, and none elsewhere."""
    return np.negative(which, dtype=np.int64)


def masked(mask: Values, x: Values) -> Values:
    """``np.where(mask, x, 0.0)``"""
    return (x.view(np.int64) & mask).view(np.float64)


def unmasked(mask: Values, x: Values) -> Values:
    """``np.where(mask, 0.0, x)``"""
    return masked(~mask, x)


def blended(mask: Values, if_false: Values, if_true: Values) -> Values:
    """``np.where(mask, if_true, if_false)``"""
    bits = if_false.view(np.int64)
    return ((bits ^ if_true.view(np.int64)) & mask ^ bits).view(np.float64)


ELEMENTWISE: dict[str, Rule] = {
    "add": np.add,
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.absolute,
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),  # XLA keeps the sign of a zero
    "floor": np.floor,
    "ceil": np.ceil,
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "square": np.square,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    "pow": np.float_power,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "lgamma": lambda x: _special("gammaln")(np.where(x == -np.inf, np.inf, x)),
    "digamma": _special("digamma"),
    "polygamma": _special("polygamma"),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "is_finite": np.isfinite,
    "select_n": _select,
}


def _division(eqn: Any) -> Rule:
    """XLA rounds a quotient of integers towards zero."""
    if eqn.outvars[0].aval.dtype.kind == "f":
        return np.divide
    return lambda a, b: (a - np.fmod(a, b)) // b


def _integer_power(eqn: Any) -> Rule:
    """A whole power by repeated squaring, as in XLA. NumPy's own takes ten times as long."""

    def power(x: Values, exponent: int) -> Values:
        if exponent < 0:
            return 1 / power(x, -exponent)
        if exponent < 2:
            return x if exponent else np.ones_like(x)
        even = np.square(power(x, exponent // 2))
        return even * x if exponent % 2 else even

    return functools.partial(power, exponent=eqn.params["y"])


def _conversion(eqn: Any) -> Rule:
    """XLA turns NaN into the integer 0, and a float that is out of range into the nearest one."""
    source, target = eqn.invars[0].aval.dtype, eqn.params["new_dtype"]
    if source.kind != "f" or target.kind not in "iu":
        return lambda x: x.astype(target, copy=False)
    limits = np.iinfo(target)

    def saturated(x: Values) -> Values:
        inside = np.where(x > limits.min, x, np.where(x == x, limits.min, 0)).astype(target)
        return np.where(x >= limits.max, limits.max, inside)

    return saturated


# These depend on an equation's parameters, so each entry makes the function.
CONFIGURED: dict[str, Callable[[Any], Rule]] = {
    "div": _division,
    "integer_pow": _integer_power,
    "convert_element_type": _conversion,
}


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
    "dot_general": _dot,
    "dynamic_slice": gathers.dynamic_slice,
    "dynamic_update_slice": gathers.dynamic_update_slice,
    "gather": gathers.gather,
    "scatter": gathers.scatter,
    "scatter-add": gathers.scatter,
}
