"""Reading from a function's operations whether it is a polynomial, and of what degree."""

import math
from collections.abc import Sequence
from typing import Any

from jax.extend import core

LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "copy", "copy_p", "broadcast_in_dim"),
    *("reshape", "squeeze", "slice", "concatenate", "transpose"),
}


def degrees(jaxpr: Any, inputs: Sequence[float]) -> list[float]:
    """A bound on the degree of each output, given each input's. Infinity if none is shown."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    known: dict[Any, float] = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> float:
        return 0 if isinstance(atom, core.Literal) else known.get(atom, 0)

    for eqn in jaxpr.eqns:
        given = [read(atom) for atom in eqn.invars]
        if eqn.primitive.name in ("jit", "pjit"):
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
