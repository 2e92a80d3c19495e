"""fit and minimize under jit and vmap, against ordinary calls."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxlin as jl
from tests.support import assert_close, data, parameters

X, Y = data()
UNITS = X * [1, 100, 0.01, 1] + [0, 1000, 0, 3]
BINARY, CLASSES, COUNTS = (data(kind)[1] for kind in ("binary", "classes", "counts"))
DISPERSED = np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(1 + X[:, 0] / 2)))

pytestmark = pytest.mark.filterwarnings("error:Explicitly requested dtype:UserWarning")


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def tol(request):
    with jax.enable_x64(request.param):
        yield 1e-7 if request.param else 3e-4


MODELS = {
    "logistic": (jl.logistic01, BINARY, {}),
    "lasso": (jl.lasso(60), Y, {"standardize": True}),
    "softmax": (jl.softmax + jl.l2(0.1), CLASSES, {"n_classes": 3}),
    "theta": (jl.negative_binomial, DISPERSED, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_jitted_fit_is_the_ordinary_one(name, tol):
    model, y, options = MODELS[name]
    expected = jl.fit(model, UNITS, y, **options)
    fit = jax.jit(lambda X, y: jl.fit(model, X, y, **options))(UNITS, y)
    assert fit.status is jl.Status.CONVERGED
    assert fit.coef.dtype == jnp.zeros(1).dtype
    assert_close(fit, expected, tol)
    assert np.array_equal(fit.coef == 0, expected.coef == 0)
    assert float(fit.objective) == pytest.approx(expected.objective, rel=tol)
    assert fit.params == pytest.approx(expected.params, rel=tol)
    assert_close(1.0 * fit.predict(UNITS), 1.0 * expected.predict(UNITS), tol)
    assert "CONVERGED" in repr(fit)


OTHERS = {
    "thresholds": (jl.ordinal, np.digitize(Y, [-1, 0, 1]), {"n_classes": 4}),
    "robust": (jl.student_t(3), 1000 + 50 * Y, {}),
    "targets": (jl.ridge(3), np.column_stack([Y, COUNTS]), {"offset": Y / 2}),
    "offset": (jl.poisson + jl.bounds(-0.05, 0.1), COUNTS, {"offset": 60.0}),
    "undefined at zero": (lambda eta, y: y * eta - jnp.log(eta), 1 + COUNTS / 20, {}),
    "FISTA": (jl.l1_logistic(9), BINARY, {"solver": jl.ProximalGradient()}),
    "optax": (jl.huber(), Y, {"solver": jl.Optax(optax.adam(0.1)), "intercept": False}),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_and_options_in_float32(name):
    model, y, options = OTHERS[name]
    expected = jl.fit(model, X, y, **options)
    fit = jax.jit(lambda y: jl.fit(model, X, y, **options))(y)
    assert fit.converged
    assert_close(fit, expected, 1e-3)
    for key, value in expected.params.items():
        assert_close(fit.params[key], value, 1e-3)


def test_each_member_of_a_batch_has_its_own_labels_and_status(tol):
    broken = np.where(np.arange(len(X)) == 7, 0.5, BINARY)
    quasi = np.where(X[:, 3] > 1, 1, BINARY)
    columns = np.column_stack([X[:, :3], X[:, 3] > 1])
    ys = np.array([BINARY, 2 * BINARY - 1, BINARY + 1, X[:, 0] > 0, quasi, broken])
    fits = jax.vmap(lambda y: jl.fit(jl.logistic01, columns, y))(ys)
    assert [jl.Status(code).name for code in fits.status.tolist()] == [
        *["CONVERGED"] * 3,
        *["NO_MINIMUM"] * 2,
        "NON_FINITE",
    ]
    expected = jl.fit(jl.logistic01, columns, BINARY)
    for k, (low, high) in enumerate([(0, 1), (-1, 1), (1, 2)]):
        fit = jax.tree.map(lambda a, k=k: a[k], fits)
        assert_close(fit, expected, tol)
        assert np.array_equal(fit.predict(columns), np.where(expected.predict(columns), high, low))
    assert np.isnan(fits.coef[-1]).all()
    with pytest.raises(ValueError, match="batch of fits"):
        fits.predict(columns)


def test_bad_traced_values_give_nan_and_rows_of_weight_zero_are_ignored():
    fit = jax.jit(lambda X, y, w, lam: jl.fit(jl.poisson + jl.l2(lam), X, y, weights=w))
    first, ones = np.arange(len(X)) == 0, np.ones(len(X))
    holed = np.where(first[:, None], np.nan, X)
    for arguments in [
        (holed, COUNTS, ones, 1.0),
        (X, np.where(first, -1, COUNTS), ones, 1.0),
        (X, COUNTS, 1.0 - 2 * first, 1.0),
        (X, COUNTS, 0 * ones, 1.0),
        (X, COUNTS, ones, -1.0),
    ]:
        assert fit(*arguments).status is jl.Status.NON_FINITE
        assert np.isnan(parameters(fit(*arguments))).all()
    ignoring = fit(holed, np.where(first, np.nan, COUNTS), 1.0 - first, 1.0)
    assert_close(ignoring, jl.fit(jl.poisson + jl.l2(1), X[1:], COUNTS[1:]), 1e-5)


def test_a_concrete_fit_inside_jit_is_an_ordinary_one():
    def shifted(z):
        fit = jl.fit(jl.quantile(0.3), X, Y)
        return fit.predict(z) + jl.minimize(lambda x: (x - 2) ** 2, 0.0).x

    assert_close(jax.jit(shifted)(X), jl.fit(jl.quantile(0.3), X, Y).predict(X) + 2, 1e-6)


def test_an_ordinary_result_is_a_pytree_that_predicts_under_jit():
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0, "p", "q")})
    loss = jl.loss(lambda eta, y: jnp.logaddexp(0, 2.0 * eta) - 2 * y * eta, labels=(0, 1))
    fit = jl.fit(loss + jl.group_l1(1, [0, 1]), frame, np.where(BINARY, "yes", "no"))
    coded = np.column_stack([X[:, 0], X[:, 1] <= 0])
    chances = jax.jit(lambda fit, X: fit.predict_proba(X))(fit, coded)
    assert_close(chances, fit.predict_proba(frame), 1e-5)
    assert np.array_equal(jax.jit(lambda fit: fit)(fit).predict(frame), fit.predict(frame))
    with pytest.raises(TypeError, match="not numbers"):
        jax.jit(fit.predict)(coded)


def test_minimize_escapes_a_saddle_for_each_start(tol):
    def wells(x):
        return (x["a"] ** 2 - 1) ** 2 + (x["b"] - 3) ** 2

    found = jax.vmap(lambda a: jl.minimize(wells, {"a": a, "b": 0.0}))(jnp.array([-2.0, 0.0, 0.7]))
    assert found.converged.all()
    assert_close(abs(found.x["a"]), np.ones(3), tol)
    assert found.x["a"][0] < 0 < found.x["a"][2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: jl.fit(jl.quantile(0.5), X, y), "kinks"),
        (lambda y: jl.fit(lambda eta, t: abs(eta - t) * y[0], X, Y), "kinks"),
        (lambda y: jl.fit(jl.softmax, X, y), "n_classes"),
        (lambda y: jl.fit(jl.ridge(), X, y, history=True), "history"),
        (lambda y: jl.fit(jl.ridge(), X, y, starts=3), "starts"),
        (lambda y: jl.fit(jl.ridge(), X, y, solver=jl.SampledNewton()), "SampledNewton"),
        (lambda y: jl.fit(jl.ridge(), X, y[1:]), "199 rows"),
        (lambda y: jl.fit(jl.ridge(), X, Y, tol=y[0]), "tol is traced"),
        (lambda y: jl.path(jl.lasso(), X, y), "y is traced"),
        (lambda y: jl.path(jl.lasso(y[0]), X, Y), "is traced"),
        (lambda y: jl.cross_validate(jl.lasso(), X, Y, y[:3]), "lambdas is traced"),
    ],
)
def test_what_cannot_be_traced_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.jit(call)(Y)


@pytest.mark.parametrize("model", [jl.squared_error, jl.lasso(0)], ids=["whitened", "as they are"])
def test_float32_is_right_on_correlated_columns_or_says_so(model):
    fit, statuses = jax.jit(lambda X: jl.fit(model, X, Y)), []
    for apart in 1e-1, 1e-2, 1e-3, 1e-5, 3e-6:
        columns = np.float32(X[:, :1] + apart * X)
        statuses.append(bool(fit(columns).converged))
        if statuses[-1]:
            assert_close(fit(columns), jl.fit(model, columns, Y), 2e-3)
    assert all(statuses[: 3 if model is jl.squared_error else 2])


def test_dependent_and_constant_columns_get_the_least_norm(tol):
    columns = np.column_stack([X[:, 0], X[:, 1], X[:, 0], np.ones(len(X))])
    fit = jax.jit(lambda X: jl.fit(jl.squared_error, X, Y))(columns)
    assert fit.converged
    assert_close(fit, jl.closed_form.ols(columns, Y), tol)


def test_large_labels_stay_distinct():
    labels = 20_000_001 + 2 * BINARY.astype(int)
    fit = jax.jit(lambda y: jl.fit(jl.logistic01, X, y))(labels)
    assert np.array_equal(fit.predict(X), jl.fit(jl.logistic01, X, labels).predict(X))


def test_minimize_with_a_flat_direction(tol):
    def softmax(W, X):
        return jax.vmap(jl.softmax)(X @ W, CLASSES).sum()

    found = jax.jit(lambda X: jl.minimize(softmax, np.zeros((4, 3)), args=(X,)))(X)
    assert found.converged
    assert float(found.objective) == pytest.approx(
        jl.fit(jl.softmax, X, CLASSES, intercept=False).objective, rel=tol
    )


def test_no_batch_of_matrices_reaches_lapack():
    """Two such calls at once can deadlock jaxlib's threads."""
    slopes = jax.vmap(jax.grad(lambda y: jl.fit(jl.ridge(), X, y, weights=y**2).coef[0]))
    text = jax.jit(slopes).lower(np.ones((3, 200))).as_text()
    calls = [line for line in text.splitlines() if "custom_call @lapack" in line]
    assert len(calls) >= 3 and not any("tensor<3x" in line for line in calls)


def test_traced_indices_out_of_range_are_not_clamped():
    loss = jl.loss(lambda eta, y: jl.softmax(eta, y), outputs=3)
    fits = jax.vmap(lambda y: jl.fit(loss, X, y))(np.array([CLASSES, CLASSES + 1]))
    assert fits.status.tolist() == [jl.Status.CONVERGED, jl.Status.NON_FINITE]


def test_a_wide_fit_and_its_derivative_are_those_of_the_pseudoinverse():
    wide, y = X[:3] * [1, 10, 0.1, 3], X[3, :3]
    with jax.enable_x64(True):
        found, expected = (
            jax.jvp(solve, (wide,), (X[4:7],))
            for solve in (
                lambda A: jl.fit(jl.squared_error, A, y, intercept=False).coef,
                lambda A: jnp.linalg.pinv(A) @ y,
            )
        )
        assert_close(np.array(found), np.array(expected), 1e-8)


@pytest.mark.parametrize("standardize", [False, True])
def test_concrete_data_are_centred_and_scaled_before_they_meet_float32(standardize):
    columns, y = X * [60, 1e-20, 1e20, 1] + [1.7e9, 0, 0, 0], data()[1]

    def fitted(lam):
        fit = jl.fit(jl.ridge(lam), columns, y, standardize=standardize)
        far = jl.fit(jl.ridge(lam), columns, y + 1e9, standardize=standardize)
        return fit.coef * columns.std(axis=0), far.coef * columns.std(axis=0), fit.predict(columns)

    for found, expected in zip(jax.jit(fitted)(1.0), fitted(1.0), strict=True):
        assert_close(found, expected, 1e-4)


def test_a_concrete_offset_is_taken_from_y_before_float32():
    offset = 1.7e9 + 3e8 * np.random.default_rng(0).random(len(Y))
    fit = jax.jit(lambda lam: jl.fit(jl.ridge(lam), X, Y + offset, offset=offset))(1.0)
    assert_close(fit, jl.closed_form.ridge(X, Y, 1.0), 1e-4)
