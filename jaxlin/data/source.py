"""Rows that are not one array on the host: a stream, or shards on devices, on one host or several.

All that can be done with them is to add up a function of their pieces. A pass costs the same for
one such sum as for many, so jobs that run in :class:`Lockstep` share their passes.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxlin.core.devices import no_mesh
from jaxlin.core.lockstep import Lockstep
from jaxlin.core.types import Array
from jaxlin.data.base import Observed, added
from jaxlin.data.hosts import Hosts
from jaxlin.data.piece import Piece, Tally
from jaxlin.data.row_keys import Scheme
from jaxlin.data.tiled import Chunk
from jaxlin.inputs.batches import Part
from jaxlin.inputs.checks import (
    as_numbers,
    as_weights,
    live_rows,
    per_row,
    require_finite,
    require_within,
)
from jaxlin.inputs.frames import Schema
from jaxlin.inputs.labels import LabelBook, read_labels, require_labels
from jaxlin.inputs.series import column_names, require_aligned, require_same_columns
from jaxlin.matrices.block import Scaling
from jaxlin.models.loss import Loss


class Query(NamedTuple):
    """A sum that is wanted: of ``function`` over the pieces, with their weights times a scheme."""

    function: Callable[[Piece], Any]
    scheme: Scheme | None = None


class Source:
    """One process's rows. Until :meth:`settle`, labels are the numbers in ``book``."""

    name: str
    """What it is, for messages."""
    given: int
    """How many rows the survey met, whatever their weights."""

    def __init__(self, loss: Loss, hosts: Hosts) -> None:
        self.loss, self.hosts, self.book = loss, hosts, LabelBook()
        self.lockstep = Lockstep(self._serve)
        self.schema: Schema = None
        self.sparse = False
        self.share_at_hand = 1.0
        """The share of its rows that can be read without a pass."""
        self._y_columns: list[Any] | None = None

    def levels(self) -> Any:
        """The number of rows and what each column holds, if the blocks are frames.

        It is None for arrays, and an empty list if there are no blocks to tell by.
        """
        raise NotImplementedError

    def survey(self) -> Tally | None:
        """Check all the rows. The result is None if none has any weight."""
        raise NotImplementedError

    def sample(self, size: int) -> Piece | None:
        """About ``size`` rows of positive weight on the host, or None if there are none."""
        raise NotImplementedError

    def settle(self, finish: Callable[[Observed], Observed], blank: Piece) -> None:
        """Say how y and the offset become what the loss takes.

        ``blank`` has made-up rows, from which a host with none learns the shape of its sums.
        """
        self._finish, self._blank = finish, blank

    def identify(self, *, by_position: bool) -> None:
        """Give rows ``keys`` in later passes, or else check that their positions stay the same."""

    def outline(self) -> Observed | None:
        """The y, weights and offsets of all this process's rows, if they are held in memory."""
        return None

    def live(self) -> Array:
        """The positions of this process's rows of positive weight. A stream may need a pass."""
        return np.concatenate([np.zeros(0, np.intp), *self.map_pieces(_live_positions)])

    def pieces(self) -> Iterable[Piece]:
        """One pass over this process's rows. A piece lasts until the next is asked for."""
        raise NotImplementedError

    def map_pieces[T](self, function: Callable[[Piece], T]) -> Iterable[T]:
        return map(function, self.pieces())

    def map_at_hand[T](self, function: Callable[[Piece], T]) -> Iterable[T]:
        """``function`` of the pieces that can be read without a pass."""
        raise NotImplementedError

    def chunks(self, scaling: Scaling) -> Iterator[Chunk]:
        raise NotImplementedError

    def sum(self, query: Query) -> Any:
        """The sum over the rows of all hosts, from a pass that other jobs may share."""
        return self.lockstep.ask([query])[0]

    def sum_at_hand(self, query: Query) -> Any:
        return self._summed([query], self.map_at_hand)[0]

    def visit(self, query: Query) -> None:
        """A pass of its own, in which the function sees this process's pieces one at a time."""

        def each_piece() -> None:
            for piece in self.pieces():
                if (own := piece.weighted(query.scheme)).has_weight:
                    query.function(own)

        with outside_any_trace():
            self.hosts.gather(each_piece)

    def _serve(self, queries: list[Query]) -> list[Any]:
        return self._summed(queries, self.map_pieces)

    def _summed(self, queries: list[Query], each: Callable[..., Iterable[Any]]) -> list[Any]:
        totals: list[Any] = [None] * len(queries)

        def answers(piece: Piece) -> list[Any]:
            weighted = (piece.weighted(query.scheme) for query in queries)
            return [
                query.function(own) if own.has_weight else None
                for query, own in zip(queries, weighted, strict=True)
            ]

        def add_up() -> None:
            for results in each(answers):
                totals[:] = map(added, totals, results, strict=True)

        with outside_any_trace():
            self.hosts.gather(add_up)  # an error on one host is raised on all
            for k, query in enumerate(queries):
                if totals[k] is None:
                    totals[k] = self._zeros(query)
            return self.hosts.sum(totals)

    def _zeros(self, query: Query) -> Any:
        blank = self._blank
        if query.scheme is not None:
            blank = blank.holding(blank.observed.times(np.ones_like(query.scheme(blank.ids))))
        return jax.tree.map(np.zeros_like, query.function(blank))

    def _observed(self, part: Part, n: int) -> Observed:
        """Checked, and in float64."""
        require_aligned(**part._asdict())
        self._y_columns = self._y_columns or column_names(part.y)
        require_same_columns("the first y", self._y_columns, "a later one", part.y)
        require_same_columns("y", self._y_columns, "offset", part.offset)
        loss, weights, offset = self.loss, as_weights(part.weights, n, whole=False), part.offset
        if loss.labels is None:
            y = per_row("y", as_numbers("y", part.y), n).astype(float, copy=False)
            require_finite("y", y, weights)
            if loss.support is not None:
                require_within("y", y, loss.support, weights, f"the loss {loss}")
        else:
            labels, y, live = read_labels("y", part.y, n), np.zeros(n), live_rows(weights)
            require_labels(labels.values, weights)
            y[live] = self.book.numbered(labels._replace(values=labels.values[live]))
        if offset is not None:
            offset = as_numbers("offset", offset).astype(float, copy=False)
            offset = per_row("offset", offset if offset.ndim else np.full(n, offset), n)
            require_finite("offset", offset, weights)
        return Observed(y, weights, offset)


@contextlib.contextmanager
def outside_any_trace() -> Iterator[None]:
    """A context in which each launch is on one device, whatever mesh the caller has set."""
    with no_mesh(), jax.core.eval_context():
        yield


def hosts_of(mesh: Any) -> Hosts:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}")
    return Hosts(() if mesh is None else mesh.devices.flat)


def _live_positions(piece: Piece) -> Array:
    return piece.ids.positions[live_rows(piece.observed.weights)].copy()
