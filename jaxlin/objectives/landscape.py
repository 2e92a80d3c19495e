"""What probing a loss shows of its shape, beyond the slope and curvature at a point."""

import numpy as np

from jaxlin.core.control import EPSILON, Array
from jaxlin.objectives.by_row import curvatures_at, slopes_at
from jaxlin.objectives.row_loss import RowLoss

DISTANCES = np.geomspace(1e-5, 1e3, 17)  # from y, relative to the spread of y
UNDERFLOW = 100  # the logarithm of a scale whose powers leave the range of float64
COLLAPSED = 1e-7  # a change in one row's loss, from rounding its eta


def is_redescending(loss: RowLoss, y: Array) -> bool:
    """Whether the loss is least at ``eta = y`` and not convex round it, like Tukey's or Cauchy's.

    Any outputs after the first are left at zero.
    """
    if loss.regular or loss.integer or y.ndim > 1:
        return False
    y = y[:: len(y) // 6 + 1]
    reach = np.sort(np.append(DISTANCES * (np.ptp(y) or 1.0), DISTANCES[::2]))
    eta = np.zeros((int(np.prod(loss.shape)), len(y), 2 * len(reach) + 1))
    eta[0] = y[:, None] + np.concatenate([-reach[::-1], [0], reach])
    values, slopes = slopes_at(loss, eta.reshape(*loss.shape, -1), y.repeat(eta.shape[2]))
    values, slopes = values.reshape(eta.shape[1:]), slopes.reshape(eta.shape)[0]
    centred = (values >= values[:, len(reach), None] - 1e-12 * abs(values)).all()
    return bool(centred and (np.diff(slopes) < -1e-3 * abs(slopes).max()).any())


def has_collapsed(loss: RowLoss, eta: Array, y: Array) -> bool:
    """Whether a scale has shrunk until the loss of some row turns on the rounding of its eta.

    ``eta`` has a row for each output. Only that rounding then keeps the objective from falling.
    """
    rows = slice(None, None, len(y) * len(eta) ** 2 // 2**22 + 1)
    curvature = abs(np.einsum("kkn->kn", curvatures_at(loss, eta[:, rows], y[rows])))
    size = abs(eta[:, rows]).max(axis=1, keepdims=True)
    blur = curvature * ((EPSILON * size) ** 2 + 1e-140)
    if np.isnan(curvature).any():
        return bool(size.max() > UNDERFLOW)
    own = np.median(curvature, axis=1).min()  # a scale's own curvature has no units
    return bool(((blur > COLLAPSED) & (curvature > 1e3 * max(own, 1.0))).any())
