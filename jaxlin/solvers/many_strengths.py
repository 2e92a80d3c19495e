"""Proximal Newton for neighbouring strengths at once, which steer by one Hessian.

A strength that this does not suit is finished by exact Newton steps.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.control import TINY
from jaxlin.core.types import Array
from jaxlin.objectives.base import Point
from jaxlin.objectives.linear import LinearObjective
from jaxlin.solvers.base import Solver
from jaxlin.solvers.batched import Fits, Proposals, batched_newton
from jaxlin.solvers.interior_point import interior_point
from jaxlin.solvers.solutions import Solutions
from jaxlin.solvers.solve import Options, Solution, solve
from jaxlin.solvers.starts import lowest
from jaxlin.status.verdict import Evidence, verdict
from jaxlin.steps.certificate import smooth_optimality
from jaxlin.steps.line_search import ROUNDED_CHANGE
from jaxlin.steps.shared_model import SharedModel

ROUGH = 1e-3  # a looser tolerance asks only for a good start, which needs no certificate
LOOSEST = 0.1  # beyond this, the last Newton step is too long to be taken unchecked
PRECISE = 1e-5  # a tighter one asks for the coefficients, and not only the objective


MAX_FAILURES = 2  # steps that do not descend, after which a strength needs a line search


class Method(NamedTuple):
    """How the strengths of a window are solved."""

    solver: Solver
    """For the strengths that are solved alone."""
    options: Options
    shares_hessian: bool = False
    map: Callable[..., Iterable[Any]] = map
    """Runs the strengths that are solved alone, which may still share passes over the rows."""


def solve_strengths(
    objective: LinearObjective, lams: Array, x: Array, method: Method, used: Array
) -> Solutions:
    """Minimise ``objective.at(lam)`` for each of ``lams``, from the rows of ``x``.

    Each has ``used`` some of its iterations.
    """
    solver, options = method.solver, method.options
    found = Solutions.unsolved(x)._replace(n_iter=used.copy())
    if not x.shape[1]:
        found.objective[:], found.optimality[:] = objective.loss_and_gradient(x)[0], 0
        found.status[:] = verdict(Evidence(certified=True, finite=np.isfinite(found.objective)))
        return found
    if method.shares_hessian and objective.dense:
        window = _Window(objective, lams, found.x, options.tol)
        batched_newton(window, found, window.finite, options.tol, options.max_iter)

    def solve_alone(k: int) -> Solution:
        before, alone, start = int(found.n_iter[k]), objective.at(lams[k]), found.x[k].copy()
        if solver.finds_kinks:  # it cannot go on from where another round ended
            return interior_point(alone, start, options)
        if k and before:  # the shared steps may have led nowhere
            start = lowest(alone, [start, found.x[k - 1].copy()])
        left = max(0, options.max_iter - before)
        own = options._replace(max_iter=left, tol=min(options.tol, LOOSEST))
        solution = solve(solver, alone, start, own)
        return solution._replace(n_iter=before + solution.n_iter)

    unsolved = np.flatnonzero(~found.converged).tolist()
    for k, solution in zip(unsolved, method.map(solve_alone, unsolved), strict=True):
        found.put_one(k, solution)
    return found


class _Window(Fits):
    """Neighbouring strengths. Each array has an entry or a row for each."""

    max_steps = 25

    def __init__(self, objective: LinearObjective, lams: Array, x: Array, tol: float) -> None:
        assert objective.smooth is not None and objective.nonsmooth is not None
        self._objective, self._lams, self._tol = objective, lams, tol
        self._ridge, self._kinks = objective.smooth.ridge, objective.nonsmooth
        self.least_left = 0.2 if PRECISE <= tol <= ROUGH else 1.0
        if tol > ROUGH:
            self.negligible = np.inf
        self._losses, self._slopes = objective.loss_and_gradient(x)
        self.finite = np.flatnonzero(np.isfinite(self._losses + self._slopes.sum(axis=1)))
        self._stiffness = np.ones(len(lams))
        """What the Hessian is multiplied by, to shorten steps after one has failed."""
        self._careful = np.zeros(len(lams), bool)
        """Marks the strengths whose steps need a factorisation each."""
        self._failures = np.zeros(len(lams), int)
        self._model: SharedModel | None = None
        self._age = 0

    def propose(self, todo: Array, x: Array) -> Proposals:
        if self._model is None:
            self._model = SharedModel(self._objective, x[len(x) // 2], self._tol)
            self._age, self._stiffness[:] = 0, 1
        lams, self._age = self._lams[todo], self._age + 1
        ridge_slopes = 2 * lams[:, None] * self._ridge * x
        values = self._losses[todo] + (ridge_slopes * x).sum(axis=1) / 2
        points = Point(x, values, self._slopes[todo] + ridge_slopes)
        steps = self._model.steps(lams, self._stiffness[todo], points, self._careful[todo])

        totals, move = values + lams * self._kinks(x), abs(steps.z - x)
        sizes = self._objective.magnitudes(steps.z).max(axis=1, keepdims=True) + TINY
        if self._tol < PRECISE:
            sizes = np.minimum(sizes, self._objective.error_scales(steps.z))
        optimality: Array = smooth_optimality(
            (move / sizes).max(axis=1), steps.decrement, abs(totals)
        )
        self._last = _LastSteps(x, steps.residual, sizes, self._careful[todo])
        self._careful[todo] |= ~steps.complete
        predicted = totals - steps.decrement / 2
        return Proposals(
            steps.z, move.max(axis=1), steps.decrement, predicted, optimality, steps.complete
        )

    def confirm(self, todo: Array, steps: Proposals, done: Array) -> Array:
        last, tol = self._last, self._tol
        if tol > ROUGH:  # so long a step may leave the loss's domain
            if done.any():
                done[done] = self._descends(todo[done], last.x[done], steps.take(done))
        elif (unsure := np.flatnonzero(done & ~last.careful)).size:
            # FISTA solves the model only roughly, so a factorisation bounds what it has left.
            assert self._model is not None
            residual = last.residual[unsure]
            left = self._model.corrections(self._lams[todo].min(), steps.z, residual)
            distance = (abs(left) / last.sizes[unsure]).max(axis=1)
            error = smooth_optimality(
                distance, 4 * (left * residual).sum(axis=1), abs(steps.objective[unsure])
            )
            done[unsure], self._careful[todo[unsure]] = error <= tol / 2, ~(error < 30 * tol)
        return done

    def is_hopeful(self, todo: Array, steps: Proposals, shrinkage: Array) -> Array:
        beyond_float32 = self._last.careful & ~steps.certain & (steps.optimality < ROUGH)
        return (
            np.isfinite(steps.optimality) & ~beyond_float32 & (self._failures[todo] < MAX_FAILURES)
        )

    def advance(self, todo: Array, x: Array, steps: Proposals, *, fast: bool) -> Array:
        if self._age > 2 and not fast:
            self._model = None
        return self._descends(todo, x, steps)

    def _descends(self, todo: Array, x: Array, steps: Proposals) -> Array:
        """Keep the steps that descend, and mark them. The others will be shorter next time."""
        losses, slopes = self._objective.loss_and_gradient(steps.z)
        move, change = steps.z - x, losses - self._losses[todo]
        bend = ((slopes - self._slopes[todo]) * move).sum(axis=1)
        above_tangent = change - (self._slopes[todo] * move).sum(axis=1)
        above_tangent = np.where(
            abs(change) < ROUNDED_CHANGE * abs(losses), bend / 2, above_tangent
        )
        above_tangent += self._lams[todo] * (move**2 @ self._ridge)
        lower = (above_tangent <= steps.decrement) & np.isfinite(bend + losses)
        self._losses[todo[lower]], self._slopes[todo[lower]] = losses[lower], slopes[lower]
        self._stiffness[todo[~lower]] *= 4
        self._failures[todo[~lower]] += 1
        return lower


class _LastSteps(NamedTuple):
    """What a window remembers of its latest proposals."""

    x: Array
    residual: Array
    sizes: Array
    """What errors in the parameters are judged against."""
    careful: Array
