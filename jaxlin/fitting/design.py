"""The well-scaled coordinates that a model is solved in, and the way back to the user's."""

import math
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from jaxlin.core.control import Array
from jaxlin.core.record import Record
from jaxlin.data.block import Frame
from jaxlin.data.checks import live_rows, require_finite
from jaxlin.data.columns import column_moments, robust_centre
from jaxlin.data.dependence import Dependence, find_dependence, panels
from jaxlin.data.matrix import Matrix
from jaxlin.data.rows import Observed, Rows
from jaxlin.fitting.starts import Levels
from jaxlin.models.penalties import Penalty
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.linear import LinearObjective, idle_parameters, target_sizes
from jaxlin.objectives.penalty_parts import Parts, Shape, penalty_parts
from jaxlin.objectives.row_loss import RowLoss
from jaxlin.objectives.smooth_penalty import SmoothPenalty
from jaxlin.objectives.user_units import UserUnits

WELL_CONDITIONED = 1e4  # the Hessian squares this, which leaves Cholesky's method half the digits


class Design(Record):
    """X and the penalty, for the columns ``(X - centre) / scale``.

    A solver's parameters are those columns' coefficients and then an intercept, for each output
    in turn. If the columns are ill conditioned, it gets orthogonal combinations of them instead.
    """

    matrix: Matrix
    weights: Array | None
    intercept: bool
    standardize: bool
    centre: Array
    scale: Array
    penalised: Array
    """What turns a scaled column's coefficient into the one that is penalised."""
    penalty: Penalty
    shape: Shape
    unscaled: Parts
    """The penalty as a function of the user's coefficients."""
    parts: Parts
    rare: Array | None
    dependence: Dependence | None = None
    basis: Array | None = None
    """The combinations of the scaled columns that ``matrix`` holds, if it is not X."""

    @staticmethod
    def of(
        matrix: Matrix,
        weights: Array | None,
        penalty: Penalty,
        intercept: bool,
        standardize: bool,
        outputs: tuple[int, ...],
    ) -> "Design":
        n, p = matrix.X.shape
        mean, sd, rare = column_moments(matrix, weights, exact=standardize)
        units = np.where(sd > 0, sd, 1.0) if standardize else 1.0
        shape = Shape(p, outputs, intercept)
        unscaled = penalty_parts(penalty, shape, units)
        centre, scale = (mean, sd) if intercept else (np.zeros(p), np.hypot(mean, sd))
        if intercept:
            centre = robust_centre(matrix.X, weights, mean)
        if unscaled.smooth is not None:  # a ridge adds curvature just as a column's spread does
            total = n if weights is None else weights.sum()
            scale = np.hypot(scale, np.sqrt(unscaled.smooth.ridge[:p] / total))
        scale = np.where(scale > 0, scale, 1.0)
        parts = unscaled.rescaled(shape.spread(scale, 1.0))
        return Design(
            *(matrix, weights, intercept, standardize, centre, scale, units / scale),
            *(penalty, shape, unscaled, parts, rare),
        )

    @property
    def is_penalised(self) -> bool:
        return any(np.any(term.strength) for term in self.penalty.terms)

    @property
    def dense(self) -> bool:
        n, p = self.matrix.X.shape
        return prefers_dense(n, p + self.intercept, math.prod(self.shape.outputs), self.penalty)

    def find_dependence(self) -> Dependence:
        X, (n, p) = self.matrix.X, self.matrix.X.shape
        require_finite("X", X, self.weights)
        total = n if self.weights is None else self.weights.sum()
        smooth = self.parts.smooth
        ridge = np.zeros(p) if smooth is None else np.sqrt(smooth.ridge[:p] / total)
        return find_dependence(X, self.weights, self.centre, self.scale, ridge, self.intercept)

    def conditioned(self) -> "Design":
        """The same model without dependent columns, and with orthogonal ones if need be."""
        X, (n, p), found = self.matrix.X, self.matrix.X.shape, self.find_dependence()
        pivots = abs(found.factor.diagonal()) / np.linalg.norm(found.factor, axis=0)
        smooth = self.parts.smooth and SmoothPenalty(self.parts.smooth.ridge, self.shape.width)
        if not len(pivots) or (p < n and pivots.min() * WELL_CONDITIONED > 1):
            return self.replace(dependence=found, parts=Parts(smooth, None))
        basis = np.zeros((p, len(found.kept)))
        basis[found.kept] = scipy.linalg.solve_triangular(found.factor, np.eye(len(found.kept)))
        rotated = np.empty((n, len(found.kept)))
        for rows, panel in panels(X, self.weights, self.centre, self.scale):
            np.matmul(panel, basis, out=rotated[rows])
        matrix = Matrix(rotated, compact=self.matrix.compact)
        if smooth is not None:
            widened = self._widened(basis)
            smooth = SmoothPenalty(smooth.ridge[:p], widened.shape[1], basis=widened)
        parts = Parts(smooth, None)
        return self.replace(matrix=matrix, dependence=found, basis=basis, rare=None, parts=parts)

    def objective(self, loss: RowLoss, y: NDArray[Any], offset: Array | None) -> LinearObjective:
        n, p = self.matrix.X.shape
        frame, idle = Frame(self.centre, 1 / self.scale, self.intercept), None
        if self.basis is not None:
            frame = Frame(np.zeros(p), np.ones(p), self.intercept)
        elif self.dependence is not None and len(self.dependence.dropped):
            frame.inverse_scale[self.dependence.dropped] = 0
            idle = idle_parameters(frame, loss)
        rows = Rows.of(self.matrix, Observed(y, self.weights, offset), frame)

        live, gauge, unevenness = live_rows(self.weights), None, None
        if loss.ignores_shifts(y[live]):
            gauge = 1.0 * self.parts.centring(self.shape._replace(p=p))
        if self.weights is not None:
            share = self.weights / self.weights.sum()
            unevenness = n * (share @ share)
        return LinearObjective(
            nonsmooth=self.parts.nonsmooth,
            loss=loss,
            rows=rows.whole() if self.matrix.compact else rows,
            smooth=self.parts.smooth,
            sizes=target_sizes(y[live], None if offset is None else offset[live]),
            gauge=gauge,
            idle=idle,
            rare=None if self.matrix.compact else self.rare,
            unevenness=unevenness,
            prefers_dense=self.dense,
        )

    def emptied(self) -> "Design":
        """Without the rows, but still able to map parameters."""
        return self.replace(matrix=None, weights=None)

    def levels(self, observed: Observed) -> Levels:
        X, outputs = self.matrix.X, math.prod(self.shape.outputs)
        if self.intercept:
            unit = np.eye(1, X.shape[1] + 1, X.shape[1])[0]
        else:  # makes eta positive if each column keeps to one sign
            row = X[0 if self.weights is None else self.weights.argmax()]
            unit = np.sign(row.astype(float)) / len(row)
        return Levels(np.tile(unit, outputs), np.repeat(np.arange(outputs), len(unit)), observed)

    def user_units(self, objective: LinearObjective) -> UserUnits:
        """``objective`` in the coefficients that are penalised."""
        scale = self._widened(1 / self.penalised, 1.0)
        nonsmooth = objective.nonsmooth
        if nonsmooth is not None:
            nonsmooth = nonsmooth.rescaled(self.shape.spread(self.penalised, 1.0))
        centre, last = self._widened(self.centre), self._widened(0 * self.centre, 1.0)
        return UserUnits(None, nonsmooth, objective, scale[None], centre[None], last[None])

    def inward(self, coef: Array, intercept: Array) -> Array:
        """A solver's parameters from ``coef`` of shape (outputs, p) and ``intercept``."""
        slopes = coef * self.scale
        if self.dependence is not None:
            slopes = self.dependence.folded(slopes)
            if self.basis is not None:
                slopes = slopes[:, self.dependence.kept] @ self.dependence.factor.T
        return self._widened(slopes, intercept + coef @ self.centre).ravel()

    def slopes(self, x: Array) -> Array:
        """The coefficients of the scaled columns, with one row for each output."""
        columns = self.shape.p if self.basis is None else self.basis.shape[1]
        slopes = x.reshape(-1, columns + self.intercept)[:, :columns]
        return slopes if self.basis is None else slopes @ self.basis.T

    def outward(self, x: Array) -> tuple[Array, Array]:
        """The inverse of :meth:`inward`. Of equally good coefficients, it gives the shortest."""
        slopes = self.slopes(x)
        if self.dependence is not None:
            slopes = self.dependence.shortest(slopes, 1 / self.penalised)
        coef = slopes / self.scale
        if isinstance(kinks := self.unscaled.nonsmooth, Kinks) and kinks.box is not None:
            flat = kinks.snapped(self._widened(coef).ravel())
            coef = flat.reshape(len(coef), -1)[:, : self.shape.p]
        if not self.intercept:
            return coef, np.zeros(len(coef))
        return coef, x.reshape(len(coef), -1)[:, -1] - coef @ self.centre

    def _widened(self, values: Array, last: Array = 0.0) -> Array:
        """``values`` with an entry for the intercept, if there is one, on the last axis."""
        result = np.empty((*values.shape[:-1], values.shape[-1] + self.intercept))
        result[..., : values.shape[-1]] = values
        if self.intercept:
            result[..., -1] = last
        return result


def prefers_dense(n: int, width: int, outputs: int, penalty: Penalty) -> bool:
    """Whether factorising the Hessian beats conjugate gradients, which need about 100 passes."""
    size = width * outputs
    always = 1500 if penalty.nonsmooth.terms else 600  # only what is off a kink is factorised
    return size <= always or (size <= 4500 and n >= width - 1 and outputs <= 100)
