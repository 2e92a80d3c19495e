"""Derivatives of solutions, against closed forms and finite differences of ordinary fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlin as jl
from tests.support import assert_close, data, sparse_data

X, Y = data(n=60)
BINARY, CLASSES = data("binary", n=60)[1], data("classes", n=60)[1]
WIDE, WIDE_Y = sparse_data("real", 40, 1600)
RNG = np.random.default_rng(0)
WEIGHTS, MIX = RNG.uniform(0.5, 2, 60) * (np.arange(60) > 0), RNG.normal(size=5)


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def by_engine(lam, weights, X, y):
    fit = jl.fit(jl.ridge(lam), X, y, weights=weights)
    return jnp.append(fit.coef, fit.intercept) @ MIX + fit.objective / 100


def by_formula(lam, weights, X, y):
    Z, ridge = jnp.column_stack([X, jnp.ones(len(y))]), lam * jnp.array([1.0, 1, 1, 1, 0])
    weighted = Z.T * weights[None]
    theta = jnp.linalg.solve(weighted @ Z + jnp.diag(ridge), weighted @ y)
    return theta @ MIX + (weights @ (Z @ theta - y) ** 2 + ridge @ theta**2) / 100


@pytest.mark.parametrize("x64", [False, True])
def test_ridge_in_reverse_mode(x64):
    arguments = 3.0, WEIGHTS, X, Y
    expected = jax.jit(jax.grad(by_formula, (0, 1, 2, 3)))(*arguments)
    with jax.enable_x64(x64):
        found = jax.grad(by_engine, (0, 1, 2, 3))(*arguments)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(np.array(ours), np.array(theirs), 1e-10 if x64 else 1e-4)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_ridge_to_second_order(outer):
    def second(function):
        def moved(t):
            return function(jnp.exp(t[0]), WEIGHTS + t[1], X + t[2] * X**2, Y)

        return jax.jit(outer(jax.grad(moved)))(np.array([1.0, 0.1, 0.0]))

    assert_close(second(by_engine), second(by_formula), 1e-9)


def soft(t):
    return jl.penalty(
        lambda w: t * abs(w).sum(), lambda v, step: jnp.sign(v) * jnp.maximum(abs(v) - t * step, 0)
    )


FITS = {
    "l1": lambda t: jl.fit(jl.l1_logistic(4 * t), X * t, BINARY, standardize=True),
    "setting": lambda t: jl.fit(jl.huber(t) + jl.tikhonov(t * np.ones((4, 4))), X, Y, offset=t * Y),
    "closure": lambda t: jl.fit(lambda eta, y: jnp.hypot(eta - y, t), X, Y, intercept=False),
    "groups": lambda t: jl.fit(jl.softmax + jl.group_l1(7 * t), X, CLASSES),
    "bounds": lambda t: jl.fit(jl.squared_error + jl.bounds(upper=0.1 * t), X, Y),
    "prox": lambda t: jl.fit(jl.squared_error + 30 * soft(t), X, Y),
    "learned": lambda t: jl.fit(jl.ordinal + jl.l2(t), X, np.digitize(Y, [-1, 1])),
    "matrix-free": lambda t: jl.fit(jl.lasso(25 * t), WIDE, WIDE_Y),
}


@pytest.mark.parametrize("name", FITS)
def test_derivatives_match_finite_differences(name):
    def summary(t):
        fit = FITS[name](t)
        parts = fit.coef, fit.intercept, fit.objective / 100, *fit.params.values()
        return jnp.sin(jnp.concatenate([jnp.ravel(part) for part in parts]) + 1).sum()

    h = 1e-3
    low, middle, high = (float(summary(t)) for t in (1.1 - h, 1.1, 1.1 + h))
    if name in ("l1", "groups"):
        slope, bend = jax.jvp(jax.grad(summary), (1.1,), (1.0,))
        assert bend == pytest.approx((low - 2 * middle + high) / h**2, rel=1e-3)
    else:
        slope = jax.grad(summary)(1.1)
    assert slope == pytest.approx((high - low) / (2 * h), rel=1e-4)


def test_minimize_through_args_closures_and_its_penalty():
    def solved(t):
        def fun(x, target):
            return t[0] * ((x - target) ** 2).sum()

        return jl.minimize(
            fun, np.zeros(2), args=(t[1] * jnp.array([1, 0.1]),), penalty=jl.l1(t[2])
        )

    # The first entry is t1 - t2 / (2 t0), and the second is held at zero.
    jacobian = jax.jacfwd(lambda t: solved(t).x)(np.array([2.0, 3.0, 4.0]))
    assert_close(jacobian, np.array([[0.5, 1, -0.25], [0, 0, 0]]))


def test_a_fit_that_failed_has_no_derivative():
    slope = jax.grad(lambda t: jl.fit(jl.logistic01, t * X, X[:, 0] > 0).coef[0])(1.0)
    assert np.isnan(slope)


def test_new_values_compile_nothing(compilations):
    def tuned(lam):
        return jl.fit(lambda eta, y: lam * (eta - y) ** 2, X, Y).objective

    first = jax.grad(tuned)(1.0)
    compilations.clear()
    assert jax.grad(tuned)(2.0) == pytest.approx(first)
    assert not compilations


def test_a_strength_of_zero_has_its_one_sided_derivative():
    Z = X - X.mean(axis=0)
    expected = -np.linalg.solve(2 * Z.T @ Z, np.sign(jl.closed_form.ols(X, Y).coef))
    assert_close(jax.jacfwd(lambda t: jl.fit(jl.lasso(t), X, Y).coef)(0.0), expected)


def test_a_weak_ridge_on_wide_data_in_float32():
    wide, h = WIDE[:, :300], 1e-3
    low, high = (jl.closed_form.ridge(wide, WIDE_Y, lam).coef for lam in (0.1 - h, 0.1 + h))
    with jax.enable_x64(False):
        slope = jax.jacfwd(lambda lam: jl.fit(jl.ridge(lam), wide, WIDE_Y).coef)
        assert_close(np.array(slope(0.1)), (high - low) / (2 * h), 2e-2)
        assert np.isnan(slope(1e-3)).all()
