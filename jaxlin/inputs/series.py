"""One column from pandas, polars or Arrow, read through narwhals so that all behave alike."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Series(NamedTuple):
    """A column's values, and what its container declares about them."""

    values: Any
    """A narwhals series."""
    categorical: bool = False
    order: list[Any] | None = None
    """The levels as the container lists them, unless it lists them only as they first appear."""
    ordered: bool = False
    """Whether the container marks the levels as ranked."""

    @staticmethod
    def of(native: Any) -> Series:
        import narwhals.stable.v2 as nw  # imported here because arrays never need its 40 ms

        if _is_pandas(native):
            native = _plain_pandas(native)
        if _comes_from(native, "pyarrow"):
            return _from_arrow(native)
        values = nw.from_native(native, series_only=True)
        if values.dtype not in (nw.Categorical, nw.Enum):
            return Series(values)
        if _is_pandas(native):
            return Series(values, True, native.dtype.categories.tolist(), native.dtype.ordered)
        if values.dtype == nw.Enum:
            return Series(values, True, list(native.dtype.categories), ordered=True)
        return Series(values, categorical=True)

    def to_numpy(self) -> NDArray[Any]:
        """A null becomes NaN among real numbers, and None among any other values."""
        values = self.values
        if self.order is not None and np.asarray(self.order[:1]).dtype == object:
            entries = np.fromiter(values.to_list(), object)  # the same objects as in the order
        else:
            entries = values.to_numpy()
        if values.dtype.is_float() or not values.null_count():
            return entries
        null = values.is_null().to_numpy()
        entries = np.full(len(values), None)
        entries[~null] = np.fromiter(values.drop_nulls().to_list(), object)
        return entries

    def to_numbers(self) -> NDArray[Any] | None:
        """The values in float64, with NaN for a null, or None if they are not real numbers."""
        import narwhals.stable.v2 as nw

        dtype = self.values.dtype
        if dtype.is_numeric() or dtype == nw.Boolean:
            return np.asarray(self.values.cast(nw.Float64).to_numpy(), dtype=float)
        if dtype != nw.Object or self.holds_text:
            return None
        try:
            return self.to_numpy().astype(float)
        except TypeError, ValueError:
            return None

    @property
    def holds_text(self) -> bool:
        import narwhals.stable.v2 as nw

        if self.values.dtype == nw.Object:
            return any(isinstance(value, str) for value in self.values.to_list())
        return self.values.dtype == nw.String


def as_frame(name: str, native: Any) -> Any:
    """A narwhals frame."""
    import narwhals.stable.v2 as nw

    if _comes_from(native, "pyarrow"):
        import pyarrow as pa

        native = pa.table(native)  # narwhals does not read a record batch
    if type(native).__name__ == "LazyFrame":
        raise TypeError(f"{name} is a lazy frame; pass {name}.collect()")
    try:
        return nw.from_native(native, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has columns that share a name; rename them. {error}") from None


def is_native_frame(values: Any) -> bool:
    """The type is asked, since a pandas series offers each label of its index as an attribute."""
    return hasattr(type(values), "columns")


def is_all_float(frame: Any) -> bool:
    """The frame's own list of types is a hundred times quicker than visiting each column."""
    kinds = set(getattr(frame.to_native(), "dtypes", ()))
    plain = all(isinstance(kind, np.dtype) or _comes_from(kind, "polars") for kind in kinds)
    return plain and {str(kind).lower() for kind in kinds} in ({"float64"}, {"float32"})


def columns_of(name: str, values: Any) -> list[Series] | None:
    """The columns of a series or a frame. None for anything that NumPy reads as it stands."""
    if is_native_frame(values):
        frame = as_frame(name, values)
        if is_all_float(frame) or not frame.columns:
            return None
        return [Series.of(column.to_native()) for column in frame.iter_columns()]
    if not any(_comes_from(values, library) for library in ("pandas", "polars", "pyarrow")):
        return None
    dtype = getattr(values, "dtype", None)
    if not hasattr(values, "__len__") or (isinstance(dtype, np.dtype) and dtype.kind != "O"):
        return None
    return [Series.of(values)]


def require_aligned(**arguments: Any) -> None:
    """Rows are matched by position, which is in doubt if pandas would match them otherwise."""
    indexed = [
        (name, values.index)
        for name, values in arguments.items()
        if _is_pandas(values) and hasattr(values, "index")
    ]
    for k, (name, index) in enumerate(indexed):
        for earlier, other in indexed[:k]:
            if _is_reordered(index, other):
                raise ValueError(
                    f"{earlier} and {name} have the same index in different orders. To match their "
                    f"rows by that index, if it is unique, pass {name}.loc[{earlier}.index]; to "
                    f"match them by position, pass {name}.set_axis({earlier}.index)"
                )


def require_same_columns(name: str, names: list[Any] | None, other: str, values: Any) -> None:
    """Columns of y and of the offset are matched by position, so their names must not disagree."""
    own = column_names(values)
    if names is not None and own is not None and own != names and set(own) == set(names):
        raise ValueError(
            f"{name} and {other} have the same columns in different orders, {names} and {own}; "
            "put them in one order"
        )


def column_names(values: Any) -> list[Any] | None:
    return as_frame("a frame", values).columns if is_native_frame(values) else None


def _is_reordered(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.nlevels != other.nlevels or index.equals(other):
        return False
    same_labels = index.isin(other).all() and other.isin(index).all()
    return bool(same_labels) and index.tolist() != other.tolist()


def _comes_from(value: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(value).__mro__)


def _is_pandas(values: Any) -> bool:
    return _comes_from(values, "pandas")


def _plain_pandas(native: Any) -> Any:
    """A dense series, or the Arrow array that backs it."""
    import pandas as pd

    if isinstance(native, pd.MultiIndex):
        native = native.to_flat_index()
    if not isinstance(native, pd.Series):  # an index, or an array such as a Categorical
        native = pd.Series(native)
    if isinstance(native.dtype, pd.SparseDtype):
        return native.sparse.to_dense()
    if isinstance(native.dtype, pd.ArrowDtype):
        return native.array.__arrow_array__()
    return native


def _from_arrow(native: Any) -> Series:
    """Dictionaries and string views are decoded, since few of Arrow's kernels take them."""
    import narwhals.stable.v2 as nw
    import pyarrow as pa

    def plain(kind: Any) -> Any:
        return pa.large_string() if pa.types.is_string_view(kind) else kind

    array = native if isinstance(native, pa.ChunkedArray) else pa.chunked_array([native])
    kind, order = array.type, None
    categorical = pa.types.is_dictionary(kind)
    if categorical:
        if kind.ordered:
            levels = (level for chunk in array.chunks for level in chunk.dictionary.to_pylist())
            order = [level for level in dict.fromkeys(levels) if level is not None]
        kind = plain(kind.value_type)
        decoded = [chunk.dictionary.cast(kind).take(chunk.indices) for chunk in array.chunks]
        array = pa.chunked_array(decoded, kind)
    values = nw.from_native(array.cast(plain(kind)), series_only=True)
    return Series(values, categorical, order, ordered=order is not None)
