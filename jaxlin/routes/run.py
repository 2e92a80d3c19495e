"""From a problem to coefficients: choose a plan, follow it, and diagnose what it reaches."""

import contextlib

import numpy as np

from jaxlin.coordinates.compression import compressed
from jaxlin.coordinates.design import Design
from jaxlin.coordinates.reduction import Reduction
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.inputs.checks import all_finite
from jaxlin.models.model import Penalty
from jaxlin.problems.plan import Plan
from jaxlin.problems.problem import Problem
from jaxlin.problems.traits import PROBED_ROWS, needs_convex_models, planned, traits_of
from jaxlin.routes import quadratic
from jaxlin.routes.answer import Answer
from jaxlin.routes.convex_models import fit_by_convex_models
from jaxlin.routes.diagnose import diagnosed
from jaxlin.routes.many_targets import fit_together
from jaxlin.routes.one_target import Fitted, fit_target
from jaxlin.routes.selected_fit import fit_on_working_sets
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Options, Request, Solution
from jaxlin.steps.certificate import NewtonStep

FOR_A_START = Request(tol=1e-3, max_iter=40, history=False, progress=False)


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
    with contextlib.nullcontext() if plan.threaded_blas else single_threaded_blas():
        if answer := _solve_exactly(problem, plan, options):
            return answer
        if problem.start is None and not plan.working_sets:
            problem = problem.replace(start=_simpler_fit(problem, plan))
        targets = problem.each_target()
        if plan.solver.finds_kinks and needs_convex_models(problem):
            parts = [_fit_by_convex_models(each, plan, options) for each in targets]
        else:
            parts = _fit(problem, plan, options, together=named is None)
        parts = list(map(diagnosed, targets, parts, strict=True))
    return Answer.of(parts, plan.solver, options, problem.target.learned)


def _solve_exactly(problem: Problem, plan: Plan, options: Options) -> Answer | None:
    """The answer from the Gram matrix, or None if that is unsuited or too ill conditioned."""
    if not plan.exact or options.wants_iterations:
        return None
    size = plan.trial_rows
    trial = problem.sample(size) if size and len(problem.live) > size else None
    if trial and not compressed(trial, quadratic.FIT_PIVOT):
        return None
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


def _simpler_fit(problem: Problem, plan: Plan) -> Array | None:
    """A start from a sample of tall data, or for learned parameters from the constant model."""
    if plan.start_rows is not None and len(problem.live) > plan.start_rows:
        sample = problem.sample(plan.start_rows)
        if all_finite(sample.X):  # otherwise the fit itself names the entry
            answer = _follow(sample, plan._replace(start_rows=None), None, FOR_A_START)
            if answer.converged:
                return answer.coefficients
    if problem.in_memory and problem.shape.learned and problem.shape.p:
        constant = problem.replace(X=np.zeros((len(problem.X), 0)), penalty=Penalty())
        if (answer := solve_problem(constant, None, FOR_A_START)).converged:
            return np.pad(answer.coefficients, ((0, 0), (problem.shape.p, 0)))
    return None


def _fit_by_convex_models(problem: Problem, plan: Plan, options: Options) -> Fitted:
    inner = Options(plan.solver.default_tol, plan.solver.default_max_iter, progress=False)
    return fit_by_convex_models(problem, options, lambda model: _fit(model, plan, inner)[0])


def _fit(problem: Problem, plan: Plan, options: Options, *, together: bool = False) -> list[Fitted]:
    """Targets share one design, and if ``together`` they first try sharing one Hessian."""
    if plan.working_sets:
        return [fit_on_working_sets(each, plan, options) for each in problem.each_target()]
    design, target, parts = Design.of(problem, plan), problem.target, {}
    if together and target.separate and not plan.solver.finds_kinks:
        parts = fit_together(design, target, problem.offset, options)
    for k, each in enumerate(problem.each_target()):
        if k not in parts:
            parts[k] = fit_target(design, each, plan.solver, options)
            design = parts[k].design or design  # keeps what was learnt about the columns
    return [parts[k] for k in sorted(parts)]
