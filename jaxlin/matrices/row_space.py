"""An orthonormal basis for the span of the rows of a wide X."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.blas import scipy_linalg
from jaxlin.core.control import EPSILON
from jaxlin.core.types import Array
from jaxlin.matrices.triangular import Cholesky, cholesky

PANEL_ELEMENTS = 2**20
# The products of rows square their condition number. Above this reciprocal one, enough digits
# are left; below it, QR is used, at several times the cost.
WELL_CONDITIONED = 1e-8


class RowSpace:
    """``A = (X[rows] - origin) * stretch = coordinates @ Q.T``, where Q has orthonormal columns.

    Q is as large as X, so it is formed only if it has to be.
    """

    def __init__(self, X: NDArray[Any], rows: NDArray[np.intp], origin: Array, stretch: Array):
        self._X, self._rows, self._origin, self._stretch = X, rows, origin, stretch
        self._basis: Array | None = None
        products: Any = sum(panel @ panel.T for _, panel in self._panels())
        norm, factor = abs(products).sum(axis=0).max(), cholesky(products)
        if factor is not None and norm * _inverse_norm(factor) * WELL_CONDITIONED < 1:
            self._factor, self.coordinates = factor, factor.lower
        else:
            self._factorise()

    def expand(self, reduced: Array) -> Array:
        """``reduced @ Q.T``"""
        if self._basis is not None:
            return reduced @ self._basis.T
        dual = self._factor.backward(reduced.T).T
        return np.hstack([dual @ panel for _, panel in self._panels()])

    def reduce(self, full: Array) -> Array:
        """``full @ Q``"""
        if self._basis is not None:
            return full @ self._basis
        effect: Any = sum(panel @ full[:, columns].T for columns, panel in self._panels())
        return self._factor.forward(effect).T

    def _panels(self) -> Iterator[tuple[slice, Array]]:
        width = max(len(self._rows), PANEL_ELEMENTS // len(self._rows))
        for first in range(0, self._X.shape[1], width):
            columns = slice(first, first + width)
            panel = self._X[self._rows, columns].astype(float, copy=False)
            panel -= self._origin[columns]
            panel *= self._stretch[columns]
            yield columns, panel

    def _factorise(self) -> None:
        """Form Q by pivoted QR, which with the largest columns first is accurate in any units."""
        A = np.hstack([panel for _, panel in self._panels()])
        sizes = abs(A).max(axis=0)
        order = np.argsort(-sizes)
        with scipy_linalg() as linalg:
            q, r, pivots = linalg.qr(A.T[order], mode="economic", pivoting=True, overwrite_a=True)
        # Repeated rows leave directions that hold only the rounding errors of their columns.
        noise = 100 * EPSILON * np.sqrt(len(A) * (sizes[order] ** 2 @ q**2))
        real = np.linalg.norm(r, axis=1) > noise
        real[0] = True
        self._basis = q[np.ix_(np.argsort(order), real)]
        self.coordinates = r[np.ix_(real, np.argsort(pivots))].T


def _inverse_norm(factor: Cholesky) -> float:
    """About the norm of the matrix's inverse, by a few steps of the power method."""
    v = np.random.default_rng(0).normal(size=len(factor.lower))
    for _ in range(3):
        v = factor.solve(v / np.linalg.norm(v))
    return float(np.linalg.norm(v))
