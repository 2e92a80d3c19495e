"""Dense rows whose kernels XLA fuses with reading them, so that a pass costs one trip to memory."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from jaxlin.core.buffers import aligned
from jaxlin.core.compiled import call, launch, to_host
from jaxlin.core.record import static
from jaxlin.core.threads import share
from jaxlin.core.types import Array
from jaxlin.data.base import Batch, Data, Kernel, Observed, added, sample_index
from jaxlin.data.on_host import HostRows, host_rows
from jaxlin.matrices.block import Block, Scaling
from jaxlin.matrices.tiles import Tile, Tiles

GATHER_ROWS = 6000  # a larger sample is read in place, in runs of a few hundred rows


class Chunk(Data):
    """The rows of one tile. It can be passed into a compiled program."""

    is_traceable = True

    tile: Tile
    observed: Observed
    scaling: Scaling
    bounds: Array
    """The first row, the row to stop at, and the distance between the runs that are read."""
    unit: int = static()
    block_rows: int = static()

    def sum(self, kernel: Kernel, *, gram: bool = False, numbers: int = 1) -> Any:
        return call(_total_by_runs if gram else _total_by_blocks, self, kernel)

    def launch(self, kernel: Kernel, gram: bool) -> Any:
        return launch(_total_by_runs if gram else _total_by_blocks, self, kernel)

    def __len__(self) -> int:
        first, stop, period = self.bounds
        periods, rest = divmod(int(stop - first), int(period))
        return periods * self.unit + min(rest, self.unit)

    def sample(self, size: int) -> Chunk:
        period = self.unit * max(1, round(len(self) / size))
        return self.replace(bounds=np.append(self.bounds[:2], period))

    def on_host(self) -> HostRows:
        """The rows of a compact tile, for NumPy."""
        n, values = len(self), self.tile.values
        X = (
            values.T[:n]
            if values.ndim == 2
            else values[: n * self.tile.columns].reshape(n, self.tile.columns)
        )
        return host_rows(X, self.observed.map(lambda each: each[:n]), self.scaling, np.arange(n))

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

    def _total(self, kernel: Kernel, size: int) -> Any:
        def part(start: Array) -> Any:
            return kernel(self.batch(start, size))

        def add(state: tuple[Array, Any]) -> tuple[Array, Any]:
            start, total = state
            following = start + size
            skip = jnp.where(lax.rem(following, self.unit) == 0, self.bounds[2] - self.unit, 0)
            return following + skip, jax.tree.map(jnp.add, total, part(start))

        part = jax.jit(part, inline=True)  # traced once, for its shapes and for the loop
        zero = jax.tree.map(lambda a: jnp.zeros(a.shape), part.eval_shape(self.bounds[0]))
        return lax.while_loop(lambda s: s[0] < self.bounds[1], add, (self.bounds[0], zero))[1]


def _total_by_blocks(chunk: Chunk, kernel: Kernel) -> Any:
    return chunk._total(kernel, chunk.block_rows)


def _total_by_runs(chunk: Chunk, kernel: Kernel) -> Any:
    return chunk._total(kernel, chunk.unit)


class Whole(Data):
    """The rows of a trace as one batch. Having no loop over blocks, it allows reverse mode."""

    is_traceable = True

    batch: Batch

    @staticmethod
    def of(X: Array, observed: Observed, scaling: Scaling, live: Array) -> Whole:
        """Dead rows take the values of a live one, since a NaN there would reach derivatives."""

        def filled(values: Array) -> Array:
            return jnp.where(
                live.reshape(-1, *[1] * (values.ndim - 1)), values, values[live.argmax()]
            )

        raw = Block(jnp.where(live[None], X.T, 0.0), row_axis=1)
        return Whole(Batch(scaling.design(raw, live), observed.map(filled), live))

    def sum(self, kernel: Kernel, *, gram: bool = False, numbers: int = 1) -> Any:
        return kernel(self.batch)

    @property
    def columns(self) -> Array:
        """The design, with a row for each of its columns."""
        return cast(Block, self.batch.design).values


class TiledRows(Data):
    """An array in memory."""

    scaling: Scaling
    tiles: Tiles
    observed: Observed
    """Aligned, and long enough for any tile to take its whole share."""
    stride: int = 1
    """Only one run of rows in this many is read."""

    @staticmethod
    def of(tiles: Tiles, observed: Observed, scaling: Scaling) -> TiledRows:
        n = len(tiles.X)
        length = tiles.capacity + (0 if n <= tiles.capacity else n)

        def padded(values: NDArray[Any]) -> NDArray[Any]:
            buffer = aligned((length, *values.shape[1:]), values.dtype)
            buffer[:n] = values
            buffer[n : n + tiles.unit] = values[0]  # a loss never sees uninitialised memory
            return buffer

        return TiledRows(scaling, tiles, observed.map(padded))

    def __len__(self) -> int:
        periods, rest = divmod(len(self.tiles.X), self.stride * self.tiles.unit)
        return periods * self.tiles.unit + min(rest, self.tiles.unit)

    def sample(self, size: int) -> TiledRows:
        X = self.tiles.X
        if size > min(self.tiles.capacity, GATHER_ROWS, len(X) // 2):
            return self.replace(stride=max(1, round(len(X) / size)))
        index = sample_index(len(X), size)
        tiles = Tiles(np.ascontiguousarray(X[index]), compact=False)
        return TiledRows.of(tiles, self.observed.map(lambda values: values[index]), self.scaling)

    def chunks(self) -> Iterator[Chunk]:
        return self._chunks(0, len(self.tiles.X))

    def sum(self, kernel: Kernel, *, gram: bool = False, numbers: int = 1) -> Any:

        def in_thread(first: int, stop: int) -> Any:
            return add_up(chunk.launch(kernel, gram) for chunk in self._chunks(first, stop))

        (n, p), period = self.tiles.X.shape, self.stride * self.tiles.unit
        work = len(self) * (p + 20)  # a loss costs as much as 20 columns
        if gram:
            work *= 1 + p // 32
        return functools.reduce(added, share(in_thread, n, work, period))

    def _chunks(self, first: int, stop: int) -> Iterator[Chunk]:
        tiles = self.tiles
        period = self.stride * tiles.unit
        for tile, origin, low, high in tiles.spans(first, stop):
            low = -(-low // period) * period
            if low < high:
                own = slice(origin, origin + tile.rows)
                observed = self.observed.map(operator.itemgetter(own))
                bounds = np.array([low - origin, high - origin, period])
                yield Chunk(tile, observed, self.scaling, bounds, tiles.unit, tiles.block_rows)


def add_up(launched: Iterable[Any]) -> Any:
    """Add results as they arrive, with one launch always ahead and no more held in memory."""
    total = None
    for result, _ in itertools.pairwise(itertools.chain(launched, [None])):
        total = added(total, to_host(result))
    return total
