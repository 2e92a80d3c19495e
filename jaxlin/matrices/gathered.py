"""A changing selection of the columns of a dense X, copied out for products with them.

The products are BLAS's, because XLA would compile again for each number of columns.
"""

import functools
import itertools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import Array
from jaxlin.core.threads import runs, share
from jaxlin.inputs.checks import require_finite
from jaxlin.matrices.moments import exact_moments, robust_centre
from jaxlin.matrices.selected import Selected

PANEL_ELEMENTS = 2**17  # a panel stays in L2 while it is transposed or converted
GRAM_ELEMENTS = 2**16  # a panel of this size and its weighted copy stay in L2


class Gathered(Selected):
    """For a dense X."""

    def __init__(
        self, X: NDArray[Any], weights: Array | None, intercept: bool, ones: bool = False
    ) -> None:
        super().__init__(X.shape[1], weights, intercept, ones)
        self.X, self._all_weights = X, weights
        self.n = len(X if self.weights is None else self.weights)
        self._buffer = np.empty((len(self.scale), self.n))  # unwritten pages take no memory

    @property
    def values(self) -> Array:
        """One row for each of the columns ``held``."""
        return self._buffer[: len(self.held)]

    def panel(self, rows: slice) -> Array:
        return self.values[:, rows]

    def matvec(self, theta: Array, rows: slice = slice(None)) -> Array:
        return theta @ self.values[:, rows]

    def rmatvec(self, slopes: Array, rows: slice = slice(None)) -> Array:
        return slopes @ self.values[:, rows].T

    def rmatvec_squares(self, curvatures: Array) -> Array:
        return np.einsum("kn,mn,mn->km", curvatures, self.values, self.values)

    def gram(
        self, curvatures: Array, rows: slice, output: Array, slot: Array, dtype: type
    ) -> Array:
        Z, size = self.values[:, rows], len(slot)
        parts = runs(0, Z.shape[1], max(1024, GRAM_ELEMENTS // (size + 1)))
        if len(curvatures) == 1 and curvatures.min() >= 0:  # a symmetric product is half the work
            roots = np.sqrt(curvatures[0]).astype(dtype)
            panels = (np.multiply(Z[:, part], roots[:, part], dtype=dtype) for part in parts)
            return functools.reduce(operator.iadd, (panel @ panel.T for panel in panels))
        edges = np.searchsorted(output, np.arange(len(curvatures) + 1))
        total: Array = np.zeros((size, size), dtype)
        curvatures = curvatures.astype(dtype, copy=False)
        for part in parts:
            panel = Z[:, part].astype(dtype, copy=False)[slot]
            for k, (low, high) in enumerate(itertools.pairwise(edges)):
                weighted = curvatures[k, output[low:], part]
                weighted *= panel[low:]
                total[low:high, low:] += panel[low:high] @ weighted.T
        return np.triu(total) + np.triu(total, 1).T

    def hold(self, wanted: Array) -> None:
        """Hold the columns marked, moving as few as possible."""
        count, wanted = int(np.count_nonzero(wanted)), wanted.copy()
        held = np.append(self.held, np.full(max(0, count - len(self.held)), -1))
        staying = (held >= 0) & wanted[held]
        wanted[held[staying]] = False
        vacant, movers = np.flatnonzero(~staying[:count]), count + np.flatnonzero(staying[count:])
        filled, vacant = vacant[: len(movers)], vacant[len(movers) :]
        self._buffer[filled], held[filled] = self._buffer[movers], held[movers]
        held[vacant] = columns = np.flatnonzero(wanted)
        self.held = held[:count]
        if len(columns) and columns[-1] == self.X.shape[1]:
            self._buffer[vacant[-1]] = 1
            vacant, columns = vacant[:-1], columns[:-1]
        if len(columns):
            self._fetch(vacant, columns)

    def _fetch(self, slots: Array, columns: Array) -> None:
        X, buffer, n = self.X, self._buffer, self._buffer.shape[1]

        def copy(first: int, stop: int) -> None:
            step = max(64, PANEL_ELEMENTS // 4 // len(columns))
            for start in range(first, stop, step):
                part = slice(start, min(start + step, stop))
                if isinstance(self.rows, slice):
                    buffer[slots, part] = X[part].T[columns]
                else:
                    rows = self.rows[part]
                    buffer[slots, part] = X[rows[0] : rows[-1] + 1].T[columns][:, rows - rows[0]]

        def normalise(first: int, stop: int) -> None:
            step = max(1, PANEL_ELEMENTS // n)
            for start in range(first, stop, step):
                part = slice(start, min(start + step, stop))
                panel = buffer[slots[part]]
                mean, sd, _ = exact_moments(panel.T, slice(None), self.weights)
                if not np.isfinite(sd).all():
                    require_finite("X", X, self._all_weights)
                    raise ValueError("X has values too large to square; rescale its columns")
                if self.intercept:
                    self.centre[columns[part]] = centre = robust_centre(panel.T, None, mean)
                    panel -= centre[:, None]
                else:
                    sd = np.hypot(mean, sd)
                self.scale[columns[part]] = scale = np.where(sd > 0, sd, 1.0)
                panel *= 1 / scale[:, None]
                buffer[slots[part]] = panel

        share(copy, n, 4 * n * len(columns))
        share(normalise, len(columns), 2 * n * len(columns))

    def _rmatvec_raw(self, slopes: Array, out: Array) -> None:
        X, (n, p) = self.X, self.X.shape
        if not isinstance(self.rows, slice):
            slopes, live = np.zeros((len(slopes), n)), slopes
            slopes[:, self.rows] = live
        direct = X.dtype == np.float64 and X.flags.forc and X.flags.aligned

        def by_columns(first: int, stop: int) -> None:
            np.matmul(slopes, X[:, first:stop], out=out[:, first:stop])

        def by_rows(first: int, stop: int) -> Array:
            step, total = max(16, PANEL_ELEMENTS // 2 // max(p, 1)), np.zeros((len(slopes), p))
            step = n if direct and (step < 64 or len(slopes) == 1) else step
            for start in range(first, stop, step):
                part = slice(start, min(start + step, stop))
                total += np.dot(slopes[:, part], X[part].astype(float, copy=False))
            return total

        if direct and (X.flags.f_contiguous or p > 20 * n):
            share(by_columns, p, X.size)
        else:
            out[:] = sum(share(by_rows, n, X.size))
        if np.isfinite(slopes.sum()) and not np.isfinite(out.sum()):
            require_finite("X", X, self._all_weights)
            if not isinstance(self.rows, slice):  # a row of weight zero may hold anything
                self.X, slopes = X[self.rows], slopes[:, self.rows]
                self.rows, self._all_weights = slice(None), self.weights
                self._rmatvec_raw(slopes, out)
