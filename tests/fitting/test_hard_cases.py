"""Hard problems with certified answers, and fits that have no unique answer."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from benchmarks import hard_cases
from benchmarks.reliability import CASES, with_jaxlin
from tests.support import assert_close, data, parameters


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name, either_loop):
    for seed in range(4):
        case = hard_cases.CASES[name](seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = with_jaxlin(case)
        warned = any(w.category is jl.ConvergenceWarning for w in caught)
        assert np.isfinite(parameters(fit)).all()
        if case.objective is None:
            assert (fit.status, warned) == (jl.Status.NO_MINIMUM, True)
        else:
            assert (fit.converged, warned) == (True, False)
            reached = hard_cases.objective(case, fit.coef, fit.intercept)
            assert reached == pytest.approx(case.objective, rel=1e-9)
            assert fit.objective == pytest.approx(case.objective, rel=1e-8)


@pytest.mark.parametrize("loss", [jl.logistic01, lambda eta, y: jnp.exp((1 - 2 * y) * eta) + 7])
@given(seed=st.integers(0, 999), flagged=st.integers(1, 30), unit=st.sampled_from([1e-8, 1, 1e8]))
def test_partial_separation_names_the_column(loss, either_loop, seed, flagged, unit):
    X, y = data("binary", seed=seed)
    X[:, 2], y[:flagged] = unit * (np.arange(len(y)) < flagged), 1
    with pytest.warns(jl.ConvergenceWarning, match=r"of column 2 diverge.*jl\.l2"):
        fit = jl.fit(loss, X, y)
    assert fit.status is jl.Status.NO_MINIMUM
    rest = jl.fit(loss + jl.l2(0), X[flagged:, [0, 1, 3]], y[flagged:])
    assert_close(fit.coef[[0, 1, 3]], rest.coef, 1e-3)
    assert jl.fit(loss + jl.l2(1e-6 * unit**2), X, y).converged


@given(seed=st.integers(0, 999), n=st.integers(8, 300))
def test_complete_separation_still_classifies(either_loop, seed, n):
    X, _ = data(n=n, seed=seed)
    score = X @ [1, -2, 0.5, 0]
    y = score > np.median(score)
    with pytest.warns(jl.ConvergenceWarning, match="no minimum"):
        fit = jl.fit(jl.logistic01, X, y)
    assert (fit.predict(X) == y).all()


def test_counts_that_are_all_zero():
    with pytest.warns(jl.ConvergenceWarning, match="intercept diverges"):
        assert (
            jl.fit(jl.poisson + jl.l2(1), data()[0], np.zeros(200)).status is jl.Status.NO_MINIMUM
        )


@pytest.mark.parametrize("solver", [None, jl.Newton(), jl.LBFGS()], ids=repr)
@given(seed=st.integers(0, 999), unit=st.sampled_from([1e-6, 1, 1e9]))
def test_dependent_columns_get_the_least_norm(solver, either_loop, seed, unit):
    X, y = data(seed=seed)
    wider = np.column_stack([X, unit * X[:, 1], np.full(len(X), 0.3)])
    with pytest.warns(jl.RankWarning, match="rank 4 with 6 columns: columns 1, 4, 5 "):
        fit = jl.fit(jl.squared_error, wider, y, solver=solver)
    plain = jl.closed_form.ols(X, y)
    expected = np.append(plain.coef, [unit * plain.coef[1], 0])
    expected[[1, 4]] /= 1 + unit**2
    units = np.array([1, 1, 1, 1, unit, 1])
    assert_close(fit.coef * units, expected * units, 1e-7)
    assert_close(fit.coef[[1, 4]] / fit.coef[[1, 4]].sum(), np.array([1, unit]) / (1 + unit))
    assert (fit.rank, fit.converged) == (4, True)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n", "p"), [(10, 10), (10, 25), (40, 3000)])
def test_more_columns_than_rows(n, p, intercept):
    X, y = data(n=n, p=p)
    X *= np.geomspace(0.1, 10, p)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = jl.fit(jl.squared_error, X, y, intercept=intercept)
    assert_close(
        fit.coef, np.linalg.pinv(X - intercept * X.mean(0), rtol=1e-10) @ (y - intercept * y.mean())
    )
    assert (fit.rank, fit.converged) == (n - intercept, True)
    assert [w.category for w in caught] == [jl.RankWarning] * (fit.rank < p)


def test_rank_is_known_without_a_penalty():
    X, y = data()
    assert jl.fit(jl.squared_error, X, y).rank == 4
    assert jl.fit(jl.ridge(1), X, y).rank is None


@given(
    seed=st.integers(0, 999),
    lam=st.sampled_from([1e-6, 1, 1e4]),
    spread=st.sampled_from([1, 1e6]),
    intercept=st.booleans(),
    repeats=st.booleans(),
)
def test_wide_ridge(seed, lam, spread, intercept, repeats):
    X, y = data(n=12, p=700, seed=seed)
    X[:, :3] *= spread
    if repeats:
        X[5], y[5] = X[4], y[4]
    options = {"weights": np.arange(12) % 7, "intercept": intercept}
    fit = jl.fit(jl.ridge(lam), X, y, **options)
    assert_close(fit, jl.closed_form.ridge(X, y, lam, **options), 1e-6)
    assert jl.fit(jl.ridge(lam), X, y, init=fit, **options).n_iter <= 1


def test_wide_softmax_with_standardize_and_factors():
    X, y = data("classes", n=12, p=40)
    model = jl.softmax + jl.l2(2, np.linspace(1, 3, 40))
    X = X * np.geomspace(0.1, 10, 40) + 3
    unreduced = jl.fit(model, X, y, standardize=True, solver=jl.Newton("dense"))
    assert_close(jl.fit(model, X, y, standardize=True), unreduced, 1e-8)
