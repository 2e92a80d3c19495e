"""Folds and draws of a stream come from its rows, whatever their order."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from jaxlin.data import row_keys
from jaxlin.data.row_keys import Copies, RowIds, row_hashes, scrambled
from jaxlin.inference.resampling import PoissonDraws
from jaxlin.inputs.sparse import Sparse
from tests.support import assert_close, data

X, Y = data("binary", 2000)
COARSE = 1.0 * (X > 0)  # 32 distinct rows


def shuffled(X, y, first_seed=0):
    seeds = itertools.count(first_seed)

    def blocks():
        order = np.random.default_rng(next(seeds)).permutation(len(y))
        return [(X[rows], y[rows]) for rows in np.array_split(order, 3)]

    return jl.Batches(blocks)


@given(st.integers(0, 10**6))
def test_a_sparse_row_has_the_hash_of_a_dense_one(seed):
    matrix = sp.random_array((20, 9), density=0.2, format="csr", rng=seed)
    assert np.array_equal(row_hashes(Sparse(matrix)), row_hashes(matrix.toarray()))


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.integers(0, 40))
def test_the_copies_of_a_row_are_numbered_in_turn(rows, cut):
    hashes, copies = np.array(rows, np.uint64), Copies()
    copies.count(hashes)
    number = copies.numbering()
    numbers = np.concatenate([number(part) for part in np.split(hashes, [cut])])
    assert numbers.tolist() == [rows[:k].count(row) for k, row in enumerate(rows)]


def test_draws_are_independent_and_poisson():
    positions = np.arange(100_000)
    ids = RowIds(positions, scrambled(positions))
    counts = PoissonDraws(3).scheme(0, 9)(ids)
    assert_close(counts.mean(axis=0), np.ones(9), 0.015)
    assert_close(np.cov(counts.T), np.eye(9), 0.02)
    assert np.array_equal(PoissonDraws(3).scheme(5, 7)(ids), counts[:, 5:7])


@pytest.mark.parametrize("columns", [X, COARSE], ids=["distinct rows", "copies"])
def test_folds_do_not_depend_on_the_order(columns):
    labels = np.array(["no", "yes"])[Y.astype(int)]
    first, second, listed = (
        jl.cross_validate(jl.l1_logistic(), *rows, lambdas=[30.0, 1.0])
        for rows in (
            [shuffled(columns, labels)],
            [shuffled(columns, labels, 99)],
            (columns, labels),
        )
    )
    assert_close(first.mean_loss, second.mean_loss, 1e-6)
    assert_close(first.mean_loss, listed.mean_loss, 0.01)


@pytest.mark.parametrize("columns", [X, COARSE], ids=["distinct rows", "copies"])
def test_the_spread_of_draws_is_the_sandwichs(columns):
    found = jl.bootstrap(jl.logistic01, shuffled(columns, Y), draws=512)
    np.testing.assert_allclose(
        found.se, jl.infer(jl.logistic01, columns, Y, cov="hc0").se, rtol=0.12
    )


def test_too_many_copies_to_count_are_told_apart_by_position(monkeypatch):
    monkeypatch.setattr(row_keys, "TRACKED", 8)
    found = jl.bootstrap(jl.logistic01, jl.Batches(lambda: [(COARSE, Y)]), draws=512)
    np.testing.assert_allclose(
        found.se, jl.infer(jl.logistic01, COARSE, Y, cov="hc0").se, rtol=0.12
    )
    with pytest.raises(ValueError, match=r"another order.*copies"):
        jl.bootstrap(jl.logistic01, shuffled(COARSE, Y), draws=512)


def test_labels_for_each_row_need_a_fixed_order():
    groups = np.arange(2000) // 10
    with pytest.raises(ValueError, match=r"another order.*by position"):
        jl.infer(jl.logistic01, shuffled(X, Y), cluster=groups)
    with pytest.raises(ValueError, match="cluster has 5 rows but X has 2000"):
        jl.infer(jl.logistic01, jl.Batches(lambda: [(X, Y)]), cluster=groups[:5])
    real = data(n=2000)[1]
    streamed, listed = (
        jl.cross_validate(jl.lasso(), *rows, lambdas=[30.0, 1.0], groups=groups)
        for rows in ([jl.Batches(lambda: [(X, real)])], (X, real))
    )
    assert_close(streamed.mean_loss, listed.mean_loss, 1e-6)
