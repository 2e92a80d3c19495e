"""Seeded data. Every function takes its shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def expit(eta: Array) -> Array:
    return (1 + np.tanh(eta / 2)) / 2


def _chain(rng: np.random.Generator, n: int, p: int, rho: float) -> Array:
    """Row-major Gaussian columns whose neighbours correlate at ``rho``."""
    columns = rng.standard_normal((p, n))
    for j in range(1, p):
        columns[j] = rho * columns[j - 1] + np.sqrt(1 - rho**2) * columns[j]
    return np.ascontiguousarray(columns.T)


def _target(rng: np.random.Generator, eta: Array, kind: str) -> Array:
    return {
        "binary": lambda: (rng.random(len(eta)) < expit(eta)).astype(float),
        "classes": lambda: (eta + rng.gumbel(size=eta.shape)).argmax(axis=1),
        "counts": lambda: 1.0 * rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta / 2))),
        "grades": lambda: np.digitize(eta + rng.logistic(size=len(eta)), [-2, -0.5, 0.5, 2]),
        "real": lambda: eta + rng.standard_normal(len(eta)),
        "heavy_tailed": lambda: eta + rng.standard_t(3, len(eta)),
    }[kind]()


def dense(
    n: int, p: int, kind: str = "binary", *, raw: bool = True, classes: int = 10, seed: int = 0
) -> tuple[Array, Array]:
    """Every column matters. ``raw`` neighbours correlate at 0.9 and span two decades of units."""
    rng = np.random.default_rng(seed)
    X = _chain(rng, n, p, 0.9 if raw else 0.0)
    eta = X @ rng.standard_normal((p, classes) if kind == "classes" else p)
    y = _target(rng, 2 * eta / eta.std(), kind)
    if raw:
        X *= 10 ** rng.uniform(-1, 1, p)
    return X, y


AWKWARD = [
    "sorted by label",
    "sorted by time",
    "dummies in five rows",
    "a class of ten rows",
    "heavy-tailed columns",
    "dominant weights",
    "nearly collinear",
]


def awkward(kind: str, n: int, p: int, *, seed: int = 0) -> tuple[Array, Array, Array | None]:
    """Logistic data, with weights or None, on which a sample of the rows misleads."""
    rng = np.random.default_rng(seed)
    X, coef, weights = rng.normal(size=(n, p)), 0.3 * rng.normal(size=p), None
    flagged = rng.choice(n, (10, 5), replace=False)
    if kind == "heavy-tailed columns":
        X, coef = rng.standard_t(1.5, (n, p)), 0.3 * coef
    elif kind == "nearly collinear":
        X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    elif kind == "sorted by time":
        time = np.linspace(-3, 3, n)
        X[:, 0], X[:, 1], X[:, 2] = time, time > 2.9, X[:, 2] * (time + 3) ** 3 / 20
    elif kind == "dummies in five rows":
        X[:, :10] = 0
        X[flagged, np.arange(10)[:, None]] = 1
    y = (rng.random(n) < expit(X @ coef)).astype(float)
    if kind == "dummies in five rows":
        y[flagged] = [1, 0, 1, 1, 0]
    elif kind == "a class of ten rows":
        y = np.isin(np.arange(n), flagged[:, 0]).astype(float)
    elif kind == "dominant weights":
        weights = np.where(np.isin(np.arange(n), flagged[:, :2]), 1e6, 1.0)
    elif kind == "sorted by label":
        X, y = X[y.argsort()], np.sort(y)
    elif kind == "sorted by time":
        X[:, 0] = 1.7e12 + 1e9 * X[:, 0]
    return X, y, weights


def few_relevant(
    n: int, p: int, kind: str = "binary", *, shared: float = 0.0, seed: int = 0
) -> tuple[Array, Array]:
    """Fifty columns matter. Neighbours correlate at 0.6, or all pairs at over ``shared``."""
    rng = np.random.default_rng(seed)
    X = _chain(rng, n, p, 0.6)
    if shared:
        X = np.sqrt(1 - shared) * X + np.sqrt(shared) * rng.standard_normal((n, 1))
    relevant = X[:, rng.choice(p, 50, replace=False)]
    eta = relevant @ rng.standard_normal((50, 5) if kind == "classes" else 50)
    return X, _target(rng, 3 * eta / eta.std(), kind)


def text_like(n: int, p: int, *, words: int = 50, seed: int = 0) -> tuple[Any, Array]:
    """Sparse rows of unit length whose columns follow Zipf's law, and a binary target."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(n, dtype=np.int32), 1 + rng.poisson(words - 1, n))
    columns = ((rng.zipf(1.2, len(rows)) - 1) % p).astype(np.int32)
    X = csr_array((rng.random(len(rows)), (rows, columns)), shape=(n, p))
    X.data /= np.repeat(np.sqrt(X.power(2).sum(axis=1)), np.diff(X.indptr))
    eta = X @ rng.standard_normal(p)
    return X, _target(rng, 3 * (eta - eta.mean()) / eta.std(), "binary")
