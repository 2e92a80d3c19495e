"""Helping pickle with functions that it cannot find by their names."""

import inspect
import pkgutil
import sys
from typing import Any, SupportsIndex


class _Named:
    """A stand-in that is unpickled as the object with this name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._name,)


def reduced(record: Any, protocol: SupportsIndex) -> tuple[Any, ...]:
    """``__reduce_ex__`` for a record that holds users' functions."""
    state = {name: _picklable(value, int(protocol)) for name, value in vars(record).items()}
    return object.__new__, (type(record),), state


def _picklable(value: Any, protocol: int) -> Any:
    module = getattr(value, "__module__", "")
    name = getattr(value, "__qualname__", "").removesuffix(".function")
    holder = getattr(sys.modules.get(module), name, None)
    if holder is not None and getattr(holder, "function", None) is value and value is not None:
        if module != "__main__" or protocol < 4:  # a decorator has given its name away
            return _Named(f"{module}:{name}.function")
        value.__qualname__ = f"{name}.function"  # joblib's workers need the function itself
    elif (
        holder is value
        and module != "__main__"
        and callable(value)
        and not inspect.isfunction(value)
    ):
        return _Named(f"{module}:{name}")  # a jitted function, such as jnp.exp
    return value
