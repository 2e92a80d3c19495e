"""Standard errors, against NumPy's formulas, invariances and a simulation."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxlin as jl
from tests.support import assert_close, data

X, Y = data()
BINARY, CLASSES = data("binary")[1], data("classes")[1]
Z = np.column_stack([np.ones(len(X)), X])


@given(st.integers(0, 10**6), st.sampled_from(["model", "hc0", "hc3", "cluster"]))
def test_weighted_least_squares_in_any_units(seed, cov):
    rng = np.random.default_rng(seed)
    weights, units, groups = (
        rng.uniform(0.1, 3, 200),
        10 ** rng.uniform(-6, 6, 4),
        rng.integers(40, size=200),
    )
    weights[:5], groups[5:45] = 0, np.arange(40)
    bread = np.linalg.inv(Z.T * weights @ Z)
    residuals = Y - Z @ bread @ Z.T @ (weights * Y)
    scores = Z * (weights * residuals)[:, None]
    if cov == "hc3":
        scores /= 1 - (weights * (Z @ bread * Z).sum(axis=1))[:, None]
    if cov == "cluster":
        scores = np.array([scores[groups == g].sum(axis=0) for g in range(40)]) * (40 / 39) ** 0.5
    expected = (
        bread * (weights @ residuals**2 / 190)
        if cov == "model"
        else bread @ scores.T @ scores @ bread
    )
    cluster = groups if cov == "cluster" else None
    found = jl.infer(jl.squared_error, X * units, Y, cov, cluster, weights=weights)
    assert_close(found.cov * np.outer(*[np.append(1, units)] * 2), expected, 1e-8)
    df = 39 if cov == "cluster" else 190
    assert_close(found.p, 2 * stats.t.sf(abs(found.z), df))
    assert_close(found.interval(0.9)[:, 1], found.estimate + stats.t.ppf(0.95, df) * found.se)


def test_the_default_trusts_only_a_declared_likelihood():
    def tripled(eta, y):
        return 3 * jl.logistic01(eta, y)

    assert jl.infer(jl.logistic01, X, BINARY).kind == "model"
    assert jl.infer(jl.huber(), X, Y).kind == "hc3"
    assert_close(jl.infer(tripled, X, BINARY).se, jl.infer(jl.logistic01, X, BINARY, "hc3").se)
    copy = jl.infer(lambda eta, y: 7 * (eta - y) ** 2, X, Y, "model")
    assert_close(copy.p, jl.infer(jl.squared_error, X, Y).p)


def test_a_learned_scale_has_its_textbook_error():
    @jl.loss(params={"sd": jl.positive(1.0)}, likelihood=True)
    def gaussian(eta, y, params):
        return ((y - eta) / params["sd"]) ** 2 / 2 + jnp.log(params["sd"])

    found = jl.infer(gaussian, X, 50 * Y)
    sd = found.fit.params["sd"]
    assert found.names[-1] == "sd"
    assert_close(found.se, sd * np.append(np.diag(np.linalg.inv(Z.T @ Z)), 1 / 400) ** 0.5, 1e-7)
    assert np.isnan(found.p[-1]) and np.isfinite(found.p[:-1]).all()
    assert found.interval()[-1].prod() == pytest.approx(sd**2)


@pytest.mark.parametrize("cov", ["model", "hc3"])
def test_both_softmax_forms_agree_on_contrasts(cov):
    symmetric, reference = (
        jl.infer(m, X, CLASSES, cov) for m in (jl.softmax, jl.softmax_reference)
    )
    contrasts = np.kron(np.eye(5), [[1, 0, -1], [0, 1, -1]])
    assert symmetric.se.shape == (5, 3)
    assert_close(contrasts @ symmetric.cov @ contrasts.T, reference.cov, 1e-7)
    assert abs(symmetric.cov @ np.kron(np.eye(5), np.ones((3, 1)))).max() < 1e-12


def test_ridge_has_errors_but_no_p_values():
    found = jl.infer(jl.ridge(30), X, Y, "hc0")
    bread = np.linalg.inv(Z.T @ Z + np.diag([0, 30, 30, 30, 30]))
    scores = Z * (Y - found.fit.predict(X))[:, None]
    assert_close(found.cov, bread @ scores.T @ scores @ bread)
    assert np.isnan(found.p).all() and "Pr(" not in repr(found) and "biases" in repr(found)


@pytest.mark.parametrize(
    ("model", "columns", "y", "options", "message"),
    [
        (jl.lasso(1), X, Y, {}, "selection.*jl.bootstrap"),
        (jl.squared_error + jl.bounds(upper=-5), X, Y, {}, "x0 is at a bound"),
        (jl.logistic01, X, X[:, 1] > 0, {}, "NO_MINIMUM.*separate"),
        (jl.squared_error, np.column_stack([X[:, :3], X[:, 0]]), Y, {}, "dependent columns"),
        (jl.quantile(), X, Y, {}, "kinks.*jl.bootstrap"),
        (jl.squared_error, X[:5], Y[:5], {}, "degrees of freedom"),
        (jl.huber(), np.column_stack([X[:, :3], np.arange(200) == 9]), Y, {}, "row 9"),
        (jl.squared_error, X, X, {}, "several columns"),
        (jl.squared_error, X, Y, {"cov": "hc9"}, "cov must be"),
        (jl.squared_error, X, Y, {"cov": "cluster"}, "go together"),
        (jl.squared_error, X, Y, {"cluster": np.ones(200)}, "two distinct"),
    ],
)
def test_what_would_not_hold_is_refused(model, columns, y, options, message):
    with pytest.raises(ValueError, match=message):
        jl.infer(model, columns, y, **options)


def test_a_bound_that_is_not_reached_changes_nothing():
    bounded = jl.infer(jl.squared_error + jl.bounds(-9, 9) + jl.l1(0), X, Y)
    assert_close(bounded.p, jl.infer(jl.squared_error, X, Y).p, 1e-7)


def test_tables_keep_names_as_text():
    found = jl.infer(jl.logistic01, pd.DataFrame(X, columns=["<b>", "a&b", "c", "d"]), BINARY)
    assert "Pr(>|z|)" in repr(found) and "<b>" in repr(found)
    assert "&lt;b&gt;" in found._repr_html_() and "<b>" not in found._repr_html_()
    assert "t value" in repr(jl.infer(jl.squared_error, X, Y))


@pytest.mark.parametrize("case", ["logistic", "huber", "clustered"])
def test_intervals_cover(case):
    rng, truth, hits = np.random.default_rng(1), np.array([0.3, 1.0, -0.5, 0.0, 0.2]), []
    groups = np.arange(200) // 4
    for _ in range(300):
        eta = Z @ truth
        if case == "logistic":
            found = jl.infer(jl.logistic01, X, eta + rng.logistic(size=200) > 0)
        elif case == "huber":
            found = jl.infer(jl.huber(), X, eta + (0.3 + abs(X[:, 0])) * rng.standard_t(3, 200))
        else:
            y = eta + rng.normal(size=50)[groups] + rng.normal(size=200)
            found = jl.infer(jl.squared_error, X, y, cluster=groups)
        low, high = found.interval().T
        hits.append((low < truth) & (truth < high))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.018)  # three standard errors


def test_an_estimate_that_one_cluster_or_row_decides_is_not_tested():
    groups = np.arange(200) // 5
    for cov, cluster, dummy in ("cluster", groups, groups == 3), ("hc0", None, np.arange(200) == 9):
        found = jl.infer(jl.squared_error, np.column_stack([X[:, :3], dummy]), Y, cov, cluster)
        assert np.isnan(found.p).tolist() == [False] * 4 + [True]
        assert np.isnan(found.interval()[-1]).all() and "cannot show" in repr(found)
