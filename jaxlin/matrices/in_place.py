"""A dense X that is multiplied where it lies, since scaling a copy costs several passes over it."""

from typing import Any

import numpy as np

from jaxlin.core.threads import runs
from jaxlin.core.types import Array
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.dense import DenseColumns, product
from jaxlin.matrices.matrix import Entries, HostBlock

FAR = 30  # standard deviations. Taking a larger centre from each product would lose digits.
SCALES = 1e-8, 1e8  # between these, the squares of unscaled columns are safe in float32
COPY_ELEMENTS = 2**16  # a panel stays in L2 while it is transposed


class ScaledView:
    """A :class:`HostMatrix` that centres and scales rows of X only as they are read."""

    def __init__(self, X: Array, scaling: Scaling, rows: Array | None = None) -> None:
        self._X, self._scaling, self._rows = X, scaling, rows
        self.width = self.cost = scaling.width
        centre, inverse_scale = scaling.centre, scaling.inverse_scale
        # A column that may be constant has to come out as exactly zero.
        seems_constant = (X[:: len(X) // 16 + 1] == centre).all(axis=0) & (centre != 0)
        self._is_far = bool(((abs(centre * inverse_scale) > FAR) | seems_constant).any())
        self._is_extreme = not ((inverse_scale > SCALES[0]) & (inverse_scale < SCALES[1])).all()

    def __len__(self) -> int:
        return len(self._X if self._rows is None else self._rows)

    def take(self, rows: Array) -> ScaledView:
        return ScaledView(self._X, self._scaling, rows if self._rows is None else self._rows[rows])

    def block(self, rows: slice) -> HostBlock:
        X, scaling = self._X[rows if self._rows is None else self._rows[rows]], self._scaling
        if self._is_extreme:
            return DenseColumns(_scaled(X, scaling))
        if self._is_far:
            return RawColumns(X - scaling.centre, scaling.replace(centre=0 * scaling.centre))
        suits_blas = X.dtype == np.float64 and X.itemsize in X.strides and min(X.strides) > 0
        return RawColumns(X if suits_blas else X.astype(float), scaling)

    def copied(self) -> DenseColumns:
        """All the rows, column by column. For few columns that halves the time of each product."""
        values = np.empty((self.width, len(self)))
        for rows in runs(0, len(self), max(256, COPY_ELEMENTS // (self.width + 1))):
            values[:, rows] = self.block(rows).dense(slice(None))
        return DenseColumns(values)


class RawColumns:
    """A :class:`HostBlock` of rows in the user's units. The scaling is applied to each product."""

    def __init__(self, X: Array, scaling: Scaling) -> None:
        self._X, self._scaling = X, scaling
        self.width = self.cost = scaling.width

    def __len__(self) -> int:
        return len(self._X)

    def block(self, rows: slice) -> RawColumns:
        return RawColumns(self._X[rows], self._scaling)

    def take(self, rows: Array) -> RawColumns:
        return RawColumns(self._X[rows], self._scaling)

    def dense(self, columns: Array | slice) -> Array:
        return _scaled(self._X, self._scaling)[columns]

    def matvec(self, theta: Array) -> Array:
        scaling = self._scaling
        coef = theta[..., : self._X.shape[1]] * scaling.inverse_scale
        level = -(coef @ scaling.centre)
        if scaling.intercept:
            level += theta[..., -1]
        eta = product(coef, self._X.T)
        eta += level[..., None]
        return eta

    def rmatvec(self, slopes: Array) -> Array:
        scaling, total = self._scaling, slopes.sum(axis=-1, keepdims=True)
        own = (product(slopes, self._X) - total * scaling.centre) * scaling.inverse_scale
        return np.concatenate([own, total], axis=-1) if scaling.intercept else own

    def rmatvec_squares(self, curvatures: Array) -> Array:
        return self._centred(float).rmatvec_squares(curvatures) * self._inverse_scales**2

    def gram(self, curvatures: Array, entries: Entries | None, dtype: Any) -> Array:
        gram = self._centred(dtype).gram(curvatures, entries, dtype)
        inverse_scales = self._inverse_scales.astype(dtype)
        if entries is None:
            inverse_scales = np.tile(inverse_scales, len(curvatures))
        else:
            inverse_scales = inverse_scales[entries.column]
        gram *= inverse_scales
        gram *= inverse_scales[:, None]
        return gram

    def pair_grams(self, weights: Array) -> Array:
        return DenseColumns(self.dense(slice(None))).pair_grams(weights)

    @property
    def _inverse_scales(self) -> Array:
        return np.append(self._scaling.inverse_scale, np.ones(self.width - self._X.shape[1]))

    def _centred(self, dtype: Any) -> DenseColumns:
        return DenseColumns(_centred(self._X, self._scaling, dtype))


def _centred(X: Array, scaling: Scaling, dtype: Any) -> Array:
    """The centred columns and any column of ones, as (columns, rows), laid out as X is."""
    design = np.empty((len(X), scaling.width), dtype, "F" if X.strides[0] < X.strides[1] else "C")
    np.subtract(X, scaling.centre, out=design[:, : X.shape[1]])
    design[:, X.shape[1] :] = 1
    return design.T


def _scaled(X: Array, scaling: Scaling) -> Array:
    design = _centred(X, scaling, float)
    design[: X.shape[1]] *= scaling.inverse_scale[:, None]
    return design
