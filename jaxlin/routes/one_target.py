"""Solving for one target, with a second attempt where the first shows how to do better."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.coordinates.design import Design
from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.data.base import Observed
from jaxlin.inputs.checks import require_finite
from jaxlin.matrices.dependence import Dependence
from jaxlin.solvers import starts
from jaxlin.solvers.base import Solver
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import IllConditioned, Options, Solution, solve

ILL_CONDITIONED = 1e-9  # a smaller Cholesky pivot calls for a look at the columns


class Fitted(NamedTuple):
    coef: Array
    """One row for each output."""
    intercept: Array
    solution: Solution
    design: Design | None
    """None if the solution is in the user's own units."""
    known_rank: int | None = None
    dependence: Dependence | None = None
    """These two stand in for the design, if there is none."""

    @property
    def rank(self) -> int | None:
        design = self.design
        if design is None:
            return self.known_rank
        if design.penalty.has_strength:
            return None
        if design.dependence is not None:
            return len(design.dependence.kept)
        # A Cholesky factor with no small pivot shows full rank. Conjugate gradients give none.
        return len(design.scale) if ILL_CONDITIONED <= self.solution.newton.pivot < np.inf else None


def fit_target(
    design: Design,
    loss: RowLoss,
    y: NDArray[Any],
    offset: Array | None,
    start: Array | None,
    solver: Solver,
    options: Options,
) -> Fitted:
    """``start`` has a row of coefficients and an intercept for each output."""
    is_newton = isinstance(solver, Newton | SampledNewton)

    def attempt(design: Design, pivot: float) -> Fitted:
        objective = design.objective(loss, y, offset)
        cancelled = offset if is_newton and design.intercept else None
        levels = design.levels(Observed(y, design.problem.weights, cancelled))

        def run(x: Array) -> Solution:
            if design.standardize or not solver.user_units:
                return solve(solver, objective, x, options._replace(pivot=pivot))
            outer = design.user_units(objective)
            solution = solve(solver, outer, outer.outward(x), options)
            return solution._replace(x=outer.inward(solution.x))

        def run_cold() -> Solution:
            return run(starts.cold_start(objective, levels))

        if start is None:
            solution = run_cold()
        else:
            solution = run(objective.centred(design.inward(start[:, :-1], start[:, -1])))
            doubtful = solution.status is not Status.CONVERGED or _is_singular(solution)
            if doubtful and is_newton and options.max_iter == solver.default_max_iter:
                solution = starts.better(solution, run_cold(), objective.is_convex)
        if starts.failed_at_start(solution):  # so a clean X is never scanned
            require_finite("X", design.problem.X, design.problem.weights)
            solution = starts.recovered(solution, run, objective, levels)
        solution = solution._replace(x=objective.centred(solution.x))
        coef, intercept = design.outward(solution.x)
        if objective.gauge is not None:
            intercept = intercept - intercept.mean()
        return Fitted(coef, intercept, solution, design)

    n, p = design.problem.summary.n, design.problem.X.shape[1]
    if not design.penalty.is_ridge or not p or design.dependence is not None:
        return attempt(design, 0.0)  # any other penalty is tied to the columns as they are
    surely_dependent = p + design.intercept > n and not design.penalty.has_strength
    if not is_newton:
        fitted = attempt(design, 0.0)
        converged = fitted.solution.status is Status.CONVERGED
        if not (converged and (surely_dependent or _is_singular(fitted.solution))):
            return fitted
        design = design.replace(dependence=design.find_dependence())
        coef, intercept = design.outward(fitted.solution.x)
        return Fitted(coef, intercept, fitted.solution, design)
    # Newton's method is the same in any coordinates, so it may have better ones.
    if not surely_dependent:
        with contextlib.suppress(IllConditioned):
            return attempt(design, ILL_CONDITIONED)
    return attempt(design.conditioned(), 0.0)


def _is_singular(solution: Solution) -> bool:
    return bool(solution.newton.pivot < ILL_CONDITIONED)
