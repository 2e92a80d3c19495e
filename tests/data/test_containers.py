"""What a container declares is kept, and what is in doubt is named."""

import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

import jaxlin as jl
from jaxlin.sklearn import Classifier, Regressor
from tests.support import assert_close, data

X, Y = data()
GRADES, GRADE = ["low", "medium", "high"], np.digitize(Y, [-0.5, 1])
TOWN = np.array(["Bern", "Oslo", "Riga"])[np.arange(200) % 3]
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "town": TOWN})


def ranked(words, order):
    return pd.Categorical(words, order, ordered=True)


ORDERED = {
    "categorical": ranked,
    "series": lambda *given: pd.Series(ranked(*given)),
    "pandas frame": lambda *given: pd.DataFrame({"y": ranked(*given)}),
    "polars frame": lambda words, order: pl.DataFrame(
        {"y": pl.Series(words, dtype=pl.Enum(order))}
    ),
    "arrow array": lambda *given: pa.array(ranked(*given)),
    "record batch": lambda *given: pa.record_batch({"y": pa.array(ranked(*given))}),
    "arrow in pandas": lambda *given: pa.table({"y": ranked(*given)}).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
}


@pytest.mark.parametrize("container", ORDERED)
@given(order=st.permutations(GRADES).filter(lambda order: order != sorted(order)))
def test_a_declared_order_is_kept(container, order):
    y = ORDERED[container](np.array(order)[GRADE].tolist(), order)
    for fit in (
        lambda y: jl.fit(jl.ordinal, X, y),
        lambda y: jl.fit(jl.softmax_reference, X, y),
        lambda y: jl.closed_form.lda(X, y),
    ):
        found = fit(y)
        assert found.classes.tolist() == order
        assert_close(found.coef, fit(GRADE).coef)


def test_the_second_of_two_declared_classes_is_modelled_and_shown():
    y = pd.Categorical(np.where(Y > 0, "case", "control"), ["control", "case"])
    expected = jl.fit(jl.logistic01, X, Y > 0)
    assert_close(jl.fit(jl.logistic01, jl.Batches(lambda: [(X, y)])), expected, 1e-7)
    for result in jl.fit(jl.logistic01, X, y), jl.infer(jl.logistic01, X, y):
        assert "modelled is 'case', against 'control'" in repr(result)
    estimator = Classifier(jl.logistic01).fit(X, y)
    assert estimator.classes_.tolist() == ["case", "control"]
    assert_close(estimator.coef_[0], -expected.coef)
    for response in "predict_proba", "decision_function":
        options = {"metric": roc_auc_score, "response": response}
        assert jl.cross_validate(jl.logistic01 + jl.l2(), X, y, [1], **options).mean_loss > 0.7


@pytest.mark.parametrize(
    "wrap", [np.array, pd.Categorical, lambda y: pa.array(y).dictionary_encode()]
)
def test_ordinal_refuses_words_with_no_order(wrap):
    with pytest.raises(ValueError, match="in order"):
        jl.fit(jl.ordinal, X, wrap(np.array(GRADES)[GRADE].tolist()))


@pytest.mark.parametrize(
    "wrap",
    [
        pd.Series,
        pd.Categorical,
        pl.Series,
        lambda words: pa.array(words, pa.string_view()),
        lambda words: pa.chunked_array([words]).dictionary_encode(),
        lambda words: pa.table({"y": pa.array(words).dictionary_encode(null_encoding="encode")}),
    ],
)
def test_a_null_label_is_an_error_unless_its_row_has_no_weight(wrap):
    words = np.where(Y > 0, "up", "down").tolist()
    labels = wrap([None, *words[1:]])
    for call in (
        lambda: jl.fit(jl.logistic01, X, labels),
        lambda: jl.infer(jl.squared_error, X, Y, cluster=labels),
        lambda: jl.cross_validate(jl.ridge(), X, Y, folds=GroupKFold(2), groups=labels),
        lambda: jl.cross_validate(jl.ridge(), X, Y, folds=labels),
    ):
        with pytest.raises(ValueError, match="missing"):
            call()
    found = jl.fit(jl.logistic01, X, labels, weights=np.arange(200) > 0)
    assert_close(found, jl.fit(jl.logistic01, X[1:], words[1:]), 1e-8)


class OwnMatrix(scipy.sparse.csr_matrix):
    pass


@pytest.mark.parametrize(
    "columns",
    [
        pd.get_dummies(pd.Series(TOWN), drop_first=True, sparse=True),
        pa.table({"g": pa.array(TOWN).dictionary_encode()}).to_pandas(types_mapper=pd.ArrowDtype),
        pa.table({"g": pa.array(TOWN.tolist(), pa.string_view())}),
        OwnMatrix(np.column_stack([TOWN == "Oslo", TOWN == "Riga"])),
    ],
)
def test_other_containers_of_x(columns):
    weights = pl.DataFrame({"w": np.arange(200) > 0})
    means = [Y[1:][TOWN[1:] == town].mean() for town in ("Bern", "Oslo", "Riga")]
    assert_close(jl.fit(jl.squared_error, columns, Y, weights=weights).coef, means[1:] - means[0])


@pytest.mark.parametrize(
    "levels",
    [
        [*map(str, range(20, 45)), "n/a"],
        ["0.5", "1.5", "1,200.25"],
        ["1,5", "2,5", "?"],
        ["1 200", "900"],
        ["1/2", "3/4"],
        ["5%", "7%"],
        ["Male", "Female", "male "],
        ["\u00e9", "e\u0301"],
        ["Bern", "Bern\x1a", "Oslo"],
    ],
)
def test_text_that_may_not_be_categories(levels):
    frame = pd.DataFrame({"dose": np.resize(levels, 200)})
    for arguments in (frame, Y), (jl.Batches(lambda: [(frame[:1], Y[:1]), (frame[1:], Y[1:])]),):
        with pytest.raises(ValueError, match=r"'dose'.*Categorical"):
            jl.fit(jl.squared_error, *arguments)
    assert len(jl.closed_form.ols(frame.astype("category"), Y).coef) == len(levels) - 1


@pytest.mark.parametrize(
    "levels", [[*map(str, range(30))], ["1", "2", "3+"], ["18-25", "26-30"], ["1.2.3", "1.2.4"]]
)
def test_text_that_stays_categories(levels):
    frame = pl.DataFrame({"dose": np.resize(levels, 200)})
    assert len(jl.closed_form.ols(frame, Y).coef) == len(levels) - 1


def test_labels_and_clusters_that_are_spelt_in_two_ways():
    words = np.array(["yes", "no", "Yes "])[GRADE]
    with pytest.raises(ValueError, match="only in case"):
        jl.fit(jl.softmax, X, words)
    with pytest.raises(ValueError, match="only in case"):
        jl.infer(jl.squared_error, X, Y, cluster=words)


SHUFFLED = pd.Series(abs(Y)).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jl.fit(jl.squared_error, FRAME, SHUFFLED),
        lambda: jl.path(jl.lasso(), X, pd.Series(Y), weights=SHUFFLED),
        lambda: jl.fit(jl.squared_error, jl.Batches(lambda: [(FRAME, SHUFFLED)])),
        lambda: jl.bootstrap(jl.squared_error, FRAME, Y, cluster=SHUFFLED.round()),
        lambda: jl.cross_validate(jl.ridge(), FRAME, Y, groups=SHUFFLED),
        lambda: jl.fit(jl.squared_error, FRAME, Y).predict(FRAME, offset=SHUFFLED),
        lambda: jl.closed_form.ols(FRAME, SHUFFLED),
        lambda: Regressor().fit(FRAME[["a"]], SHUFFLED),
    ],
)
def test_the_same_index_in_another_order(call):
    with pytest.raises(ValueError, match="same index in different orders"):
        call()


def test_an_unrelated_index_is_taken_by_position():
    found = jl.fit(jl.squared_error, FRAME, pd.Series(Y, np.arange(200)[::-1] + 500))
    assert_close(found, jl.fit(jl.squared_error, FRAME, Y))


@pytest.mark.parametrize(
    ("named", "listed"),
    [
        (jl.l1(30, {"town": 0, "town[Oslo]": 2}), jl.l1(30, [1, 1, 2, 0])),
        (jl.l2(90, pd.Series({"town": 3, "b": 0, "a": 1})), jl.l2(90, [1, 0, 3, 3])),
        (jl.bounds({"b": 1}, {"town": 0}), jl.bounds([-9, 1, -9, -9], [9, 9, 0, 0])),
        (
            jl.group_l1(50, {"town": "u", "b": "v", "a": "u"}, {"v": 0}),
            jl.group_l1(50, [0, 1, 0, 0], [1, 0]),
        ),
        (jl.group_l1(50, [["a", "town"]]), jl.group_l1(50, [[0, 2, 3]])),
    ],
)
def test_values_by_name(named, listed, tmp_path):
    fit = jl.fit(jl.squared_error + named, FRAME, Y)
    assert_close(fit, jl.fit(jl.squared_error + listed, FRAME, Y))
    fit.save(tmp_path / "fit")
    assert_close(jl.fit(jl.load(tmp_path / "fit").model, FRAME, Y), fit)


def test_a_start_by_name_and_names_that_match_nothing():
    fit = jl.fit(jl.squared_error, FRAME, Y)
    by_name = pd.Series(fit.coef, fit.feature_names)[::-1], fit.intercept
    for frame, init in (FRAME, by_name), (FRAME[["town", "b", "a"]], fit):
        assert jl.fit(jl.squared_error, frame, Y, init=init, solver=jl.Newton()).n_iter <= 1
    for columns, message in (FRAME, "names are 'a'"), (X, "have no names"):
        with pytest.raises(ValueError, match=message):
            jl.fit(jl.squared_error + jl.l1(1, {"c": 0}), columns, Y)


def test_an_array_stands_for_a_frame_only_if_it_is_coded():
    frame = pd.DataFrame({"x": X[:, 0], "sex": pd.Categorical(1 + np.arange(200) % 2)})
    fit = jl.fit(jl.squared_error, frame, Y)
    assert_close(fit.predict(frame.to_numpy(float) - [0, 1]), fit.predict(frame))
    with pytest.raises(ValueError, match="'sex'"):
        fit.predict(frame.to_numpy(float))


def test_a_fit_remembers_that_it_had_an_offset(tmp_path):
    rows = X, Y, None, np.full(200, 5.0)
    jl.fit(jl.squared_error, X, Y, offset=5).save(tmp_path / "fit")
    for fit in (
        jl.load(tmp_path / "fit"),
        jl.path(jl.lasso(), X, Y, [1e-9], offset=5)[0],
        jl.fit(jl.squared_error, jl.Batches(lambda: [rows])),
    ):
        assert fit.predict(X, offset=0).mean() == pytest.approx(Y.mean() - 5)
        with pytest.raises(ValueError, match="offset=0"):
            fit.predict(X)


def test_one_offset_does_not_serve_several_outputs():
    with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
        jl.fit(jl.softmax, X, GRADE, offset=Y)
    with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
        jl.fit(jl.softmax, X, GRADE).predict(X, offset=1.0)
    assert_close(
        jl.fit(jl.ridge(), X, np.c_[Y, Y], offset=Y / 2).coef[:, 1],
        jl.fit(jl.ridge(), X, Y / 2).coef,
    )


@pytest.mark.parametrize(
    ("y", "advice"),
    [
        (np.eye(3)[GRADE], "one-hot"),
        (np.c_[GRADE, 5 - GRADE], "as its weight"),
        (0.1 + 0.7 * np.eye(3)[GRADE], "as its weight"),
    ],
)
def test_the_advice_for_several_columns_of_labels(y, advice):
    with pytest.raises(ValueError, match=advice) as caught:
        jl.fit(jl.softmax, X, y)
    assert ("argmax" in str(caught.value)) == (advice == "one-hot")


def test_a_saved_file_holds_strict_json(tmp_path):
    frame = pd.DataFrame({"band": pd.cut(X[:, 0], [-np.inf, 0, np.inf])})
    (fit := jl.fit(jl.squared_error, frame, Y)).save(tmp_path / "fit")
    json.loads(zipfile.ZipFile(tmp_path / "fit").read("fit.json"), parse_constant=pytest.fail)
    assert_close(jl.load(tmp_path / "fit").predict(frame), fit.predict(frame))


def test_an_order_of_appearance_is_not_an_order_of_grades():
    words = pa.array(np.array(GRADES)[GRADE]).dictionary_encode().to_pandas()
    with pytest.raises(ValueError, match="ordered=True"):
        jl.fit(jl.ordinal, X, words)
    assert jl.fit(jl.ordinal, X, pd.Categorical(GRADE, [2, 0, 1])).classes.tolist() == [0, 1, 2]


def test_columns_of_y_in_another_order():
    y = pd.DataFrame({"u": Y, "v": -Y})
    with pytest.raises(ValueError, match="different orders"):
        jl.fit(jl.squared_error, X, y, offset=y[["v", "u"]])
    with pytest.raises(ValueError, match="different orders"):
        jl.fit(jl.squared_error, jl.Batches(lambda: [(X, y), (X, y[["v", "u"]])]))


def test_the_estimators_refuse_what_fit_does():
    nulls = pa.chunked_array([[None, *Y[1:].round()]]).dictionary_encode()
    for arguments in (X, nulls), (pa.table({"a": nulls}), Y), (X, np.ma.masked_less(Y, -1)):
        with pytest.raises(ValueError, match=r"NaN|masked"):
            Regressor().fit(*arguments)
    frame = pd.DataFrame(X)
    with pytest.raises(ValueError, match="different orders"):
        Regressor().fit(frame, Y).score(frame, pd.Series(Y)[::-1])


def test_clusters_of_two_keys():
    keys = np.arange(200) % 7, np.arange(200) % 5
    both = jl.infer(jl.squared_error, X, Y, cluster=pd.MultiIndex.from_arrays(keys))
    assert_close(both.se, jl.infer(jl.squared_error, X, Y, cluster=np.arange(200) % 35).se)
