"""A SciPy sparse X. SciPy does the products, which on a CPU take XLA several times as long."""

from typing import Any

import numpy as np

from jaxlin.core.threads import share
from jaxlin.core.types import Array
from jaxlin.inputs import storage

PRODUCT_COST = 4  # of a stored entry, in entries of a dense pass


def is_scipy(X: Any) -> bool:
    """``scipy.sparse.issparse``, without the time that importing it takes."""
    return any(kind.__module__.startswith("scipy.sparse") for kind in type(X).__mro__)


def stored(csr: Any) -> Any:
    """A CSR array as a :class:`Sparse`, or as a dense one if that costs nothing."""
    n, p = csr.shape
    return Sparse(csr) if storage.keeps_matrix_sparse(n, p, csr.nnz) else csr.toarray()


def as_csr(X: Any) -> Any:
    """X as a float64 CSR array with no duplicates. It may share X's memory, but never writes."""
    from scipy.sparse import csr_array  # only sparse data need its import

    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {X.shape}")
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X holds {X.dtype} entries; convert them to real numbers")
    csr = csr_array(X)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr.astype(float, copy=False)


class Sparse:
    """A CSR matrix that is indexed and multiplied like an array."""

    def __init__(self, csr: Any) -> None:
        self.csr, self.shape, self.size = csr, csr.shape, csr.nnz

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return stored(self.csr[index])

    def __matmul__(self, coef: Array) -> Array:
        def in_thread(first: int, stop: int) -> Array:
            return self.view(slice(first, stop)) @ coef

        return np.concatenate(share(in_thread, len(self), PRODUCT_COST * self.size))

    def rmatvec(self, slopes: Array) -> Array:
        """``slopes @ X``"""

        def in_thread(first: int, stop: int) -> Array:
            return self.view(slice(first, stop), transposed=True) @ slopes[..., first:stop].T

        return sum(share(in_thread, len(self), PRODUCT_COST * self.size)).T  # type: ignore[union-attr]

    def view(self, rows: slice, transposed: bool = False) -> Any:
        """A run of rows as a SciPy array. SciPy's own slicing would copy them."""
        from scipy.sparse import csc_array, csr_array

        (first, stop, _), csr = rows.indices(len(self)), self.csr
        shape, own = (stop - first, self.shape[1]), slice(csr.indptr[first], csr.indptr[stop])
        view = csc_array(shape[::-1]) if transposed else csr_array(shape)
        view.data, view.indices = csr.data[own], csr.indices[own]
        view.indptr = csr.indptr[first : stop + 1] - own.start
        return view

    def holding(self, data: Array) -> Sparse:
        """A matrix with other values in the same places."""
        return Sparse(type(self.csr)((data, self.csr.indices, self.csr.indptr), self.shape))

    def moments(self, weights: Array | None) -> tuple[Array, Array]:
        """The weighted mean and standard deviation of each column. Only a constant's is 0."""
        csr, live = self.csr, np.ones(len(self)) if weights is None else 1.0 * (weights > 0)
        shares = live / len(self) if weights is None else weights / weights.sum()
        marks = self.holding(np.ones(self.size))
        present, count = marks.rmatvec(np.array([shares, live]))
        absent = np.where(count < live.sum(), (1 - present).clip(shares[live > 0].min()), 0.0)
        # A column with no zeros is taken about one of its entries, so that nothing cancels.
        row = shares.argmax()
        origin = self.view(slice(row, row + 1)).toarray()[0] * (absent == 0)
        shift = (self.holding(csr.data - origin[csr.indices]) if origin.any() else self).rmatvec(
            shares
        )
        deviations = csr.data - (origin + shift)[csr.indices]
        variance = self.holding(np.square(deviations, out=deviations)).rmatvec(shares)
        return origin + shift, np.sqrt(variance + absent * shift**2)
