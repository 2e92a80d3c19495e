"""Single wild values, and L1 penalties on columns that rounding can barely tell apart."""

import warnings

import numpy as np
import pytest

import jaxlin as jl
from tests.support import assert_close, assert_kkt, data


@pytest.mark.parametrize(("n", "p"), [(200, 4), (60_000, 24)])
@pytest.mark.parametrize("sentinel", [1e8, 1e10, 1e12])
def test_a_sentinel_in_a_row_that_is_classified_rightly(n, p, sentinel):
    X, y = data("binary", n, p)
    rest = jl.fit(jl.logistic01, X[1:], y[1:])
    X[0, 1] = sentinel * np.sign(rest.coef[1]) * (2 * y[0] - 1)
    assert_close(jl.fit(jl.logistic01, X, y), rest, 1e-6)


@pytest.mark.parametrize("wild", [1e12, 1e25, 1e37])
def test_huber_ignores_the_size_of_a_wild_target(wild, either_loop):
    X, y = data()
    y[0] = 1e3
    expected = jl.fit(jl.huber(1), X, y)
    y[0] = wild
    assert_close(jl.fit(jl.huber(1), X, y), expected, 1e-6)


@pytest.mark.parametrize(("n", "p"), [(200, 4), (30_000, 40)])
@pytest.mark.parametrize("size", [1e3, 1e5])
def test_huber_with_almost_no_row_within_delta(n, p, size):
    X, y = data(n=n, p=p)
    fit = jl.fit(jl.huber(1), X, size * y)
    assert abs(np.clip(size * y - fit.predict(X), -1, 1) @ X).max() < 1e-2


@pytest.mark.parametrize("kind", ["real", "binary"])
@pytest.mark.parametrize("gap", [1e-5, 1e-6, 1e-7, 1e-8, 1e-10])
def test_l1_beside_nearly_equal_free_columns(kind, gap, either_loop):
    X, y = data(kind)
    model = (jl.squared_error if kind == "real" else jl.logistic01) + jl.l1(1, [0, 0, 1, 1])
    expected = jl.fit(model, X, y).objective
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    with warnings.catch_warnings(action="ignore"):
        fit = jl.fit(model, X, y)
    assert fit.converged or gap < 1e-7
    assert fit.status is not jl.Status.NO_MINIMUM
    assert not fit.converged or fit.objective == pytest.approx(expected, rel=1e-7)


def test_lasso_on_start_and_end_times():
    X, y = data()
    start = 1.7e9 + 3e7 * np.random.default_rng(1).random(200)
    Z = np.column_stack([start, start + 10 + X[:, 1], X[:, 2:]])
    ols = jl.closed_form.ols(Z, y)
    rival = np.sum((ols.predict(Z) - y) ** 2) + abs(ols.coef).sum()
    assert jl.fit(jl.lasso(1), Z, y).objective < rival


@pytest.mark.parametrize("unit", [1e5, 1e8, 1e12])
def test_softmax_with_an_l1_penalty_that_units_make_negligible(unit, either_loop):
    X, y = data("classes")
    free = jl.fit(jl.softmax + jl.l1(1, [1, 1, 1, 0]), X, y)
    fit = jl.fit(jl.softmax + jl.l1(1), X * [1, 1, 1, unit], y)
    assert fit.objective == pytest.approx(free.objective, rel=1e-6)


def test_a_wide_lasso_that_nearly_interpolates():
    X, y = data(n=60, p=700)
    fit = jl.fit(jl.lasso(0.01), X, y)
    assert_kkt(fit.coef, 2 * (fit.predict(X) - y) @ X, 0.01, 1e-5)


def test_a_free_column_that_separates_is_named():
    X, _ = data()
    with pytest.warns(jl.ConvergenceWarning, match="of column 0 diverge"):
        jl.fit(jl.logistic01 + jl.l2(1, [0, 1, 1, 1]), X, X[:, 0] > 0)
