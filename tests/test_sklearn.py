import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator, check_supervised_y_2d

import jaxlin as jl
from jaxlin.sklearn import Classifier, Regressor
from tests.support import assert_close, data

X, Y = data()
BINARY, CLASSES = data("binary")[1], data("classes")[1]
WEIGHTS = np.random.default_rng(0).uniform(0, 2, 200)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [Regressor(), Classifier(jl.logistic01 + jl.l2(1))], ids=["ridge", "logistic"]
)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 50
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, BINARY])], ids=["one", "two"])
def test_a_regressor_is_ridge(y):
    ours, theirs = (each.fit(X, y, WEIGHTS) for each in (Regressor(strength=3), Ridge(3)))
    for name in "coef_", "intercept_":
        assert_close(getattr(ours, name), getattr(theirs, name))
    assert_close(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jl.logistic_pm1 + jl.l2(0.5), BINARY),
        (jl.softmax + jl.l2(1), BINARY),
        (jl.softmax_reference + jl.l2(0.5), BINARY),
        (None, CLASSES),
    ],
)
def test_a_classifier_is_logistic_regression(model, y):
    y = np.array(["z", "b", "m"])[y.astype(int)]
    ours, theirs = (
        each.fit(X, y, WEIGHTS)
        for each in (Classifier(model), LogisticRegression(solver="newton-cg", tol=1e-12))
    )
    assert np.array_equal(ours.classes_, theirs.classes_)
    for name in "coef_", "intercept_":
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-6)
    for name in "decision_function", "predict_log_proba":
        assert_close(getattr(ours, name)(X), getattr(theirs, name)(X), 1e-6)


def test_scores_rank_the_classes_as_the_loss_does():
    grades = pd.Series(pd.cut(Y, [-99, -1, 1, 99], labels=["low", "mid", "high"]))
    ordinal = Classifier(jl.ordinal).fit(X, grades)
    assert ordinal.classes_.tolist() == ["high", "low", "mid"]
    assert_close(ordinal.coef_[0], jl.fit(jl.ordinal, X, np.digitize(Y, [-1, 1])).coef)
    for scores in ordinal.decision_function(X), ordinal.predict_proba(X):
        assert np.array_equal(ordinal.classes_[scores.argmax(axis=1)], ordinal.predict(X))
    skewed = Classifier(jl.cloglog).fit(X, BINARY)
    assert np.array_equal(skewed.decision_function(X) > 0, skewed.predict(X))
    assert not hasattr(Classifier(jl.hinge), "predict_proba")


@jl.loss
def asymmetric(eta, y):
    return (eta - y) ** 2 * (1 + (y > eta))


def test_a_grid_search_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), Regressor(asymmetric + jl.l1()))
    search = GridSearchCV(
        pipeline, {"regressor__strength": [1e4, 1]}, cv=2, n_jobs=2, error_score="raise"
    ).fit(X, Y)
    assert search.best_params_ == {"regressor__strength": 1}
    assert_close(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Regressor(jl.logistic01), "Classifier"),
        (Classifier(asymmetric), "labels"),
        (Regressor(jl.huber(), strength=2), "has none"),
    ],
)
def test_a_model_of_the_wrong_kind(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, BINARY)


def test_a_regressor_of_one_target_flattens_a_column():
    estimator = Regressor(jl.poisson + jl.l2(1))
    check_supervised_y_2d("Regressor", estimator)
    with pytest.warns(UserWarning, match="column-vector"):
        assert estimator.fit(X, BINARY[:, None]).coef_.shape == (4,)


def test_a_missing_extra_says_how_to_install_it():
    code = "import sys; sys.modules['sklearn'] = None; import jaxlin.sklearn"
    assert (
        "pip install"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
