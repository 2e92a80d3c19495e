"""A few rows of the design matrix inside a compiled pass, and the products with them."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.core.record import Record, static
from jaxlin.core.types import Array
from jaxlin.matrices.matrix import Entries


def _contract(a: Array, a_axis: int, b: Array, b_axis: int) -> Array:
    # The order of the operands is kept: on a CPU, X.T @ r is ten times slower than r @ X.
    return lax.dot_general(a, b, (((a_axis,), (b_axis,)), ((), ())))


class Block(Record):
    """A :class:`Matrix` in a trace, laid out as its rows are in memory."""

    values: Array
    row_axis: int = static()
    live: Array | None = None
    """Marks the rows that count, if some may not."""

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
        return _contract(coef, coef.ndim - 1, self.values, self.column_axis)

    def rmatvec(self, slope: Array) -> Array:
        """``slope @ X``"""
        return _contract(slope, slope.ndim - 1, self.values, self.row_axis)

    def rmatvec_squares(self, curvatures: Array) -> Array:
        return self.replace(values=self.values**2).rmatvec(curvatures)

    def gram(self, curvatures: Array, entries: Entries | None, dtype: Any) -> PairGrams:
        """The Gram matrices of all columns, since each new number of ``entries`` would compile.

        The barriers make XLA lay a factor out with the rows last, which halves the time on jax
        0.12.2, instead of folding the transpose into the product.
        """
        pairs = (
            curvatures[0] if len(curvatures) == 1 else curvatures[np.triu_indices(len(curvatures))]
        )
        if self.live is not None:
            # This changes no value, as dead rows are zero. But XLA stores a quotient, where it
            # would recompute cheaper operations for each column that they multiply.
            pairs = pairs / jnp.where(self.live, 1.0, 2.0)[None]
        X, pairs = self.values.astype(dtype), pairs.astype(dtype)
        columns, width = X if self.row_axis else X.T, X.shape[self.column_axis]
        if 2 * len(pairs) > width > 1:  # products of two columns are the smaller factor
            return PairGrams(self.pair_grams(pairs))
        weighted = lax.optimization_barrier(pairs[:, None] * columns[None])
        product = _contract(weighted.reshape(-1, columns.shape[1]), 1, X, self.row_axis)
        return PairGrams(product.reshape(-1, width, width))

    def pair_grams(self, weights: Array) -> Array:
        X = self.values.astype(weights.dtype)
        columns = lax.optimization_barrier(X if self.row_axis else X.T)
        i, j = np.triu_indices(len(columns))
        return _contract(columns[i] * columns[j], 1, weights, 1).T


class PairGrams(NamedTuple):
    """A Gram matrix, or its upper triangle, for each pair of outputs in their upper triangle."""

    grams: Array


def assembled(total: Any, entries: Entries | None) -> Array:
    """The matrix that a sum of :meth:`Matrix.gram` stands for."""
    if not isinstance(total, PairGrams):
        return total
    grams = total.grams
    if grams.ndim == 2:
        grams = grams[:, _triangle_index(grams.shape[1])]
    pair = _triangle_index(len(grams))
    if entries is not None:
        output, column = entries
        return grams[pair[np.ix_(output, output)], column[:, None], column]
    if len(grams) == 1:
        return grams[0]
    return grams[pair].transpose(0, 2, 1, 3).reshape(len(pair) * grams.shape[1], -1)


def padded_columns(entries: Entries, width: int) -> tuple[Array | None, Entries]:
    """The columns that a trace needs, or None for all, and the entries' places among them.

    They are padded to a power of 4, so that few sizes are compiled.
    """
    columns, places = np.unique(entries.column, return_inverse=True)
    size = 4 ** math.ceil(math.log(max(len(columns), 4), 4))
    if size >= width:
        return None, entries
    return np.pad(columns, (0, size - len(columns))), Entries(entries.output, places)


def _triangle_index(entries: int) -> Array:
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
        return raw.replace(values=jnp.pad(values, padding, constant_values=1.0), live=live)
