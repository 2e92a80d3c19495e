"""How a solver's flat parameters lie in the table of coefficients that multiplies a design."""

import math

import numpy as np

from jaxlin.core.record import Record, static
from jaxlin.core.types import Array
from jaxlin.matrices.matrix import Entries, all_entries


class Layout(Record):
    """The table has a row for each output and a column for each column of the design.

    A flat vector holds it row by row, or only some ``entries`` of it, with the rest at zero.
    Several vectors may be given as the rows of a matrix.
    """

    shape: tuple[int, ...] = static()
    """That of one row's eta."""
    scale: Array
    """For each column, what its parameters are divided by to give the user's coefficients."""
    is_slope: Array
    """Marks the columns that come from X, unlike the column of ones."""
    entries: Entries | None = None

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return len(self.scale)

    @property
    def size(self) -> int:
        return self.outputs * self.width if self.entries is None else len(self.entries.column)

    @property
    def output(self) -> Array:
        """The output of each parameter."""
        return (self.entries or all_entries(self.outputs, self.width)).output

    @property
    def column(self) -> Array:
        """The column of each parameter."""
        return (self.entries or all_entries(self.outputs, self.width)).column

    def table(self, x: Array) -> Array:
        """The table of ``x``: ``(*shape, width)``, or ``(*shape, fits, width)`` for several."""
        fits = x.shape[:-1]
        if self.entries is None:
            table = x.reshape(*fits, *self.shape, self.width)
            return table.swapaxes(0, 1) if fits and self.shape else table
        table = np.zeros((self.outputs, *fits, self.width), x.dtype)
        table[self.entries.output, ..., self.entries.column] = x.T
        return table.reshape(*self.shape, *fits, self.width)

    def flat(self, table: Array) -> Array:
        """The inverse of :meth:`table`."""
        fits = table.shape[len(self.shape) : -1]
        if self.entries is None:
            table = table.swapaxes(0, 1) if fits and self.shape else table
            return table.reshape(*fits, self.size)
        table = table.reshape(self.outputs, *fits, self.width)
        return table[self.entries.output, ..., self.entries.column].T

    def spread(self, values: Array) -> Array:
        """A value for each parameter, from one for each column on the last axis."""
        return values if self.entries is None and not self.shape else values[..., self.column]
