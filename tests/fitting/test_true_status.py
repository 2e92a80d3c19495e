"""A status is true for users' own losses: at cusps, on plateaus and at limits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import jaxlin as jl
from tests.support import assert_close, data, parameters

X, Y = data()
COUNTS, GROUP = data("counts")[1], np.arange(200) % 5
DUMMIES = np.eye(5)[GROUP, 1:]
seeds = st.integers(0, 10**6)


def tukey(r):
    return 1 - jnp.maximum(1 - (r / 4.685) ** 2, 0) ** 3


def capped(eta, y):
    return jnp.minimum(abs(y - eta), 3.0)


def least_power(columns, y, power):
    """By reweighted least squares, which descends for a power up to 2."""
    Z, weights = np.column_stack([columns, np.ones(len(y))]), np.ones(len(y))
    for _ in range(400):
        residuals = y - Z @ np.linalg.lstsq(Z * weights[:, None], y * weights)[0]
        weights = abs(residuals).clip(1e-11) ** (power / 2 - 1)
    return (abs(residuals) ** power).sum()


@pytest.mark.parametrize("power", [1.05, 1.5])
@settings(max_examples=12)
@given(seed=seeds, grouped=st.booleans(), start=st.sampled_from([None, 0.0, 1.0, 1e3]))
def test_a_power_loss_converges_from_any_start(power, seed, grouped, start):
    columns = DUMMIES if grouped else X
    y = np.random.default_rng(seed).poisson(np.exp(columns[:, 0]) + GROUP * grouped)
    init = None if start is None else (np.zeros(4), start)
    fit = jl.fit(lambda eta, y: abs(y - eta) ** power, columns, y, init=init)
    assert fit.objective <= least_power(columns, y, power) * (1 + 1e-8)


def test_a_power_loss_on_every_route():
    def loss(eta, y):
        return abs(y - eta) ** 1.5

    found = [
        jl.fit(loss, jl.Batches(lambda: [(X, COUNTS)])).objective,
        jl.path(loss + jl.l1(), X, COUNTS, [1e-10]).objective[0],
        jl.minimize(lambda w: loss(X @ w[:4] + w[4], COUNTS).sum(), np.zeros(5)).objective,
        jl.fit(lambda eta, y: loss(eta, y) + 1e-8 * abs(y - eta), X, COUNTS).objective,
    ]
    assert found == pytest.approx([least_power(X, COUNTS, 1.5)] * 4, rel=1e-7)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (lambda eta, y: tukey((y[0] + 2 * eta) / y[1]), np.c_[3 * Y + 1e6, np.full(200, 3)]),
        (lambda eta, y: tukey(10 * (jnp.log(y) - eta)), np.exp(Y / 10 + 10)),
    ],
)
def test_the_robust_start_does_not_depend_on_how_the_residual_is_written(loss, y):
    plain = jl.fit(lambda eta, y: tukey(y - eta), X, Y)
    assert jl.fit(loss, X, y).objective == pytest.approx(plain.objective, rel=1e-8)
    path = jl.path(loss + jl.l1(), X, y, [1e-9])
    assert path.objective[0] == pytest.approx(plain.objective, rel=1e-7)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_group_that_is_left_on_a_plateau_is_not_converged(streamed):
    rows = DUMMIES, Y + 1e4 * (GROUP == 2)  # too far for a probe to find the group by luck
    given = [jl.Batches(lambda: [rows])] if streamed else rows
    with pytest.warns(jl.ConvergenceWarning, match="plateau"):
        fit = jl.fit(lambda eta, y: tukey(y - eta), *given, init=np.zeros(4))
    assert fit.status is jl.Status.STALLED


@settings(max_examples=10)
@given(seed=seeds)
def test_kinks_in_a_loss_that_is_not_convex_end_at_a_local_minimum_below_the_start(seed):
    rng = np.random.default_rng(seed)
    y, start = Y + rng.choice([-20, 20], 200), np.append(rng.normal(size=4), 20)

    def objective(x):
        return np.minimum(abs(y - X @ x[:4] - x[4]), 3).sum()

    fit = jl.fit(capped, X, y, init=(start[:4], start[4]))
    assert fit.objective == pytest.approx(objective(parameters(fit)))
    nearby = parameters(fit) + 1e-5 * rng.normal(size=(50, 5))
    assert fit.objective <= min(objective(start), *map(objective, nearby)) + 1e-7


def test_starts_tell_the_minima_of_such_a_loss_apart():
    fit = jl.fit(capped, X, Y + np.where(GROUP < 3, 20, -20), starts=30)
    assert {round(each.intercept / 20) for each in fit.minima[:4]} >= {1, -1}
    assert round(fit.intercept / 20) == 1


def test_a_clip_that_only_guards_against_overflow_changes_nothing():
    def guarded(eta, y):
        chance = jnp.clip(jax.nn.sigmoid(eta), 1e-7, 1 - 1e-7)
        return -y * jnp.log(chance) - (1 - y) * jnp.log(1 - chance)

    expected = jl.infer(jl.logistic01, X, Y > 0, "hc3")
    assert_close(jl.infer(guarded, X, Y > 0).se, expected.se, 1e-6)


@given(seed=seeds, place=st.sampled_from([0.0, 1.0, 1000.0]))
def test_an_inflection_is_passed_in_any_direction(seed, place):
    def fun(x, turn, place):
        z = turn @ x - place
        return z[0] ** 4 / 4 + z[0] ** 3 / 3 + (jnp.cosh(z[1:]) - 1).sum() + 1

    turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    found = jl.minimize(fun, turn.T @ np.full(3, place + 1), args=(turn, np.array(place)))
    assert found.objective == pytest.approx(11 / 12)


@given(seed=seeds, place=st.sampled_from([0.0, 2.0]), least=st.sampled_from([0.0, 5.0]))
def test_powells_singular_minimum_converges(seed, place, least):
    def powell(x, place, least):
        a, b, c, d = x - place
        return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4 + least

    start = np.random.default_rng(seed).normal(size=4)
    found = jl.minimize(powell, start, args=(np.array(place), np.array(least)))
    assert found.objective == pytest.approx(least, abs=1e-9)


def test_a_saddle_whose_diagonal_vanishes_is_left():
    found = jl.minimize(lambda x: (x[0] * x[1] - 3) ** 2 + (x[2] - x[3]) ** 2, [3.0, -1, 0, 1])
    assert found.objective < 1e-20


@pytest.mark.parametrize(
    ("fun", "status"),
    [
        (lambda x: 1 - jnp.exp(-((x + 300) ** 2)), jl.Status.STALLED),
        (lambda x: 1 + jnp.exp(-x), jl.Status.NO_MINIMUM),
    ],
)
def test_a_function_that_is_flat_at_the_start(fun, status):
    with pytest.warns(jl.ConvergenceWarning):
        assert jl.minimize(fun, 100.0).status is status


@jl.loss(params={"size": jl.positive(1.0)})
def textbook_negative_binomial(eta, y, params):
    size = params["size"]
    ways = jax.lax.lgamma(size) - jax.lax.lgamma(y + size)
    return (y + size) * jnp.log(size + jnp.exp(eta)) - y * eta - size * jnp.log(size) + ways


@pytest.mark.parametrize(
    ("loss", "name"), [(jl.negative_binomial, "theta"), (textbook_negative_binomial, "size")]
)
def test_a_parameter_with_no_finite_estimate_is_named(loss, name):
    y = np.random.default_rng(0).binomial(6, 0.4, 200)
    with pytest.warns(jl.ConvergenceWarning, match=f"'{name}' has no finite estimate"):
        fit = jl.fit(loss, X, y)
    assert fit.status is jl.Status.NO_MINIMUM
    assert_close(fit, jl.fit(jl.poisson, X, y), 1e-5)


def test_starts_recover_from_a_mixture_whose_share_has_run_off():
    @jl.loss(outputs=2, params={"odds": 0.0, "sd": jl.positive(1.0)})
    def mixture(eta, y, params):
        shares = jax.nn.log_softmax(jnp.array([params["odds"], 0.0]))
        densities = -0.5 * ((y - eta) / params["sd"]) ** 2 - jnp.log(params["sd"])
        return -jax.nn.logsumexp(shares + densities)

    noise = np.random.default_rng(0).normal(0, 0.3, 200)
    y = np.where(GROUP < 2, 2 * X[:, 0], X[:, 1] - X[:, 0]) + noise
    fit = jl.fit(mixture + jl.l2(0.5), X, y, starts=10)
    assert abs(fit.params["odds"]) < 1 and fit.params["sd"] == pytest.approx(0.3, rel=0.2)


def test_a_path_finds_kinks_in_any_rows():
    def mixed(eta, y):
        return jnp.where(y[1] > 0, abs(y[0] - eta), (y[0] - eta) ** 2)

    columns, y = data(n=1024)
    path = jl.path(mixed + jl.l1(), columns, np.c_[y, np.arange(1024) % 2], [50, 5])
    assert path.converged.all() and isinstance(path[0].solver, jl.InteriorPoint)


@pytest.mark.parametrize("own", [False, True])
def test_a_spline_basis_that_holds_the_constant(own):
    rng, D = np.random.default_rng(0), np.diff(np.eye(20), 2, axis=0)
    t = np.sort(rng.beta(1.5, 2, 133))
    B = BSpline.design_matrix(t, np.arange(-3, 21) / 17, 3).toarray()
    y = 60 * np.sin(9 * t) + 20 * rng.normal(size=133)
    roughness = jl.penalty(lambda w: (jnp.diff(w, 2) ** 2).sum()) if own else jl.tikhonov(D.T @ D)
    for fit, lam in zip(
        path := jl.path(jl.squared_error + roughness, B, y), path.lambdas, strict=True
    ):
        coef = np.linalg.lstsq(np.vstack([B, lam**0.5 * D]), np.append(y, np.zeros(18)))[0]
        assert_close(fit.predict(B), B @ coef, 1e-6)
        assert abs(fit.coef.sum()) < 1e-3 * abs(fit.coef).max()  # the least norm


@pytest.mark.parametrize(
    ("step", "advice"), [(0.01, "diverging.*smaller step"), (1e-6, "Raise max_iter")]
)
def test_the_advice_suits_the_way_in_which_a_fixed_step_fails(step, advice):
    with pytest.warns(jl.ConvergenceWarning, match=advice):
        jl.fit(jl.squared_error, X, Y, solver=jl.GradientDescent(step), max_iter=20)


@pytest.mark.parametrize(
    "loss",
    [
        lambda eta, y: jnp.maximum(y - eta, 0) ** 1.5 + jnp.clip(eta - y, 0) ** 1.5,
        lambda eta, y: jnp.where(y > eta, (y - eta) ** 1.5, jnp.sqrt(eta - y) ** 3),
    ],
)
def test_a_power_written_in_pieces(loss):
    assert jl.fit(loss, X, Y).objective == pytest.approx(least_power(X, Y, 1.5), rel=1e-9)


def test_a_path_finds_the_rows_that_the_empty_model_gave_up_on():
    y, lams = Y + 100 * X[:, 0], [0.5, 0.1]
    model = jl.loss(lambda eta, y: tukey(y - eta)) + jl.l1()
    alone = [jl.fit(model.loss + jl.l1(lam), X, y).objective for lam in lams]
    assert_close(jl.path(model, X, y, lams).objective, alone, 1e-8)
    assert jl.cross_validate(model, X, y, lams, folds=2).best.coef[0] > 99


@pytest.mark.parametrize("options", [{"solver": jl.Newton("cg")}, {"penalty": jl.bounds(0, 5)}])
def test_a_maximum_that_the_step_cannot_see(options):
    def function(x):
        return jnp.sum((x[1:] - 1) ** 2) + (x[0] ** 2 - 1) ** 2

    assert_close(abs(jl.minimize(function, np.zeros(20), **options).x), np.ones(20), 1e-6)


def test_a_loss_of_steps_is_a_plateau():
    errors = jl.loss(lambda eta, y: 1.0 * (y * eta <= 0), labels=(-1, 1))
    with pytest.warns(jl.ConvergenceWarning, match="plateau"):
        jl.fit(errors, X, Y > 0)
