"""Passes over a stream, in memory that does not grow with its rows."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxlin.core.control import Array
from jaxlin.core.progress import Progress
from jaxlin.data.columns import column_moments
from jaxlin.data.fingerprint import fingerprint
from jaxlin.data.hosts import Hosts
from jaxlin.data.rows import Chunk, Observed, Rows, Summand, add_up
from jaxlin.data.source import Source, Tally, scaled
from jaxlin.inputs.batches import Batches, Part
from jaxlin.inputs.checks import as_weights, live_rows, require_finite
from jaxlin.inputs.frames import as_table, frame_levels, is_frame, merged_levels, numeric
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.tiles import Tiles, viewed_rows
from jaxlin.models.loss import Loss

# The first pass keeps a random sample, which gives the start and steers without further passes.
SAMPLE_ROWS, SAMPLE_ELEMENTS = 2**16, 2**21
ROWS_A_COLUMN, MOST_ELEMENTS = 60, 2**23  # for many columns, it is larger


class Stream(Source):
    """Blocks of any size are copied into one buffer, less their rows of weight zero."""

    name = "a stream"

    def __init__(self, batches: Batches, loss: Loss, progress: bool | None) -> None:
        super().__init__(loss, Hosts())
        self._batches, self._progress, self._passes = batches, progress, 0
        self._first: tuple[int, int] | None = None
        """How many rows the first pass had, and their fingerprint."""
        self._opened: Iterator[Part] | None = None
        self._buffer: Part | None = None

    def levels(self) -> Any:
        """Only categories need a pass of their own."""
        empty: list[Part] = []
        parts, found = self._batches.parts(), None
        for k, part in enumerate(parts):
            with _in_block(k):
                table = as_table(part.X)
                if is_frame(table):
                    weights = as_weights(part.weights, len(table), whole=False)
                    own = len(table), frame_levels(table, weights)
                    found = own if found is None else merged_levels([found, own])
            if len(table) and (found is None or all(c.seen is None for c in found[1])):
                self._opened = itertools.chain(iter([*empty, part]), parts)
                break
            empty += [part] * (not len(table))
        return found

    def survey(self) -> Tally:
        tally, rng = None, np.random.default_rng(0)
        for X, observed in self._pass():
            mean, sd, _ = column_moments(Tiles(X, compact=False), observed.weights, exact=True)
            own = Tally.of(len(X), observed.weights, mean, sd)
            if tally is None:
                p = max(X.shape[1], 1)
                size = min(SAMPLE_ROWS, SAMPLE_ELEMENTS // p)
                self._kept = _like(
                    Part(X, *observed), max(size, min(ROWS_A_COLUMN * p, MOST_ELEMENTS // p), 8)
                )
            seen = np.arange(len(X)) + (0 if tally is None else tally.n)
            size = len(self._kept.X)  # each row so far is as likely as any other to be kept
            slots = np.where(seen < size, seen, rng.integers(seen + 1))
            _copy(Part(X, *observed), slots < size, self._kept, slots[slots < size])
            tally = own if tally is None else tally.plus(own)
        if tally is None:
            raise ValueError(
                "the stream has no rows of positive weight. If it should have, check that the "
                "function starts afresh at each call"
            )
        self._n, self.at_hand = tally.n, min(tally.n, len(self._kept.X))
        return tally

    def sample(self, size: int) -> tuple[Array, Observed]:
        rows = slice(0, int(self.at_hand), max(1, int(self.at_hand // size)))
        return self._kept.X[rows], Observed(*self._kept[1:]).map(lambda values: values[rows])

    def settle(self, finish: Callable[[Observed], Observed]) -> None:
        self._finish = finish

    def total(self, summand: Summand, scaling: Scaling, gram: bool, share: float) -> Any:
        if share == 1 and not (gram and self.at_hand == self._n):
            return add_up(rows.total(summand, gram=gram) for rows in self._rows(scaling))
        X, observed = self.sample(self._n)
        rows = Rows.of(Tiles(X, compact=False), self._finish(observed), scaling)
        if share * self._n < 0.7 * len(rows):
            rows = rows.sample(round(share * self._n))
        return scaled(rows.total(summand, gram=gram), share * self._n / len(rows))

    def chunks(self, scaling: Scaling) -> Iterator[Chunk]:
        for rows in self._rows(scaling):
            yield from rows.chunks()

    def panels(self) -> Iterator[tuple[Array, Array | None]]:
        return ((X, observed.weights) for X, observed in self._pass())

    def _rows(self, scaling: Scaling) -> Iterator[Rows]:
        for X, observed in self._pass():
            yield Rows.of(Tiles(X, compact=False), self._finish(observed), scaling)

    def _pass(self) -> Iterator[tuple[Array, Observed]]:
        """The buffer each time it fills. Rows unlike the first pass's end in an error."""
        n, hashed, labels = 0, 0, len(self.book.numbers)
        self._passes += 1
        with Progress(
            f"pass {self._passes}", self._progress, self._first and self._first[0]
        ) as bar:
            for part in self._filled():
                n += len(part.X)
                if self._batches.verified:
                    hashed = (hashed + fingerprint(*(a for a in part if a is not None))) % 2**64
                if self._first and (n > self._first[0] or len(self.book.numbers) > labels):
                    raise self._changed("more rows, or other labels,")
                yield part.X, Observed(*part[1:])
                bar.update(n)
        if self._first and self._first != (n, hashed):
            short = f"{n:,} rows" if n else "no rows"
            raise self._changed("other values" if n == self._first[0] else short)
        self._first = n, hashed

    def _changed(self, found: str) -> ValueError:
        assert self._first is not None
        return ValueError(
            f"the stream gave {found} on pass {self._passes}, after {self._first[0]:,} rows on the "
            "first. Its function must start afresh and yield the same rows at each call"
        )

    def _filled(self) -> Iterator[Part]:
        parts, self._opened, filled = self._opened or self._batches.parts(), None, 0
        for k, given in enumerate(parts):
            with _in_block(k):
                part = self._checked(given)
            assert self._buffer is not None
            buffer, done = self._buffer, 0
            while done < len(part.X):
                size = min(len(part.X) - done, len(buffer.X) - filled)
                _copy(part, slice(done, done + size), buffer, slice(filled, filled + size))
                done, filled = done + size, (filled + size) % len(buffer.X)
                if not filled:
                    yield buffer
        if filled:
            yield Part(*(a if a is None else a[:filled] for a in buffer))

    def _checked(self, part: Part) -> Part:
        table = as_table(part.X)
        observed = self._observed(part, len(table))
        X, live = (
            numeric(table, self.schema, observed.weights, self.name),
            live_rows(observed.weights),
        )
        if self._first is None:
            require_finite("X", X, observed.weights)
        part = Part(X[live], *observed.map(lambda values: values[live]))
        if self._buffer is None:
            self._buffer = _like(part, viewed_rows(X.shape[1]))
        for name, own, first in zip(Part._fields, part, self._buffer, strict=True):
            if _form(own) != _form(first):
                raise ValueError(f"{name} has {_form(own)}, but in the first block {_form(first)}")
        return part


def _form(values: Array | None) -> str:
    if values is None:
        return "no entries"
    return f"{values.shape[1]} columns" if values.ndim > 1 else "one entry a row"


def _like(part: Part, rows: int) -> Part:
    return Part(*(a if a is None else np.empty((rows, *a.shape[1:])) for a in part))


def _copy(source: Part, rows: Any, target: Part, places: Any) -> None:
    for theirs, mine in zip(source, target, strict=True):
        if mine is not None:
            mine[places] = theirs[rows]


@contextlib.contextmanager
def _in_block(k: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"in block {k}, {error}"
        ) from error
