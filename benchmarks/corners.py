"""Every public call beside its best peer, on odd shapes: ``python -m benchmarks corners [WORD]``.

It is a quick search for slow corners. Each of jaxlin's calls is made in a forked process, so that
its first is a first. Peers run at tolerances that give about the
accuracy of jaxlin's defaults, and the main benchmark is the one that checks accuracy.
"""

import gc
import multiprocessing
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn import linear_model as sk
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlin as jl
from benchmarks.data import dense
from benchmarks.report import duration, table
from jaxlin.sklearn import Classifier, Regressor

SHAPES = {"tiny": (73, 4), "middling": (4100, 37), "tall": (310_000, 23), "wide": (170, 2300)}
LOGISTIC, SOFTMAX = jl.logistic01 + jl.l2(0.5), jl.softmax + jl.l2(0.5)


def timed(call):
    """The first call, and the median of the warm ones."""
    times = []
    time.sleep(0.15)  # lets the threads of the last contender go to sleep
    while len(times) < 2 or (sum(times[1:]) < 0.3 and len(times) < 200):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times[0], float(np.median(times[1:]))


def timed_afresh(call):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    gc.freeze()  # or the collector would copy all of this process's pages
    (process := context.Process(target=lambda: results.put(timed(call)))).start()
    process.join()
    assert not process.exitcode
    return results.get()


def fits(n, p):
    """Each has a name, jaxlin's call and its peers'."""
    X, real = dense(n, p, "real", raw=False)
    binary, classes = dense(n, p, raw=False)[1], dense(n, p, "classes", raw=False, classes=4)[1]
    frame, counts = pd.DataFrame(X).add_prefix("x"), dense(n, p, "counts", raw=False)[1]
    top = 2 * abs((real - real.mean()) @ X).max()
    grid, solvers = top * np.geomspace(1, 0.02, 50), ["lbfgs"] + ["newton-cholesky"] * (p < n)

    def peers(kind, X, y, **options):
        return [
            partial(kind(solver=name, tol=1e-7, max_iter=9999, **options).fit, X, y)
            for name in solvers
        ]

    for form, data in ("", X), (", frame", frame):
        yield (
            f"ridge{form}",
            partial(jl.fit, jl.ridge(), data, real),
            [partial(sk.Ridge().fit, data, real)],
        )
        yield (
            f"logistic{form}",
            partial(jl.fit, LOGISTIC, data, binary),
            peers(sk.LogisticRegression, data, binary),
        )
    yield "Regressor", partial(Regressor().fit, X, real), [partial(sk.Ridge().fit, X, real)]
    yield (
        "Classifier",
        partial(Classifier().fit, X, classes),
        peers(sk.LogisticRegression, X, classes),
    )
    yield (
        "poisson",
        partial(jl.fit, jl.poisson + jl.l2(0.5), X, counts),
        peers(sk.PoissonRegressor, X, counts, alpha=1 / n),
    )
    lasso = partial(sk.Lasso(top / 20 / n, tol=1e-7, precompute=n > p).fit, X, real)
    yield "lasso", partial(jl.fit, jl.lasso(top / 10), X, real), [lasso]
    options = {"alphas": grid / 2 / n, "tol": 1e-7, "max_iter": 10**5}
    yield (
        "lasso path",
        partial(jl.path, jl.lasso(), X, real, grid),
        [lambda: sk.lasso_path(X - X.mean(axis=0), real - real.mean(), **options)],
    )
    yield (
        "lasso CV",
        partial(jl.cross_validate, jl.lasso(), X, real, grid),
        [partial(sk.LassoCV(**options).fit, X, real)],
    )
    yield (
        "closed_form.ridge",
        partial(jl.closed_form.ridge, X, real, 1),
        [partial(sk.Ridge().fit, X, real)],
    )
    if p < n:
        Z = sm.add_constant(X)
        yield (
            "closed_form.lda",
            partial(jl.closed_form.lda, X, classes),
            [partial(LinearDiscriminantAnalysis().fit, X, classes)],
        )
        yield (
            "infer",
            partial(jl.infer, jl.logistic01, X, binary),
            [lambda: sm.Logit(binary, Z).fit(disp=0).bse],
        )
        yield (
            "infer, HC3",
            partial(jl.infer, jl.squared_error, X, real, "hc3"),
            [lambda: sm.OLS(real, Z).fit(cov_type="HC3").bse],
        )


def predictions(n):
    X, classes = dense(3000, 17, "classes", raw=False, classes=4)
    new, names = dense(max(n, 2), 17, raw=False)[0][:n], [f"x{j}" for j in range(17)]
    for name, model, peer, y, method in [
        ("ridge", jl.ridge(), sk.Ridge, classes, "predict"),
        ("poisson", jl.poisson, sk.PoissonRegressor, classes, "predict"),
        ("logistic", LOGISTIC, sk.LogisticRegression, classes > 1, "predict"),
        ("logistic", LOGISTIC, sk.LogisticRegression, classes > 1, "predict_proba"),
        ("softmax", SOFTMAX, sk.LogisticRegression, classes, "predict"),
        ("softmax", SOFTMAX, sk.LogisticRegression, classes, "predict_proba"),
    ]:
        ours, theirs = jl.fit(model, X, y), peer().fit(X, y)
        yield (
            f"{name} {method}",
            partial(getattr(ours, method), new),
            [partial(getattr(theirs, method), new)],
        )
    ours = Classifier().fit(X, classes)
    yield "Classifier.predict", partial(ours.predict, new), [partial(theirs.predict, new)]
    old, new = (pd.DataFrame(a, columns=names) for a in (X, new))
    ours, theirs = jl.fit(jl.ridge(), old, classes), sk.Ridge().fit(old, classes)
    yield "predict, frame", partial(ours.predict, new), [partial(theirs.predict, new)]


def main(word=""):
    warnings.simplefilter("ignore")
    groups = [(f"{n:,} x {p:,}", fits(n, p)) for n, p in SHAPES.values()]
    groups += [(f"{n:,} x 17", predictions(n)) for n in (1, 10**6)]
    rows = []
    for shape, calls in groups:
        for name, ours, peers in calls:
            if word in f"{name} {shape}":
                (first, warm), best = timed_afresh(ours), min(timed(peer)[1] for peer in peers)
                rows.append(
                    [
                        name,
                        shape,
                        duration(first),
                        duration(warm),
                        duration(best),
                        f"{best / warm:.2f}x",
                    ]
                )
    print(table(["call", "shape", "first call", "warm", "peer", "ratio"], rows))
