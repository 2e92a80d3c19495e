"""Making the powers in a piecewise function safe to differentiate.

The curvature of ``maximum(r, 0) ** 1.5`` is zero wherever r is negative, but autodiff multiplies
that zero by the power's infinite curvature at 0 and gets NaN. A power of a negative number in the
unused branch of a ``where`` does the same. Such a power keeps its value and is held constant.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxlin.core.types import Array
from jaxlin.interpreter.jaxprs import equations, mapped, replaced

PIECEWISE = {"max", "min", "clamp", "select_n"}


def with_safe_powers(jaxpr: Any) -> Any:
    """A jaxpr with the powers at its top level made safe, or itself if none needs it."""
    if not any(eqn.primitive.name in PIECEWISE for eqn in equations(jaxpr)):
        return jaxpr
    # A power of abs(r) has no flat piece, and its infinite curvature at zero is real.
    sizes = {id(eqn.outvars[0]) for eqn in jaxpr.eqns if eqn.primitive.name == "abs"}

    def rewrite(eqn: Any) -> Any:
        name = eqn.primitive.name
        if name not in _SAFE or id(eqn.invars[0]) in sizes or _is_whole(eqn.invars[-1]):
            return eqn
        return replaced(eqn, _SAFE[name], eqn.invars)

    return mapped(jaxpr, rewrite)


def _is_whole(atom: Any) -> bool:
    return isinstance(atom, core.Literal) and not np.any(np.asarray(atom.val) % 1)


@jax.jit
def safe_power(base: Array, exponent: Array) -> Array:
    held = (base <= 0) & (exponent > 0) & (exponent % 1 != 0)
    power = jax.lax.pow(jnp.where(held, 1, base), exponent)
    return jnp.where(held, jnp.where(base == 0, 0, jnp.nan), power).astype(power.dtype)


@jax.jit
def safe_root(base: Array) -> Array:
    root = jnp.sqrt(jnp.where(base <= 0, 1, base))
    return jnp.where(base <= 0, jnp.where(base == 0, 0, jnp.nan), root).astype(root.dtype)


_SAFE = {"pow": safe_power, "sqrt": safe_root}
