"""What probing a loss shows of its shape, beyond the slope and curvature at a point."""

import numpy as np

from jaxlin.autodiff.by_row import curvatures_at, slopes_at
from jaxlin.autodiff.row_loss import RowLoss, telling_rows
from jaxlin.autodiff.row_minima import row_minima
from jaxlin.autodiff.staging import stand_in
from jaxlin.core.control import EPSILON
from jaxlin.core.types import Array

DISTANCES = np.geomspace(1e-5, 1e3, 17)  # from y, relative to the spread of y
ROUNDING = 1e-7  # a relative error in a value or a slope that a careless formula may have
UNDERFLOW = 100  # the logarithm of a scale whose powers leave the range of float64
COLLAPSED = 1e-7  # a change in one row's loss, from rounding its eta


def curves_upwards(loss: RowLoss, y: Array) -> bool:
    """Whether probes find the loss convex in its first output, with any others at zero.

    A loss that they find flat everywhere may hide a narrow well, so it does not count as convex.
    """
    if loss.convex:
        return True
    y = telling_rows(y)
    eta = np.sort(np.hstack([_round(y, _first_column(y)), _round(y, np.zeros(len(y)))]), axis=1)
    values, slopes = _along_first_output(loss, eta, y)
    with np.errstate(all="ignore"):
        left, right, width = slopes[:, :-1], slopes[:, 1:], np.diff(eta)
        sizes = abs(slopes[np.isfinite(slopes) & (slopes != 0)])
        if not len(sizes):
            return False
        margin = ROUNDING * (abs(left) + abs(right) + np.median(sizes))
        # Between two points, a convex function rises by more than the first slope and less than
        # the second would have it. That also finds a step, or a well between two flat stretches.
        slack = ROUNDING * (abs(values[:, :-1]) + abs(values[:, 1:]))
        slack += margin * (width + abs(eta[:, 1:]))
        rise = np.diff(values)
        outside_tangents = (rise < left * width - slack) | (rise > right * width + slack)
        bent = (right < left - margin) | outside_tangents
        return not (bent & np.isfinite(rise + margin)).any()


def is_least_at_target(loss: RowLoss, y: Array) -> bool:
    """Whether probes find the loss least where its first output equals y."""
    if loss.integer or y.ndim > 1:
        return False
    y = telling_rows(y)
    values, _ = _along_first_output(loss, _round(y, y), y)
    least = values[:, values.shape[1] // 2, None]
    with np.errstate(all="ignore"):
        higher_on_both_sides = (values[:, [0, -1]] > least).all()
        return bool(higher_on_both_sides and (values >= least - 1e-12 * abs(least)).all())


def is_least_at_row(loss: RowLoss, y: Array) -> bool:
    """Whether a loss with an output for each column of y is least at y, and flattens far away."""
    y, outputs = telling_rows(y), loss.shape[0]
    reach = np.append(0, DISTANCES * (np.ptp(y) or 1.0))
    line = np.random.default_rng(0).normal(size=int(y.shape[1]))
    eta = np.zeros((outputs, len(y), len(reach)))
    eta[: y.shape[1]] = y.T[..., None] + line[:, None, None] * reach
    values, slopes = slopes_at(loss, eta.reshape(outputs, -1), y.repeat(len(reach), axis=0))
    values, slopes = values.reshape(eta.shape[1:]), (line @ slopes[: len(line)]).reshape(len(y), -1)
    never_lower = (values >= values[:, :1] - 1e-12 * abs(values)).all()
    ends_higher = (values[:, -1] > values[:, 0]).all()
    keeps_pulling = (slopes[:, -1] > 0.99 * np.nan_to_num(slopes).max(axis=1)).all()
    return bool(never_lower and ends_higher and not keeps_pulling)


def ignores_shifts(loss: RowLoss, y: Array) -> bool:
    """Whether adding one number to all outputs leaves the loss of these targets unchanged."""
    if loss.separate or loss.shape in ((), (1,)):
        return False
    y = y[np.arange(16) * len(y) // 16]
    etas = np.random.default_rng(0).normal(size=(len(y), *loss.shape))
    etas *= np.geomspace(0.1, 100, len(y))[:, None]
    slopes = np.nan_to_num(slopes_at(stand_in(loss), etas.T, y)[1], posinf=0, neginf=0)
    return bool(abs(slopes.sum(axis=0)).max() < 1e-12 * abs(slopes).max())


def best_etas(loss: RowLoss, y: Array) -> Array:
    """The first output at which each row's loss is least, or NaN where there is none."""
    if is_least_at_target(loss, y):
        return y
    place, _, attained = row_minima(loss, y)
    return np.where(attained, place, np.nan)


def _first_column(y: Array) -> Array:
    return y.reshape(len(y), -1)[:, 0].astype(float)


def _round(y: Array, centres: Array) -> Array:
    """A rising grid of etas for each row, with that row's centre in the middle."""
    reach = np.sort(np.append(DISTANCES * (np.ptp(_first_column(y)) or 1.0), DISTANCES[::2]))
    return centres[:, None] + np.concatenate([-reach[::-1], [0], reach])


def _along_first_output(loss: RowLoss, first: Array, y: Array) -> tuple[Array, Array]:
    """The values and slopes for a row of etas for each target."""
    eta = np.zeros((int(np.prod(loss.shape)), *first.shape))
    eta[0] = first
    values, slopes = slopes_at(loss, eta.reshape(*loss.shape, -1), y.repeat(first.shape[1], axis=0))
    return values.reshape(first.shape), slopes.reshape(eta.shape)[0]


def has_collapsed(loss: RowLoss, eta: Array, y: Array) -> bool:
    """Whether a scale has shrunk until the loss of some row turns on the rounding of its eta.

    ``eta`` has a row for each output. Only that rounding then keeps the objective from falling.
    """
    rows = slice(None, None, len(y) * len(eta) ** 2 // 2**22 + 1)
    curvature = abs(np.einsum("kkn->kn", curvatures_at(loss, eta[:, rows], y[rows])))
    size = abs(eta[:, rows]).max(axis=1, keepdims=True)
    rounding = curvature * ((EPSILON * size) ** 2 + 1e-140)
    if np.isnan(curvature).any():
        return bool(size.max() > UNDERFLOW)
    own = np.median(curvature, axis=1).min()  # a scale's own curvature has no units
    return bool(((rounding > COLLAPSED) & (curvature > 1e3 * max(own, 1.0))).any())
