"""A changing selection of the columns of X, for fits that use only some of them."""

import numpy as np

from jaxlin.core.types import Array
from jaxlin.inputs.checks import live_rows
from jaxlin.matrices.matrix import HostBlock


class Selected:
    """Centred and scaled columns, over the rows of positive weight. Column p is the intercept's.

    Whatever has an entry for each row has the rows on its last axis.
    """

    n: int

    def __init__(self, p: int, weights: Array | None, intercept: bool, ones: bool) -> None:
        """``ones`` asks for a column p even without an intercept, and so without centring."""
        self.p, self.intercept, self.rows = p, intercept, live_rows(weights)
        self.weights = None if weights is None else weights[self.rows]
        self.centre = np.zeros(p + (intercept or ones))
        self.scale = np.ones(p + (intercept or ones))
        """Known for the columns that have been held."""
        self.held = np.zeros(0, np.intp)

    def hold(self, wanted: Array) -> HostBlock:
        """The columns marked, in the order of ``held``. They last until the next call."""
        raise NotImplementedError

    def standardise(self, mean: Array, sd: Array) -> None:
        """Set the centre and scale of all the columns at once."""
        if self.intercept:
            self.centre[: self.p] = mean
        scale = sd if self.intercept else np.hypot(mean, sd)
        self.scale[: self.p] = np.where(scale > 0, scale, 1.0)

    def rmatvec_all(self, slopes: Array) -> Array:
        """``slopes @ X`` for all columns in their own units, centred if there is an intercept."""
        if self.intercept:  # centring the slopes is centring the columns
            weights = np.ones(slopes.shape[1]) if self.weights is None else self.weights
            slopes = slopes - np.outer(slopes.sum(axis=1) / weights.sum(), weights)
        products = np.zeros((len(slopes), len(self.scale)))
        self._rmatvec_raw(slopes, products[:, : self.p])
        return products

    def _rmatvec_raw(self, slopes: Array, out: Array) -> None:
        raise NotImplementedError
