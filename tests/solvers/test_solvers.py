"""Every solver, on the same problems."""

import io
import sys
import warnings

import numpy as np
import optax
import pytest

import jaxlin as jl
from jaxlin.core import progress
from tests.support import assert_close, data, logistic_error, parameters

SOLVERS = {
    "newton": jl.Newton(),
    "newton-cg": jl.Newton(hessian="cg"),
    "sampled": jl.SampledNewton(),
    "proximal-newton": jl.ProximalNewton(),
    "gradient": jl.GradientDescent(),
    "fixed": jl.GradientDescent(step_size=2e-3),
    "nesterov": jl.GradientDescent(accelerated=True),
    "fista": jl.ProximalGradient(),
    "lbfgs": jl.LBFGS(),
    "adam": jl.Optax(optax.adam(0.05)),
    "optax-lbfgs": jl.Optax(optax.lbfgs()),
}
every_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)


@every_solver
def test_converges_to_the_closed_forms(solver, either_loop):
    X, y = data()
    for lam in 0, 3:
        fit = jl.fit(jl.ridge(lam), X, y, solver=solver)
        assert fit.converged
        assert fit.solver is solver
        assert_close(fit, jl.closed_form.ridge(X, y, lam), 1e-7)


@every_solver
def test_logistic_with_history_warm_start_and_iteration_cap(solver):
    X, y = data("binary")
    options = {"solver": solver, "history": True}
    fit = jl.fit(jl.logistic01, X, y, **options)
    assert logistic_error(fit, X, y) < 1e-6
    objective, optimality, step = fit.history
    assert len(objective) == len(optimality) == len(step) == fit.n_iter + 1
    assert objective[0] == pytest.approx(len(y) * np.log(2))
    assert objective[-1] == pytest.approx(fit.objective, rel=1e-9)
    assert optimality[-1] == fit.optimality <= solver.default_tol < optimality[0]
    assert step[0] == 0 < step[1:].min()
    assert jl.fit(jl.logistic01, X, y, init=jl.fit(jl.logistic01, X, y), **options).n_iter <= 1
    with pytest.warns(jl.ConvergenceWarning, match="max_iter=1 "):
        capped = jl.fit(jl.logistic01, X, y, max_iter=1, **options)
    assert (capped.status, capped.converged, capped.n_iter) == (jl.Status.MAX_ITER, False, 1)


@every_solver
def test_is_right_or_says_it_is_not(solver):
    def fitted(X, y):
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = jl.fit(jl.logistic01, X, y, solver=solver, history=True, max_iter=3000)
        warned = [each for each in caught if each.category is jl.ConvergenceWarning]
        assert len(warned) == (0 if fit.converged else 1)
        assert np.isfinite(parameters(fit)).all()
        assert fit.status is not jl.Status.MAX_ITER or fit.n_iter == 3000
        return fit

    X, y = data("binary")
    for bad in (
        X * [1e-6, 1, 1e5, 1],
        X + 1e7,
        np.column_stack([X[:, :3], X[:, 0] + 1e-5 * X[:, 3]]),
    ):
        fit = fitted(bad, y)
        assert fit.converged or not solver.second_order
        assert fit.status is not jl.Status.NO_MINIMUM
        assert not fit.converged or logistic_error(fit, bad, y) < 1e-6
    partly = np.column_stack([X[:, :3], y * (np.arange(len(y)) < 10)])
    for separated in fitted(X, X[:, 0] > 0), fitted(partly, y):
        assert not separated.converged
        assert separated.status is jl.Status.NO_MINIMUM or not solver.second_order


def test_a_fixed_step_is_the_textbook_iteration():
    X, y = data()
    X = X * [1, 2, 3, 0.1] + 1
    Z, w = np.column_stack([X, np.ones(len(X))]), np.zeros(5)
    for _ in range(7):
        w -= 1e-4 * 2 * (Z @ w - y) @ Z
        w[:4] = np.sign(w[:4]) * np.maximum(abs(w[:4]) - 1e-4 * 30, 0)
    with pytest.warns(jl.ConvergenceWarning):
        fit = jl.fit(jl.lasso(30), X, y, solver=jl.ProximalGradient(1e-4, False), max_iter=7)
    assert_close(fit, w, 1e-12)


def test_too_large_a_step_is_reported_with_finite_coefficients():
    with pytest.warns(jl.ConvergenceWarning, match="smaller step"):
        fit = jl.fit(jl.squared_error, *data(), solver=jl.GradientDescent(1.0))
    assert fit.status is jl.Status.NON_FINITE
    assert np.isfinite(parameters(fit)).all()


def test_acceleration_and_preconditioning_help():
    X, y = data()
    X *= [1, 1, 1, 0.1]
    solvers = (
        jl.GradientDescent(),
        jl.GradientDescent(accelerated=True),
        jl.GradientDescent(precondition=True),
    )
    plain, accelerated, scaled = (jl.fit(jl.ridge(0), X, y, solver=s).n_iter for s in solvers)
    assert plain > 2 * accelerated
    assert plain > 10 * scaled


def test_newton_converges_quadratically():
    errors = jl.fit(
        jl.logistic01, *data("binary"), solver=jl.Newton(), history=True
    ).history.optimality
    assert len(errors) <= 6
    assert errors[-1] < errors[-2] ** 1.5


def test_newton_goes_matrix_free_with_many_parameters():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 300)), np.arange(120) % 20
    fit = jl.fit(jl.softmax + jl.l2(5, np.arange(300) > 0), X, y)
    slope = fit.predict_proba(X) - np.eye(20)[y]
    assert isinstance(fit.solver, jl.Newton)
    assert abs(X.T @ slope + 10 * fit.coef * (np.arange(300) > 0)[:, None]).max() < 1e-7


@pytest.mark.parametrize("solver", [s for s in SOLVERS.values() if not s.proximal], ids=repr)
def test_a_smooth_solver_names_one_that_takes_l1(solver):
    with pytest.raises(ValueError, match=r"jl\.Proximal"):
        jl.fit(jl.lasso(1), *data(), solver=solver)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: jl.Newton(hessian="sparse"), ValueError, "hessian"),
        (lambda: jl.GradientDescent(0), ValueError, "step_size"),
        (lambda: jl.LBFGS(0), ValueError, "memory"),
        (lambda: jl.Optax(optax.adam), TypeError, "optax.adam"),
        (lambda: jl.fit(jl.ridge(), *data(), solver="newton"), TypeError, "jl.Newton()"),
        (lambda: jl.fit(jl.ridge(), *data(), solver=optax.sgd(1)), TypeError, "jl.Optax"),
        (lambda: jl.fit(jl.ridge(), *data(), tol=-1), ValueError, "tol"),
        (lambda: jl.fit(jl.ridge(), *data(), max_iter=1.5), TypeError, "max_iter"),
        (
            lambda: jl.fit(jl.squared_error, np.eye(5, 10**6), range(5), solver=jl.Newton("dense")),
            ValueError,
            "limited to 10,000",
        ),
    ],
)
def test_bad_settings(make, error, message):
    with pytest.raises(error, match=message):
        make()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay", "wanted", "shown"),
    [
        (Terminal, 0, None, True),
        (Terminal, 1e9, None, False),
        (Terminal, 0, False, False),
        (io.StringIO, 0, None, False),
        (io.StringIO, 1e9, True, True),
    ],
)
def test_progress_bar(monkeypatch, stream, delay, wanted, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "DELAY", delay)
    jl.fit(jl.ridge(), *data(), solver=jl.GradientDescent(), progress=wanted)
    assert ("GradientDescent" in sys.stderr.getvalue()) == shown
