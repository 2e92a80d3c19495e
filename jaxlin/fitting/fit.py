"""``fit``: from a model and data to a result."""

from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxlin.core.arguments import count, require_concrete
from jaxlin.core.control import is_traced
from jaxlin.fitting.diagnosis import warn_of
from jaxlin.fitting.reading import Needs, Reading, read_anywhere, read_start
from jaxlin.fitting.traced_fit import traced_fit
from jaxlin.inputs.batches import Batches
from jaxlin.inputs.placeholders import holds_tracers
from jaxlin.models.model import Model, ModelLike, as_model
from jaxlin.problems.problem import Given
from jaxlin.problems.requirements import dense_for, require_able, require_one_start
from jaxlin.results.fits import Fit, with_minima
from jaxlin.routes.answer import Answer
from jaxlin.routes.many_starts import default_start, from_more_starts
from jaxlin.routes.run import solve_problem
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
    jit: bool | None = None,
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
        jit: whether to compile. By default the automatic solver runs in NumPy, and compiles only
            its passes over gigabytes of data. A named solver is compiled.
        n_classes: how many classes there are. It is needed only if y is traced and the loss takes
            any number of them.
        mesh: split the rows over these devices. With several processes, each passes its own rows.

    Warns:
        ConvergenceWarning: if the result is not a certified minimum.
        RankWarning: if the columns are dependent, so that the minimiser is not unique.
    """
    model, request = as_model(model), Request(tol, max_iter, history, progress)
    data = Given(X, y, weights, offset, intercept, standardize, jit, mesh, dense_for(X, solver))
    if n_classes is not None:
        n_classes = count("n_classes", n_classes, least=2)
    settings = tol, max_iter, init is None, starts, seed
    reading = _concrete(model, data, init, Needs(solver, progress, settings, streams_maps=True))
    if reading is None:
        require_one_start(starts)
        with np.errstate(all="ignore"):
            result, answer = traced_fit(model, data, solver, init, request, n_classes), None
    else:
        result, answer = fit_problem(model, reading, solver, request, init, starts, seed)
    found = 0 if result.response.coding is None else len(result.response.coding.labels)
    if n_classes not in (None, found):
        raise ValueError(f"n_classes is {n_classes}, but y and the loss have {found}")
    if answer is not None:
        warn_of(answer, result.feature_names)
    return result


def _concrete(model: Model, data: Given, init: Any, needs: Needs) -> Reading | None:
    """The problem, or None if anything in it is traced by ``jax.jit``, ``vmap`` or ``grad``."""
    if not (is_traced((model, needs.solver)) or any(map(holds_tracers, data[:4]))):
        reading = read_anywhere(model, data, needs)
        start = None if init is None else read_start(init, reading.problem, reading.schema)
        if not (is_traced(start) or reading.reads_tracers):
            return reading.checked()
    if data.mesh is not None or isinstance(data.X, Batches):
        raise TypeError("a stream or a mesh cannot be fitted under jax.jit, vmap or grad")
    return None


def fit_problem(
    model: Model,
    reading: Reading,
    solver: Solver | None,
    request: Request,
    init: Any = None,
    starts: int | None = None,
    seed: int = 0,
) -> tuple[Fit, Answer]:
    """The result, and what is needed to explain it."""
    problem, schema, response = reading
    if init is not None:
        problem = problem.replace(start=read_start(init, problem, schema))
        require_concrete("init", problem.start)
    if solver is not None:
        require_able(solver, model.penalty, problem.shape.size)
    extra, seed = 0 if starts is None else count("starts", starts, least=1) - 1, count("seed", seed)
    with np.errstate(all="ignore"):  # trial steps may overflow, and are then rejected
        if init is None:
            problem = problem.replace(start=default_start(problem, solver))
        answer = solve_problem(problem, solver, request)
        if starts is None:
            return answer.result(problem.target, model, schema, response), answer
        answers, places = from_more_starts(problem, solver, request, answer, extra, seed)
    results = [answer.result(problem.target, model, schema, response) for answer in answers]
    result = with_minima(results, places)
    return result, next(a for a, r in zip(answers, results, strict=True) if r.coef is result.coef)
