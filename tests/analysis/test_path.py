import io
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import expit, softmax

import jaxlin as jl
from jaxlin.problems.plan import LARGE_PATH_TOL
from tests.support import assert_close, assert_kkt, data, sparse_data


def log_cosh(eta, y):
    return jnp.logaddexp(eta - y, y - eta)


SLOPES = {
    "real": (jl.squared_error, lambda eta, y: 2 * (eta - y)),
    "binary": (jl.logistic01, lambda eta, y: expit(eta) - y),
    "counts": (jl.poisson, lambda eta, y: np.exp(eta) - y),
    "classes": (jl.softmax, lambda eta, y: softmax(eta, axis=1) - np.eye(eta.shape[1])[y]),
    "custom": (log_cosh, lambda eta, y: np.tanh(eta - y)),
}

SOFT = jl.penalty(lambda w: abs(w).sum(), lambda v, t: v - jnp.clip(v, -t, t))
FREE_FIRST = np.array([0, 1, 1, 2, 1, 1.0])
ROUGHNESS = np.diff(np.eye(6), axis=0).T @ np.diff(np.eye(6), axis=0)
SPARSE_PENALTIES = {
    "l1": 3 * jl.l1(),
    "a free column": jl.l1(1, FREE_FIRST),
    "a column under l2 alone": jl.l1(1, FREE_FIRST) + jl.l2(2),
    "groups": jl.group_l1(1, [0, 0, 1, 1, 2, 2]),
    "sparse groups": jl.group_l1(1, [0, 0, 1, 1, 2, 2]) + jl.l1(0.5),
    "strong sparse groups": jl.group_l1(500, [0, 0, 1, 1, 2, 2]) + jl.l1(500),
    "positive": jl.l1() + jl.bounds(0, 0.4),
    "tikhonov": jl.l1(1, FREE_FIRST) + jl.tikhonov(ROUGHNESS),
    "a user's prox": SOFT,
}


@pytest.mark.parametrize("shape", [(300, 20), (60, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize("kind", SLOPES)
def test_the_kkt_conditions_hold_at_every_strength(kind, shape):
    (loss, slope), (X, y) = SLOPES[kind], sparse_data(kind, *shape)
    path = jl.path(loss + jl.l1(), X, y, n_lambdas=40)
    assert path.converged.all() and path.n_nonzero[0] == 0 < path.n_nonzero[1]
    for lam, fit in zip(path.lambdas, path, strict=True):
        slopes = slope(X @ fit.coef + fit.intercept, y)
        assert_kkt(fit.coef, X.T @ slopes, lam, 1e-3 if lam < 0.01 * path.lambdas[0] else 3e-5)
        assert abs(slopes.sum(axis=0)).max() < 1e-4


@pytest.mark.parametrize("name", SPARSE_PENALTIES)
def test_the_grid_starts_at_the_least_strength_that_empties_the_model(name):
    (X, y), penalty = data("binary", p=6), SPARSE_PENALTIES[name]
    rng = np.random.default_rng(1)
    options = {"weights": rng.random(200), "offset": rng.normal(size=200), "standardize": True}
    path = jl.path(jl.logistic01 + penalty, 3 * X + 1, y, n_lambdas=12, **options)
    just_below = jl.fit(jl.logistic01 + 0.9999 * path.lambdas[0] * penalty, 3 * X + 1, y, **options)
    penalised = slice(int("column" in name or name == "tikhonov"), None)
    assert not path.coef[0, penalised].any() and just_below.coef[penalised].any()
    for k in 1, 5, 11:
        fit = jl.fit(path[k].model, 3 * X + 1, y, **options)
        assert_close(path[k], fit, 1e-6)
        assert path.objective[k] == pytest.approx(fit.objective, rel=1e-10)
        assert np.array_equal(path.coef[k] == 0, fit.coef == 0)


@pytest.mark.parametrize("shape", [(200, 4), (30, 90)], ids=["tall", "wide"])
def test_a_ridge_path_runs_from_nearly_empty_to_nearly_unpenalised(shape):
    X, y = data("real", *shape)
    X = X * np.geomspace(0.1, 10, shape[1])
    path = jl.path(jl.ridge(), X, y, n_lambdas=20)
    for lam, fit in zip(path.lambdas, path, strict=True):
        assert_close(fit, jl.closed_form.ridge(X, y, lam), 1e-7)
    unpenalised = jl.closed_form.ols(X, y).predict(X)
    assert path[0].predict(X).std() < 0.01 * unpenalised.std()
    assert (path[-1].predict(X) - unpenalised).std() < 0.01 * unpenalised.std()


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(["real", "binary"]), st.booleans())
def test_large_data_reach_the_objective_of_exact_fits(seed, kind, intercept):
    """Here on small data, with raw, repeated and constant columns."""
    (X, y), rng = sparse_data(kind, 120, 100, seed), np.random.default_rng(seed)
    X = (X + rng.normal(size=(120, 1)) + rng.normal(size=100)) * rng.lognormal(size=100)
    X[:, 7], X[:, 8] = X[:, 0], 5.0
    model, weights = SLOPES[kind][0] + jl.l1(), rng.integers(0, 3, 120)
    options = {"weights": weights, "intercept": intercept, "tol": LARGE_PATH_TOL}
    path = jl.path(model, X, y, n_lambdas=50, min_ratio=1e-3, **options)
    for fit in map(path.__getitem__, [3, 20, 35, 49]):
        exact = jl.fit(fit.model, X, y, weights=weights, intercept=intercept)
        assert fit.objective == pytest.approx(exact.objective, rel=1e-8)
        losses = np.logaddexp(0, eta := fit.decision_function(X)) - y * eta
        total = weights @ (losses if kind == "binary" else (eta - y) ** 2)
        strength = fit.model.penalty.terms[0].strength
        assert total + strength * abs(fit.coef).sum() == pytest.approx(exact.objective, rel=1e-8)


def test_a_constraint_with_l2_gets_the_grid_of_l2():
    X, y = data()
    floor = jl.penalty(lambda w: 0.0, lambda v, step: jnp.maximum(v, jnp.array([0, 0, 0, 0.1])))
    constrained = jl.path(jl.ridge() + floor, X, y, n_lambdas=3)
    assert_close(constrained.lambdas, jl.path(jl.ridge(), X, y, n_lambdas=3).lambdas)
    assert constrained.coef.min(axis=0)[3] == pytest.approx(0.1)


def test_lambdas_keep_their_order_and_may_repeat_or_be_zero():
    X, y = data()
    path = jl.path(jl.lasso(2), X, y, [1, 0, 1e6, 30, 1])
    assert path.lambdas.tolist() == [1, 0, 1e6, 30, 1] and path[1].rank == 4
    for lam, fit in zip(path.lambdas, path, strict=True):
        assert_close(fit, jl.fit(jl.lasso(2 * lam), X, y), 1e-7)


def test_one_hard_strength_loses_no_other():
    X, _ = data()
    y = X[:, 0] > 0
    with pytest.warns(jl.ConvergenceWarning, match="1 of 3 strengths.*lambda=0: .*no minimum"):
        path = jl.path(jl.l1_logistic(), X, y, [0, 10, 1e-3])
    assert path.status == [jl.Status.NO_MINIMUM, jl.Status.CONVERGED, jl.Status.CONVERGED]
    assert_close(path[2], jl.fit(jl.l1_logistic(1e-3), X, y), 1e-6)
    with pytest.warns(jl.ConvergenceWarning, match="max_iter=1"):
        assert jl.path(jl.l1_logistic(), X, y, max_iter=1).n_iter[1:].max() == 1


def test_a_free_column_that_separates_is_named():
    X, _ = sparse_data("binary", 60, 400)
    model = jl.logistic01 + jl.l1(1, np.arange(400) != 3)
    with pytest.warns(jl.ConvergenceWarning, match="column 3 diverge"):
        assert not jl.path(model, X, X[:, 3] > 0, [5.0, 1.0]).converged.any()


@pytest.mark.parametrize("penalty", [jl.l1(), jl.group_l1(), jl.l2()], ids=repr)
def test_several_targets(penalty):
    X, y = data()
    Y = np.column_stack([y, 1 - 3 * y + X[:, 0]])
    path = jl.path(jl.squared_error + penalty, X, Y, n_lambdas=9)
    assert path.coef.shape == (9, 4, 2) and path.intercept.shape == (9, 2)
    fit = jl.fit(path[4].model, X, Y)
    assert_close(path[4], fit, 1e-7)
    assert path.objective[4] == pytest.approx(fit.objective)


def test_a_named_solver_runs_at_each_strength(capsys):
    X, y = data()
    path = jl.path(jl.lasso(), X, y, n_lambdas=5, solver=jl.ProximalGradient(), progress=True)
    assert isinstance(path[2].solver, jl.ProximalGradient)
    assert_close(path.coef, jl.path(jl.lasso(), X, y, n_lambdas=5).coef, 1e-6)
    assert "/5" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(300, 20), (60, 400)], ids=["tall", "wide"])
def test_data_as_users_hold_them(shape):
    X, y = sparse_data("real", *shape)
    X = np.round(4 * X)
    clean = jl.path(jl.lasso(), X, y, n_lambdas=10)
    frozen = np.repeat(X, 2, axis=1)[:, ::2]
    frozen.flags.writeable = False
    for held in X.astype(np.int8), X.astype("f"), np.asfortranarray(X), frozen, X.tolist():
        assert_close(jl.path(jl.lasso(), held, y, n_lambdas=10).coef, clean.coef, 1e-7)
    padded, weights = np.vstack([np.full(shape[1], np.nan), X]), np.arange(len(X) + 1) > 0
    path = jl.path(jl.lasso(), padded, np.append(np.nan, y), n_lambdas=10, weights=weights)
    assert_close(path.coef, clean.coef, 1e-7)
    X[5, 17] = np.nan
    with pytest.raises(ValueError, match="NaN at row 5, column 17"):
        jl.path(jl.lasso(), X, y)


def test_a_path_holds_no_training_data_and_compiles_nothing_again(compilations):
    X, y = sparse_data("binary", 3000, 20)
    path = jl.path(jl.l1_logistic(), X, y)
    assert (
        len(pickle.dumps({k: v for k, v in vars(path).items() if k not in ("model", "response")}))
        < 4e4
    )
    compilations.clear()
    jl.path(jl.l1_logistic(2), X[:2711, :17], y[:2711], tol=1e-5, weights=1 + y[:2711])
    assert not compilations


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jl.squared_error, {}, "no penalty"),
        (jl.lasso(0), {}, "no multiple of l1"),
        (jl.squared_error + jl.bounds(0, 1), {}, "no multiple of bounds"),
        (jl.lasso(), {"lambdas": 50}, "n_lambdas"),
        (jl.lasso(), {"lambdas": []}, "one or more"),
        (jl.lasso(), {"lambdas": [1, -2]}, "one is -2"),
        (jl.lasso(), {"lambdas": [np.nan]}, "finite"),
        (jl.lasso(), {"min_ratio": 2}, "below 1"),
        (jl.lasso(), {"solver": jl.Newton()}, "smooth"),
    ],
)
def test_bad_input_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        jl.path(model, *data(), **options)


def test_the_plot_names_columns_as_plain_text():
    X, y = data()
    names = [r"cost $\bad{$", "_hidden", "<b>", "d"]
    path = jl.path(jl.lasso(), pd.DataFrame(X, columns=names), y, n_lambdas=10)
    ax = Figure().subplots()
    assert path.plot(ax, labels=3) is ax
    ax.figure.savefig(io.BytesIO())
    largest = np.argsort(-abs(path.coef).max(axis=0))[:3]
    assert {text.get_text() for text in ax.texts} == {names[j] for j in largest}
    line = next(line for line in ax.lines if line.get_label() == names[largest[0]])
    assert np.array_equal(line.get_xydata().T, [path.lambdas, path.coef[:, largest[0]]])
    assert "10 of 10 strengths converged" in repr(path)
