"""Changes to the data that must leave the answer alone, or change it in a known way."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from tests.support import assert_close, data

MODELS = {
    "squares": (jl.squared_error, "real"),
    "logistic": (jl.logistic01, "binary"),
    "poisson": (jl.poisson, "counts"),
    "huber": (jl.huber(1), "real"),
    "softmax": (jl.softmax, "classes"),
}
every_model = pytest.mark.parametrize(("loss", "kind"), MODELS.values(), ids=MODELS)
seeds = st.integers(0, 10**6)


def powers(low, high, size=None):
    exponent = st.floats(low, high)
    chosen = exponent if size is None else st.lists(exponent, min_size=size, max_size=size)
    return chosen.map(lambda e: 10.0 ** np.array(e))


@every_model
@given(seed=seeds, units=powers(-9, 12, 4), shifts=powers(-2, 6, 4))
def test_rescaling_and_shifting_columns(loss, kind, either_loop, seed, units, shifts):
    X, y = data(kind, seed=seed)
    plain, moved = jl.fit(loss, X, y), jl.fit(loss, (X + shifts) * units, y)
    assert_close((moved.coef.T * units).T, plain.coef, 1e-6)
    assert moved.objective == pytest.approx(plain.objective, rel=1e-8)


@every_model
@given(seed=seeds, size=powers(-30, 30))
def test_integer_weights_equal_repeated_rows_in_any_order(loss, kind, seed, size):
    X, y = data(kind, seed=seed)
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.arange(len(y)).repeat(counts))
    repeated = jl.fit(loss + jl.l2(1), X[rows], y[rows], standardize=True)
    X[counts == 0] = np.nan
    weighted = jl.fit(loss + jl.l2(size), X, y, weights=size * counts, standardize=True)
    assert_close(weighted, repeated, 1e-8)
    assert weighted.objective == pytest.approx(size * repeated.objective, rel=1e-10)


@given(seed=seeds, size=powers(-60, 60), shift=powers(-2, 7))
def test_rescaling_and_shifting_the_target(either_loop, seed, size, shift):
    X, y = data(seed=seed)
    for model in jl.huber, lambda size: jl.lasso(30 * size):
        plain, moved = jl.fit(model(1), X, y), jl.fit(model(size), X, size * (y + shift))
        assert_close(moved.coef / size, plain.coef, 1e-6)


@every_model
@given(seed=seeds, shift=st.floats(-300, 300))
def test_an_offset_is_absorbed(loss, kind, seed, shift):
    X, y = data(kind, seed=seed)
    slope = np.array([0.5, 0, -1, 0])
    offset = np.column_stack([X @ slope + shift] * (3 if kind == "classes" else 1))
    plain, moved = jl.fit(loss, X, y), jl.fit(loss, X, y, offset=offset)
    expected = plain.coef if kind == "classes" else plain.coef - slope
    assert_close(moved.coef, expected, 1e-7)


@every_model
@given(seed=seeds, size=powers(0, 4))
def test_a_poor_warm_start(loss, kind, either_loop, seed, size):
    X, y = data(kind, seed=seed)
    plain = jl.fit(loss, X, y)
    start = size * np.random.default_rng(seed).normal(size=plain.coef.shape)
    assert_close(jl.fit(loss, X, y, init=start), plain, 1e-6)


@given(seed=seeds, constant=powers(0, 12), sign=st.sampled_from([-1, 1]))
def test_a_constant_added_to_the_loss(either_loop, seed, constant, sign):
    X, y = data("binary", seed=seed)
    added = float(sign * constant)
    fit = jl.fit(lambda eta, y: jnp.logaddexp(0, eta) - y * eta + added, X, y)
    assert_close(fit, jl.fit(jl.logistic01, X, y), 1e-6)


@pytest.mark.parametrize(
    "loss", [jl.squared_error, jl.huber(1), lambda eta, y: jnp.log(jnp.cosh(eta - y))]
)
@given(seed=seeds, coef=st.sampled_from([0, 1e-3, 1, 1e3]), intercept=st.sampled_from([0, 1, 1e4]))
def test_a_minimum_of_exactly_zero(loss, either_loop, seed, coef, intercept):
    X, _ = data(seed=seed)
    fit = jl.fit(loss, X, coef * X.sum(axis=1) + intercept)
    np.testing.assert_allclose(fit.coef, coef, rtol=1e-6, atol=1e-11)
    assert fit.objective >= 0


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("solver", [None, jl.ProximalGradient()], ids=repr)
def test_standardize_penalises_the_standardised_coefficients(intercept, solver):
    X, y = data()
    X = (X + 1) * [1, 100, 0.01, 5]
    model, sd = jl.lasso(40) + jl.l2(10), X.std(axis=0)
    fit = jl.fit(model, X, y, standardize=True, intercept=intercept, solver=solver, jit=False)
    by_hand = jl.fit(model, X / sd, y, intercept=intercept)
    assert_close(np.append(fit.coef * sd, fit.intercept), by_hand, 1e-7)
    assert fit.objective == pytest.approx(by_hand.objective, rel=1e-10)
