"""From a problem to coefficients: picks the coordinates and the solver, and runs it."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from jaxlin.autodiff.landscape import has_collapsed
from jaxlin.coordinates.compression import compressed
from jaxlin.coordinates.design import Design
from jaxlin.coordinates.reduction import Reduction
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.inputs.frames import Schema
from jaxlin.matrices.tiles import Tiles
from jaxlin.models.model import Model
from jaxlin.problems.learned import Learned
from jaxlin.problems.problem import Problem
from jaxlin.problems.target import Target
from jaxlin.results.fits import Fit
from jaxlin.results.prediction import Response
from jaxlin.routes import choice, quadratic
from jaxlin.routes.convex_models import fit_by_convex_models
from jaxlin.routes.many_targets import fit_together
from jaxlin.routes.one_target import Fitted, fit_target
from jaxlin.routes.plateaus import is_on_plateau
from jaxlin.routes.selected_fit import fit_selected
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import History, Options, Request, Solution
from jaxlin.steps.newton_step import NewtonStep

THREADED_CHOLESKY = 1500  # parameters; above this, factorising gains from BLAS's threads
COLLAPSE_ROWS = 50_000  # the most that are searched for a collapsed scale


class Answer(NamedTuple):
    coef: Array
    """One row for each output or target."""
    intercept: Array
    parts: list[Fitted]
    """One for each target."""
    solver: Solver
    options: Options
    learned: Learned | None = None
    """What the last rows stand for, if they are learned parameters."""

    @staticmethod
    def of(
        parts: list[Fitted], solver: Solver, options: Options, learned: Learned | None = None
    ) -> "Answer":
        coef = parts[0].coef if len(parts) == 1 else np.concatenate([part.coef for part in parts])
        intercept = np.concatenate([part.intercept for part in parts])
        return Answer(coef, intercept, parts, solver, options, learned)

    @property
    def worst(self) -> Fitted:
        return max(self.parts, key=lambda part: part.solution.status.value)

    @property
    def is_at_limit(self) -> bool:
        """Whether only learned parameters have run off, so that it is the limiting model's fit."""
        solution = self.worst.solution
        if self.learned is None or solution.status is not Status.NO_MINIMUM:
            return False
        moves = abs(solution.newton.direction).reshape(len(self.coef), -1)
        return bool(moves[: self.learned.first].max() < 1e-3 * moves.max())

    @property
    def summary(self) -> tuple[float, Status, int, float]:
        """The total objective, and the worst status, iterations and optimality of any target."""
        solutions = [part.solution for part in self.parts]
        return (
            sum(solution.objective for solution in solutions),
            self.worst.solution.status,
            max(solution.n_iter for solution in solutions),
            max(solution.optimality for solution in solutions),
        )

    def result(self, target: Target, model: Model, schema: Schema, response: Response) -> Fit:
        fit = Fit.of(
            self.summary, self.solver, self.coef, self.intercept, target, model, schema, response
        )
        logs = [part.solution.history for part in self.parts if part.solution.history]
        history = History(*map(np.concatenate, zip(*logs, strict=True))) if logs else None
        return fit.replace(history=history, rank=self.worst.rank)

    def without_data(self) -> "Answer":
        """What is needed to explain it, with the copies of X let go."""
        parts = [part._replace(design=part.design and part.design.emptied()) for part in self.parts]
        return self._replace(parts=parts)

    def expanded(self, reduction: Reduction) -> "Answer":
        coef, intercept = reduction.outward(self.coef, self.intercept)
        return self._replace(coef=coef, intercept=intercept)


def solve_problem(problem: Problem, solver: Solver | None, request: Request) -> Answer:
    """The caller silences NumPy's warnings of overflow in trial steps."""
    if choice.is_automatic(solver) and Reduction.applies(problem):
        reduction = Reduction.of(problem)
        return _checked(reduction.problem, solver, request).expanded(reduction)
    return _checked(problem, solver, request)


def _checked(problem: Problem, solver: Solver | None, request: Request) -> Answer:
    answer = _solve(problem, solver, request)
    if problem.target.loss.convex:
        return answer
    parts = [
        part._replace(solution=part.solution.on_plateau()) if is_on_plateau(each, part) else part
        for each, part in zip(problem.each_target(), answer.parts, strict=True)
    ]
    return answer._replace(parts=parts)


def _solve(problem: Problem, named: Solver | None, request: Request) -> Answer:
    if named is None and request.is_default and (answer := _solve_exactly(problem, request)):
        return answer
    solver = choice.for_kinks(problem, named, choice.PROBED_ROWS)
    if problem.shape.learned or (solver is not None and solver.finds_kinks):
        return _solve_selected(problem, solver, request)
    if problem.sparse or (choice.is_automatic(solver) and choice.is_wide_and_sparse(problem)):
        answer = _solve_selected(problem, solver, request)
    else:
        answer = _solve_whole(problem, solver, request)
    failed = answer.worst.solution.status in (Status.STALLED, Status.MAX_ITER)
    if failed and named is None and (solver := choice.for_kinks(problem, None)):
        return _solve_selected(problem, solver, request)  # the kinks were in only a few rows
    return answer


def _solve_exactly(problem: Problem, request: Request) -> Answer | None:
    """For a quadratic loss, Newton's first step is the answer."""
    if not (quadratic.suits_fit(problem) and (small := compressed(problem, quadratic.FIT_PIVOT))):
        return None
    if (found := quadratic.solve_exactly(problem, small, np.ones(1))) is None:
        return None
    x, solver = found.coef[0], choice.exact_newton(problem.penalty)
    numbers = float(found.objective[0]), Status.CONVERGED, 1, float(found.optimality[0])
    solution = Solution(x, *numbers, None, NewtonStep.unknown(x))
    rank = None if problem.penalty.has_strength else len(x)
    fitted = Fitted(found.coef, found.intercept, solution, None, rank)
    return Answer.of([fitted], solver, request.options(solver))


def _solve_selected(problem: Problem, named: Solver | None, request: Request) -> Answer:
    solver = named or choice.on_columns(problem)
    choice.require_unsampled(solver)
    options = request.options(solver)
    with single_threaded_blas():
        parts = [_fit_selected(each, solver, options) for each in problem.each_target()]
    return Answer.of(parts, solver, options, problem.target.learned)


def _fit_selected(problem: Problem, solver: Solver, options: Options) -> Fitted:
    if solver.finds_kinks and choice.needs_convex_models(problem):
        inner = Options(solver.default_tol, solver.default_max_iter, progress=False)
        return fit_by_convex_models(problem, options, lambda own: fit_selected(own, solver, inner))
    return fit_selected(problem, solver, options)


def may_collapse(target: Target) -> bool:
    """Whether one of several outputs may be a scale."""
    return bool(target.loss.shape) and not target.loss.regular and target.coding is None


def is_collapsed(problem: Problem, fitted: Fitted) -> bool:
    sample = problem.on_rows((live := problem.live)[:: len(live) // COLLAPSE_ROWS + 1])
    eta = sample.etas(fitted.coef, fitted.intercept)
    return bool(fitted.solution.n_iter) and has_collapsed(
        sample.target.loss, eta.T, sample.target.y
    )


def _solve_whole(problem: Problem, named: Solver | None, request: Request) -> Answer:
    X, target, weights, offset, penalty, intercept, standardize, _ = problem
    n, width, outputs = len(X), X.shape[1] + intercept, math.prod(target.loss.shape)
    solver = named or choice.automatic(penalty, n, width, outputs)
    options = request.options(solver)
    small = choice.is_small(n, width, outputs) and not choice.samples_rows(solver)
    limited = not small and width * outputs < THREADED_CHOLESKY

    with single_threaded_blas() if limited else contextlib.nullcontext():
        matrix = Tiles(X, compact=small or solver.prefers_trace)
        design = Design.of(matrix, weights, penalty, problem.shape, standardize)
        done = (
            fit_together(design, target, offset, options) if target.separate and not named else {}
        )
        parts = []
        for k, each in enumerate(problem.each_target()):
            if k not in done:
                y = each.target.y
                done[k] = fit_target(
                    design, target.loss, y, each.offset, each.start, solver, options
                )
            if may_collapse(target) and is_collapsed(each, done[k]):
                done[k] = done[k]._replace(solution=done[k].solution.collapsed())
            parts.append(done[k])
            design = done[k].design or design  # keeps what was learnt about the columns
    return Answer.of(parts, solver, options)
