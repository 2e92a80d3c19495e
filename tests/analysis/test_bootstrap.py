"""Each draw of a bootstrap is an ordinary fit with its counts as weights."""

import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from jaxlin.inference.resampling import Resampling
from tests.support import assert_close, data, parameters

X, Y = data()
X = X * [1, 100, 0.01, 1] + [0, 1000, 0, 3]
BINARY, CLASSES = data("binary")[1], data("classes")[1]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 200) * (np.arange(200) > 2)

CASES = {
    "logistic": (jl.logistic01, BINARY, {}),
    "lasso": (jl.lasso(60), Y, {"standardize": True, "weights": WEIGHTS, "offset": Y / 3}),
    "softmax": (jl.softmax + jl.l2(1), CLASSES, {}),
    "thresholds": (jl.ordinal, np.digitize(Y, [-1, 1]), {}),
    "groups": (jl.logistic01 + jl.group_l1(9, [0, 0, 1, 1]), BINARY, {"standardize": True}),
    "bounds": (jl.huber() + jl.bounds(0, 1), Y, {}),
    "tikhonov": (jl.logistic01 + jl.tikhonov(np.eye(4) + 1), BINARY, {"standardize": True}),
    "empty": (jl.l1_logistic(1e6), BINARY, {}),
    "compiled": (jl.softmax + jl.l1(3), CLASSES, {"jit": True, "weights": WEIGHTS}),
    "quantile": (jl.quantile(0.31) + jl.l2(0.1), Y, {}),
    "targets": (jl.ridge(), np.column_stack([Y, BINARY]), {"intercept": False}),
}


@pytest.mark.parametrize("name", CASES)
def test_every_draw_is_solved_fully(name):
    model, y, options = CASES[name]
    found = jl.bootstrap(model, X, y, 12, 3, **options)
    assert found.converged.all() and found.coef.shape == (12, *found.fit.coef.shape)
    for k in range(12):
        weights = found.counts(k) * options.get("weights", 1)
        alone = jl.fit(model, X, y, **options | {"weights": weights})
        assert_close(np.append(found.coef[k], found.intercept[k]), parameters(alone), 1e-6)
        assert np.array_equal(found.coef[k] == 0, alone.coef == 0)
        for key, value in alone.params.items():
            assert_close(found.params[key][k], value, 1e-6)


def test_a_users_prox_gives_the_draws_of_the_built_in_one():
    own = jl.penalty(lambda w: abs(w).sum(), lambda v, step: v - v.clip(-step, step))
    X, y = data("binary")
    found, expected = (jl.bootstrap(jl.logistic01 + 9 * each, X, y, 200) for each in (own, jl.l1()))
    assert_close(found.coef, expected.coef, 1e-6)


@given(st.integers(0, 99), st.integers(2, 3000), st.integers(0, 70), st.integers(1, 40))
def test_a_draw_does_not_depend_on_its_batch(seed, n, first, size):
    resampling = Resampling(seed, n, None)
    counts = resampling.counts(first, first + size)
    assert (counts.sum(axis=0) == n).all()
    assert np.array_equal(counts, resampling.counts(0, first + size)[:, first:])


def test_the_spread_is_about_the_sandwich():
    groups = np.arange(200) // 2
    y = Y + 2 * np.random.default_rng(1).normal(size=100)[groups]
    for cluster, cov in (None, "hc0"), (groups, "cluster"):
        found = jl.bootstrap(jl.squared_error, X, y, cluster=cluster)
        expected = jl.infer(jl.squared_error, X, y, cov, cluster)
        np.testing.assert_allclose(found.se, expected.se, rtol=0.1)
        assert (abs(found.interval() - expected.interval()) < 0.4 * expected.se[:, None]).all()
    assert np.array_equal(found.counts(5)[::2], found.counts(5)[1::2])
    other = jl.bootstrap(jl.squared_error, X, y, 3, seed=1, cluster=groups)
    assert not np.allclose(other.coef, found.coef[:3])


def test_failed_draws_are_counted_and_left_out():
    rare = np.isin(np.arange(200), [np.argmax(BINARY), np.argmin(BINARY)])
    with pytest.warns(jl.ConvergenceWarning, match="draws failed.*In draw"):
        found = jl.bootstrap(jl.logistic01, np.column_stack([X[:, :3], rare]), BINARY, 60)
    present = np.array([np.count_nonzero(found.counts(k)[rare]) for k in range(60)])
    assert np.array_equal(found.converged, present == 2)
    expected = {"NO_MINIMUM": (present == 1).sum(), "dependent columns": (present == 0).sum()}
    assert found.failures == expected and found.n_failed == (present < 2).sum()
    assert np.isnan(found.coef[~found.converged]).all()
    assert_close(found.se[1:], found.coef[found.converged].std(axis=0, ddof=1))
    assert "failed" in repr(found) and "failed" in found.to_html()


def test_with_no_minimum_there_is_no_interval():
    with warnings.catch_warnings(action="ignore", category=jl.ConvergenceWarning):
        found = jl.bootstrap(jl.logistic01, X, X[:, 0] > 0, 4)
    assert found.n_failed == 4 and np.isnan(found.interval()).all()


def test_memory_does_not_grow_with_the_draws():
    peaks = []
    for draws in 300, 300, 3000:
        tracemalloc.start()
        jl.bootstrap(jl.logistic01, X, BINARY, draws)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2.2 * peaks[1]


@pytest.mark.parametrize(
    "model",
    [
        jl.squared_error + jl.bounds(-99),
        jl.squared_error + jl.l2(1, [1, 1, 1, 0]),
        jl.quantile(0.3),
    ],
)
def test_a_draw_that_loses_an_unpenalised_column_fails(model):
    with pytest.warns(jl.ConvergenceWarning, match="dependent columns"):
        found = jl.bootstrap(model, np.column_stack([X[:, :3], np.arange(200) < 1]), Y, 10)
    assert found.converged.tolist() == [found.counts(k)[0] > 0 for k in range(10)]
