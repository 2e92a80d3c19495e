"""``X @ coef + intercept + offset`` for new data, with checks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import Array
from jaxlin.data.checks import SCAN_ELEMENTS, as_offset, require_finite
from jaxlin.data.frames import Schema, read_columns


def linear_predictor(
    X: Any, schema: Schema, coef: Array, intercept: Array, offset: Any = None
) -> NDArray[Any]:
    X = read_columns(X, schema)
    if X.shape[1] != len(coef):
        raise ValueError(f"X has {X.shape[1]} columns but the fit has {len(coef)}")
    eta = np.empty((len(X), *coef.shape[1:]))
    step = max(1, len(X) if X.dtype == np.float64 else SCAN_ELEMENTS // max(len(coef), 1))
    with np.errstate(all="ignore"):
        for first in range(0, len(X), step):  # converts other types a part at a time
            np.matmul(X[first : first + step], coef, out=eta[first : first + step])
    if not np.isfinite(eta).all():
        require_finite("X", X)
    eta += intercept
    if offset is not None:
        eta += as_offset(offset, len(X), coef.shape[1:])
    return eta
