"""The types of the numbers that the engine computes with.

Much of its code runs both in NumPy and in a JAX trace. It is written and checked as NumPy code, and
in a trace a tracer of the same shape stands in for each array or scalar.
"""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
# NumPy's own annotations cannot tell a reduction to one number from an array, hence each ``Any``.
type Scalar = float | Any
type Count = int | Any
type Flag = np.bool_ | Any
"""One truth value. It is never Python's ``bool``, for which ``~`` does not mean "not"."""
type JaxArray = jax.Array | Array | float
"""What a function that is written with ``jax.numpy`` takes and gives."""
