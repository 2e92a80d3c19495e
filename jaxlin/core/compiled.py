"""Running a function as a compiled float64 program, from a cache of bounded size."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.core.control import is_traced
from jaxlin.core.devices import beside, full_precision

MAX_PROGRAMS = 128  # each holds a few megabytes; one fit uses between one and six

_lock = threading.Lock()  # threads that start a pass together must get the same program
_era: list[object] = [None]


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _program(
    function: Callable[..., Any], structure: Any, shapes: Any, era: Any
) -> Callable[..., Any]:
    def program(*leaves: Any) -> Any:
        with full_precision():
            results = function(*structure.unflatten(leaves))
        # A weakly typed result, passed back in, would compile the program again.
        return jax.tree.map(
            lambda a: a.astype(a.dtype) if jax.typeof(a).weak_type else a,
            jax.tree.map(jnp.asarray, results),
        )

    return jax.jit(program)


@contextlib.contextmanager
def compiling_afresh() -> Iterator[None]:
    """A context in which no program that was compiled before it is used."""
    _era[0] = object()
    try:
        yield
    finally:
        _era[0] = None


def in_callers_trace[T](function: Callable[..., T], *args: Any) -> T:
    """``jax.jit(function)(*args)``, in the caller's precision and under its transformations."""
    leaves, structure = jax.tree.flatten(args)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    with _lock:
        program = _program(function, structure, shapes, _era[0])
    return program(*leaves)


def launch[T](function: Callable[..., T], *args: Any) -> T:
    """Start ``function(*args)`` compiled. The JAX arrays returned may still be in the making."""
    # Both are local to the thread. The second runs it now even within a caller's jit.
    with jax.enable_x64(True), jax.core.eval_context(), beside(args):
        return in_callers_trace(function, *args)


def to_host[T](tree: T) -> T:
    """Wait for results and return them in NumPy, where they stay float64."""
    return jax.tree.map(np.asarray, tree)


def call[T](function: Callable[..., T], *args: Any) -> T:
    """``function(*args)``: inline within a trace, otherwise compiled and returned in NumPy."""
    return function(*args) if is_traced(args) else to_host(launch(function, *args))
