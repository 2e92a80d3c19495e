"""Each penalty against a conic solver, a closed form or an equivalent declaration."""

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear
from sklearn.linear_model import MultiTaskLasso

import jaxlin as jl
from jaxlin.models.terms import Term
from jaxlin.objectives.penalty_parts import penalty_parts
from jaxlin.objectives.shape import Shape
from tests.support import assert_close, data

P = 8
GROUPS = np.array([0, 0, 0, 1, 1, 2, 2, 3])
UNITS = 10.0 ** np.array([-1, 0, 1, 1, -1, 0, 0.5, -0.5])
LOWER = np.array([0, 0, -0.02, -np.inf, 0.3, -1, -0.1, 0.0])
UPPER = np.array([np.inf, 0.1, 0.02, 0, 5, 1, 0.1, 0.0])
ROUGHNESS = np.diff(np.eye(P), 2, axis=0).T @ np.diff(np.eye(P), 2, axis=0)


def soft(v, step):
    return jnp.sign(v) * jnp.maximum(abs(v) - step, 0)


def onto_ball(v, step):
    return v / jnp.maximum(jnp.linalg.norm(v) / 0.3, 1)


def group_norms(w):
    return sum(cp.norm(w[g == GROUPS]) for g in range(4))


PENALTIES = {
    "groups": (jl.group_l1(25, GROUPS), lambda w: (25 * group_norms(w), [])),
    "listed groups": (
        jl.group_l1(20, [[0, 5], [3]], factors=[2, 1]) + jl.group_l1(5, [[1, 2]]),
        lambda w: (40 * cp.norm(w[[0, 5]]) + 20 * cp.abs(w[3]) + 5 * cp.norm(w[1:3]), []),
    ),
    "sparse groups": (
        jl.group_l1(10, GROUPS) + jl.l1(5) + jl.l2(1),
        lambda w: (10 * group_norms(w) + 5 * cp.norm1(w) + cp.sum_squares(w), []),
    ),
    "box": (
        jl.bounds(LOWER, UPPER),
        lambda w: (0, [w >= LOWER.clip(-99), w <= UPPER.clip(max=99)]),
    ),
    "positive elastic net": (
        jl.bounds(0, None) + jl.l1(3) + jl.l2(2),
        lambda w: (3 * cp.norm1(w) + 2 * cp.sum_squares(w), [w >= 0]),
    ),
    "tikhonov": (
        3 * jl.tikhonov(ROUGHNESS) + jl.l1(4),
        lambda w: (3 * cp.sum_squares(cp.diff(w, 2)) + 4 * cp.norm1(w), []),
    ),
    "smooth": (jl.penalty(lambda w: 9 * jnp.sum(w**4)), lambda w: (9 * cp.sum(w**4), [])),
    "prox": (
        6 * jl.penalty(lambda w: abs(w).sum(), soft) + jl.l2(1),
        lambda w: (6 * cp.norm1(w) + cp.sum_squares(w), []),
    ),
    "ball": (
        jl.penalty(lambda w: jnp.where(jnp.linalg.norm(w) <= 0.3, 0, jnp.inf), onto_ball),
        lambda w: (0, [cp.norm(w) <= 0.3]),
    ),
}


def conic(name, X, y):
    w, b = cp.Variable(P), cp.Variable()
    penalty, constraints = PENALTIES[name][1](w)
    eta = X @ w + b
    problem = cp.Problem(cp.Minimize(cp.sum(cp.logistic(eta)) - y @ eta + penalty), constraints)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-11, tol_feas=1e-11)
    return w.value, problem.value


@pytest.fixture(scope="module")
def raw():
    X, y = data("binary", p=P)
    return (X + 0.5 * X[:, :1] + 2) * UNITS, y


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", PENALTIES)
def test_agrees_with_a_conic_solver(name, raw, either_loop):
    fit = jl.fit(jl.logistic01 + PENALTIES[name][0], *raw)
    coef, objective = conic(name, *raw)
    assert fit.objective == pytest.approx(objective, rel=1e-9)
    assert_close(fit.coef, coef, 1e-4)
    assert np.array_equal(fit.coef == 0, abs(coef) < 1e-7)


@pytest.mark.parametrize("name", ["sparse groups", "box", "prox"])
@pytest.mark.parametrize(
    "solver",
    [jl.ProximalGradient(), jl.ProximalGradient(precondition=True), jl.ProximalNewton("cg")],
    ids=repr,
)
def test_every_proximal_solver_finds_the_same_fit(name, solver):
    X, y = data("binary", p=P)
    X, model = X * np.linspace(1, 3, P), jl.logistic01 + PENALTIES[name][0]
    # Each solver is compiled with groups, and each penalty with Newton's method in the test above.
    fit = jl.fit(model, X, y, solver=solver, jit=name == "sparse groups")
    assert_close(fit, jl.fit(model, X, y), 1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_bounds_hold_exactly_in_the_units_of_x(standardize, raw):
    X, y = raw
    fit = jl.fit(
        jl.squared_error + jl.bounds(LOWER[:7], UPPER[:7]), X[:, :7], y, standardize=standardize
    )
    exact = lsq_linear(X[:, :7] - X[:, :7].mean(axis=0), y, (LOWER[:7], UPPER[:7]), "bvls", 1e-14)
    assert_close(fit.coef, exact.x)
    assert np.array_equal((fit.coef == UPPER[:7]) * 1 - (fit.coef == LOWER[:7]), exact.active_mask)


def test_bounds_give_separable_classes_a_minimum_only_if_they_are_in_the_way():
    X, _ = data()
    y = X[:, 0] > 0
    assert jl.fit(jl.logistic01 + jl.bounds(-50, 50), X, y).coef[0] == 50
    with pytest.warns(jl.ConvergenceWarning, match="no minimum"):
        jl.fit(jl.logistic01 + jl.bounds(0, None), X, y)


def test_tikhonov_has_its_closed_form_also_with_dependent_columns(raw):
    X, y = raw
    X = np.column_stack([X[:, :7], X[:, 0]])
    centred = X - X.mean(axis=0)
    exact = np.linalg.solve(centred.T @ centred + ROUGHNESS, centred.T @ y)
    assert_close(jl.fit(jl.squared_error + jl.tikhonov(ROUGHNESS), X, y).coef, exact)


def test_a_group_holds_all_classes():
    X, y = data("classes", p=P)
    fit = jl.fit(jl.softmax + jl.group_l1(20), X, y)
    w, b = cp.Variable((P, 3)), cp.Variable((1, 3))
    eta = X @ w + np.ones((len(y), 1)) @ b
    loss = cp.sum(cp.log_sum_exp(eta, axis=1)) - cp.sum(cp.multiply(np.eye(3)[y], eta))
    best = cp.Problem(cp.Minimize(loss + 20 * cp.sum(cp.norm(w, axis=1)))).solve(cp.CLARABEL)
    assert fit.objective == pytest.approx(best, rel=1e-7)
    assert 0 < np.count_nonzero(fit.coef.all(axis=1)) == np.count_nonzero(fit.coef.any(axis=1)) < P


def test_a_group_holds_all_targets():
    X, y = data(p=P)
    Y = np.column_stack([y, data(p=P, seed=1)[1] + y / 2])
    theirs = MultiTaskLasso(alpha=150 / (2 * len(y)), tol=1e-14).fit(X, Y)
    fit = jl.fit(jl.squared_error + jl.group_l1(150), X, Y)
    assert_close(fit.coef, theirs.coef_.T)
    assert_close(fit.predict(X), theirs.predict(X))


def test_standardize_applies_to_every_penalty(raw):
    X, y = raw
    for name in "sparse groups", "tikhonov", "smooth", "prox":
        model = jl.logistic01 + PENALTIES[name][0]
        by_hand = jl.fit(model, X / X.std(axis=0), y)
        assert_close(jl.fit(model, X, y, standardize=True).coef * X.std(axis=0), by_hand.coef, 1e-7)


def test_minimize_hands_a_users_penalty_the_pytree():
    shrink = jl.penalty(lambda x: abs(x["a"]).sum(), lambda v, t: v | {"a": soft(v["a"], t)})
    result = jl.minimize(
        lambda x: jnp.sum((x["a"] - jnp.array([3.0, 0.2])) ** 2) + (x["b"] - 0.2) ** 2,
        {"a": np.zeros(2), "b": 0.0},
        penalty=shrink,
    )
    assert_close(np.append(result.x["a"], result.x["b"]), [2.5, 0, 0.2])
    boxed = jl.minimize(lambda x: jnp.sum((x - 3) ** 2), [9.0, -9.0], penalty=jl.bounds(0, [1, 5]))
    assert_close(boxed.x, [1.0, 3.0])


def test_a_changed_global_in_a_penalty_is_seen():
    X, y = data()
    for lam in 1.0, 300.0:
        ridge = jl.penalty(lambda w: lam * jnp.sum(w**2))  # noqa: B023
        assert_close(jl.fit(jl.squared_error + ridge, X, y), jl.closed_form.ridge(X, y, lam))


@given(st.integers(0, 10**6), st.sampled_from(["groups", "sparse groups", "positive elastic net"]))
def test_a_prox_is_stationary_for_its_own_problem(seed, name):
    rng, shape = np.random.default_rng(seed), Shape(P, (2,), intercept=True)
    kinks = penalty_parts(PENALTIES[name][0], shape, rng.lognormal(size=P)).nonsmooth
    kinks = kinks.rescaled(rng.lognormal(size=shape.size))
    v, step = rng.normal(size=shape.size), 0.05 / kinks.metric(rng.lognormal(size=shape.size))
    with np.errstate(all="ignore"):
        z = kinks.prox(v, step)
        assert abs(kinks.residual(z, (z - v) / step) * step).max() < 1e-12


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (jl.group_l1(1) + jl.bounds(0, 1), r"joint prox of group_l1\(1\) \+ bounds\(0, 1\)"),
        (jl.group_l1(1) + jl.group_l1(2, [[0, 1]]), "joint prox of group_l1"),
        (jl.l1(1) + jl.penalty(jnp.sum, soft), r"joint prox of l1\(1\) \+ penalty\(sum\)"),
        (jl.group_l1(1, [0, 0, 1]), "3 labels for 4"),
        (jl.group_l1(1, [[0, 4]]), "column 4"),
        (jl.group_l1(1, factors=[1, 2]), "2 factors for 4 groups"),
        (jl.bounds([0, 0], 1), "2 entries for 4"),
        (jl.bounds(0, 1) + jl.bounds(2, 3), "no value"),
        (jl.tikhonov(np.eye(3)), "3 rows for 4"),
        (jl.penalty(lambda w: w**2), "one number"),
        (jl.penalty(jnp.sum, lambda v, step: v[:2]), "shape that it is given"),
    ],
    ids=str,
)
def test_a_penalty_that_cannot_be_used_is_refused_by_name(penalty, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(jl.squared_error + penalty, *data())


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: jl.group_l1(1, [[0, 1], [1, 2]]), "column 1 .* more than once"),
        (lambda: jl.group_l1(1, [0, None]), "missing"),
        (lambda: jl.bounds(1, 0), "lower <= upper"),
        (lambda: jl.bounds(np.nan, 0), "NaN"),
        (lambda: jl.tikhonov(np.ones((2, 3))), "square"),
        (lambda: jl.tikhonov([[1, 2], [2, 1]]), "semidefinite"),
        (lambda: -1 * jl.l1(), "at least 0"),
    ],
)
def test_a_bad_declaration_is_refused(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()


@pytest.mark.parametrize("penalty", [jl.bounds(0, 0.3), PENALTIES["ball"][0]], ids=["box", "ball"])
def test_a_constrained_maximum_is_left(penalty):
    assert jl.minimize(
        lambda x: -jnp.sum(x**2), np.zeros(1), penalty=penalty
    ).objective == pytest.approx(-0.09)


def test_an_intercept_with_no_curvature_does_not_stall_a_ridge():
    X, y = data()
    for lam in np.geomspace(1e-3, 1, 12):
        fit = jl.fit(jl.huber() + sum([jl.l2(lam / 2)] * 2), X, 1e3 * y)
        slopes = np.clip(fit.predict(X) - 1e3 * y, -1.345, 1.345)
        assert_close(slopes @ X, -2 * lam * fit.coef, 1e-6)


def test_a_term_that_the_engine_does_not_know_is_refused():
    class Unknown(Term):
        name = "unknown"

    with pytest.raises(TypeError, match="does not handle"):
        jl.fit(jl.squared_error + jl.Penalty((Unknown(1.0),)), *data())
