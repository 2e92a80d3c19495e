"""Proximal Newton for neighbouring strengths at once.

Each pass over the data serves all of them, and they steer by one Hessian. As in ``SampledNewton``,
that Hessian can end a solve only while the steps shrink fast. A strength that it does not suit is
finished by exact Newton steps.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.control import TINY, Array
from jaxlin.core.status import Status
from jaxlin.objectives.base import Point
from jaxlin.objectives.linear import LinearObjective
from jaxlin.solvers.base import Solver
from jaxlin.solvers.interior_point import interior_point
from jaxlin.solvers.solutions import Solutions
from jaxlin.solvers.solve import Options, Solution, solve
from jaxlin.steps.line_search import BLURRED_CHANGE
from jaxlin.steps.newton_step import GAP_WEIGHT
from jaxlin.steps.shared_model import SharedModel, Steps

MAX_ITERATIONS = 25
SLOW = 0.5  # steps that shrink by less than this factor show that the Hessian misleads
ROUGH = 1e-3  # a looser tolerance asks only for a good start, which needs no certificate
LOOSEST = 0.1  # beyond this, the last Newton step is too long to be taken unchecked
PRECISE = 1e-5  # a tighter one asks for the coefficients, and not only the objective


class Method(NamedTuple):
    solver: Solver
    """For the strengths that are solved alone."""
    options: Options
    lanes: int = 0
    """How many strengths share each compiled product with a Hessian. With 1 the products run in
    NumPy, and with none all strengths are solved alone."""
    map: Callable[..., Iterable[Any]] = map
    """Runs the strengths that are solved alone, which may still share passes over the rows."""


def solve_strengths(
    objective: LinearObjective, lams: Array, x: Array, method: Method, used: Array
) -> Solutions:
    """Minimise ``objective.at(lam)`` for each of ``lams``, from the rows of ``x``.

    Each has ``used`` some of its iterations.
    """
    (solver, options, lanes, _), found = method, Solutions.unsolved(x)._replace(n_iter=used.copy())
    if not x.shape[1]:
        found.objective[:], found.optimality[:] = objective.loss_and_gradient(x)[0], 0
        found.status[:] = np.where(np.isfinite(found.objective), 0, Status.NON_FINITE.value)
        return found
    if lanes and objective.dense:
        _Window(objective, lams, found, options, lanes).run()

    def solve_alone(k: int) -> Solution:
        before, alone, start = int(found.n_iter[k]), objective.at(lams[k]), found.x[k].copy()
        if solver.finds_kinks:  # it cannot go on from where another round ended
            return interior_point(alone, start, options)
        left = max(0, options.max_iter - before)
        own = options._replace(max_iter=left, tol=min(options.tol, LOOSEST))
        solution = solve(solver, alone, start, own)
        return solution._replace(n_iter=before + solution.n_iter)

    unsolved = np.flatnonzero(~found.converged).tolist()
    for k, solution in zip(unsolved, method.map(solve_alone, unsolved), strict=True):
        found.put_one(k, solution)
    return found


class _Window:
    """The state of the iteration. Arrays have an entry a strength, and ``todo`` indexes them."""

    def __init__(
        self,
        objective: LinearObjective,
        lams: Array,
        found: Solutions,
        options: Options,
        lanes: int,
    ) -> None:
        self.objective, self.lams, self.found = objective, lams, found
        self.options, self.lanes = options, lanes
        assert objective.smooth is not None and objective.nonsmooth is not None
        self.ridge, self.kinks = objective.smooth.ridge, objective.nonsmooth
        self.losses, self.slopes = objective.loss_and_gradient(found.x)
        self.stiffness, self.last_length = np.ones(len(lams)), np.zeros(len(lams))
        self.careful = np.zeros(len(lams), bool)
        """Marks the strengths whose steps need a factorisation each."""

    def run(self) -> None:
        found, model, age = self.found, None, 0
        todo = np.flatnonzero(np.isfinite(self.losses + self.slopes.sum(axis=1)))
        for _ in range(MAX_ITERATIONS):
            if not len(todo := todo[found.n_iter[todo] < self.options.max_iter]):
                break
            if model is None:
                middle = found.x[todo[len(todo) // 2]]
                model, age = SharedModel(self.objective, middle, self.lanes, self.options.tol), 0
                self.stiffness[:] = 1
            lams, x = self.lams[todo], found.x[todo]
            shrinking = 2 * lams[:, None] * self.ridge * x
            point = Point(
                x,
                self.losses[todo] + (shrinking * x).sum(axis=1) / 2,
                self.slopes[todo] + shrinking,
            )
            steps = model.steps(lams, self.stiffness[todo], point, self.careful[todo])
            found.n_iter[todo] += 1
            going, fast = self._judge(todo, model, point, steps)
            if going.any():
                self._try(todo[going], Steps(*(field[going] for field in steps)))
            todo, age = todo[going], age + 1
            if age > 2 and not fast[going].all():
                model = None

    def _judge(
        self, todo: Array, model: SharedModel, point: Point, steps: Steps
    ) -> tuple[Array, Array]:
        """Finish the strengths that meet the stopping rule. Mark those that go on, and go fast."""
        found, tol, careful = self.found, self.options.tol, self.careful[todo]
        total = point.value + self.lams[todo] * self.kinks(point.x)
        move = abs(steps.z - point.x)
        length = move.max(axis=1)
        size = self.objective.magnitudes(steps.z).max(axis=1, keepdims=True) + TINY
        if tol < PRECISE:
            size = np.minimum(size, self.objective.error_scales(steps.z))
        optimality = np.maximum(
            (move / size).max(axis=1), GAP_WEIGHT * steps.decrement / abs(total)
        )
        shrinkage = length / self.last_length[todo]
        fast = (shrinkage < SLOW) | (optimality < 1e-6 * tol)
        if PRECISE <= tol <= ROUGH:  # the step is taken too, and will shrink the error once more
            optimality *= np.fmin(np.maximum(shrinkage / SLOW, 0.2), 1.0)
        done = steps.complete & (optimality <= tol) & (fast | (tol > ROUGH))
        hopeless = ~np.isfinite(optimality) | (careful & ~steps.complete & (optimality < ROUGH))
        self.careful[todo] |= ~steps.complete
        self.last_length[todo] = length

        if tol <= ROUGH and (unsure := np.flatnonzero(done & ~careful)).size:
            residual = steps.residual[unsure]
            left = model.corrections(self.lams[todo].min(), steps.z, residual)
            gap = (left * residual).sum(axis=1) / abs(total[unsure])
            error = np.maximum((abs(left) / size[unsure]).max(axis=1), 4 * GAP_WEIGHT * gap)
            done[unsure], self.careful[todo[unsure]] = error <= tol / 2, ~(error < 30 * tol)
        if tol > ROUGH and done.any():  # so long a step may leave the loss's domain
            done[done] = self._try(todo[done], Steps(*(field[done] for field in steps)))
        finished = todo[done]
        found.x[finished], found.objective[finished] = (
            steps.z[done],
            (total - steps.decrement / 2)[done],
        )
        found.status[finished], found.optimality[todo] = Status.CONVERGED.value, optimality
        return ~done & ~hopeless, fast

    def _try(self, todo: Array, steps: Steps) -> Array:
        """Keep the steps that descend, and mark them. The others will be shorter next time."""
        losses, slopes = self.objective.loss_and_gradient(steps.z)
        move, change = steps.z - self.found.x[todo], losses - self.losses[todo]
        bend = ((slopes - self.slopes[todo]) * move).sum(axis=1)
        excess = change - (self.slopes[todo] * move).sum(axis=1)
        excess = np.where(abs(change) < BLURRED_CHANGE * abs(losses), bend / 2, excess)
        excess += self.lams[todo] * (move**2 @ self.ridge)
        lower = (excess <= steps.decrement) & np.isfinite(bend + losses)
        moved, stayed = todo[lower], todo[~lower]
        self.found.x[moved] = steps.z[lower]
        self.losses[moved], self.slopes[moved] = losses[lower], slopes[lower]
        self.stiffness[stayed] *= 4
        self.last_length[stayed] = 0
        return lower
