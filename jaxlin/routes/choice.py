"""Which solver runs, and whether as one compiled program."""

import math
from typing import Any

import numpy as np

from jaxlin.autodiff.by_row import slopes_at
from jaxlin.autodiff.corners import find_breaks, find_corners
from jaxlin.autodiff.row_loss import telling_rows
from jaxlin.coordinates.design import prefers_dense
from jaxlin.data.rows import sample_index
from jaxlin.inputs.checks import live_rows
from jaxlin.matrices.tiles import COMPACT_ELEMENTS
from jaxlin.models.model import Penalty
from jaxlin.models.terms import L1, L2, Custom, GroupL1, Tikhonov
from jaxlin.problems.problem import Problem
from jaxlin.solvers.base import Solver
from jaxlin.solvers.gradient import GradientDescent
from jaxlin.solvers.interior_point import InteriorPoint
from jaxlin.solvers.newton import Newton, ProximalNewton
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import Request

# Up to about this many multiplications in a Hessian, one compiled program on one core beats
# threads, samples and a loop on the host.
COMPACT_WORK = 2.6e7

WIDE_COLUMNS, WIDE_ROWS = 150, 30  # at least so many columns, and at most so many rows for each
PROBED_ROWS = 256  # a single fit looks for kinks in the others only if it fails
NEGLIGIBLE_JUMP = 1e-4  # of a typical slope
SPARSE_HESSIAN = 500  # parameters

MAX_DENSE_PARAMETERS = 10_000  # 800 MB for the Hessian, and a few such arrays to factorise it


def is_small(n: int, width: int, outputs: int) -> bool:
    size = width * outputs
    work = n * (size * (size + width) / 2 + 30 * size + 200 * outputs**2) + size**3 / 6
    return work <= COMPACT_WORK and (n + 128) * width <= COMPACT_ELEMENTS


def exact_newton(penalty: Penalty) -> Solver:
    return ProximalNewton() if penalty.nonsmooth.terms else Newton()


def automatic(penalty: Penalty, n: int, width: int, outputs: int) -> Solver:
    if is_small(n, width, outputs) or not prefers_dense(n, width, outputs, penalty):
        return exact_newton(penalty)
    return SampledNewton()


def is_automatic(solver: Solver | None) -> bool:
    """Whether the user has left it to the engine how Newton's method is to be arranged."""
    auto = isinstance(solver, Newton) and solver.hessian == "auto"
    return solver is None or auto or solver.finds_kinks


def starts_robustly(solver: Solver | None) -> bool:
    """A textbook first-order method starts from zero, and any other from where jaxlin chooses."""
    return solver is None or solver.finds_kinks or isinstance(solver, Newton | SampledNewton)


def has_kinks(problem: Problem, rows: int | None = None) -> bool:
    """Whether the loss has kinks that a minimum may lie on, in about ``rows`` rows or in all."""
    loss, y = problem.target.loss, problem.target.y
    if loss.regular or loss.shape:
        return False
    y = y[live_rows(problem.weights)]
    y = y.ravel() if problem.target.separate else y
    if rows is not None and len(y) > rows:
        y = np.concatenate([y[sample_index(len(y), rows)], telling_rows(y)])
    if (corners := find_corners(loss, y)) is None or loss.convex:
        return corners is not None
    # A clip that only guards against overflow leaves kinks where the slope is all but zero.
    slopes = np.nan_to_num(abs(slopes_at(loss, np.zeros(len(y)), y)[1]), posinf=0)
    return bool(corners.jump.max() > NEGLIGIBLE_JUMP * np.median(slopes))


def for_kinks(problem: Problem, named: Solver | None, rows: int | None = None) -> Solver | None:
    """The solver named, or else the one for kinks if :func:`has_kinks`."""
    penalty = problem.penalty
    if named is None and has_kinks(problem, rows):
        named = InteriorPoint()
    if named is not None and named.finds_kinks and penalty.nonsmooth.has(GroupL1, Custom):
        raise ValueError(
            f"a loss with kinks cannot be minimised exactly with {penalty.nonsmooth}; use l1, "
            "bounds or a smooth penalty, or round off the loss's kinks"
        )
    return named


def needs_convex_models(problem: Problem) -> bool:
    """For a loss with kinks, whether it is not convex, as an interior-point method assumes."""
    loss, y = problem.target.loss, problem.target.y[live_rows(problem.weights)]
    y = y.ravel() if problem.target.separate else y
    if loss.shape or (breaks := find_breaks(loss, y)) is None or breaks.jump.max() <= 0:
        return False
    return not loss.convex or breaks.jump.min() < 0


def on_columns(problem: Problem) -> Solver:
    """For a sparse X, products cost so little that a ridge soon leaves nothing to factorise for."""
    penalty, shape = problem.penalty, problem.shape
    if (
        problem.sparse
        and shape.size > SPARSE_HESSIAN
        and penalty.is_ridge
        and penalty.strength(L2, shape.p).all()
    ):
        return Newton(hessian="cg")
    return exact_newton(penalty)


def samples_rows(solver: Solver) -> bool:
    return isinstance(solver, SampledNewton) or solver.takes_batches


def dense_for(X: Any, solver: Any, starts: int | None) -> str | None:
    """What a sparse X would not serve as well. A scaling can be coded either way."""
    if starts is not None:
        return "starts"
    textbook = isinstance(solver, Solver) and (samples_rows(solver) or solver.user_units)
    return repr(solver) if textbook and hasattr(X, "columns") else None


def require_unsampled(solver: Solver) -> None:
    if samples_rows(solver):
        raise ValueError(
            f"{solver} samples rows, so it cannot learn a loss's params or take a sparse X; "
            "leave solver out"
        )


def _is_sparse(penalty: Penalty) -> bool:
    return any(np.any(term.strength) for term in [*penalty.of(L1), *penalty.of(GroupL1)])


def is_wide_and_sparse(problem: Problem) -> bool:
    """Whether working sets are worth copying columns for."""
    n, shape, penalty = len(problem.X), problem.shape, problem.penalty
    if shape.width < WIDE_COLUMNS or penalty.has(Tikhonov, Custom) or not _is_sparse(penalty):
        return False
    return (
        problem.sparse
        or n < WIDE_ROWS * shape.width
        or not prefers_dense(n, shape.width, math.prod(shape.outputs), penalty)
    )


def suits_windows(problem: Problem) -> bool:
    """Whether a path can solve neighbouring strengths together."""
    n, shape, penalty = len(problem.X), problem.shape, problem.penalty
    dense = prefers_dense(n, shape.width, math.prod(shape.outputs), penalty)
    return not penalty.has(Tikhonov, Custom) and (dense or _is_sparse(penalty))


def require_able(solver: Any, penalty: Penalty, parameters: int) -> None:
    if not isinstance(solver, Solver):
        hint = "; wrap it as jl.Optax(optimizer)" if hasattr(solver, "update") else ""
        raise TypeError(f"solver must be an instance such as jl.Newton(), not {solver!r}{hint}")
    if solver.always_dense and parameters > MAX_DENSE_PARAMETERS:
        raise ValueError(
            f"a dense Hessian is limited to {MAX_DENSE_PARAMETERS:,} parameters, but there are "
            f'{parameters:,}; use {type(exact_newton(penalty)).__name__}(hessian="cg")'
        )
    if penalty.nonsmooth.terms and not solver.proximal:
        able = "jl.ProximalNewton()", "jl.ProximalGradient()"
        first, second = reversed(able) if isinstance(solver, GradientDescent) else able
        raise ValueError(
            f"{type(solver).__name__} needs a smooth objective, but {penalty.nonsmooth} is not "
            f"smooth; use {first} or {second}"
        )


def for_trace(named: Solver | None, penalty: Penalty, parameters: int, request: Request) -> Solver:
    solver = exact_newton(penalty) if named is None else named
    require_able(solver, penalty, parameters)
    if samples_rows(solver) or solver.finds_kinks:
        raise ValueError(
            f"{type(solver).__name__} cannot run under jax.jit, vmap or grad; leave solver out"
        )
    if request.history:
        raise ValueError("a history has no fixed length, so it cannot be traced; leave it out")
    return solver


def require_one_start(starts: int | None) -> None:
    if starts is not None:
        raise ValueError(
            "starts cannot be used under jax.jit, vmap or grad; use jax.vmap over the start instead"
        )
