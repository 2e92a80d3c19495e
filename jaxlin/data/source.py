"""Data that are not one array on the host: a stream, or shards on devices and hosts."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxlin.core.control import Array
from jaxlin.data.hosts import Hosts
from jaxlin.data.rows import Batch, Chunk, HostRows, Observed, Summand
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
from jaxlin.matrices.block import Block, Scaling
from jaxlin.models.loss import Loss


class Tally(NamedTuple):
    """Of some rows. Tallies add up."""

    n: int
    weight: float
    squared_weight: float
    mean: Array
    sd: Array

    @staticmethod
    def of(n: int, weights: Array | None, mean: Array, sd: Array) -> "Tally":
        if weights is None:
            return Tally(n, float(n), float(n), mean, sd)
        return Tally(n, weights.sum(), weights @ weights, mean, sd)

    def plus(self, other: "Tally") -> "Tally":
        if not (self.weight and other.weight):
            return (self if self.weight else other)._replace(n=self.n + other.n)
        weight, apart = self.weight + other.weight, np.subtract(other.mean, self.mean)
        mine, theirs = self.weight / weight, other.weight / weight
        within = np.hypot(mine**0.5 * np.asarray(self.sd), theirs**0.5 * np.asarray(other.sd))
        mean, sd = self.mean + theirs * apart, np.hypot(within, (mine * theirs) ** 0.5 * apart)
        return Tally(self.n + other.n, weight, self.squared_weight + other.squared_weight, mean, sd)


class Source:
    """One process's rows. Until :meth:`settle`, labels are the numbers in ``book``."""

    name: str
    """What it is, for messages."""

    def __init__(self, loss: Loss, hosts: Hosts) -> None:
        self.loss, self.hosts, self.book = loss, hosts, LabelBook()
        self.schema: Schema = None
        self._y_columns: list[Any] | None = None
        self.at_hand = np.inf
        """The largest sample that costs less than a pass."""

    def levels(self) -> Any:
        """For frames, how many rows there are and what each column holds. Otherwise None."""
        raise NotImplementedError

    def survey(self) -> Tally:
        """Check all the rows."""
        raise NotImplementedError

    def sample(self, size: int) -> tuple[Array, Observed]:
        """At most about ``size`` rows of positive weight, on the host."""
        raise NotImplementedError

    def settle(self, finish: Callable[[Observed], Observed]) -> None:
        """Say how y and the offset become what the loss takes."""
        raise NotImplementedError

    def total(self, summand: Summand, scaling: Scaling, gram: bool, share: float) -> Any:
        """An estimate of ``share`` times the sum, from about that share of the rows."""
        raise NotImplementedError

    def chunks(self, scaling: Scaling) -> Iterator[Chunk]:
        raise NotImplementedError

    def panels(self) -> Iterator[tuple[Array, Array | None]]:
        """All of X on the host, a part at a time, with its weights."""
        raise NotImplementedError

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


def scaled(total: Any, factor: float) -> Any:
    return total if factor == 1 else jax.tree.map(lambda values: factor * values, total)


class SourceRows(HostRows):
    """The rows of every host's source."""

    source: Source
    n: int
    rotation: tuple[Scaling, Array] | None
    """If the solver's columns are combinations: the scaling of X's own, and the combinations."""
    share: float = 1.0

    def __len__(self) -> int:
        return round(self.share * self.n)

    @property
    def at_hand(self) -> int:
        return int(min(len(self), self.source.at_hand))

    def sample(self, size: int) -> "SourceRows":
        return self if size > self.at_hand else self.replace(share=size / self.n)

    def total(self, summand: Summand, *, gram: bool = False) -> Any:
        scaling = self.scaling
        if self.rotation is not None:
            scaling, summand = self.rotation[0], Partial(_rotated, self.rotation[1], summand)
        return self.source.hosts.sum(self.source.total(summand, scaling, gram, self.share))

    def chunks(self) -> Iterator[Chunk]:
        return self.source.chunks(self.scaling)


def _rotated(basis: Array, summand: Summand, batch: Batch) -> Any:
    return summand(batch._replace(design=Block(batch.design.matvec(basis.T), row_axis=1)))
