"""Handing a dense X to XLA without copying it, in tiles whose shape does not depend on its rows.

XLA shares a NumPy buffer only if it starts on a 64-byte boundary, and copying a large X costs as
much as a dozen passes over it. So a tile is a view that starts on the boundary at or just before
its first element. What cannot be viewed is copied into tiles, a few megabytes at a time.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from jaxlin.core.buffers import ALIGNMENT, address, aligned
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array, Count
from jaxlin.matrices.block import Block

SLACK = 16  # elements by which a view can start early: 64 bytes of float32
TILE_ELEMENTS = 2**21  # enough work to hide the 30 microseconds that a launch takes
COPY_ELEMENTS = 2**19  # a copy that is used only once should still be in the cache by then
COMPACT_ELEMENTS = 500_000  # the one tile of a problem small enough to solve in one program
BLOCK_ELEMENTS = 2**15  # a block stays in L2, and XLA does not split it between threads
GRAM_ROWS = 256  # with fewer, adding up the blocks' Gram matrices costs more than forming them

MAX_GRAM_COLUMNS = 2**14


def viewed_rows(p: int) -> int:
    """How many rows of a row-major float64 X fill one tile with no need to copy it."""
    return Tiles(np.empty((0, p)), compact=False).capacity + SLACK


class Tile(Record):
    """Rows of X: flat if row-major, of shape (columns, rows) if column-major, or as they are."""

    values: Array
    shift: Count
    """How many elements come before the first row."""
    rows: int = static()
    columns: int = static()
    as_given: bool = static(default=False)

    def read(self, start: Array, size: int) -> Block:
        if self.as_given:
            values = lax.dynamic_slice_in_dim(
                self.values, start, size, allow_negative_indices=False
            )
            return Block(values.astype(float), row_axis=0)
        if self.values.ndim == 2:
            corner, shape = (0 * start, self.shift + start), (self.columns, size)
            values = lax.dynamic_slice(self.values, corner, shape, allow_negative_indices=False)
            return Block(values.astype(float), row_axis=1)
        first, length = (self.shift + start * self.columns,), (size * self.columns,)
        values = lax.dynamic_slice(self.values, first, length, allow_negative_indices=False)
        return Block(values.reshape(size, self.columns).astype(float), row_axis=0)


class Span(NamedTuple):
    """Rows ``first`` to ``stop`` of X, in a tile whose own first row is row ``origin`` of X."""

    tile: Tile
    origin: int
    first: int
    stop: int


class Tiles:
    """A dense X as tiles. ``compact`` makes it a single float64 tile, always by copying."""

    def __init__(self, X: NDArray[Any], *, compact: bool) -> None:
        self.X, self.compact = X, compact
        n, p = X.shape
        fitting = 2 ** int(math.log2(BLOCK_ELEMENTS / max(p, 1)))
        self.block_rows = max(SLACK, min(fitting, 128 if compact else 1024))
        self.unit = self.block_rows
        """Rows are shared out, sampled and summed into Gram matrices in runs of this many."""
        if not compact and p <= MAX_GRAM_COLUMNS:
            self.unit = max(self.block_rows, GRAM_ROWS)
        self.capacity = self._rows_in(COMPACT_ELEMENTS if compact else TILE_ELEMENTS)
        while compact and self.capacity < n:
            self.capacity *= 2
        self._dtype = np.float32 if X.dtype == np.float32 and not compact else np.float64
        # XLA is a little faster on columns, which is worth a transposing copy only if it is small.
        self._by_column = p > 1 and (compact or abs(X.strides[0]) < abs(X.strides[1]))
        self._spans = self._resident_spans()

    def spans(self, first: int, stop: int) -> Iterator[Span]:
        """Tiles that cover a range of rows, which starts at a multiple of ``unit``."""
        if not self._spans:
            step = self._rows_in(COPY_ELEMENTS)
            for start in range(first, stop, step):
                yield self._copy(start, min(start + step, stop), self._by_column)
        for span in self._spans:
            if span.first < stop and first < span.stop:
                yield span._replace(first=max(first, span.first), stop=min(stop, span.stop))

    def _rows_in(self, elements: int) -> int:
        return max(1, elements // max(self.X.shape[1], 1) // self.unit) * self.unit

    def _resident_spans(self) -> list[Span]:
        """Tiles for all of X, or none if it has to be copied afresh at each pass."""
        X, (n, p) = self.X, self.X.shape
        if n <= self.capacity:
            return [self._copy(0, n, self._by_column)]
        if X.dtype != self._dtype or not (X.flags.aligned and X.flags.forc and p):
            return []
        # The view starts within the cache line of X's first element, so it is mapped memory.
        shift = address(X) % ALIGNMENT // X.itemsize
        before = as_strided(X, (shift + 1,), (-X.itemsize,), writeable=False)[::-1]
        flat = as_strided(before, (X.size,), (X.itemsize,), writeable=False)
        viewed = (n - SLACK) // self.unit * self.unit
        if viewed < self.capacity:
            spans = [self._copy(0, viewed, self._by_column)]
        elif self._by_column:
            # XLA reads strips of columns quickly only if it knows their length when compiling.
            spans = [Span(Tile(flat.reshape(p, n), np.int64(shift), n, p), 0, 0, viewed)]
        else:
            spans = []
            for first in range(0, viewed, self.capacity):
                origin = min(first, viewed - self.capacity)  # the last tile overlaps its neighbour
                stop = origin + self.capacity
                tile = Tile(flat[origin * p : stop * p + SLACK], np.int64(shift), self.capacity, p)
                spans.append(Span(tile, origin, first, stop))
        return [*spans, self._copy(viewed, n, by_column=False)]

    def _copy(self, first: int, stop: int, by_column: bool) -> Span:
        rows, p = self.X[first:stop], self.X.shape[1]
        if by_column:
            values = aligned((p, self.capacity), self._dtype)
            values[:, : len(rows)] = rows.T
        else:
            values = aligned((self.capacity * p + SLACK,), self._dtype)
            values[: rows.size].reshape(rows.shape)[...] = rows
        return Span(Tile(values, np.int64(0), self.capacity, p), first, first, stop)
