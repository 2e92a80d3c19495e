"""Special functions that JAX lacks, or differentiates slowly."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# Stirling's series, from its last term. For an argument above 6 it is exact to 1e-13.
STIRLING = 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12


@jax.jit
def logaddexp(a: Array | float, b: Array | float) -> Array:
    """``log(exp(a) + exp(b))``. Each branch is exact everywhere, so autodiff is right at a tie.

    Its derivatives need no logarithm, which makes them up to six times quicker than JAX's own.
    """
    first, apart = a > b, jnp.where(jnp.isinf(a) & (a == b), 0.0, a - b)
    return jnp.where(first, a, b) + _log1p_tail(first, apart)


@jax.jit
def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``"""
    positive = x > 0
    return jnp.where(positive, x, 0.0) + _log1p_tail(positive, x)


def _log1p_tail(positive: Any, x: Array) -> Array:
    """``log1p(exp(-abs(x)))``. A product with the sign has cheaper derivatives than a choice."""
    sign = 1 - 2 * positive.astype(x.dtype)
    return jnp.log1p(jnp.exp(sign * x))


def log_rising_factorial(a: Array | float, k: Array) -> Array:
    """``lgamma(a + k) - lgamma(a)``, which as written loses all its digits for a large ``a``.

    Being elementary, it and its derivatives are also several times quicker than ``lgamma``'s.
    """
    low, high = a + 6, a + k + 6
    leading = (low - 0.5) * jnp.log1p(k / low) + k * (jnp.log(high) - 1)
    shift = jnp.log(_six_factors(a + k) / _six_factors(a))
    return (k != 0) * (leading + _remainder(1 / high) - _remainder(1 / low) - shift)


def _six_factors(x: Any) -> Array:
    """``x * (x + 1) * ... * (x + 5)``"""
    outer = x * (x + 5)
    return outer * (outer + 4) * (outer + 6)


def _remainder(inverse: Any) -> Array:
    total = 0 * inverse
    for coefficient in STIRLING:
        total = total * inverse**2 + coefficient
    return total * inverse
