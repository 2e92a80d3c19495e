"""The dispersion of a loss that is a negative log-likelihood times an unknown number.

The variance of a row's slope is then that number times its expected curvature, over its weight.
"""

import functools
from collections.abc import Callable

import numpy as np

from jaxlin.autodiff.by_row import derivatives_at
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.types import Array, Scalar
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.rows_at import RowsAt, sum_over_rows
from jaxlin.problems.problem import Problem
from jaxlin.routes.answer import Answer

EXACT = 1e-6  # relative
CORRELATED = 4  # standard errors
SAMPLE_ROWS = 20_000  # of each host, if the rows are not in memory


def dispersion(
    problem: Problem, answer: Answer, objective: LinearObjective, x: Array, parameters: float
) -> float:
    """Pearson's estimate, as R gives it, if each row's expected curvature can be found.

    Otherwise the rows' squared slopes and their curvatures are each added up, which holds for any
    loss.
    """
    n, own = len(objective.rows), objective.layout.outputs - objective.learned
    expected_curvature = _expected_curvature(problem, answer, objective)

    def sums(rows: RowsAt) -> tuple[Scalar, Array, Array]:
        weights, pearson = rows.weights, np.nan
        slopes, curvatures = rows.slopes / weights, np.einsum("kkn->kn", rows.curvatures) / weights
        if expected_curvature is not None:
            expected = expected_curvature(rows.eta[0], rows.y, slopes[0], curvatures[0])
            pearson = weights @ (slopes[0] ** 2 / np.where(expected > 0, expected, np.nan))
        return pearson, slopes[:own] ** 2 @ weights, curvatures[:own].sum(axis=1)

    pearson, squares, curvatures = sum_over_rows(objective, x, sums)
    if not np.isnan(pearson):
        return float(pearson / (n - parameters))
    observations = n * (own if objective.gauge is None else own - 1)
    return float((squares / curvatures).mean() * observations / (observations - parameters))


def _expected_curvature(
    problem: Problem, answer: Answer, objective: LinearObjective
) -> Callable[..., Array] | None:
    """A function of rows' etas, targets, slopes and curvatures. It gives NaN where it fails."""
    loss, y = objective.loss, problem.target.y[problem.live]
    if objective.layout.outputs > 1 or loss.integer:
        return None
    if y.ndim == 1 and not objective.quadratic:
        return functools.partial(_at_the_mean, loss, (y.min(), y.max()))

    def is_fixed(sample: Problem) -> bool:
        eta = sample.etas(answer.coef, answer.intercept)[sample.live, 0]
        return _is_not_random(loss, eta, sample.target.y[sample.live])

    if objective.quadratic or all(problem.on_samples(is_fixed, SAMPLE_ROWS)):
        return lambda eta, y, slopes, curvatures: curvatures
    return None


def _at_the_mean(
    loss: RowLoss, ends: tuple[float, float], eta: Array, y: Array, slopes: Array, _: Array
) -> Array:
    """The curvature at y's mean, which is its expectation in an exponential family.

    There the derivatives are linear in y, and the slope is 0 at the mean. If they are not, it is
    NaN.
    """
    other = np.where(2 * y > sum(ends), *ends)
    mean = y + slopes * (other - y) / (slopes - derivatives_at(loss, eta, other)[1])
    _, left, curvatures = derivatives_at(loss, eta, mean)
    halfway = derivatives_at(loss, eta, (y + mean) / 2)[1]
    linear = (abs(left) + abs(2 * halfway - slopes)).max() <= EXACT * abs(slopes).max()
    return np.where(linear, curvatures, np.nan)


def _is_not_random(loss: RowLoss, eta: Array, y: Array) -> bool:
    """Whether y varies in a way that does not affect the curvature, as successes do."""
    _, slopes, curvatures = derivatives_at(loss, eta, y)
    varying = np.flatnonzero(np.ptp(y, axis=0))
    steps = 1e-3 * y.std(axis=0)[varying, None] * np.eye(y.shape[1])[varying]
    rates = np.array([derivatives_at(loss, eta, y + step)[2] - curvatures for step in steps])
    if not (len(rates) and np.isfinite(rates).all()):
        return False
    least_rate = np.linalg.svd(rates, compute_uv=False)[-1]
    unaffected = least_rate <= 1e-3 * EXACT * np.linalg.norm(curvatures)
    # A survival time is random and sets the curvature, which shows as a link with the slope.
    products = slopes / np.sqrt(abs(curvatures)) * (curvatures - np.median(curvatures) > 0)
    unrelated = abs(products.sum()) <= CORRELATED * np.linalg.norm(products)
    return bool(unaffected and unrelated)
