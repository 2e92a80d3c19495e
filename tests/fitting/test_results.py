import gc
import weakref

import numpy as np
import pytest

import jaxlin as jl
from tests.support import assert_close, data


@pytest.mark.parametrize(
    "model", [jl.squared_error, jl.ridge(2), jl.lasso(30), jl.huber(1)], ids=repr
)
def test_several_targets_equal_separate_fits(model, either_loop):
    X, y = data()
    Y = np.column_stack([y, 1e-6 * y**2, 1e4 + X[:, 0] * y, 0 * y])
    options = {"weights": 1.0 + np.arange(200) % 3}
    offset = np.outer(X[:, 1] ** 2, [1, 0, -1, 0])
    fit = jl.fit(model, X, Y, offset=offset, **options)
    alone = [jl.fit(model, X, Y[:, k], offset=offset[:, k], **options) for k in range(4)]
    for k, one in enumerate(alone):
        assert_close(fit.coef[:, k], one.coef, 1e-6)
        assert_close(fit.predict(X, offset=offset)[:, k], one.predict(X, offset=offset[:, k]), 1e-6)
    assert fit.objective == pytest.approx(sum(one.objective for one in alone), rel=1e-9)
    assert jl.fit(model, X, Y, offset=offset, init=fit, **options).n_iter <= 1


def test_the_forms_of_a_warm_start():
    X, y = data("binary")
    fit = jl.fit(jl.logistic01, X, y)
    assert jl.fit(jl.logistic01, X, y, init=(list(fit.coef), fit.intercept)).n_iter == 0
    assert_close(jl.fit(jl.logistic01, X, y, init=fit.coef), fit)
    with pytest.raises(ValueError, match=r"shape \(3,\).*\(4,\)"):
        jl.fit(jl.logistic01, X, y, init=np.zeros(3))


@pytest.mark.parametrize("rows", [0, 1, 65, 20_000])
def test_predictions_for_any_number_of_rows(rows):
    fit = jl.fit(jl.softmax, *data("classes"))
    X = np.random.default_rng(0).normal(size=(rows, 4))
    np.testing.assert_array_equal(fit.predict(X), (X @ fit.coef + fit.intercept).argmax(axis=1))
    assert fit.predict_proba(X).shape == (rows, 3)


def test_bad_data_for_prediction():
    X, y = data()
    fit = jl.fit(jl.ridge(1), X, y)
    with pytest.raises(ValueError, match="X has 3 columns but the fit has 4"):
        fit.predict(X[:, :3])
    X[2, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2, column 3"):
        fit.predict(X)


def test_a_fit_prints_as_a_table():
    fit = jl.fit(jl.squared_error, [[0], [1], [2], [3]], [1, 3, 5, 7])
    lines = repr(fit).splitlines()
    assert lines[:2] == ["Fit of squared_error", "  CONVERGED after 1 iteration of Newton"]
    assert [line.split() for line in lines[3:]] == [["coef"], ["intercept", "1"], ["x0", "2"]]
    wide = repr(jl.fit(jl.lasso(20), *data(n=30, p=60)))
    assert len(wide.splitlines()) < 30
    assert wide.endswith("of them zero")


def test_a_fit_keeps_no_training_data(either_loop):
    X, y = data("binary")
    fit, references = jl.fit(jl.logistic01, X, y), [weakref.ref(X), weakref.ref(y)]
    del X, y
    gc.collect()
    assert fit.converged
    assert [reference() for reference in references] == [None, None]
