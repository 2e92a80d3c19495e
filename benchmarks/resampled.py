"""Each library's way of fitting the draws of a bootstrap. All get the same draws."""

from functools import partial

import numpy as np

from benchmarks.contenders import Contender


def draw_counts(n, draws):
    """Those of ``jl.bootstrap`` at seed 0. The peers are not charged for making them."""
    from jaxlin.inference.resampling import Resampling

    return Resampling(0, n, None).counts(0, draws).T


def jaxlin(work, X, y, weights, tol):
    import jaxlin as jl

    found = jl.bootstrap(jl.logistic01 + jl.l2(work.l2), X, y, work.draws)
    return found.coef, found.intercept


def sklearn_loop(solver, work, X, y, weights, tol):
    from sklearn.linear_model import LogisticRegression

    fits = []
    for counts in work.counts:
        rows = np.repeat(np.arange(len(y)), counts)
        model = LogisticRegression(C=1 / (2 * work.l2), solver=solver, tol=tol, max_iter=10_000)
        fits.append(model.fit(X[rows], y[rows]))
    return [fit.coef_ for fit in fits], [fit.intercept_ for fit in fits]


RESAMPLED_CONTENDERS = {
    "jaxlin": Contender("jaxlin", ("logistic",), jaxlin, False, False),
    **{
        f"sklearn {solver} loop": Contender("sklearn", ("logistic",), partial(sklearn_loop, solver))
        for solver in ("newton-cholesky", "lbfgs")
    },
}
