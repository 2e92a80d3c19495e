"""Which columns a group penalty ties together."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.control import Array


class Grouping(NamedTuple):
    numbers: tuple[int, ...] | None
    """The group of each column, or -1 for none. None makes each column a group."""
    complete: bool = True
    """Whether ``numbers`` has to reach the last column."""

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
    """From a label for each column, or from lists of column numbers."""
    if groups is None:
        return Grouping(None)
    if isinstance(groups, str | dict | set) or not hasattr(groups, "__len__") or not len(groups):
        raise TypeError(
            f"groups must be a label for each column or a list of lists of columns, not {groups!r}"
        )
    if np.ndim(next(iter(groups))) == 0:
        if any(label is None or label != label for label in groups):
            raise ValueError("groups has a missing label; give each column one")
        return Grouping(tuple(np.unique(np.asarray(groups), return_inverse=True)[1].tolist()))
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
