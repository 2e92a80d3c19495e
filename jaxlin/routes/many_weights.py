"""Bootstrap draws as a batch: many weightings of the rows, each from the fit to all of them.

A pass gives every draw its gradient and its own float32 Hessian, by matrix products.
"""

from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxlin.coordinates.design import Design
from jaxlin.core.control import TINY
from jaxlin.core.types import Array
from jaxlin.data.base import Batch, Data
from jaxlin.data.columns import shift_and_spread
from jaxlin.data.row_keys import Scheme
from jaxlin.matrices.block import PairGrams, assembled
from jaxlin.objectives import chain_rule
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.penalty_parts import Parts, penalty_parts, staged_penalty
from jaxlin.problems.plan import Plan
from jaxlin.problems.problem import Problem
from jaxlin.routes.answer import Answer
from jaxlin.routes.one_target import ILL_CONDITIONED
from jaxlin.solvers.batched import SLOW, Fits, Proposals, batched_newton
from jaxlin.solvers.solutions import Solutions
from jaxlin.solvers.solve import Options
from jaxlin.steps.certificate import BORROWED, smooth_optimality
from jaxlin.steps.cholesky import ROUGH_PIVOT
from jaxlin.steps.many_models import minimise_models

BATCH_SIZES = 32, 256  # for a few draws, and for many
FRESH = 3e-3  # after a shorter step than this, relatively, the last Hessian is as good as a new one
WEIGHT_ELEMENTS = 2**23  # of one batch


class _Batch(Fits):
    """Draws that are solved together."""

    max_steps, least_left, negligible = 10, 0.02, 5e-3

    def __init__(
        self, objective: LinearObjective, penalties: list[Parts], x: Array, value: float, dtype: Any
    ) -> None:
        """``objective`` has the draws' weights. They start at ``x``, and end at about ``value``."""
        self._objective, self._penalties, self._value = objective, penalties, value
        self._dtype, self._count, self._distance = dtype, 0, np.zeros(len(penalties))
        self._least_pivot = ILL_CONDITIONED if dtype is float else 10 * ROUGH_PIVOT
        count, size = len(penalties), len(x)
        self._gradients, self._hessians = np.empty((count, size)), np.empty((count, size, size))
        self._is_sound = np.ones(count, bool)
        """For each of the latest steps, whether it came from a well-conditioned Hessian."""
        self._evaluate(np.arange(count), x[None], renew=True)

    def _evaluate(self, todo: Array, x: Array, *, renew: bool) -> None:
        """One pass, at one row of ``x`` for all the draws or at one for each."""
        objective, layout, count = self._objective, self._objective.layout, len(todo)
        fits = np.arange(count)
        if objective.rows.is_fused:  # a compiled pass has a fixed number of fits
            fits = np.resize(fits, len(self._penalties))
        is_shared = len(x) < count
        theta, dtype = layout.table(x if is_shared else x[fits]), self._dtype if renew else None
        kernel = chain_rule.ManyWeightings(objective.loss, theta, todo[fits], dtype)
        gradients, grams = objective.rows.sum(kernel, numbers=len(fits) * layout.outputs)
        self._gradients[todo] = layout.flat(gradients)[:count]
        if renew:
            grams = np.moveaxis(grams, 0, 1)[:count]
            # Assembling the places of the entries shows where every draw's have to go.
            places = PairGrams(np.arange(grams[0].size).reshape(grams[0].shape))
            hessians = grams.reshape(count, -1)[:, assembled(places, layout.entries)]
            self._hessians[todo] = hessians
            if objective.gauge is not None:
                typical = np.nan_to_num(hessians, posinf=0, neginf=0).mean(axis=0, dtype=float)
                self._hessians[todo] += objective.fix_gauge(typical, objective.gauge) - typical

    def _models(self, todo: Array, x: Array) -> tuple[Array, Array, Kinks | None]:
        """The Hessians and gradients with those of the smooth penalty, and the rest of it."""
        gradients, hessians = self._gradients[todo], self._hessians[todo]
        own = [self._penalties[k] for k in todo]
        is_shared = all(each is own[0] for each in own)  # unless each draw standardises anew
        smooth, kinks = own[0] if is_shared else _stacked(own)
        if smooth is not None and smooth.is_ridge:
            gradients += 2 * smooth.ridge * x
            np.einsum("kii->ki", hessians)[:] += 2 * smooth.ridge
        elif smooth is not None:
            for k, (each, _) in enumerate(own):
                assert each is not None
                gradients[k] += each.value_and_gradient(x[k])[1]
                hessians[k] = each.added_to(hessians[k], x[k])
        assert isinstance(kinks, Kinks | None)
        return hessians, gradients, kinks

    def propose(self, todo: Array, x: Array) -> Proposals:
        objective, (hessians, gradients, kinks) = self._objective, self._models(todo, x)
        z, pivot, complete = minimise_models(hessians, x, gradients, kinks)
        decrement = -np.vecdot(gradients, z - x) - (0 if kinks is None else kinks.change(x, z))
        z = objective.centred(z)
        length, scale = abs(z - x).max(axis=1), hessians.diagonal(axis1=1, axis2=2).max(axis=1)
        # As in the certificate, coefficients that are all zero borrow a size from the objective.
        least = np.sqrt(BORROWED * np.fmin(self._value / scale, objective.greatest_spread**2))
        self._distance[todo] = length / (np.fmax(objective.magnitudes(x).max(axis=1), least) + TINY)
        optimality = smooth_optimality(self._distance[todo], decrement, self._value + TINY)
        self._count += 1
        self._is_sound = (pivot > self._least_pivot) & (length < np.inf)
        values = np.full(len(x), self._value)
        return Proposals(z, length, decrement, values, optimality, self._is_sound & complete)

    def is_hopeful(self, todo: Array, steps: Proposals, shrinkage: Array) -> Array:
        if self._count == 1:
            return self._is_sound
        return self._is_sound & (shrinkage < (1.0 if self._count <= 3 else SLOW))

    def advance(self, todo: Array, x: Array, steps: Proposals, *, fast: bool) -> Array:
        self._evaluate(todo, steps.z, renew=bool(self._distance[todo].max() > FRESH))
        return np.ones(len(todo), bool)


def _stacked(penalties: list[Parts]) -> Parts:
    """A penalty with a row of strengths for each draw. Their groups are the same."""
    return jax.tree.map(
        lambda *each: np.array(each) if np.result_type(each[0]).kind == "f" else each[0], *penalties
    )


class ManyWeights:
    """Solves batches of draws, for one target and a smooth loss."""

    def __init__(self, problem: Problem, plan: Plan, answer: Answer, fits: int) -> None:
        shape, self._problem, self._execution = problem.shape, problem, plan.execution

        staged = problem.replace(penalty=staged_penalty(problem.penalty, shape))
        design = Design.of(staged, plan._replace(copied=False))
        whole = design.objective(problem.target.loss, problem.target.y, problem.offset)
        self._whole, self._coordinates = whole.replace(rows=None), design.plain
        self._entries, self._objective = self._whole.without_idle()
        self._x = whole.centred(design.inward(answer.coef, answer.intercept))[self._entries]
        self._value = abs(answer.summary[0])
        self._restandardized = problem.standardize and design.penalty.has_strength
        rough = 1e3 * ROUGH_PIVOT < answer.worst.solution.newton.pivot < np.inf
        self._dtype = np.float32 if rough else float
        wanted = BATCH_SIZES[1] if fits > BATCH_SIZES[1] // 2 else BATCH_SIZES[0]
        affordable = min(WEIGHT_ELEMENTS // problem.rows_at_once, 2**20 // shape.size**2)
        self.batch_size = max(1, min(wanted, affordable))
        """How many fits are made at once."""

    def solve(self, scheme: Scheme, options: Options) -> tuple[Array, Array, Array]:
        """The coefficients, intercepts and convergence of each draw in ``scheme``."""
        problem = self._problem.weighted(scheme)
        coordinates, count = self._coordinates, self.batch_size
        rows = problem.rows(problem.observed, coordinates.scaling, self._execution)
        objective = self._objective.replace(rows=rows)
        penalties = [Parts(objective.smooth, objective.nonsmooth)] * count
        if self._restandardized:
            penalties = [self._penalty(units) for units in self._units(rows)]
        draws = _Batch(objective, penalties, self._x, self._value, self._dtype)
        found = Solutions.unsolved(np.tile(self._x, (count, 1)))
        # The steps converge only linearly, so they need a margin that Newton's would not.
        batched_newton(draws, found, np.arange(count), options.tol / 5, options.max_iter)
        x = np.zeros((count, coordinates.shape.size))
        x[:, self._entries] = found.x
        coef, intercept = coordinates.outward_each(x)
        if self._whole.gauge is not None:
            intercept -= intercept.mean(axis=1, keepdims=True)
        return coef, intercept, found.converged

    def _units(self, rows: Data) -> Array:
        """The standard deviation of each column in each draw."""
        total, first, second = rows.sum(Partial(_moments), numbers=self.batch_size)
        sd = shift_and_spread(total[:, None], first, second)[1][:, : self._coordinates.shape.p]
        return np.where(sd > 0, sd * self._coordinates.scale, 1.0)

    def _penalty(self, units: Array) -> Parts:
        """That of a draw whose columns have these standard deviations."""
        coordinates, shape = self._coordinates, self._coordinates.shape
        parts = penalty_parts(coordinates.penalty, shape, units)
        parts = parts.rescaled(shape.spread(coordinates.scale, 1.0))
        own = self._whole.replace(**parts._asdict()).without_idle()[1]
        return Parts(own.smooth, own.nonsmooth)


def _moments(batch: Batch) -> tuple[Array, ...]:
    weights = batch.weigh(np.ones(batch.observed.row_weights.T.shape))
    return weights.sum(axis=1), batch.design.rmatvec(weights), batch.design.rmatvec_squares(weights)
