"""A sparse design on the host, centred without being made dense."""

import itertools
import math
from typing import Any

import numpy as np

from jaxlin.core.types import Array
from jaxlin.inputs.sparse import PRODUCT_COST, Sparse
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.dense import DenseColumns
from jaxlin.matrices.matrix import Entries, all_entries

FAR = 30  # a column with a mean of so many standard deviations is almost full, so is stored whole


class SparseColumns:
    """A :class:`HostBlock` that stands for ``stored - shift``, with one shift for each column.

    The shift centres the columns, and for a column of ones, which stores nothing, it is -1.
    """

    def __init__(self, stored: Sparse, shift: Array) -> None:
        self._stored, self._shift, self.width = stored, shift, len(shift)
        self.cost = PRODUCT_COST * stored.size / max(len(stored), 1)

    @staticmethod
    def of(csr: Any, scaling: Scaling) -> SparseColumns:
        from scipy.sparse import csr_array  # only sparse data need its import

        (n, p), centre, inverse_scale = csr.shape, scaling.centre.copy(), scaling.inverse_scale
        csr = csr_array((csr.data, csr.indices, csr.indptr), (n, scaling.width))
        far = np.flatnonzero(abs(centre * inverse_scale) > FAR)
        if len(far):  # subtracting so large a centre from each product would lose digits
            indptr = len(far) * np.arange(n + 1)
            csr = csr - csr_array((np.tile(centre[far], n), np.tile(far, n), indptr), csr.shape)
            centre[far] = 0
        stored = Sparse(csr).holding(csr.data * inverse_scale[csr.indices])
        return SparseColumns(stored, np.append(centre * inverse_scale, [-1] * (scaling.width - p)))

    def __len__(self) -> int:
        return len(self._stored)

    def block(self, rows: slice) -> SparseColumns:
        return SparseColumns(Sparse(self._stored.view(rows)), self._shift)

    def take(self, rows: Array) -> SparseColumns:
        return SparseColumns(Sparse(self._stored.csr[rows]), self._shift)

    def dense(self, columns: Array | slice) -> Array:
        return self._stored.csr[:, columns].T.toarray() - self._shift[columns, None]

    def matvec(self, theta: Array) -> Array:
        vectors = theta.reshape(math.prod(theta.shape[:-1]), self.width)
        product = (self._stored.csr @ vectors.T).T
        product = np.subtract(product, (vectors @ self._shift)[:, None], order="C")
        return product.reshape(*theta.shape[:-1], len(self))

    def rmatvec(self, slopes: Array) -> Array:
        shifted = np.multiply.outer(slopes.sum(axis=-1), self._shift)
        return _rmatvec(self._stored, slopes) - shifted

    def rmatvec_squares(self, curvatures: Array) -> Array:
        stored, shift = self._stored, self._shift
        squares = _rmatvec(stored.holding(stored.csr.data**2), curvatures)
        shifted = np.multiply.outer(curvatures.sum(axis=-1), shift)
        return squares - shift * (2 * _rmatvec(stored, curvatures) - shifted)

    def pair_grams(self, weights: Array) -> Array:
        return DenseColumns(self.dense(slice(None))).pair_grams(weights)

    def gram(self, curvatures: Array, entries: Entries | None, dtype: Any) -> Array:
        """``(S - a)' C (T - b)`` is ``S' C T`` less a correction of rank two."""
        outputs, stored = len(curvatures), self._stored.csr
        output, column = entries or all_entries(outputs, self.width)
        edges = np.searchsorted(output, np.arange(outputs + 1))
        owns = [slice(low, high) for low, high in itertools.pairwise(edges)]
        parts = [stored if entries is None else stored[:, column[own]] for own in owns]
        total: Array = np.zeros((len(column), len(column)), dtype)
        for k, mine in enumerate(owns):
            left, a = parts[k].T.tocsr(), self._shift[column[mine]]
            for j in range(k, outputs):
                c, b = curvatures[k, j], self._shift[column[owns[j]]]
                block = (Sparse(left).holding(left.data * c[left.indices]).csr @ parts[j]).toarray()
                block -= np.array([left @ c - a * c.sum(), a]).T @ np.array([b, c @ parts[j]])
                total[mine, owns[j]], total[owns[j], mine] = block, block.T
        return total


def _rmatvec(stored: Sparse, slopes: Array) -> Array:
    vectors = slopes.reshape(-1, len(stored))
    product = (stored.view(slice(None), transposed=True) @ vectors.T).T
    return product.reshape(*slopes.shape[:-1], stored.shape[1])
