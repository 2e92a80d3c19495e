"""One sparse fit among many columns, by working sets."""

import numpy as np

from jaxlin.fitting.one_target import Fitted
from jaxlin.fitting.problem import Problem
from jaxlin.fitting.selection import Selection
from jaxlin.fitting.working_sets import Sparse, assessed, empty_fit, solve_on_working_sets
from jaxlin.objectives.penalty_parts import Shape
from jaxlin.solvers.solve import Options, Solution

APPROACH_TOL = 1.5e-3  # from here, one exact Newton step meets the default tolerance


def fit_sparse(problem: Problem, options: Options) -> Fitted | None:
    """Cheap steps find the coefficients that are not zero, and exact ones finish.

    None if even the empty model has no minimum to start from.
    """
    selection = Selection(problem)
    found, used = empty_fit(selection, 1.0), 0
    if not found.solutions.converged[0]:
        return None
    if problem.start is not None:
        given = assessed(selection, problem.start[:, : selection.shape.width].ravel())
        found = given if given.solutions.objective < found.solutions.objective else found

    def continued(last: Sparse, options: Options, lanes: int) -> Sparse:
        pressure = np.full(selection.shape.size, np.inf)
        if last.gradients is not None:
            pressure = selection.kinks.pressure(last.gradients[0])
        x = last.solutions.x
        return solve_on_working_sets(selection, np.ones(1), x, pressure, options, lanes)

    if not options.history:
        found = continued(found, options._replace(tol=max(options.tol, APPROACH_TOL)), lanes=1)
        used = int(found.solutions.n_iter[0])
    if options.history or found.solutions.converged[0]:
        found = continued(found, options._replace(max_iter=options.max_iter - used), lanes=0)
        found.solutions.n_iter[0] += used
    return as_fitted(selection.shape, found.solutions.one(0))


def as_fitted(shape: Shape, solution: Solution) -> Fitted:
    """From a solution in the user's units."""
    rows = solution.x.reshape(-1, shape.width)
    intercept = rows[:, -1] if shape.intercept else np.zeros(len(rows))
    return Fitted(rows[:, : shape.p], intercept, solution, None)
