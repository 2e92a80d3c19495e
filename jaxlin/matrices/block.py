"""A few rows of the design matrix inside a compiled pass, and the products with them."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.core.control import Array
from jaxlin.core.record import Record, static


def _contract(a: Array, a_axis: int, b: Array, b_axis: int) -> Array:
    # The order of the operands is kept: on a CPU, X.T @ r is ten times slower than r @ X.
    return lax.dot_general(a, b, (((a_axis,), (b_axis,)), ((), ())))


class Block(Record):
    """Rows of the design, laid out as they are in memory.

    Whatever has one entry a row has the rows on its last axis, where XLA vectorises.
    """

    values: Array
    row_axis: int = static()

    @property
    def column_axis(self) -> int:
        return 1 - self.row_axis

    def each_row(self, vector: Array) -> Array:
        return jnp.expand_dims(vector, self.column_axis)

    def each_column(self, vector: Array) -> Array:
        return jnp.expand_dims(vector, self.row_axis)

    def matvec(self, coef: Array) -> Array:
        """``X @ coef``, for a vector or for each row of a matrix."""
        if coef.ndim == 1:
            return _contract(self.values, self.column_axis, coef, 0)
        return _contract(coef, 1, self.values, self.column_axis)

    def rmatvec(self, slope: Array) -> Array:
        """``slope @ X``"""
        return _contract(slope, slope.ndim - 1, self.values, self.row_axis)

    def squared(self) -> "Block":
        return self.replace(values=self.values**2)

    def gram(self, curvature: Array, dtype: Any, fits: int = 1) -> Array:
        """``X' diag(c) X`` for each row ``c`` of ``curvature``, as :func:`unpack` reads it.

        The barriers make XLA lay a factor out with the rows last, which halves the time on jax
        0.12.2, instead of folding the transpose into the product. ``fits`` says how many
        calls ``vmap`` makes at once.
        """
        X, curvature = self.values.astype(dtype), curvature.astype(dtype)
        columns, width = X if self.row_axis else X.T, X.shape[self.column_axis]
        if 2 * fits * len(curvature) > width > 1:  # products of two columns are the smaller factor
            columns, (i, j) = lax.optimization_barrier(columns), np.triu_indices(width)
            return _contract(columns[i] * columns[j], 1, curvature, 1).T
        weighted = lax.optimization_barrier(curvature[:, None] * columns[None])
        product = _contract(weighted.reshape(-1, columns.shape[1]), 1, X, self.row_axis)
        return product.reshape(-1, width, width)


def unpack(grams: Array) -> Array:
    """A stack of square matrices from a sum of :meth:`Block.gram`."""
    return grams if grams.ndim == 3 else grams[:, triangle_index(grams.shape[1])]


def triangle_index(entries: int) -> Array:
    """Where each entry of a symmetric matrix lies among the ``entries`` of its upper triangle."""
    size = math.isqrt(2 * entries)
    index = np.zeros((size, size), int)
    index[np.triu_indices(size)] = np.arange(entries)
    return np.maximum(index, index.T)


class Scaling(Record):
    """The columns that a solver sees: centred and scaled, then a column of ones."""

    centre: Array
    inverse_scale: Array
    intercept: bool = static()

    @property
    def width(self) -> int:
        return len(self.centre) + self.intercept

    def design(self, raw: Block, live: Array) -> Block:
        """XLA fuses this with reading the block, so it costs no time. Dead rows become zero."""
        values = (raw.values - raw.each_column(self.centre)) * raw.each_column(self.inverse_scale)
        values = jnp.where(raw.each_row(live), values, 0.0)
        padding = [(0, 0), (0, 0)]
        padding[raw.column_axis] = (0, int(self.intercept))
        return raw.replace(values=jnp.pad(values, padding, constant_values=1.0))

    def slopes(self, x: Array) -> Array:
        """A solver's parameters less the intercepts, with one row for each output."""
        return x.reshape(-1, self.width)[:, : len(self.centre)]
