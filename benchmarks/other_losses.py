"""Each library's way of fitting a loss with a kink or with learned parameters.

Learned parameters are returned after the intercept.
"""

from functools import partial

import numpy as np

from benchmarks.contenders import Contender

TAU = 0.8


def jaxlin(work, X, y, weights, tol):
    import jaxlin as jl

    loss = jl.quantile(TAU) if work.loss == "quantile" else getattr(jl, work.loss)
    fit = jl.fit(loss + jl.l2(work.l2) if work.l2 else loss, X, y, intercept=work.loss != "hinge")
    return fit.coef, np.hstack([fit.intercept, *fit.params.values()])


def statsmodels_quantile(work, X, y, weights, tol):
    import statsmodels.api as sm

    theta = sm.QuantReg(y, sm.add_constant(X)).fit(TAU, p_tol=tol, max_iter=10**5).params
    return theta[1:], theta[:1]


def sklearn_quantile(work, X, y, weights, tol):
    from sklearn.linear_model import QuantileRegressor

    model = QuantileRegressor(quantile=TAU, alpha=0, solver="highs-ipm").fit(X, y)
    return model.coef_, [model.intercept_]


def linear_svc(work, X, y, weights, tol):
    """It would penalise an intercept, so the workload has none."""
    from sklearn.svm import LinearSVC

    options = {"fit_intercept": False, "tol": tol, "max_iter": 10**8, "random_state": 0}
    return LinearSVC(loss="hinge", C=1 / (2 * work.l2), **options).fit(X, y).coef_[0], [0.0]


def _fit(model, method, tol):
    tolerance = {"newton": "tol", "bfgs": "gtol"}[method]
    return model.fit(
        method=method, maxiter=10**4, disp=False, skip_hessian=True, **{tolerance: tol}
    )


def statsmodels_counts(method, work, X, y, weights, tol):
    import statsmodels.api as sm

    theta = _fit(sm.NegativeBinomial(y, sm.add_constant(X)), method, tol).params
    return theta[1:-1], [theta[0], 1 / theta[-1]]


def statsmodels_ordinal(method, work, X, y, weights, tol):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    model = OrderedModel(y, X, distr="logit")
    theta = _fit(model, method, tol).params
    return theta[: X.shape[1]], np.append(0, model.transform_threshold_params(theta)[1:-1])


OTHER_CONTENDERS = {
    "jaxlin": Contender(
        "jaxlin", ("quantile", "hinge", "negative_binomial", "ordinal"), jaxlin, False, False
    ),
    "statsmodels QuantReg": Contender("statsmodels", ("quantile",), statsmodels_quantile),
    "sklearn HiGHS": Contender("sklearn", ("quantile",), sklearn_quantile, False, False),
    "quantreg": Contender("R", ("quantile",), None, threaded=False),
    "LinearSVC": Contender("sklearn", ("hinge",), linear_svc, threaded=False),
    **{
        f"statsmodels {name} {method}": Contender("statsmodels", (loss,), partial(solve, method))
        for name, loss, solve in [
            ("NegativeBinomial", "negative_binomial", statsmodels_counts),
            ("OrderedModel", "ordinal", statsmodels_ordinal),
        ]
        for method in ("bfgs", "newton")
    },
}
