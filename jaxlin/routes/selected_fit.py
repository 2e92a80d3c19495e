"""One fit on selected columns: for few among many, a sparse X, kinks or learned parameters."""

import numpy as np

from jaxlin.coordinates.dependent import DependentColumns
from jaxlin.coordinates.design import Design
from jaxlin.coordinates.selection import Selection
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.data.base import sample_index
from jaxlin.inputs.checks import all_finite
from jaxlin.matrices.dependence import panels
from jaxlin.models.model import Penalty
from jaxlin.objectives.shape import Shape
from jaxlin.problems.plan import Plan, is_automatic, rows_to_start_from
from jaxlin.problems.problem import Problem
from jaxlin.problems.target import Target
from jaxlin.routes.one_target import ILL_CONDITIONED, Fitted
from jaxlin.routes.working_sets import assessed, empty_fit, solve_on_working_sets, takes_all
from jaxlin.solvers.many_strengths import Method, Sharing
from jaxlin.solvers.solve import Options, Solution

LINEAR_MARGIN = 0.2  # a step from an old Hessian does not square the error as Newton's does


def fit_selected(problem: Problem, plan: Plan, options: Options) -> Fitted:
    """Fit one target, and look for dependent columns if its Hessian is singular."""
    fitted = _fit(problem, plan, options)
    unpenalised = not problem.penalty.has_strength
    if not (unpenalised and problem.penalty.is_ridge and problem.shape.p):
        return fitted
    if fitted.solution.newton.pivot >= ILL_CONDITIONED:
        factorised = fitted.solution.newton.pivot < np.inf
        return fitted._replace(known_rank=problem.shape.p if factorised else None)
    if problem.sparse:
        return _with_dependence(problem, fitted)
    return _on_better_columns(problem, plan, options) or fitted


def _fit(problem: Problem, plan: Plan, options: Options) -> Fitted:
    selection, solver = Selection(problem, plan), plan.solver
    whole = takes_all(selection) or not (solver.finds_kinks or plan.working_sets)
    x, kkt_ratio = np.zeros((1, selection.shape.size)), np.full(selection.shape.size, np.inf)
    given = None if problem.start is None else problem.start[:, : selection.shape.width].ravel()
    if whole and given is None and is_automatic(solver) and not solver.finds_kinks:
        given = _fit_to_sample(problem, plan)
    if whole and given is not None:
        x[0] = given
    elif not (whole and solver.finds_kinks):  # an interior-point method makes its own start
        found = empty_fit(selection, 1.0, constant=whole)
        if given is not None and not solver.finds_kinks:
            other = assessed(selection, given)
            found = found if found.solutions.objective < other.solutions.objective else other
        if found.solutions.converged[0] or given is not None:
            assert found.gradients is not None
            x, kkt_ratio = found.solutions.x, selection.kinks.kkt_ratio(found.gradients[0])
        else:
            whole = True  # from where it diverged to, the divergence could not be seen again
    method = Method(solver, options)
    if not (whole or options.history or solver.finds_kinks):  # a Hessian then serves several steps
        tighter = options._replace(tol=LINEAR_MARGIN * options.tol)
        method = method._replace(options=tighter, sharing=Sharing.NUMPY)
    found = solve_on_working_sets(selection, np.ones(1), x, None if whole else kkt_ratio, method)
    return as_fitted(selection.shape, found.solutions.one(0))


def _fit_to_sample(problem: Problem, plan: Plan) -> Array | None:
    """A start for tall data, which saves over half of the iterations on them."""
    live = problem.live
    size = rows_to_start_from(len(live), problem.shape)
    if size is None or not problem.in_memory:
        return None
    sample = problem.on_rows(live[sample_index(len(live), size)])
    if not all_finite(sample.X):
        return None  # the fit itself names the entry
    sample = sample.replace(penalty=size / len(live) * problem.penalty)
    solution = _fit(sample, plan, Options(plan.solver.default_tol, 30, progress=False)).solution
    return solution.x if solution.status is Status.CONVERGED else None


def _on_better_columns(problem: Problem, plan: Plan, options: Options) -> Fitted | None:
    """Fit again on independent, well conditioned columns, unless they are so already."""
    X, weights, intercept = problem.X, problem.weights, problem.intercept
    one_output = Target(problem.target.loss.replace(shape=()), problem.target.y)
    design = Design.of(problem.replace(target=one_output, penalty=Penalty()), plan).conditioned()
    assert design.dependence is not None
    kept, columns = design.dependence.kept, design.problem.X
    if design.basis is None:
        if len(kept) == X.shape[1]:
            return None
        columns = np.vstack(
            [each[:, kept] for _, each in panels(X, weights, design.centre, design.scale)]
        )

    def outward(slopes: Array) -> tuple[Array, Array]:
        rows = np.zeros((len(slopes), design.problem.X.shape[1] + intercept))
        rows[:, kept if design.basis is None else np.arange(len(kept))] = slopes
        return design.outward(rows)

    better = problem.replace(X=columns, penalty=Penalty(), standardize=False, start=None)
    slopes, intercepts, solution, *_ = _fit(better, plan, options)
    (coef, shift), direction = outward(slopes), solution.newton.direction
    if len(direction) == better.shape.size:
        moves = direction.reshape(len(coef), -1)
        direction = np.hstack(
            [outward(moves[:, : len(kept)])[0] * design.scale, moves[:, len(kept) :]]
        )
        solution = solution._replace(newton=solution.newton._replace(direction=direction.ravel()))
    return Fitted(coef, intercepts + shift, solution, None, len(kept), design.dependence)


def _with_dependence(problem: Problem, fitted: Fitted) -> Fitted:
    """The shortest of equally good coefficients, if a sparse X's Gram matrix shows any."""
    p = problem.shape.p
    columns = DependentColumns(problem, np.ones(p, bool))
    found, scale = columns.dependence, columns.scale
    before = fitted.coef * scale
    after = found.shortest(before, np.ones(p) if problem.standardize else scale)
    change, size = columns.effects(np.vstack([after - before, before])).reshape(2, -1).max(axis=1)
    if change > 1e-9 * size:
        return fitted  # they were only nearly dependent
    intercept = fitted.intercept + (before - after) / scale @ columns.centre
    return Fitted(after / scale, intercept, fitted.solution, None, len(found.kept), found)


def as_fitted(shape: Shape, solution: Solution) -> Fitted:
    """The coefficients and intercepts of a solution that is in the user's units."""
    rows = solution.x.reshape(-1, shape.width)
    intercept = rows[:, -1] if shape.width > shape.p else np.zeros(len(rows))
    return Fitted(rows[:, : shape.p], intercept, solution, None)
