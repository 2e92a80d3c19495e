"""The primitives that act on each entry alone, as NumPy functions that agree with XLA's."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.lax import RoundingMethod
from numpy.typing import NDArray

Values = NDArray[Any]
Rule = Callable[..., Any]


def _special(name: str) -> Rule:
    def function(*inputs: Values) -> Values:
        import scipy.special  # imported here because most losses never need its 0.2 s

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


def _polynomial(x: Values, *coefficients: Values) -> Values:
    """Horner's rule. The coefficients start with the constant."""
    total = np.ones_like(x) * coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _sinpi(x: Values) -> Values:
    """``sin(pi * x)``, which is exactly zero at whole numbers."""
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2))


def _shift_right_logical(x: Values, places: Values) -> Values:
    unsigned = f"u{x.itemsize}"
    return (x.view(unsigned) >> places.view(unsigned)).view(x.dtype)


ELEMENTWISE: dict[str, Rule] = {
    "add": np.add,
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "polynomial": _polynomial,
    "nextafter": np.nextafter,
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
    "log2": np.log2,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(0.5 - abs(np.fmod(x, 2))),
    "atan2pi": lambda a, b: np.arctan2(a, b) / np.pi,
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
    "erf_inv": _special("erfinv"),
    "igamma": _special("gammainc"),
    "igammac": _special("gammaincc"),
    "regularized_incomplete_beta": _special("betainc"),
    "bessel_i0e": _special("i0e"),
    "bessel_i1e": _special("i1e"),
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
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "shift_right_logical": _shift_right_logical,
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


def _rounding(eqn: Any) -> Rule:
    if eqn.params["rounding_method"] == RoundingMethod.TO_NEAREST_EVEN:
        return np.rint
    return lambda x: np.where(abs(x - np.trunc(x)) == 0.5, x + np.sign(x) / 2, np.rint(x))


def _reinterpretation(eqn: Any) -> Rule | None:
    target = eqn.params["new_dtype"]
    return (
        (lambda x: x.view(target)) if target.itemsize == eqn.invars[0].aval.dtype.itemsize else None
    )


# These depend on an equation's parameters, so each entry makes the function.
CONFIGURED: dict[str, Callable[[Any], Rule | None]] = {
    "round": _rounding,
    "bitcast_convert_type": _reinterpretation,
    "div": _division,
    "integer_pow": _integer_power,
    "convert_element_type": _conversion,
}
