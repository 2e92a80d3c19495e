"""A user's loss is fitted as it is meant, or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxlin as jl
from tests.support import assert_close, data

X, Y = data()
CLASSES, COUNTS = data("classes")[1], data("counts")[1]
TARGETS = np.column_stack([Y, COUNTS, X[:, 0] ** 2])


@pytest.mark.parametrize(
    "loss",
    [
        lambda eta, y: jnp.sqrt(1 + jnp.sum((eta - y) ** 2)),
        lambda eta, y: -jax.nn.softmax(y) @ jax.nn.log_softmax(eta),
    ],
)
def test_a_loss_that_reduces_its_etas_is_fitted_jointly(loss):
    assert_close(jl.fit(loss, X, TARGETS), jl.fit(jl.loss(loss, outputs=3), X, TARGETS))


def test_other_reductions_keep_their_meaning():
    summed = jl.fit(lambda eta, y: jnp.sum((eta - y) ** 2), X, TARGETS, offset=np.zeros(200) + 1)
    assert_close(summed, jl.closed_form.ols(X, TARGETS - 1), 1e-8)
    averaged = jl.fit(lambda eta, y: (eta - jnp.mean(y)) ** 2, X, TARGETS)
    assert_close(averaged, jl.closed_form.ols(X, TARGETS.mean(axis=1)))
    weighted = jl.fit(lambda eta, y: jnp.sum(y[2] * (eta - y[0]) ** 2), X, TARGETS)
    assert_close(weighted, jl.closed_form.ols(X, Y, weights=TARGETS[:, 2]))


def indexed(eta, y):
    return jax.nn.logsumexp(eta) - eta[y]


@pytest.mark.parametrize(
    "call",
    [
        lambda: jl.fit(lambda eta, y: y[3] * (y[0] - eta) ** 2, X, TARGETS),
        lambda: jl.fit(jl.loss(lambda eta, y: (y - eta[2]) ** 2, outputs=2), X, Y),
        lambda: jl.path(jl.loss(indexed, labels="classes", outputs=2) + jl.l1(), X, CLASSES),
        lambda: jl.fit(lambda eta, y: jnp.ones(3)[y[1].astype(int)] * eta**2, X, TARGETS),
        lambda: jl.fit(jl.squared_error + jl.penalty(lambda w: w[4] ** 2), X, Y),
        lambda: jl.minimize(lambda x: (x[np.array([1, 2])] ** 2).sum(), np.ones(2)),
    ],
)
def test_an_index_out_of_range_is_an_error(call):
    with pytest.raises(IndexError, match="out of range"):
        call()


def test_a_read_that_is_discarded_is_not_an_error():
    def reference(eta, y):
        return jnp.log1p(jnp.exp(eta).sum()) - jnp.where(y < 2, eta[y], 0.0)

    found = jl.fit(jl.loss(reference, labels="classes", outputs=2), X, CLASSES)
    assert_close(found, jl.fit(jl.softmax_reference, X, CLASSES), 1e-8)


def test_a_missing_outputs_is_named():
    with pytest.raises(TypeError, match="outputs="):
        jl.fit(jl.loss(indexed, labels="classes"), X, CLASSES)


@pytest.mark.parametrize("form", ["jit", "checkpoint", "cond"])
def test_a_changed_value_behind_jaxs_own_caches(form):
    shift = [0.0]

    def square(r):
        return (r - shift[0]) ** 2

    inner = {
        "jit": jax.jit(square),
        "checkpoint": jax.checkpoint(square),
        "cond": lambda r: jax.lax.cond(r > 0, square, square, r),
    }[form]
    before = jl.fit(lambda eta, y: inner(eta - y), X, Y).intercept
    shift[0] = 3.0
    assert jl.fit(lambda eta, y: inner(eta - y), X, Y).intercept == pytest.approx(before + 3)


def test_class_weights_written_into_a_loss_are_not_undone():
    weights = np.array([1.0, 5.0, 1.0])
    several = jl.loss(
        lambda eta, y: jnp.array(weights)[y] * indexed(eta, y), labels="classes", outputs=3
    )
    expected = jl.fit(jl.softmax, X, CLASSES, weights=weights[CLASSES]).predict(X)
    assert (jl.fit(several, X, CLASSES).predict(X) == expected).all()
    two = jl.loss(lambda eta, y: (3 + 2 * y) * jax.nn.softplus(-y * eta), labels=(-1, 1))
    fit, expected = jl.fit(two, X, Y > 1), jl.fit(jl.logistic01, X, Y > 1, weights=1 + 4 * (Y > 1))
    assert (fit.predict(X) == expected.predict(X)).all()
    assert (jax.jit(fit.predict)(X) == expected.predict(X)).all()


def test_least_squares_on_zeros_and_ones_is_cut_at_a_half():
    fit = jl.fit(jl.loss(lambda eta, y: (eta - y) ** 2, labels=(0, 1)), X, Y > 0)
    assert (fit.predict(X) == (fit.decision_function(X) > 0.5)).all()


def test_a_custom_reverse_rule_works():
    @jax.custom_vjp
    def exp(x):
        return jnp.exp(x)

    exp.defvjp(lambda x: (exp(x), exp(x)), lambda value, pull: (value * pull,))
    found = jl.fit(lambda eta, y: exp(eta) - y * eta, X, COUNTS)
    assert_close(found, jl.fit(jl.poisson, X, COUNTS))


def test_lookahead_is_refused_by_name():
    with pytest.raises(ValueError, match="lookahead"):
        jl.fit(jl.squared_error, X, Y, solver=jl.Optax(optax.lookahead(optax.sgd(0.1), 5, 0.5)))


def test_a_joint_loss_is_found_though_most_rows_hide_it():
    def huber(eta, y):
        square = jnp.sum((eta - y) ** 2)
        return jnp.where(square < 400, square / 2, 20 * jnp.sqrt(square) - 200)

    y = np.column_stack([Y, Y])
    y[7] = 300, 10
    assert_close(jl.fit(huber, X, y), jl.fit(jl.loss(huber, outputs=2), X, y))


def test_an_index_out_of_range_in_one_row_of_a_stream():
    def loss(eta, y):
        return jnp.array([1.0, 2.0])[y[1].astype(int)] * (y[0] - eta) ** 2

    y = np.column_stack([Y, np.arange(200) % 2])
    y[133, 1] = 2
    with pytest.raises(IndexError, match="out of range"):
        jl.fit(loss, jl.Batches(lambda: [(X[:100], y[:100]), (X[100:], y[100:])]))


def test_an_index_out_of_range_in_the_mean():
    loss = jl.loss(lambda eta, y: jnp.sum((eta - y) ** 2), outputs=2, mean=lambda eta: eta[2])
    with pytest.raises(IndexError, match="mean"):
        jl.fit(loss, X, Y)
