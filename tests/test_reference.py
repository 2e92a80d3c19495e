"""Real data with answers from NIST, R and a textbook. The data are not part of the project."""

import json
import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import logsumexp

import jaxlin as jl
from tests.support import assert_close, parameters, penalised

FOLDER = os.environ.get("JAXLIN_REFERENCE_DIR")
CASES = json.loads(Path(FOLDER, "cases.json").read_text()) if FOLDER else []

pytestmark = pytest.mark.skipif(not FOLDER, reason="JAXLIN_REFERENCE_DIR is not set")


def cases(wanted):
    return pytest.mark.parametrize(
        "case", [pytest.param(c, id=c["name"]) for c in CASES if wanted(c)]
    )


def load(case, key="data"):
    table = np.genfromtxt(Path(FOLDER, case[key]), delimiter=",", names=True, deletechars="")
    X = np.column_stack([table[name] for name in case["features"]])
    if "degree" in case:
        X = X ** np.arange(1, case["degree"] + 1)
    options = {name: table[case[name]] for name in ("weights", "offset") if name in case}
    return X, table[case["target"]], options


def fitted(case):
    X, y, options = load(case)
    reference_last = case.get("loss_params", {}).get("form") == "reference_last"
    loss = jl.softmax_reference if reference_last else getattr(jl, case["loss"])
    loss = loss(case["loss_params"]["tau"]) if loss is jl.quantile else loss
    model = penalised(loss, case.get("l1"), case.get("l2"))
    return jl.fit(model, X, y, intercept=case["intercept"], **options)


def assert_predictions(case, fit):
    expect = case["expect"]
    for name, key in ("train_errors", "data"), ("test_errors", "test_data"):
        if name in expect:
            X, y, _ = load(case, key)
            assert (fit.predict(X) != y).sum() == expect[name]
    if "test_mse" in expect:
        X, y, _ = load(case, "test_data")
        assert np.mean((fit.predict(X) - y) ** 2) == pytest.approx(expect["test_mse"], rel=1e-6)


def expected(case):
    return np.append(case["expect"]["coef"], case["expect"]["intercept"])


@cases(lambda c: c["loss"] not in ("lda", "cox") and "min_digits" not in c)
def test_agrees_with_r(case):
    fit = fitted(case)
    assert fit.converged
    np.testing.assert_allclose(parameters(fit), expected(case), rtol=1e-6, atol=1e-9)
    assert fit.objective == pytest.approx(case["expect"]["objective"], rel=1e-9)
    if "n_nonzero" in case["expect"]:
        assert np.count_nonzero(fit.coef) == case["expect"]["n_nonzero"]
    for name, value in fit.params.items():
        np.testing.assert_allclose(value, case["expect"][name], rtol=1e-6)
    assert_predictions(case, fit)


@cases(lambda c: c["loss"] == "cox")
def test_cox_through_minimize(case):
    X, time, _ = load(case)
    event = load(case | {"target": case["loss_params"]["event"]})[1]

    def cox(coef):
        eta = X @ coef
        at_risk = jnp.where(time[None] >= time[:, None], eta[None], -jnp.inf)
        return event @ (logsumexp(at_risk, axis=1) - eta)

    result = jl.minimize(cox, np.zeros(X.shape[1]))
    np.testing.assert_allclose(result.x, case["expect"]["coef"], rtol=1e-6)
    assert result.objective == pytest.approx(case["expect"]["objective"], rel=1e-9)


@pytest.mark.parametrize("name", sorted({case["path"] for case in CASES if "path" in case}))
def test_a_path_agrees_with_glmnet(name):
    group = [case for case in CASES if case.get("path") == name]
    first, (X, y, options) = group[0], load(group[0])
    model = penalised(getattr(jl, first["loss"]), 1.0, first.get("l2", 0) / first["l1"])
    path = jl.path(model, X, y, [case["l1"] for case in group], **options)
    for case, fit in zip(group, path, strict=True):
        np.testing.assert_allclose(parameters(fit), expected(case), rtol=1e-6, atol=1e-8)
        assert fit.objective == pytest.approx(case["expect"]["objective"], rel=1e-9)
        assert np.array_equal(fit.coef == 0, np.array(case["expect"]["coef"]) == 0)


@cases(lambda c: "glmnet" in c)
def test_the_conversion_of_strengths_from_glmnet(case):
    (X, y, _), lam, alpha = load(case), case["glmnet"]["lambda"], case["glmnet"]["alpha"]
    l1, l2 = len(y) * lam * alpha, len(y) * lam * (1 - alpha) / 2
    if case["loss"] == "squared_error":
        l1, l2 = 2 * l1, 2 * l2 / y.std()
    fit = jl.fit(penalised(getattr(jl, case["loss"]), l1, l2), X, y)
    assert_close(fit, expected(case), 1e-6)


@cases(lambda c: "min_digits" in c)
def test_reaches_nist_digits(case):
    fit = fitted(case)
    assert fit.converged
    np.testing.assert_allclose(parameters(fit), expected(case), rtol=10.0 ** -case["min_digits"])


@cases(lambda c: c["loss"] == "squared_error" and not c.get("l1"))
def test_closed_form_regression(case):
    X, y, options = load(case)
    fit = jl.closed_form.ridge(X, y, case.get("l2", 0), intercept=case["intercept"], **options)
    assert_close(fit, expected(case), 1e-5 if "min_digits" in case else 1e-10)


@cases(lambda c: c["loss"] == "lda")
def test_closed_form_lda(case):
    X, y, _ = load(case)
    fit = jl.closed_form.lda(X, y)
    assert_close(fit, expected(case), 1e-8)
    assert_close(fit.priors, case["expect"]["prior"])
    assert_close(fit.means, case["expect"]["means"])
    assert_close(fit.predict_proba(X[:250]), case["expect"]["posterior"], 1e-8)
    assert_predictions(case, fit)


@cases(lambda c: "se" in c["expect"] and c["loss"] != "cox")
def test_standard_errors(case):
    (X, y, options), expect = load(case), case["expect"]
    loss = jl.softmax_reference if case["loss"] == "softmax" else getattr(jl, case["loss"])
    if loss is jl.negative_binomial:
        loss = jl.loss(
            lambda eta, y: jl.negative_binomial(eta, y, case["loss_params"]), likelihood=True
        )
    kinds = {"se": {}, "se_hc0": {"cov": "hc0"}, "se_hc3": {"cov": "hc3"}}
    if "cluster" in case:
        kinds["se_cluster_adj"] = {"cluster": load(case | {"target": case["cluster"]})[1]}
    for key in kinds.keys() & expect.keys():
        se = jl.infer(loss, X, y, intercept=case["intercept"], **options, **kinds[key]).se
        wanted = expect[key] + expect.get("se_thresholds", [])
        atol = 0 if np.any(wanted) else 1e-8  # Wampler's first two sets are exact
        np.testing.assert_allclose(se, wanted, 1e-4 if "filip" in case["name"] else 1e-5, atol)
