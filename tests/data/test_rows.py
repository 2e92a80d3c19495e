"""A sum over tiles reads each row once, whatever the layout of X."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial

from jaxlin.core import threads
from jaxlin.data.base import SAMPLE_RUN, Observed, sample_index
from jaxlin.data.tiled import TiledRows
from jaxlin.matrices import tiles as tiling
from jaxlin.matrices.block import Scaling, assembled
from tests.support import assert_close

P = 40


def sums(batch):
    weighted = batch.weigh(batch.observed.y)
    return (
        batch.design.rmatvec(weighted),
        batch.design.gram(weighted[None, None], None, float),
        batch.live.sum(),
    )


def laid_out(X, layout, misalignment):
    if layout == "strided":
        return np.repeat(X, 2, axis=1)[:, ::2]
    if layout == "column-strided":
        return np.asfortranarray(np.repeat(X, 2, axis=0))[::2]
    if layout == "reversed":
        return X[::-1].copy()[::-1]
    flat = tiling.aligned((X.size + misalignment,), X.dtype)[misalignment:]
    view = flat.reshape(X.shape, order=layout)
    view[...] = X
    view.flags.writeable = False
    return view


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiling, "TILE_ELEMENTS", 1024 * P)
    monkeypatch.setattr(tiling, "COPY_ELEMENTS", 512 * P)
    monkeypatch.setattr(threads, "THREAD_ELEMENTS", 1)
    monkeypatch.setattr(threads, "THREADS", 3)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("layout", ["C", "F", "strided", "column-strided", "reversed"])
@given(
    n=st.sampled_from([1, 511, 1024, 1025, 1040, 1041, 2064, 3001]),
    misalignment=st.integers(0, 15),
    stride=st.integers(1, 3),
)
def test_sums_equal_numpy(layout, dtype, n, misalignment, stride):
    rng = np.random.default_rng(n)
    X, y = (10 * rng.normal(size=(n, P))).astype(dtype), rng.normal(size=n)
    weights = 1.0 * rng.integers(0, 3, n)
    frame = Scaling(rng.normal(size=P), rng.random(P), intercept=True)
    tiles = tiling.Tiles(laid_out(X, layout, misalignment), compact=False)
    source = TiledRows.of(tiles, Observed(y, weights, None), frame).replace(stride=stride)
    pull, gram, count = source.sum(Partial(sums))

    read = np.arange(n) // tiles.unit % stride == 0
    Z = np.column_stack([(X - frame.centre) * frame.inverse_scale, np.ones(n)])
    assert (len(source), count) == (read.sum(), (read & (weights > 0)).sum())
    assert_close(pull, (read * weights * y) @ Z, 1e-12)
    assert_close(assembled(gram, None), (Z.T * (read * weights * y)) @ Z, 1e-12)


@given(n=st.integers(100, 10**7), share=st.floats(0, 0.5))
def test_a_sample_has_distinct_rows_from_all_over(n, share):
    index = sample_index(n, min(5000, int(share * n)))
    assert (np.diff(index) > 0).all()
    assert 0 <= index[0] <= index[-1] < n
    assert np.diff(index, prepend=0, append=n).max() <= 2 * n * SAMPLE_RUN / len(index)
