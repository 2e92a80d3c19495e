"""Data frames: their names, the dummy coding of their categories, and both again at prediction."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.naming import Columns
from jaxlin.inputs import storage
from jaxlin.inputs.checks import all_finite, as_matrix, as_weights, require_finite
from jaxlin.inputs.labels import too_many_levels
from jaxlin.inputs.series import Series, as_frame, is_all_float, is_native_frame
from jaxlin.inputs.sparse import Sparse, stored
from jaxlin.inputs.text import require_not_numbers, require_one_spelling

MAX_CODED_ENTRIES = 500_000_000  # 4 GB of dummy columns


class Levels(NamedTuple):
    """What one column of a frame was found to hold."""

    name: Any
    seen: list[Any] | None = None
    """None for numbers."""
    declared: list[Any] | None = None
    """The order of the levels, if the column has one."""
    categorical: bool = False
    """Whether it is declared to hold categories, and is not just text."""


class Column(NamedTuple):
    """One column of a frame, and how it is coded."""

    name: Any
    levels: tuple[Any, ...] | None = None
    """For a category, the levels seen in training."""
    skipped: int = 1
    """How many levels, from the first, have no dummy column."""

    @property
    def features(self) -> list[str]:
        if self.levels is None:
            return [str(self.name)]
        return [f"{self.name}[{level}]" for level in self.levels[self.skipped :]]


Schema = tuple[Column, ...] | None
"""None for data that were not a frame."""


def feature_names(schema: Schema) -> list[str] | None:
    return None if schema is None else [name for column in schema for name in column.features]


def column_keys(schema: Schema, p: int) -> Columns:
    """What each of ``p`` coefficients may be called: its own name, then its frame column's."""
    if schema is None:
        return Columns(p)
    return Columns(p, lambda: [(name, each.name) for each in schema for name in each.features])


def as_table(X: Any) -> Any:
    """A narwhals frame if X is a data frame, otherwise a checked matrix."""
    return as_frame("X", X) if is_native_frame(X) else as_matrix(X)


def read_training(
    X: Any, weights: Any, intercept: bool, dense_for: str | None = None
) -> tuple[Any, Schema, Any]:
    """The numeric matrix for training data, how to build it again, and the checked weights.

    It may be a :class:`Sparse`, unless ``dense_for`` names something that cannot take one.
    """
    table = as_table(X)
    if not len(table):
        raise ValueError("X has no rows, so there is nothing to fit")
    weights, schema = as_weights(weights, len(table)), None
    if is_frame(table):
        schema = schema_of(frame_levels(table, weights), len(table), intercept)
    table = numeric(table, schema, weights, dense_for)
    if not (table.shape[1] or intercept):
        raise ValueError("X has no columns, so there is nothing to fit")
    return table, schema, weights


def is_frame(table: Any) -> bool:
    return not isinstance(table, np.ndarray | Sparse)


def frame_levels(table: Any, weights: Any) -> list[Levels]:
    """What each column holds. Only rows of positive weight say which levels exist."""
    if is_all_float(table):
        return list(map(Levels, table.columns))
    return [_levels(name, _series(table, name), weights) for name in table.columns]


def merged_levels(parts: list[Any]) -> tuple[int, list[Levels]]:
    """The rows and levels of several frames together, from the count and levels of each."""
    merged = {name: Levels(name, None, *declared) for name, _, *declared in parts[0][1]}
    for name, seen, declared, categorical in (each for _, columns in parts for each in columns):
        if name in merged and seen is not None:
            old = merged[name]
            order = declared if declared == old.declared else None
            levels = list({*(old.seen or ()), *seen})
            merged[name] = Levels(name, levels, order, categorical and old.categorical)
    return sum(n for n, _ in parts), list(merged.values())


def schema_of(columns: list[Levels], n: int, intercept: bool) -> tuple[Column, ...]:
    """How to code the columns. Each category is coded against its first level.

    Without an intercept, the first category keeps all its levels.
    """
    schema, anchored = [], intercept
    for name, seen, declared, categorical in columns:
        if seen is not None and not categorical:
            require_not_numbers(f"column {name!r}", seen)
            require_one_spelling(f"column {name!r}", seen)
        if seen is not None and too_many_levels(len(seen), n):
            raise ValueError(
                f"column {name!r} has {len(seen):,} distinct values in {n:,} rows, so it looks "
                "like identifiers or numbers as text, not a category; drop or convert it"
            )
        levels = (
            None
            if seen is None
            else tuple(sorted(seen))
            if declared is None
            else tuple(filter(set(seen).__contains__, declared))
        )
        schema.append(Column(name, levels, int(anchored)))
        anchored |= levels is not None
    return tuple(schema)


def numeric(table: Any, schema: Schema, weights: Any = None, dense_for: str | None = None) -> Any:
    """The matrix for a result of :func:`as_table`. Frames are matched by name."""
    if is_frame(table):
        schema = tuple(map(Column, table.columns)) if schema is None else schema
        present = set(table.columns)
        if missing := [column.name for column in schema if column.name not in present]:
            raise ValueError(f"X lacks columns that the fit has: {', '.join(map(repr, missing))}")
        table = _coded(table, schema, weights, dense_for)
    elif schema is not None:
        _require_dummies(table, schema)
    if not isinstance(table, Sparse):
        return table
    if dense_for is not None:
        raise TypeError(f"{dense_for} cannot take a large sparse X; pass X.toarray() if it fits")
    if all_finite(table):
        return table
    require_finite("X", table, weights, feature_names(schema))
    return table.holding(np.nan_to_num(table.csr.data, posinf=0, neginf=0))  # in rows of no weight


def _require_dummies(X: Any, schema: tuple[Column, ...]) -> None:
    """An array stands for a frame only if it is coded as that was."""
    owners = [column for column in schema for _ in column.features]
    dummies = [j for j, column in enumerate(owners) if column.levels is not None]
    if not dummies:
        return
    remedy = "pass a data frame, or an array with a column for each of fit.feature_names"
    if X.shape[1] != len(owners):
        raise ValueError(f"X has {X.shape[1]} columns but the fit has {len(owners)}; {remedy}")
    if isinstance(X, Sparse):
        coded = X.csr.indices[(X.csr.data != 0) & (X.csr.data != 1)]
        wrong = np.intersect1d(dummies, coded).tolist()
    else:
        wrong = [j for j in dummies if ((X[:, j] != 0) & (X[:, j] != 1)).any()]
    if wrong:
        raise ValueError(
            f"column {wrong[0]} of X stands for a level of {owners[wrong[0]].name!r}, but holds "
            f"other values than 0 and 1; {remedy}"
        )


def _series(table: Any, name: Any) -> Series:
    return Series.of(table.get_column(name).to_native())


def _levels(name: Any, series: Series, weights: Any) -> Levels:
    if not (series.categorical or series.holds_text):
        return Levels(name)
    values = series.values if weights is None else series.values[np.flatnonzero(weights)]
    seen = values.drop_nulls().unique().to_list()
    words = [level for level in seen if isinstance(level, str)]
    if len(words) < len(seen) and not series.categorical:
        raise TypeError(
            f"column {name!r} mixes text, such as {min(words, default='')!r}, with other values; "
            "give it one type"
        )
    return Levels(name, seen, series.order, series.categorical)


def _coded(table: Any, schema: tuple[Column, ...], weights: Any, dense_for: str | None) -> Any:
    names = feature_names(schema) or []
    if dense_for is None and _suits_sparse_coding(table, schema, len(names)):
        X = _coded_sparsely(table, schema, weights)
        if isinstance(X, Sparse):
            return X
    X = None
    if table.columns == [c.name if c.levels is None else None for c in schema] and is_all_float(
        table
    ):
        X = np.asarray(table.to_native())  # often a view of the frame's own memory
    if X is None or X.dtype.kind != "f":
        if len(table) * (len(names) - len(schema)) > MAX_CODED_ENTRIES:
            widest = max(schema, key=lambda column: len(column.features))
            raise ValueError(
                f"dense dummy coding would give {len(table):,} x {len(names):,} entries, over the "
                f"limit of {MAX_CODED_ENTRIES:,}; merge levels of column {widest.name!r} or drop it"
            )
        X = np.zeros((len(table), len(names)), order="F")
        for values, rows, columns in _entries(table, schema, weights):
            X[rows, columns] = values
    with np.errstate(all="ignore"):
        if not np.isfinite(X.sum()):
            require_finite("X", X, weights, names)
    return X


def _suits_sparse_coding(table: Any, schema: tuple[Column, ...], width: int) -> bool:
    if not storage.codes_frame_sparsely(width, 0) or is_all_float(table):
        return False
    sparse = sum(map(_omits_zeros, getattr(table.to_native(), "dtypes", ())))
    return storage.codes_frame_sparsely(width, max(0, len(schema) - sparse))


def _omits_zeros(dtype: Any) -> bool:
    """Whether this is the type of a sparse pandas column of real numbers that stores no zeros."""
    return hasattr(dtype, "fill_value") and dtype.kind in "biuf" and dtype.fill_value == 0


def _coded_sparsely(table: Any, schema: tuple[Column, ...], weights: Any) -> Any:
    from scipy.sparse import csr_array

    every, shape = np.arange(len(table)), (len(table), len(feature_names(schema) or []))
    parts = (np.broadcast_arrays(v, every[r], c) for v, r, c in _entries(table, schema, weights))
    values, *places = map(np.concatenate, zip(*parts, strict=True))
    return stored(csr_array((values, places), shape, float))


def _entries(table: Any, schema: tuple[Column, ...], weights: Any) -> Iterator[tuple[Any, ...]]:
    """The values of each column of the frame, with the rows and columns of X where they go."""
    first = 0
    for column in schema:
        native = table.get_column(column.name).to_native()
        if column.levels is None and _omits_zeros(getattr(native, "dtype", None)):
            yield native.array.sp_values, native.array.sp_index.to_int_index().indices, first
        elif column.levels is None:
            yield _numbers(column.name, Series.of(native)), slice(None), first
        else:
            codes = _codes(column, Series.of(native).values, weights) - column.skipped
            rows = np.flatnonzero(codes >= 0)
            yield 1.0, rows, first + codes[rows]
        first += len(column.features)


def _numbers(name: Any, series: Series) -> NDArray[Any]:
    if (numbers := series.to_numbers()) is None:
        raise TypeError(
            f"column {name!r} has type {series.values.dtype}; convert it to real numbers"
        )
    return numbers


def _codes(column: Column, series: Any, weights: Any) -> NDArray[np.intp]:
    """The position of each value among the column's levels, or -1 in a row of weight zero."""
    position, values = {level: k for k, level in enumerate(column.levels or ())}, series.to_list()
    codes = np.array([position.get(value, -1) for value in values], np.intp)
    unknown = np.flatnonzero((codes < 0) if weights is None else (codes < 0) & (weights > 0))
    if len(unknown):
        row = int(unknown[0])
        if series.is_null().to_numpy()[row]:
            raise ValueError(
                f"X has a missing value at row {row}, column {column.name!r}; "
                "fill it or drop the row"
            )
        raise ValueError(
            f"column {column.name!r} has the level {values[row]!r} at row {row}, "
            "which was not seen in training"
        )
    return codes
