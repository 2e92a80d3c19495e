"""What is timed: the data, the objective, and the speed-up that jaxlin aims at."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from benchmarks.contenders import CONTENDERS, Contender
from benchmarks.data import AWKWARD, Array, awkward, dense, few_relevant, text_like
from benchmarks.other_losses import OTHER_CONTENDERS, TAU
from benchmarks.resampled import RESAMPLED_CONTENDERS, draw_counts
from benchmarks.sparse_contenders import SPARSE_CONTENDERS

Data = tuple[Array, Array, Array | None]


@dataclass(frozen=True)
class Workload:
    """``sum(weights * loss) + l2 * sum(coef**2)``, with an intercept.

    With ``strengths``, each of them times an l1 or group penalty is added in turn.
    """

    title: str
    loss: str
    l2: float
    data: Callable[[], Data]
    floor: float | None = None
    goal: float | None = None
    peers: tuple[str, ...] | None = None
    """Only these run, if given."""
    users_copy: bool = False
    """jaxlin gets the loss as a plain function, not as the built-in declaration."""
    whole_process: bool = False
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


TALL, EXACT = (500_000, 100), ("sklearn newton-cholesky",)
_d1 = Workload("logistic, 500,000 x 100, raw columns", "logistic", 0.5, _dense(*TALL), 4, 10)
_d7 = Workload("logistic, breast cancer, 569 x 30", "logistic", 0.5, _breast_cancer, 1.5, 3)

HEADLINE = {
    "D1": _d1,
    "D2": Workload(
        "logistic, 500,000 x 100, standard columns", "logistic", 0.5, _dense(*TALL, raw=False), 2, 4
    ),
    "D3": Workload("logistic, 100,000 x 500", "logistic", 0.5, _dense(100_000, 500), 4, 10),
    "D4": Workload(
        "softmax, 100,000 x 50, 10 classes", "softmax", 0.5, _dense(100_000, 50, "classes"), 5, 20
    ),
    "D5": Workload("ridge, 500,000 x 100", "squares", 1, _dense(*TALL, "real"), 1.5, 2.5),
    "D5-ols": Workload(
        "least squares, 500,000 x 100", "squares", 0, _dense(*TALL, "real"), 1.5, 2.5
    ),
    "D6": Workload(
        "a user's log-cosh, 500,000 x 100", "log-cosh", 0, _dense(*TALL, "heavy_tailed"), 10, 30
    ),
    "D7": _d7,
    "C1": replace(_d7, title="D7 as a whole process", floor=0.6, goal=1.2, whole_process=True),
}

VARIANTS = {
    "D1-user": replace(_d1, title="D1, a user's copy of the loss", users_copy=True, peers=EXACT),
    "D1-F": replace(
        _d1, title="D1, column-major", data=_dense(*TALL, convert=np.asfortranarray), peers=EXACT
    ),
    "D1-f32": replace(
        _d1, title="D1, float32", data=_dense(*TALL, convert=np.float32), peers=EXACT
    ),
}

SHAPES = {
    f"{name}-{n}x{p}": Workload(
        f"{name}, {n:,} x {p:,}", loss, l2, _dense(n, p, kind, seed=1), peers=peers
    )
    for name, loss, l2, kind, peers in [
        ("logistic", "logistic", 0.5, "binary", (*EXACT, "sklearn lbfgs", "sklearn newton-cg")),
        ("ridge", "squares", 1, "real", ("sklearn cholesky",)),
    ]
    for n, p in [(100, 5), (5000, 30), (3000, 100), (50_000, 50), (2_000_000, 10), (200, 3000)]
}

MISLEADING = {
    f"awkward-{k}": Workload(
        f"logistic, 200,000 x 40, {kind}",
        "logistic",
        0,
        lambda kind=kind: awkward(kind, 200_000, 40),
        1,
        peers=EXACT,
    )
    for k, kind in enumerate(AWKWARD)
}


def _sparse(
    title: str, loss: str, n: int, p: int, floor=1, goal=None, *, order="C", shared=0.0, **options
) -> Workload:
    def make() -> Data:
        kind = {"logistic": "binary", "squares": "real", "softmax": "classes"}[loss]
        X, y = few_relevant(n, p, kind, shared=shared)
        return np.asarray(X, order=order), y, None

    options = {"strengths": slice(None)} | options
    return Workload(f"{title}, {n:,} x {p:,}", loss, 0, make, floor, goal, **options)


ONE, GROUPED = {"strengths": slice(70, 71)}, {"group_size": 5, "peers": ("adelie", "skglm")}

SPARSE = {
    "L1": _sparse("L1 logistic", "logistic", 50_000, 200, 2, 4, **ONE),
    "L2": _sparse("L1 logistic", "logistic", 2000, 10_000, 2, 5, **ONE),
    "P1": _sparse("L1 logistic path", "logistic", 50_000, 200, 4, 8),
    "P2": _sparse("L1 logistic path", "logistic", 2000, 10_000, 2, 4),
    "P3": _sparse("L1 logistic path", "logistic", 200, 20_000, 1.5, 4),
}

OTHER_SPARSE = {
    "L2-F": _sparse("L2, column-major", "logistic", 2000, 10_000, 1, 2, order="F", **ONE),
    "lasso-tall": _sparse("lasso path", "squares", 50_000, 200),
    "lasso-wide": _sparse("lasso path", "squares", 1000, 5000),
    "softmax-path": _sparse("L1 softmax path, 5 classes", "softmax", 3000, 100, peers=("glmnet",)),
    "group-path": _sparse("logistic path, groups of 5", "logistic", 500, 2000, **GROUPED),
    "correlated": _sparse("L1 logistic path, correlation 0.9", "logistic", 1000, 200, shared=0.9),
    "CV": _sparse(
        "10-fold CV of an L1 logistic path", "logistic", 5000, 200, 3, folds=10, peers=("glmnet",)
    ),
    "small-path": _sparse("L1 logistic path", "logistic", 500, 50, None),
    "small-lasso": _sparse("lasso path", "squares", 500, 50, None),
}

_q1 = Workload(
    "quantile 0.8, 100,000 x 30, heavy tails",
    "quantile",
    0,
    _dense(100_000, 30, "heavy_tailed"),
    2,
    peers=("statsmodels QuantReg", "sklearn HiGHS"),
)

OTHER_LOSSES = {
    "Q1": _q1,
    "Q1-R": replace(_q1, title="Q1 against R", floor=None, goal=2, peers=("quantreg",)),
    "SVM": Workload("hinge, 20,000 x 50", "hinge", 0.5, _dense(20_000, 50, raw=False), goal=2),
    "counts": Workload(
        "negative binomial, 50,000 x 20",
        "negative_binomial",
        0,
        _dense(50_000, 20, "counts", raw=False),
        goal=10,
    ),
    "ordinal": Workload(
        "ordinal, 5 grades, 20,000 x 20",
        "ordinal",
        0,
        _dense(20_000, 20, "grades", raw=False),
        goal=10,
    ),
}


def _text() -> Data:
    return *text_like(200_000, 50_000), None


SPARSE_X = {
    "S1": Workload(
        "logistic, text-like 200,000 x 50,000",
        "logistic",
        0.5,
        _text,
        1.5,
        3,
        ("sklearn lbfgs", "sklearn newton-cg", "sklearn sag", "skglm"),
    ),
    "S2": Workload(
        "the same with l1(2)",
        "logistic",
        0,
        _text,
        3,
        10,
        ("skglm", "sklearn newton-cd", "sklearn saga", "sklearn liblinear"),
        strengths=slice(1),
        lambdas=np.array([2.0]),
    ),
}

_b1 = Workload(
    "1,000 bootstrap logistic fits, 2,000 x 20",
    "logistic",
    0.5,
    _dense(2000, 20),
    15,
    40,
    draws=1000,
)

BOOTSTRAPS = {
    "B1": _b1,
    **{
        f"B-{n}x{p}": Workload(
            f"{draws:,} such fits, {n:,} x {p}", "logistic", 0.5, _dense(n, p), draws=draws
        )
        for n, p, draws in [(200, 5, 1000), (3000, 80, 200), (50_000, 10, 100)]
    },
}

WORKLOADS = (
    HEADLINE
    | OTHER_LOSSES
    | BOOTSTRAPS
    | SPARSE_X
    | SPARSE
    | OTHER_SPARSE
    | VARIANTS
    | SHAPES
    | MISLEADING
)
