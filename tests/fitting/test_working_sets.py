import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import jaxlin as jl
from jaxlin.autodiff.row_loss import row_loss
from jaxlin.matrices.gathered import Gathered
from tests.support import assert_close, assert_kkt, sparse_data

N, P = 150, 200
MODELS = {
    "lasso": ("real", jl.lasso(20)),
    "elastic net": ("binary", jl.logistic01 + jl.l1(3, np.arange(P) % 50 > 0) + jl.l2(1)),
    "groups": ("binary", jl.logistic01 + jl.group_l1(6, np.arange(P) % 40) + jl.l1(1)),
    "bounds": ("counts", jl.poisson + jl.l1(5) + jl.bounds(np.arange(P) % 99 * 1e-3 - 0.095, 0.1)),
    "softmax": ("classes", jl.softmax + jl.l1(6)),
    "groups of classes": ("classes", jl.softmax_reference + jl.group_l1(9)),
    "undefined at zero": (
        "counts",
        jl.loss(lambda eta, y: eta - (y + 3) * jnp.log(eta)) + jl.l1(9),
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("standardize", [False, True])
def test_working_sets_give_the_fit_to_all_columns(name, standardize, choose_plan):
    (kind, model), rng = MODELS[name], np.random.default_rng(0)
    X, y = sparse_data(kind, N, P)
    X = (X + 3) * rng.lognormal(0, 0.5, P)
    options = {
        "weights": rng.integers(0, 3, N),
        "offset": rng.random({"softmax": (N, 3), "groups of classes": (N, 2)}.get(name, N)),
        "standardize": standardize,
    }
    fit = jl.fit(model, X, y, **options)
    choose_plan(working_sets=False)
    whole = jl.fit(model, X, y, **options)
    assert_close(fit, whole, 1e-6)
    assert fit.objective == pytest.approx(whole.objective, rel=1e-11)
    assert np.array_equal(fit.coef == 0, whole.coef == 0)


@pytest.mark.parametrize("ratio", [2, 1, 0.1, 1e-4])
@pytest.mark.parametrize("dense", [4096, 10], ids=["dense", "matrix-free"])
def test_every_column_is_certified(ratio, dense, choose_plan):
    choose_plan(max_factorised=dense)
    X, y = sparse_data("binary", 80, 3000)
    lam = ratio * abs((y - y.mean()) @ X).max()
    fit = jl.fit(jl.l1_logistic(lam), X, y)
    assert_kkt(fit.coef, (expit(fit.decision_function(X)) - y) @ X, lam)


def test_the_options_of_fit_apply():
    (X, y), model = sparse_data("binary", 80, 3000), jl.l1_logistic(2)
    fit = jl.fit(model, X, y, history=True)
    assert (
        len(fit.history.objective) == fit.n_iter + 1
        and (np.diff(fit.history.objective) < 1e-12).all()
    )
    assert_close(jl.fit(model, X, y), fit, 1e-6)
    assert jl.fit(model, X, y, init=fit).n_iter <= 2
    with pytest.warns(jl.ConvergenceWarning, match="max_iter=3"):
        assert jl.fit(model, X, y, max_iter=3).n_iter == 3


@pytest.mark.parametrize(
    "model", [jl.ridge(1), jl.logistic01 + jl.l2(1), jl.l1_logistic(3)], ids=repr
)
def test_a_wide_fit_or_path_needs_no_square_of_the_columns(model):
    X, y = sparse_data("binary", 40, 20_000)
    tracemalloc.start()
    jl.fit(model, X, y), jl.path(model, X, y, n_lambdas=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * X.nbytes


@given(st.lists(st.lists(st.booleans(), min_size=8, max_size=8), min_size=1, max_size=5))
def test_gathered_columns_are_those_asked_for(requests):
    X, weights = np.random.default_rng(0).normal(3, 2, (9, 7)), np.arange(9.0) % 3
    columns, full = (
        Gathered(X, weights, intercept=True),
        np.column_stack([X, np.ones(9)])[weights > 0],
    )
    for wanted in map(np.array, requests):
        values = columns.hold(wanted).dense(np.arange(wanted.sum()))
        held = columns.held
        assert sorted(held) == np.flatnonzero(wanted).tolist()
        assert np.allclose(values.T * columns.scale[held] + columns.centre[held], full[:, held])


@pytest.mark.parametrize(
    ("function", "quadratic"),
    [
        (jl.squared_error, True),
        (lambda eta, y: jnp.exp(y) * jnp.square(eta - y) / 3 + eta, True),
        (lambda eta, y: jnp.where(y > 0, 2.0, 1.0) * (eta - y) ** 2.0, True),
        (lambda eta, y: jnp.where(eta > y, 2.0, 1.0) * (eta - y) ** 2, False),
        (lambda eta, y: (eta - y) ** 2 + abs(eta), False),
        (lambda eta, y: (eta - y) ** 2 + eta.astype(int), False),
        (lambda eta, y: eta * (eta - y) ** 2, False),
        (lambda eta, y: y / eta, False),
        (lambda eta, y: eta * jax.lax.stop_gradient(eta), False),
        (jl.huber(1e9), False),
    ],
)
def test_only_a_true_quadratic_is_taken_for_one(function, quadratic):
    loss = function if isinstance(function, jl.Loss) else jl.loss(function)
    assert row_loss(loss, (), ()).is_quadratic(np.ones(1)) == quadratic


def test_a_path_keeps_within_the_domain_of_its_loss():
    (kind, model), shape = MODELS["undefined at zero"], (N, P)
    X, y = sparse_data(kind, *shape)
    path = jl.path(model, X, 30 * y**2, n_lambdas=7, min_ratio=0.24)
    assert all(fit.predict(X).min() > 0 for fit in path)
    assert path.objective[-1] == pytest.approx(jl.fit(path[-1].model, X, 30 * y**2).objective)
