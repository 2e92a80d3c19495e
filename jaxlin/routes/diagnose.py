"""What a solver cannot see for itself, since it takes the rows' own losses to show it."""

from collections.abc import Callable

import numpy as np

from jaxlin.autodiff.landscape import has_collapsed
from jaxlin.problems.problem import Problem
from jaxlin.problems.target import Target
from jaxlin.routes.one_target import Fitted
from jaxlin.routes.plateaus import is_on_plateau

# The most rows that are searched for a collapsed scale. A learned one is every row's.
COLLAPSE_ROWS, LEARNED_COLLAPSE_ROWS = 50_000, 2000
SAMPLE_ROWS = 5000  # of each host, if the rows are not in memory


def needs_diagnosis(target: Target) -> bool:
    return _may_collapse(target) or not target.loss.convex


def diagnosed(problem: Problem, fitted: Fitted) -> Fitted:
    """One target's fit, with its status revised if a scale has collapsed or it is on a plateau."""
    target, solution = problem.target, fitted.solution

    def shows(symptom: Callable[[Problem, Fitted], bool]) -> bool:
        return any(problem.on_samples(lambda rows: bool(symptom(rows, fitted)), SAMPLE_ROWS))

    was_defined = solution.n_iter > 0 or np.isfinite(solution.objective)
    if _may_collapse(target) and was_defined and shows(_is_collapsed):
        return fitted._replace(solution=solution.collapsed())
    if not target.loss.convex and shows(is_on_plateau):
        return fitted._replace(solution=solution.on_plateau())
    return fitted


def _may_collapse(target: Target) -> bool:
    """Whether one of several outputs may be a scale."""
    if target.learned is not None:
        return True
    return bool(target.loss.shape) and not target.loss.regular and target.coding is None


def _is_collapsed(problem: Problem, fitted: Fitted) -> bool:
    most = LEARNED_COLLAPSE_ROWS if problem.shape.learned else COLLAPSE_ROWS
    sample = problem.on_rows((live := problem.live)[:: len(live) // most + 1])
    eta = sample.etas(fitted.coef, fitted.intercept)
    return has_collapsed(sample.target.loss, eta.T, sample.target.y)
