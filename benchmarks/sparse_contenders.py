"""Each library's way of fitting at the strengths ``work.lambdas`` of ``l1`` or ``group_l1``.

Each returns coefficients and intercepts with an entry for each strength.
"""

from functools import partial

import numpy as np
from scipy.sparse import csc_matrix, issparse

from benchmarks.contenders import Contender, blas_threads


def fold_labels(work, n):
    return np.arange(n) % work.folds


def by_columns(X):
    return csc_matrix(X) if issparse(X) else np.asfortranarray(X)


def jaxlin(work, X, y, weights, tol):
    import jaxlin as jl

    loss = {"logistic": jl.logistic01, "softmax": jl.softmax, "squares": jl.squared_error}[
        work.loss
    ]
    groups = np.arange(X.shape[1]) // work.group_size
    penalty = jl.group_l1(1, groups) if work.group_size > 1 else jl.l1()
    if len(work.lambdas) == 1:
        fit = jl.fit(loss + work.lambdas[0] * penalty, X, y)
        return [fit.coef], [fit.intercept]
    if work.folds:
        folds = fold_labels(work, len(y))
        path = jl.cross_validate(loss + penalty, X, y, work.lambdas, folds).path
    else:
        path = jl.path(loss + penalty, X, y, work.lambdas)
    return path.coef, path.intercept


def alphas(work, n):
    """The strengths for libraries that average the loss and halve the squared error."""
    return work.lambdas / n / (2 if work.loss == "squares" else 1)


def sklearn_logistic(solver, work, X, y, weights, tol):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(l1_ratio=1, solver=solver, tol=tol, max_iter=10_000, warm_start=True)
    if solver == "liblinear":  # it penalises the intercept, which this makes negligible
        model.set_params(intercept_scaling=1e4)
    X, fits = by_columns(X) if solver == "newton-cd" else X, []
    for lam in work.lambdas:
        model.set_params(C=1 / lam).fit(X, y)
        fits.append((model.coef_.T.copy(), model.intercept_.copy()))
    return tuple(zip(*fits, strict=True))


def sklearn_lasso(work, X, y, weights, tol):
    from sklearn.linear_model import lasso_path

    mean = X.mean(axis=0)
    centred = np.subtract(X, mean, order="F")
    options = {"alphas": alphas(work, len(y)), "tol": tol**2, "max_iter": 10**6, "copy_X": False}
    coef = lasso_path(centred, y - y.mean(), **options)[1].T
    return coef, y.mean() - coef @ mean


def skglm(work, X, y, weights, tol):
    from skglm import datafits, penalties, solvers
    from skglm.utils.data import grp_converter

    X, p, logistic = by_columns(X), X.shape[1], work.loss == "logistic"
    y = 2 * y - 1 if logistic else y
    options = {"tol": tol, "max_iter": 500, "fit_intercept": True}
    if work.group_size > 1:
        members, edges = grp_converter(work.group_size, p)
        datafit = (datafits.LogisticGroup if logistic else datafits.QuadraticGroup)(edges, members)
        solver = (solvers.GroupProxNewton if logistic else solvers.GroupBCD)(**options)
        ones = np.ones(len(edges) - 1)
        penalty = partial(
            penalties.WeightedGroupL2, weights=ones, grp_ptr=edges, grp_indices=members
        )
    else:
        datafit, penalty = datafits.Logistic() if logistic else datafits.Quadratic(), penalties.L1
        solver = (solvers.ProxNewton if logistic else solvers.AndersonCD)(**options)
    theta, eta, thetas = np.zeros(p + 1), np.zeros(len(y)), []
    for alpha in alphas(work, len(y)):  # it updates eta in place
        theta = solver.solve(X, y, datafit, penalty(alpha), theta, eta)[0]
        thetas.append(theta.copy())
    return np.array(thetas)[:, :-1], np.array(thetas)[:, -1]


def adelie(work, X, y, weights, tol):
    import adelie as ad

    groups = np.arange(0, X.shape[1], work.group_size)
    state = ad.grpnet(
        np.asfortranarray(X),
        ad.glm.binomial(y) if work.loss == "logistic" else ad.glm.gaussian(y),
        groups=groups,
        penalty=np.ones(len(groups)),
        lmda_path=alphas(work, len(y)),
        tol=tol**2,
        irls_tol=tol**2,
        max_iters=10**7,
        early_exit=False,
        progress_bar=False,
        n_threads=blas_threads(),
    )
    return state.betas.toarray(), state.intercepts


GLM, CLASSIFIERS = ("logistic", "squares"), ("logistic", "softmax")

SPARSE_CONTENDERS = {
    "jaxlin": Contender("jaxlin", (*GLM, "softmax"), jaxlin, False, False),
    "adelie": Contender("adelie", GLM, adelie),
    "glmnet": Contender("R", (*GLM, "softmax"), None, threaded=False),
    "sklearn lasso_path": Contender("sklearn", ("squares",), sklearn_lasso),
    **{
        f"sklearn {solver}": Contender("sklearn", CLASSIFIERS, partial(sklearn_logistic, solver))
        for solver in ("newton-cd-gram", "newton-cd", "saga", "liblinear")
    },
    "skglm": Contender("skglm", GLM, skglm),
}
