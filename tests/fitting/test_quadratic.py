"""Quadratic losses that are solved by linear algebra agree with Newton's iteration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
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
