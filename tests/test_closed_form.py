import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from jaxlin import closed_form
from tests.support import assert_close, data


@given(st.integers(3, 30), st.integers(1, 30), st.floats(1e-3, 1e3), st.integers(0, 99))
def test_ridge_solves_the_normal_equations(n, p, lam, seed):
    X, y = data(n=n, p=p, seed=seed)
    coef = np.linalg.solve(X.T @ X + lam * np.eye(p), X.T @ y)
    assert_close(closed_form.ridge(X, y, lam, intercept=False).coef, coef)
    assert_close(closed_form.ridge(X, y, lam).predict(X).mean(), y.mean())


@given(st.integers(3, 30), st.integers(1, 30), st.integers(0, 99))
def test_ols_has_the_least_norm(n, p, seed):
    X, y = data(n=n, p=p, seed=seed)
    X = np.column_stack([X, 3 * X[:, 0], np.full(n, 0.1)])
    coef = np.linalg.pinv(X - X.mean(axis=0), rtol=1e-10) @ (y - y.mean())
    assert_close(closed_form.ols(X, y).coef, coef, 1e-8)


def test_ols_does_not_mistake_units_for_dependence():
    X, y = data()
    units = np.array([1e-9, 1, 1e12, 1e5])
    assert_close(closed_form.ols(X * units, y).coef * units, closed_form.ols(X, y).coef)


def test_weights_repeat_rows_and_targets_are_separate():
    X, y = data()
    Y, counts = np.column_stack([y, y**2]), np.arange(len(y)) % 3
    together = closed_form.ridge(X, Y, 2.0, weights=counts)
    for k in range(2):
        alone = closed_form.ridge(X.repeat(counts, axis=0), Y[:, k].repeat(counts), 2.0)
        assert_close(np.append(together.coef[:, k], together.intercept[k]), alone)


def test_lda_is_bayes_rule_for_the_pooled_gaussians():
    X, y = data("classes")
    fit = closed_form.lda(X, np.array(["a", "b", "c"])[y])
    groups = [X[y == k] for k in range(3)]
    pooled = sum((len(g) - 1) * np.cov(g.T) for g in groups) / (len(X) - 3)
    joint = np.column_stack(
        [len(g) * multivariate_normal(g.mean(0), pooled).pdf(X) for g in groups]
    )
    assert_close(fit.covariance, pooled)
    assert_close(fit.predict_proba(X), joint / joint.sum(axis=1, keepdims=True))
    assert (fit.predict(X) == np.array(["a", "b", "c"])[joint.argmax(axis=1)]).all()


def test_lda_accepts_a_repeated_column_but_not_a_separating_one():
    X, y = data("classes")
    doubled = np.column_stack([X, X[:, 0]])
    assert_close(
        closed_form.lda(doubled, y).predict_proba(doubled), closed_form.lda(X, y).predict_proba(X)
    )
    with pytest.raises(ValueError, match="singular"):
        closed_form.lda(np.column_stack([X, y]), y)


def test_bad_input():
    X, y = data()
    with pytest.raises(ValueError, match="lam must be"):
        closed_form.ridge(X, y, -1)
    with pytest.raises(ValueError, match="y has 199 rows but X has 200"):
        closed_form.ols(X, y[1:])
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 3, column 1"):
        closed_form.ols(X, y)
