import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxlin as jl
from tests.support import assert_close, data


def textbook(eta, y):
    return jnp.log(1 + jnp.exp(eta)) - y * eta


def wrong_slope_at_zero(eta, y):
    return jnp.maximum(eta, 0) - y * eta + jnp.log1p(jnp.exp(-jnp.abs(eta)))


def cross_entropy(eta, y):
    chance = 1 / (1 + jnp.exp(-eta))
    return -y * jnp.log(chance) - (1 - y) * jnp.log(1 - chance)


LOGISTIC = [textbook, wrong_slope_at_zero, cross_entropy, optax.sigmoid_binary_cross_entropy]


@pytest.mark.parametrize("loss", LOGISTIC)
def test_every_way_of_writing_the_logistic_loss(loss):
    X, y = data("binary")
    assert_close(jl.fit(loss + jl.l2(0), X, y), jl.fit(jl.logistic01, X, y))
    separated = X[:, 0] > 0  # the optimum has etas in the thousands
    assert_close(
        jl.fit(loss + jl.l2(1e-8), X, separated),
        jl.fit(jl.logistic01 + jl.l2(1e-8), X, separated),
        1e-6,
    )
    with pytest.warns(jl.ConvergenceWarning, match="no minimum"):
        assert jl.fit(loss + jl.l2(0), X, separated).status is jl.Status.NO_MINIMUM


@pytest.mark.parametrize(
    "loss",
    [
        jl.loss(lambda eta, y: jax.nn.logsumexp(eta) - eta[y], outputs=3),
        jl.loss(lambda eta, y: jnp.log(jnp.exp(eta).sum()) - eta[y], outputs=3, labels=range(3)),
        jl.loss(optax.softmax_cross_entropy_with_integer_labels, outputs=3, labels="classes"),
    ],
)
def test_a_copy_of_softmax(loss):
    X, y = data("classes")
    assert_close(jl.fit(loss, X, y), jl.fit(jl.softmax, X, y))


def test_labels_that_would_index_out_of_range_are_refused():
    X, y = data("classes")
    with pytest.raises(ValueError, match='labels="classes"'):
        jl.fit(jl.loss(lambda eta, y: jax.nn.logsumexp(eta) - eta[y], outputs=3), X, y + 1)


def test_optax_regression_losses():
    X, y = data()
    assert_close(jl.fit(optax.l2_loss, X, y), jl.closed_form.ols(X, y))
    assert_close(jl.fit(optax.huber_loss, X, y + 500), jl.fit(jl.huber(1), X, y + 500))
    assert abs(np.tanh(jl.fit(optax.log_cosh, X, y).predict(X) - y) @ X).max() < 1e-9


@pytest.mark.parametrize(
    ("loss", "slope"),
    [
        (lambda eta, y: y / eta + jnp.log(eta), lambda eta, y: 1 / eta - y / eta**2),
        (lambda eta, y: eta - y * jnp.log(eta), lambda eta, y: 1 - y / eta),
        (lambda eta, y: y * eta - jnp.log(eta), lambda eta, y: y - 1 / eta),
        (lambda eta, y: -y * eta - jnp.log(-eta), lambda eta, y: -y - 1 / eta),
    ],
)
@pytest.mark.parametrize("solver", [None, jl.LBFGS()])
def test_a_loss_undefined_at_zero(loss, slope, solver):
    rng = np.random.default_rng(0)
    X = rng.random((200, 4))
    y = rng.gamma(5, (5 + X @ [1, 2, -1, 0]) / 5)
    fit = jl.fit(loss, X, y, solver=solver, jit=False)
    assert abs(slope(fit.predict(X), y) @ X).max() < 1e-6


def test_losses_with_no_curvature_at_the_start():
    X, y = data()
    fit = jl.fit(lambda eta, y: eta**4 / 4 - y * eta, X, y)
    assert abs((fit.predict(X) ** 3 - y) @ X).max() < 1e-7
    fit = jl.fit(lambda eta, y: jnp.log(jnp.cosh(eta - y)), X, 1e3 * y + 1e6)
    assert abs(np.tanh(fit.predict(X) - 1e3 * y - 1e6) @ X).max() < 1e-5


def test_a_non_convex_loss_reaches_a_stationary_point(either_loop):
    X, y = data()
    y[:20] += 50
    fit = jl.fit(lambda eta, y: jnp.log1p((eta - y) ** 2), X, y + 20)
    residual = fit.predict(X) - y - 20
    assert abs(residual / (1 + residual**2) @ X).max() < 1e-4
    assert abs(np.median(residual)) < 0.3


def test_a_start_on_a_plateau_is_not_a_minimum():
    def tukey(eta, y):
        return 1 - jnp.maximum(1 - ((y - eta) / 5) ** 2, 0) ** 3

    X, y = data()
    assert_close(jl.fit(tukey, X, y + 100).coef, jl.fit(tukey, X, y).coef, 1e-6)


def test_a_smooth_solver_on_a_kink_is_never_called_converged_early():
    X, y = data()
    with pytest.warns(jl.ConvergenceWarning, match="kink"):
        assert not jl.fit(lambda eta, y: abs(eta - y), X, y, solver=jl.Newton()).converged


def test_a_row_of_several_numbers_as_the_target():
    X, y = data("binary")
    trials = np.column_stack([3 * y, np.full(len(y), 3)])
    fit = jl.fit(lambda eta, y: y[1] * jax.nn.softplus(eta) - y[0] * eta, X, trials)
    assert_close(fit, jl.fit(jl.logistic01, X, y))


def test_declared_labels_and_mean():
    X, y = data("binary")
    words = np.where(y, "yes", "no")
    fit = jl.fit(jl.loss(textbook, labels=(0, 1)), X, words)
    assert_close(fit.predict_proba(X), jl.fit(jl.logistic01, X, y).predict_proba(X))
    assert (fit.predict(1e4 * X) == np.where(fit.decision_function(1e4 * X) > 0, "yes", "no")).all()
    mean = jl.fit(jl.loss(mean=jax.nn.sigmoid)(textbook), X, y)
    assert_close(mean.predict(X), fit.predict_proba(X)[:, 1])
    with pytest.raises(TypeError, match="labels="):
        mean.predict_proba(X)


def test_no_probabilities_from_a_loss_that_is_no_likelihood():
    X, y = data("binary")
    fit = jl.fit(jl.loss(lambda eta, y: jnp.maximum(0, 1 - y * eta) ** 2, labels=(-1, 1)), X, y)
    assert (fit.predict(X) == (fit.decision_function(X) > 0)).all()
    with pytest.raises(ValueError, match="not a negative log-likelihood"):
        fit.predict_proba(X)


@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        (lambda eta, y: jnp.array([eta, y]), ValueError, "one number.*jnp.sum"),
        (lambda eta, y: eta if eta > y else y, TypeError, "jnp.where"),
        (lambda eta, y: max(eta, y), TypeError, "jnp.maximum"),
        (lambda eta, y: np.exp(eta), TypeError, "jax.numpy"),
        (lambda eta, y: math.exp(eta), TypeError, "jax.numpy"),
        (lambda eta, y: None, TypeError, "must return a number"),
        (lambda eta: eta, TypeError, r"\(eta, y\)"),
    ],
)
def test_mistakes_say_what_to_write(loss, error, message):
    with pytest.raises(error, match=message):
        jl.fit(loss, *data())
