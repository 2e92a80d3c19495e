"""Data and independent NumPy checks that several tests share."""

import numpy as np
from scipy.special import expit

import jaxlin as jl


def data(kind="real", n=200, p=4, seed=0):
    """Well-conditioned columns. Most tests keep p, so that they share compiled programs."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    eta = 0.3 + X @ rng.normal(size=p) * 1.5 / np.sqrt(p)
    if kind == "binary":
        return X, 1.0 * (rng.random(n) < expit(eta))
    if kind == "counts":
        return X, 1.0 * rng.poisson(np.exp(eta / 2))
    if kind == "classes":
        scores = X @ rng.normal(size=(p, 3)) / np.sqrt(p)
        return X, (scores + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return X, eta + rng.normal(size=n)


def sparse_data(kind, n, p, seed=0):
    """Only the first five columns matter."""
    X, y = data(kind, n, 5, seed)
    return np.column_stack([X, np.random.default_rng(seed + 1).normal(size=(n, p - 5))]), y


def parameters(fit):
    return np.append(fit.coef, fit.intercept)


def assert_close(actual, expected, tol=1e-9):
    """Every entry within ``tol`` of the largest expected one."""
    actual, expected = (parameters(a) if hasattr(a, "coef") else a for a in (actual, expected))
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())


def logistic_error(fit, X, y, weights=1.0, l2=0.0):
    """The Newton step from a logistic fit, by hand, relative to the largest coefficient."""
    centre = X.mean(axis=0)
    Z = np.column_stack([X - centre, np.ones(len(X))])
    chance = expit(Z @ np.append(fit.coef, fit.intercept + centre @ fit.coef))
    ridge = np.append(np.full(X.shape[1], 2 * l2), 0)
    gradient = (weights * (chance - y)) @ Z + ridge * parameters(fit)
    hessian = (Z.T * (weights * chance * (1 - chance))) @ Z + np.diag(ridge)
    unit = hessian.diagonal() ** -0.5
    step = unit * np.linalg.solve(hessian * np.outer(unit, unit), unit * gradient)
    return np.abs(step[:-1]).max() / np.abs(fit.coef).max()


def assert_kkt(coef, gradient, lam, tol=1e-6):
    zero = coef == 0
    assert (np.abs(gradient[zero]) <= lam * (1 + tol)).all()
    np.testing.assert_allclose(gradient[~zero], -lam * np.sign(coef[~zero]), rtol=tol)


def penalised(loss, l1=0.0, l2=0.0):
    model = loss + jl.l1(l1) if l1 else loss
    return model + jl.l2(l2) if l2 else model
