"""``fit``: from a model and data to a result."""

from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxlin.core.arguments import TracedError, count, require_concrete
from jaxlin.fitting.diagnosis import warn_of
from jaxlin.fitting.from_source import NeedsArray, as_source, can_be_array, fit_source
from jaxlin.fitting.reading import read_problem, read_start
from jaxlin.fitting.traced_fit import traced_fit
from jaxlin.inputs.batches import Batches
from jaxlin.inputs.frames import Schema
from jaxlin.models.model import Model, ModelLike, as_model
from jaxlin.problems.problem import Given, Problem
from jaxlin.results.fits import Fit, with_minima
from jaxlin.results.prediction import Response
from jaxlin.routes import choice
from jaxlin.routes.many_starts import Scatter, robust_start
from jaxlin.routes.run import Answer, solve_problem
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Request


def fit(
    model: ModelLike,
    X: Any,
    y: ArrayLike | None = None,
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
    n_classes: int | None = None,
    mesh: Mesh | None = None,
) -> Fit:
    """Minimise ``sum_i weights_i * loss(eta_i, y_i) + penalty(coef)``.

    Here ``eta = X @ coef + intercept + offset``. The work is done in float64.

    If anything is traced by ``jax.jit``, ``vmap`` or ``grad``, it is done in the caller's precision
    instead, the result holds JAX arrays, and its status takes the place of warnings.

    Args:
        model: a loss, a plain function of ``(eta, y)``, or either plus a penalty.
        X: an (n, p) array, a SciPy sparse matrix, or a data frame, whose text and categories are
            dummy-coded. A JAX array stays on its devices. :class:`Batches` stands for X and y.
        y: n targets or labels. With a loss of one number, each column of an (n, T) array is
            fitted as a target of its own. Classes are in their declared order, or else sorted.
        weights: one for each row, at least 0. An integer weight equals that many copies of the
            row, and a row of weight 0 is ignored whatever it holds.
        offset: added to eta, with a column for each output if there are several. Predictions then
            need one too.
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
        n_classes: how many classes there are. It is needed only if y is traced and the loss takes
            any number of them.
        mesh: split the rows over these devices. With several processes, each passes its own rows.

    Warns:
        ConvergenceWarning: if the result is not a certified minimum.
        RankWarning: if the columns are dependent, so that the minimiser is not unique.
    """
    model, data = as_model(model), Given(X, y, weights, offset, intercept, standardize)
    request = Request(tol, max_iter, history, progress)
    if n_classes is not None:
        n_classes = count("n_classes", n_classes, least=2)
    try:
        require_concrete("the solver", solver)
        result, answer = _fit_concrete(model, data, mesh, solver, request, init, starts, seed)
    except TracedError:
        if mesh is not None or isinstance(X, Batches):
            raise TypeError(
                "a stream or a mesh cannot be fitted under jax.jit, vmap or grad"
            ) from None
        answer = None
    if answer is None:
        choice.require_one_start(starts)
        with np.errstate(all="ignore"):
            result = traced_fit(model, data, solver, init, request, n_classes)
    found = 0 if result.response.coding is None else len(result.response.coding.labels)
    if n_classes not in (None, found):
        raise ValueError(f"n_classes is {n_classes}, but y and the loss have {found}")
    if answer is not None:
        warn_of(answer, result.feature_names)
    return result


def _fit_concrete(
    model: Model,
    data: Given,
    mesh: Mesh | None,
    solver: Solver | None,
    request: Request,
    init: Any,
    starts: int | None,
    seed: int,
) -> tuple[Fit, Answer]:
    if (source := as_source(model, data, mesh, solver, request.progress)) is not None:
        require_concrete("an argument", (model, data[1:4], init))
        try:
            return fit_source(model, source, data, solver, request, init, starts)
        except NeedsArray:
            if not can_be_array(data, mesh):
                raise
    read = read_problem(model, data._replace(dense_for=choice.dense_for(data.X, solver, starts)))
    return fit_problem(model, *read, solver, request, init, starts, seed)


def fit_problem(
    model: Model,
    problem: Problem,
    schema: Schema,
    response: Response,
    solver: Solver | None,
    request: Request,
    init: Any = None,
    starts: int | None = None,
    seed: int = 0,
) -> tuple[Fit, Answer]:
    """The result, and what is needed to explain it."""
    if init is not None:
        problem = problem._replace(start=read_start(init, problem, schema))
        require_concrete("init", problem.start)
    if solver is not None:
        choice.require_able(solver, model.penalty, problem.shape.size)
    extra, seed = 0 if starts is None else count("starts", starts, least=1) - 1, count("seed", seed)

    with np.errstate(all="ignore"):  # trial steps may overflow, and are then rejected
        if init is None and choice.starts_robustly(solver):
            problem = problem._replace(start=robust_start(problem))
        answers = [solve_problem(problem, solver, request)]
        if starts is not None:
            scatter = Scatter(problem, answers[0])
            for start in scatter.starts(extra, seed):
                answers.append(
                    solve_problem(problem._replace(start=start), solver, request).without_data()
                )
    results = [answer.result(problem.target, model, schema, response) for answer in answers]
    result = (
        results[0] if starts is None else with_minima(results, list(map(scatter.place, answers)))
    )
    return result, next(a for a, r in zip(answers, results, strict=True) if r.coef is result.coef)
