"""Losses with kinks, against linear and conic programs."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import jaxlin as jl
from jaxlin.autodiff.corners import find_corners, may_have_corners
from jaxlin.autodiff.row_loss import row_loss
from tests.support import assert_close, data, sparse_data

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

LOSSES = {
    "absolute": (lambda eta, y: abs(y - eta), cp.abs),
    "where": (
        lambda eta, y: jnp.where(y > eta, 0.9, -0.1) * (y - eta),
        lambda r: cp.maximum(0.9 * r, -0.1 * r),
    ),
    "insensitive": (
        lambda eta, y: jax.nn.relu(abs(y - eta) - 0.5),
        lambda r: cp.pos(cp.abs(r) - 0.5),
    ),
    "curved": (lambda eta, y: (y - eta) ** 2 + 3 * abs(y - eta), lambda r: r**2 + 3 * cp.abs(r)),
    "curved switch": (
        lambda eta, y: jnp.maximum((y - eta) ** 2, abs(y - eta)),
        lambda r: cp.maximum(r**2, cp.abs(r)),
    ),
    "exponential": (
        lambda eta, y: jnp.maximum(jnp.exp(y - eta), 1 + 2 * (eta - y)),
        lambda r: cp.maximum(cp.exp(r), 1 - 2 * r),
    ),
    "pieces": (
        lambda eta, y: jnp.max(
            jnp.array([-2.0, 0.3, 4.0]) * (y - eta) - jnp.array([0.0, 0.0, 2.0])
        ),
        lambda r: cp.maximum(-2 * r, 0.3 * r, 4 * r - 2),
    ),
}
PENALTIES = {
    "none": (jl.Penalty(), lambda w: (0, [])),
    "elastic net": (jl.l1(9) + jl.l2(3), lambda w: (9 * cp.norm1(w) + 3 * cp.sum_squares(w), [])),
    "box": (jl.bounds(0, 0.4) + jl.l1(1), lambda w: (cp.norm1(w), [w >= 0, w <= 0.4])),
    "smooth": (
        jl.tikhonov(np.ones((4, 4))) + jl.penalty(lambda w: 30 * w @ w),
        lambda w: (cp.sum(w) ** 2 + 30 * cp.sum_squares(w), []),
    ),
}


def conic(X, row_losses, penalty, weights):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    value, constraints = penalty(w)
    problem = cp.Problem(cp.Minimize(weights @ row_losses(X @ w + b) + value), constraints)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return w.value, problem.value


def quantile_program(X, y, tau, weights, lam=0.0):
    """The optimum of the dual linear program."""
    limits = {"A_ub": np.vstack([X.T, -X.T]), "b_ub": np.full(2 * X.shape[1], lam)}
    bounds = np.outer(weights, [tau - 1, tau])
    return -linprog(-y, A_eq=np.ones((1, len(y))), b_eq=[0], bounds=bounds, **limits).fun


@pytest.mark.parametrize(
    ("name", "penalty"),
    [
        *((name, "none") for name in LOSSES),
        *((n, p) for n in ("where", "curved") for p in [*PENALTIES][1:]),
    ],
)
def test_agrees_with_a_conic_solver(name, penalty):
    (X, y), rng = data(), np.random.default_rng(0)
    weights, offset = rng.integers(0, 4, len(y)), rng.normal(size=len(y))
    fit = jl.fit(LOSSES[name][0] + PENALTIES[penalty][0], X, y, weights=weights, offset=offset)
    coef, best = conic(
        X, lambda eta: LOSSES[name][1](y - eta - offset), PENALTIES[penalty][1], weights
    )
    assert isinstance(fit.solver, jl.InteriorPoint)
    assert fit.objective == pytest.approx(best, rel=1e-9)
    assert_close(fit.coef, coef, 1e-4)
    assert np.array_equal(fit.coef == 0, abs(coef) < 1e-7)


@given(
    seed=st.integers(0, 10**6),
    tau=st.sampled_from([0.02, 0.5, 0.8]),
    unit=st.sampled_from([1e-12, 1.0, 1e9]),
    lam=st.sampled_from([0.0, 4.0]),
    ties=st.booleans(),
)
def test_quantile_equals_the_linear_program(seed, tau, unit, lam, ties):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(int(rng.integers(20, 300)), 4)) * 2
    y = X @ [1, 2, 0, 0] + rng.standard_cauchy(len(X))
    X, y = (X.round(), y.round()) if ties else (X, y)
    weights, scales = rng.integers(1, 3, len(y)), 10.0 ** rng.integers(-6, 6, 4)
    model = jl.quantile(tau) + jl.l1(lam, scales)
    fit = jl.fit(model, (X + 1000) * scales, unit * y, weights=weights)
    assert fit.objective / unit == pytest.approx(
        quantile_program(X, y, tau, weights, lam), rel=1e-9
    )


@pytest.mark.parametrize(("shape", "lam"), [((200, 6), 1.0), ((200, 6), 1e4), ((40, 90), 1e-3)])
def test_hinge_equals_the_quadratic_program(shape, lam):
    X, y = sparse_data("binary", *shape)
    fit = jl.fit(jl.hinge + jl.l2(lam), X, np.where(y, "b", "a"))
    ridge = lambda w: (lam * cp.sum_squares(w), [])  # noqa: E731
    coef, best = conic(
        X, lambda eta: cp.pos(1 - cp.multiply(2 * y - 1, eta)), ridge, np.ones(len(y))
    )
    assert fit.objective == pytest.approx(best, rel=1e-8)
    assert_close(fit.coef, coef, 1e-5)
    assert set(fit.predict(X)) <= {"a", "b"}


def test_an_objective_of_zero_is_reached():
    X, _ = data()
    assert jl.fit(jl.hinge, X, X[:, 0] > 0).objective == 0
    assert_close(jl.fit(jl.quantile(0.3), X, X @ [1, 2, 3, 4] + 5).coef, [1, 2, 3, 4])
    assert_close(jl.fit(jl.quantile(0.3), X, 0 * X[:, 0] + 7).predict(X), np.full(len(X), 7))


def test_dependent_columns_are_named():
    X, y = data()
    with pytest.warns(jl.RankWarning, match="columns 0, 4"):
        fit = jl.fit(jl.quantile(), np.column_stack([X, X[:, 0]]), y)
    plain = jl.fit(jl.quantile(), X, y)
    assert_close(fit.coef, np.append(plain.coef, plain.coef[0]) / [2, 1, 1, 1, 2], 1e-7)
    assert fit.rank == plain.rank == 4


def test_a_wide_sparse_fit_is_certified_on_all_columns():
    X, y = sparse_data("real", 60, 700)
    fit = jl.fit(jl.quantile(0.5) + jl.l1(4), X, y)
    assert fit.objective == pytest.approx(quantile_program(X, y, 0.5, np.ones(60), 4), rel=1e-9)
    assert 0 < np.count_nonzero(fit.coef) < 60


@pytest.mark.parametrize("shape", [(100, 8), (40, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("kind", "loss"), [("counts", jl.quantile(0.7)), ("binary", jl.hinge)], ids=str
)
def test_a_path_starts_where_the_model_empties_despite_ties(kind, loss, shape):
    X, y = sparse_data(kind, *shape)
    path = jl.path(loss + jl.l1(), X, y, n_lambdas=8)
    assert path.n_nonzero[0] == 0
    below = jl.fit(loss + jl.l1(0.999 * path.lambdas[0]), X, y)
    assert below.coef.any() and below.objective < path.objective[0]
    for fit in path:
        assert fit.objective == pytest.approx(jl.fit(fit.model, X, y).objective, rel=1e-9)


def test_cross_validation_scores_the_kinked_loss():
    X, y = data()
    labels, model = np.arange(200) % 2, jl.quantile(0.8) + jl.l2()
    cv = jl.cross_validate(model, X, y, folds=labels, n_lambdas=6)
    assert cv.path[0].predict(X).std() < 0.01 * cv.path[-1].predict(X).std()
    r = [
        y[labels == k]
        - jl.fit(
            jl.quantile(0.8) + jl.l2(cv.lambdas[3] / 2), X[labels != k], y[labels != k]
        ).predict(X[labels == k])
        for k in (0, 1)
    ]
    assert cv.mean_loss[3] == pytest.approx(
        np.maximum(0.8 * np.array(r), -0.2 * np.array(r)).mean()
    )


def test_a_kink_in_one_row_of_many_is_found():
    X, y = data(n=3000)
    flagged = np.arange(3000) == 1
    fit = jl.fit(
        lambda eta, y: (y[0] - eta) ** 2 + 1e5 * y[1] * abs(y[0] - eta), X, np.c_[y, flagged]
    )
    assert fit.predict(X[[1]]) == pytest.approx(y[1], rel=1e-9)


def test_converged_rests_on_the_duality_gap():
    X, y = data()
    best = jl.fit(jl.quantile(), X, y, history=True)
    assert len(best.history.objective) == best.n_iter + 1
    with pytest.warns(jl.ConvergenceWarning, match="InteriorPoint ended at iteration 4"):
        early = jl.fit(jl.quantile(), X, y, max_iter=4)
    assert 0 < 1e4 * (early.objective / best.objective - 1) < early.optimality
    with pytest.warns(jl.ConvergenceWarning):
        assert not jl.fit(lambda eta, y: abs(y - eta) + 2 * eta, X, y).converged


@pytest.mark.parametrize(
    ("loss", "probed"),
    [
        (jl.huber(1.0), False),
        (lambda eta, y: jnp.logaddexp(0, eta) - y * eta, False),
        (lambda eta, y: jax.nn.softplus(eta) + jnp.log(jnp.cosh(eta)) * abs(y), False),
        (lambda eta, y: jnp.maximum(eta, 0) + jnp.log1p(jnp.exp(-abs(eta))) - y * eta, True),
        (lambda eta, y: jnp.where(y > eta, 3.0, 1.0) * (y - eta) ** 2, True),
        (lambda eta, y: jnp.maximum(0, 1 - y * eta) ** 2 + abs(y - eta) ** 1.5, True),
        (lambda eta, y: jnp.minimum((y - eta) ** 2, 4), True),
    ],
)
def test_a_smooth_join_is_not_a_kink(loss, probed):
    staged, y = row_loss(loss if isinstance(loss, jl.Loss) else jl.loss(loss), (), ()), data()[1]
    assert may_have_corners(staged, y) == probed and find_corners(staged, y) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: jl.fit(jl.quantile() + jl.group_l1(), X, y), r"kinks .* group_l1\(1\)"),
        (lambda X, y: jl.fit(jl.squared_error, X, y, solver=jl.InteriorPoint()), "with kinks"),
        (lambda X, y: jl.cross_validate(jl.quantile() + jl.l2(), X, y, folds="alo"), "smooth loss"),
        (lambda X, y: jl.quantile(1), "between 0 and 1"),
        (lambda X, y: jl.fit(jl.quantile(), np.where(X > 2, np.nan, X), y), "NaN at row"),
    ],
)
def test_what_cannot_be_solved_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(*data())


@pytest.mark.parametrize("size", [1e3, 1e8, 1e15])
def test_how_far_an_outlier_lies_does_not_move_a_quantile(size):
    X, y = data()
    near, far = y.copy(), y.copy()
    near[:3], far[:3] = [50, 50, -50], [size, 3 * size, -size]
    assert_close(jl.fit(jl.quantile(0.7), X, far), jl.fit(jl.quantile(0.7), X, near), 1e-8)


def test_an_interval_may_be_open_by_a_huge_number():
    def outside(eta, y):
        return jax.nn.relu(y[0] - eta) + jax.nn.relu(eta - y[1])

    X, y = data()
    near, far = (np.c_[y, np.where(np.arange(200) % 4, end, y + 0.1)] for end in (1e3, 1e30))
    assert jl.fit(outside, X, far).objective == pytest.approx(
        jl.fit(outside, X, near).objective, rel=1e-9
    )


def test_a_step_is_not_taken_for_a_kink():
    with pytest.warns(jl.ConvergenceWarning):
        jl.fit(lambda eta, y: jnp.where(abs(y - eta) < 1, 0, abs(y - eta)), *data())
