"""Dispersions against Pearson's formula, and the size of tests by simulation."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxlin as jl
from tests.support import assert_close, data

X, Y = data()
Z = np.column_stack([np.ones(200), X])
GROUPS = np.arange(200) // 5


def scaled(function):
    return jl.loss(function, likelihood="scaled")


def test_least_squares_has_the_residual_variance_unless_its_variance_is_declared():
    found = jl.infer(jl.squared_error, X, Y)
    assert found.dispersion == pytest.approx(found.fit.objective / 195)
    known = jl.infer(jl.loss(lambda eta, y: (y - eta) ** 2 / 8, likelihood=True), X, Y)
    assert known.dispersion is None and known.df is None
    assert_close(known.cov, 4 * np.linalg.inv(Z.T @ Z))


def test_pearsons_dispersion_needs_no_mean_and_takes_any_shape_of_y():
    rng = np.random.default_rng(0)
    y = rng.gamma(2, np.exp(X[:, 0] / 3)) / 100
    found = jl.infer(scaled(lambda eta, y: y * jnp.exp(-eta) + eta), X, y)
    assert found.dispersion == pytest.approx(
        ((y / np.exp(found.fit.predict(X)) - 1) ** 2).sum() / 195
    )

    trials = rng.integers(3, 30, 200)
    wins = rng.binomial(trials, rng.beta(3, 5, 200))
    binomial = scaled(lambda eta, y: y[0] * jax.nn.softplus(-eta) + y[1] * jax.nn.softplus(eta))
    found = jl.infer(binomial, X, np.c_[wins, trials - wins])
    p = 1 / (1 + np.exp(-found.fit.predict(X)))
    pearson = ((wins - trials * p) ** 2 / (trials * p * (1 - p))).sum()
    assert found.dispersion == pytest.approx(pearson / 195)


def test_a_true_likelihood_of_censored_times_has_a_dispersion_of_one():
    columns = data(n=2000)[0]
    times = np.random.default_rng(0).exponential(np.exp(columns[:, 0]))
    loss = scaled(lambda eta, y: y[0] * jnp.exp(eta) - y[1] * eta)
    found = jl.infer(loss, columns, np.c_[times.clip(max=2), times < 2])
    assert found.dispersion == pytest.approx(1, abs=0.1)


def tukey(eta, y):
    return 1 - jnp.maximum(1 - ((y - eta) / 4.685) ** 2, 0) ** 3


@pytest.mark.parametrize(
    ("loss", "sd", "reason"),
    [
        (jl.huber(), 100, "rests on about"),
        (tukey, 20, "rests on about"),
        (lambda eta, y: jnp.minimum((y - eta) ** 2, 1.0), 1, "jumps"),
    ],
)
def test_errors_that_would_not_hold_are_refused(loss, sd, reason):
    for seed in range(5):
        with pytest.raises(ValueError, match=f"{reason}.*jl.bootstrap"):
            jl.infer(loss, X, sd * np.random.default_rng(seed).normal(size=200))


@pytest.mark.parametrize(
    ("loss", "sd", "cov"),
    [
        (jl.huber(), 3, "hc3"),
        (jl.huber(), 3, "cluster"),
        (tukey, 1, "hc0"),
        (jl.student_t(), 5, "model"),
    ],
)
def test_true_nulls_are_rejected_at_about_the_stated_rate(loss, sd, cov):
    rng, p = np.random.default_rng(0), []
    for _ in range(100):
        with contextlib.suppress(ValueError):
            cluster = GROUPS if cov == "cluster" else None
            p += list(jl.infer(loss, X, sd * rng.standard_t(6, 200), cov, cluster).p[:5])
    assert len(p) > 475 and np.mean(np.array(p) < 0.05) == pytest.approx(0.05, abs=0.03)


@pytest.mark.parametrize(("cov", "units"), [("cluster", 4), ("hc0", 3), ("hc3", 3)])
def test_an_estimate_that_few_units_inform_is_tested_on_fewer_degrees_of_freedom(cov, units):
    rng, p = np.random.default_rng(0), []
    cluster, unit = (GROUPS, GROUPS) if cov == "cluster" else (None, np.arange(200))
    for _ in range(400):
        y = rng.normal(size=200)[unit] + rng.normal(size=200)
        found = jl.infer(jl.squared_error, np.c_[unit < units], y, cov, cluster)
        p.append(found.p[1])
    assert units - 1 <= found.effective_df[1] < units + 1 and "df" in repr(found)
    assert 0.01 < np.mean(np.array(p) < 0.05) < 0.08


def test_the_effective_degrees_of_freedom_are_satterthwaites():
    groups, columns = np.arange(200) // 25, X * np.exp(np.arange(200) // 25 / 2)[:, None]
    design = np.column_stack([np.ones(200), columns])
    residual = np.eye(200) - design @ np.linalg.pinv(design)
    weights = np.linalg.pinv(design)[1]
    sums = (np.eye(8)[groups].T * weights) @ residual
    spread = sums @ sums.T / (weights @ weights)
    df, shown = spread.trace() ** 2 / (spread**2).sum(), spread.trace() * 8 / 7
    found = jl.infer(jl.squared_error, columns, Y, cluster=groups)
    assert found.p[1] == pytest.approx(2 * stats.t.sf(abs(found.z[1]) * shown**0.5, df), rel=0.02)


def test_clusters_own_dummies_are_not_tested_but_the_slope_is():
    groups = np.arange(200) // 20
    slope = X[:, 0] * np.exp(groups / 2) + 30 * np.sin(groups)
    found = jl.infer(jl.squared_error, np.c_[slope, np.eye(10)[groups, 1:]], Y, cluster=groups)
    assert np.isfinite(found.p).tolist() == [False, True] + [False] * 9
