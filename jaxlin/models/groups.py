"""Which columns a group penalty ties together."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.naming import Columns, Names, split_names
from jaxlin.core.types import Array


class Grouping(NamedTuple):
    """The groups of a group penalty, as the user gave them."""

    numbers: tuple[int, ...] | None
    """The group of each column, or -1 for none. None makes each column a group."""
    complete: bool = True
    """Whether ``numbers`` has to reach the last column."""
    names: Names | None = None
    """The columns that ``numbers`` is for, if they were given by name."""
    labels: tuple[Any, ...] | None = None
    """What the user calls each group."""

    def on_columns(self, columns: Columns) -> Grouping:
        """The grouping with any names replaced by the columns that they stand for."""
        if self.names is None or self.numbers is None:
            return self
        found = columns.match("groups", self.names, complete=self.complete)
        numbers = np.append(self.numbers, -1)[found]
        if len(empty := np.setdiff1d(self.numbers, numbers)):
            raise ValueError(f"group {empty[0]} of group_l1 is left with no column; drop it")
        return Grouping(tuple(numbers.tolist()), labels=self.labels)

    def groups(self, columns: Columns) -> Columns:
        """The groups, to be matched with factors that are given by name."""
        if self.numbers is None:
            return columns
        if (labels := self.labels) is None:
            return Columns(max(self.numbers) + 1)
        return Columns(len(labels), lambda: [(label,) for label in labels])

    def of_columns(self, p: int) -> Array:
        if self.numbers is None:
            return np.arange(p)
        if self.complete and len(self.numbers) != p:
            raise ValueError(f"group_l1 has {len(self.numbers)} labels for {p} coefficients")
        if len(self.numbers) > p:
            raise ValueError(
                f"group_l1 lists column {len(self.numbers) - 1}, but there are only {p}"
            )
        return np.append(self.numbers, np.full(p - len(self.numbers), -1))


def read_groups(groups: Any) -> Grouping:
    """The grouping from a label for each column, or from lists of columns, perhaps by name."""
    if groups is None:
        return Grouping(None)
    if isinstance(groups, str | set) or not hasattr(groups, "__len__") or not len(groups):
        raise TypeError(
            f"groups must be a label for each column or a list of lists of columns, not {groups!r}"
        )
    names, groups = split_names(groups)
    if np.ndim(next(iter(groups))) > 0:
        return _from_lists(groups)._replace(labels=names and names.keys)
    if any(label is None or label != label for label in groups):
        raise ValueError("groups has a missing label; give each column one")
    labels, numbers = np.unique(np.asarray(groups), return_inverse=True)
    return Grouping(tuple(numbers.tolist()), names=names, labels=tuple(labels.tolist()))


def _from_lists(groups: Any) -> Grouping:
    if any(isinstance(column, str) for group in groups for column in group):
        numbers = tuple(k for k, group in enumerate(groups) for _ in group)
        names = Names(tuple(column for group in groups for column in group))
        return Grouping(numbers, complete=False, names=names)
    members = [np.asarray(group) for group in groups]
    if not all(m.ndim == 1 and m.dtype.kind in "iu" and len(m) and m.min() >= 0 for m in members):
        raise ValueError("each of the groups must list one or more column numbers, from 0")
    columns = np.concatenate(members)
    distinct, counts = np.unique(columns, return_counts=True)
    if counts.max() > 1:
        raise ValueError(
            f"column {distinct[counts.argmax()]} is in group_l1's groups more than once, "
            "and the prox of overlapping groups is not known"
        )
    index = np.full(distinct[-1] + 1, -1)
    index[columns] = np.repeat(np.arange(len(members)), [len(group) for group in members])
    return Grouping(tuple(index.tolist()), complete=False)
