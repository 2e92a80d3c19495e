"""Textbook estimators by direct linear algebra. They share no solver code with the engine."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlin.core.arguments import number
from jaxlin.core.blas import scipy_linalg
from jaxlin.inputs import checks
from jaxlin.inputs.frames import Schema, read_training
from jaxlin.inputs.labels import encode, read_labels
from jaxlin.inputs.linear_predictor import linear_predictor
from jaxlin.inputs.series import require_aligned

__all__ = ["Discriminant", "Regression", "lda", "ols", "ridge"]

Floats = NDArray[np.float64]

PANEL_ROWS = 1024  # factorised at a time, within the cache
RANK_TOLERANCE = 1e-13  # for singular values, once each column has unit norm before centring


@dataclass(frozen=True, eq=False)
class Regression:
    """``coef`` has shape (p,), or (p, T) for T targets."""

    coef: Floats
    intercept: Any
    schema: Schema = field(repr=False)

    def decision_function(self, X: ArrayLike) -> Floats:
        """``X @ coef + intercept``"""
        return linear_predictor(X, self.schema, self.coef, self.intercept)

    predict = decision_function


@dataclass(frozen=True, eq=False)
class Discriminant:
    """``coef`` (p, K-1) and ``intercept`` (K-1,) give the log odds against the last class."""

    coef: Floats
    intercept: Floats
    classes: NDArray[Any]
    priors: Floats
    means: Floats
    """One row for each class."""
    covariance: Floats
    schema: Schema = field(repr=False)

    def decision_function(self, X: ArrayLike) -> Floats:
        """The log odds of each class but the last against the last."""
        return linear_predictor(X, self.schema, self.coef, self.intercept)

    def predict_proba(self, X: ArrayLike) -> Floats:
        scores = np.pad(self.decision_function(X), ((0, 0), (0, 1)))
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self.classes[self.predict_proba(X).argmax(axis=1)]


def ols(
    X: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None, intercept: bool = True
) -> Regression:
    """Least squares by SVD. If the columns are dependent, ``coef`` has the least norm."""
    return ridge(X, y, 0.0, weights=weights, intercept=intercept)


def ridge(
    X: ArrayLike,
    y: ArrayLike,
    lam: float,
    *,
    weights: ArrayLike | None = None,
    intercept: bool = True,
) -> Regression:
    """The solution of ``(X'X + lam*I) coef = X'y``, with X and y centred if there is an intercept.

    ``X'X`` is never formed, so no precision is lost, and nothing of size p x p is if p > n.
    """
    lam = number("lam", lam)
    require_aligned(X=X, y=y, weights=weights)
    X, schema, w = _read(X, weights, bool(intercept))
    y = checks.per_row("y", checks.as_numbers("y", y), len(X)).astype(float, copy=False)
    checks.require_finite("y", y, w)
    live = checks.live_rows(w)
    X, targets, w = X[live], y.reshape(len(y), -1)[live], w[live]
    root = np.sqrt(w)[:, None]
    x_mean, y_mean = (_mean(a, w) if intercept else np.zeros(a.shape[1:]) for a in (X, targets))
    A, b = root * (X - x_mean), root * (targets - y_mean)
    coef = _ridge(A, b, lam) if lam else _least_squares(A, b, np.linalg.norm(root * X, axis=0))
    constant = y_mean - x_mean @ coef
    if y.ndim == 1:
        return Regression(coef[:, 0], float(constant[0]), schema)
    return Regression(coef, constant, schema)


def lda(X: ArrayLike, y: ArrayLike) -> Discriminant:
    """Linear discriminant analysis: Gaussian classes with one covariance, pooled over n - K."""
    require_aligned(X=X, y=y)
    X, schema, _ = _read(X, None, intercept=True)
    index, coding = encode(read_labels("y", y, len(X)), None, None)
    classes = coding.classes
    n, K = len(X), len(classes)
    if n <= K:
        raise ValueError(f"a pooled covariance needs more rows than classes, not {n} and {K}")
    counts = np.bincount(index)
    means = np.stack([_mean(X[index == k], np.ones(counts[k])) for k in range(K)])
    scatter = (X - means[index]) / np.sqrt(n - K)
    size = np.linalg.norm(X, axis=0) / np.sqrt(n)
    size[size == 0] = 1
    _, s, vt = _reduced_svd(scatter / size)
    contrasts = ((means[:-1] - means[-1]) / size).T
    if abs(contrasts - vt.T @ (vt @ contrasts)).max(initial=0) > 1e-9:
        raise ValueError(
            "the pooled covariance is singular in a direction that separates the classes, as when "
            "p > n - K or a column is constant within each class; drop columns, or fit "
            "jl.softmax + jl.l2(1)"
        )
    coef = vt.T @ (vt @ contrasts / s[:, None] ** 2) / size[:, None]
    midpoints = (means[:-1] + means[-1]).T / 2
    intercept = np.log(counts[:-1] / counts[-1]) - (midpoints * coef).sum(axis=0)
    return Discriminant(coef, intercept, classes, counts / n, means, scatter.T @ scatter, schema)


def _read(X: Any, weights: ArrayLike | None, intercept: bool) -> tuple[Floats, Schema, Floats]:
    X, schema, w = read_training(X, weights, intercept, "a closed form")
    checks.require_finite("X", X, w)
    return X.astype(float, copy=False), schema, np.ones(len(X)) if w is None else w


def _mean(values: Floats, w: Floats) -> Floats:
    """Taken about the first row, which makes it exact for a constant column."""
    return values[0] + w @ (values - values[0]) / w.sum()


def _reduced_svd(A: Floats) -> tuple[Floats, Floats, Floats]:
    u, s, vt = np.linalg.svd(A, full_matrices=False)
    keep = s > RANK_TOLERANCE
    return u[:, keep], s[keep], vt[keep]


def _least_squares(A: Floats, b: Floats, size: Floats) -> Floats:
    """The rank is judged on columns divided by ``size``, so that it does not depend on units."""
    size = np.where(size > 0, size, 1.0)
    u, s, vt = _reduced_svd(A / size)
    scaled = vt.T @ (u.T @ b / s[:, None])
    coef = scaled / size[:, None]
    # Only columns that take part in a dependence can be traded against one another.
    free = 1 - (vt**2).sum(axis=0) > 1e-12
    if free.any():
        _, s, rows = np.linalg.svd(vt[:, free], full_matrices=False)
        rows = rows[s > 0.5]
        coef[free] = _shortest(rows * size[free], rows @ scaled[free])
    return coef


def _ridge(A: Floats, b: Floats, lam: float) -> Floats:
    n, p = A.shape
    if p > n:  # the coefficients and the residuals over sqrt(lam) together have the least norm
        return _shortest(np.hstack([A, np.sqrt(lam) * np.eye(n)]), b)[:p]
    r = np.sqrt(lam) * np.eye(p, p + b.shape[1])  # b rides along, so Q is never formed
    for first in range(0, n, step := max(PANEL_ROWS, 4 * r.shape[1])):
        panel = np.hstack([A[first : first + step], b[first : first + step]])
        r = np.linalg.qr(np.vstack([panel, r]), mode="r")[:p]
    return np.linalg.solve(r[:, :p], r[:, p:])


def _shortest(A: Floats, b: Floats) -> Floats:
    """The least-norm solution of ``A @ x = b``. Sorting and pivoting make units harmless."""
    order = np.argsort(-abs(A).max(axis=0, initial=0))
    with scipy_linalg() as linalg:
        q, r, pivots = linalg.qr(A.T[order], mode="economic", pivoting=True)
        return (q @ linalg.solve_triangular(r, b[pivots], trans="T"))[np.argsort(order)]
