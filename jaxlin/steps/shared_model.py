"""Proximal Newton steps for several strengths from one float32 Hessian, as matrix products."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.core.buffers import aligned
from jaxlin.core.compiled import launch, to_host
from jaxlin.core.control import TINY, namespace, while_loop
from jaxlin.core.types import Array
from jaxlin.matrices.triangular import Cholesky, cholesky
from jaxlin.objectives.base import Point
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.nonsmooth import Nonsmooth
from jaxlin.steps.cholesky import DAMPING, ROUGH_PIVOT
from jaxlin.steps.curvature import Dense
from jaxlin.steps.fista import Descent, Iterate, fista_step
from jaxlin.steps.newton_step import newton_step

# Working sets are padded to one of these sizes, each of which takes about 0.2 s to compile.
SIZES = 64, 256, 512, 768, 1152, 1728, 2592, 4096
STRENGTHS_A_PRODUCT = 8  # a product with this many vectors takes twice as long as with one
MAX_STEPS = 1000  # by then a factorisation for each strength would have been as quick
HOST_STEPS = 200  # the same for steps that run in NumPy
ACCURACY = 0.02  # the share of the proximal gradient that a step may leave


def padded_size(size: int) -> int:
    return next((padded for padded in SIZES if size <= padded), size)


class Steps(NamedTuple):
    """Proximal Newton steps. Each field has a row or an entry for each strength."""

    z: Array
    """Where the step leads."""
    residual: Array
    """The model's smallest subgradient there."""
    decrement: Array
    complete: Array


class _Model(NamedTuple):
    """The parts of the quadratic model that all strengths share."""

    matrix: Array
    ridge: Array
    kinks: Nonsmooth


class SharedModel:
    """The Hessian of the loss at one point, standing in for that at points nearby."""

    def __init__(self, objective: LinearObjective, x: Array, tol: float, *, compiled: bool) -> None:
        self._objective, self._compiled, size = objective, compiled, len(x)
        assert objective.smooth is not None and objective.nonsmooth is not None
        self._ridge, self._kinks = objective.smooth.ridge, objective.nonsmooth
        self._unit = objective.mean_weight  # keeps the Hessian within float32's range
        hessian = objective.loss_hessian(x, np.float32, self._unit)
        self._gram = hessian.astype(np.float32, copy=False)
        diagonal = abs(self._gram.diagonal()).astype(float)
        self._diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
        self._model = _Model(self._gram, self._ridge, self._kinks)
        if compiled:
            self._model = jax.tree.map(lambda a: _padded(a, padded_size(size)), self._model)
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
    ) -> tuple[Array, ...]:
        """The ends, the model's gradients there, and whether FISTA had finished."""
        (count, size), stiffness = x.shape, self._unit * stiffness
        scales = np.outer(stiffness, self._diagonal) + np.outer(2 * lams, self._ridge)
        reach = abs(gradient / scales).max(axis=1) + abs(x).max(axis=1) + TINY
        numbers = np.array([lams, stiffness, reach, np.full(count, self._accuracy)]).T
        vectors = np.zeros((count, 3, len(self._model.ridge)))
        vectors[:, 0, :size], vectors[:, 1, :size], vectors[:, 2, size:] = x, gradient, 1
        vectors[:, 2, :size] = self._kinks.metric(scales)
        if not self._compiled:
            z, slope, complete = _fista(self._model, numbers, vectors, HOST_STEPS)
        else:
            padded = np.arange(count + -count % STRENGTHS_A_PRODUCT).clip(max=count - 1)
            groups = padded.reshape(-1, STRENGTHS_A_PRODUCT)
            ends = to_host(
                [launch(_fista, self._model, numbers[g], vectors[g], MAX_STEPS) for g in groups]
            )
            z, slope, complete = map(np.concatenate, zip(*ends, strict=True))
        return z[:count, :size], slope[:count, :size], complete[:count]


def _padded(values: Array, size: int) -> Array:
    padded = aligned((size,) * values.ndim, values.dtype)
    padded[len(values) :], padded[..., len(values) :] = 0, 0
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _fista(model: _Model, numbers: Array, vectors: Array, most: int) -> tuple[Array, Array, Array]:
    """Run FISTA for several strengths in step, from a row of ``numbers`` and ``vectors`` each.

    The iterates are float64. Only their moves are rounded, for the product.
    """
    xp, count = namespace(vectors), len(numbers)

    def step(numbers: Array, metric: Array, state: Descent) -> Descent:
        lam, stiffness, reach = (numbers[..., k, None] for k in range(3))

        def times(v: Array) -> Array:
            product = (v * (1 / reach)).astype(np.float32) @ model.matrix
            return stiffness * reach * product.astype(float) + 2 * lam * model.ridge * v

        return fista_step(times, metric, model.kinks.times(lam), state)

    def iterate(state: tuple[Descent, Array, Array]) -> tuple[Descent, Array, Array]:
        descent, target, steps = state
        descent = (step if xp is np else jax.vmap(step))(numbers, vectors[:, 2], descent)
        first = numbers[:, 3:] ** 2 * descent.residual
        return descent, xp.where(target == np.inf, first, target), steps + 1

    def unfinished(descent: Descent, target: Array) -> Array:
        return (descent.residual > target) | (descent.residual == np.inf)

    start, far = Iterate(vectors[:, 0], vectors[:, 1]), np.full((count, 1), np.inf)
    descent, target, _ = while_loop(
        lambda state: unfinished(*state[:2]).any() & (state[2] < most),
        iterate,
        (Descent.at(start), far, np.int64(0)),
    )
    return *descent.current, ~unfinished(descent, target)[:, 0]
