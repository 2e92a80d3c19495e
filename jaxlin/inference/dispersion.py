"""The dispersion of a loss that is a negative log-likelihood times an unknown number.

The variance of a row's slope is then that number times its expected curvature, over its weight.
"""

import numpy as np

from jaxlin.autodiff.by_row import derivatives_at
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.control import Array
from jaxlin.objectives.restricted import Restricted

EXACT = 1e-6  # relative
CORRELATED = 4  # standard errors


def dispersion(objective: Restricted, x: Array, parameters: float) -> float:
    """Pearson's estimate, as R gives it, if each row's expected curvature can be found.

    Otherwise the rows' squared slopes and their curvatures are each added up, which holds for any
    loss.
    """
    n, own = objective.columns.n, objective.outputs - objective.learned
    weights = objective.weighted(np.ones(n))
    if objective.outputs == 1 and not objective.loss.integer:
        eta, y = objective.eta(x[None]).ravel(), objective.observed.y
        _, slopes, curvatures = derivatives_at(objective.loss, eta, y)
        if objective.quadratic:
            expected = curvatures
        elif y.ndim == 1:
            expected = _at_the_mean(objective.loss, eta, y, slopes)
        else:
            expected = _if_not_random(objective.loss, eta, y, slopes, curvatures)
        if expected is not None and (expected > 0).all():
            return float(weights @ (slopes**2 / expected) / (n - parameters))
    squares = (objective.slopes(x)[:own] ** 2 / weights).sum(axis=1)
    curvatures = (np.einsum("kkn->kn", objective.curvatures(x))[:own] / weights).sum(axis=1)
    observations = n * (own - objective.shiftless)
    return float((squares / curvatures).mean() * observations / (observations - parameters))


def _at_the_mean(loss: RowLoss, eta: Array, y: Array, slopes: Array) -> Array | None:
    """In an exponential family the derivatives are linear in y, and the slope is 0 at its mean."""
    other = np.where(2 * y > y.min() + y.max(), y.min(), y.max())
    mean = y + slopes * (other - y) / (slopes - derivatives_at(loss, eta, other)[1])
    _, left, curvatures = derivatives_at(loss, eta, mean)
    halfway = derivatives_at(loss, eta, (y + mean) / 2)[1]
    linear = (abs(left) + abs(2 * halfway - slopes)).max() <= EXACT * abs(slopes).max()
    return curvatures if linear else None


def _if_not_random(
    loss: RowLoss, eta: Array, y: Array, slopes: Array, curvatures: Array
) -> Array | None:
    """The observed curvature, if y varies in a way that does not affect it, as successes do."""
    varying = np.flatnonzero(np.ptp(y, axis=0))
    steps = 1e-3 * y.std(axis=0)[varying, None] * np.eye(y.shape[1])[varying]
    rates = np.array([derivatives_at(loss, eta, y + step)[2] - curvatures for step in steps])
    if not (len(rates) and np.isfinite(rates).all()):
        return None
    unaffected = np.linalg.svd(rates, compute_uv=False)[-1] <= 1e-3 * EXACT * np.linalg.norm(
        curvatures
    )
    # A survival time is random and sets the curvature, which shows as a link with the slope.
    products = slopes / np.sqrt(abs(curvatures)) * (curvatures - np.median(curvatures) > 0)
    unrelated = abs(products.sum()) <= CORRELATED * np.linalg.norm(products)
    return curvatures if unaffected and unrelated else None
