"""Refusing, with the reason, a solver that cannot do what is asked of it."""

from typing import Any

from jaxlin.models.model import Penalty
from jaxlin.models.terms import Custom, GroupL1
from jaxlin.problems.plan import MAX_FACTORISED_BY_NAME, exact_newton, samples_rows
from jaxlin.problems.problem import Problem
from jaxlin.solvers.base import Solver
from jaxlin.solvers.gradient import GradientDescent
from jaxlin.solvers.homotopy import Homotopy
from jaxlin.solvers.solve import Request


def dense_for(X: Any, solver: Any) -> str | None:
    """A solver for which a frame's categories have to be coded densely."""
    takes_batches = isinstance(solver, Solver) and solver.takes_batches
    return repr(solver) if takes_batches and hasattr(X, "columns") else None


def require_able(solver: Any, penalty: Penalty, parameters: int) -> None:
    if not isinstance(solver, Solver):
        hint = "; wrap it as jl.Optax(optimizer)" if hasattr(solver, "update") else ""
        raise TypeError(f"solver must be an instance such as jl.Newton(), not {solver!r}{hint}")
    if solver.always_dense and parameters > MAX_FACTORISED_BY_NAME:
        raise ValueError(
            f"a dense Hessian is limited to {MAX_FACTORISED_BY_NAME:,} parameters, but there are "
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
    if samples_rows(solver) or solver.finds_kinks or isinstance(solver, Homotopy):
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


def require_suited(problem: Problem, solver: Solver) -> None:
    """Refuse a problem that the solver which a plan has settled on cannot take."""
    kinked = problem.penalty.nonsmooth
    if solver.finds_kinks and kinked.has(GroupL1, Custom):
        raise ValueError(
            f"a loss with kinks cannot be minimised exactly with {kinked}; use l1, bounds or a "
            "smooth penalty, or round off the loss's kinks"
        )
    if solver.takes_batches and problem.sparse:
        raise ValueError(
            f"{solver} samples rows inside a compiled loop, which cannot take a sparse X; leave "
            "batch_size out"
        )
