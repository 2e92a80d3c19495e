"""A dense design on the host. BLAS does its products, since XLA would compile for each width."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from jaxlin.core.threads import runs
from jaxlin.core.types import Array
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.matrix import Entries, all_entries

GRAM_ELEMENTS = 2**16  # a panel of this size and its weighted copy stay in L2


class DenseColumns:
    """A :class:`HostBlock` of centred and scaled columns, stored with the shape (columns, rows)."""

    def __init__(self, values: Array) -> None:
        self._values = values
        self.width = self.cost = len(values)

    def __len__(self) -> int:
        return self._values.shape[1]

    def block(self, rows: slice) -> DenseColumns:
        return DenseColumns(self._values[:, rows])

    def take(self, rows: Array) -> DenseColumns:
        return DenseColumns(self._values[:, rows])

    def dense(self, columns: Array | slice) -> Array:
        return self._values[columns]

    def matvec(self, theta: Array) -> Array:
        return _product(theta, self._values)

    def rmatvec(self, slopes: Array) -> Array:
        return _product(slopes, self._values.T)

    def rmatvec_squares(self, curvatures: Array) -> Array:
        return np.einsum("...n,mn,mn->...m", curvatures, self._values, self._values)

    def gram(self, curvatures: Array, entries: Entries | None, dtype: Any) -> Array:
        if len(curvatures) == 1 and curvatures.min() >= 0:
            Z = self._values if entries is None else self._values[entries.column]
            return _symmetric_gram(Z, np.sqrt(curvatures[0]).astype(dtype, copy=False))
        output, column = entries or all_entries(len(curvatures), self.width)
        edges = np.searchsorted(output, np.arange(len(curvatures) + 1))
        upper: Array = np.zeros((len(column), len(column)), dtype)
        curvatures = curvatures.astype(dtype, copy=False)
        for rows in _panels(len(self), len(column)):
            panel = self._values[:, rows].astype(dtype, copy=False)[column]
            for k, (low, high) in enumerate(itertools.pairwise(edges)):
                weighted = curvatures[k, output[low:], rows]
                weighted *= panel[low:]
                upper[low:high, low:] += panel[low:high] @ weighted.T
        return np.triu(upper) + np.triu(upper, 1).T


class ScaledView:
    """A :class:`HostMatrix` that centres and scales rows of X only as they are read."""

    def __init__(self, X: Array, scaling: Scaling, rows: Array | None = None) -> None:
        self._X, self._scaling, self._rows = X, scaling, rows
        self.width = self.cost = scaling.width

    def __len__(self) -> int:
        return len(self._X if self._rows is None else self._rows)

    def take(self, rows: Array) -> ScaledView:
        return ScaledView(self._X, self._scaling, rows if self._rows is None else self._rows[rows])

    def block(self, rows: slice) -> DenseColumns:
        X = self._X[rows if self._rows is None else self._rows[rows]]
        design = np.empty((len(X), self.width), order="F" if X.strides[0] < X.strides[1] else "C")
        own = design[:, : X.shape[1]]
        np.subtract(X, self._scaling.centre, out=own)
        own *= self._scaling.inverse_scale
        design[:, X.shape[1] :] = 1
        return DenseColumns(design.T)

    def copied(self) -> DenseColumns:
        """All the rows, column by column. For few columns that halves the time of each product."""
        values = np.empty((self.width, len(self)))
        for rows in _panels(len(self), self.width):
            values[:, rows] = self.block(rows).dense(slice(None))
        return DenseColumns(values)


def _product(vectors: Array, matrix: Array) -> Array:
    """``vectors @ matrix`` as one product, where ``@`` would make one for each leading index."""
    if vectors.ndim <= 2:
        return vectors @ matrix
    leading = vectors.shape[:-1]
    return (vectors.reshape(math.prod(leading), -1) @ matrix).reshape(*leading, -1)


def _panels(n: int, size: int) -> list[slice]:
    return runs(0, n, max(1024, GRAM_ELEMENTS // (size + 1)))


def _symmetric_gram(Z: Array, roots: Array) -> Array:
    """BLAS multiplies a matrix by its own transpose in half the time of any other product."""
    parts = _panels(Z.shape[1], len(Z))
    panels = (np.multiply(Z[:, rows], roots[:, rows], dtype=roots.dtype) for rows in parts)
    return functools.reduce(operator.iadd, (panel @ panel.T for panel in panels))
