"""Solving for one target, with a second attempt where the first shows how to do better."""

from typing import NamedTuple

import numpy as np

from jaxlin.coordinates.design import Design
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.data.base import Observed
from jaxlin.inputs.checks import require_finite
from jaxlin.matrices.dependence import Dependence
from jaxlin.problems.problem import Problem
from jaxlin.solvers import starts
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Options, Solution, solve

ILL_CONDITIONED = 1e-9  # a smaller Cholesky pivot calls for a look at the columns


class Fitted(NamedTuple):
    """One target's coefficients in the user's units, with the solve that gave them."""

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


def fit_target(design: Design, problem: Problem, solver: Solver, options: Options) -> Fitted:
    """``problem`` has one target, and the columns that ``design`` was made for."""
    n, p = problem.summary.n, problem.shape.p
    if not design.penalty.is_ridge or not p or design.dependence is not None:
        return _attempt(
            design, problem, solver, options
        )  # any other penalty is tied to the columns
    surely_dependent = p + design.intercept > n and not design.penalty.has_strength
    if not solver.second_order:
        fitted = _attempt(design, problem, solver, options)
        converged = fitted.solution.status is Status.CONVERGED
        if not (converged and (surely_dependent or _is_singular(fitted.solution))):
            return fitted
        design = design.replace(dependence=design.find_dependence())
        return Fitted(*design.outward(fitted.solution.x), fitted.solution, design)
    # Newton's method is the same in any coordinates, so it may be given better ones.
    if not surely_dependent:
        fitted = _attempt(design, problem, solver, options._replace(pivot=ILL_CONDITIONED))
        if not _is_singular(fitted.solution):
            return fitted
    return _attempt(design.conditioned(), problem, solver, options)


def _attempt(design: Design, problem: Problem, solver: Solver, options: Options) -> Fitted:
    """Solve in these coordinates, from another start too if the first may be to blame."""
    y, offset, start = problem.target.y, problem.offset, problem.start
    objective = design.objective(problem.target.loss, y, offset)
    cancelled = offset if solver.second_order and design.intercept else None
    constant_etas = design.constant_etas(Observed(y, problem.weights, cancelled))

    def run(x: Array) -> Solution:
        if design.standardize or not solver.user_units:
            return solve(solver, objective, x, options)
        outer = design.user_units(objective)
        solution = solve(solver, outer, outer.outward(x), options)
        return solution._replace(x=outer.inward(solution.x))

    def is_cut_short(solution: Solution) -> bool:
        return options.pivot > 0 and _is_singular(solution)

    if start is None:
        solution = run(starts.cold_start(objective, constant_etas))
    else:
        solution = run(objective.centred(design.inward(start[:, :-1], start[:, -1])))
        doubtful = solution.status is not Status.CONVERGED or _is_singular(solution)
        may_retry = solver.second_order and options.max_iter == solver.default_max_iter
        if doubtful and may_retry and not is_cut_short(solution):
            cold = run(starts.cold_start(objective, constant_etas))
            solution = (
                cold if is_cut_short(cold) else starts.better(solution, cold, objective.is_convex)
            )
    if starts.failed_at_start(solution) and not is_cut_short(solution):
        require_finite(
            "X", design.problem.X, problem.weights
        )  # only now, to spare a clean X the scan
        solution = starts.recovered(solution, run, objective, constant_etas)
    solution = solution._replace(x=objective.centred(solution.x))
    coef, intercept = design.outward(solution.x)
    if objective.gauge is not None:
        intercept = intercept - intercept.mean()
    return Fitted(coef, intercept, solution, design)


def _is_singular(solution: Solution) -> bool:
    return solution.status is not Status.NON_FINITE and bool(
        solution.newton.pivot < ILL_CONDITIONED
    )
