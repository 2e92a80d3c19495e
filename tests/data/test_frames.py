import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxlin as jl
from tests.support import assert_close, data

X, Y = data()
TOWNS = np.array(["Oslo", "Bern", "Riga"])[np.arange(200) % 3]
COLUMNS = {"size": X[:, 0], "town": TOWNS.tolist(), "rooms": np.arange(200) % 7, "new": X[:, 1] > 0}
CODED = np.column_stack(
    [X[:, 0], TOWNS == "Oslo", TOWNS == "Riga", COLUMNS["rooms"], COLUMNS["new"]]
)

pytestmark = pytest.mark.filterwarnings("error::jaxlin.RankWarning")
either_library = pytest.mark.parametrize(
    "Frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"]
)


@either_library
def test_names_and_dummy_coding(Frame):
    fit, clean = jl.fit(jl.squared_error, Frame(COLUMNS), Y), jl.closed_form.ols(CODED, Y)
    assert fit.feature_names == ["size", "town[Oslo]", "town[Riga]", "rooms", "new"]
    assert "town[Riga]" in repr(fit)
    assert_close(fit, clean)
    assert_close(
        jl.closed_form.ols(Frame(COLUMNS), Y).predict(Frame(COLUMNS)), clean.predict(CODED)
    )
    shuffled = {"extra": ["x"], **{name: COLUMNS[name][2:3] for name in reversed(COLUMNS)}}
    assert_close(fit.predict(Frame(shuffled)), clean.predict(CODED[2:3]))
    assert_close(fit.predict(CODED), clean.predict(CODED))


@either_library
def test_numeric_frames_are_matched_by_name(Frame):
    columns = dict(zip("abcd", X.T, strict=True))
    fit = jl.fit(jl.ridge(1), Frame(columns), Frame({"y": Y})["y"])
    assert_close(fit.predict(Frame(dict(reversed(columns.items())))), fit.predict(X))
    assert_close(jl.fit(jl.ridge(1), X, Y).predict(Frame(columns)), fit.predict(X))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"town": pd.Categorical(TOWNS, ["Riga", "Rome", "Oslo", "Bern"])}),
        pl.DataFrame({"town": pl.Series(TOWNS, dtype=pl.Enum(["Riga", "Rome", "Oslo", "Bern"]))}),
    ],
)
def test_a_declared_order_is_kept_and_unused_levels_are_dropped(frame):
    assert jl.fit(jl.squared_error, frame, Y).feature_names == ["town[Oslo]", "town[Bern]"]
    means = [Y[town == TOWNS].mean() for town in ("Riga", "Oslo", "Bern")]
    assert_close(jl.fit(jl.squared_error, frame, Y, intercept=False).coef, means)


def test_other_column_types():
    frame = pd.DataFrame(
        {0: X[:, 0], 1: TOWNS.astype(object), 2: COLUMNS["rooms"], 3: COLUMNS["new"]}
    )
    clean = jl.closed_form.ols(CODED, Y)
    assert_close(jl.fit(jl.squared_error, frame, Y), clean)
    assert_close(jl.fit(jl.squared_error, frame.convert_dtypes(), Y), clean)
    assert_close(jl.fit(jl.squared_error, frame.astype(object), Y), clean)
    categorical = pl.DataFrame(COLUMNS).with_columns(pl.col("town").cast(pl.Categorical))
    assert_close(jl.fit(jl.squared_error, categorical, Y), clean)
    numbered = frame.assign(n=pd.Categorical(np.arange(200) % 2))
    assert jl.fit(jl.squared_error, numbered, Y).feature_names[-1] == "n[1]"


@either_library
def test_labels_from_a_frame(Frame):
    fit = jl.fit(jl.softmax, X, Frame(COLUMNS)["town"])
    assert fit.classes.tolist() == ["Bern", "Oslo", "Riga"]
    with pytest.raises(ValueError, match="missing labels"):
        jl.fit(jl.softmax, X, Frame({"y": [None, *TOWNS[1:].tolist()]})["y"])


@either_library
def test_errors_name_the_column(Frame):
    def changed(**columns):
        return Frame({**COLUMNS, **columns})

    fit, rest = jl.fit(jl.squared_error, Frame(COLUMNS), Y), TOWNS[1:].tolist()
    with pytest.raises(ValueError, match="'town' has the level 'Rome' at row 0"):
        fit.predict(changed(town=["Rome", *rest]))
    with pytest.raises(ValueError, match=r"lacks columns.*'town', 'rooms', 'new'"):
        fit.predict(Frame({"size": [1.0]}))
    with pytest.raises(TypeError, match="'size' has type"):
        fit.predict(changed(size=TOWNS.tolist()))
    for frame, error, message in [
        (changed(town=[None, *rest]), ValueError, "missing value at row 0, column 'town'"),
        (changed(rooms=[1, None] * 100), ValueError, "NaN at row 1, column 'rooms'"),
        (changed(id=[f"id{i}" for i in range(200)]), ValueError, "'id' has 200 distinct"),
        (changed(day=np.arange(200).astype("M8[ms]")), TypeError, "'day' has type Datetime"),
    ]:
        with pytest.raises(error, match=message):
            jl.fit(jl.squared_error, frame, Y)
    with pytest.warns(jl.RankWarning, match="'size', 'again'"):
        jl.fit(jl.squared_error, changed(again=X[:, 0]), Y)


@either_library
def test_rows_without_weight_add_no_level(Frame):
    frame = Frame({**COLUMNS, "town": ["Rome", None, *TOWNS[2:].tolist()]})
    fit = jl.fit(jl.squared_error, frame, Y, weights=np.arange(200) > 1)
    assert_close(fit, jl.closed_form.ols(CODED[2:], Y[2:]))


def test_too_many_dense_dummy_columns_are_refused():
    n = 200_000
    frame = pl.DataFrame({"shop": (np.arange(n) % 4000).astype(str)})
    with pytest.raises(ValueError, match=r"limit.*'shop'"):
        jl.closed_form.ols(frame, np.zeros(n))
