"""Solving for one target, with a second attempt where the first shows how to do better."""

from typing import NamedTuple

import numpy as np

from jaxlin.coordinates.design import Design
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.data.base import Observed
from jaxlin.inputs.checks import require_finite
from jaxlin.problems.problem import Problem
from jaxlin.solvers import starts
from jaxlin.solvers.base import Solver
from jaxlin.solvers.interior_point import interior_point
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
    """It stands in for the design, if there is none."""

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
    (n, shape, *_), penalty = problem.summary, design.penalty
    # Any penalty but a ridge is tied to the columns as they are.
    if not penalty.is_ridge or not shape.p or design.dependence is not None:
        return _attempt(design, problem, solver, options)
    surely_dependent = shape.p + shape.intercept > n and not penalty.has_strength

    # Newton's steps are the same in any coordinates, so it may be given better ones.
    if (solver.second_order or solver.finds_kinks) and not problem.sparse:
        if not surely_dependent:
            fitted = _attempt(design, problem, solver, options._replace(pivot=ILL_CONDITIONED))
            if not _is_singular(fitted.solution):
                return fitted
        return _attempt(design.conditioned(), problem, solver, options)

    fitted = _attempt(design, problem, solver, options)
    if problem.sparse:  # only a Hessian that has been factorised is small enough to search
        is_dependent = _is_singular(fitted.solution) and not penalty.has_strength
    else:
        converged = fitted.solution.status is Status.CONVERGED
        is_dependent = converged and (surely_dependent or _is_singular(fitted.solution))
    if not is_dependent:
        return fitted
    design = design.with_dependence()
    return Fitted(*design.outward(fitted.solution.x), fitted.solution, design)


def _attempt(design: Design, problem: Problem, solver: Solver, options: Options) -> Fitted:
    """Solve in these coordinates, from another start too if the first may be to blame."""
    y, offset, start = problem.target.y, problem.offset, problem.start
    objective = design.objective(problem.target.loss, y, offset)
    cancelled = offset if solver.second_order and problem.intercept else None
    constant_etas = design.constant_etas(Observed(y, None, cancelled))

    def run(x: Array) -> Solution:
        if solver.user_units and not (design.standardize or problem.shape.learned):
            outer = design.user_units(objective)
            solution = solve(solver, outer, outer.outward(x), options)
            return solution._replace(x=outer.inward(solution.x))
        if objective.traceable or solver.takes_batches:
            return solve(solver, objective, x, options)
        entries, inner = objective.without_idle()
        if solver.finds_kinks:
            solution = interior_point(inner, x[entries], options)
        else:
            solution = solve(solver, inner, x[entries], options)
        return solution.spread(entries, len(x))

    def is_cut_short(solution: Solution) -> bool:
        return options.pivot > 0 and _is_singular(solution)

    if start is None:
        solution = run(starts.cold_start(objective.on_host(), constant_etas))
    else:
        solution = run(objective.centred(design.inward(start[:, :-1], start[:, -1])))
        doubtful = solution.status is not Status.CONVERGED or _is_singular(solution)
        may_retry = solver.second_order and options.max_iter == solver.default_max_iter
        if doubtful and may_retry and not is_cut_short(solution):
            cold = run(starts.cold_start(objective, constant_etas))
            convex = objective.is_convex
            solution = cold if is_cut_short(cold) else starts.better(solution, cold, convex)
    if starts.failed_at_start(solution) and not is_cut_short(solution):
        # X is scanned only now, so that a clean one never is.
        require_finite("X", design.problem.X, problem.weights)
        solution = starts.recovered(solution, run, objective, constant_etas)
    solution = solution._replace(x=objective.centred(solution.x))
    coef, intercept = design.outward(solution.x)
    if objective.gauge is not None:
        intercept = intercept - intercept.mean()
    return Fitted(coef, intercept, solution, design)


def _is_singular(solution: Solution) -> bool:
    finite = solution.status is not Status.NON_FINITE
    return finite and bool(solution.newton.pivot < ILL_CONDITIONED)
