"""Tracing a user's function together with its gradient, or saying how it has to be rewritten."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.indexing import disagree, guarded
from jaxlin.autodiff.logarithms import with_safe_logarithms
from jaxlin.autodiff.staging import Staged, stage
from jaxlin.core.control import is_traced
from jaxlin.core.types import Array, Flag
from jaxlin.interpreter.evaluator import evaluate


def stage_scalar(
    function: Callable[..., Any],
    name: str,
    *examples: Any,
    as_written: bool = False,
    traced: bool = False,
) -> Staged:
    """Stage a user's function with its gradient, or say how it has to be rewritten."""

    def checked(*args: Any) -> Array:
        result = function(*args)
        if not isinstance(result, jax.Array | np.ndarray | np.number | float | int):
            raise TypeError(f"{name} must return a number, not {type(result).__name__}")
        if np.size(result) != 1:
            raise ValueError(
                f"{name} must return one number, not an array of shape {np.shape(result)}; "
                "reduce it, for example with jnp.sum"
            )
        if np.iscomplexobj(result):
            raise TypeError(f"{name} must return a real number, not a complex one")
        return jnp.asarray(result, float).reshape(())

    with explained_tracing(name):
        return stage(
            jax.value_and_grad(checked if as_written else with_safe_logarithms(checked)),
            *examples,
            traced=traced,
        )


def stage_function(function: Callable[..., Any], name: str, size: int, traced: bool) -> Staged:
    """:func:`stage_scalar` for a function of one flat vector, whose indices must be in range."""
    staged = stage_scalar(function, name, np.zeros(size), traced=traced)
    if not traced:
        require_in_range(staged, name, (size,))
    return staged


def require_in_range(staged: Staged, name: str, shape: tuple[int, ...]) -> None:
    """Refuse a function of one array that reads past the end of some array."""
    if not is_traced(staged) and (copy := guarded(staged)) is not None:
        x = np.random.default_rng(0).uniform(0.2, 0.8, shape)
        if evaluate(_values_disagree, staged, copy, x):
            raise IndexError(
                f"{name} reads an array at an index that is out of range; count from 0"
            )


def _values_disagree(function: Staged, copy: Staged, x: Array) -> Flag:
    return disagree(*(jax.tree.leaves(each(x))[0] for each in (function, copy))).any()


@contextlib.contextmanager
def explained_tracing(name: str) -> Iterator[None]:
    """Turn JAX's complaints about a user's function into how it has to be rewritten."""
    try:
        yield
    except jax.errors.TracerBoolConversionError as error:
        raise TypeError(
            f"{name} branches on a value with Python's if, and, or, max or min; write "
            "jnp.where(condition, a, b), jnp.maximum or jnp.minimum instead"
        ) from error
    except (
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
        jax.errors.ConcretizationTypeError,
    ) as error:
        raise TypeError(
            f"{name} passes a value to NumPy, SciPy, math, float() or int(), which JAX cannot "
            "follow; write it with jax.numpy instead (jnp.exp for np.exp, and so on)"
        ) from error
