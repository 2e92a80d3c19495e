"""Bootstrap draws as a batch: many weightings of the rows, each from the fit to all of them.

A pass gives every draw its gradient and its own float32 Hessian, by matrix products.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from jax.tree_util import Partial

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.coordinates.design import Design
from jaxlin.coordinates.scaling import Coordinates
from jaxlin.core.compiled import call
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array
from jaxlin.data.base import Batch, Data, Kernel
from jaxlin.data.columns import column_sums, shift_and_spread
from jaxlin.data.in_memory import Execution
from jaxlin.data.row_keys import Scheme
from jaxlin.matrices.block import Block
from jaxlin.objectives import chain_rule
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.penalty_parts import penalty_parts, staged_penalty
from jaxlin.problems.plan import Plan, fits_one_tile
from jaxlin.problems.problem import Problem
from jaxlin.routes.answer import Answer
from jaxlin.routes.one_target import ILL_CONDITIONED
from jaxlin.solvers.batched import SLOW, Fits, Proposals, batched_newton
from jaxlin.solvers.solutions import Solutions
from jaxlin.solvers.solve import Options
from jaxlin.steps.certificate import NewtonStep
from jaxlin.steps.cholesky import ROUGH_PIVOT
from jaxlin.steps.curvature import curvature_at
from jaxlin.steps.newton_step import newton_step

BATCH_SIZES = 32, 256  # for a few draws, and for many
FRESH = 3e-3  # after a shorter step than this, relatively, the last Hessian is as good as a new one
WEIGHT_ELEMENTS = 2**23  # of one batch


class _Summed(Data):
    """Rows whose sums at one point are known already."""

    value: Array
    gradient: Array
    blocks: Array

    def sum(self, kernel: Kernel, *, gram: bool = False, numbers: int = 1) -> Any:
        return self.blocks if gram else (self.value, self.gradient)


class _Pass(Record):
    """The kernel that gives every draw's derivatives in one pass."""

    loss: RowLoss
    dtype: Any = static()
    """Of the Hessian, which only steers. With None, it is left out."""

    def derivatives(self, theta: Array, batch: Batch) -> tuple[Array | None, Array, Any]:
        """The value, gradient and Hessian of each draw, at one ``theta`` or at one each."""
        shared, fits = theta.ndim == len(self.loss.shape) + 1, batch.observed.weights.shape[1]  # type: ignore[union-attr]

        def one(theta: Array, weights: Any) -> tuple[Array | None, Array, Any]:
            own = _weighted(batch, weights)
            value, gradient = chain_rule.value_and_gradient(self.loss, theta, own)
            own = own._replace(design=cast(Block, own.design).replace(live=own.live, fits=fits))
            blocks = self.dtype and chain_rule.Hessian(self.loss, theta, None, self.dtype)(own)
            return value if shared else None, gradient, blocks  # the first value gives the scale

        return jax.vmap(one, (None if shared else 0, 1))(theta, batch.observed.weights)


def _weighted(batch: Batch, weights: Array) -> Batch:
    return Batch(batch.design, batch.observed._replace(weights=weights), batch.live & (weights > 0))


def _moments(batch: Batch) -> tuple[Array, ...]:
    def one(weights: Any) -> tuple[Array, ...]:
        own = _weighted(batch, weights)
        return own.weigh(np.ones(len(weights))).sum(), *column_sums(own)

    return jax.vmap(one, 1)(batch.observed.weights)


def _steps(
    objective: LinearObjective, coordinates: Coordinates, units: Array | None, x: Array, sums: Any
) -> tuple[Array, NewtonStep]:
    def one(units: Array | None, x: Array, sums: Any) -> tuple[Array, NewtonStep]:
        own, shape = objective.replace(rows=_Summed(*sums)), coordinates.shape
        if units is not None:
            parts = penalty_parts(coordinates.penalty, shape, units)
            own = own.replace(**parts.rescaled(shape.spread(coordinates.scale, 1.0))._asdict())
        point = own.evaluate(x)
        newton = newton_step(own, point, curvature_at(own, point, dense=True))
        return own.centred(own.feasible(x + newton.direction)), newton

    return jax.vmap(one)(units, x, sums)


class _Draws(Fits):
    """Compiled programs have fixed shapes, so draws that have finished keep their places."""

    max_steps, least_left, negligible = 10, 0.02, 5e-3

    def __init__(
        self, rows: Data, kernel: _Pass, newton: Callable[..., Any], x: Array, least_pivot: float
    ) -> None:
        self._rows = rows
        self._kernel = kernel
        self._newton = newton
        self._least_pivot = least_pivot
        self._sums = self._summed(kernel, x.reshape(*kernel.loss.shape, -1))
        self._x, self._count = np.tile(x, (len(self._sums[0]), 1)), 0

    def _summed(self, kernel: _Pass, theta: Array) -> tuple[Array, Array, Any]:
        return self._rows.sum(Partial(_Pass.derivatives, kernel, theta), gram=True)

    def propose(self, todo: Array, x: Array) -> Proposals:
        z, newton = self._newton(self._x, self._sums)
        length, self._distance = abs(newton.direction).max(axis=1), newton.distance
        certain = newton.certain & (newton.pivot > self._least_pivot) & (length < np.inf)
        self._count += 1
        return Proposals(
            z, length, newton.decrement, self._sums[0], newton.optimality, certain
        ).take(todo)

    def is_hopeful(self, todo: Array, steps: Proposals, shrinkage: Array) -> Array:
        if self._count == 1:
            return steps.certain
        return steps.certain & (shrinkage < (1.0 if self._count <= 3 else SLOW))

    def advance(self, todo: Array, x: Array, steps: Proposals, *, fast: bool) -> Array:
        self._x[todo] = steps.z
        renews = self._distance[todo].max() > FRESH
        kernel = self._kernel if renews else self._kernel.replace(dtype=None)
        _, gradients, hessians = self._summed(
            kernel, self._x.reshape(len(self._x), *kernel.loss.shape, -1)
        )
        self._sums = self._sums[0], gradients, hessians if renews else self._sums[2]
        return np.ones(len(todo), bool)


class ManyWeights:
    """Solves batches of draws, for one target and a smooth loss."""

    def __init__(self, problem: Problem, plan: Plan, answer: Answer, fits: int) -> None:
        n, shape, self._problem = problem.summary.n, problem.shape, problem
        small = fits_one_tile(n, shape) and problem.summary.placement.is_on_host
        self._execution = Execution.PROGRAM if small else Execution.FUSED
        staged = problem.replace(penalty=staged_penalty(problem.penalty, shape))
        design = Design.of(staged, plan._replace(execution=self._execution))
        objective = design.objective(problem.target.loss, problem.target.y, problem.offset)
        self._x = objective.centred(design.inward(answer.coef, answer.intercept))
        self._objective = objective.replace(rows=None, rare=None, has_sampled_scales=False)
        self._coordinates = design.plain
        self._restandardized = problem.standardize and design.penalty.has_strength
        rough = 1e3 * ROUGH_PIVOT < answer.worst.solution.newton.pivot < np.inf
        self._pass = _Pass(objective.loss, np.float32 if rough else np.float64)
        self._least_pivot = 10 * ROUGH_PIVOT if rough else ILL_CONDITIONED
        wanted = BATCH_SIZES[1] if fits > BATCH_SIZES[1] // 2 else BATCH_SIZES[0]
        affordable = min(WEIGHT_ELEMENTS // problem.rows_at_once, 2**20 // shape.size**2)
        self.batch_size = max(1, min(wanted, affordable))
        """How many fits are made at once."""

    def solve(self, scheme: Scheme, options: Options) -> tuple[Array, Array, Array]:
        """The coefficients, intercepts and convergence of each draw in ``scheme``."""
        problem, coordinates = self._problem.weighted(scheme), self._coordinates
        rows = problem.rows(problem.observed, coordinates.scaling, self._execution)
        units = self._units(rows) if self._restandardized else None
        newton = functools.partial(call, _steps, self._objective, coordinates, units)
        draws = _Draws(rows, self._pass, newton, self._x, self._least_pivot)
        found = Solutions.unsolved(np.tile(self._x, (self.batch_size, 1)))
        # The steps converge only linearly, so they need a margin that Newton's would not.
        batched_newton(draws, found, np.arange(self.batch_size), options.tol / 5, options.max_iter)
        coef, intercept = coordinates.outward_each(found.x)
        if self._objective.gauge is not None:
            intercept -= intercept.mean(axis=1, keepdims=True)
        return coef, intercept, found.converged

    def _units(self, rows: Data) -> Array:
        """The standard deviation of each column in each draw."""
        total, first, second = rows.sum(Partial(_moments))
        sd = shift_and_spread(total[:, None], first, second)[1][:, : self._coordinates.shape.p]
        return np.where(sd > 0, sd * self._coordinates.scale, 1.0)
