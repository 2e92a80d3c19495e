"""A dense design on the host. BLAS does its products, since XLA would compile for each width."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from jaxlin.core.threads import runs
from jaxlin.core.types import Array
from jaxlin.matrices.block import PairGrams, assembled
from jaxlin.matrices.matrix import Entries, all_entries

GRAM_ELEMENTS = 2**16  # a panel of this size and its weighted copy stay in L2
PAIR_ELEMENTS = 2**19  # how many products of two columns are held at once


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
        return product(theta, self._values)

    def rmatvec(self, slopes: Array) -> Array:
        return product(slopes, self._values.T)

    def rmatvec_squares(self, curvatures: Array) -> Array:
        return np.einsum("...n,mn,mn->...m", curvatures, self._values, self._values)

    def gram(self, curvatures: Array, entries: Entries | None, dtype: Any) -> Array:
        if len(curvatures) == 1 and curvatures.min() >= 0:
            Z = self._values if entries is None else self._values[entries.column]
            return _symmetric_gram(Z, np.sqrt(curvatures[0]).astype(dtype, copy=False))
        if entries is None and len(curvatures) ** 2 > self.width > 1:
            return self._gram_by_pairs(curvatures, dtype)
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

    def _gram_by_pairs(self, curvatures: Array, dtype: Any) -> Array:
        pairs = curvatures[np.triu_indices(len(curvatures))].astype(dtype, copy=False)
        return assembled(PairGrams(self.pair_grams(pairs)), None)

    def pair_grams(self, weights: Array) -> Array:
        width, size = self.width, self.width * (self.width + 1) // 2
        total = np.zeros((len(weights), size), weights.dtype)
        for rows in runs(0, len(self), max(256, PAIR_ELEMENTS // size)):
            panel = self._values[:, rows].astype(weights.dtype, order="C")
            products, first = np.empty((size, panel.shape[1]), weights.dtype), 0
            for j in range(width):
                np.multiply(panel[j], panel[j:], out=products[first : first + width - j])
                first += width - j
            total += weights[:, rows] @ products.T
        return total


def product(vectors: Array, matrix: Array) -> Array:
    """``vectors @ matrix`` as one product, where ``@`` would make one for each leading index."""
    leading = vectors.shape[:-1]
    if len(leading) > 1:
        return product(vectors.reshape(math.prod(leading), -1), matrix).reshape(*leading, -1)
    # For a small result, @ holds Python's lock. np.dot never does, but copies a strided matrix.
    return np.dot(vectors, matrix) if matrix.flags.forc else vectors @ matrix


def _panels(n: int, size: int) -> list[slice]:
    return runs(0, n, max(1024, GRAM_ELEMENTS // (size + 1)))


def _symmetric_gram(Z: Array, roots: Array) -> Array:
    """BLAS multiplies a matrix by its own transpose in half the time of any other product."""
    parts = _panels(Z.shape[1], len(Z))
    panels = (np.multiply(Z[:, rows], roots[:, rows], dtype=roots.dtype) for rows in parts)
    return functools.reduce(operator.iadd, (panel @ panel.T for panel in panels))
