"""From a problem to coefficients: choose a plan, follow it, and diagnose what it reaches."""

import contextlib

import numpy as np

from jaxlin.coordinates.compression import compressed
from jaxlin.coordinates.design import Design
from jaxlin.coordinates.reduction import Reduction
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.status import Status
from jaxlin.problems.plan import Plan
from jaxlin.problems.problem import Problem
from jaxlin.problems.traits import PROBED_ROWS, needs_convex_models, planned, traits_of
from jaxlin.routes import quadratic
from jaxlin.routes.answer import Answer
from jaxlin.routes.convex_models import fit_by_convex_models
from jaxlin.routes.diagnose import diagnosed
from jaxlin.routes.many_targets import fit_together
from jaxlin.routes.one_target import Fitted, fit_target
from jaxlin.routes.selected_fit import fit_selected
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Options, Request, Solution
from jaxlin.steps.certificate import NewtonStep


def solve_problem(problem: Problem, named: Solver | None, request: Request) -> Answer:
    """Plan and solve, and plan once more if a failure reveals kinks in the loss.

    The caller silences NumPy's warnings of overflow in trial steps.
    """
    traits = traits_of(problem, named, PROBED_ROWS)
    answer = _follow(*planned(problem, named, traits), named, request)
    failed = answer.worst.solution.status in (Status.STALLED, Status.MAX_ITER)
    if failed and not traits.kinks and (revised := traits_of(problem, named)).kinks:
        return _follow(*planned(problem, named, revised), named, request)  # the sample missed them
    return answer


def _follow(problem: Problem, plan: Plan, named: Solver | None, request: Request) -> Answer:
    if plan.reduced:
        reduction = Reduction.of(problem)
        return solve_problem(reduction.problem, named, request).expanded(reduction)
    options = request.options(plan.solver)
    if plan.exact and (answer := _solve_exactly(problem, options)):
        return answer
    targets = problem.each_target()
    with contextlib.nullcontext() if plan.threaded_blas else single_threaded_blas():
        if plan.selected:
            parts = [_fit_selected(each, plan, options) for each in targets]
        else:
            parts = _fit_whole(problem, plan, options, together=named is None)
        parts = list(map(diagnosed, targets, parts, strict=True))
    return Answer.of(parts, plan.solver, options, problem.target.learned)


def _solve_exactly(problem: Problem, options: Options) -> Answer | None:
    """The answer from the Gram matrix, or None if that is too ill conditioned to give it."""
    small = compressed(problem, quadratic.FIT_PIVOT)
    found = small and quadratic.solve_exactly(problem, small, np.ones(1), options)
    if not found:
        return None
    x = found.coef[0]
    numbers = float(found.objective[0]), Status(found.status[0]), 1, float(found.optimality[0])
    solution = Solution(x, *numbers, None, NewtonStep.unknown(x))
    rank = None if problem.penalty.has_strength else len(x)
    fitted = Fitted(found.coef, found.intercept, solution, None, rank)
    return Answer.of([fitted], quadratic.exact_solver(problem), options)


def _fit_selected(problem: Problem, plan: Plan, options: Options) -> Fitted:
    if plan.solver.finds_kinks and needs_convex_models(problem):
        inner = Options(plan.solver.default_tol, plan.solver.default_max_iter, progress=False)
        return fit_by_convex_models(problem, options, lambda own: fit_selected(own, plan, inner))
    return fit_selected(problem, plan, options)


def _fit_whole(problem: Problem, plan: Plan, options: Options, *, together: bool) -> list[Fitted]:
    """Targets share one design, and if ``together`` they first try sharing one Hessian."""
    design, target, parts = Design.of(problem, plan), problem.target, {}
    if together and target.separate:
        parts = fit_together(design, target, problem.offset, options)
    for k, each in enumerate(problem.each_target()):
        if k not in parts:
            parts[k] = fit_target(design, each, plan.solver, options)
            design = parts[k].design or design  # keeps what was learnt about the columns
    return [parts[k] for k in sorted(parts)]
