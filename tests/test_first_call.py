"""What a first call has to wait for: compilations and imports."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import zeta
from scipy.sparse import csr_array
from scipy.special import polygamma

import jaxlin as jl
from jaxlin.core.compiled import compiling_afresh
from jaxlin.sklearn import Classifier, Regressor
from tests.support import data

X, REAL = data()
BINARY, CLASSES = data("binary")[1], data("classes")[1]
COUNTS = np.random.default_rng(0).negative_binomial(2, 0.3, len(X))

LOSSES = {
    "squares": (jl.squared_error, REAL),
    "logistic": (jl.logistic01, BINARY),
    "softmax": (jl.softmax, CLASSES),
    "probit": (jl.probit, BINARY),
    "own": (jl.loss(lambda eta, y: jnp.log(jnp.cosh(eta - y))), REAL),
    "not convex": (jl.loss(lambda eta, y: jnp.log1p((eta - y) ** 2 / 9)), REAL),
    "kinks": (jl.quantile(0.3), REAL),
    "scale": (jl.student_t(), REAL),
    "dispersion": (jl.negative_binomial, COUNTS),
    "thresholds": (jl.ordinal, CLASSES),
}
PENALTIES = {
    "l1 and l2": jl.l1() + jl.l2(),
    "groups": jl.group_l1(1, [0, 0, 1, 1]),
    "bounds": jl.l2() + jl.bounds(-0.1, 5),
    "tikhonov": jl.tikhonov(np.eye(4) + 1),
}


def every_call(model, X, y):
    fit = jl.fit(model, X, y)
    fit.predict(X)
    if fit.classes is not None:
        fit.predict_proba(X)
    jl.cross_validate(model, X, y, n_lambdas=4, folds=2)
    jl.bootstrap(model, X, y, 3)


@pytest.mark.parametrize("name", LOSSES)
def test_no_loss_is_compiled(name, compilations):
    loss, y = LOSSES[name]
    with compiling_afresh():
        every_call(loss + jl.l1(), X, y)
        jl.check(loss, X, y)
        if name != "kinks":
            jl.infer(loss, X, y, "hc3").interval()
            jl.cross_validate(loss + jl.l2(), X, y, n_lambdas=2, folds="alo")
    assert not compilations


@pytest.mark.parametrize("name", PENALTIES)
def test_no_penalty_is_compiled(name, compilations):
    with compiling_afresh():
        every_call(jl.logistic01 + PENALTIES[name], X, BINARY)
    assert not compilations


@pytest.mark.parametrize("form", [pd.DataFrame, csr_array, np.float32])
def test_no_form_of_x_is_compiled(form, compilations):
    with compiling_afresh():
        every_call(jl.l1_logistic(), form(X), BINARY)
        Classifier().fit(form(X), CLASSES).predict_proba(form(X))
        Regressor().fit(form(X), REAL).predict(form(X))
    assert not compilations


def test_middling_data_are_not_compiled(compilations):
    X, y = data("binary", 100_000, 40)
    with compiling_afresh():
        fit = jl.fit(jl.logistic01, X, y, weights=1 + y, offset=y / 9, standardize=True)
        fit.predict_proba(X, offset=0)
        jl.path(jl.l1_logistic(), X, y, n_lambdas=3)
        jl.bootstrap(jl.logistic01, X, y, 2)
    assert not compilations


@pytest.mark.parametrize(
    ("options", "rows", "most"),
    [
        ({"jit": True}, 200, 1),
        ({"solver": jl.Newton()}, 200, 1),
        ({"solver": jl.LBFGS(), "jit": False}, 200, 0),
        ({"jit": True}, 100_000, 3),
    ],
    ids=str,
)
def test_what_is_asked_for_is_compiled(options, rows, most, compilations):
    with compiling_afresh():
        jl.fit(jl.logistic01, *data("binary", rows, 40), **options)
    assert len(compilations) <= most and bool(compilations) == bool(most)


COMMON_CALLS = """
import sys, numpy as np, jaxlin as jl
X = np.random.default_rng(0).normal(size=(99, 5))
y = np.arange(99) % 2
jl.fit(jl.ridge(), X.T, y[:5]), jl.path(jl.l1_logistic(), X, y), jl.bootstrap(jl.poisson, X, y, 9)
jl.fit(jl.quantile(), X, X[:, 0] ** 2), jl.cross_validate(jl.lasso(), X, y)
heavy = {"sklearn", "matplotlib", "pandas", "narwhals", "optax", "tqdm", "scipy"}
print(set(sys.modules) & heavy)
"""


def test_common_calls_import_no_heavy_library():
    assert subprocess.check_output([sys.executable, "-c", COMMON_CALLS], text=True) == "set()\n"


@pytest.mark.parametrize("rows", [0, 1, 200])
def test_a_mean_that_numpy_lacks_is_compiled(rows):
    fit = jl.fit(jl.loss(jl.squared_error, mean=lambda eta: zeta(2.0, 1 + eta**2)), X, REAL)
    expected = polygamma(1, 1 + fit.decision_function(X[:rows]) ** 2)
    np.testing.assert_allclose(fit.predict(X[:rows]), expected, rtol=1e-10, strict=True)
