"""One fit on working sets, for a penalty that leaves most of many coefficients at zero."""

import numpy as np

from jaxlin.coordinates.selection import Selection
from jaxlin.objectives.shape import Shape
from jaxlin.problems.plan import Plan
from jaxlin.problems.problem import Problem
from jaxlin.routes.one_target import Fitted
from jaxlin.routes.working_sets import assessed, empty_fit, solve_on_working_sets
from jaxlin.solvers.many_strengths import Method
from jaxlin.solvers.solve import Options, Solution

LINEAR_MARGIN = 0.2  # a step from an old Hessian does not square the error as Newton's does


def fit_on_working_sets(problem: Problem, plan: Plan, options: Options) -> Fitted:
    """Fit one target, from the empty model or from the given start if that is lower."""
    selection, solver = Selection(problem, plan), plan.solver
    start = None if solver.finds_kinks else problem.start  # an interior point makes its own
    found = empty_fit(selection, 1.0)
    if start is not None:
        given = assessed(selection, start[:, : selection.shape.width].ravel())
        if not found.solutions.objective < given.solutions.objective:
            found = given

    method = Method(solver, options)
    if start is not None or found.solutions.converged[0]:
        assert found.gradients is not None
        x, kkt_ratio = found.solutions.x, selection.kinks.kkt_ratio(found.gradients[0])
        if not (options.history or solver.finds_kinks):  # a Hessian then serves several steps
            tighter = options._replace(tol=LINEAR_MARGIN * options.tol)
            method = Method(solver, tighter, shares_hessian=True)
    else:  # from where the empty model diverged to, the divergence could not be seen again
        x, kkt_ratio = np.zeros((1, selection.shape.size)), None
    found = solve_on_working_sets(selection, np.ones(1), x, kkt_ratio, method)
    return as_fitted(selection.shape, found.solutions.one(0))


def as_fitted(shape: Shape, solution: Solution) -> Fitted:
    """The coefficients and intercepts of a solution that is in the user's units."""
    rows = solution.x.reshape(-1, shape.width)
    intercept = rows[:, -1] if shape.width > shape.p else np.zeros(len(rows))
    return Fitted(rows[:, : shape.p], intercept, solution, None)
