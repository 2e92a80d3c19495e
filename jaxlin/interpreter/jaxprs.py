"""Walking and rewriting a function's operations, and reading simple algebra from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxlin.core.types import Array

# The operations that only call another function.
CALLS = "jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"
# For each operation, the constant that leaves the other input as it is, and where it may stand.
NEUTRAL = {
    "add": (0, (0, 1)),
    "add_any": (0, (0, 1)),
    "sub": (0, (1,)),
    "mul": (1, (0, 1)),
    "div": (1, (1,)),
}
LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "copy", "broadcast_in_dim"),
    *("reshape", "squeeze", "slice", "concatenate", "transpose"),
}


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation of a jaxpr, including those inside calls, branches and loops."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from equations(inner)


def body_of(eqn: Any) -> Any:
    """The jaxpr of the function that one of the ``CALLS`` calls."""
    return eqn.params["jaxpr" if "jaxpr" in eqn.params else "call_jaxpr"]


def rewritten(jaxpr: Any, rewrite: Callable[[Any], Any]) -> Any:
    """A jaxpr with ``rewrite`` applied to all its :func:`equations`, or itself if none changes."""

    def inside(value: Any) -> Any:
        if type(value) is tuple:
            parts = tuple(map(inside, value))
            return value if _are_same(parts, value) else parts
        return rewritten(value, rewrite) if isinstance(value, core.Jaxpr) else value

    def visit(eqn: Any) -> Any:
        params = {name: inside(value) for name, value in eqn.params.items()}
        unchanged = _are_same([*params.values()], [*eqn.params.values()])
        return rewrite(eqn if unchanged else eqn.replace(params=params))

    return mapped(jaxpr, visit)


def mapped(jaxpr: Any, rewrite: Callable[[Any], Any]) -> Any:
    """A jaxpr with ``rewrite`` applied to the equations at its top level alone."""
    eqns = [rewrite(eqn) for eqn in jaxpr.eqns]
    return jaxpr if _are_same(eqns, jaxpr.eqns) else jaxpr.replace(eqns=eqns)


def replaced(eqn: Any, jitted: Callable[..., Any], atoms: Sequence[Any]) -> Any:
    """An equation that gives ``eqn``'s outputs by calling ``jitted`` on ``atoms``."""
    (call,) = jax.make_jaxpr(jitted)(*(atom.aval for atom in atoms)).eqns
    return call.replace(invars=list(atoms), outvars=eqn.outvars)


def is_defined_in(jaxpr: Any, *folders: str) -> bool:
    """Whether the function that was traced lies in one of these folders."""
    return (jaxpr.debug_info.func_filename or "").startswith(folders)


def _are_same(new: Sequence[Any], old: Sequence[Any]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def literal_value(atom: Any) -> Array:
    return np.asarray(atom.val, atom.aval.dtype)


def degrees(jaxpr: Any, inputs: Sequence[float]) -> list[float]:
    """A bound on the degree of each output, given each input's. Infinity if none is shown."""
    known: dict[Any, float] = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> float:
        return 0 if isinstance(atom, core.Literal) else known.get(atom, 0)

    for eqn in jaxpr.eqns:
        given = [read(atom) for atom in eqn.invars]
        if eqn.primitive.name == "jit":
            known.update(zip(eqn.outvars, degrees(eqn.params["jaxpr"], given), strict=True))
        else:
            known.update(dict.fromkeys(eqn.outvars, _degree(eqn, given) if any(given) else 0))
    return [read(atom) for atom in jaxpr.outvars]


def _degree(eqn: Any, given: list[float]) -> float:
    name = eqn.primitive.name
    if name in LINEAR or (name == "select_n" and not given[0]) or (name == "div" and not given[1]):
        return max(given)
    if name == "convert_element_type" and eqn.params["new_dtype"] == eqn.invars[0].aval.dtype:
        return given[0]
    if name in ("mul", "dot_general"):
        return sum(given)
    power = {"square": 2, "integer_pow": eqn.params.get("y")}.get(name)
    if name == "pow" and isinstance(eqn.invars[1], core.Literal):
        power = float(eqn.invars[1].val)
    return power * given[0] if power in (1, 2) else math.inf


def unchanged_input(eqn: Any, constants: Sequence[Array | None]) -> int | None:
    """Which input equals the output, as ``x`` does in ``x * 1``. Autodiff leaves many such.

    ``constants`` has None for each input that varies.
    """
    k = _candidate(eqn, constants)
    if k is None:
        return None
    given, result = eqn.invars[k].aval, eqn.outvars[0].aval
    return k if (given.shape, given.dtype) == (result.shape, result.dtype) else None


def _candidate(eqn: Any, constants: Sequence[Array | None]) -> int | None:
    def holds(k: int, number: int) -> bool:
        constant = constants[k]
        return constant is not None and bool((constant == number).all())

    name = eqn.primitive.name
    if name in ("copy", "stop_gradient", "convert_element_type"):
        return 0
    if name == "select_n":
        return next((1 + case for case in range(len(constants) - 1) if holds(0, case)), None)
    if name == "and":
        return next((k for k in (0, 1) if holds(k, 0)), None)
    if name in NEUTRAL:
        number, places = NEUTRAL[name]
        return next((1 - k for k in places if holds(k, number)), None)
    return None
