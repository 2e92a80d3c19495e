"""Saved and pickled results come back whole."""

import datetime
import json
import os
import pickle
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from jaxlin.results.contents import LOSSES
from jaxlin.results.values import decoded, encoded
from tests.support import assert_close, data

X, Y = data()
BINARY, CLASSES, COUNTS = (data(kind)[1] for kind in ("binary", "classes", "counts"))
FRAME = pd.DataFrame({"a": X[:, 0], 7: X[:, 1], "band": pd.cut(X[:, 2], [-9, 0, 1, 9])})
SETTING = {"weight": 3.0}


@jl.loss(labels=(0, 1))
def skewed(eta, y):
    return jnp.where(y == 1, SETTING["weight"], 1.0) * (eta - 2 * y + 1) ** 2


@jl.penalty
def quartic(w):
    return (w**4).sum()


FITS = {
    "frame": lambda: jl.fit(
        jl.softmax + jl.group_l1(2, [[0], [2, 3]]),
        FRAME,
        np.array(["x", "é", "z"])[CLASSES],
        history=True,
    ),
    "thresholds": lambda: jl.fit(jl.ordinal, X, pd.Series(pd.cut(Y, [-99, -1, 1, 99]))),
    "starts": lambda: jl.fit(
        jl.student_t(3) + jl.bounds(-9) + jl.tikhonov(np.eye(4)), X, Y, starts=2
    ),
    "targets": lambda: jl.fit(
        jl.poisson + jl.l2(1, [1, 0, 2, 3]), X, np.column_stack([COUNTS, BINARY])
    ),
    "optax": lambda: jl.fit(jl.logistic01, X, BINARY > 0, solver=jl.Optax(optax.sgd(0.01))),
}


def assert_same(found, fit):
    columns = X if fit.schema is None else FRAME
    assert repr(found) == repr(fit) and found.status is fit.status
    assert (found.schema, found.rank, found.hits) == (fit.schema, fit.rank, fit.hits)
    assert np.array_equal(found.predict(columns), fit.predict(columns))
    assert found.predict(columns).dtype == fit.predict(columns).dtype
    parts = ((f.coef, f.intercept, f.objective, f.params, f.history, f.model) for f in (found, fit))
    assert all(np.array_equal(*pair) for pair in zip(*map(jax.tree.leaves, parts), strict=True))
    for pair in zip(found.minima, fit.minima, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("name", FITS)
def test_a_built_in_model_comes_back_by_itself(name, tmp_path):
    fit = FITS[name]()
    fit.save(tmp_path / "fit")
    assert os.listdir(tmp_path) == ["fit"]
    assert_same(jl.load(tmp_path / "fit"), fit)
    assert_same(pickle.loads(pickle.dumps(fit)), fit)


def test_every_built_in_loss_pickles():
    assert len(LOSSES) == 15
    for loss in LOSSES.values():
        assert pickle.loads(pickle.dumps(loss + jl.l1(2))).loss.function is loss.function


def test_a_custom_model_is_passed_in_and_checked(tmp_path, monkeypatch):
    fit, path = jl.fit(skewed + 2 * quartic, X, BINARY), tmp_path / "fit"
    fit.save(path)
    assert_same(jl.load(path, skewed + quartic), fit)
    for model, message in [
        (None, "loss of your own, skewed"),
        (skewed, "penalty of your own"),
        (jl.logistic01 + quartic, "does not compute"),
        (jl.ordinal + quartic, "does not compute"),
    ]:
        with pytest.raises(ValueError, match=message):
            jl.load(path, model)
    monkeypatch.setitem(SETTING, "weight", 30.0)
    with pytest.raises(ValueError, match="does not compute"):
        jl.load(path, skewed + quartic)
    assert_same(pickle.loads(pickle.dumps(fit)), fit)


def test_a_fit_from_a_trace(tmp_path):
    fit = jax.jit(lambda lam, y: jl.fit(jl.logistic01 + jl.l2(lam), X, y))(2.0, BINARY + 1)
    fit.save(tmp_path / "fit")
    for found in jl.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        assert_close(found.predict_proba(X), fit.predict_proba(X), 1e-6)
        assert found.classes.tolist() == [1, 2]


def test_other_results_pickle():
    for result in (
        jl.cross_validate(jl.lasso(), X, Y, n_lambdas=3),
        jl.infer(jl.logistic01, X, BINARY),
        jl.bootstrap(jl.logistic01, X, BINARY, 3),
        jl.minimize(lambda x: (x - 1) ** 2, 0.0),
    ):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


SCALARS = st.integers() | st.text() | st.floats(allow_nan=False) | st.booleans() | st.binary()


@given(SCALARS | st.tuples(SCALARS, st.dates()) | st.datetimes(timezones=st.just(datetime.UTC)))
def test_a_label_keeps_its_value_and_type(value):
    back = decoded(json.loads(json.dumps(encoded(value))))
    assert back == value and type(back) is type(value)


def test_the_sample_of_version_1():
    """It is an ordinal fit to a frame. The values here are read from its arrays with NumPy."""
    path = Path(__file__).with_name("version1.fit")
    fit, arrays = jl.load(path), np.load(path)
    assert repr(jl.load(path, jl.ordinal)) == repr(fit)
    (saved,) = json.loads(arrays["fit.json"])["results"]
    coef, moves = (arrays[saved[name]["array"]] for name in ("coef", "moves"))
    thresholds = np.cumsum([np.log(0.5) + moves[0], np.log(4) * np.exp(moves[1])])
    assert repr(fit.model) == "ordinal + l2(0.5) + l1(...)" and fit.converged
    assert fit.feature_names == ["size", "town[Oslo]", "town[Riga]"]
    assert fit.classes.tolist() == ["low", "mid", "high"]
    assert_close(fit.params["thresholds"], thresholds)
    below = 1 / (1 + np.exp(2 * coef[0] + coef[2] - thresholds))
    chances = fit.predict_proba(pd.DataFrame({"town": ["Riga"], "size": [2]}))
    assert_close(chances[0], np.diff([0, *below, 1]))


@pytest.fixture
def saved(tmp_path):
    jl.fit(jl.ridge(), X, Y).save(tmp_path / "fit")
    return tmp_path / "fit"


@given(st.floats(0, 0.999), st.booleans())
def test_a_damaged_file_is_an_error_or_the_same_fit(saved, place, cut):
    whole, other = saved.read_bytes(), saved.with_name("other")
    k = int(place * len(whole))
    other.write_bytes(whole[:k] if cut else whole[:k] + bytes([whole[k] ^ 4]) + whole[k + 1 :])
    try:
        found = jl.load(other)
    except ValueError as error:
        assert "truncated or damaged" in str(error)
    else:
        assert not cut
        assert_same(found, jl.load(saved))


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(name, content))
    return path


def test_a_newer_file_says_to_upgrade(saved):
    with pytest.raises(ValueError, match=r"version 3.*upgrade"):
        jl.load(rewritten(saved, lambda _, text: text.replace(b'"version": 2', b'"version": 3')))


def test_a_pickle_inside_is_refused(saved):
    with pytest.raises(ValueError, match="pickle"):
        jl.load(rewritten(saved, lambda name, text: pickle.dumps(1) if name == "1.npy" else text))


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full(*_):
        raise OSError("disk full")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="disk full"):
        jl.fit(jl.ridge(9), X, Y).save(saved)
    assert saved.read_bytes() == before and os.listdir(saved.parent) == ["fit"]


def test_bins_that_span_a_change_of_clocks(tmp_path):
    frame = pd.DataFrame({"when": pd.cut(pd.date_range("2020", periods=200, tz="US/Eastern"), 3)})
    (fit := jl.fit(jl.ridge(), frame, Y)).save(tmp_path / "fit")
    assert np.array_equal(jl.load(tmp_path / "fit").predict(frame), fit.predict(frame))


def test_a_loss_that_differs_only_far_out_is_not_taken(tmp_path):
    jl.fit(jl.huber(50), X, Y).save(tmp_path / "fit")
    for other in jl.huber(500), lambda eta, y: jl.huber(500)(eta, y):
        with pytest.raises(ValueError, match="settings"):
            jl.load(tmp_path / "fit", other)


def test_version_1_predicts_with_no_offset_and_by_least_loss(tmp_path):
    """The sample had an offset, and a weight of 5 on its second class."""
    loss = jl.loss(lambda eta, y: (3 + 2 * y) * jnp.exp(-y * eta), labels=(-1, 1))
    fit = jl.load(Path(__file__).with_name("version1_weighted.fit"), loss)
    fit.save(tmp_path / "again")
    expected = X @ fit.coef + fit.intercept > np.log(5) / 2
    assert (fit.predict(X) == expected).all()
    assert (jl.load(tmp_path / "again", loss).predict(X) == expected).all()


def test_the_sample_of_version_2():
    """It is a Poisson fit with an offset. The values here are read from its arrays with NumPy."""
    path = Path(__file__).with_name("version2.fit")
    fit, arrays = jl.load(path), np.load(path)
    (saved,) = json.loads(arrays["fit.json"])["results"]
    rate = np.exp(X @ arrays[saved["coef"]["array"]] + fit.intercept)
    assert_close(fit.predict(X, offset=np.log(2)), 2 * rate)
    with pytest.raises(ValueError, match="offset=0"):
        fit.predict(X)
