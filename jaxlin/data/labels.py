"""Mapping the user's labels to those that a loss takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import Array
from jaxlin.core.record import Record, static
from jaxlin.data.checks import live_rows, require_finite

MAX_CLASSES = 5000
"""More distinct labels than this are taken for identifiers or a continuous target."""


class Coding(Record):
    """The user's labels, and what the loss takes for each of them."""

    labels: tuple[Any, ...] = static()
    kind: np.dtype = static()
    numbers: tuple[float, ...] = static()
    found: Array | None = None
    """For a traced y, the labels as they turn out."""

    @staticmethod
    def of(classes: NDArray[Any], codes: NDArray[Any]) -> "Coding":
        kind = np.dtype(object) if classes.dtype.kind == "T" else classes.dtype
        return Coding(tuple(classes.tolist()), kind, tuple(codes.tolist()))

    @property
    def classes(self) -> NDArray[Any]:
        return np.fromiter(self.labels, self.kind) if self.found is None else self.found

    @property
    def codes(self) -> NDArray[Any]:
        return np.array(self.numbers)


def encode(
    y: NDArray[Any], labels: Sequence[float] | None, weights: NDArray[Any] | None
) -> tuple[NDArray[Any], Coding]:
    """``y`` in the loss's ``labels``, or in 0, 1, ..., K-1 if it names none.

    Only rows of positive weight say which classes exist.
    """
    require_labels(y, weights)
    rows = live_rows(weights)
    classes, index = _distinct(y[rows])
    _require_classes(classes, len(index))
    if labels is None:
        codes: NDArray[Any] = np.arange(len(classes))
    elif len(classes) == len(labels):
        codes = np.array(labels)
    elif set(classes.tolist()) <= set(labels):
        codes = np.array(labels)
        index = np.searchsorted(codes, classes)[index]
        classes = codes.astype(np.result_type(classes, np.int8))
    else:
        remedy = "; jl.softmax takes any number of classes" if len(classes) > len(labels) else ""
        raise ValueError(
            f"y has {len(classes)} distinct labels ({_some(classes)}) "
            f"but the loss takes {len(labels)}{remedy}"
        )
    if isinstance(rows, slice):
        return codes.take(index), Coding.of(classes, codes)
    coded = np.full(len(y), codes[0])
    coded[rows] = codes.take(index)
    return coded, Coding.of(classes, codes)


def require_labels(y: NDArray[Any], weights: NDArray[Any] | None) -> None:
    if y.ndim != 1:
        raise ValueError(
            f"y must hold one label for each row, not shape {y.shape}; "
            "for one-hot rows, pass y.argmax(axis=1)"
        )
    require_finite("y", y, weights)


def _distinct(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """``np.unique`` with its inverse, but without the sort for the usual kinds of label."""
    if y.dtype.kind in "biuf":
        low, high = y.min(), y.max()
        upper = y == high
        if low < high and np.count_nonzero(upper) + np.count_nonzero(y == low) == len(y):
            return np.array([low, high]), upper.view(np.uint8)
        if y.dtype.kind == "i" and low >= 0 and high < MAX_CLASSES:
            present = np.bincount(y) > 0
            return np.flatnonzero(present).astype(y.dtype), (present.cumsum() - 1)[y]
    try:
        classes, index = np.unique(y, return_inverse=True)
        if y.dtype.kind == "c" or any(c is None or c != c for c in classes[: MAX_CLASSES + 1]):
            raise TypeError
    except TypeError:
        raise ValueError(
            "y has missing labels or labels that cannot be sorted; "
            f"it holds {', '.join(sorted({type(label).__name__ for label in y}))}"
        ) from None
    return classes, index


def _require_classes(classes: NDArray[Any], n: int) -> None:
    if len(classes) == 1:
        raise ValueError(f"y has only one class ({_some(classes)}); a classifier needs two")
    if classes.dtype.kind == "f" and (classes % 1).any():
        proportions = classes[0] >= 0 and classes[-1] <= 1
        if proportions or len(classes) > max(2, min(20, n // 5)):
            raise ValueError(
                f"y looks continuous ({_some(classes)}) but the loss is a classifier's; "
                "pass class labels, or use a loss for real targets"
            )
    if len(classes) > MAX_CLASSES or too_many_levels(len(classes), n):
        raise ValueError(
            f"y has {len(classes)} distinct labels in {n} rows ({_some(classes)}); "
            "it looks like identifiers or a continuous target, not classes"
        )


def too_many_levels(levels: int, n: int) -> bool:
    return levels > max(50, n // 2)


def _some(classes: NDArray[Any]) -> str:
    return ", ".join(map(repr, classes[:4].tolist())) + (", ..." if len(classes) > 4 else "")


def declared_order(y: Any) -> list[Any] | None:
    """The levels of an ordered categorical."""
    dtype: Any = getattr(y, "dtype", None)
    ordered = getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"
    return list(dtype.categories) if ordered else None


def encode_in_order(
    y: NDArray[Any], levels: list[Any] | None, weights: Any
) -> tuple[NDArray[Any], Coding]:
    """As 0, 1, ..., K-1, in the order of ``levels`` if there are any."""
    coded, coding = encode(y, None, weights)
    if levels is None:
        return coded, coding
    order = np.argsort([levels.index(label) for label in coding.labels])
    return np.argsort(order)[coded], Coding.of(coding.classes[order], coding.codes)


def common_order(orders: list[list[Any]], labels: list[Any]) -> list[Any] | None:
    """The longest of several declared orders, which has to hold the others and all the labels."""
    if not orders:
        return None
    longest = max(orders, key=len)
    agree = all([label for label in longest if label in order] == order for order in orders)
    if not (agree and set(labels) <= set(longest)):
        raise ValueError(
            f"the parts of y declare different orders, {orders}; give all the same one"
        )
    return longest


class LabelBook:
    """Numbers the labels of data that come in blocks, in the order in which they first appear."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}
        self.orders: list[list[Any]] = []
        """The distinct ones that blocks have declared."""

    def numbered(self, y: NDArray[Any]) -> NDArray[np.float64]:
        if not len(y):
            return np.zeros(0)
        classes, index = _distinct(y)
        own = [self.numbers.setdefault(label, len(self.numbers)) for label in classes.tolist()]
        if len(self.numbers) > MAX_CLASSES:
            _require_classes(np.array(list(self.numbers)), len(self.numbers))
        return np.array(own, float)[index]

    def codes(self, coding: Coding) -> NDArray[Any]:
        """What the loss takes for each number."""
        known = dict(zip(coding.labels, coding.numbers, strict=True))
        return np.array([known[label] for label in self.numbers] or coding.numbers)
