"""Quadratic losses that are solved by linear algebra agree with Newton's iteration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from jaxlin.routes import run
from jaxlin.solvers.homotopy import homotopy
from tests.support import assert_close, assert_kkt, data


@given(st.integers(0, 10**6), st.integers(1, 25))
def test_the_homotopy_meets_the_optimality_conditions(seed, p):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(2 * p + 3, p)) + 2 * rng.normal(size=(2 * p + 3, 1))
    H, b, strength = A.T @ A, rng.normal(size=p), rng.uniform(0.1, 2, p)
    lams = np.geomspace(50, 1e-3, 20)
    with np.errstate(all="ignore"):
        path = homotopy(H, b, strength, lams)
    for lam, w in zip(lams, path, strict=True):
        assert_kkt(w, (H @ w - b) / strength, lam)


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.sampled_from([0, 1e6]))
def test_a_fit_and_a_path_agree_with_iterating(seed, intercept, standardize, shift):
    rng, (X, y) = np.random.default_rng(seed), data(seed=seed)
    X, y, factors = X * 10 ** rng.uniform(-2, 2, 4), y + shift, rng.integers(3, size=4)
    options = {"weights": rng.integers(3, size=200), "offset": rng.normal(size=200)}
    options |= {"intercept": intercept, "standardize": standardize}
    lasso = jl.squared_error + jl.l1(20, factors)
    for found in (
        jl.fit(lasso + jl.l2(3), X, y, **options),
        jl.path(lasso, X, y, [5, 0.3], **options)[1],
    ):
        expected = jl.fit(found.model, X, y, solver=jl.ProximalNewton(), jit=False, **options)
        assert_close(found.coef, expected.coef, 1e-7)
        assert found.intercept == pytest.approx(expected.intercept, rel=1e-7)
        assert found.objective == pytest.approx(expected.objective, rel=1e-9)


def test_tied_columns_still_give_the_minimum():
    X = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]] * 5)
    y = X.sum(axis=1) + X.prod(axis=1)
    assert_close(jl.path(jl.lasso(), X, y, [40, 20, 4]).coef, np.outer([0, 0.5, 0.9], [1, 1]))


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.float32])
def test_tall_data_take_one_step_and_compile_nothing(layout, compilations):
    rng = np.random.default_rng(0)
    X, weights = layout(rng.normal(5, 1, (80_000, 70))), rng.integers(3, size=80_000)
    y = X @ rng.normal(size=70) + 3 * rng.normal(size=80_000)
    design = np.sqrt(weights)[:, None] * np.column_stack([X, np.ones(80_000)])
    expected = np.linalg.lstsq(design, np.sqrt(weights) * y)[0]
    X[weights == 0], y[weights == 0] = np.nan, np.nan
    fit = jl.fit(jl.squared_error, X, y, weights=weights)
    assert_close(fit, expected, 1e-10)
    assert fit.n_iter == 1 and not compilations


def test_tall_data_that_are_ill_conditioned_are_not_compressed(monkeypatch):
    X, y = data(n=80_000, p=70)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    rows, usual = [], run.compressed
    monkeypatch.setattr(run, "compressed", lambda p, *a: rows.append(len(p.X)) or usual(p, *a))
    assert_close(jl.fit(jl.ridge(1e-3), X, y, jit=False), jl.closed_form.ridge(X, y, 1e-3), 1e-6)
    assert len(rows) == 1 and rows[0] < 1000
