"""A changing selection of the columns of a sparse X, centred without being made dense."""

import numpy as np

from jaxlin.core.control import Array
from jaxlin.inputs.sparse import PRODUCT_COST, Sparse
from jaxlin.matrices.selected import Selected

FAR = 30  # a column with a mean of so many standard deviations is almost full, so is stored whole


class SparseGathered(Selected):
    """The columns held are ``stored - shift``, where the intercept's stores nothing."""

    def __init__(
        self, X: Sparse, weights: Array | None, intercept: bool, ones: bool = False
    ) -> None:
        super().__init__(X.shape[1], weights, intercept, ones)
        self._X = X if isinstance(self.rows, slice) else Sparse(X.csr[self.rows])
        self.n, (mean, sd) = len(self._X), self._X.moments(self.weights)
        if not np.isfinite(sd).all():
            raise ValueError("X has values too large to square; rescale its columns")
        scale = sd if intercept else np.hypot(mean, sd)
        self.centre[: self.p], self.scale[: self.p] = (
            intercept * mean,
            np.where(scale > 0, scale, 1),
        )
        self._far = np.zeros(len(self.scale), bool)
        self._far[: self.p] = abs(self.centre[: self.p]) > FAR * sd
        self._stored, self._shift = Sparse(type(X.csr)((self.n, 0))), np.zeros(0)

    @property
    def cost(self) -> float:
        return PRODUCT_COST * self._stored.size / self.n

    def hold(self, wanted: Array) -> None:
        from scipy.sparse import csr_array

        held = np.flatnonzero(wanted)
        if np.array_equal(held, self.held):
            return
        self.held, own, n = held, held[held < self.p], self.n
        part = self._X.csr if len(own) == self.p else self._X.csr[:, own]
        part = csr_array((part.data, part.indices, part.indptr), (n, len(held)))
        far, centre = np.flatnonzero(self._far[held]), self.centre[held]
        if len(far):  # subtracting so large a centre from each product would lose digits
            indptr = len(far) * np.arange(n + 1)
            part = part - csr_array((np.tile(centre[far], n), np.tile(far, n), indptr), part.shape)
            centre[far] = 0
        self._stored = Sparse(part).holding(part.data * (1 / self.scale[held])[part.indices])
        self._shift = np.where(held < self.p, centre / self.scale[held], -1.0)

    def matvec(self, theta: Array, rows: slice = slice(None)) -> Array:
        product = (self._stored.view(rows) @ theta.T).T
        return np.subtract(product, (theta @ self._shift)[..., None], order="C")

    def rmatvec(self, slopes: Array, rows: slice = slice(None)) -> Array:
        pulled = (self._stored.view(rows, transposed=True) @ slopes.T).T
        return pulled - np.multiply.outer(slopes.sum(axis=-1), self._shift)

    def rmatvec_squares(self, curvatures: Array) -> Array:
        stored, shift = self._stored, self._shift
        squares = stored.holding(stored.csr.data**2).rmatvec(curvatures)
        return squares - shift * (
            2 * stored.rmatvec(curvatures) - np.outer(curvatures.sum(axis=1), shift)
        )

    def panel(self, rows: slice) -> Array:
        return self._stored.csr[rows].T.toarray() - self._shift[:, None]

    def gram(
        self, curvatures: Array, rows: slice, output: Array, slot: Array, dtype: type
    ) -> Array:
        stored = self._stored.view(rows)
        total: Array = np.zeros((len(slot),) * 2, dtype)
        edges = np.searchsorted(output, np.arange(len(curvatures) + 1))
        owns = [slice(edges[k], edges[k + 1]) for k in range(len(curvatures))]
        parts = [stored if len(owns) == 1 else stored[:, slot[own]] for own in owns]
        for k, mine in enumerate(owns):
            left, a = parts[k].T.tocsr(), self._shift[slot[mine]]
            for j, theirs in list(enumerate(owns))[k:]:
                c, b = curvatures[k, j], self._shift[slot[theirs]]
                block = (Sparse(left).holding(left.data * c[left.indices]).csr @ parts[j]).toarray()
                sums = np.array([left @ c - a * c.sum(), a]), np.array([b, c @ parts[j]])
                block -= sums[0].T @ sums[1]
                total[mine, theirs], total[theirs, mine] = block, block.T
        return total

    def _rmatvec_raw(self, slopes: Array, out: Array) -> None:
        out[:] = self._X.rmatvec(slopes)
