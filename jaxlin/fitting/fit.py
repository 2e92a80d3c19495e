"""``fit``: from a model and data to a result."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlin.core.control import Array
from jaxlin.data.checks import as_numbers, as_offset, require_finite
from jaxlin.data.frames import read_training
from jaxlin.fitting import choice
from jaxlin.fitting.diagnosis import warn_about_fit
from jaxlin.fitting.prediction import Response
from jaxlin.fitting.problem import Problem, solve_problem
from jaxlin.fitting.results import Fit
from jaxlin.fitting.target import read_target
from jaxlin.models.model import ModelLike, as_model
from jaxlin.models.penalties import Custom, GroupL1
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import History, Request


def fit(
    model: ModelLike,
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    solver: Solver | None = None,
    init: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    history: bool = False,
    progress: bool | None = None,
) -> Fit:
    """Minimise ``sum_i weights_i * loss(eta_i, y_i) + penalty(coef)``.

    Here ``eta = X @ coef + intercept + offset``. The work is done in float64.

    Args:
        model: a loss, a plain function of ``(eta, y)``, or either plus a penalty.
        X: an (n, p) array, or a data frame, whose text and categories are dummy-coded.
        y: n targets or labels. With a loss of one number, each column of an (n, T) array is
            fitted as a target of its own.
        weights: one for each row, at least 0. An integer weight equals that many copies of the
            row, and a row of weight 0 is ignored whatever it holds.
        offset: added to eta.
        intercept: whether to fit one. It is never penalised.
        standardize: penalise the coefficients of columns scaled to variance 1. The results are
            still in the original units.
        solver: by default a form of Newton's method that suits the model and the data.
        init: a start: an earlier ``Fit``, ``coef``, or the tuple ``(coef, intercept)``.
        tol: the optimality at which to stop. The default depends on the solver.
        max_iter: the most iterations to take. The default depends on the solver.
        history: record the objective, optimality and step size at each iteration.
        progress: show a progress bar. By default, a long fit has one in a terminal or notebook.

    Warns:
        ConvergenceWarning: if the result is not a certified minimum.
        RankWarning: if the columns are dependent, so that the minimiser is not unique.
    """
    model = as_model(model)
    for name, flag in ("intercept", intercept), ("standardize", standardize):
        if flag not in (True, False):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    intercept, standardize = bool(intercept), bool(standardize)
    data, schema, weights = read_training(X, weights, intercept)
    n, p = data.shape
    target = read_target(model.loss, y, n, weights)
    offset = as_offset(offset, n, target.outputs, weights)
    start = None if init is None else _read_start(init, p, target.outputs)

    tied = target.tied() if model.penalty.has(GroupL1, Custom) else target
    if solver is not None:
        choice.require_able(solver, model.penalty, (p + intercept) * math.prod(tied.loss.shape))
    problem = Problem(data, tied, weights, offset, model.penalty, intercept, standardize, start)
    with np.errstate(all="ignore"):  # trial steps may overflow, and are then rejected
        solved = solve_problem(problem, solver, Request(tol, max_iter, history, progress))
    parts, solver = solved.parts, solved.solver

    solutions = [part.solution for part in parts]
    worst = max(parts, key=lambda part: part.solution.status.value)
    intercepts = solved.intercept
    histories = [solution.history for solution in solutions if solution.history is not None]
    result = Fit(
        objective=sum(solution.objective for solution in solutions),
        status=worst.solution.status,
        n_iter=max(solution.n_iter for solution in solutions),
        optimality=max(solution.optimality for solution in solutions),
        solver=solver,
        history=History(*map(np.concatenate, zip(*histories, strict=True))) if history else None,
        coef=solved.coef.T.reshape(p, *target.outputs).copy(),
        intercept=intercepts if target.outputs else float(intercepts[0]),
        model=model,
        rank=worst.rank,
        schema=schema,
        response=Response.of(model.loss, target),
    )
    warn_about_fit(result, worst.solution, worst.design, solved.options)
    return result


def _read_start(init: Any, p: int, outputs: tuple[int, ...]) -> Array:
    """One row for each output or target: its coefficients, then its intercept."""
    if hasattr(init, "coef"):
        init = init.coef, init.intercept
    paired = isinstance(init, tuple) and len(init) == 2 and np.ndim(init[0]) > 0
    coef, intercept = (as_numbers("init", part) for part in (init if paired else (init, 0.0)))
    if coef.shape != (p, *outputs) or intercept.shape not in ((), outputs):
        raise ValueError(
            f"init has coefficients of shape {coef.shape} and an intercept of shape "
            f"{intercept.shape}, but the model's are {(p, *outputs)} and {outputs}"
        )
    start = np.concatenate([coef, np.broadcast_to(intercept, (1, *outputs))], dtype=float)
    require_finite("init", start)
    return np.atleast_2d(start.T)
