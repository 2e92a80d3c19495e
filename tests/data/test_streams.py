"""A stream or a memory map gives what the same rows give in memory."""

import itertools
import runpy
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from jaxlin.data.piece import Tally
from jaxlin.data.row_keys import fingerprint, row_hashes
from jaxlin.problems import plan
from tests.support import assert_close, data

X, Y = data(n=3000)
X = X * [1, 100, 0.01, 1] + [0, 1000, 0, 3]
BINARY, CLASSES = data("binary", 3000)[1], data("classes", 3000)[1]
WEIGHTS = np.random.default_rng(0).integers(3, size=3000)
EDGES = [0, 0, 1, 8, 700, 701, 2900, 3000]


def stream(*arrays, calls=None):
    def blocks():
        if calls is not None:
            calls.append(1)
        for first, stop in itertools.pairwise(EDGES):
            yield tuple(a if a is None else a[first:stop] for a in arrays)

    return jl.Batches(blocks)


CASES = {
    "logistic": (jl.logistic01, BINARY, WEIGHTS, Y / 3, {}),
    "l1": (jl.l1_logistic(200), BINARY, None, None, {"standardize": True}),
    "softmax": (jl.softmax, np.array(["a", "bb", "c"])[CLASSES], None, None, {}),
    "targets": (jl.ridge(9), np.column_stack([Y, BINARY]), None, None, {"intercept": False}),
    "thresholds": (jl.ordinal, np.digitize(Y, [-1, 1]), WEIGHTS, None, {}),
    "scale": (jl.student_t(), 500 + 30 * Y, None, Y, {}),
    "lbfgs": (jl.logistic01, BINARY, None, None, {"solver": jl.LBFGS()}),
}


@pytest.mark.parametrize("name", CASES)
def test_ragged_sorted_blocks_give_the_fit_in_memory(name):
    model, y, weights, offset, options = CASES[name]
    order = np.argsort(y.reshape(3000, -1)[:, 0])[::-1]
    found = jl.fit(
        model, stream(*(a if a is None else a[order] for a in (X, y, weights, offset))), **options
    )
    expected = jl.fit(model, X, y, weights=weights, offset=offset, **options)
    assert_close(found, expected, 1e-6)
    assert found.objective == pytest.approx(expected.objective, rel=1e-9)
    assert np.array_equal(found.classes, expected.classes)
    for key, value in expected.params.items():
        assert_close(found.params[key], value, 1e-6)


def test_frames_agree_on_their_levels():
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.repeat(["z", "a", "m"], 1000), "w": X[:, 3]})
    y = pd.Series(pd.cut(Y, [-99, -1, 1, 99], labels=["low", "mid", "high"]))
    found, expected = jl.fit(jl.ordinal, stream(frame, y)), jl.fit(jl.ordinal, frame, y)
    assert found.feature_names == expected.feature_names
    assert found.classes.tolist() == ["low", "mid", "high"]
    assert_close(found, expected, 1e-6)


def test_dependence_and_separation_are_diagnosed():
    twice = np.column_stack([X[:, :3], X[:, 0]])
    with pytest.warns(jl.RankWarning, match="columns 0, 3"):
        assert_close(jl.fit(jl.squared_error, stream(twice, Y)), jl.closed_form.ols(twice, Y), 1e-7)
    near = twice + np.outer(1e-7 * X[:, 3], [0, 0, 0, 1])
    assert_close(jl.fit(jl.squared_error, stream(near, Y)), jl.closed_form.ols(near, Y), 1e-6)
    with pytest.warns(jl.ConvergenceWarning, match="no minimum"):
        jl.fit(jl.logistic01, stream(X, X[:, 0] > 0))


def generated(blocks, calls):
    def make():
        calls.append(1)
        for k in range(blocks):
            rng = np.random.default_rng(k)
            X = rng.normal(size=(50_000, 4))
            yield X, X @ [1, -1, 0.5, 0] + rng.logistic(size=len(X)) > 0

    return jl.Batches(make)


def test_passes_are_few_and_memory_does_not_grow():
    peaks = []
    for blocks in 12, 12, 48:
        calls = []
        tracemalloc.start()
        fit = jl.fit(jl.logistic01, generated(blocks, calls))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(calls) <= 8
    assert peaks[2] < 1.2 * peaks[1]
    X, y = map(np.concatenate, zip(*generated(48, []).make_iterator(), strict=True))
    assert_close(fit, jl.fit(jl.logistic01, X, y), 1e-6)


def changing(change):
    calls = itertools.count()
    return jl.Batches(lambda: [change(X.copy(), BINARY.copy()) if next(calls) else (X, BINARY)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:0], y[:0]), "no rows on pass 2"),
        (lambda X, y: (X[1:], y[1:]), "2,999 rows"),
        (lambda X, y: (np.vstack([X, X]), np.append(y, y)), "more rows"),
        (lambda X, y: (X, y + 1), "other labels"),
        (lambda X, y: (X, y[::-1]), "other values"),
        (lambda X, y: (X * [-1, -1, 1, 1], y), "other values"),
        (lambda X, y: (X + 1e-9 * (np.arange(3000) == 5)[:, None], y), "other values"),
        (lambda X, y: (X, y, WEIGHTS), "weights has one entry a row"),
    ],
)
def test_a_stream_that_changes_is_an_error(change, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(jl.logistic01, changing(change))


def test_a_stream_may_be_shuffled():
    order = np.random.default_rng(0).permutation(3000)
    found = jl.fit(jl.logistic01, changing(lambda X, y: (X[order], y[order])))
    assert_close(found, jl.fit(jl.logistic01, X, BINARY), 1e-6)


@given(st.integers(0, 10**6), st.integers(1, 99))
def test_tallies_and_fingerprints_add_up(seed, cut):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(100, 3)) * 10.0 ** rng.integers(-9, 9, 3) + [0, 1e-3, 0]
    parts = np.split(rng.permutation(rows), [cut])
    first, second = (Tally.of(len(a), None, a.mean(axis=0), a.std(axis=0)) for a in parts)
    np.testing.assert_allclose(first.plus(second).sd, rows.std(axis=0), rtol=1e-8)
    assert sum(fingerprint(row_hashes(a)) for a in parts) % 2**64 == fingerprint(row_hashes(rows))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.Batches(iter([])), "needs a function"),
        (lambda: jl.fit(jl.ridge(), jl.Batches(list)), "no rows"),
        (lambda: jl.fit(jl.ridge(), jl.Batches(lambda: [X])), "each block must be"),
        (
            lambda: jl.fit(jl.ridge(), stream(X, np.where(np.arange(3000) == 9, np.nan, Y))),
            "block 3, y has NaN at row 1",
        ),
        (lambda: jl.fit(jl.ridge(), jl.Batches(lambda: [(X, Y), (X[:, :2], Y)])), "2 columns"),
        (lambda: jl.fit(jl.ridge(), stream(X, Y), Y), "blocks hold its y"),
        (lambda: jl.fit(jl.logistic01, stream(X, CLASSES)), "3 distinct labels"),
        (lambda: jl.fit(jl.quantile(), stream(X, Y)), "kinks"),
        (lambda: jl.cross_validate(jl.lasso(), stream(X, Y), metric=max), "a metric"),
        (lambda: jl.cross_validate(jl.lasso(), stream(X, Y), folds=[([0], [1])]), "row numbers"),
        (lambda: jl.bootstrap(jl.ridge(), stream(X, Y), draws=2).counts(0), "no process holds"),
        (lambda: jl.fit(jl.ridge(), X, Y).predict(stream(X, Y)), "is a stream"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_memory_map(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "streams_memory_map", lambda *sizes: True)
    np.save(tmp_path / "X", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for model in jl.logistic01, jl.hinge:
        assert_close(
            jl.fit(model, mapped, BINARY, offset=1.0), jl.fit(model, X, BINARY, offset=1.0), 1e-6
        )
    changed = np.load(tmp_path / "X.npy", mmap_mode="c")
    changed[:, 0] *= 2
    assert_close(
        jl.fit(jl.logistic01, changed, BINARY),
        jl.fit(jl.logistic01, X * [2, 1, 1, 1], BINARY),
        1e-6,
    )


def test_minibatches_are_stochastic_gradient_descent():
    columns, theta, rate = data(n=3000)[0], np.zeros(5), 1e-5
    Z = np.column_stack([columns, np.ones(3000)])
    for first in list(range(0, 3000, 128)) * 2:
        z, y = Z[first : first + 128], Y[first : first + 128]
        ridge = np.append(theta[:4], 0) * len(y) / 3000
        theta -= rate * 3000 / 128 * 2 * ((z @ theta - y) @ z + 7 * ridge)
    solver = jl.Optax(optax.sgd(rate), batch_size=128)
    for arguments in (stream(columns, Y),), (columns, Y):
        with pytest.warns(jl.ConvergenceWarning, match="max_iter=2"):
            fit = jl.fit(jl.ridge(7), *arguments, solver=solver, max_iter=2)
        assert_close(np.append(fit.coef, fit.intercept), theta)


def test_the_parquet_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["parquet.py", "200000"])
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "parquet.py"))
    assert found["fit"].feature_names == found["FEATURES"]
    assert_close(found["fit"].coef, found["TRUTH"], 0.03)
    assert "pass 2" in capsys.readouterr().err


def test_blocks_may_declare_parts_of_one_order():
    grades = np.array(["lo", "mid", "hi"])[np.digitize(Y, [-1, 1])]
    upper = grades != "lo"

    def ordered(first):
        parts = (upper, first), (~upper, ["lo", "mid", "hi"])
        return jl.Batches(
            lambda: [(X[r], pd.Categorical(grades[r], c, ordered=True)) for r, c in parts]
        )

    assert jl.fit(jl.ordinal, ordered(["mid", "hi"])).classes.tolist() == ["lo", "mid", "hi"]
    with pytest.raises(ValueError, match="different orders"):
        jl.fit(jl.ordinal, ordered(["hi", "mid"]))
