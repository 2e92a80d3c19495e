"""From a problem to coefficients: picks the coordinates and the solver, and runs it."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.data.matrix import Matrix
from jaxlin.fitting import choice
from jaxlin.fitting.design import Design
from jaxlin.fitting.many_targets import fit_together
from jaxlin.fitting.one_target import Fitted, fit_target
from jaxlin.fitting.problem import Problem
from jaxlin.fitting.reduction import Reduction
from jaxlin.fitting.sparse_fit import fit_sparse
from jaxlin.solvers.base import Solver
from jaxlin.solvers.newton import ProximalNewton
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import Options, Request

THREADED_CHOLESKY = 1500  # parameters; above this, factorising gains from BLAS's threads


class Answer(NamedTuple):
    coef: Array
    """One row for each output or target."""
    intercept: Array
    parts: list[Fitted]
    """One for each target."""
    solver: Solver
    options: Options

    @staticmethod
    def of(parts: list[Fitted], solver: Solver, options: Options) -> "Answer":
        coef = parts[0].coef if len(parts) == 1 else np.concatenate([part.coef for part in parts])
        return Answer(coef, np.concatenate([p.intercept for p in parts]), parts, solver, options)

    @property
    def worst(self) -> Fitted:
        return max(self.parts, key=lambda part: part.solution.status.value)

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

    def without_data(self) -> "Answer":
        """What is needed to explain it, with the copies of X let go."""
        worst = self.worst
        return self._replace(parts=[worst._replace(design=worst.design and worst.design.emptied())])

    def expanded(self, reduction: Reduction) -> "Answer":
        coef, intercept = reduction.outward(self.coef, self.intercept)
        return self._replace(coef=coef, intercept=intercept)


def solve_problem(problem: Problem, solver: Solver | None, request: Request) -> Answer:
    """The caller silences NumPy's warnings of overflow in trial steps."""
    if choice.is_open(solver) and Reduction.applies(problem):
        reduction = Reduction.of(problem)
        return _solve_whole(reduction.problem, solver, request).expanded(reduction)
    if choice.is_open(solver) and choice.is_wide_and_sparse(problem):
        newton, targets = solver or ProximalNewton(), problem.each_target()
        options = request.options(newton)
        with single_threaded_blas():
            parts = [part for each in targets if (part := fit_sparse(each, options))]
        if len(parts) == len(targets):
            return Answer.of(parts, newton, options)
    return _solve_whole(problem, solver, request)


def _solve_whole(problem: Problem, named: Solver | None, request: Request) -> Answer:
    X, target, weights, offset, penalty, intercept, standardize, _ = problem
    n, width, outputs = len(X), X.shape[1] + intercept, math.prod(target.loss.shape)
    solver = named or choice.automatic(penalty, n, width, outputs)
    options = request.options(solver)
    small = choice.is_small(n, width, outputs) and not isinstance(solver, SampledNewton)
    limited = not small and width * outputs < THREADED_CHOLESKY

    with single_threaded_blas() if limited else contextlib.nullcontext():
        matrix = Matrix(X, compact=small or solver.needs_trace)
        design = Design.of(matrix, weights, penalty, intercept, standardize, target.loss.shape)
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
            parts.append(done[k])
            design = done[k].design or design  # keeps what was learnt about the columns
    return Answer.of(parts, solver, options)
