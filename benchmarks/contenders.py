"""Each library's way of solving a workload: ``solve(workload, X, y, weights, tol)``.

Imports are inside the functions, so that a process loads only its own contender.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np


class Contender(NamedTuple):
    module: str
    losses: tuple[str, ...]
    solve: Callable
    threaded: bool = True
    """Whether the number of BLAS and OpenMP threads can matter to it."""
    tunable: bool = True
    """Whether it takes a tolerance."""


def blas_threads():
    from threadpoolctl import threadpool_info

    return max(pool["num_threads"] for pool in threadpool_info())


def _users_loss(name):
    import jax.numpy as jnp

    return {
        "logistic": lambda eta, y: jnp.logaddexp(0, eta) - y * eta,
        "log-cosh": lambda eta, y: jnp.logaddexp(eta - y, y - eta) - np.log(2),
    }[name]


def jaxlin(work, X, y, weights, tol):
    import jaxlin as jl

    builtin = {"logistic": jl.logistic01, "softmax": jl.softmax, "squares": jl.squared_error}
    custom = work.users_copy or work.loss not in builtin
    loss = _users_loss(work.loss) if custom else builtin[work.loss]
    fit = jl.fit(loss + jl.l2(work.l2) if work.l2 else loss, X, y, weights=weights)
    return fit.coef, fit.intercept


def sklearn_logistic(solver, work, X, y, weights, tol):
    from sklearn.linear_model import LogisticRegression

    C = 1 / (2 * work.l2) if work.l2 else np.inf
    model = LogisticRegression(C=C, solver=solver, tol=tol, max_iter=10_000).fit(X, y, weights)
    return model.coef_.T, model.intercept_


def sklearn_ridge(solver, work, X, y, weights, tol):
    from sklearn.linear_model import LinearRegression, Ridge

    model = LinearRegression() if solver == "lstsq" else Ridge(work.l2, solver=solver, tol=tol)
    if solver == "lstsq" and work.l2:
        raise NotImplementedError
    return model.fit(X, y).coef_, model.intercept_


def _alpha(work, n):
    """The strength for libraries that average the loss and halve both squares."""
    return work.l2 / n * (2 if work.loss == "logistic" else 1)


def glum(work, X, y, weights, tol):
    from glum import GeneralizedLinearRegressor

    family = "binomial" if work.loss == "logistic" else "normal"
    alpha = _alpha(work, len(y))
    model = GeneralizedLinearRegressor(family=family, alpha=alpha, l1_ratio=0, gradient_tol=tol)
    return model.fit(X, y).coef_, model.intercept_


def skglm(work, X, y, weights, tol):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    logistic = work.loss == "logistic"
    model = GeneralizedLinearEstimator(
        datafits.Logistic() if logistic else datafits.Quadratic(),
        penalties.L1_plus_L2(_alpha(work, len(y)), 0.0),
        (solvers.ProxNewton if logistic else solvers.AndersonCD)(tol=tol, max_iter=500),
    )
    return model.fit(X, y).coef_, model.intercept_


def statsmodels(work, X, y, weights, tol):
    import statsmodels.api as sm

    Z, ridge = np.column_stack([X, np.ones(len(X))]), np.append(np.ones(X.shape[1]), 0)
    if work.loss == "squares":
        ols, alpha = sm.OLS(y, Z), _alpha(work, len(y)) * ridge
        theta = (
            ols.fit_regularized(alpha=alpha, L1_wt=0) if work.l2 else ols.fit(method="qr")
        ).params
    else:
        from statsmodels.base._penalized import PenalizedMixin
        from statsmodels.base._penalties import L2

        Penalised = type("Penalised", (PenalizedMixin, sm.Logit), {})
        model = Penalised(y, Z, penal=L2(ridge), pen_weight=work.l2)
        theta = model.fit(method="newton", tol=tol, disp=False, skip_hessian=True).params
    return theta[:-1], theta[-1]


def adelie(work, X, y, weights, tol):
    import adelie as ad

    glm = ad.glm.binomial(y) if work.loss == "logistic" else ad.glm.gaussian(y)
    state = ad.grpnet(
        np.asfortranarray(X),
        glm,
        alpha=0,
        lmda_path=np.array([_alpha(work, len(y))]),
        tol=tol**2,
        irls_tol=tol**2,
        early_exit=False,
        progress_bar=False,
        n_threads=blas_threads(),
    )
    return state.betas[-1].toarray(), state.intercepts[-1]


def scipy_log_cosh(method, work, X, y, weights, tol):
    """With hand-written derivatives, as a careful user of SciPy would."""
    from scipy.optimize import minimize

    def value_and_gradient(theta):
        r = X @ theta[:-1] + theta[-1] - y
        slope = np.tanh(r)
        return np.logaddexp(r, -r).mean() - np.log(2), np.append(slope @ X, slope.sum()) / len(y)

    options = {"gtol": tol, "ftol": 0, "maxiter": 10**5} if method == "L-BFGS-B" else {"gtol": tol}
    start = np.zeros(X.shape[1] + 1)
    theta = minimize(value_and_gradient, start, jac=True, method=method, options=options).x
    return theta[:-1], theta[-1]


@cache
def _jax_solver(library):
    """One compiled program for the whole solve, with the data and the tolerance as inputs."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def objective(theta, data):
        X, y = data
        return _users_loss("log-cosh")(X @ theta[:-1] + theta[-1], y).mean()

    def with_optax(start, data, tol):
        import optax

        optimiser, fun = optax.lbfgs(), partial(objective, data=data)

        def step(carry):
            theta, state = carry
            value, grad = optax.value_and_grad_from_state(fun)(theta, state=state)
            update, state = optimiser.update(
                grad, state, theta, value=value, grad=grad, value_fn=fun
            )
            return theta + update, state

        def unfinished(carry):
            count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < 10_000) & (abs(grad).max() > tol))

        return jax.lax.while_loop(unfinished, step, (start, optimiser.init(start)))[0]

    def with_optimistix(start, data, tol):
        import optimistix

        solver = optimistix.BFGS(rtol=tol, atol=tol)
        return optimistix.minimise(
            objective, solver, start, data, max_steps=10_000, throw=False
        ).value

    def with_jaxopt(start, data, tol):
        import jaxopt

        return jaxopt.BFGS(objective, tol=tol, maxiter=10_000).run(start, data).params

    solve = {"optax": with_optax, "optimistix": with_optimistix, "jaxopt": with_jaxopt}[library]
    return jax.jit(lambda X, y, tol: solve(jnp.zeros(X.shape[1] + 1), (X, y), tol))


def in_jax(library, work, X, y, weights, tol):
    theta = np.asarray(_jax_solver(library)(X, y, tol))
    return theta[:-1], theta[-1]


GLM, CLASSIFIERS, CUSTOM = ("logistic", "squares"), ("logistic", "softmax"), ("log-cosh",)

CONTENDERS = {
    "jaxlin": Contender("jaxlin", (*GLM, "softmax", *CUSTOM), jaxlin, False, False),
    **{
        f"sklearn {solver}": Contender("sklearn", CLASSIFIERS, partial(sklearn_logistic, solver))
        for solver in (
            "newton-cholesky",
            "lbfgs",
            "newton-cg",
            "newton-cd-gram",
            "newton-cd",
            "sag",
        )
    },
    **{
        f"sklearn {solver}": Contender(
            "sklearn", ("squares",), partial(sklearn_ridge, solver), tunable=solver == "lsqr"
        )
        for solver in ("cholesky", "lsqr", "lstsq")
    },
    "glum": Contender("glum", GLM, glum),
    "skglm": Contender("skglm", GLM, skglm),
    "statsmodels": Contender("statsmodels", GLM, statsmodels),
    "adelie": Contender("adelie", GLM, adelie),
    "glmnet": Contender("R", (*GLM, "softmax"), None, threaded=False),
    **{
        f"scipy {method}": Contender("scipy", CUSTOM, partial(scipy_log_cosh, method))
        for method in ("BFGS", "L-BFGS-B")
    },
    **{
        name: Contender(name.split()[0], CUSTOM, partial(in_jax, name.split()[0]), threaded=False)
        for name in ("optax L-BFGS", "optimistix BFGS", "jaxopt BFGS")
    },
}
