"""Mapping the user's labels to those that a loss takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.record import Record, static
from jaxlin.core.types import Array
from jaxlin.inputs.checks import as_array, live_rows, per_row, require_finite
from jaxlin.inputs.series import columns_of
from jaxlin.inputs.text import require_one_spelling

MAX_CLASSES = 5000
"""More distinct labels than this are taken for identifiers or a continuous target."""
AS_PROPORTIONS = (
    "to fit proportions, leave labels out of the loss, as in jl.loss(lambda eta, y: "
    "jax.nn.softplus(eta) - y * eta, mean=jax.nn.sigmoid), with the trials as weights"
)


class Coding(Record):
    """The user's labels, and what the loss takes for each of them."""

    labels: tuple[Any, ...] = static()
    kind: np.dtype = static()
    numbers: tuple[float, ...] = static()
    found: Array | None = None
    """For a traced y, the labels as they turn out."""

    @staticmethod
    def of(classes: NDArray[Any], codes: NDArray[Any]) -> Coding:
        kind = np.dtype(object) if classes.dtype.kind == "T" else classes.dtype
        return Coding(tuple(classes.tolist()), kind, tuple(codes.tolist()))

    @property
    def classes(self) -> NDArray[Any]:
        return np.fromiter(self.labels, self.kind) if self.found is None else self.found

    @property
    def codes(self) -> NDArray[Any]:
        return np.array(self.numbers)


class Labels(NamedTuple):
    """A label for each row, and what their container declares about them."""

    values: NDArray[Any]
    categorical: bool = False
    """Whether they are declared to be categories, and are not just text."""
    order: list[Any] | None = None
    """The levels as the container lists them."""
    ranked: bool = False
    """Whether the user seems to have chosen that order, since it is marked or is not sorted."""
    ordered: bool = False
    """Whether it is marked. Grades need that, as the levels may only be in order of appearance."""


def read_labels(name: str, given: Any, n: int) -> Labels:
    """The labels in any container that has one entry, or one row, for each of ``n`` rows."""
    if isinstance(given, Labels):
        return given
    columns = columns_of(name, given)
    if columns is None or len(columns) > 1:
        return Labels(per_row(name, as_array(name, given), n))
    (column,) = columns
    ranked = column.ordered or (column.order is not None and not _is_sorted(column.order))
    values = per_row(name, column.to_numpy(), n)
    return Labels(values, column.categorical, column.order, ranked, column.ordered)


def _is_sorted(levels: list[Any]) -> bool:
    try:
        return levels == sorted(levels)
    except TypeError:
        return False


def encode(
    y: Labels, labels: Sequence[float] | str | None, weights: NDArray[Any] | None
) -> tuple[NDArray[Any], Coding]:
    """``y`` in the loss's ``labels``, or in 0, 1, ..., K-1 if it names none.

    The classes are in their declared order, or else sorted. Only rows of positive weight say
    which classes exist.
    """
    require_labels(y.values, weights)
    rows = live_rows(weights)
    classes, index = distinct("y", y.values[rows])
    _require_classes(classes, len(index))
    if not y.categorical:
        require_one_spelling("y", classes)
    if y.order is not None and (y.ordered if labels == "ordered" else y.ranked):
        position = {level: k for k, level in enumerate(y.order)}
        order = np.argsort([position[label] for label in classes.tolist()])
        classes, index = classes[order], np.argsort(order)[index]
    elif labels == "ordered" and isinstance(classes[0], str | bytes):
        raise ValueError(
            f"the loss needs the classes in order, but y holds words ({_some(classes)}) and "
            "declares none; pass pd.Categorical(y, [lowest, ..., highest], ordered=True), a polars "
            "Enum, or numbers"
        )
    if labels is None or isinstance(labels, str):
        codes: NDArray[Any] = np.arange(len(classes))
    elif len(classes) == len(labels):
        codes = np.array(labels)
    elif set(classes.tolist()) <= set(labels):
        codes = np.array(labels)
        index = np.searchsorted(codes, classes)[index]
        classes = codes.astype(np.result_type(classes, np.int8))
    else:
        remedy = "; jl.softmax takes any number of classes" if len(classes) > len(labels) else ""
        if remedy and classes.dtype.kind in "iuf" and classes[0] == 0:
            remedy += f". If y counts successes, it is no class: {AS_PROPORTIONS}"
        raise ValueError(
            f"y has {len(classes)} distinct labels ({_some(classes)}) "
            f"but the loss takes {len(labels)}{remedy}"
        )
    if isinstance(rows, slice):
        return codes.take(index), Coding.of(classes, codes)
    coded = np.full(len(y.values), codes[0])
    coded[rows] = codes.take(index)
    return coded, Coding.of(classes, codes)


def require_labels(y: NDArray[Any], weights: NDArray[Any] | None) -> None:
    if y.ndim != 1:
        raise ValueError(
            f"y must hold one label for each row, not shape {y.shape}. {_about_columns(y)}"
        )
    require_finite("y", y, weights)


def _about_columns(y: NDArray[Any]) -> str:
    """What to do with a classifier's y of several columns, which depends on what they hold."""
    if y.dtype.kind not in "biuf" or not (y >= 0).all():
        return "Fit each column by itself"
    binary, totals = ((y == 0) | (y == 1)).all(), y.sum(axis=1)
    if binary and (totals == 1).all():
        return "Its rows are one-hot, so pass y.argmax(axis=1)"
    if binary and (totals <= 1).all():
        return "For dummy columns, add one for the rows that have no 1, and pass y.argmax(axis=1)"
    counts = (
        "To fit each class's count or probability, as in (successes, failures), repeat each row of "
        "X once for each class, with that class as y and the count or probability as its weight"
    )
    if y.shape[1:] == (2,) and (y[:, 0] <= y[:, 1]).all():
        counts += ". If the second column is the trials, subtract the successes from it first"
    return f"If each column is a label of its own, fit it by itself. {counts}" if binary else counts


def distinct(name: str, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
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
        if y.dtype.kind == "c" or (classes != classes).any() or classes[0] is None:
            raise TypeError
    except TypeError:
        raise ValueError(
            f"{name} has missing labels or labels that cannot be sorted; give each row one. "
            f"It holds {', '.join(sorted({type(label).__name__ for label in y}))}"
        ) from None
    return classes, index


def numbered(name: str, labels: Any, n: int, live: Any) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The distinct labels of folds, groups or clusters, and each live row's place among them."""
    given = read_labels(name, labels, n)
    if given.values.ndim != 1:
        raise ValueError(f"{name} must hold one label for each row, not shape {given.values.shape}")
    if not len(live):
        return given.values[:0], np.zeros(0, np.intp)
    levels, numbers = distinct(name, given.values[live])
    if not given.categorical and levels.dtype.kind in "OUT":
        require_one_spelling(name, levels)
    return levels, numbers.astype(np.intp)


def _require_classes(classes: NDArray[Any], n: int) -> None:
    if len(classes) == 1:
        raise ValueError(f"y has only one class ({_some(classes)}); a classifier needs two")
    if classes.dtype.kind == "f" and (classes % 1).any():
        if classes[0] >= 0 and classes[-1] <= 1:
            raise ValueError(
                f"y looks continuous ({_some(classes)}) but the loss is a classifier's; "
                + AS_PROPORTIONS
            )
        if len(classes) > max(2, min(20, n // 5)):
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


def common_order(orders: list[list[Any]], labels: list[Any]) -> list[Any]:
    """The longest of several declared orders, which has to hold the others and all the labels."""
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
        """The distinct ones that blocks have listed."""
        self.categorical, self.ranked, self.ordered = True, False, False
        """Whether all blocks have been categorical, and whether any has been ranked or ordered."""

    def numbered(self, y: Labels) -> NDArray[np.float64]:
        if not len(y.values):
            return np.zeros(0)
        self.categorical, self.ranked = self.categorical and y.categorical, self.ranked or y.ranked
        self.ordered |= bool(y.ordered)
        if y.order is not None and y.order not in self.orders:
            self.orders.append(y.order)
        classes, index = distinct("y", y.values)
        own = [self.numbers.setdefault(label, len(self.numbers)) for label in classes.tolist()]
        if len(self.numbers) > MAX_CLASSES:
            _require_classes(np.array(list(self.numbers)), len(self.numbers))
        return np.array(own, float)[index]

    def summary(self) -> dict[str, Any]:
        """What :func:`pooled_labels` needs, as plain values that can pass between hosts."""
        orders = self.orders if self.ranked else []
        marks = {"categorical": self.categorical, "ordered": self.ordered}
        return {"labels": list(self.numbers), "orders": orders, **marks}

    def codes(self, coding: Coding) -> NDArray[Any]:
        """What the loss takes for each number."""
        known = dict(zip(coding.labels, coding.numbers, strict=True))
        return np.array([known[label] for label in self.numbers] or coding.numbers)


def pooled_labels(summaries: list[dict[str, Any]], n: int) -> Labels:
    """A few rows that hold every label of several books, whose data have ``n`` rows in all."""
    labels = list(dict.fromkeys(label for each in summaries for label in each["labels"]))
    mixed = len({isinstance(label, str) for label in labels}) > 1
    values = np.resize(np.array(labels, object if mixed else None), min(n, 5 * len(labels) + 100))
    orders = [order for each in summaries for order in each["orders"]]
    categorical = all(each["categorical"] for each in summaries)
    order = common_order(orders, labels) if orders else None
    ordered = any(each["ordered"] for each in summaries)
    return Labels(values, categorical, order, bool(orders), ordered)
