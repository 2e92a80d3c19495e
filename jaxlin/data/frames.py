"""Data frames: their names, the dummy coding of their categories, and both again at prediction."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.data.checks import as_matrix, as_weights, require_finite
from jaxlin.data.labels import too_many_levels

MAX_CODED_ENTRIES = 500_000_000  # 4 GB of dummy columns


class Column(NamedTuple):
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


def _as_table(X: Any) -> Any:
    """A narwhals frame if X is a data frame, otherwise a checked array."""
    if not hasattr(X, "columns"):
        return as_matrix(X)
    import narwhals.stable.v2 as nw  # imported here because arrays never need its 40 ms

    return nw.from_native(X, eager_only=True)


def read_training(X: Any, weights: Any, intercept: bool) -> tuple[NDArray[Any], Schema, Any]:
    """The numeric matrix for training data, how to build it again, and the checked weights."""
    table = _as_table(X)
    if not len(table):
        raise ValueError("X has no rows, so there is nothing to fit")
    weights, schema = as_weights(weights, len(table)), None
    if not isinstance(table, np.ndarray):
        schema = _learn_schema(table, weights, intercept)
        table = _coded(table, schema, weights)
    if not (table.shape[1] or intercept):
        raise ValueError("X has no columns, so there is nothing to fit")
    return table, schema, weights


def _learn_schema(table: Any, weights: Any, intercept: bool) -> tuple[Column, ...]:
    """Each category is coded against its first level, but without an intercept the first category
    keeps all its levels. Only rows of positive weight say which levels exist."""
    schema, anchored = [], intercept
    for name in table.columns:
        levels = _levels(table.get_column(name), weights)
        schema.append(Column(name, None if levels is None else tuple(levels), int(anchored)))
        anchored |= levels is not None
    return tuple(schema)


def read_columns(X: Any, schema: Schema) -> NDArray[Any]:
    """The numeric matrix for new data. Frames are matched by name, and arrays by position."""
    table = _as_table(X)
    if isinstance(table, np.ndarray):
        return table
    if schema is None:
        schema = tuple(map(Column, table.columns))
    present = set(table.columns)
    missing = [column.name for column in schema if column.name not in present]
    if missing:
        raise ValueError(f"X lacks columns that the fit has: {', '.join(map(repr, missing))}")
    return _coded(table, schema, None)


def _holds_text(series: Any) -> bool:
    import narwhals.stable.v2 as nw

    if series.dtype == nw.Object:
        return any(isinstance(value, str) for value in series.to_list())
    return series.dtype == nw.String


def _levels(series: Any, weights: Any) -> list[Any] | None:
    import narwhals.stable.v2 as nw

    categorical = series.dtype in (nw.Categorical, nw.Enum)
    if not (categorical or _holds_text(series)):
        return None
    if weights is not None:
        series = series[np.flatnonzero(weights)]
    seen = set(series.drop_nulls().unique().to_list())
    if too_many_levels(len(seen), len(series)):
        raise ValueError(
            f"column {series.name!r} has {len(seen):,} distinct values in {len(series):,} rows, "
            "so it looks like identifiers or numbers as text, not a category; drop or convert it"
        )
    if series.dtype == nw.Enum or (categorical and series.implementation.is_pandas_like()):
        return [level for level in series.cat.get_categories().to_list() if level in seen]
    if not all(isinstance(level, str) for level in seen) and not categorical:
        raise TypeError(f"column {series.name!r} mixes text with other values; give it one type")
    return sorted(seen)


def _coded(table: Any, schema: tuple[Column, ...], weights: Any) -> NDArray[Any]:
    import narwhals.stable.v2 as nw

    names = feature_names(schema) or []
    dtypes = set(table.schema.values())
    plain = [Column(name, None, 0) for name in table.columns]
    X = None
    if dtypes in ({nw.Float64}, {nw.Float32}) and plain == [c._replace(skipped=0) for c in schema]:
        X = np.asarray(table.to_native())  # often a view of the frame's own memory
    if X is None or X.dtype.kind != "f":
        if len(table) * (len(names) - len(schema)) > MAX_CODED_ENTRIES:
            widest = max(schema, key=lambda column: len(column.features))
            raise ValueError(
                f"dummy coding would give {len(table):,} x {len(names):,} entries, over the limit "
                f"of {MAX_CODED_ENTRIES:,}; merge levels of column {widest.name!r} or drop it"
            )
        X, first = np.zeros((len(table), len(names)), order="F"), 0
        for column in schema:
            series = table.get_column(column.name)
            if column.levels is None:
                X[:, first] = _numbers(series)
            else:
                codes = _codes(series, column.levels, weights) - column.skipped
                rows = np.flatnonzero(codes >= 0)
                X[rows, first + codes[rows]] = 1
            first += len(column.features)
    with np.errstate(all="ignore"):
        if not np.isfinite(X.sum()):
            require_finite("X", X, weights, names)
    return X


def _numbers(series: Any) -> NDArray[Any]:
    import narwhals.stable.v2 as nw

    dtype = series.dtype
    if (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object)) and not _holds_text(series):
        try:
            return np.asarray(series.cast(nw.Float64).to_numpy(), dtype=float)
        except (TypeError, ValueError):
            pass
    raise TypeError(f"column {series.name!r} has type {dtype}; convert it to real numbers")


def _codes(series: Any, levels: tuple[Any, ...], weights: Any) -> NDArray[np.intp]:
    """The position of each value among ``levels``, or -1 in a row of weight zero."""
    position, values = {level: k for k, level in enumerate(levels)}, series.to_list()
    codes = np.array([position.get(value, -1) for value in values], np.intp)
    unknown = np.flatnonzero((codes < 0) if weights is None else (codes < 0) & (weights > 0))
    if len(unknown):
        row = int(unknown[0])
        if series.is_null().to_numpy()[row]:
            raise ValueError(
                f"X has a missing value at row {row}, column {series.name!r}; "
                "fill it or drop the row"
            )
        raise ValueError(
            f"column {series.name!r} has the level {values[row]!r} at row {row}, "
            "which was not seen in training"
        )
    return codes
