"""Sums of a function over the rows of the data, one block at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from jaxlin.core.buffers import aligned
from jaxlin.core.compiled import call, launch, to_host
from jaxlin.core.control import Array
from jaxlin.core.record import Record, static
from jaxlin.core.threads import share
from jaxlin.matrices.block import Block, Scaling
from jaxlin.matrices.tiles import Tile, Tiles

GATHER_ROWS = 6000  # a larger sample is read in place, in runs of a few hundred rows
SAMPLE_RUN = 8  # neighbouring rows of a column-major X share a cache line


class Observed(NamedTuple):
    """What each row has besides its columns."""

    y: Array
    weights: Array | None
    """It has a column for each fit, if several are made at once."""
    offset: Array | None

    def map(self, function: Callable[[Array], Array]) -> "Observed":
        return Observed(*(None if values is None else function(values) for values in self))


class Batch(NamedTuple):
    """One block of rows, as a summed function sees it."""

    design: Block
    observed: Observed
    live: Array

    def weigh(self, values: Array) -> Array:
        """Apply the rows' weights. Dead rows are masked, since zero times NaN is NaN."""
        live, weights = self.live, self.observed.weights
        if weights is not None:
            values = values * jnp.broadcast_to(weights, values.shape)
        return jnp.where(jnp.broadcast_to(live, values.shape), values, 0.0)


Summand = Callable[[Batch], Any]
"""A ``jax.tree_util.Partial`` that gives a pytree of sums over a batch."""


class Chunk(Record):
    """The rows of one tile. It can be passed into a compiled program."""

    tile: Tile
    observed: Observed
    scaling: Scaling
    bounds: Array
    """The first row, the row to stop at, and the distance between the runs that are read."""
    unit: int = static()
    block_rows: int = static()

    def total(self, summand: Summand, *, gram: bool = False) -> Any:
        return call(_total_by_runs if gram else _total_by_blocks, self, summand)

    def launch(self, summand: Summand, gram: bool) -> Any:
        return launch(_total_by_runs if gram else _total_by_blocks, self, summand)

    def batch(self, start: Array, size: int) -> Batch:
        """A batch that would run past the tile starts earlier, and those rows are dead."""
        first = jnp.minimum(start, self.tile.rows - size)
        observed = self.observed.map(
            lambda a: lax.dynamic_slice_in_dim(a, first, size, allow_negative_indices=False)
        )
        rows = first + jnp.arange(size)
        live = (rows >= start) & (rows < self.bounds[1])
        if observed.weights is not None:
            live &= (observed.weights > 0).reshape(size, -1).any(axis=1)
        return Batch(self.scaling.design(self.tile.read(first, size), live), observed, live)

    def _total(self, summand: Summand, size: int) -> Any:
        def part(start: Array) -> Any:
            return summand(self.batch(start, size))

        def add(state: tuple[Array, Any]) -> tuple[Array, Any]:
            start, total = state
            following = start + size
            skip = jnp.where(lax.rem(following, self.unit) == 0, self.bounds[2] - self.unit, 0)
            return following + skip, jax.tree.map(jnp.add, total, part(start))

        part = jax.jit(part, inline=True)  # traced once, for its shapes and for the loop
        zero = jax.tree.map(lambda a: jnp.zeros(a.shape), part.eval_shape(self.bounds[0]))
        return lax.while_loop(lambda s: s[0] < self.bounds[1], add, (self.bounds[0], zero))[1]


def _total_by_blocks(chunk: Chunk, summand: Summand) -> Any:
    return chunk._total(summand, chunk.block_rows)


def _total_by_runs(chunk: Chunk, summand: Summand) -> Any:
    return chunk._total(summand, chunk.unit)


class Whole(Record):
    """All the rows as one batch. With no loop over blocks, reverse mode can pass through a sum."""

    batch: Batch
    scaling: Scaling

    @staticmethod
    def of(X: Array, observed: Observed, scaling: Scaling, live: Array) -> "Whole":
        """Dead rows take the values of a live one, since a NaN there would reach derivatives."""

        def filled(values: Array) -> Array:
            return jnp.where(
                live.reshape(-1, *[1] * (values.ndim - 1)), values, values[live.argmax()]
            )

        raw = Block(jnp.where(live[None], X.T, 0.0), row_axis=1)
        return Whole(Batch(scaling.design(raw, live), observed.map(filled), live), scaling)

    def total(self, summand: Summand, *, gram: bool = False) -> Any:
        return summand(self.batch)


class HostRows(Record):
    """Rows that are summed from the host, by launching one program for each chunk."""

    scaling: Scaling

    def __len__(self) -> int:
        """How many rows are read."""
        raise NotImplementedError

    @property
    def at_hand(self) -> int:
        """The largest sample that costs less than a pass."""
        return len(self)

    def sample(self, size: int) -> "HostRows":
        """About ``size`` rows, spread through the data."""
        raise NotImplementedError

    def total(self, summand: Summand, *, gram: bool = False) -> Any:
        raise NotImplementedError

    def chunks(self) -> Iterator[Chunk]:
        """All the rows in order. Each chunk is valid only until the next is asked for."""
        raise NotImplementedError


class Rows(HostRows):
    """An array in memory."""

    matrix: Tiles
    observed: Observed
    """Aligned, and long enough for any tile to take its whole share."""
    stride: int = 1
    """Only one run of rows in this many is read."""

    @staticmethod
    def of(matrix: Tiles, observed: Observed, scaling: Scaling) -> "Rows":
        n = len(matrix.X)
        length = matrix.capacity + (0 if n <= matrix.capacity else n)

        def padded(values: NDArray[Any]) -> NDArray[Any]:
            buffer = aligned((length, *values.shape[1:]), values.dtype)
            buffer[:n] = values
            buffer[n : n + matrix.unit] = values[0]  # a loss never sees uninitialised memory
            return buffer

        return Rows(scaling, matrix, observed.map(padded))

    def __len__(self) -> int:
        periods, rest = divmod(len(self.matrix.X), self.stride * self.matrix.unit)
        return periods * self.matrix.unit + min(rest, self.matrix.unit)

    def sample(self, size: int) -> "Rows":
        X = self.matrix.X
        if size > min(self.matrix.capacity, GATHER_ROWS, len(X) // 2):
            return self.replace(stride=max(1, round(len(X) / size)))
        index = sample_index(len(X), size)
        matrix = Tiles(np.ascontiguousarray(X[index]), compact=False)
        return Rows.of(matrix, self.observed.map(lambda values: values[index]), self.scaling)

    def chunks(self) -> Iterator[Chunk]:
        return self._chunks(0, len(self.matrix.X))

    def total(self, summand: Summand, *, gram: bool = False) -> Any:
        """The sum over all rows. Its order is fixed, so the result is the same at every call."""

        def lane(first: int, stop: int) -> Any:
            return add_up(chunk.launch(summand, gram) for chunk in self._chunks(first, stop))

        (n, p), period = self.matrix.X.shape, self.stride * self.matrix.unit
        work = len(self) * (p + 20) * (1 + gram * p // 32)  # a loss costs as much as 20 columns
        total, *others = share(lane, n, work, period)
        for other in others:
            total = jax.tree.map(np.add, total, other)
        return total

    def _chunks(self, first: int, stop: int) -> Iterator[Chunk]:
        matrix = self.matrix
        period = self.stride * matrix.unit
        for tile, origin, low, high in matrix.spans(first, stop):
            low = -(-low // period) * period
            if low < high:
                own = slice(origin, origin + tile.rows)
                observed = Observed(*(a if a is None else a[own] for a in self.observed))
                bounds = np.array([low - origin, high - origin, period])
                yield Chunk(tile, observed, self.scaling, bounds, matrix.unit, matrix.block_rows)


def add_up(launched: Iterable[Any]) -> Any:
    """Add results as they arrive, with one launch always ahead and no more held in memory."""
    total = None
    for result, _ in itertools.pairwise(itertools.chain(launched, [None])):
        result = to_host(result)
        total = result if total is None else jax.tree.map(np.add, total, result)
    return total


def sample_index(n: int, size: int) -> NDArray[np.intp]:
    """Short runs of rows, one from each of many equal stretches, so that sorted data are fair."""
    runs = max(1, size // SAMPLE_RUN)
    stretch = n / runs
    jitter = np.random.default_rng(0).random(runs) * (stretch - SAMPLE_RUN)
    starts = (np.arange(runs) * stretch + jitter).astype(np.intp)
    return (starts[:, None] + np.arange(SAMPLE_RUN)).ravel()
