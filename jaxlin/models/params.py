"""Learned parameters of a loss, and the unconstrained numbers that stand for them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlin.core.control import namespace
from jaxlin.core.types import Array


class Param(NamedTuple):
    """A starting value, and the constraint that the parameter keeps to."""

    start: tuple[float, ...]
    shape: tuple[int, ...]
    kind: str

    def free(self, value: Any) -> Array:
        xp = namespace(value)
        value = xp.ravel(value)
        if self.kind == "increasing":
            return xp.append(value[:1], xp.log(xp.diff(value)))
        return xp.log(value) if self.kind == "positive" else value

    def value(self, free: Array) -> Array:
        xp = namespace(free)
        if self.kind == "increasing":
            return xp.concatenate([free[:1], xp.exp(free[1:])]) @ np.tri(len(free)).T
        return (xp.exp(free) if self.kind == "positive" else free).reshape(self.shape)


def _param(start: Any, kind: str) -> Param:
    array = np.asarray(start)
    if array.dtype.kind not in "iuf" or not array.size or not np.isfinite(array).all():
        raise ValueError(f"a parameter must start at a finite number or array, not {start!r}")
    return Param(tuple(array.astype(float).ravel().tolist()), array.shape, kind)


def positive(start: ArrayLike = 1.0) -> Param:
    """Declare a parameter that stays above zero, and is learned as its logarithm."""
    param = _param(start, "positive")
    if min(param.start) <= 0:
        raise ValueError(f"a positive parameter must start above 0, not at {start!r}")
    return param


def increasing(start: ArrayLike) -> Param:
    """Declare a vector of parameters that stays in order, and is learned by its log gaps."""
    param = _param(start, "increasing")
    if len(param.shape) != 1 or (np.diff(param.start) <= 0).any():
        raise ValueError(f"an increasing parameter must start as a rising vector, not {start!r}")
    return param


class Params(NamedTuple):
    """Named parameters, as one flat vector of moves from their starts."""

    items: tuple[tuple[str, Param], ...]

    @staticmethod
    def of(declared: Any) -> Params:
        if not isinstance(declared, Mapping) or not declared:
            raise TypeError(
                f'params must map names to starts, as in {{"log_scale": 0.0}}, not {declared!r}'
            )
        items = ((k, v if isinstance(v, Param) else _param(v, "free")) for k, v in declared.items())
        return Params(tuple(items))

    @property
    def size(self) -> int:
        return sum(len(param.start) for _, param in self.items)

    def values(self, moves: Array) -> dict[str, Array]:
        values, first = {}, 0
        for name, param in self.items:
            stop = first + math.prod(param.shape)
            values[name], first = param.value(param.free(param.start) + moves[first:stop]), stop
        return values

    def moves(self, values: Mapping[str, Any]) -> Array:
        """The inverse of :meth:`values`. A parameter that is missing stays at its start."""
        parts = []
        for name, param in self.items:
            value = values.get(name, param.start)
            if np.size(value) != len(param.start):
                raise ValueError(
                    f"init has {np.size(value)} values of {name}, not {len(param.start)}"
                )
            parts.append(param.free(value) - param.free(param.start))
        return namespace(*parts).concatenate(parts)
