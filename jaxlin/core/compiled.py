"""Running a function as a compiled float64 program, from a cache of bounded size."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.core.control import is_traced

T = TypeVar("T")

MAX_PROGRAMS = 128  # each holds a few megabytes; one fit uses between one and six

_lock = threading.Lock()  # threads that start a pass together must get the same program


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _program(function: Callable[..., Any], structure: Any, shapes: Any) -> Callable[..., Any]:
    def program(*leaves: Any) -> Any:
        # An accelerator would otherwise multiply float32 matrices in reduced precision. A CPU
        # never does, and on jax 0.12.2 the setting makes its products three times slower.
        with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest"):
            results = function(*structure.unflatten(leaves))
        # A weakly typed result, passed back in, would compile the program again.
        return jax.tree.map(
            lambda a: a.astype(a.dtype) if jax.typeof(a).weak_type else a,
            jax.tree.map(jnp.asarray, results),
        )

    return jax.jit(program)


def launch(function: Callable[..., T], *args: Any) -> T:
    """Start ``function(*args)`` compiled. The JAX arrays returned may still be in the making."""
    leaves, structure = jax.tree.flatten(args)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    with _lock:
        program = _program(function, structure, shapes)
    with jax.enable_x64(True):  # local to the thread, so it is entered at each call
        return program(*leaves)


def to_host(tree: T) -> T:
    """Wait for results and return them in NumPy, where they stay float64."""
    return jax.tree.map(np.asarray, tree)


def call(function: Callable[..., T], *args: Any) -> T:
    """``function(*args)``: inline within a trace, otherwise compiled and returned in NumPy."""
    return function(*args) if is_traced(args) else to_host(launch(function, *args))
