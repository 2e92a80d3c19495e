"""From checked input to coefficients: picks the coordinates and the solver, and runs it."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.control import Array
from jaxlin.data.matrix import Matrix
from jaxlin.fitting import choice
from jaxlin.fitting.design import Design
from jaxlin.fitting.many_targets import fit_together
from jaxlin.fitting.one_target import Fitted, fit_target
from jaxlin.fitting.reduction import Reduction
from jaxlin.fitting.target import Target
from jaxlin.models.penalties import Penalty, l2
from jaxlin.solvers.base import Solver
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import Options, Request

THREADED_CHOLESKY = 1500  # parameters; above this, factorising gains from BLAS's threads


class Problem(NamedTuple):
    X: NDArray[Any]
    target: Target
    weights: Array | None
    offset: Array | None
    penalty: Penalty
    intercept: bool
    standardize: bool
    start: Array | None
    """One row for each output or target: its coefficients, then its intercept."""


class Answer(NamedTuple):
    coef: Array
    """One row for each output or target."""
    intercept: Array
    parts: list[Fitted]
    """One for each target."""
    solver: Solver
    options: Options


def solve_problem(problem: Problem, solver: Solver | None, request: Request) -> Answer:
    X, _, weights, _, penalty, intercept, standardize, start = problem
    free_choice = solver is None or (isinstance(solver, Newton) and solver.hessian == "auto")
    if not (free_choice and Reduction.applies(penalty, *X.shape)):
        return _solve(problem, solver, request)
    reduction = Reduction.of(X, weights, penalty, intercept, standardize)
    start = None if start is None else reduction.inward(start)
    reduced = problem._replace(X=reduction.X, penalty=l2(1), standardize=False, start=start)
    answer = _solve(reduced, solver, request)
    coef, intercepts = reduction.outward(answer.coef, answer.intercept)
    return answer._replace(coef=coef, intercept=intercepts)


def _solve(problem: Problem, named: Solver | None, request: Request) -> Answer:
    X, target, weights, offset, penalty, intercept, standardize, start = problem
    n, width, outputs = len(X), X.shape[1] + intercept, math.prod(target.loss.shape)
    solver = named or choice.automatic(penalty, n, width, outputs)
    options = request.options(solver)
    small = choice.is_small(n, width, outputs) and not isinstance(solver, SampledNewton)
    limited = not small and width * outputs < THREADED_CHOLESKY

    with single_threaded_blas() if limited else contextlib.nullcontext():
        matrix = Matrix(X, compact=small or solver.needs_trace)
        design = Design.of(matrix, weights, penalty, intercept, standardize, target.loss.shape)
        if not target.separate:
            parts = [fit_target(design, target.loss, target.y, offset, start, solver, options)]
        else:
            done = fit_together(design, target, offset, options) if named is None else {}
            parts = []
            for k, y in enumerate(target.y.T):
                own_offset = None if offset is None else offset[:, k]
                own_start = None if start is None else start[[k]]
                if k not in done:
                    done[k] = fit_target(
                        design, target.loss, y, own_offset, own_start, solver, options
                    )
                parts.append(done[k])
                design = parts[-1].design  # keeps what was learnt about the columns
    coef = np.concatenate([part.coef for part in parts])
    return Answer(coef, np.concatenate([part.intercept for part in parts]), parts, solver, options)
