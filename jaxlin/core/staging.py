"""Snapshots of users' functions.

``jit`` knows a function by its identity, so it misses a changed global and recompiles for each new
lambda. A snapshot is traced afresh and known by what it computes. The numbers and arrays that it
read become its inputs, so changing them compiles nothing.
"""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxlin.core.control import Array
from jaxlin.core.record import Record, static


class Program:
    """A jaxpr that equals any other with the same operations."""

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self.jaxpr = jaxpr
        self._key = _describe(jaxpr)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key


class Staged(Record):
    """A function of arrays, as it was when :func:`stage` saw it."""

    constants: list[Array]
    program: Program = static()
    results: Any = static()

    def __call__(self, *args: Any) -> Any:
        inputs = jax.tree.leaves(args)
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *inputs)
        return self.results.unflatten(outputs)


def stage(function: Callable[..., Any], *examples: Any, traced: bool = False) -> Staged:
    """Trace ``function`` for arguments with the shapes and types of ``examples``.

    A ``custom_jvp`` rule is not part of a function's own trace, so stage the function together
    with its gradient. It is staged in float64, or if ``traced`` in the caller's precision.
    """
    with contextlib.nullcontext() if traced else jax.enable_x64(True):
        # The wrapper is new at each call, so JAX cannot answer from its own cache.
        closed, shapes = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*examples)
    jaxpr = closed.jaxpr
    names, constants = list(jaxpr.constvars), list(closed.consts)

    def lift(atom: Any) -> Any:
        if not isinstance(atom, core.Literal) or _literal(atom).dtype.kind != "f":
            return atom
        names.append(core.Var(atom.aval))
        constants.append(_literal(atom))
        return names[-1]

    equations = [
        # XLA turns a fixed power such as 2.0 into products, which are many times faster.
        eqn if eqn.primitive.name == "pow" else eqn.replace(invars=[*map(lift, eqn.invars)])
        for eqn in jaxpr.eqns
    ]
    program = Program(jaxpr.replace(constvars=names, eqns=equations))
    return Staged(constants, program, jax.tree.structure(shapes))


def stand_in(tree: Any) -> Any:
    """With arbitrary values for those that are traced, to probe what does not depend on them."""
    rng = np.random.default_rng(0)

    def concrete(leaf: Any) -> Any:
        if not isinstance(leaf, jax.core.Tracer):
            return leaf
        return rng.uniform(0.2, 0.8, leaf.shape).astype(leaf.dtype)

    return jax.tree.map(concrete, tree)


def _literal(atom: Any) -> Array:
    return np.asarray(atom.val, atom.aval.dtype)


def _describe(value: Any) -> Hashable:
    """A key that holds everything a jaxpr, or one of its parameters, computes with."""
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        constants = _describe([np.asarray(each) for each in getattr(value, "consts", ())])
        return constants, _describe_equations(getattr(value, "jaxpr", value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return tuple(map(_describe, value))
    return value if isinstance(value, Hashable) else id(value)


def _describe_equations(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return _describe(_literal(atom))
        return numbers.setdefault(atom, len(numbers)), atom.aval

    def parameters(eqn: Any) -> Hashable:
        if eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            # Its rule is a new object at each trace; the staged gradient shows what it does.
            return eqn.params.get("name"), _describe(eqn.params["call_jaxpr"])
        return tuple((key, _describe(value)) for key, value in eqn.params.items())

    inputs = tuple(map(name, [*jaxpr.constvars, *jaxpr.invars]))
    body = tuple(
        (eqn.primitive, parameters(eqn), *map(name, [*eqn.invars, *eqn.outvars]))
        for eqn in jaxpr.eqns
    )
    return inputs, body, tuple(map(name, jaxpr.outvars))
