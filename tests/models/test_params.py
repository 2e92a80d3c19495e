"""Learned parameters, against SciPy's densities and the same models through ``minimize``."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.nn import sigmoid
from scipy import special, stats

import jaxlin as jl
from jaxlin.core.compiled import call
from jaxlin.core.special import log_rising_factorial
from tests.support import assert_close, assert_kkt, data, sparse_data


@jl.loss(params={"log_scale": 0.0})
def gaussian(eta, y, params):
    return ((y - eta) * jnp.exp(-params["log_scale"])) ** 2 / 2 + params["log_scale"]


def heavy_tailed(n=200, p=4):
    X, _ = sparse_data("real", n, max(p, 5))
    return X[:, :p], X[:, :3] @ [2, -1, 1] + 0.5 * np.random.default_rng(9).standard_t(3, n)


def grades(X):
    return np.digitize(
        X[:, :2] @ [1, -1] + np.random.default_rng(5).logistic(size=len(X)), [-1, 0, 2]
    )


def t_slopes(fit, X, y, df):
    z = (y - fit.predict(X)) / fit.params["scale"]
    pull = (df + 1) * z / (df + z**2)
    return -pull / fit.params["scale"], 1 - pull * z


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("solver", [None, jl.LBFGS(), jl.Newton("cg")], ids=repr)
def test_a_gaussian_has_the_least_squares_coefficients_and_residual_spread(intercept, solver):
    (X, y), rng = data(), np.random.default_rng(0)
    weights, offset = rng.integers(0, 3, 200), rng.normal(size=200)
    fit = jl.fit(
        gaussian, X + 1, y, weights=weights, offset=offset, intercept=intercept, solver=solver
    )
    exact = jl.closed_form.ols(X + 1, y - offset, weights=weights, intercept=intercept)
    variance = np.average((y - offset - exact.predict(X + 1)) ** 2, weights=weights)
    assert_close(fit, exact, 1e-7)
    assert fit.params == {"log_scale": pytest.approx(np.log(variance) / 2, abs=1e-7)}
    assert fit.predict(X, offset=0).shape == (200,) and "log_scale = " in repr(fit)


@given(unit=st.sampled_from([1e-9, 1e-3, 1.0, 1e4, 1e9]), shift=st.sampled_from([0.0, 1e5]))
def test_student_t_maximises_scipys_likelihood_in_any_units(unit, shift):
    X, y = heavy_tailed()
    plain, fit = jl.fit(jl.student_t(3), X, y), jl.fit(jl.student_t(3), X, unit * (y + shift))
    assert_close(fit.coef / unit, plain.coef, 1e-6)
    assert fit.params["scale"] / unit == pytest.approx(plain.params["scale"], rel=1e-6)
    assert plain.objective == pytest.approx(
        -stats.t.logpdf(y, 3, plain.predict(X), plain.params["scale"]).sum()
    )
    slopes, scale_slopes = t_slopes(plain, X, y, 3)
    assert abs(slopes @ X).max() + abs(scale_slopes.sum()) < 1e-7


@pytest.mark.parametrize("shape", [(200, 8), (900, 200)], ids=["whole", "working sets"])
def test_a_path_learns_the_scale_at_each_strength(shape):
    X, y = heavy_tailed(*shape)
    path = jl.path(jl.student_t(3) + jl.l1(), X, y, n_lambdas=12, min_ratio=0.5)
    assert path.n_nonzero[0] == 0 and (np.diff(path.params["scale"]) < 0).all()
    for lam, fit in zip(path.lambdas, path, strict=True):
        slopes, scale_slopes = t_slopes(fit, X, y, 3)
        assert_kkt(fit.coef, slopes @ X, lam, 1e-3)
        assert abs(scale_slopes.sum()) < 1e-3 * len(y)
    assert_close(jl.fit(path[-1].model, X, y), path[-1], 1e-3)


def test_cross_validation_scores_with_each_folds_own_parameters():
    (X, y), labels = heavy_tailed(), np.arange(200) % 2
    cv = jl.cross_validate(jl.student_t(3) + jl.l1(), X, y, [20, 2], labels)
    fits = [jl.fit(jl.student_t(3) + jl.l1(1), X[labels != k], y[labels != k]) for k in (0, 1)]
    held = [
        stats.t.logpdf(y, 3, f.predict(X), f.params["scale"])[labels == k]
        for k, f in enumerate(fits)
    ]
    assert cv.mean_loss[1] == pytest.approx(-np.mean(held), rel=1e-6)
    alo = jl.cross_validate(jl.student_t(3) + jl.l1(), X, y, [20, 2], "alo")
    assert_close(alo.mean_loss, cv.mean_loss, 0.05)


@pytest.mark.parametrize(
    "penalty",
    [
        jl.group_l1(30, [0, 0, 1, 1]),
        jl.bounds(0, 1),
        jl.tikhonov(np.ones((4, 4))) + jl.l1(9),
        jl.penalty(lambda w: 9 * abs(w).sum(), lambda v, t: v - jnp.clip(v, -9 * t, 9 * t)),
    ],
    ids=repr,
)
def test_every_penalty_leaves_the_parameters_alone(penalty):
    X, y = data()
    fit = jl.fit(gaussian + penalty, X, y)
    variance = np.mean((y - fit.predict(X)) ** 2)
    assert 2 * fit.params["log_scale"] == pytest.approx(np.log(variance), abs=1e-7)
    assert_close(fit, jl.fit(jl.squared_error + 2 * variance * penalty, X, y), 1e-6)


@pytest.mark.parametrize("unit", [0.0, 1e-6, 1.0, 1e6])
@pytest.mark.parametrize(("loss", "exact"), [(gaussian, 200), (jl.student_t(2), 170)], ids=str)
def test_a_scale_that_collapses_has_no_minimum(loss, exact, unit):
    X, y = data()
    y[:exact] = X[:exact] @ [1, 2, 3, 4] + 1
    with pytest.warns(jl.ConvergenceWarning, match="no minimum"):
        assert jl.fit(loss, X, unit * y).status is jl.Status.NO_MINIMUM


def test_negative_binomial_is_scipys():
    X, _ = data()
    y = np.random.default_rng(0).negative_binomial(2, 2 / (2 + 30 * np.exp(X[:, 0])))
    fit = jl.fit(jl.negative_binomial, X, y)

    def likelihood(theta):
        return stats.nbinom.logpmf(y, theta, theta / (theta + fit.predict(X))).sum()

    theta = fit.params["theta"]
    assert -fit.objective == pytest.approx(likelihood(theta), rel=1e-12)
    assert likelihood(theta) > max(likelihood(theta * 1.0001), likelihood(theta * 0.9999))
    assert jl.fit(jl.negative_binomial, X, y, init=fit).n_iter <= 1
    with pytest.warns(jl.ConvergenceWarning, match="no minimum.*learned parameter"):
        thin = jl.fit(jl.negative_binomial, X, 3 + (X[:, 0] > 0))
    assert_close(thin, jl.fit(jl.poisson, X, 3 + (X[:, 0] > 0)), 1e-5)


@given(st.floats(-8, 15), st.integers(0, 2000))
def test_the_rising_factorial_keeps_its_digits(exponent, k):
    a = 10.0**exponent
    exact = np.log(a + np.arange(k)).sum()
    assert call(log_rising_factorial, np.float64(a), np.float64(k)) == pytest.approx(
        exact, 1e-12, 1e-12
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_ordinal_thresholds_take_the_place_of_the_intercept(intercept):
    X, _ = data()
    y, X = grades(X), X + np.array([0, 0, 0, 2000])

    def by_hand(eta, y, params):
        below = jnp.concatenate([jnp.zeros(1), sigmoid(params["cuts"] - eta), jnp.ones(1)])
        return -jnp.log(below[y + 1] - below[y])

    fit = jl.fit(jl.ordinal, X, y, intercept=intercept)
    own = jl.fit(jl.loss(by_hand, params={"cuts": [-1, 0, 1]}, labels="classes"), X, y)
    assert fit.intercept == own.intercept == 0
    assert_close(fit.coef, own.coef, 1e-7)
    assert_close(fit.params["thresholds"], own.params["cuts"], 1e-7)
    below = special.expit(fit.params["thresholds"] - (X @ fit.coef)[:, None])
    chances = np.diff(below, prepend=0, append=1)
    assert_close(fit.predict_proba(X), chances)
    assert np.array_equal(fit.predict(X), chances.argmax(axis=1))
    assert jl.fit(jl.ordinal, X, y, init=fit).n_iter <= 1


def test_ordinal_with_two_grades_is_logistic():
    X, y = data("binary")
    fit, logistic = jl.fit(jl.ordinal + jl.l2(3), X, y), jl.fit(jl.logistic01 + jl.l2(3), X, y)
    assert_close(
        np.append(fit.coef, -fit.params["thresholds"]), np.append(logistic.coef, logistic.intercept)
    )


def test_an_ordered_categorical_keeps_its_order():
    X, _ = data()
    names = ["low", "fair", "unused", "good", "best"]
    words = np.array(["low", "fair", "good", "best"])[grades(X)]
    for y in (
        pd.Series(pd.Categorical(words, names, ordered=True)),
        pl.Series(words, dtype=pl.Enum(names)),
    ):
        fit = jl.fit(jl.ordinal, X, y)
        assert fit.classes.tolist() == ["low", "fair", "good", "best"]
        assert_close(fit.coef, jl.fit(jl.ordinal, X, grades(X)).coef)


def test_a_censored_row_and_a_mean_that_uses_the_parameters():
    @jl.loss(
        params={"shape": jl.positive(1)},
        mean=lambda eta, p: jnp.exp(eta) * jnp.log(2) ** (1 / p["shape"]),
    )
    def weibull(eta, y, params):
        (time, event), k = y, params["shape"]
        return jnp.exp(k * (jnp.log(time) - eta)) - event * (jnp.log(k) + k * (jnp.log(time) - eta))

    X, _ = data()
    time = np.exp(X[:, 0]) * np.random.default_rng(1).weibull(2, 200)
    y = np.column_stack([time.clip(max=2), time < 2])
    fit = jl.fit(weibull, X, y)

    def total(x):
        return weibull(X @ x[:4] + x[4], y.T, {"shape": x[5]}).sum()

    direct = jl.minimize(total, [0.0, 0, 0, 0, 0, 1]).x
    assert_close(np.r_[fit.coef, fit.intercept, fit.params["shape"]], direct, 1e-7)
    assert_close(
        fit.predict(X), np.exp(fit.decision_function(X)) * np.log(2) ** (1 / direct[5]), 1e-7
    )
    assert jl.check(weibull, X, y).findings == []


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_two_outputs_give_each_group_its_mean_and_spread(unit):
    model = jl.loss(lambda eta, y: gaussian(eta[0], y, {"log_scale": eta[1]}), outputs=2)
    group, y = np.arange(200) % 2, unit * (data()[1] + 50)
    fit = jl.fit(model, group[:, None], y)
    exact = [[y[group == g].mean(), y[group == g].std()] for g in (0, 1)]
    mean, log_scale = fit.predict([[0], [1]]).T
    np.testing.assert_allclose(np.c_[mean, np.exp(log_scale)], exact, rtol=1e-6)
    with pytest.warns(jl.ConvergenceWarning, match="no minimum"):
        jl.fit(model, group[:, None], np.where(group, y, unit / 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.loss(lambda eta, y: eta, params={"a": 0}), r"takes \(eta, y, params\)"),
        (lambda: jl.loss(lambda eta, y, p: eta), "params="),
        (lambda: jl.loss(lambda eta, y, p: eta, params=[0.0]), "map names"),
        (lambda: jl.loss(lambda eta, y, p: eta, params={"a": np.nan}), "finite"),
        (lambda: jl.fit(jl.ordinal, np.ones((900, 1)), np.arange(900) % 300), "limit of 200"),
        (lambda: jl.positive(0), "above 0"),
        (lambda: jl.increasing([1, 1]), "rising"),
        (lambda: jl.fit(gaussian, data()[0], data()[0]), "each column by itself"),
    ],
)
def test_a_bad_declaration_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("loss", "y"),
    [(jl.ordinal, np.arange(9) // 3), (jl.negative_binomial, np.zeros(9))],
    ids=["separated", "no counts"],
)
def test_a_loss_that_can_vanish_has_no_minimum(loss, y):
    with pytest.warns(jl.ConvergenceWarning, match="no minimum"):
        jl.fit(loss, np.arange(9.0)[:, None], y)


def test_a_sampled_hessian_learns_parameters_too():
    found, expected = (jl.fit(gaussian, *data(), solver=s) for s in (jl.SampledNewton(), None))
    assert_close(found, expected, 1e-6)
    assert found.params == pytest.approx(expected.params, rel=1e-6)
