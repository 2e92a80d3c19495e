"""One sparse fit among many columns, by working sets."""

import numpy as np

from jaxlin.fitting.one_target import Fitted
from jaxlin.fitting.problem import Problem
from jaxlin.fitting.selection import Selection
from jaxlin.fitting.working_sets import assessed, empty_fit, solve_on_working_sets
from jaxlin.objectives.penalty_parts import Shape
from jaxlin.solvers.solve import Options, Solution

LINEAR_MARGIN = 0.2  # a step from an old Hessian does not square the error as Newton's does


def fit_sparse(problem: Problem, options: Options) -> Fitted | None:
    """None if even the empty model has no minimum to start from."""
    selection = Selection(problem)
    found = empty_fit(selection, 1.0)
    if not found.solutions.converged[0]:
        return None
    if problem.start is not None:
        given = assessed(selection, problem.start[:, : selection.shape.width].ravel())
        found = given if given.solutions.objective < found.solutions.objective else found

    assert found.gradients is not None
    pressure, lanes = selection.kinks.pressure(found.gradients[0]), int(not options.history)
    options = options._replace(tol=LINEAR_MARGIN * options.tol)
    found = solve_on_working_sets(
        selection, np.ones(1), found.solutions.x, pressure, options, lanes
    )
    return as_fitted(selection.shape, found.solutions.one(0))


def as_fitted(shape: Shape, solution: Solution) -> Fitted:
    """From a solution in the user's units."""
    rows = solution.x.reshape(-1, shape.width)
    intercept = rows[:, -1] if shape.intercept else np.zeros(len(rows))
    return Fitted(rows[:, : shape.p], intercept, solution, None)
