"""X in a solver's coordinates, which are improved if its columns are nearly dependent."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.coordinates.scaling import Coordinates
from jaxlin.core.control import Array
from jaxlin.data.columns import column_moments
from jaxlin.data.rows import Observed, Rows
from jaxlin.inputs.checks import live_rows, require_finite
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.dependence import Dependence, find_dependence, panels, triangular_factor
from jaxlin.matrices.moments import robust_centre
from jaxlin.matrices.tiles import Tiles
from jaxlin.models.model import Penalty
from jaxlin.objectives.linear import LinearObjective, idle_parameters, target_sizes
from jaxlin.objectives.penalty_parts import Parts
from jaxlin.objectives.shape import Shape
from jaxlin.objectives.smooth_penalty import SmoothPenalty
from jaxlin.solvers.starts import ConstantEtas

WELL_CONDITIONED = 1e4  # the Hessian squares this, which leaves Cholesky's method half the digits


class Design(Coordinates):
    """If the columns are ill conditioned, a solver gets orthogonal combinations of them instead."""

    matrix: Tiles
    weights: Array | None
    n: int
    total: float
    """The sum of the weights."""
    rare: Array | None
    dependence: Dependence | None = None
    basis: Array | None = None
    """The combinations of the scaled columns that ``matrix`` holds, if it is not X."""

    @staticmethod
    def of(
        matrix: Tiles, weights: Array | None, penalty: Penalty, shape: Shape, standardize: bool
    ) -> "Design":
        moments = column_moments(matrix, weights, exact=standardize)
        if shape.intercept:
            moments = moments._replace(mean=robust_centre(matrix.X, weights, moments.mean))
        total = len(matrix.X) if weights is None else weights.sum()
        own = {
            "matrix": matrix,
            "weights": weights,
            "n": len(matrix.X),
            "total": total,
            "rare": moments.rare,
        }
        return Design.suiting(moments, total, penalty, shape, standardize, **own)

    @property
    def intercept(self) -> bool:
        return self.shape.intercept

    @property
    def dense(self) -> bool:
        return prefers_dense(
            self.n, self.matrix.X.shape[1] + self.ones, self.shape.rows, self.penalty
        )

    def find_dependence(self) -> Dependence:
        p, smooth = self.shape.p, self.parts.smooth
        ridge = np.zeros(p) if smooth is None else np.sqrt(smooth.ridge[:p] / self.total)
        factor = self._factor() / np.sqrt(self.total)
        return find_dependence(factor, self.centre / self.scale, ridge, self.intercept)

    def _factor(self) -> Array:
        require_finite("X", self.matrix.X, self.weights)
        return triangular_factor(
            [(self.matrix.X, self.weights)], self.centre, self.scale, self.intercept
        )

    def conditioned(self) -> "Design":
        """The same model without dependent columns, and with orthogonal ones if need be."""
        n, p, found = self.n, self.shape.p, self.find_dependence()
        pivots = abs(found.factor.diagonal()) / np.linalg.norm(found.factor, axis=0)
        smooth = self.parts.smooth and SmoothPenalty(self.parts.smooth.ridge, self.shape.width)
        if not len(pivots) or (p < n and pivots.min() * WELL_CONDITIONED > 1):
            return self.replace(dependence=found, parts=Parts(smooth, None))
        basis = np.zeros((p, len(found.kept)))
        basis[found.kept] = scipy.linalg.solve_triangular(found.factor, np.eye(len(found.kept)))
        rotated = np.empty((len(self.matrix.X), len(found.kept)))
        for rows, panel in panels(self.matrix.X, self.weights, self.centre, self.scale):
            np.matmul(panel, basis, out=rotated[rows])
        matrix = Tiles(rotated, compact=self.matrix.compact)
        if smooth is not None:
            widened = self._widened(basis)
            smooth = SmoothPenalty(smooth.ridge[:p], widened.shape[1], basis=widened)
        parts = Parts(smooth, None)
        return self.replace(matrix=matrix, dependence=found, basis=basis, rare=None, parts=parts)

    def objective(self, loss: RowLoss, y: NDArray[Any], offset: Array | None) -> LinearObjective:
        n, p = self.matrix.X.shape
        scaling, shape = self.scaling, self.shape._replace(p=p)
        idle = 1.0 * ~shape.present if shape.learned else None
        if self.basis is not None:
            scaling = Scaling(np.zeros(p), np.ones(p), self.ones)
        elif self.dependence is not None and len(self.dependence.dropped):
            scaling.inverse_scale[self.dependence.dropped] = 0
            idle = np.maximum(idle_parameters(scaling, loss), ~shape.present)
        rows = Rows.of(self.matrix, Observed(y, self.weights, offset), scaling)

        live, gauge, unevenness = live_rows(self.weights), None, None
        if loss.ignores_shifts(y[live]):
            gauge = 1.0 * self.parts.centring(shape)
        if self.weights is not None:
            share = self.weights / self.weights.sum()
            unevenness = n * (share @ share)
        return LinearObjective(
            nonsmooth=self.parts.nonsmooth,
            loss=loss,
            rows=next(rows.chunks()) if self.matrix.compact else rows,
            smooth=self.parts.smooth,
            sizes=target_sizes(y[live], None if offset is None else offset[live]),
            gauge=gauge,
            idle=idle,
            rare=None if self.matrix.compact else self.rare,
            unevenness=unevenness,
            prefers_dense=self.dense,
            learned=shape.learned,
        )

    def emptied(self) -> "Design":
        """Without the rows, but still able to map parameters."""
        return self.replace(matrix=None, weights=None)

    def levels(self, observed: Observed) -> ConstantEtas:
        X = self.matrix.X
        row = X[0 if self.weights is None else self.weights.argmax()]
        return ConstantEtas.of(self.shape._replace(p=X.shape[1]), row, observed)

    def _own(self, slopes: Array) -> Array:
        if self.dependence is not None:
            slopes = self.dependence.folded(slopes)
            if self.basis is not None:
                slopes = slopes[:, self.dependence.kept] @ self.dependence.factor.T
        return slopes

    def slopes(self, x: Array) -> Array:
        if self.basis is None:
            return super().slopes(x)
        columns = self.basis.shape[1]
        return x.reshape(-1, columns + self.ones)[:, :columns] @ self.basis.T

    def _chosen(self, x: Array) -> Array:
        """Of equally good coefficients, the shortest."""
        slopes, dependence = self.slopes(x), self.dependence
        return slopes if dependence is None else dependence.shortest(slopes, 1 / self.penalised)


def prefers_dense(n: int, width: int, outputs: int, penalty: Penalty) -> bool:
    """Whether factorising the Hessian beats conjugate gradients, which need about 100 passes."""
    size = width * outputs
    always = 1500 if penalty.nonsmooth.terms else 600  # only what is off a kink is factorised
    return size <= always or (size <= 4500 and n >= width - 1 and outputs <= 100)
