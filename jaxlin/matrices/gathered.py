"""A changing selection of the columns of a dense X."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.threads import share
from jaxlin.core.types import Array
from jaxlin.inputs.checks import require_finite, require_finite_spreads
from jaxlin.matrices.dense import DenseColumns
from jaxlin.matrices.moments import exact_moments, robust_centre
from jaxlin.matrices.selected import Selected

PANEL_ELEMENTS = 2**17  # a panel stays in L2 while it is transposed or converted


class Gathered(Selected):
    """Columns are copied out, centred and scaled when they are first wanted."""

    def __init__(
        self, X: NDArray[Any], weights: Array | None, intercept: bool, ones: bool = False
    ) -> None:
        super().__init__(X.shape[1], weights, intercept, ones)
        self.X, self._all_weights = X, weights
        self.n = len(X if self.weights is None else self.weights)
        self._buffer = np.empty((len(self.scale), self.n))  # unwritten pages take no memory

    def hold(self, wanted: Array) -> DenseColumns:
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
        return DenseColumns(self._buffer[:count])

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
                    require_finite_spreads(sd)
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
