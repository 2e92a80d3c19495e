"""What the chain rule needs of a block of X, however it is stored."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxlin.core.types import Array


class Entries(NamedTuple):
    """Some entries of the table of coefficients, which has a row for each output."""

    output: Array
    """In rising order."""
    column: Array


class Matrix(Protocol):
    """Some rows of the design: the columns of X, centred and scaled, and any column of ones.

    Whatever has an entry for each row has the rows on its last axis, and likewise for the columns.
    """

    def matvec(self, theta: Array) -> Array:
        """``X @ theta``, for each vector on the last axis of ``theta``."""

    def rmatvec(self, slopes: Array) -> Array:
        """``X.T @ slopes``, likewise."""

    def rmatvec_squares(self, curvatures: Array) -> Array:
        """``(X**2).T @ curvatures``, which is the diagonal of :meth:`gram`."""

    def gram(self, curvatures: Array, entries: Entries | None, dtype: Any) -> Any:
        """``X.T @ diag(c) @ X`` for each pair of outputs, laid out as one matrix.

        ``curvatures`` has the shape (outputs, outputs, rows). Only ``entries`` are needed, or with
        None all of them. Results add up over blocks, and ``assembled`` turns them into the matrix.
        """

    def pair_grams(self, weights: Array) -> Array:
        """The upper triangle of ``X.T @ diag(w) @ X`` for each row of ``weights``, in its type.

        The product of each pair of columns is formed once, however many weightings there are.
        """


class HostMatrix(Protocol):
    """A whole design that NumPy or SciPy multiplies by, one block of rows at a time."""

    def __len__(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def cost(self) -> float:
        """The time for a product with one row, in entries of a dense one."""

    def block(self, rows: slice) -> HostBlock: ...

    def take(self, rows: Array) -> HostMatrix: ...


class HostBlock(Matrix, HostMatrix, Protocol):
    """Rows on the host that are ready to be multiplied by."""

    def dense(self, columns: Array | slice) -> Array:
        """Some columns, as an array of shape (columns, rows)."""


def all_entries(outputs: int, width: int) -> Entries:
    return Entries(*np.divmod(np.arange(outputs * width), width))
