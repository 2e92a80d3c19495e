"""Collecting a stream's blocks, whatever their sizes, into pieces of one size and into a sample."""

from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxlin.core.types import Array
from jaxlin.data.base import Observed
from jaxlin.data.piece import Piece
from jaxlin.data.row_keys import RowIds
from jaxlin.matrices.tiles import viewed_rows

SPARSE_ENTRIES, SPARSE_ROWS = 2**20, 2**16  # a sparse piece is full when it has either
# The sample gives the start, and steers without further passes. For many columns it is larger.
SAMPLE_ROWS, SAMPLE_ELEMENTS = 2**16, 2**21
ROWS_A_COLUMN, MOST_ELEMENTS = 60, 2**23


def dense_pieces(blocks: Iterable[Piece]) -> Iterator[Piece]:
    """One buffer, each time that it fills. XLA can read it as one tile, without a copy."""
    buffer, filled = None, 0
    for block in blocks:
        fields = block.X, block.observed, block.ids
        if buffer is None:
            capacity = viewed_rows(block.X.shape[1])
            buffer = _buffer(block, capacity)
        done = 0
        while done < len(block):
            size = min(len(block) - done, capacity - filled)
            for theirs, mine in zip(*map(jax.tree.leaves, (fields, buffer)), strict=True):
                mine[filled : filled + size] = theirs[done : done + size]
            done, filled = done + size, (filled + size) % capacity
            if not filled:
                yield Piece(*buffer)
    if buffer is not None and filled:
        yield Piece(*buffer).take(slice(filled))


def _buffer(block: Piece, rows: int) -> tuple[Array, Observed, RowIds]:
    observed = block.observed.map(lambda values: np.empty((rows, *values.shape[1:])))
    return np.empty((rows, block.X.shape[1])), observed, RowIds(np.empty(rows, np.intp))


def sparse_pieces(blocks: Iterable[Piece]) -> Iterator[Piece]:
    """Blocks stacked into pieces. Each is copied at once, as the user may write over it."""
    waiting: list[Piece] = []
    entries = rows = 0
    for block in blocks:
        waiting.append(block.take(np.arange(len(block))))
        entries, rows = entries + block.X.size, rows + len(block)
        if entries >= SPARSE_ENTRIES or rows >= SPARSE_ROWS:
            yield Piece.joined(waiting)
            waiting, entries, rows = [], 0, 0
    if rows:
        yield Piece.joined(waiting)


class Reservoir:
    """A uniform sample of the rows so far: those that have drawn the least random lots."""

    def __init__(self, first: Piece) -> None:
        width = max(first.X.size // len(first), 1)
        usual = min(SAMPLE_ROWS, SAMPLE_ELEMENTS // width)
        self._size = max(usual, min(ROWS_A_COLUMN * first.X.shape[1], MOST_ELEMENTS // width), 8)
        self._rng, self._threshold = np.random.default_rng(0), 1.0
        self._pieces: list[Piece] = []
        self._lots = np.zeros(0)

    def add(self, piece: Piece) -> None:
        lots = self._rng.random(len(piece))
        if len(lots) > self._size:
            self._threshold = min(self._threshold, np.partition(lots, self._size)[self._size])
        chosen = np.flatnonzero(lots < self._threshold)
        self._pieces.append(piece.take(chosen))
        self._lots = np.append(self._lots, lots[chosen])
        if len(self._lots) > 1.25 * self._size:
            self.sample()

    def sample(self) -> Piece:
        """The rows that are kept, in a random order so that the first few are a sample too."""
        order, joined = np.argsort(self._lots)[: self._size], Piece.joined(self._pieces)
        self._pieces.clear()
        self._pieces, self._lots = [joined.take(order)], self._lots[order]
        if len(order) == self._size:
            self._threshold = self._lots[-1]
        return self._pieces[0]
