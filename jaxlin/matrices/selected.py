"""A changing selection of the columns of X, and the products with it that a solver needs."""

import numpy as np

from jaxlin.core.control import Array
from jaxlin.inputs.checks import live_rows


class Selected:
    """Centred and scaled columns, over the rows of positive weight. Column p is the intercept's.

    Whatever has an entry for each row has the rows on its last axis.
    """

    n: int

    def __init__(self, p: int, weights: Array | None, intercept: bool, ones: bool) -> None:
        """With ``ones`` there is a column p even without an intercept, but no centring."""
        self.p, self.intercept, self.rows = p, intercept, live_rows(weights)
        self.weights = None if weights is None else weights[self.rows]
        self.centre, self.scale = (
            np.zeros(p + (intercept or ones)),
            np.ones(p + (intercept or ones)),
        )
        """Known for the columns that have been held."""
        self.held = np.zeros(0, np.intp)

    @property
    def cost(self) -> float:
        """Of a product with one row, in dense entries."""
        return len(self.held)

    def hold(self, wanted: Array) -> None:
        """Hold the columns marked. The products below are with those."""
        raise NotImplementedError

    def matvec(self, theta: Array, rows: slice = slice(None)) -> Array:
        raise NotImplementedError

    def rmatvec(self, slopes: Array, rows: slice = slice(None)) -> Array:
        raise NotImplementedError

    def rmatvec_squares(self, curvatures: Array) -> Array:
        raise NotImplementedError

    def panel(self, rows: slice) -> Array:
        """A few rows as a dense array."""
        raise NotImplementedError

    def gram(
        self, curvatures: Array, rows: slice, output: Array, slot: Array, dtype: type
    ) -> Array:
        """The Hessian in the parameters of these outputs and columns, from each row's in eta."""
        raise NotImplementedError

    def rmatvec_all(self, slopes: Array) -> Array:
        """``slopes @ X`` for all columns in their own units, centred if there is an intercept."""
        if self.intercept:  # centring the slopes is centring the columns
            weights = np.ones(slopes.shape[1]) if self.weights is None else self.weights
            slopes = slopes - np.outer(slopes.sum(axis=1) / weights.sum(), weights)
        pulled = np.zeros((len(slopes), len(self.scale)))
        self._rmatvec_raw(slopes, pulled[:, : self.p])
        return pulled

    def _rmatvec_raw(self, slopes: Array, out: Array) -> None:
        raise NotImplementedError
