"""Users' functions are never stale, and are compiled only when they compute something new."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlin as jl
from jaxlin.core import compiled
from tests.support import assert_close, data

SHIFT = 0.0


def reads_a_global(eta, y):
    return (eta - y - SHIFT) ** 2


def test_a_changed_global_gives_the_new_answer_without_compiling(monkeypatch, compilations):
    X, y = data()
    declared = jl.loss(reads_a_global)
    before = jl.fit(declared, X, y)
    compilations.clear()
    monkeypatch.setitem(globals(), "SHIFT", 5.0)
    assert jl.fit(declared, X, y).intercept == pytest.approx(before.intercept + 5)
    assert not compilations


def by_array(box):
    return lambda eta, y: (eta - y - jnp.sum(box)) ** 2


def by_inner_jit(box):
    return lambda eta, y: jax.jit(lambda r: (r - jnp.sum(box * 1.0) - 0 * r) ** 2)(eta - y)


def by_integer(box):
    return lambda eta, y: (eta - y - jnp.int32(int(box[0]))) ** 2


@pytest.mark.parametrize("make", [by_array, by_inner_jit, by_integer])
def test_a_changed_closure_gives_the_new_answer(make):
    X, y = data()
    box = np.zeros(2)
    loss = make(box)
    before = jl.fit(loss, X, y)
    box[0] = 3
    assert jl.fit(loss, X, y).intercept == pytest.approx(before.intercept + 3)


def test_a_changed_custom_derivative_is_seen():
    def with_rule(slope):
        square = jax.custom_jvp(lambda r: r**2)
        square.defjvp(lambda r, t: (r[0] ** 2, slope(r[0]) * t[0]))
        return lambda eta, y: square(eta - y)

    X, y = data()
    assert_close(jl.fit(with_rule(lambda r: 2 * r), X, y), jl.closed_form.ols(X, y))
    with pytest.warns(jl.ConvergenceWarning):
        assert not jl.fit(with_rule(lambda r: -2 * r), X, y).converged


def test_predictions_keep_the_loss_as_it_was():
    X, y = data()
    factor = np.array([1.0])
    loss = jl.loss(lambda eta, y: (eta - y) ** 2, mean=lambda eta: (factor * eta[None])[0])
    fit = jl.fit(loss, X, y)
    factor[0] = 100
    assert_close(fit.predict(X), fit.decision_function(X))


@pytest.mark.parametrize(
    "model",
    [
        jl.ridge,
        jl.lasso,
        jl.huber,
        lambda c: (lambda eta, y: c * jnp.logaddexp(eta - y, y - eta)) + jl.l2(1),
    ],
)
def test_new_strengths_tolerances_and_row_counts_compile_nothing(model, either_loop, compilations):
    jl.fit(model(1.5), *data(n=200))
    compilations.clear()
    for value, n in (2, 201), (np.float32(3.5), 333), (1.25, 150):
        assert jl.fit(model(float(value)), *data(n=n), tol=1e-7, max_iter=n).converged
    assert not compilations


def test_a_long_solve_compiles_once(compilations):
    fit = jl.fit(jl.squared_error, *data(p=7), solver=jl.GradientDescent(2e-4))
    assert fit.n_iter > 100
    assert len(compilations) == 1


def test_penalties_with_the_same_fields_do_not_share_a_program():
    X, y = data()
    for _ in range(3):
        assert not jl.fit(jl.lasso(1e4), X, y, solver=jl.ProximalNewton()).coef.any()
        assert jl.fit(jl.ridge(1e4), X, y, solver=jl.ProximalNewton()).coef.all()


def test_the_cache_of_programs_is_bounded():
    for size in range(compiled.MAX_PROGRAMS + 5):
        compiled._program(abs, None, (size,), None)
    gc.collect()
    assert compiled._program.cache_info().currsize == compiled.MAX_PROGRAMS


def test_results_are_float64_and_jax_stays_in_float32():
    X, y = data()
    fit = jl.fit(jl.squared_error, jnp.asarray(X), jnp.asarray(y))
    assert type(fit.coef) is np.ndarray
    assert fit.coef.dtype == fit.predict(X).dtype == np.float64
    assert_close(fit, jl.closed_form.ols(X.astype("f4"), y.astype("f4")), 1e-13)
    assert jnp.ones(1).dtype == np.float32
