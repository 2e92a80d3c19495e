"""Rows in memory whose kernels run in NumPy, so that nothing is compiled for their shapes."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxlin.core.threads import runs, share
from jaxlin.core.types import Array
from jaxlin.data.base import Batch, Data, Kernel, Observed, added, sample_index
from jaxlin.inputs.checks import live_rows
from jaxlin.inputs.sparse import Sparse
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.in_place import ScaledView
from jaxlin.matrices.matrix import HostMatrix
from jaxlin.matrices.sparse_columns import SparseColumns

# Numbers that a kernel holds for the rows of one block. A Gram matrix needs longer blocks.
BLOCK_NUMBERS, GRAM_NUMBERS = 2**17, 2**20
COPIED_SAMPLE = 2**19  # entries; a small sample is read several times
ONE_BLOCK = 2**15  # with no more multiplications, sharing out the rows costs more than the kernel
VIEWED_ELEMENTS = 2**20  # a block that is read in place should stay in the cache between products


class HostRows(Data):
    """The rows of positive weight of a matrix that NumPy or SciPy multiplies by."""

    X: HostMatrix
    observed: Observed
    positions: Array
    """Each row's number among those that the user gave."""
    curvature: Array | None = None

    @property
    def is_fused(self) -> bool:
        return False

    def __len__(self) -> int:
        return len(self.X)

    def batch(self, rows: slice = slice(None)) -> Batch:
        if rows.indices(len(self)) == (0, len(self), 1):
            return Batch(self.X.block(rows), self.observed, curvature=self.curvature)
        curvature = None if self.curvature is None else self.curvature[..., rows]
        observed = self.observed.map(lambda values: values[rows])
        return Batch(self.X.block(rows), observed, curvature=curvature)

    def sum(self, kernel: Kernel, *, gram: bool = False, numbers: int = 1) -> Any:
        if len(self) * numbers * self.X.width <= ONE_BLOCK:
            return kernel(self.batch())
        return functools.reduce(added, self._in_threads(kernel, added, gram, numbers))

    def copied(self) -> HostRows:
        return self.replace(X=self.X.copied()) if isinstance(self.X, ScaledView) else self

    def storing(self, curvature: Callable[[Batch], Array]) -> HostRows:
        """NumPy takes longer to evaluate a loss than to read a number back."""
        return self.replace(curvature=self.joined(curvature))

    def joined(self, kernel: Callable[[Batch], Array], numbers: int = 1) -> Array:
        """The results of a kernel that gives an entry for each row, on its last axis."""
        threads = self._in_threads(lambda batch: [kernel(batch)], operator.iadd, False, numbers)
        return np.concatenate(list(itertools.chain(*threads)), axis=-1)

    def sample(self, size: int) -> HostRows:
        sample = self.take(sample_index(len(self), size))
        return sample.copied() if size * self.X.width <= COPIED_SAMPLE else sample

    def take(self, rows: Array) -> HostRows:
        observed = self.observed.map(lambda values: values[rows])
        return HostRows(self.X.take(rows), observed, self.positions[rows])

    def sum_on_host(self, function: Callable[[HostRows], Any], most: int) -> Any:
        return functools.reduce(added, map(function, self.parts(most)))

    def parts(self, most: int) -> Iterator[HostRows]:
        for rows in runs(0, len(self), most):
            observed = self.observed.map(lambda values, rows=rows: values[rows])  # type: ignore[misc]
            yield HostRows(self.X.block(rows), observed, self.positions[rows])

    def _in_threads(self, kernel: Kernel, combine: Any, gram: bool, numbers: int) -> list[Any]:
        """The combined results of ``kernel`` for each thread's share of the rows."""
        X, most = self.X, (GRAM_NUMBERS if gram else BLOCK_NUMBERS) // numbers
        if isinstance(X, ScaledView):
            most = min(most, max(VIEWED_ELEMENTS // (X.width + 1), 4 * X.width if gram else 0))

        def in_thread(first: int, stop: int) -> Any:
            blocks = runs(first, stop, max(most, 256 if gram else 64))
            return functools.reduce(combine, (kernel(self.batch(rows)) for rows in blocks))

        # Measured, in entries of a pass: a product with each further vector costs an eighth of the
        # first, and a number that the loss computes as much as ten columns.
        products = X.width * numbers**0.5 / 64 if gram else numbers / 8
        return share(in_thread, len(X), len(X) * (X.cost * (1 + products) + 10 * numbers) / 4)


def host_rows(X: Any, observed: Observed, scaling: Scaling, positions: Array) -> HostRows:
    live = live_rows(observed.weights)
    design: HostMatrix
    if isinstance(X, Sparse):
        design = SparseColumns.of(X.csr if isinstance(live, slice) else X.csr[live], scaling)
    else:
        design = ScaledView(X, scaling, None if isinstance(live, slice) else live)
    return HostRows(design, observed.map(lambda values: values[live]), positions[live])
