"""Where a loss changes formula, and what its residuals are, read from its operations."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.types import Array
from jaxlin.interpreter.jaxprs import CALLS, body_of, literal_value

SMOOTH = {"logaddexp", "softplus", "log_sigmoid", "log_ndtr", "ndtr"}
SMOOTH |= {"safe_log", "safe_power", "safe_root"}
"""JAX's functions, and ours, that switch formulas only to avoid overflow or NaN."""
MAX_COMPARED = 12  # entries of an array whose largest is taken


def switches(loss: RowLoss, eta: Array, y: Array) -> Array:
    """A vector with an entry that crosses zero at each switch that eta can move."""
    return _collected(_switched_by, loss, eta, y)


def residuals(loss: RowLoss, eta: Array, y: Array) -> Array:
    """A vector of the sums and differences that eta moves, in their order."""
    return _collected(_summed_by, loss, eta, y)


def _collected(
    pick: Callable[[str, list[Array]], Iterator[Array]], loss: RowLoss, eta: Array, y: Array
) -> Array:
    found: list[Array] = []

    def collect(name: str, given: list[Array]) -> None:
        found.extend(pick(name, given))

    args = eta, y, *jax.tree.leaves(loss)
    _run(loss.operations(eta, y), args, [True] + [False] * (len(args) - 1), [True], collect)
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(each) for each in found)])


def _run(
    jaxpr: Any,
    args: Sequence[Array],
    moving: Sequence[bool],
    wanted: Sequence[bool],
    collect: Callable[[str, list[Array]], None],
) -> list[Array]:
    """Evaluate the outputs ``wanted``, and ``collect`` each operation on values that move."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *args], strict=True))
    moves = {variable for variable, flag in zip(jaxpr.invars, moving, strict=True) if flag}
    needed = {*_variables([v for v, flag in zip(jaxpr.outvars, wanted, strict=False) if flag])}
    equations = []
    for eqn in reversed(jaxpr.eqns):
        if needed.intersection(eqn.outvars):
            needed.update(_variables(eqn.invars))
            equations.append(eqn)

    def read(atom: Any) -> Any:
        return literal_value(atom) if isinstance(atom, core.Literal) else values.get(atom)

    for eqn in reversed(equations):
        given = [read(atom) for atom in eqn.invars]
        flags = [not isinstance(atom, core.Literal) and atom in moves for atom in eqn.invars]
        if any(flags) and (inner := _inner(eqn)) is not None:
            outputs = [variable in needed for variable in eqn.outvars]
            results = _run(inner, given, flags, outputs, collect)
        else:
            inputs = _variables(eqn.invars)
            single = jaxpr.replace(constvars=[], invars=inputs, eqns=[eqn], outvars=eqn.outvars)
            results = jax.core.eval_jaxpr(single, [], *map(values.get, inputs))
            if any(flags) and jnp.issubdtype(jnp.result_type(given[0]), jnp.floating):
                collect(eqn.primitive.name, given)
        values.update(zip(eqn.outvars, results, strict=True))
        if any(flags) and eqn.primitive.name != "stop_gradient":
            moves.update(eqn.outvars)
    return [read(atom) for atom in jaxpr.outvars]


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, core.Literal)))


def _inner(eqn: Any) -> Any:
    if eqn.primitive.name not in CALLS or eqn.params.get("name") in SMOOTH:
        return None
    return None if body_of(eqn).debug_info.func_name in SMOOTH else body_of(eqn)


def _summed_by(name: str, given: list[Array]) -> Iterator[Array]:
    if name in ("add", "sub"):
        yield given[0] + given[1] if name == "add" else given[0] - given[1]


def _switched_by(name: str, given: list[Array]) -> Iterator[Array]:
    if name in ("abs", "sign"):
        yield given[0]
    elif name in ("max", "min", "lt", "le", "gt", "ge"):
        yield given[0] - given[1]
    elif name == "clamp":
        yield from (given[1] - given[0], given[1] - given[2])
    elif name in ("reduce_max", "reduce_min") and given[0].size <= MAX_COMPARED:
        first, second = np.triu_indices(given[0].size, 1)
        yield given[0].ravel()[first] - given[0].ravel()[second]
