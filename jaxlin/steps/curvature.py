"""Solving with a Hessian that may be singular, indefinite or too large to form."""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import EPSILON, cond, loosened, namespace, tiny, where, while_loop
from jaxlin.core.types import Array, Count, Flag, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.kinks import GroupHessian
from jaxlin.steps.cholesky import DAMPING, INDEFINITE, Solved, factorise

MAX_CG_STEPS = 2000
NOISE_MARGIN = 64  # a decrease within this multiple of the rounding noise counts as none


class _Conjugate(NamedTuple):
    """The state of conjugate gradients."""

    step: Array
    residual: Array
    direction: Array
    square: Scalar
    """The residual's squared norm, in units of the objective."""
    curve: Scalar
    """The relative curvature along the last direction."""
    steps: Count
    last: Array
    """The direction that ``curve`` belongs to."""


class Curvature:
    """A Hessian at a point."""

    def __init__(self, objective: Objective, point: Point, diagonal: Array) -> None:
        xp = self.xp = namespace(point.x)
        self.value, self.epsilon = abs(objective.total(point)), loosened(EPSILON, point.x)
        # A coordinate may have a slope g but no curvature, as beyond the knot of Huber's loss. It
        # is given the curvature g**2 / f, for which a Newton step would bring the objective f to 0.
        objective_scale = self.value + abs(point.gradient) @ abs(point.x)
        relative_slope = point.gradient / where(objective_scale > 0, objective_scale, 1.0)
        implied = point.gradient * relative_slope
        flat = abs(diagonal) <= loosened(1e-12, point.x) * implied
        rounding = loosened(1e-10, point.x) * self.value  # a slope that gains less is no slope
        flat &= ~(abs(point.gradient) * objective.greatest_spread < rounding)
        scale = xp.where(flat, implied @ (1.0 * flat), abs(diagonal))
        largest = scale.max(initial=0)
        self.scale = xp.where(scale == 0, where(largest > 0, largest, 1.0), scale)
        """A positive stand-in for the diagonal. It makes all else independent of units."""
        self.reducible_value = xp.fmin(self.value, largest * objective.greatest_spread**2)
        """The value, unless a constant in the loss or one wild target has inflated it."""
        self.noise = self.epsilon**2 * (
            abs(diagonal) @ objective.rounding(point.x) ** 2 + self.reducible_value
        )
        """The decrease that rounding errors alone would appear to offer."""
        self.slope_noise = self.epsilon**2 * (
            abs(diagonal) @ objective.cancellation(point.x) ** 2 + self.reducible_value
        )
        """The same along a direction with no curvature. A linear model's etas do not move along
        one, so their rounding errors give it no slope."""

    def times(self, v: Array) -> Array:
        raise NotImplementedError

    def coherence(self, x: Array) -> Scalar:
        """``x @ H @ x`` as a share of what the diagonal gives: small if ``x`` cancels itself."""
        return self.xp.fmin(abs(x @ self.times(x)) / (x**2 @ self.scale), 1.0)

    def solve(
        self, rhs: Array, free: Array | None = None, group_hessian: GroupHessian | None = None
    ) -> Solved:
        """``(H + group_hessian)^-1 rhs`` in the ``free`` coordinates. It is damped to descend."""
        raise NotImplementedError

    def weakest(self, v: Array, free: Array | None) -> Array:
        """A direction of little or negative curvature, found from a random ``v``."""
        cg = self._iterated(v, free, None, exactly=True)[0]
        return self.xp.where(cg.curve > 0, cg.step, cg.last)

    def _scale_with(self, group_hessian: GroupHessian | None) -> Array:
        if group_hessian is None:
            return self.scale
        return self.scale + group_hessian.diagonal - group_hessian.radial**2

    def _iterated(
        self, rhs: Array, free: Array | None, group_hessian: GroupHessian | None, *, exactly: bool
    ) -> tuple[_Conjugate, Flag]:
        """Preconditioned conjugate gradients: the last state, and whether it ended in time."""
        xp = self.xp
        scale = self._scale_with(group_hessian)
        inverse = 1 / scale if free is None else free / scale
        initial = rhs @ (inverse * rhs)

        def unsolved(cg: _Conjugate) -> Flag:
            # Far from the minimum a rough step will do. The last one has to be accurate, since
            # a weakly curved direction can hide in a small residual.
            gain = (rhs @ cg.step) / (self.value + tiny(rhs))
            rough = xp.minimum(xp.sqrt(abs(gain)), 1e-2)
            accuracy = xp.where(exactly | (gain < loosened(1e-9, rhs)), loosened(1e-14, rhs), rough)
            return (cg.square > xp.maximum(accuracy * initial, self.noise)) & (cg.curve > 0)

        def iterate(cg: _Conjugate) -> _Conjugate:
            product = self.times(cg.direction)
            if group_hessian is not None:
                product = product + group_hessian.times(cg.direction)
            length = cg.direction**2 @ scale
            curve = cg.direction @ product / length
            size = cg.square / (length * xp.where(curve > 0, curve, loosened(DAMPING, rhs) - curve))
            residual = cg.residual - size * product
            square = residual @ (inverse * residual)
            direction = inverse * residual + square / cg.square * cg.direction
            step = cg.step + size * cg.direction
            return _Conjugate(step, residual, direction, square, curve, cg.steps + 1, cg.direction)

        limit = min(MAX_CG_STEPS, 100 + 10 * len(rhs))
        cg = while_loop(
            lambda cg: unsolved(cg) & (cg.steps < limit),
            iterate,
            _Conjugate(0 * rhs, rhs, inverse * rhs, initial, np.float64(1), np.int64(0), rhs),
        )
        return cg, ~unsolved(cg)


class Dense(Curvature):
    """A Hessian that has been formed, and is solved by Cholesky's method."""

    def __init__(self, objective: Objective, point: Point, matrix: Array, damping: Scalar) -> None:
        super().__init__(objective, point, matrix.diagonal())
        self._matrix, self.damping = matrix, damping
        if not objective.is_convex:
            # At the saddle of x * y the diagonal vanishes, and says nothing of the other entries.
            unit = 1 / self.xp.sqrt(self.scale)
            largest = (abs(matrix) * unit[None]).max(axis=1) * unit
            self.scale = self.scale * self.xp.fmax(largest, 1.0)

    @property
    def matrix(self) -> Array:
        return self._matrix

    def times(self, v: Array) -> Array:
        return self.matrix @ v

    def solve(
        self, rhs: Array, free: Array | None = None, group_hessian: GroupHessian | None = None
    ) -> Solved:
        matrix = self.matrix if group_hessian is None else self.matrix + group_hessian.matrix()
        return factorise(matrix, self._scale_with(group_hessian), free, self.damping).solve(rhs)

    def weakest(self, v: Array, free: Array | None) -> Array:
        """Damping hides the negative curvature that conjugate gradients run into."""
        solved = self.solve(v, free)
        return cond(
            solved.indefinite, lambda: Curvature.weakest(self, v, free), lambda: solved.step
        )


class MatrixFree(Curvature):
    """A Hessian that is known only by its products, and is solved by conjugate gradients."""

    def __init__(self, objective: Objective, point: Point) -> None:
        self._times, diagonal = objective.curvature_products(objective.off_cusps(point.x))
        super().__init__(objective, point, diagonal)

    def times(self, v: Array) -> Array:
        return self._times(v)

    def coherence(self, x: Array) -> Scalar:
        return 1.0  # not worth a pass over the data

    def solve(
        self, rhs: Array, free: Array | None = None, group_hessian: GroupHessian | None = None
    ) -> Solved:
        cg, complete = self._iterated(rhs, free, group_hessian, exactly=False)
        indefinite = cg.curve < -loosened(INDEFINITE, rhs)
        return Solved(cg.step, np.float64(np.inf), indefinite, complete)


def curvature_at(
    objective: Objective, point: Point, dense: bool | None = None, damping: Scalar | None = None
) -> Curvature:
    """The exact Hessian, in the form that the objective prefers unless ``dense`` says."""
    if objective.dense if dense is None else dense:
        damping = loosened(DAMPING, point.x) if damping is None else damping
        return Dense(objective, point, objective.hessian(objective.off_cusps(point.x)), damping)
    return MatrixFree(objective, point)
