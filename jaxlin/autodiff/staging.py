"""Snapshots of users' functions.

``jit`` knows a function by its identity, so it misses a changed global and recompiles for each new
lambda. A snapshot is traced afresh and known by what it computes. The numbers and arrays that it
read become its inputs, so changing them compiles nothing.
"""

import contextlib
import itertools
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxlin.core.control import is_traced
from jaxlin.core.devices import full_precision
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array
from jaxlin.interpreter.jaxprs import equations, is_defined_in, literal_value, replaced, rewritten

# The functions in these folders read nothing that a user can change.
LIBRARIES = (*jax.__path__, str(Path(__file__).parents[1]))

_snapshot = jax.make_user_context()  # JAX's caches of traces tell its values apart
_snapshots = itertools.count()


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

    def trace() -> Any:
        # The wrapper is new at each call, so JAX cannot answer from its own cache.
        return jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*examples)

    # The precision of a product is fixed when it is traced, not when it runs.
    with contextlib.nullcontext() if traced else jax.enable_x64(True), full_precision():
        whole, shapes = trace()
        if any(map(_may_be_stale, equations(whole))):
            with _snapshot(next(_snapshots)):
                whole, shapes = trace()
        jaxpr = rewritten(whole, _without_reverse_rule)
    names, constants = list(jaxpr.constvars), list(whole.consts)

    def lift(atom: Any) -> Any:
        if not isinstance(atom, core.Literal) or literal_value(atom).dtype.kind != "f":
            return atom
        names.append(core.Var(atom.aval))
        constants.append(literal_value(atom))
        return names[-1]

    lifted = [
        # XLA turns a fixed power such as 2.0 into products, which are many times faster.
        eqn if eqn.primitive.name == "pow" else eqn.replace(invars=[*map(lift, eqn.invars)])
        for eqn in jaxpr.eqns
    ]
    program = Program(jaxpr.replace(constvars=names, eqns=lifted))
    return Staged(constants, program, jax.tree.structure(shapes))


def _may_be_stale(eqn: Any) -> bool:
    """``jit``, ``checkpoint``, ``cond`` and loops keep their first trace of an inner function.

    Refreshing those also retraces all of ``jax.numpy``, so it is done only where it can matter.
    """
    inner = list(core.jaxprs_in_params(eqn.params))
    if eqn.primitive.name in ("jit", "custom_jvp_call"):
        return not all(is_defined_in(each, *LIBRARIES) for each in inner)
    return bool(inner)


def _without_reverse_rule(eqn: Any) -> Any:
    """A ``custom_vjp`` call as the plain function, which forward mode can pass for the curvature.

    The rule has already given the gradient, which alone decides the answer.
    """
    if eqn.primitive.name != "custom_vjp_call":
        return eqn
    return replaced(eqn, jax.jit(core.jaxpr_as_fun(eqn.params["call_jaxpr"])), eqn.invars)


def stand_in(tree: Any) -> Any:
    """A pytree with arbitrary numbers for its tracers, to probe what does not depend on them."""
    if not is_traced(tree):
        return tree
    rng = np.random.default_rng(0)

    def concrete(leaf: Any) -> Any:
        if not isinstance(leaf, jax.core.Tracer):
            return leaf
        return rng.uniform(0.2, 0.8, leaf.shape).astype(leaf.dtype)

    return jax.tree.map(concrete, tree)


def _describe(value: Any) -> Hashable:
    """A key that holds everything a jaxpr, or one of its parameters, computes with."""
    if isinstance(value, core.Jaxpr):
        return _describe(list(map(np.asarray, value.consts))), _describe_equations(value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return tuple(map(_describe, value))
    return value if isinstance(value, Hashable) else id(value)


def _describe_equations(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return _describe(literal_value(atom))
        return numbers.setdefault(atom, len(numbers)), atom.aval

    def parameters(eqn: Any) -> Hashable:
        if eqn.primitive.name == "custom_jvp_call":
            # Its rule is a new object at each trace; the staged gradient shows what it does.
            return eqn.params.get("name"), _describe(eqn.params["call_jaxpr"])
        return tuple((key, _describe(value)) for key, value in eqn.params.items())

    inputs = tuple(map(name, [*jaxpr.constvars, *jaxpr.invars]))
    body = tuple(
        (eqn.primitive, parameters(eqn), *map(name, [*eqn.invars, *eqn.outvars]))
        for eqn in jaxpr.eqns
    )
    return inputs, body, tuple(map(name, jaxpr.outvars))
