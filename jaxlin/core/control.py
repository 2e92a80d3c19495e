"""Control flow that lets one solver run inside a trace or on the host.

A small problem is solved by one compiled program. On a large one, the same solver code runs in
NumPy between compiled passes over the data, which lets threads share each pass and compiles only
the pieces that the fit turns out to need.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxlin.core.types import Flag, Scalar

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-300  # keeps 0/0 at 0; XLA flushes subnormal numbers to zero
FLOAT32_DIGITS = 23 / 52  # of float64's. Only a caller's own trace is ever in float32.


_FLOAT32 = np.dtype(np.float32)
_CONCRETE = {np.ndarray, np.float64, np.bool_, np.int64, float, int}  # isinstance is slow on these


def is_traced(tree: Any) -> bool:
    return namespace(*jax.tree.leaves(tree)) is not np


def namespace(*arrays: object) -> Any:
    """``jax.numpy`` if any is a tracer, otherwise ``numpy``."""
    for array in arrays:
        if type(array) not in _CONCRETE and isinstance(array, Tracer):
            return jnp
    return np


def loosened(threshold: float, x: Any) -> float:
    """A threshold chosen for float64, asking for the same share of the digits that ``x`` has."""
    return threshold**FLOAT32_DIGITS if x.dtype == _FLOAT32 else threshold


def tiny(x: Any) -> float:
    return 1e-30 if x.dtype == _FLOAT32 else TINY


def while_loop[T](proceed: Callable[[T], Flag | bool], body: Callable[[T], T], state: Any) -> T:
    if is_traced(state):
        return jax.lax.while_loop(proceed, body, state)
    while proceed(state):
        state = body(state)
    return state


def cond[T](predicate: Flag | bool, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """Compute one of two results."""
    if isinstance(predicate, Tracer):
        return jax.lax.cond(predicate, if_true, if_false)
    return if_true() if predicate else if_false()


def select[T](predicate: Flag | bool, if_true: T, if_false: T) -> T:
    """Keep one of two pytrees that are both at hand."""
    if isinstance(predicate, Tracer):
        return jax.tree.map(lambda a, b: jnp.where(predicate, a, b), if_true, if_false)
    return if_true if predicate else if_false


def where(predicate: Flag | bool, if_true: Scalar, if_false: Scalar) -> Any:
    """``np.where`` for single floats. On the host it takes a tenth of the time."""
    if type(predicate) is np.bool_ and namespace(if_true, if_false) is np:
        return np.float64(if_true if predicate else if_false)
    return namespace(predicate, if_true, if_false).where(predicate, if_true, if_false)
