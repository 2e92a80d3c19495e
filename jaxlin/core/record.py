"""Frozen records that JAX can pass through ``jit``."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field that selects the compiled program instead of being an input to it."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(static,))
class Record:
    """A base class that makes each subclass a frozen dataclass and a pytree.

    ``jax.tree_util.register_dataclass`` is not used, since it would validate tracers too.
    """

    def __init_subclass__(cls) -> None:
        record: Any = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(record)
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]

        def flatten(self: Record) -> tuple[list[Any], tuple[Any, ...]]:
            values = self.__dict__
            return [values[name] for name in leaves], tuple(values[name] for name in fixed)

        def unflatten(settings: tuple[Any, ...], children: Any) -> Record:
            self = object.__new__(cls)  # skips validation, which traced values cannot pass
            self.__dict__.update(zip(fixed + leaves, (*settings, *children), strict=True))
            return self

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **changes)
        return copy

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__dict__.items())
        return f"{type(self).__name__}({fields})"
