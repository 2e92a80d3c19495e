"""Special functions that JAX lacks."""

import jax.numpy as jnp

from jaxlin.core.control import Array

SHIFT = 10  # from here on, five terms of Stirling's series are exact to within rounding
STIRLING = 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12


def log_rising_factorial(a: Array, k: Array) -> Array:
    """``lgamma(a + k) - lgamma(a)``, which as written loses all its digits for a large ``a``.

    Being elementary, its second derivative is also many times quicker than ``lgamma``'s.
    """
    ratio = 1.0
    for step in range(SHIFT):
        ratio = ratio * (1 + k / (a + step))
    low, high = a + SHIFT, a + k + SHIFT
    leading = (low - 0.5) * jnp.log1p(k / low) + k * (jnp.log(high) - 1)
    return leading + _remainder(1 / high) - _remainder(1 / low) - jnp.log(ratio)


def _remainder(inverse: Array) -> Array:
    total = 0.0
    for coefficient in STIRLING:
        total = total * inverse**2 + coefficient
    return total * inverse
