"""What is timed: the data, the objective, and the speed-up that jaxlin aims at."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.data import AWKWARD, Array, awkward, dense

Data = tuple[Array, Array, Array | None]


@dataclass(frozen=True)
class Workload:
    """``sum(weights * loss) + l2 * sum(coef**2)``, with an intercept."""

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

    def objective(self, data: Data, coef: Array, intercept: Array) -> float:
        """Evaluated in NumPy, the same way for every contender."""
        X, y, weights = data
        coef = np.asarray(coef, float)
        if self.loss == "softmax":
            eta = X @ coef + intercept
            losses = np.logaddexp.reduce(eta, axis=1) - eta[np.arange(len(y)), y]
        else:
            eta = X @ coef.ravel() + np.ravel(intercept)
            losses = {
                "logistic": lambda: np.logaddexp(0, eta) - y * eta,
                "squares": lambda: (eta - y) ** 2,
                "log-cosh": lambda: np.logaddexp(eta - y, y - eta) - np.log(2),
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

WORKLOADS = HEADLINE | VARIANTS | SHAPES | MISLEADING
