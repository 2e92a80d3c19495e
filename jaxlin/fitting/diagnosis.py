"""Saying why a result is not a certified, unique minimum, and what to do."""

import itertools
import warnings
from collections.abc import Iterable

import numpy as np

from jaxlin.core.status import ConvergenceWarning, RankWarning, Status
from jaxlin.core.types import Array
from jaxlin.routes.answer import Answer
from jaxlin.routes.one_target import Fitted
from jaxlin.solvers.base import Solver
from jaxlin.solvers.optax import Optax
from jaxlin.solvers.solve import Options, Solution
from jaxlin.steps.cholesky import SINGULAR

MAX_NAMED = 10
UNBOUNDED = 1e15  # no objective that levels off lies this far below zero
SECOND_ORDER_ITERATIONS = 1000  # the methods that use no Hessian have higher limits than this


def explain(solver: Solver, solution: Solution, options: Options) -> str:
    """The cause of a status other than ``CONVERGED``, and the remedy."""
    name, n_iter = type(solver).__name__, solution.n_iter
    reached = f"optimality {solution.optimality:.1e} against tol={options.tol:g}"
    if solution.status is Status.NO_MINIMUM:
        return (
            "The objective has no minimum: it keeps falling as the parameters grow without bound."
        )
    has_step_size = getattr(solver, "step_size", None) is not None or isinstance(solver, Optax)
    if solution.status is Status.NON_FINITE:
        if n_iter == 0:
            return (
                "The objective or one of its derivatives is NaN or infinite at the start. Check "
                "that the function is defined for these data, or give a start where it is."
            )
        return f"{name} met a NaN or infinite objective or derivative at iteration {n_iter}. " + (
            "Use a smaller step size."
            if has_step_size
            else "Check that it is smooth and has a minimum."
        )
    if solution.newton.plateau:
        return (
            f"{name} stopped on a plateau: the objective is flat here, but that does not show it "
            "to be least. Give a start nearer to the answer, or widen the function's scale."
        )
    if solution.status is Status.MAX_ITER and solution.rose:
        remedy = "Use a smaller step size." if has_step_size else "Check its derivatives."
        return (
            f"{name} is diverging or oscillating: after {n_iter} iterations the objective is above "
            f"a value that it had before. {remedy}"
        )
    if solver.finds_kinks:
        cut_short = solution.status is Status.MAX_ITER and n_iter < solver.default_max_iter
        return f"{name} ended at iteration {n_iter} with {reached}. " + (
            "Raise max_iter; it usually needs under 50 iterations."
            if cut_short
            else "Check that the loss is continuous and has a minimum, as jl.check does."
        )
    if solution.status is Status.STALLED and solution.newton.indefinite:
        return (
            f"{name} stalled where the objective curves downwards, so this is not a minimum. "
            "Try another start. A kink can cause this too, unless the loss has one eta and no "
            "params, and the kink is written with abs, maximum or where."
        )
    kink = (
        "A kink in the function (abs, maximum, where) or a wrong custom derivative can cause this"
    )
    if solution.newton.pivot < SINGULAR:
        kink = "The Hessian is singular here. Nearly collinear columns or a kink can cause this"
    if solution.status is Status.STALLED:
        return (
            f"{name} found no lower point at iteration {n_iter}, with {reached}. {kink}, "
            "as can a tol below what rounding allows."
        )
    if solution.optimality <= options.tol and solution.newton.pivot < SINGULAR:
        return (
            f"{name} stopped at max_iter={options.max_iter}, with a Hessian too nearly singular to "
            "show whether this is the minimum. Look for columns that are nearly dependent, or for "
            "a point where the slope is infinite, as that of sqrt(abs(r)) is."
        )
    if options.tol == 0:
        remedy = "With tol=0, that is the only way for it to stop."
    elif solver.default_max_iter > SECOND_ORDER_ITERATIONS:
        remedy = "Raise max_iter"
        if has_step_size:
            remedy += " if the objective is still falling, and otherwise reduce the step size"
        scaling = "use precondition=True in a fit, or " if solver.user_units else ""
        remedy += (
            f". Or {scaling}leave the choice of solver to jaxlin, whose Newton steps also show "
            "whether there is a minimum."
        )
    elif options.max_iter < solver.default_max_iter:
        remedy = "Raise max_iter."
    else:
        remedy = f"That is far more than it usually needs. {kink}, as can a lack of a minimum."
    return f"{name} stopped at max_iter={options.max_iter} with {reached}. {remedy}"


def about_dependence(fitted: Fitted, names: list[str] | None) -> str | None:
    dependence = fitted.design.dependence if fitted.design else None
    if dependence is None or not len(dependence.dropped):
        return None
    columns = len(dependence.kept) + len(dependence.dropped)
    return (
        f"X has rank {len(dependence.kept)} with {columns} columns: "
        f"{_named(names, dependence.involved)} are constant or combinations of one another. "
        "Of the equally good coefficients, these have the least norm. Drop the redundant "
        "columns or add a penalty such as jl.l2(1)."
    )


def about_failure(answer: Answer, names: list[str] | None) -> str:
    coef, _, solution, design, *_ = answer.worst
    message = explain(answer.solver, solution, answer.options)
    if solution.status is not Status.NO_MINIMUM:
        return message
    direction = solution.newton.direction
    if solution.objective < -UNBOUNDED:
        return f"{message} It has no lower bound, so check the sign of the loss."
    if not direction.any():
        return (
            "The objective has no minimum: a scale collapses to zero, because the model fits some "
            "rows exactly. Use fewer columns or a stronger penalty, or fix the scale."
        )
    slopes = design.slopes(direction) if design else direction.reshape(len(coef), -1)
    growth = abs(slopes[:, : coef.shape[1]]).max(axis=0)
    growing = np.flatnonzero(growth > 1e-3 * abs(direction).max())
    if not len(growing):
        return f"{message} {_about_levels(answer, direction.reshape(len(coef), -1)[:, -1])}"
    return message + (
        f" The coefficients of {_named(names, growing)} diverge, as when they separate the "
        "classes or pick out a group of zero counts. Predictions are then usable but those "
        "coefficients are not. Add a penalty such as jl.l2(1), or drop the columns."
    )


def _about_levels(answer: Answer, moves: Array) -> str:
    """The message for a solve in which only intercepts or learned parameters have run off."""
    learned, growing = answer.learned, abs(moves) > 1e-3 * abs(moves).max()
    if learned is None or not growing[learned.first :].any():
        return "The intercept diverges. Check that y varies as the loss expects."
    names = (name for name, param in learned.params.items for _ in param.start)
    named = dict.fromkeys(itertools.compress(names, growing[learned.first :]))
    return (
        f"The learned parameter {', '.join(map(repr, named))} has no finite estimate. The other "
        "estimates are those of the limiting model, so fit that instead, as jl.poisson is the "
        "limit of jl.negative_binomial. If the loss may have other minima, try starts=10."
    )


def warn_of(answer: Answer, names: list[str] | None) -> None:
    """Issue the warnings. A public function calls this, so that they point at its caller."""
    if message := about_dependence(answer.worst, names):
        warnings.warn(message, RankWarning, stacklevel=3)
    if not answer.converged:
        warnings.warn(about_failure(answer, names), ConvergenceWarning, stacklevel=3)


def _named(names: list[str] | None, columns: Iterable[int]) -> str:
    listed = [str(j) if names is None else repr(names[j]) for j in columns]
    more = f" and {len(listed) - MAX_NAMED} more" if len(listed) > MAX_NAMED else ""
    noun = "columns" if len(listed) > 1 else "column"
    return f"{noun} {', '.join(listed[:MAX_NAMED])}{more}"
