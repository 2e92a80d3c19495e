"""Proximal Newton steps for several strengths from one float32 Hessian, as matrix products."""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import TINY
from jaxlin.core.types import Array
from jaxlin.matrices.triangular import Cholesky, cholesky
from jaxlin.objectives.base import Point
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.linear import LinearObjective
from jaxlin.steps.cholesky import DAMPING, ROUGH_PIVOT
from jaxlin.steps.curvature import Dense
from jaxlin.steps.fista import Descent, Iterate, fista_step
from jaxlin.steps.newton_step import newton_step
from jaxlin.steps.proximal_model import ROUNDING

MAX_STEPS = 400  # by then a factorisation for each strength would have been as quick
ACCURACY = 0.02  # the share of the proximal gradient that a step may leave
LEAST_SHARE = 1e-4  # of the weight, for a strength that is already far nearer than the others


class Steps(NamedTuple):
    """Proximal Newton steps. Each field has a row or an entry for each strength."""

    z: Array
    """Where the step leads."""
    residual: Array
    """The model's smallest subgradient there."""
    decrement: Array
    complete: Array


class SharedModel:
    """The Hessian of the loss at one point, standing in for that at points nearby."""

    def __init__(self, objective: LinearObjective, x: Array, tol: float) -> None:
        self._objective, size = objective, len(x)
        assert objective.smooth is not None and objective.nonsmooth is not None
        self._ridge, self._kinks = objective.smooth.ridge, objective.nonsmooth
        self._unit = objective.mean_weight  # keeps the Hessian within float32's range
        hessian = objective.loss_hessian(x, np.float32, self._unit)
        self._gram = hessian.astype(np.float32, copy=False)
        diagonal = abs(self._gram.diagonal()).astype(float)
        self._diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)

        # For a quadratic loss the model is the objective, so the first step can be the answer.
        self._accuracy = np.clip(tol, 1e-5, ACCURACY) if objective.quadratic else ACCURACY
        self._free = np.zeros(size, bool)
        self._factor: tuple[Cholesky, Array] | None = None

    def matrix(self, lam: float, stiffness: float = 1.0) -> Array:
        """The Hessian at one strength in float64, with the ridge's."""
        matrix = self._gram * np.float64(stiffness * self._unit)
        np.einsum("ii->i", matrix)[:] += 2 * lam * self._ridge
        return matrix

    def steps(self, lams: Array, stiffness: Array, points: Point, careful: Array) -> Steps:
        """Minimise each strength's model, in which the loss's Hessian is times ``stiffness``.

        Those marked ``careful`` get a factorisation each, and the others share FISTA's products.
        """
        (x, _, gradient), objective, quick = points, self._objective, np.flatnonzero(~careful)
        z, residual, complete = x.copy(), np.zeros(x.shape), np.zeros(len(x), bool)
        kinks = self._kinks
        if len(quick):
            own = lams[quick], stiffness[quick], x[quick], gradient[quick]
            z[quick], slope, complete[quick] = self._descend(*own)
            residual[quick] = kinks.times(lams[quick, None]).residual(z[quick], slope)
        for k in np.flatnonzero(careful):
            alone, point = objective.at(lams[k]), Point(x[k], np.take(points.value, k), gradient[k])
            matrix = alone.fix_gauge(
                self.matrix(lams[k], stiffness[k]), alone.gauge_among(x[k] != 0)
            )
            newton = newton_step(alone, point, Dense(alone, point, matrix, DAMPING))
            z[k] = alone.feasible(x[k] + newton.direction)
            complete[k] = newton.certain and newton.pivot > ROUGH_PIVOT
        self._accuracy = ACCURACY
        decrement = -((z - x) * gradient).sum(axis=1) - lams * kinks.change(x, z)
        return Steps(z, residual, decrement, complete)

    def corrections(self, lam: float, z: Array, residuals: Array) -> Array:
        """The Newton steps that the ``residuals`` call for, with every parameter free that is off
        its kink in any row. They bound what the steps to ``z`` have left, or are infinite."""
        free = z.any(axis=0) | residuals.any(axis=0)
        if (free & ~self._free).any():
            self._free, self._factor = free, self._factorised(lam, free, z[-1])
        if self._factor is None:
            return np.where(self._free.any(), np.inf, residuals)
        (factor, unit), steps = self._factor, np.zeros_like(residuals)
        scaled = residuals[:, self._free] * unit
        size = abs(scaled).max() + TINY
        steps[:, self._free] = factor.solve(scaled.T / size).T * (size * unit)
        return steps

    def _factorised(self, lam: float, free: Array, z: Array) -> tuple[Cholesky, Array] | None:
        """Cholesky's factor at a unit diagonal and what scales to that, if float32 resolves it."""
        gram = self._objective.fix_gauge(self._gram, self._objective.gauge_among(free))
        matrix = gram.compress(free, axis=0).compress(free, axis=1)
        kinks = self._kinks
        if isinstance(kinks, Kinks) and kinks.groups is not None:  # they curve least where largest
            group_hessian = kinks.take(free).times(lam / self._unit).face(z[free]).group_hessian
            assert group_hessian is not None
            matrix += group_hessian.matrix(np.float32)
        diagonal = matrix.diagonal() + 2 * lam * self._ridge[free] / self._unit
        if not diagonal.min() > 0:
            return None
        unit = (diagonal**-0.5).astype(np.float32)
        matrix *= unit
        matrix *= unit[:, None]
        np.fill_diagonal(matrix, 1)
        factor = cholesky(matrix)
        if factor is None or not factor.least_pivot > ROUGH_PIVOT:
            return None
        return factor, (self._unit * diagonal) ** -0.5

    def _descend(
        self, lams: Array, stiffness: Array, x: Array, gradient: Array
    ) -> tuple[Array, Array, bool]:
        """FISTA's ends, the model's gradients there, and whether it had finished.

        The iterates are float64. Only their moves are rounded, for the product.
        """
        lams, stiffness = lams[:, None], self._unit * stiffness[:, None]
        metric = self._kinks.metric(stiffness * self._diagonal + 2 * lams * self._ridge)
        first = self._kinks.times(lams).prox(x - gradient / metric, 1 / metric) - x
        # The strengths are stepped as one problem, weighted so that each has as far to go.
        distances = np.vecdot(metric, first**2 + (ROUNDING * x) ** 2)[:, None]
        weights = 1 / (distances + LEAST_SHARE * distances.max() + TINY**0.5)
        reach = abs(first).max() + ROUNDING * abs(x).max() + TINY
        stiffness, ridge = weights * stiffness * reach, 2 * weights * lams * self._ridge
        has_ridge = self._ridge.any()

        def times(v: Array) -> Array:
            product = stiffness * np.dot(self._gram, (v.T / reach).astype(np.float32)).T
            return product + ridge * v if has_ridge else product

        metric, kinks = weights * metric, self._kinks.times(weights * lams)
        descent, target = Descent.at(Iterate(x, weights * gradient)), self._accuracy**2 * len(x)
        for _ in range(MAX_STEPS):
            descent = fista_step(times, metric, kinks, descent)
            if not descent.residual > target:
                break
        return descent.current.z, descent.current.slope / weights, descent.residual <= target
