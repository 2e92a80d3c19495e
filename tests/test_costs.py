"""Counts of passes over the data, which guard speed without a clock."""

import tracemalloc

import numpy as np
import pytest

import jaxlin as jl
from jaxlin.data.on_host import HostRows
from jaxlin.data.tiled import TiledRows
from tests.support import assert_kkt, sparse_data

LOGISTIC, L1 = jl.logistic01, jl.l1_logistic()


def generated(blocks, passes, rows=40_000, columns=4):
    def make():
        passes.append(1)
        for k in range(blocks):
            rng = np.random.default_rng(k)
            X = rng.normal(size=(rows, columns))
            yield X, X[:, :3] @ [1, -1, 0.5] + rng.logistic(size=rows) > 0

    return jl.Batches(make)


@pytest.mark.parametrize(
    ("call", "most"),
    [
        pytest.param(lambda rows: jl.check(LOGISTIC, rows), 1, id="check"),
        pytest.param(lambda rows: jl.fit(LOGISTIC, rows), 6, id="fit"),
        pytest.param(lambda rows: jl.fit(LOGISTIC, rows, starts=10), 25, id="10 starts"),
        pytest.param(lambda rows: jl.infer(LOGISTIC, rows, cov="hc3"), 11, id="infer"),
        pytest.param(lambda rows: jl.bootstrap(LOGISTIC, rows, draws=64), 12, id="64 draws"),
        pytest.param(lambda rows: jl.path(L1, rows), 20, id="100 strengths"),
        pytest.param(lambda rows: jl.cross_validate(L1, rows), 50, id="5 folds"),
        pytest.param(lambda rows: jl.cross_validate(L1, rows, folds="alo"), 22, id="alo"),
    ],
)
def test_passes_over_a_stream(call, most):
    passes = []
    call(generated(2, passes))
    assert len(passes) <= most


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: jl.cross_validate(L1, rows, lambdas=[100.0], folds=2, jit=False),
        lambda rows: jl.infer(LOGISTIC, rows, cov="hc0", jit=False),
    ],
    ids=["folds", "infer"],
)
def test_memory_does_not_grow_with_a_stream(call):
    peaks = []
    for blocks in 4, 12:
        tracemalloc.start()
        call(generated(blocks, [], columns=32))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.fixture
def rows_read(monkeypatch):
    """For each sum over rows in memory, how many it reads and whether it forms a Gram matrix."""
    log = []

    def counted(usual):
        def total(rows, kernel, **options):
            log.append((len(rows), options.get("gram", False)))
            return usual(rows, kernel, **options)

        return total

    for kind in HostRows, TiledRows:
        monkeypatch.setattr(kind, "sum", counted(kind.sum))
    return log


@pytest.mark.parametrize(
    ("call", "shape", "most_gradients", "most_hessians"),
    [
        pytest.param(lambda *rows: jl.fit(LOGISTIC, *rows), (500, 10), 7, 6, id="small"),
        pytest.param(lambda *rows: jl.fit(LOGISTIC, *rows), (100_000, 40), 7, 1, id="tall"),
        pytest.param(
            lambda *rows: jl.fit(jl.l1_logistic(20), *rows), (400, 3000), 20, 9, id="wide"
        ),
        pytest.param(lambda *rows: jl.path(L1, *rows), (5000, 50), 70, 16, id="path"),
    ],
)
def test_passes_in_memory(call, shape, most_gradients, most_hessians, rows_read):
    call(*sparse_data("binary", *shape))
    gradients, hessians = (
        sum(n for n, gram in rows_read if gram == g) / shape[0] for g in (False, True)
    )
    assert 0 < gradients <= most_gradients and 0 < hessians <= most_hessians


@pytest.mark.parametrize("shape", [(30, 100), (200, 20)])
def test_a_huber_path_with_y_far_above_delta(shape):
    """Few rows have any curvature, so most Hessians are singular."""
    X, y = sparse_data("real", *shape)
    path = jl.path(jl.huber() + jl.l1(), X, 100 * y, n_lambdas=30)
    assert path.converged.all() and path.n_iter.mean() < 15
    for lam, fit in zip(path.lambdas, path, strict=True):
        assert_kkt(fit.coef, (fit.predict(X) - 100 * y).clip(-1.345, 1.345) @ X, lam, 1e-4)
