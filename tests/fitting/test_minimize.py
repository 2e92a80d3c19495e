import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxlin as jl
from tests.support import assert_close, data

SMOOTH = [
    None,
    jl.Newton(hessian="cg"),
    jl.LBFGS(),
    jl.GradientDescent(),
    jl.ProximalGradient(),
    jl.Optax(optax.lbfgs()),
]


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def squares(parameters, X, y):
    return jnp.sum((X @ parameters["coef"] + parameters["intercept"] - y) ** 2)


@pytest.mark.parametrize("solver", SMOOTH, ids=repr)
def test_rosenbrock(solver):
    result = jl.minimize(rosenbrock, [-1.2, 1], solver=solver)
    assert_close(result.x, np.ones(2), 1e-7)
    assert 0 <= result.objective < 1e-15


@pytest.mark.parametrize("solver", [None, jl.LBFGS(), jl.Optax(optax.adam(0.1))], ids=repr)
def test_a_pytree_with_arguments(solver):
    X, y = data()
    result = jl.minimize(
        squares, {"coef": jnp.zeros(4), "intercept": 0}, args=(X, y), solver=solver
    )
    assert result.x["coef"].dtype == np.float64
    assert_close(np.append(result.x["coef"], result.x["intercept"]), jl.closed_form.ols(X, y), 1e-7)
    assert "CONVERGED" in repr(result)


def test_optax_sees_the_pytree():
    """Each leaf has a rate of its own, so the first step shows which rate it got."""
    (X, y), rates = data(), {"coef": optax.sgd(1e-3), "intercept": optax.sgd(2e-3)}
    solver = jl.Optax(optax.multi_transform(rates, {name: name for name in rates}))
    start = {"coef": np.zeros(4), "intercept": 0}
    with pytest.warns(jl.ConvergenceWarning, match="max_iter=1"):
        first = jl.minimize(squares, start, args=(X, y), solver=solver, max_iter=1).x
    assert_close(first["coef"], 1e-3 * 2 * y @ X)
    assert first["intercept"] == pytest.approx(2e-3 * 2 * y.sum())
    end = jl.minimize(squares, start, args=(X, y), solver=solver).x
    assert_close(np.append(end["coef"], end["intercept"]), jl.closed_form.ols(X, y), 1e-7)


def test_new_arguments_compile_nothing(compilations):
    start = {"coef": np.zeros(4), "intercept": 0.0}
    jl.minimize(squares, start, args=data())
    compilations.clear()
    X, y = data(seed=1)
    assert_close(jl.minimize(squares, start, args=(X, y)).x["coef"], jl.closed_form.ols(X, y).coef)
    assert not compilations


@pytest.mark.parametrize("solver", [None, jl.ProximalGradient()], ids=repr)
def test_a_penalty_gives_exact_zeros(solver):
    target = np.array([3, -0.2, 0.4, -2])
    result = jl.minimize(
        lambda x: jnp.sum((x - target) ** 2), np.ones(4), penalty=jl.l1(1) + jl.l2(1), solver=solver
    )
    assert_close(result.x, [1.25, 0, 0, -0.75], 1e-7)
    assert not result.x[1:3].any()


@pytest.mark.parametrize(
    ("fun", "x0", "expected"),
    [
        (lambda x: jnp.sum(x**2), [3.0, -1], [0, 0]),
        (lambda x: jnp.sum(x**4), [3.0, -1], [0, 0]),
        (lambda x: jnp.sum(x**2) - 0.01, [0.1, 0], [0, 0]),
        (lambda x: 1e12 + jnp.sum(jnp.cosh(x - 2)), [9.0, -5], [2, 2]),
        (lambda x: 1e-30 * rosenbrock(x), [-1.2, 1], [1, 1]),
        (lambda x: jnp.sum(jnp.exp(x) - x), [300.0, -300], [0, 0]),
        (lambda x: jnp.sum(x - jnp.log(x)), [50.0, 1e-4], [1, 1]),
        (lambda x: jnp.sum(jnp.sqrt(1 + (x - 1) ** 2)), [1e4, -30], [1, 1]),
        (lambda x: (x[0] + x[1] - 2) ** 2, [0.0, 0], [1, 1]),
    ],
)
def test_newton_on_awkward_functions(fun, x0, expected):
    np.testing.assert_allclose(jl.minimize(fun, x0).x, expected, atol=1e-6)


@pytest.mark.parametrize("solver", [None, jl.LBFGS()], ids=repr)
def test_a_saddle_or_a_maximum_is_left(solver):
    for fun in lambda x: jnp.sum((x**2 - 1) ** 2), lambda x: (x[0] ** 2 - 1) ** 2 + (x[1] - 1) ** 2:
        assert_close(abs(jl.minimize(fun, np.zeros(2), solver=solver).x), np.ones(2), 1e-7)


def test_many_parameters_need_no_dense_hessian():
    weights = np.geomspace(1e-4, 1e4, 100_000)
    result = jl.minimize(lambda x: weights @ jnp.cosh(x - 1), np.zeros(len(weights)))
    assert_close(result.x, np.ones(len(weights)), 1e-7)


@pytest.mark.parametrize(
    ("fun", "statuses"),
    [
        (lambda x: jnp.sum(jnp.exp(-x)), ["NO_MINIMUM"]),
        (lambda x: 1 + jnp.sum(jnp.exp(-x)), ["NO_MINIMUM"]),
        (lambda x: jnp.sum(x), ["NO_MINIMUM", "MAX_ITER", "NON_FINITE", "STALLED"]),
        (lambda x: -jnp.sum(x**2), ["NO_MINIMUM", "MAX_ITER", "NON_FINITE", "STALLED"]),
        (lambda x: jnp.sum(jnp.log(x - 5)), ["NON_FINITE"]),
    ],
)
def test_failures_are_reported(fun, statuses):
    with pytest.warns(jl.ConvergenceWarning):
        result = jl.minimize(fun, np.ones(2))
    assert result.status.name in statuses
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x0": [np.nan, 1]}, ValueError, "x0 has NaN"),
        ({"x0": {}}, ValueError, "no numbers"),
        ({"args": 3}, TypeError, "tuple"),
        ({"penalty": 0.1}, TypeError, "jl.l1"),
        ({"fun": lambda x: x}, ValueError, "one number"),
        ({"penalty": jl.l1(1), "solver": jl.LBFGS()}, ValueError, "ProximalNewton"),
        ({"solver": jl.SampledNewton()}, ValueError, "leave solver out"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        jl.minimize(**{"fun": rosenbrock, "x0": [0.0, 0.0], **options})


@pytest.mark.parametrize(
    ("fun", "x0"), [(lambda x: -jnp.sum(x**4), [0.0, 0]), (lambda x: jnp.sum(x**3), [1.0, 1])]
)
def test_a_flat_point_that_is_no_minimum(fun, x0):
    with pytest.warns(jl.ConvergenceWarning):
        assert not jl.minimize(fun, x0).converged


def test_minima_of_zero_behind_a_flat_start_or_mixed_units():
    assert jl.minimize(lambda x: (jnp.prod(x) - 1) ** 2, np.zeros(3)).objective < 1e-15

    def brown(x):
        return (x[0] - 1e6) ** 2 + (x[1] - 2e-6) ** 2 + (x[0] * x[1] - 2) ** 2

    assert_close(jl.minimize(brown, np.ones(2)).x / [1e6, 2e-6], np.ones(2), 1e-6)
