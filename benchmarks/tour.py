"""A short analysis of a small table, in which no call is made twice."""

import numpy as np

from benchmarks.contenders import Contender


def jaxlin(work, X, y, weights, tol):
    import jax.numpy as jnp

    import jaxlin as jl

    rng = np.random.default_rng(0)
    signal = (X / X.std(axis=0))[:, :3].sum(axis=1) / 3
    real, counts = signal + rng.standard_t(3, len(y)), rng.poisson(np.exp(signal))
    fit = jl.fit(jl.logistic01 + jl.l2(work.l2), X, y)
    fit.predict_proba(X)
    jl.fit(jl.squared_error, X, real)
    jl.fit(jl.poisson, X, counts)
    jl.fit(jl.huber(), X, real)
    jl.fit(jl.quantile(0.8), X, real)
    jl.fit(jl.softmax + jl.l2(1), X, counts.clip(max=2))
    jl.fit(lambda eta, y: jnp.log(jnp.cosh(eta - y)), X, real)
    jl.path(jl.l1_logistic(), X, y)
    jl.cross_validate(jl.lasso(), X, real)
    str(jl.infer(jl.logistic01, X, y))
    jl.bootstrap(jl.logistic01, X, y, 200)
    return fit.coef, fit.intercept


TOUR_CONTENDERS = {"jaxlin": Contender("jaxlin", ("logistic",), jaxlin, False, False)}
