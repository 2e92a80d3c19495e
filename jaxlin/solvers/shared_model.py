"""Proximal Newton steps for several strengths from one float32 Hessian, as matrix products."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import lapack

from jaxlin.core.compiled import launch, to_host
from jaxlin.core.control import TINY, Array
from jaxlin.data.matrix import aligned
from jaxlin.objectives.base import Point
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.restricted import Restricted
from jaxlin.solvers.cholesky import DAMPING, ROUGH_PIVOT, factorise
from jaxlin.solvers.curvature import Dense
from jaxlin.solvers.fista import Descent, Iterate, fista_step
from jaxlin.solvers.newton_step import newton_step

# Working sets are padded to one of these sizes, each of which takes about 0.15 s to compile.
SIZES = 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096
LANES = 8  # a product with this many vectors takes twice as long as with one
MAX_STEPS = 1000  # by then a factorisation for each strength would have been as quick
ACCURACY = 0.02  # the share of the proximal gradient that a step may leave
QUADRATIC_ACCURACY = 1e-6  # for a first step on a model that is the objective itself


def padded_size(size: int) -> int:
    return next((padded for padded in SIZES if size <= padded), size)


class Steps(NamedTuple):
    """Each field has a row or an entry for each strength."""

    z: Array
    """Where the step leads."""
    residual: Array
    """The model's smallest subgradient there."""
    kink: Array
    """The nonsmooth penalty before the step."""
    decrement: Array
    complete: Array


class SharedModel:
    """The Hessian of the loss at one point, standing in for that at points nearby."""

    def __init__(self, objective: Restricted, x: Array, lanes: int) -> None:
        self._objective, self._lanes = objective, lanes
        curvatures, size, padded = objective.curvatures(x), len(x), padded_size(len(x))
        self._unit = abs(curvatures).max() + TINY  # keeps the matrix within float32's range
        self._matrix = aligned((padded, padded), np.float32)
        self._matrix[:size, :size] = objective.gram(curvatures / self._unit, np.float32)
        self._matrix[size:], self._matrix[:size, size:] = 0, 0
        diagonal = abs(self._matrix.diagonal()).astype(float)
        self._diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
        self._ridge, self._kinks = jax.tree.map(
            lambda a: _padded(a, padded), (objective.smooth.ridge, objective.nonsmooth)
        )
        self._accuracy = QUADRATIC_ACCURACY if objective.quadratic else ACCURACY
        self._factor: tuple[Array, Any] | None = None

    def matrix(self, lam: float, stiffness: float = 1.0) -> Array:
        """In float64, with the ridge."""
        ridge = self._objective.smooth.ridge
        matrix = self._matrix[: len(ridge), : len(ridge)] * np.float64(stiffness * self._unit)
        np.einsum("ii->i", matrix)[:] += 2 * lam * ridge
        return matrix

    def steps(self, lams: Array, stiffness: Array, points: Point, careful: Array) -> Steps:
        """Minimise each strength's model, in which the loss's Hessian is times ``stiffness``.

        Those marked ``careful`` get a factorisation each, and the others share FISTA's products.
        """
        x, count, quick = points.x, len(lams), np.flatnonzero(~careful)
        vectors, numbers = np.zeros((2, *x.shape)), np.zeros((3, count))
        model, launched = (self._matrix, self._diagonal, self._ridge, self._kinks), []
        for first in range(0, len(quick), self._lanes):
            own = quick[first : first + self._lanes]
            lanes = own[np.arange(self._lanes) % len(own)]
            starts = np.zeros((2, self._lanes, len(self._diagonal)))
            starts[0, :, : x.shape[1]], starts[1, :, : x.shape[1]] = (
                x[lanes],
                points.gradient[lanes],
            )
            factors = np.array(
                [lams[lanes], self._unit * stiffness[lanes], 0 * lanes + self._accuracy]
            )
            launched.append((own, launch(_minimise, *model, factors, starts)))
        for own, result in launched:
            found, figures = to_host(result)
            vectors[:, own], numbers[:, own] = (
                found[:, : len(own), : x.shape[1]],
                figures[:, : len(own)],
            )
        for k in np.flatnonzero(careful):
            alone, point = self._objective.at(lams[k]), Point(*(field[k] for field in points))
            matrix = alone.lent(self.matrix(lams[k], stiffness[k]), x[k] != 0)
            newton = newton_step(alone, point, Dense(alone, point, matrix, DAMPING))
            vectors[0, k] = alone.feasible(x[k] + newton.direction)
            resolved = newton.certain and newton.pivot > ROUGH_PIVOT
            numbers[:, k] = alone.nonsmooth(x[k]), newton.decrement, resolved
        self._accuracy = ACCURACY
        return Steps(vectors[0], vectors[1], numbers[0], numbers[1], numbers[2] > 0)

    def corrections(self, lam: float, z: Array, residuals: Array) -> Array:
        """The Newton steps that the ``residuals`` call for, with every parameter free that is off
        its kink in any row. They bound what the steps to ``z`` have left, or are infinite."""
        free = (z != 0).any(axis=0) | residuals.any(axis=0)
        if not free.any():
            return residuals
        if self._factor is None or (free & ~self._factor[0]).any():
            matrix = self._objective.lent(self.matrix(lam), free)
            self._factor = free, factorise(matrix, abs(matrix.diagonal()) + TINY, free, 1.0)
        factor = self._factor[1]
        if not factor.pivot > ROUGH_PIVOT:
            return np.full(residuals.shape, np.inf)
        steps, kept, unit = np.zeros_like(residuals), factor.kept, factor.unit
        scaled = lapack.dpotrs(factor.lower, (residuals[:, kept] * unit).T, lower=True)[0]
        steps[:, kept] = scaled.T * unit
        return steps


def _padded(values: Array, size: int) -> Array:
    padded = np.zeros(size, values.dtype)
    padded[: len(values)] = values
    return padded


def _minimise(
    matrix: Array, diagonal: Array, ridge: Array, kinks: Kinks, factors: Array, points: Array
) -> tuple[Array, Array]:
    """FISTA for all lanes at once. The iterates are float64, and only their moves are rounded."""
    lams, stiffness, accuracy = factors
    x, gradient = points
    scales = stiffness[:, None] * diagonal[None] + 2 * lams[:, None] * ridge[None]
    metrics = jax.vmap(kinks.metric)(scales)
    sizes = abs(gradient / scales).max(axis=1) + abs(x).max(axis=1) + TINY

    def step(lam: Array, stiffness: Array, metric: Array, size: Array, state: Descent) -> Descent:
        def times(v: Array) -> Array:
            product = (v * (1 / size)).astype(np.float32) @ matrix
            return stiffness * size * product.astype(float) + 2 * lam * ridge * v

        return fista_step(times, metric, kinks.times(lam), state)

    def iterate(state: tuple[Descent, Array, Array]) -> tuple[Descent, Array, Array]:
        descent, target, count = state
        descent = jax.vmap(step)(lams, stiffness, metrics, sizes, descent)
        return descent, jnp.where(target == np.inf, accuracy**2 * descent.pull, target), count + 1

    def unfinished(descent: Descent, target: Array) -> Array:
        return (descent.pull > target) | (descent.pull == np.inf)

    start, ones = Iterate(x, gradient), jnp.ones(len(x))
    descent, target, _ = jax.lax.while_loop(
        lambda state: unfinished(*state[:2]).any() & (state[2] < MAX_STEPS),
        iterate,
        (Descent(start, start, ones, 0 * ones, np.inf * ones), np.inf * ones, np.int64(0)),
    )

    def summary(lam: Array, x: Array, end: Iterate) -> tuple[Array, Array, Array]:
        penalty = kinks.times(lam)
        return penalty.residual(*end), penalty(x), penalty.change(x, end.z)

    residual, kink, change = jax.vmap(summary)(lams, x, descent.current)
    decrement = -((descent.current.z - x) * gradient).sum(axis=1) - change
    complete = ~unfinished(descent, target)
    return jnp.stack([descent.current.z, residual]), jnp.stack([kink, decrement, 1.0 * complete])
