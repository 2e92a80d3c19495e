"""Solving for one target, with a second attempt where the first shows how to do better."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.data.checks import require_finite
from jaxlin.fitting.design import Design
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.row_loss import RowLoss
from jaxlin.solvers.base import Solver
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import IllConditioned, Options, Solution, solve

ILL_CONDITIONED = 1e-9  # a smaller Cholesky pivot calls for a look at the columns


class Fitted(NamedTuple):
    coef: Array
    """One row for each output."""
    intercept: Array
    solution: Solution
    design: Design

    @property
    def rank(self) -> int | None:
        design = self.design
        if design.is_penalised:
            return None
        if design.dependence is not None:
            return len(design.dependence.kept)
        # A Cholesky factor with no small pivot shows full rank. Conjugate gradients give none.
        return len(design.scale) if ILL_CONDITIONED <= self.solution.newton.pivot < np.inf else None


def fit_target(
    design: Design,
    loss: RowLoss,
    y: NDArray[Any],
    offset: Array | None,
    start: Array | None,
    solver: Solver,
    options: Options,
) -> Fitted:
    """``start`` has a row of coefficients and an intercept for each output."""
    is_newton = isinstance(solver, Newton | SampledNewton)

    def attempt(design: Design, pivot: float) -> Fitted:
        objective = design.objective(loss, y, offset)

        def run(x: Array) -> Solution:
            if design.standardize or not solver.user_units:
                return solve(solver, objective, x, options._replace(pivot=pivot))
            outer = design.user_units(objective)
            solution = solve(solver, outer, outer.outward(x), options)
            return solution._replace(x=outer.inward(solution.x))

        cold = np.zeros((math.prod(loss.shape), objective.rows.frame.width))
        if offset is not None and design.intercept and is_newton:
            cold[:, -1] = -np.median(_live(offset, design), axis=0)
        warm = None if start is None else design.inward(start[:, :-1], start[:, -1])
        solution = run(objective.centred(cold.ravel() if warm is None else warm))

        # A start can be so poor that it hides the answer: on a plateau, or far up an exponential.
        doubtful = solution.status is not Status.CONVERGED or _is_singular(solution)
        if (
            warm is not None
            and doubtful
            and is_newton
            and options.max_iter == solver.default_max_iter
        ):
            solution = _better(solution, run(objective.centred(cold.ravel())))
        undefined = solution.status is Status.NON_FINITE
        if solution.n_iter == 0 and (
            undefined or (solution.newton.pivot == 0 and solution.objective)
        ):
            require_finite("X", design.matrix.X, design.weights)  # costs nothing unless it is bad
            other = _simple_start(objective, design, y)
            solution = solution if other is None else _better(solution, run(other))
        solution = solution._replace(x=objective.centred(solution.x))
        coef, intercept = design.outward(solution.x)
        if objective.gauge is not None:
            intercept = intercept - intercept.mean()
        return Fitted(coef, intercept, solution, design)

    n, p = design.matrix.X.shape
    if (design.l1 is not None and design.l1.any()) or not p or design.dependence is not None:
        return attempt(design, 0.0)  # an l1 penalty is tied to the columns as they are
    surely_dependent = p + design.intercept > n and not design.is_penalised
    if not is_newton:
        fitted = attempt(design, 0.0)
        converged = fitted.solution.status is Status.CONVERGED
        if not (converged and (surely_dependent or _is_singular(fitted.solution))):
            return fitted
        design = design.replace(dependence=design.find_dependence())
        coef, intercept = design.outward(fitted.solution.x)
        return Fitted(coef, intercept, fitted.solution, design)
    # Newton's method is the same in any coordinates, so it may have better ones.
    if not surely_dependent:
        with contextlib.suppress(IllConditioned):
            return attempt(design, ILL_CONDITIONED)
    return attempt(design.replace(l1=None).conditioned(), 0.0)


def _is_singular(solution: Solution) -> bool:
    return bool(solution.newton.pivot < ILL_CONDITIONED)


def _better(first: Solution, second: Solution) -> Solution:
    """The second attempt, unless the first is clearly lower."""
    clearly_lower = first.objective < second.objective - 1e-8 * (abs(second.objective) or 1)
    keep = clearly_lower and first.status is not Status.NON_FINITE
    return first if keep and second.status is not Status.NO_MINIMUM else second


def _live(values: Array, design: Design) -> Array:
    return values if design.weights is None else values[design.weights > 0]


def _simple_start(objective: LinearObjective, design: Design, y: NDArray[Any]) -> Array | None:
    """The best of a few constant etas, for a loss that is undefined or flat at the first start."""
    width = objective.rows.frame.width
    if design.intercept:
        unit = np.eye(1, width, width - 1)[0]
    else:  # makes eta positive if each column keeps to one sign
        row = design.matrix.X[0 if design.weights is None else design.weights.argmax()]
        unit = np.sign(row.astype(float)) / width
    unit = np.tile(unit, math.prod(objective.loss.shape))
    mean, median = np.mean(_live(y, design)), np.median(_live(y, design))
    levels = 0.0, mean, median, 1 / mean, -1 / mean, 1.0, 0.5, -1.0
    points = [objective.evaluate(level * unit) for level in levels]
    finite = [point for point in points if point.finite]
    return min(finite, key=objective.total).x if finite else None
