"""Passes over a stream, in memory that does not grow with its rows."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.progress import Progress
from jaxlin.core.types import Array
from jaxlin.data.base import Observed
from jaxlin.data.buffers import Reservoir, dense_pieces, sparse_pieces
from jaxlin.data.hosts import Hosts
from jaxlin.data.in_memory import Execution
from jaxlin.data.piece import Piece, Tally
from jaxlin.data.row_keys import Copies, RowIds, fingerprint, row_hashes, scrambled
from jaxlin.data.source import Source
from jaxlin.data.tiled import Chunk
from jaxlin.inputs import storage
from jaxlin.inputs.batches import Batches, Part
from jaxlin.inputs.checks import as_weights, live_rows, require_finite
from jaxlin.inputs.frames import as_table, frame_levels, is_frame, merged_levels, numeric
from jaxlin.inputs.sparse import Sparse, as_csr, is_scipy
from jaxlin.matrices.block import Scaling
from jaxlin.models.loss import Loss


class _Pass(NamedTuple):
    """What a pass has read, by which it is compared with the first."""

    n: int = 0
    content: int = 0
    """A fingerprint of the rows."""
    order: int = 0
    """One of the rows together with their positions."""

    def after(self, piece: Piece, hashes: Array) -> _Pass:
        placed = hashes + scrambled(piece.ids.positions)
        content, order = self.content + fingerprint(hashes), self.order + fingerprint(placed)
        return _Pass(self.n + len(piece), content % 2**64, order % 2**64)


class Stream(Source):
    """The user's blocks, checked, less their rows of weight zero, and regrouped into pieces."""

    name = "a stream"

    def __init__(self, batches: Batches, loss: Loss, hosts: Hosts, progress: bool | None) -> None:
        super().__init__(loss, hosts)
        self._batches, self._progress, self._passes = batches, progress, 0
        self._first: _Pass | None = None
        self._opened: Iterator[Part] | None = None
        """The blocks, if :meth:`levels` has begun to read them."""
        self._forms: list[str] = []
        """The shape of each field in the first block."""
        self._kept: Piece | None = None
        self._copies = Copies()
        self._needs_keys = self._needs_order = False

    def levels(self) -> Any:
        """Read as far as it takes to know the columns, which only for categories is a pass."""
        empty: list[Part] = []
        parts, found = self._batches.parts(), None
        for k, part in enumerate(parts):
            with _in_block(k):
                table = _table(part.X)
                if is_frame(table):
                    weights = as_weights(part.weights, len(table), whole=False)
                    own = len(table), frame_levels(table, weights)
                    found = own if found is None else merged_levels([found, own])
            if len(table) and (found is None or all(c.seen is None for c in found[1])):
                self._opened = itertools.chain(iter([*empty, part]), parts)
                break
            if not len(table):
                empty.append(part)
        return [] if found is None and self._opened is None else found

    def survey(self) -> Tally | None:
        tally = reservoir = None
        for piece, hashes in self._pass():
            tally = piece.tally() if tally is None else tally.plus(piece.tally())
            reservoir = reservoir or Reservoir(piece)
            reservoir.add(piece)
            self._copies.count(hashes)
        if tally is not None and reservoir is not None:
            self._kept = reservoir.sample()
            self.share_at_hand = len(self._kept) / tally.n
        return tally

    def sample(self, size: int) -> Piece | None:
        return self._kept and self._kept.take(slice(size))

    def settle(self, finish: Callable[[Observed], Observed], blank: Piece) -> None:
        super().settle(finish, blank)
        self._kept = self._kept and self._kept.holding(finish(self._kept.observed))

    def identify(self, *, by_position: bool) -> None:
        self._needs_keys = not by_position
        self._needs_order = by_position or self._copies.need_positions
        if self._needs_keys and (kept := self._kept) is not None:
            # A fold starts from its part of the sample, which must not see its held-out rows.
            hashes, copies = row_hashes(kept.X) + _hashes_of(kept.observed), Copies()
            copies.count(hashes)
            self._kept = self._keyed(kept, hashes, copies.numbering()(hashes))

    def _keyed(self, piece: Piece, hashes: Array, copy_numbers: Array) -> Piece:
        """The piece with a key for each row. Equal rows on different hosts get different keys."""
        salt, positions = self.hosts.index << 40, piece.ids.positions
        if self._needs_order:
            keys = scrambled(positions, salt)
        else:
            keys = scrambled(hashes ^ scrambled(copy_numbers, salt))
        return Piece(piece.X, piece.observed, RowIds(positions, keys))

    def live(self) -> Array:
        has_all = self._first is not None and self._first.n == self.given
        return np.arange(self.given) if has_all else super().live()

    def map_at_hand[T](self, function: Callable[[Piece], T]) -> Iterable[T]:
        return [] if self._kept is None else [function(self._kept)]

    def chunks(self, scaling: Scaling) -> Iterator[Chunk]:
        for piece in self.pieces():
            yield from piece.rows(scaling, Execution.FUSED).chunks()

    def pieces(self) -> Iterator[Piece]:
        """A later pass, with y and the offset as the loss takes them."""
        number_copies = self._copies.numbering()
        for piece, hashes in self._pass():
            finished = piece.holding(self._finish(piece.observed))
            if self._needs_keys:
                # Labels are numbered as they first appear, so the loss's own codes are hashed.
                content = hashes - _hashes_of(piece.observed) + _hashes_of(finished.observed)
                finished = self._keyed(finished, content, number_copies(hashes))
            yield finished

    def _pass(self) -> Iterator[tuple[Piece, Array]]:
        """Read every piece with its rows' hashes. Rows unlike the first pass's are an error."""
        first, read, labels = self._first, _Pass(), len(self.book.numbers)
        self._passes += 1
        with Progress(f"pass {self._passes}", self._progress, first and first.n) as bar:
            for piece in self._regrouped():
                hashes = np.zeros(len(piece), np.uint64)
                if self._batches.verified:
                    hashes = row_hashes(piece.X) + _hashes_of(piece.observed)
                read = read.after(piece, hashes)
                if first and (read.n > first.n or len(self.book.numbers) > labels):
                    raise self._changed(first, "more rows, or other labels,")
                if first and self._needs_order and piece.ids.positions[-1] >= self.given:
                    raise self._reordered()
                yield piece, hashes
                bar.update(read.n)
        if first is None:
            self._first = read
        elif read.n < first.n:
            raise self._changed(first, f"{read.n:,} rows" if read.n else "no rows")
        elif read.content != first.content:
            raise self._changed(first, "other values")
        elif self._needs_order and read.order != first.order:
            raise self._reordered()

    def _changed(self, first: _Pass, found: str) -> ValueError:
        return ValueError(
            f"the stream gave {found} on pass {self._passes}, after {first.n:,} rows on the "
            "first. Its function must start afresh and yield the same rows at each call"
        )

    def _reordered(self) -> ValueError:
        reason = "a label that is given for each row is matched to it by position"
        if self._needs_keys:
            reason = "many of its rows are copies of others, which only their positions tell apart"
        return ValueError(
            f"the stream's rows came in another order on pass {self._passes}, but {reason}. Its "
            "function must yield them in the same order at each call"
        )

    def _regrouped(self) -> Iterator[Piece]:
        blocks = self._blocks()
        if (block := next(blocks, None)) is not None:  # the first settles whether they are sparse
            regrouped = sparse_pieces if self.sparse else dense_pieces
            yield from regrouped(itertools.chain([block], blocks))

    def _blocks(self) -> Iterator[Piece]:
        parts, self._opened, position = self._opened or self._batches.parts(), None, 0
        for k, part in enumerate(parts):
            with _in_block(k):
                X, observed = self._checked(part)
            block = Piece(X, observed, RowIds(np.arange(position, position + len(X))))
            position, live = position + len(X), live_rows(observed.weights)
            yield block if isinstance(live, slice) else block.take(live)
        if self._first is None:
            self.given = position

    def _checked(self, part: Part) -> tuple[Any, Observed]:
        table = _table(part.X)
        observed = self._observed(part, len(table))
        X = numeric(table, self.schema, observed.weights)
        if self._first is None:
            require_finite("X", X, observed.weights)
        forms = list(map(_form, (X, *observed)))
        if not self._forms:
            self._forms = forms
            self.sparse = isinstance(X, Sparse) and storage.keeps_blocks_sparse(X.shape[1])
        for name, own, first in zip(Part._fields, forms, self._forms, strict=True):
            if own != first:
                raise ValueError(f"{name} has {own}, but in the first block {first}")
        if isinstance(X, Sparse):
            return X if self.sparse else X.csr.toarray(), observed
        return Sparse(as_csr(X)) if self.sparse else X, observed


def _table(X: Any) -> Any:
    """A sparse block stays so, however few its rows."""
    return Sparse(as_csr(X)) if is_scipy(X) else as_table(X)


def _hashes_of(observed: Observed) -> Array:
    return row_hashes(*observed.map(lambda values: np.ascontiguousarray(values, float)), seed=1)


def _form(values: Array | None) -> str:
    if values is None:
        return "no entries"
    return f"{values.shape[1]} columns" if len(values.shape) > 1 else "one entry a row"


@contextlib.contextmanager
def _in_block(k: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"in block {k}, {error}"
        ) from error
