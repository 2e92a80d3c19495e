"""The rows of every host's source, as the :class:`Data` of an objective."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxlin.core.control import namespace
from jaxlin.core.types import Array
from jaxlin.data.base import Batch, Data, Kernel
from jaxlin.data.in_memory import Execution
from jaxlin.data.on_host import HostRows
from jaxlin.data.piece import Piece
from jaxlin.data.row_keys import Scheme
from jaxlin.data.source import Query, Source
from jaxlin.data.tiled import Chunk
from jaxlin.matrices.block import Block, Scaling
from jaxlin.matrices.dense import DenseColumns

LEAST_SAMPLE = 64  # rows of one piece


class SourceRows(Data):
    """Rows whose every sum is a pass, shared with any other jobs that are in step."""

    source: Source
    n: int
    scaling: Scaling
    execution: Execution
    scheme: Scheme | None
    share_at_hand: float
    """The least of any host's."""
    basis: Array | None = None
    """If the solver's columns are combinations of the scaled ones, a column for each."""
    share: float = 1.0
    """Below 1 it stands for a sample, whose sums are estimated from the rows at hand."""

    @property
    def is_fused(self) -> bool:
        return self.execution is not Execution.NUMPY

    def __len__(self) -> int:
        return round(self.share * self.n)

    @property
    def at_hand(self) -> int:
        return min(len(self), round(self.share_at_hand * self.n))

    def sample(self, size: int) -> SourceRows:
        return self if size > self.at_hand else self.replace(share=size / self.n)

    def sum(self, kernel: Kernel, *, gram: bool = False, numbers: int = 1) -> Any:
        if self.basis is not None:
            kernel = Partial(_on_combinations, self.basis, kernel)

        def exact(piece: Piece) -> Any:
            return piece.rows(self.scaling, self.execution).sum(kernel, gram=gram, numbers=numbers)

        def estimated(piece: Piece) -> Any:
            rows = sample = piece.rows(self.scaling, self.execution)
            wanted = len(rows) * self.share / self.source.share_at_hand
            if LEAST_SAMPLE < wanted < 0.7 * len(rows):
                sample = rows.sample(round(wanted))
            total = sample.sum(kernel, gram=gram, numbers=numbers)
            return jax.tree.map(lambda values: values * (wanted / len(sample)), total)

        if self.share == 1:
            return self.source.sum(Query(exact, self.scheme))
        return self.source.sum_at_hand(Query(estimated, self.scheme))

    def sum_on_host(self, function: Callable[[HostRows], Any], most: int) -> Any:
        return self.source.sum(Query(self._in_parts(function, most), self.scheme))

    def visit(self, function: Callable[[HostRows], None], most: int) -> None:
        self.source.visit(Query(self._in_parts(function, most), self.scheme))

    def _in_parts(self, function: Callable[[HostRows], Any], most: int) -> Callable[[Piece], Any]:
        def of_part(rows: HostRows) -> Any:
            if self.basis is not None:
                rows = rows.replace(X=DenseColumns(rows.batch().design.matvec(self.basis.T)))
            return function(rows)

        return lambda piece: piece.rows(self.scaling, Execution.NUMPY).sum_on_host(of_part, most)

    def chunks(self) -> Iterator[Chunk]:
        if self.scheme is not None:
            raise ValueError(
                "minibatches take a stream's rows in order, so they cannot serve its folds or "
                "draws; leave batch_size out"
            )
        return self.source.chunks(self.scaling)


def _on_combinations(basis: Array, kernel: Kernel, batch: Batch) -> Any:
    values = batch.design.matvec(basis.T)
    design = DenseColumns(values) if namespace(values) is np else Block(values, 1, batch.live)
    return kernel(batch._replace(design=design))
