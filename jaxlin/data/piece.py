"""Some of a source's rows while they are at hand, and the moments of their columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.core.types import Array
from jaxlin.data.base import Data, Observed
from jaxlin.data.columns import column_moments
from jaxlin.data.in_memory import Execution, rows_in_memory
from jaxlin.data.on_host import host_rows
from jaxlin.data.row_keys import RowIds, Scheme
from jaxlin.inputs.sparse import Sparse
from jaxlin.matrices.block import Scaling


class Tally(NamedTuple):
    """The count, weight and moments of some rows of positive weight. Tallies add up."""

    n: int
    weight: float
    squared_weight: float
    mean: Array
    sd: Array

    @staticmethod
    def of(n: int, weights: Array | None, mean: Array, sd: Array) -> Tally:
        if weights is None:
            return Tally(n, float(n), float(n), mean, sd)
        return Tally(int(np.count_nonzero(weights)), weights.sum(), weights @ weights, mean, sd)

    def plus(self, other: Tally) -> Tally:
        weight, apart = self.weight + other.weight, np.subtract(other.mean, self.mean)
        mine, theirs = self.weight / weight, other.weight / weight
        within = np.hypot(mine**0.5 * np.asarray(self.sd), theirs**0.5 * np.asarray(other.sd))
        mean, sd = self.mean + theirs * apart, np.hypot(within, (mine * theirs) ** 0.5 * apart)
        return Tally(self.n + other.n, weight, self.squared_weight + other.squared_weight, mean, sd)


class Piece:
    """Rows on the host: a stream's buffer, or a sample. X is an array or a :class:`Sparse`.

    Many requests are served from one piece, and neighbours often want the same weights and scaling.
    So it remembers the last of each that it has prepared.
    """

    def __init__(self, X: Any, observed: Observed, ids: RowIds) -> None:
        self.X, self.observed, self.ids = X, observed, ids
        self._weighted: tuple[Scheme, Piece] | None = None
        self._scaled: tuple[Any, Data] | None = None

    def __len__(self) -> int:
        return len(self.observed.y)

    @property
    def has_weight(self) -> bool:
        return self.observed.weights is None or bool(self.observed.weights.any())

    def holding(self, observed: Observed) -> Piece:
        return Piece(self.X, observed, self.ids)

    def weighted(self, scheme: Scheme | None) -> Piece:
        if scheme is None:
            return self
        if self._weighted is None or self._weighted[0] is not scheme:
            self._weighted = scheme, self.holding(self.observed.times(scheme(self.ids)))
        return self._weighted[1]

    def rows(self, scaling: Scaling, execution: Execution) -> Data:
        key = scaling.centre.tobytes(), scaling.inverse_scale.tobytes(), scaling.width, execution
        if self._scaled is None or self._scaled[0] != key:
            self._scaled = key, self._rows(scaling, execution)
        return self._scaled[1]

    def _rows(self, scaling: Scaling, execution: Execution) -> Data:
        if execution is Execution.NUMPY:
            return host_rows(self.on_host().X, self.observed, scaling, self.ids.positions)
        return rows_in_memory(self.X, self.observed, scaling, execution)

    def on_host(self) -> Piece:
        return self

    def take(self, rows: Any) -> Piece:
        """Some of its rows, on the host."""
        ids = jax.tree.map(lambda field: field[rows], self.ids)
        return Piece(self._columns_of(rows), self.observed.map(lambda values: values[rows]), ids)

    def _columns_of(self, rows: Any) -> Any:
        return Sparse(self.X.csr[rows]) if isinstance(self.X, Sparse) else self.X[rows]

    @staticmethod
    def joined(pieces: Sequence[Piece]) -> Piece:
        def stacked(*parts: Any) -> Any:
            if not isinstance(parts[0], Sparse):
                return np.concatenate(parts)
            from scipy.sparse import vstack  # only sparse data need its import

            return Sparse(vstack([part.csr for part in parts], format="csr"))

        return Piece(*jax.tree.map(stacked, *((p.X, p.observed, p.ids) for p in pieces)))

    def tally(self) -> Tally:
        weights = self.observed.weights
        if isinstance(self.X, Sparse):
            return Tally.of(len(self), weights, *self.X.moments(weights))
        mean, sd, _ = column_moments(self.X, weights, exact=True)
        return Tally.of(len(self), weights, mean, sd)
