"""Finding out what a plan needs to know about a loss, by probing it on the data's targets."""

import numpy as np

from jaxlin.autodiff.by_row import slopes_at
from jaxlin.autodiff.corners import find_breaks, find_corners
from jaxlin.autodiff.row_loss import telling_rows
from jaxlin.data.base import sample_index
from jaxlin.inputs.checks import live_rows
from jaxlin.problems import plan
from jaxlin.problems.plan import Plan, Traits
from jaxlin.problems.problem import Problem
from jaxlin.problems.requirements import require_suited
from jaxlin.solvers.base import Solver

PROBED_ROWS = 256  # a single fit looks for kinks in the others only if it fails
NEGLIGIBLE_JUMP = 1e-4  # of a typical slope


def traits_of(problem: Problem, named: Solver | None, rows: int | None = None) -> Traits:
    """Kinks are looked for in about ``rows`` rows or in all, unless a solver has been named."""
    target = problem.target
    y = target.y[:, 0] if target.separate else target.y
    quadratic = not target.loss.shape and target.loss.replace(jit=False).is_quadratic(y)
    return Traits(quadratic, named is None and has_kinks(problem, rows), target.separate)


def planned(problem: Problem, named: Solver | None, traits: Traits) -> tuple[Problem, Plan]:
    """The plan, and the problem with its loss set to be evaluated as the plan says."""
    chosen = plan.choose(problem.summary, traits, problem.penalty, named, problem.jit)
    require_suited(problem, chosen.solver)
    loss = problem.target.loss.replace(jit=chosen.jit_loss)
    return problem.replace(target=problem.target._replace(loss=loss)), chosen


def has_kinks(problem: Problem, rows: int | None = None) -> bool:
    """Whether the loss has kinks that a minimum may lie on, in about ``rows`` rows or in all."""
    loss, y = problem.target.loss, problem.target.y
    if loss.regular or loss.shape:
        return False
    y = y[live_rows(problem.weights)]
    y = y.ravel() if problem.target.separate else y
    if rows is not None and len(y) > rows:
        y = np.concatenate([y[sample_index(len(y), rows)], telling_rows(y)])
    loss = loss.replace(jit=False)
    if (corners := find_corners(loss, y)) is None or loss.convex:
        return corners is not None
    # A clip that only guards against overflow leaves kinks where the slope is all but zero.
    slopes = np.nan_to_num(abs(slopes_at(loss, np.zeros(len(y)), y)[1]), posinf=0)
    return bool(corners.jump.max() > NEGLIGIBLE_JUMP * np.median(slopes))


def needs_convex_models(problem: Problem) -> bool:
    """Whether a loss has kinks but is not convex, as an interior-point method assumes."""
    loss, y = problem.target.loss, problem.target.y[live_rows(problem.weights)]
    y = y.ravel() if problem.target.separate else y
    if loss.shape or (breaks := find_breaks(loss, y)) is None or breaks.jump.max() <= 0:
        return False
    return not loss.convex or breaks.jump.min() < 0
