"""Values for each column that users give by name, in a dict or a pandas Series."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SHOWN = 8  # names in a message


class Names(NamedTuple):
    """The keys that came with some values."""

    keys: tuple[Hashable, ...]
    in_order: bool = False
    """Whether the values can also be taken by position, as a Series' can and a dict's cannot."""


def split_names(values: Any) -> tuple[Names | None, Any]:
    """The names, if ``values`` has any, and the values alone."""
    if isinstance(values, Mapping):
        return Names(tuple(values)), list(values.values())
    if hasattr(values, "iloc") and values.ndim == 1:
        return Names(tuple(values.index.tolist()), in_order=True), values.tolist()
    return None, values


class Columns(NamedTuple):
    """What values can be given for: coefficients, or groups of them."""

    size: int
    aliases: Callable[[], Sequence[Sequence[Hashable]]] | None = None
    """Lists the names of each, the most specific first. Without it they have only numbers."""

    def match(self, what: str, names: Names, *, complete: bool = False) -> NDArray[np.intp]:
        """The position of each column's key among ``names``, or -1 if it has none.

        If ``complete``, each has to have one.
        """
        position = {key: k for k, key in enumerate(names.keys)}
        if len(position) < len(names.keys):
            repeated = next(key for k, key in enumerate(names.keys) if position[key] != k)
            raise ValueError(f"{what} names {repeated!r} more than once")
        aliases = (
            [(j, f"x{j}") for j in range(self.size)] if self.aliases is None else self.aliases()
        )
        known = {alias for each in aliases for alias in each}
        if unknown := [key for key in names.keys if key not in known]:
            unnamed = self.aliases is None or names.keys == tuple(range(self.size))
            if names.in_order and unnamed and len(names.keys) == self.size:
                return np.arange(self.size)
            raise ValueError(f"{what} names {unknown[0]!r}, but {self._listed(aliases)}")
        found = [next((position[key] for key in each if key in position), -1) for each in aliases]
        if complete and -1 in found:
            raise ValueError(
                f"{what} has no entry for {aliases[found.index(-1)][0]!r}; give it one"
            )
        return np.array(found, np.intp)

    def arranged(self, what: str, values: Any) -> Any:
        """``values`` in the order of the columns, if they come with a name for each."""
        names, values = split_names(values)
        if names is None:
            return values
        return [values[k] for k in self.match(what, names, complete=True)]

    def _listed(self, aliases: Sequence[Sequence[Hashable]]) -> str:
        if self.aliases is None:
            return f"the {self.size} columns have no names; give their numbers, or fit a data frame"
        more = ", ..." if self.size > SHOWN else ""
        return f"the names are {', '.join(repr(each[0]) for each in aliases[:SHOWN])}{more}"
