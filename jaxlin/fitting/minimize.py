"""``minimize``: the solvers on any scalar function of a pytree."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlin.autodiff.staging import Staged
from jaxlin.autodiff.users_functions import stage_function
from jaxlin.core.arguments import count
from jaxlin.core.compiled import in_callers_trace
from jaxlin.core.control import is_traced, namespace
from jaxlin.core.devices import beside
from jaxlin.core.status import ConvergenceWarning, Status
from jaxlin.core.types import Array
from jaxlin.fitting.diagnosis import explain
from jaxlin.fitting.implicit import minimiser
from jaxlin.inputs.checks import as_numbers
from jaxlin.inputs.placeholders import placeholder
from jaxlin.models.model import Penalty
from jaxlin.objectives.function import FunctionObjective, PytreeLayout
from jaxlin.objectives.penalty_parts import penalty_parts, staged_penalty
from jaxlin.objectives.shape import Shape
from jaxlin.problems.plan import FACTORISED_FUNCTION, exact_newton, samples_rows
from jaxlin.problems.requirements import for_trace, require_able, require_one_start
from jaxlin.results.fits import Minimum, with_minima
from jaxlin.routes.many_starts import SPREADS
from jaxlin.solvers.base import Solver
from jaxlin.solvers.homotopy import Homotopy
from jaxlin.solvers.solve import Options, Request, Solution, solve, solve_in_trace


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    *,
    args: tuple[Any, ...] = (),
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    starts: int | None = None,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    history: bool = False,
    progress: bool | None = None,
) -> Minimum:
    """Find a local minimum of ``fun(x, *args) + penalty(x)``, in float64.

    Like :func:`fit`, it can be called under ``jax.jit``, ``vmap`` and ``grad``.

    Args:
        fun: a smooth scalar function written with ``jax.numpy``.
        x0: the start: an array, or any pytree of arrays. A plain list of numbers is one array.
        args: further arguments of ``fun``. Changing the numbers in them compiles nothing.
        penalty: applies to every entry of ``x``. Its ``factors``, groups and bounds follow
            ``jax.tree.leaves(x0)``.
        solver: by default, :class:`Newton`, or :class:`ProximalNewton` with a nonsmooth penalty.
        starts: how many to try: ``x0``, then Gaussian moves from it, of about each entry's size
            or 1 if that is more. The best is returned, with the distinct ``minima``.
        seed, tol, max_iter, history, progress: as for :func:`fit`.

    Warns:
        ConvergenceWarning: if the result is not a certified minimum.
    """
    if not callable(fun):
        raise TypeError(f"fun must be a function, not {type(fun).__name__}")
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}; write args=(value,)")
    penalty = Penalty() if penalty is None else penalty
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be one such as jl.l1(0.1), not {penalty!r}")
    solver = exact_newton(penalty) if solver is None else solver
    layout, x = _flatten(x0)
    penalty = penalty.on_columns(layout.columns)
    require_able(solver, penalty, len(x))
    if samples_rows(solver):
        raise ValueError(f"{solver} needs rows of data to sample; leave solver out")
    if solver.finds_kinks or isinstance(solver, Homotopy):
        name = type(solver).__name__
        raise ValueError(f"{name} needs a loss of one row's eta, as in jl.fit; leave solver out")
    request = Request(tol, max_iter, history, progress)

    def snapshots(traced: bool) -> tuple[Staged, Penalty]:
        def flat(x: Any) -> Any:
            return fun(layout.unravel(x), *jax.tree.map(_traceable, args))

        function = stage_function(flat, "fun", len(x), traced)
        return function, staged_penalty(penalty, Shape(len(x)), layout.unravel, traced)

    traced = is_traced((x, args, penalty, solver))
    if not traced:
        staged, terms = snapshots(traced=False)
        traced = is_traced((staged, terms))  # a function has closed over a traced value
    if traced:
        require_one_start(starts)
        limits = request.in_trace(for_trace(solver, penalty, len(x), request))
        return in_callers_trace(_in_trace, *snapshots(traced=True), x, layout, solver, *limits)

    if not jax.sharding.get_abstract_mesh().empty:
        with beside(staged):  # unless it reads sharded arrays, it runs without the caller's mesh
            staged, terms = snapshots(traced=False)
    options, parts = request.options(solver), penalty_parts(terms, Shape(len(x)))
    with jax.enable_x64(True), jax.core.eval_context(), beside(staged):
        # Large constants are handed to JAX once, not at each stretch.
        staged = jax.tree.map(lambda a: jax.device_put(a) if a.size > 2**14 else a, staged)
    extra = 0 if starts is None else count("starts", starts, least=1) - 1
    moves = np.random.default_rng(count("seed", seed)).normal(size=(extra, len(x)))
    moves *= np.resize(SPREADS, (extra, 1)) * np.maximum(abs(x), 1.0)
    with np.errstate(all="ignore"):  # trial steps may overflow, and are then rejected
        objectives = (
            FunctionObjective(*parts, staged, start, layout, len(x) <= FACTORISED_FUNCTION)
            for start in (x, *(x + moves))
        )
        solutions = [_solved(solver, objective, options) for objective in objectives]
    results = [
        Minimum(*each[1:5], solver, each.history, (), 1, layout.unravel(np.array(each.x)))
        for each in solutions
    ]
    result = results[0] if starts is None else with_minima(results, [each.x for each in solutions])
    if not result.converged:
        solution = next(s for s, each in zip(solutions, results, strict=True) if each.x is result.x)
        warnings.warn(explain(solver, solution, options), ConvergenceWarning, stacklevel=2)
    return result


def _solved(solver: Solver, objective: FunctionObjective, options: Options) -> Solution:
    """A norm has no slope at exactly zero, where starts often lie, but has one just beside it."""
    solution = solve(solver, objective, objective.start, options)
    failed_at_start = solution.status is Status.NON_FINITE and not solution.n_iter
    if failed_at_start and np.isfinite(solution.objective):
        return solve(solver, objective, objective.off_cusps(objective.start), options)
    return solution


def _in_trace(
    function: Staged,
    penalty: Penalty,
    x: Array,
    layout: PytreeLayout,
    solver: Solver,
    *limits: Array,
) -> Minimum:
    parts, x = penalty_parts(penalty, Shape(len(x))), jax.lax.stop_gradient(x)
    objective = FunctionObjective(*parts, function, x, layout, len(x) <= FACTORISED_FUNCTION)
    solver = jax.lax.stop_gradient(solver)
    x, ending = solve_in_trace(solver, jax.lax.stop_gradient(objective), x, *limits)
    x = minimiser(objective, x, ending.status == Status.CONVERGED)
    value = objective.total(objective.evaluate(x))
    return Minimum(value, *ending.summary, solver, None, (), 1, layout.unravel(x))


def _traceable(leaf: Any) -> Any:
    """A NumPy array of numbers as a JAX one, which a traced value can index."""
    numeric = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
    return jax.numpy.asarray(leaf) if numeric else leaf


def _flatten(x0: Any) -> tuple[PytreeLayout, np.ndarray]:
    def is_vector(node: Any) -> bool:
        return isinstance(node, list) and all(isinstance(entry, int | float) for entry in node)

    leaves, structure = jax.tree.flatten(x0, is_leaf=is_vector)
    arrays = [as_numbers("x0", leaf) if namespace(leaf) is np else leaf for leaf in leaves]
    if not sum(array.size for array in arrays):
        raise ValueError("x0 holds no numbers, so there is nothing to minimise over")
    x = namespace(*arrays).concatenate([array.ravel() for array in arrays], dtype=float)
    if not np.isfinite(placeholder(x)).all():
        raise ValueError("x0 has NaN or infinity")
    return PytreeLayout(structure, tuple(array.shape for array in arrays)), x
