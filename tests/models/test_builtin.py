"""The built-in declarations against closed forms and against one another."""

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

import jaxlin as jl
from jaxlin.models import builtin
from tests.support import assert_close, assert_kkt, data


@pytest.mark.parametrize("solver", [None, jl.Newton()])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("lam", [0, 3.5])
def test_newton_equals_least_squares_and_ridge(lam, intercept, solver):
    X, y = data()
    fit = jl.fit(
        jl.ridge(lam) if lam else jl.squared_error, X, y, intercept=intercept, solver=solver
    )
    assert_close(fit, jl.closed_form.ridge(X, y, lam, intercept=intercept), 1e-10)
    residual = y - X @ fit.coef - fit.intercept
    assert fit.objective == pytest.approx(
        residual @ residual + lam * fit.coef @ fit.coef, rel=1e-12
    )
    assert fit.n_iter == 1


@pytest.mark.parametrize(
    "solver", [None, jl.ProximalGradient(), jl.ProximalGradient(accelerated=False)]
)
def test_lasso_is_soft_thresholding_on_an_orthonormal_design(solver):
    Q, y = np.linalg.qr(data(p=10)[0])[0], data(p=10)[1]
    expected = np.sign(Q.T @ y) * np.maximum(abs(Q.T @ y) - 3, 0)
    fit = jl.fit(jl.lasso(6), Q, y, intercept=False, solver=solver, jit=False)
    assert_close(fit.coef, expected, 1e-8)
    assert 0 < np.count_nonzero(expected) < 10
    assert ((fit.coef == 0) == (expected == 0)).all()


def test_intercept_only_fits_are_the_log_odds():
    counts = np.array([10, 30, 60])
    y, empty = np.arange(3).repeat(counts), np.zeros((100, 0))
    logs = np.log(counts)
    assert_close(jl.fit(jl.logistic01, empty, y == 2).intercept, np.log(60 / 40))
    assert_close(jl.fit(jl.softmax, empty, y).intercept, logs - logs.mean())
    assert_close(jl.fit(jl.softmax_reference, empty, y).intercept, logs[:2] - logs[2])
    assert_close(jl.fit(jl.poisson, empty, y).predict(empty[:1]), [1.5])


def test_saturated_fits_are_the_log_odds():
    counts = np.array([[5, 10, 20], [7, 3, 2], [1, 9, 30], [4, 4, 4]])
    X, y = np.eye(4).repeat(3, axis=0), np.tile(np.arange(3), 4)
    options = {"weights": counts.ravel(), "intercept": False}
    logs = np.log(counts)
    binary = jl.fit(jl.logistic01, X, y == 0, **options)
    assert_close(binary.coef, logs[:, 0] - np.log(counts[:, 1:].sum(axis=1)))
    assert_close(jl.fit(jl.softmax, X, y, **options).coef, logs - logs.mean(axis=1, keepdims=True))
    assert_close(jl.fit(jl.softmax_reference, X, y, **options).coef, logs[:, :2] - logs[:, 2:])


def test_the_logistic_codings_and_two_class_softmax_agree():
    X, y = data("binary")
    fit = jl.fit(jl.logistic01, X, y)
    for loss in jl.logistic01, jl.logistic_pm1:
        for labels in y, 2 * y - 1:
            other = jl.fit(loss, X, labels)
            assert_close(other, fit)
            assert other.objective == pytest.approx(fit.objective, rel=1e-12)
            assert (other.predict(X) == np.unique(labels)[1 * (fit.decision_function(X) > 0)]).all()
    symmetric, reference = jl.fit(jl.softmax, X, y), jl.fit(jl.softmax_reference, X, y)
    assert_close(symmetric.coef, np.outer(fit.coef, [-0.5, 0.5]))
    assert_close(reference.coef, -fit.coef[:, None])
    for other in fit, symmetric, reference:
        assert_close(other.predict_proba(X)[:, 1], expit(X @ fit.coef + fit.intercept))


@pytest.mark.parametrize("penalty", [jl.l2(0), jl.l2(2), jl.l1(2)], ids=repr)
def test_softmax_sums_to_zero_where_it_is_free(penalty, either_loop):
    X, y = data("classes")
    X += 5
    fit = jl.fit(jl.softmax + penalty, X, y, init=(np.ones((4, 3)), np.ones(3)))
    assert abs(fit.intercept.sum()) < 1e-12
    assert repr(penalty) == "l1(2)" or abs(fit.coef.sum(axis=1)).max() < 1e-12
    chances = softmax(X @ fit.coef + fit.intercept, axis=1)
    assert_close(fit.predict_proba(X), chances)
    assert_close(chances.sum(axis=0), np.bincount(y), 1e-6)
    assert (fit.predict(X) == chances.argmax(axis=1)).all()


@pytest.mark.parametrize("solver", [None, jl.ProximalNewton(hessian="cg"), jl.ProximalGradient()])
@pytest.mark.parametrize(("n", "p"), [(200, 10), (30, 60)])
def test_l1_solutions_meet_their_kkt_conditions(n, p, solver):
    X, y = data("binary", n, p)
    fit = jl.fit(jl.l1_logistic(n / 20), X, y, solver=solver, jit=False)
    slope = expit(fit.decision_function(X)) - y
    assert 0 < np.count_nonzero(fit.coef) < p
    assert_kkt(fit.coef, slope @ X, n / 20)
    assert abs(slope.sum()) < 1e-6


def test_penalties_add_and_take_factors():
    X, y = data()
    factors = np.array([0, 1, 50, 2.0])
    model = jl.l1(5, factors) + jl.squared_error + jl.l2(1) + (jl.l1(3) + jl.l2(2, factors))
    fit = jl.fit(model, X, y)
    gradient = 2 * (fit.predict(X) - y) @ X + 2 * (1 + 2 * factors) * fit.coef
    assert_kkt(fit.coef, gradient / (5 * factors + 3), 1)
    assert repr(jl.ridge(2) + jl.l1(0.5)) == "squared_error + l2(2) + l1(0.5)"


def test_huber_is_least_squares_within_delta():
    X, y = data()
    assert_close(jl.fit(jl.huber(100), X, y), jl.closed_form.ols(X, y))
    fit = jl.fit(jl.huber(0.5), X, y)
    assert abs(np.clip(y - fit.predict(X), -0.5, 0.5) @ X).max() < 1e-9


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: jl.l1(-1), ValueError, "lam must be finite and at least 0"),
        (lambda: jl.ridge(np.nan), ValueError, "lam must be"),
        (lambda: jl.l2([1, 2]), TypeError, "single number"),
        (lambda: jl.l2(1, [1, -1]), ValueError, "factors"),
        (lambda: jl.huber(0), ValueError, "delta"),
        (lambda: jl.loss(3), TypeError, "function of"),
        (lambda: jl.loss(np.subtract, labels=(1,)), ValueError, "labels"),
        (lambda: jl.loss(np.subtract, outputs=0), ValueError, "outputs"),
        (lambda: jl.fit(jl.l1(1), *data()), TypeError, "only a penalty"),
        (lambda: jl.fit(jl.ridge, *data()), TypeError, r"call it.*ridge\("),
        (
            lambda: jl.fit(jl.squared_error + jl.l1(1, [1, 2]), *data()),
            ValueError,
            "2 factors for 4",
        ),
    ],
)
def test_bad_declarations(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("loss", [jl.probit, jl.cloglog], ids=str)
def test_a_link_is_a_distribution_function_far_into_its_tails(loss):
    law = stats.norm if loss is jl.probit else stats.gumbel_l
    eta = np.array([-800, -40, -5, -0.1, 0.0, 2, 6.5, 30])
    with jax.enable_x64(True):
        ones, zeros = (np.array(jax.vmap(loss, (0, None))(eta, y)) for y in (1.0, 0.0))
    np.testing.assert_allclose(ones[1:], -law.logcdf(eta[1:]), rtol=1e-10, atol=1e-15)
    np.testing.assert_allclose(zeros, -law.logsf(eta), rtol=1e-10, atol=1e-15)
    assert ones[0] >= 800
    X, y = data("binary")
    fit = jl.fit(loss, X, y)
    assert_close(fit.predict_proba(X)[:, 1], law.cdf(fit.decision_function(X)))
    with pytest.warns(jl.ConvergenceWarning, match="no minimum"):
        jl.fit(loss, X, X[:, 0] > 0)


def test_gamma_predicts_each_groups_mean():
    group, y = np.arange(200) % 2, np.exp(data()[1])
    means = jl.fit(jl.gamma, group[:, None], y).predict([[0], [1]])
    assert_close(means, [y[group == 0].mean(), y[group == 1].mean()])


@pytest.mark.parametrize(
    "loss",
    [each for each in vars(builtin).values() if isinstance(each, jl.Loss) and each.regular],
    ids=str,
)
def test_a_loss_declared_regular_is_smooth_and_convex(loss):
    X, y = data("classes" if loss.outputs else "binary")
    y = y + 1  # a second label for a classifier, and above zero for the rest
    kinds = {finding.kind for finding in jl.check(loss, X, y).findings}
    assert not kinds & {"kink", "non-convex"}
