"""Making the logarithms in a user's function safe from overflow.

``log(1 + exp(eta))``, ``log(sigmoid(eta))`` and ``log(sum(exp(eta)))`` are how textbooks print
these quantities, and each is infinite in floating point long before its true value is large. Where
a logarithm's argument is built from exponentials and positive constants by sums, products and
quotients, the whole argument is evaluated as a logarithm instead. The mathematics is unchanged.
JAX's ``logaddexp``, and so its ``softplus``, is also exchanged for one with quicker derivatives,
and the same walk makes powers safe.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxlin.autodiff.powers import with_safe_powers
from jaxlin.core.special import logaddexp, softplus
from jaxlin.core.types import JaxArray
from jaxlin.interpreter.jaxprs import is_defined_in, mapped, replaced


class _Log(NamedTuple):
    """The logarithm of a value, as a function of the values of some variables."""

    atoms: list[Any]
    evaluate: Callable[[dict[Any, Any]], Any]


def with_safe_logarithms(function: Callable[..., JaxArray]) -> Callable[..., JaxArray]:
    """The same function of arrays, with its logarithms made safe from overflow."""

    def safe(*args: Any) -> Any:
        traced = jax.make_jaxpr(lambda *a: function(*a))(*args)
        return jax.core.eval_jaxpr(_rewritten(traced), traced.consts, *args)[0]

    return safe


def _rewritten(jaxpr: Any) -> Any:
    reader = _Reader({variable: eqn for eqn in jaxpr.eqns for variable in eqn.outvars})

    def rewrite(eqn: Any) -> Any:
        name = eqn.primitive.name
        if name == "custom_jvp_call" and _is_jaxs(eqn.params["call_jaxpr"], "logaddexp"):
            return replaced(eqn, logaddexp, eqn.invars)
        if name == "jit":
            changed = _rewritten(inner := eqn.params["jaxpr"])
            return eqn if changed is inner else eqn.replace(params=eqn.params | {"jaxpr": changed})
        log = reader.log(eqn.invars[0]) if name in ("log", "log1p") else None
        if log is None or not log.atoms:
            return eqn
        atoms, aval = list(dict.fromkeys(log.atoms)), eqn.outvars[0].aval

        def safe_log(*values: Any) -> Any:
            result = log.evaluate(dict(zip(atoms, values, strict=True)))
            result = softplus(result) if name == "log1p" else result
            return jnp.broadcast_to(result, aval.shape).astype(aval.dtype)

        return replaced(eqn, jax.jit(safe_log), atoms)

    return with_safe_powers(mapped(jaxpr, rewrite))


def _is_jaxs(jaxpr: Any, name: str) -> bool:
    return jaxpr.debug_info.func_name == name and is_defined_in(jaxpr, *jax.__path__)


def _log_cosh(x: Any) -> Any:
    near = abs(x) < 20  # beyond this, cosh(x) is exp(abs(x)) / 2 to within rounding
    return jnp.where(near, jnp.log(jnp.cosh(jnp.where(near, x, 0.0))), abs(x) - math.log(2))


_OF_ARGUMENT = {"exp": lambda x: x, "logistic": lambda x: -softplus(-x), "cosh": _log_cosh}
_OF_LOGARITHMS: dict[str, Any] = {"add": logaddexp, "mul": jnp.add, "div": jnp.subtract}


def _combined(operation: Callable[..., Any], *parts: _Log | None) -> _Log | None:
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    atoms = [atom for part in known for atom in part.atoms]
    return _Log(atoms, lambda values: operation(*(part.evaluate(values) for part in known)))


class _Reader:
    """Follows a value back through the equations that made it."""

    def __init__(self, makers: dict[Any, Any]) -> None:
        self._makers = makers

    def log(self, atom: Any) -> _Log | None:
        """How to compute the logarithm of ``atom``, if that is positive by construction."""
        if isinstance(atom, core.Literal):
            constant = float(atom.val) if not jnp.ndim(atom.val) else 0.0
            return _Log([], lambda _: math.log(constant)) if constant > 0 else None
        name, inputs, options = self._origin(atom)
        if name in _OF_ARGUMENT:
            return _combined(_OF_ARGUMENT[name], self._value(inputs[0]))
        if name in _OF_LOGARITHMS:
            return _combined(_OF_LOGARITHMS[name], *map(self.log, inputs))
        if name == "reduce_sum":
            total = functools.partial(jax.nn.logsumexp, axis=options["axes"])
            return _combined(total, self.log(inputs[0]))
        if name == "sub" and _is_same(inputs[0], 1):
            return self._complement(inputs[1])
        return None

    def _complement(self, atom: Any) -> _Log | None:
        """``log(1 - p)`` for ``p = sigmoid(x)`` or ``p = a / (a + b)``."""
        name, inputs, _ = self._origin(atom)
        if name == "logistic":
            return _combined(lambda x: -softplus(x), self._value(inputs[0]))
        if name == "div":
            kind, terms, _ = self._origin(inputs[1])
            for a, b in (terms, terms[::-1]) if kind == "add" else ():
                if a is inputs[0] or (isinstance(a, core.Literal) and _is_same(inputs[0], a.val)):
                    return _combined(jnp.subtract, self.log(b), self.log(inputs[1]))
        return None

    def _origin(self, atom: Any) -> tuple[str, list[Any], dict[str, Any]]:
        eqn = None if isinstance(atom, core.Literal) else self._makers.get(atom)
        if eqn is None:
            return "", [], {}
        if eqn.primitive.name == "jit" and eqn.params["name"] == "sigmoid":
            inner = eqn.params["jaxpr"].eqns
            if [each.primitive.name for each in inner] == ["logistic"] and len(eqn.invars) == 1:
                return "logistic", eqn.invars, {}
        return eqn.primitive.name, eqn.invars, eqn.params

    @staticmethod
    def _value(atom: Any) -> _Log:
        if isinstance(atom, core.Literal):
            return _Log([], lambda _: atom.val)
        return _Log([atom], lambda values: values[atom])


def _is_same(atom: Any, number: Any) -> bool:
    return isinstance(atom, core.Literal) and not jnp.ndim(atom.val) and bool(atom.val == number)
