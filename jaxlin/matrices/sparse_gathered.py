"""A changing selection of the columns of a sparse X, centred without being made dense."""

import numpy as np

from jaxlin.core.types import Array
from jaxlin.inputs.checks import require_finite_spreads
from jaxlin.inputs.sparse import Sparse
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.selected import Selected
from jaxlin.matrices.sparse_columns import SparseColumns


class SparseGathered(Selected):
    """The moments of all the columns are found at once, since that takes little time."""

    def __init__(
        self, X: Sparse, weights: Array | None, intercept: bool, ones: bool = False
    ) -> None:
        super().__init__(X.shape[1], weights, intercept, ones)
        self._X = X if isinstance(self.rows, slice) else Sparse(X.csr[self.rows])
        self.n, (mean, sd) = len(self._X), self._X.moments(self.weights)
        require_finite_spreads(sd)
        self.standardise(mean, sd)
        self._columns: SparseColumns | None = None

    def hold(self, wanted: Array) -> SparseColumns:
        held = np.flatnonzero(wanted)
        if self._columns is None or not np.array_equal(held, self.held):
            self.held, own = held, held[held < self.p]
            scaling = Scaling(self.centre[own], 1 / self.scale[own], len(own) < len(held))
            csr = self._X.csr if len(own) == self.p else self._X.csr[:, own]
            self._columns = SparseColumns.of(csr, scaling)
        return self._columns

    def _rmatvec_raw(self, slopes: Array, out: Array) -> None:
        out[:] = self._X.rmatvec(slopes)
