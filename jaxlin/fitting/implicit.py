"""Derivatives of a minimiser, from the condition that it meets.

At a minimum, ``x = prox(x - step * gradient)`` for any positive step. Differentiating that gives
one linear system, whose cost does not depend on how the minimum was found.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.scipy.sparse.linalg import cg

from jaxlin.autodiff.by_row import off_zero
from jaxlin.core.control import EPSILON, loosened
from jaxlin.core.devices import full_precision, unbatched
from jaxlin.core.types import Array, Flag
from jaxlin.objectives.base import Objective

DAMPING = 4  # rounding errors, which keep the system solvable for dependent columns
CG_TOLERANCE = 1e-12


@jax.custom_jvp
def minimiser(objective: Objective, x: Array, converged: Flag) -> Array:
    """``x``, which minimises ``objective``, as a function of the numbers in ``objective``.

    If it is not the minimum, its derivatives are NaN.
    """
    return x


def _minimiser_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    (objective, _, converged), x = primals, minimiser(*primals)  # so higher orders follow
    structure: Any
    leaves, structure = jax.tree.flatten(objective)
    moves = dict(enumerate(jax.tree.leaves(tangents[0])))
    moves = {k: move for k, move in moves.items() if not isinstance(move, SymbolicZero)}

    with full_precision():
        step = _step(*jax.lax.stop_gradient((objective, x)))

        def descended(changed: dict[int, Array]) -> Array:
            own = structure.unflatten([changed.get(k, leaf) for k, leaf in enumerate(leaves)])
            return _prox(own, x - step * own.evaluate(x).gradient, step)

        push = jax.jvp(descended, ({k: leaves[k] for k in moves},), (moves,))[1]
        v, root = x - step * objective.evaluate(x).gradient, jnp.sqrt(step)

        def passed(u: Array) -> Array:
            return jax.jvp(lambda v: _prox(objective, v, step), (v,), (root * u,))[1] / root

        solve = _by_factors if objective.dense else _by_products
        move = root * solve(objective, x, root, passed, push / root)
    return x, move * jnp.where(converged, 1.0, np.nan)


minimiser.defjvp(_minimiser_jvp, symbolic_zeros=True)


def _step(objective: Objective, x: Array) -> Array:
    """One that gives the system about a unit diagonal."""
    scale = abs(objective.hessian_diagonal(x))
    scale = jnp.where(scale > 0, scale, scale.max() + (scale.max() == 0))
    return 1 / (scale if objective.nonsmooth is None else objective.nonsmooth.metric(scale))


def _prox(objective: Objective, v: Array, step: Array) -> Array:
    return v if objective.nonsmooth is None else objective.nonsmooth.prox(off_zero(v), step)


def _by_factors(
    objective: Objective, x: Array, root: Array, passed: Callable[[Array], Array], push: Array
) -> Array:
    """Solve ``(I - D + D H) u = push``, where D, which is ``passed``, is the prox's Jacobian."""
    identity = jnp.eye(len(x))
    system = objective.hessian(x) * jnp.outer(root, root)
    if objective.nonsmooth is not None:
        jacobian = jax.vmap(passed, out_axes=1)(identity)
        system = identity - jacobian + jacobian @ system
    damped = jax.lax.stop_gradient(system) + DAMPING * loosened(EPSILON, x) * identity
    inverse = unbatched(jnp.linalg.inv)(damped)

    def refined(inverse: Array, times: Callable[[Array], Array], rhs: Array) -> Array:
        first = inverse @ rhs
        return first + inverse @ (rhs - times(first))  # undoes the damping's bias

    solves = (functools.partial(refined, each) for each in (inverse, inverse.T))
    return jax.lax.custom_linear_solve(lambda u: system @ u, push, *solves)


def _by_products(
    objective: Objective, x: Array, root: Array, passed: Callable[[Array], Array], push: Array
) -> Array:
    """Solve that system by conjugate gradients. With ``u = push + D w``, it is symmetric in w."""

    def curved(u: Array) -> Array:
        return root * objective.hessian_times(x, root * u)

    def times(w: Array) -> Array:
        u = passed(w)
        return passed(w - u + curved(u))

    def solve(times: Callable[[Array], Array], rhs: Array) -> Array:
        return cg(times, rhs, tol=loosened(CG_TOLERANCE, x))[0]

    # Marking the solve as linear and symmetric lets reverse mode pass through it.
    w = jax.lax.custom_linear_solve(times, passed(push - curved(push)), solve, symmetric=True)
    return push + passed(w)
