"""A fit that rests only because a loss like Tukey's has given up on the rows that decide it."""

import numpy as np

from jaxlin.autodiff.by_row import slopes_at
from jaxlin.autodiff.row_minima import row_minima
from jaxlin.coordinates.dependent import DependentColumns, unpenalised
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.problems.plan import FACTORISED_IN_USE
from jaxlin.problems.problem import Problem
from jaxlin.routes.one_target import ILL_CONDITIONED, Fitted

FLAT = 1e-12  # a slope that would change a row's loss by less than this share, on its way down


def is_on_plateau(problem: Problem, fitted: Fitted) -> bool:
    """Whether one target's fit has converged only because such rows have no slope."""
    solution, target = fitted.solution, problem.target
    factorised = ILL_CONDITIONED <= solution.newton.pivot < np.inf and solution.slopes is None
    if solution.status is not Status.CONVERGED or target.loss.shape or factorised:
        return False
    live = problem.live
    eta, y = problem.etas(fitted.coef, fitted.intercept)[live, 0], target.y[live]
    values, slopes = slopes_at(target.loss, eta, y)
    flat = np.flatnonzero(abs(slopes) * (1 + abs(eta)) <= FLAT * abs(values))
    if not len(flat):
        return False
    could_gain = values[flat] - row_minima(target.loss, y[flat]).value
    lost = live[flat[could_gain > 1e-6 * abs(values[flat])]]
    if not len(lost):
        return False
    # A loss of steps, such as the count of errors, is a plateau everywhere.
    nearby = eta + (1 + abs(eta)) * np.random.default_rng(0).normal(size=len(eta))
    is_stepped = not (slopes.any() or slopes_at(target.loss, nearby, y)[1].any())
    return is_stepped or _decide_something(problem, lost)


def _decide_something(problem: Problem, rows: Array) -> bool:
    """Whether, without these rows, the intercept or an unpenalised coefficient would be free."""
    weights = np.ones(len(problem.X)) if problem.weights is None else problem.weights.copy()
    weights[rows] = 0
    if not weights.any():
        return True
    free = unpenalised(problem)
    if not 0 < free.sum() <= FACTORISED_IN_USE:
        return False
    whole, rest = (
        DependentColumns(each, free).dependence
        for each in (problem, problem.replace(weights=weights))
    )
    return len(rest.kept) < len(whole.kept)
