"""Saying why a result is not a certified, unique minimum, and what to do."""

import warnings
from collections.abc import Iterable

import numpy as np

from jaxlin.core.status import ConvergenceWarning, RankWarning, Status
from jaxlin.fitting.one_target import Fitted
from jaxlin.fitting.routes import Answer
from jaxlin.solvers.base import Solver
from jaxlin.solvers.cholesky import SINGULAR
from jaxlin.solvers.optax import Optax
from jaxlin.solvers.solve import Options, Solution

MAX_NAMED = 10


def explain(solver: Solver, solution: Solution, options: Options) -> str:
    """The cause of a status other than ``CONVERGED``, and the remedy."""
    name, n_iter = type(solver).__name__, solution.n_iter
    reached = f"optimality {solution.optimality:.1e} against tol={options.tol:g}"
    if solution.status is Status.NO_MINIMUM:
        return (
            "The objective has no minimum: it keeps falling as the parameters grow without bound."
        )
    if solution.status is Status.NON_FINITE:
        if n_iter == 0:
            return (
                "The objective or one of its derivatives is NaN or infinite at the start. Check "
                "that the function is defined for these data, or give a start where it is."
            )
        fixed = getattr(solver, "step_size", None) is not None or isinstance(solver, Optax)
        return f"{name} met a NaN or infinite objective or derivative at iteration {n_iter}. " + (
            "Use a smaller step size." if fixed else "Check that it is smooth and has a minimum."
        )
    if solver.finds_kinks:
        return (
            f"{name} ended at iteration {n_iter} with {reached}. It needs a convex loss with a "
            "minimum, which jl.check looks for, and usually under 50 iterations."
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
            "show whether this is the minimum. Drop or combine columns that are nearly dependent."
        )
    if solver.user_units:
        remedy = "Raise max_iter, use precondition=True, or leave the choice of solver to jaxlin."
    else:
        remedy = f"Raise max_iter. {kink} too."
    return f"{name} stopped at max_iter={options.max_iter} with {reached}. {remedy}"


def about_dependence(fitted: Fitted, names: list[str] | None) -> str | None:
    dependence = fitted.design.dependence if fitted.design else fitted.dependence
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
    if not direction.any():
        return (
            "The objective has no minimum: a scale collapses to zero, because the model fits some "
            "rows exactly. Use fewer columns or a stronger penalty, or fix the scale."
        )
    slopes = design.slopes(direction) if design else direction.reshape(len(coef), -1)
    growth = abs(slopes[:, : coef.shape[1]]).max(axis=0)
    growing = np.flatnonzero(growth > 1e-3 * abs(direction).max())
    if not len(growing):
        return message + (
            " The intercept diverges, or a learned parameter does, as a dispersion can for counts "
            "that vary too little. Check that y varies as the loss expects."
        )
    return message + (
        f" The coefficients of {_named(names, growing)} diverge, as when they separate the "
        "classes or pick out a group of zero counts. Predictions are usable but those "
        "coefficients are not. Add a penalty such as jl.l2(1), or drop the columns."
    )


def warn_of(answer: Answer, names: list[str] | None) -> None:
    """For a public function to call, so that the warning points at its caller."""
    if message := about_dependence(answer.worst, names):
        warnings.warn(message, RankWarning, stacklevel=3)
    if answer.worst.solution.status is not Status.CONVERGED:
        warnings.warn(about_failure(answer, names), ConvergenceWarning, stacklevel=3)


def _named(names: list[str] | None, columns: Iterable[int]) -> str:
    listed = [str(j) if names is None else repr(names[j]) for j in columns]
    more = f" and {len(listed) - MAX_NAMED} more" if len(listed) > MAX_NAMED else ""
    return f"column{'s' * (len(listed) > 1)} {', '.join(listed[:MAX_NAMED])}{more}"
