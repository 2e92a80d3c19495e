"""What is timed: the data and the objective of each workload."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks.contenders import CONTENDERS, Contender
from benchmarks.data import AWKWARD, Array, awkward, dense, few_relevant, text_like
from benchmarks.other_losses import OTHER_CONTENDERS, TAU
from benchmarks.resampled import RESAMPLED_CONTENDERS, draw_counts
from benchmarks.sparse_contenders import SPARSE_CONTENDERS
from benchmarks.tour import TOUR_CONTENDERS

Data = tuple[Array, Array, Array | None]


@dataclass(frozen=True)
class Workload:
    """``sum(weights * loss) + l2 * sum(coef**2)``, with an intercept.

    With ``strengths``, each of them times an l1 or group penalty is added in turn.
    """

    title: str
    data: Callable[[], Data]
    loss: str
    l2: float = 0.0
    peers: tuple[str, ...] | None = None
    """Only these run, if given."""
    users_copy: bool = False
    """jaxlin gets the loss as a plain function, not as the built-in declaration."""
    whole_process: bool = False
    tour: bool = False
    """Whether it is the calls of ``tour.py``, which are judged by the first."""
    strengths: slice | None = None
    """Which of 100 strengths, from the one that empties the model down, are fitted."""
    group_size: int = 1
    folds: int = 0
    lambdas: Array | None = None
    draws: int = 0
    """Of a bootstrap."""
    counts: Array | None = None

    @property
    def contenders(self) -> dict[str, Contender]:
        if self.loss in OTHER_CONTENDERS["jaxlin"].losses:
            return OTHER_CONTENDERS
        if self.tour:
            return TOUR_CONTENDERS
        if self.draws:
            return RESAMPLED_CONTENDERS
        return CONTENDERS if self.strengths is None else SPARSE_CONTENDERS

    def on(self, data: Data) -> "Workload":
        """With ``lambdas`` or ``counts`` for these data."""
        if self.draws:
            return replace(self, counts=draw_counts(len(data[1]), self.draws))
        if self.strengths is None or self.lambdas is not None:
            return self
        X, y, _ = data
        y = np.eye(y.max() + 1)[y] if self.loss == "softmax" else y
        slopes = (y - y.mean(axis=0)).T @ X * (2 if self.loss == "squares" else 1)
        grid = self._norms(slopes).max() * np.geomspace(
            1, 0.02 if len(X) < X.shape[1] else 0.002, 100
        )
        return replace(self, lambdas=grid[self.strengths])

    def _norms(self, coef: Array) -> Array:
        return np.linalg.norm(np.reshape(coef, (-1, self.group_size)), axis=1)

    def objectives(self, data: Data, coef: Array, intercept: Array) -> Array:
        """At each strength, evaluated in NumPy, the same way for every contender."""
        if self.draws:
            fits = zip(self.counts, coef, intercept, strict=True)
            return np.array([self._smooth((*data[:2], counts), w, b) for counts, w, b in fits])
        if self.lambdas is None:
            return np.array([self._smooth(data, coef, intercept)])
        fits = zip(self.lambdas, coef, intercept, strict=True)
        return np.array(
            [self._smooth(data, w, b) + lam * self._norms(w).sum() for lam, w, b in fits]
        )

    def _smooth(self, data: Data, coef: Array, intercept: Array) -> float:
        from scipy import special, stats  # only now, so that a first call pays for its own imports

        X, y, weights = data
        coef = np.asarray(coef, float)
        if self.loss == "softmax":
            eta = X @ coef + intercept
            losses = np.logaddexp.reduce(eta, axis=1) - eta[np.arange(len(y)), y]
        else:
            intercept, *params = np.ravel(intercept)
            eta = X @ coef.ravel() + intercept
            losses = {
                "logistic": lambda: np.logaddexp(0, eta) - y * eta,
                "squares": lambda: (eta - y) ** 2,
                "log-cosh": lambda: np.logaddexp(eta - y, y - eta) - np.log(2),
                "quantile": lambda: (y - eta) * (TAU - (y < eta)),
                "hinge": lambda: np.maximum(0, 1 - (2 * y - 1) * eta),
                "negative_binomial": lambda: (
                    -stats.nbinom.logpmf(y, params[0], special.expit(np.log(params[0]) - eta))
                ),
                "ordinal": lambda: (
                    -np.log(
                        special.expit(np.append(params, np.inf)[y] - eta)
                        - special.expit(np.append(-np.inf, params)[y] - eta)
                    )
                ),
            }[self.loss]()
        total = losses.sum() if weights is None else weights @ losses
        return float(total + self.l2 * (coef**2).sum())


def _dense(
    n: int, p: int, kind: str = "binary", convert=np.asarray, **options
) -> Callable[[], Data]:
    def make() -> Data:
        X, y = dense(n, p, kind, **options)
        return convert(X), y, None

    return make


def _breast_cancer() -> Data:
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    return np.ascontiguousarray(X), y.astype(float), None


def _few_relevant(
    n: int, p: int, kind: str = "binary", order: str = "C", **options
) -> Callable[[], Data]:
    def make() -> Data:
        X, y = few_relevant(n, p, kind, **options)
        return np.asarray(X, order=order), y, None

    return make


def _text() -> Data:
    return *text_like(200_000, 50_000), None


TALL, EXACT = (500_000, 100), ("sklearn newton-cholesky",)
SMOOTH = (*EXACT, "sklearn lbfgs", "sklearn newton-cg")
logistic, ridge = (
    partial(Workload, loss="logistic", l2=0.5),
    partial(Workload, loss="squares", l2=1),
)
path = partial(Workload, loss="logistic", strengths=slice(None))
l1_fit = partial(path, strengths=slice(70, 71))

# The main ones, which are run by default and charted, have a letter and a number as their key.
WORKLOADS = {
    "D1": logistic("logistic, 500,000 x 100, raw columns", _dense(*TALL)),
    "D2": logistic("logistic, 500,000 x 100, standard columns", _dense(*TALL, raw=False)),
    "D3": logistic("logistic, 100,000 x 500", _dense(100_000, 500)),
    "D4": Workload(
        "softmax, 100,000 x 50, 10 classes", _dense(100_000, 50, "classes"), "softmax", 0.5
    ),
    "D5": ridge("ridge, 500,000 x 100", _dense(*TALL, "real")),
    "D6": Workload("a user's log-cosh, 500,000 x 100", _dense(*TALL, "heavy_tailed"), "log-cosh"),
    "D7": logistic("logistic, breast cancer, 569 x 30", _breast_cancer),
    "D8": logistic("logistic, 50,000 x 50", _dense(50_000, 50, seed=1)),
    "C1": logistic("D7 as a whole process", _breast_cancer, whole_process=True),
    "N1": logistic("twelve different calls, 700 x 13", _dense(700, 13), tour=True),
    "L1": l1_fit("L1 logistic, 50,000 x 200", _few_relevant(50_000, 200)),
    "L2": l1_fit("L1 logistic, 2,000 x 10,000", _few_relevant(2000, 10_000)),
    "P1": path("L1 logistic path, 50,000 x 200", _few_relevant(50_000, 200)),
    "P2": path("L1 logistic path, 2,000 x 10,000", _few_relevant(2000, 10_000)),
    "P3": path("L1 logistic path, 200 x 20,000", _few_relevant(200, 20_000)),
    "B1": logistic("1,000 bootstrap logistic fits, 2,000 x 20", _dense(2000, 20), draws=1000),
    "Q1": Workload(
        "quantile 0.8, 100,000 x 30",
        _dense(100_000, 30, "heavy_tailed"),
        "quantile",
        peers=("statsmodels QuantReg", "sklearn HiGHS"),
    ),
    "S1": logistic(
        "logistic, text-like 200,000 x 50,000",
        _text,
        peers=("sklearn lbfgs", "sklearn newton-cg", "sklearn sag", "skglm"),
    ),
    "S2": path(
        "L1 logistic, text-like 200,000 x 50,000",
        _text,
        lambdas=np.array([2.0]),
        peers=("skglm", "sklearn newton-cd", "sklearn saga", "sklearn liblinear"),
    ),
    "D1-user": logistic(
        "D1, a user's copy of the loss", _dense(*TALL), users_copy=True, peers=EXACT
    ),
    "D1-F": logistic("D1, column-major", _dense(*TALL, convert=np.asfortranarray), peers=EXACT),
    "D1-f32": logistic("D1, float32", _dense(*TALL, convert=np.float32), peers=EXACT),
    "D5-ols": Workload("least squares, 500,000 x 100", _dense(*TALL, "real"), "squares"),
    "L2-F": l1_fit("L2, column-major", _few_relevant(2000, 10_000, order="F")),
    "Q1-R": Workload(
        "Q1 against R", _dense(100_000, 30, "heavy_tailed"), "quantile", peers=("quantreg",)
    ),
    "SVM": Workload("hinge, 20,000 x 50", _dense(20_000, 50, raw=False), "hinge", 0.5),
    "counts": Workload(
        "negative binomial, 50,000 x 20",
        _dense(50_000, 20, "counts", raw=False),
        "negative_binomial",
    ),
    "ordinal": Workload(
        "ordinal, 5 grades, 20,000 x 20", _dense(20_000, 20, "grades", raw=False), "ordinal"
    ),
    "lasso-tall": path(
        "lasso path, 50,000 x 200", _few_relevant(50_000, 200, "real"), loss="squares"
    ),
    "lasso-wide": path(
        "lasso path, 1,000 x 5,000", _few_relevant(1000, 5000, "real"), loss="squares"
    ),
    "small-lasso": path("lasso path, 500 x 50", _few_relevant(500, 50, "real"), loss="squares"),
    "small-path": path("L1 logistic path, 500 x 50", _few_relevant(500, 50)),
    "correlated": path(
        "L1 logistic path, correlation 0.9, 1,000 x 200", _few_relevant(1000, 200, shared=0.9)
    ),
    "softmax-path": path(
        "L1 softmax path, 5 classes, 3,000 x 100",
        _few_relevant(3000, 100, "classes"),
        loss="softmax",
        peers=("glmnet",),
    ),
    "group-path": path(
        "logistic path, groups of 5, 500 x 2,000",
        _few_relevant(500, 2000),
        group_size=5,
        peers=("adelie", "skglm"),
    ),
    "CV": path(
        "10-fold CV of an L1 logistic path, 5,000 x 200",
        _few_relevant(5000, 200),
        folds=10,
        peers=("glmnet",),
    ),
    **{
        f"B-{n}x{p}": logistic(f"{draws:,} bootstrap fits, {n:,} x {p}", _dense(n, p), draws=draws)
        for n, p, draws in [(200, 5, 1000), (3000, 80, 200), (50_000, 10, 100)]
    },
    **{
        f"{name}-{n}x{p}": model(f"{name}, {n:,} x {p:,}", _dense(n, p, kind, seed=1), peers=peers)
        for name, model, kind, peers in [
            ("logistic", logistic, "binary", SMOOTH),
            ("ridge", ridge, "real", ("sklearn cholesky",)),
        ]
        for n, p in [(100, 5), (5000, 30), (3000, 100), (2_000_000, 10), (200, 3000)]
    },
    **{
        f"awkward-{k}": Workload(
            f"logistic, 200,000 x 40, {kind}",
            partial(awkward, kind, 200_000, 40),
            "logistic",
            peers=EXACT,
        )
        for k, kind in enumerate(AWKWARD)
    },
}
MAIN = [key for key in WORKLOADS if re.fullmatch(r"[A-Z]\d", key)]
