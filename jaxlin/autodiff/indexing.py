"""Finding an index that is out of range, which JAX silently clamps.

A function is compared with a copy in which every such read gives an arbitrary number. So a read
that ``jnp.where`` discards is not an error.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.autodiff.staging import Program, Staged
from jaxlin.core.compiled import MAX_PROGRAMS
from jaxlin.core.types import Array
from jaxlin.interpreter.jaxprs import replaced, rewritten

ARBITRARY = 7.618


def guarded(function: Staged) -> Staged | None:
    """The copy, or None if the function has no index that could be out of range."""
    program = _guarded(function.program)
    return None if program is None else function.replace(program=program)


def disagree(value: Array, guarded_value: Array) -> Array:
    return ~jnp.isclose(value, guarded_value, rtol=1e-5, atol=0, equal_nan=True)


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _guarded(program: Program) -> Program | None:
    with jax.enable_x64(True):
        jaxpr = rewritten(program.jaxpr, _guard)
    return None if jaxpr is program.jaxpr else Program(jaxpr)


def _guard(eqn: Any) -> Any:
    name, modes = eqn.primitive.name, lax.GatherScatterMode
    if name not in ("gather", "dynamic_slice") or eqn.params.get("mode") == modes.CLIP:
        return eqn
    fill = np.array(ARBITRARY).astype(eqn.outvars[0].aval.dtype)
    if name == "gather":
        filling = {"mode": modes.FILL_OR_DROP, "fill_value": fill.item()}
        return eqn.replace(params=eqn.params | filling)
    sizes = eqn.params["slice_sizes"]

    def read(array: Array, *starts: Array) -> Array:
        limits = zip(starts, sizes, array.shape, strict=True)
        inside = jnp.array([(start >= 0) & (start + size <= end) for start, size, end in limits])
        return jnp.where(inside.all(), lax.dynamic_slice(array, starts, sizes), fill)

    return replaced(eqn, jax.jit(read), eqn.invars)
