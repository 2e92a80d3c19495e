"""``fit``: from a model and data to a result."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlin.core.arguments import count
from jaxlin.core.control import Array
from jaxlin.core.status import ConvergenceWarning, RankWarning
from jaxlin.data.checks import as_numbers, require_finite
from jaxlin.data.frames import Schema
from jaxlin.fitting import choice
from jaxlin.fitting.diagnosis import about_dependence, about_failure
from jaxlin.fitting.many_starts import Scatter, robust_start
from jaxlin.fitting.prediction import Response
from jaxlin.fitting.problem import Problem, read_problem
from jaxlin.fitting.results import Fit, with_minima
from jaxlin.fitting.routes import Answer, solve_problem
from jaxlin.models.model import Model, ModelLike, as_model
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
    starts: int | None = None,
    seed: int = 0,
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
        starts: for a loss that is not convex, how many starts to try. The best fit is returned,
            and its ``minima`` lists the distinct ones that were reached.
        seed: for the starts after the first, which are random.
        tol: the optimality at which to stop. The default depends on the solver.
        max_iter: the most iterations to take. The default depends on the solver.
        history: record the objective, optimality and step size at each iteration.
        progress: show a progress bar. By default, a long fit has one in a terminal or notebook.

    Warns:
        ConvergenceWarning: if the result is not a certified minimum.
        RankWarning: if the columns are dependent, so that the minimiser is not unique.
    """
    model = as_model(model)
    problem, schema, response = read_problem(model, X, y, weights, offset, intercept, standardize)
    if init is not None:
        problem = problem._replace(start=_read_start(init, problem))
    if solver is not None:
        choice.require_able(solver, model.penalty, problem.shape.size)
    extra, seed = 0 if starts is None else count("starts", starts, least=1) - 1, count("seed", seed)
    request = Request(tol, max_iter, history, progress)

    with np.errstate(all="ignore"):  # trial steps may overflow, and are then rejected
        if init is None and choice.is_open(solver):
            problem = problem._replace(start=robust_start(problem))
        answers = [solve_problem(problem, solver, request)]
        if starts is not None:
            scatter = Scatter(problem, answers[0])
            for start in scatter.starts(extra, seed):
                answers.append(
                    solve_problem(problem._replace(start=start), solver, request).without_data()
                )
    results = [_result(answer, problem, model, schema, response) for answer in answers]
    result = (
        results[0] if starts is None else with_minima(results, list(map(scatter.place, answers)))
    )
    answer = next(a for a, each in zip(answers, results, strict=True) if each.coef is result.coef)
    if message := about_dependence(answer.worst, result.feature_names):
        warnings.warn(message, RankWarning, stacklevel=2)
    if not result.converged:
        warnings.warn(about_failure(answer, result.feature_names), ConvergenceWarning, stacklevel=2)
    return result


def _result(
    answer: Answer, problem: Problem, model: Model, schema: Schema, response: Response
) -> Fit:
    (coef, intercept, *_), outputs, learned = answer, problem.target.outputs, problem.target.learned
    if learned is not None:
        intercept, moves = np.split(learned.settled(intercept), [learned.first])
        coef, response = coef[: learned.first], response.replace(moves=moves)
    histories = [part.solution.history for part in answer.parts if part.solution.history]
    return Fit(
        *answer.summary,
        solver=answer.solver,
        history=History(*map(np.concatenate, zip(*histories, strict=True))) if histories else None,
        minima=(),
        hits=1,
        coef=coef.T.reshape(problem.shape.p, *outputs).copy(),
        intercept=intercept if outputs else float(intercept[0]),
        model=model,
        rank=answer.worst.rank,
        schema=schema,
        response=response,
    )


def _read_start(init: Any, problem: Problem) -> Array:
    """One row for each output or target: its coefficients, then its intercept."""
    p, outputs, params = problem.shape.p, problem.target.outputs, getattr(init, "params", {})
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
    start, learned = np.atleast_2d(start.T), problem.target.learned
    return start if learned is None else learned.start(start, params)
