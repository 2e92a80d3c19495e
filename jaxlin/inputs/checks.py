"""Turning what users pass into arrays, or saying what is wrong with it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.arguments import require_concrete
from jaxlin.inputs.batches import Batches
from jaxlin.inputs.series import columns_of, is_native_frame
from jaxlin.inputs.sparse import Sparse, as_csr, is_scipy, stored

SCAN_ELEMENTS = 2**20  # how much of an array is searched for NaN at a time


def as_array(name: str, values: Any) -> NDArray[Any]:
    """``values`` in NumPy, without a copy where it already is."""
    if type(values) is np.ndarray:
        return values
    if values is None:
        raise TypeError(f"{name} is None; pass an array")
    if not isinstance(values, list | tuple):
        require_concrete(name, values)
    if isinstance(values, Batches):
        raise TypeError(
            f"{name} is a stream, but this needs an array; to predict, go block by block"
        )
    if not getattr(values, "is_fully_addressable", True):
        raise TypeError(f"{name} is spread over several hosts, but this needs it in one process")
    if is_scipy(values):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        where = _place(np.argwhere(np.ma.getmaskarray(values))[0])
        raise ValueError(f"{name} has a masked entry at {where}; fill it or drop the row")
    if (columns := columns_of(name, values)) is not None:
        arrays = [column.to_numpy() for column in columns]
        return arrays[0] if len(arrays) == 1 and not is_native_frame(values) else _stacked(arrays)
    try:
        array = np.asarray(values)
    except TypeError:
        require_concrete(name, values)
        raise
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        entries = np.array(values, dtype=object)
        if not all(isinstance(entry, str) for entry in entries.flat):
            return entries  # NumPy would turn a NaN among strings into the label "nan"
    return array


def _stacked(columns: list[NDArray[Any]]) -> NDArray[Any]:
    if any(column.dtype.kind not in "biuf" for column in columns[1:]):
        columns = [column.astype(object) for column in columns]
    return np.column_stack(columns)


def as_numbers(name: str, values: Any) -> NDArray[Any]:
    """A real array. Its type is kept, since converting a large one would copy it."""
    array = as_array(name, values)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "cmM":
        found = "complex numbers" if array.dtype.kind == "c" else "dates or durations"
        raise TypeError(f"{name} holds {found}; convert them to real numbers")
    for entry in array.flat:
        if isinstance(entry, str | bytes):
            raise TypeError(f"{name} holds text, such as {str(entry)!r}, where numbers are needed")
    try:
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold only numbers: {error}") from None


def as_matrix(X: Any) -> Any:
    """An array, or a :class:`Sparse`."""
    if is_scipy(X):
        return stored(as_csr(X))
    X = as_numbers("X", X)
    if X.ndim == 1:
        raise ValueError(
            f"X must have rows and columns, but its shape is {X.shape}; "
            "use X.reshape(-1, 1) for one column or X.reshape(1, -1) for one row"
        )
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {X.shape}")
    return X


def per_row(name: str, values: NDArray[Any], n: int) -> NDArray[Any]:
    """``values`` with one entry or one row for each row of X. A lone column becomes a vector."""
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must have one entry for each row, not shape {values.shape}")
    if len(values) != n:
        raise ValueError(f"{name} has {len(values)} rows but X has {n}")
    if values.shape[1:] == (0,):
        raise ValueError(f"{name} has no columns")
    return values[:, 0] if values.shape[1:] == (1,) else values


def as_weights(weights: Any, n: int, *, whole: bool = True) -> NDArray[np.float64] | None:
    """The checked weights. They may all be zero only if they are not for the ``whole`` data."""
    if weights is None:
        return None
    weights = per_row("weights", as_numbers("weights", weights), n).astype(float, copy=False)
    if weights.ndim != 1:
        raise ValueError(f"weights must have one entry for each row, not shape {weights.shape}")
    require_finite("weights", weights)
    if weights.min(initial=0) < 0:
        row = weights.argmin()
        raise ValueError(f"weights must not be negative, but row {row} has {weights[row]:g}")
    if whole and weights.max() == 0:
        raise ValueError("weights are all zero, so there is nothing to fit")
    return weights


def live_rows(weights: NDArray[Any] | None) -> Any:
    """An index for the rows of positive weight: a slice if that is all of them."""
    if weights is not None and weights.ndim > 1:  # a column for each of several fits
        weights = weights.any(axis=1)
    return slice(None) if weights is None or weights.all() else np.flatnonzero(weights)


def as_offset(
    offset: Any, n: int, outputs: tuple[int, ...], weights: NDArray[Any] | None = None
) -> NDArray[np.float64] | None:
    """An offset shaped like the ``n`` etas. One number a row is added to all its outputs."""
    if offset is None:
        return None
    offset = as_numbers("offset", offset).astype(float, copy=False)
    offset = per_row("offset", np.full(n, offset) if offset.ndim == 0 else offset, n)
    if offset.shape[1:] not in ((), outputs):
        raise ValueError(f"offset has shape {offset.shape} but eta has shape {(n, *outputs)}")
    require_finite("offset", offset, weights)
    if outputs and offset.ndim == 1:
        return np.broadcast_to(offset[:, None], (n, *outputs))
    return offset


def require_offset_for_each(offset: Any, outputs: tuple[int, ...]) -> None:
    """A loss's outputs have different roles, so one offset does not say which of them it is for."""
    if offset is None or math.prod(outputs) == 1:
        return
    offset = as_numbers("offset", offset)
    if offset.shape[1:] in ((), (1,)) and offset.any():
        raise ValueError(
            f"offset has one number for each row, but the loss has {outputs[0]} outputs; pass an "
            f"array of shape (rows, {outputs[0]}), with zeros for the outputs that take no offset"
        )


def require_finite_spreads(sd: NDArray[Any]) -> None:
    """Refuse columns whose standard deviations have overflowed."""
    if not np.isfinite(sd).all():
        raise ValueError("X has values too large to square in float64; rescale its columns")


def require_finite(
    name: str,
    values: NDArray[Any] | Sparse,
    weights: NDArray[Any] | None = None,
    columns: list[str] | None = None,
) -> None:
    """Name the first NaN or infinity. Rows of weight zero may hold anything."""
    if isinstance(values, Sparse):
        return _require_finite_entries(name, values.csr, weights, columns)
    if values.dtype.kind != "f" or not values.size:
        return None
    step = max(1, SCAN_ELEMENTS // values[0].size)
    for first in range(0, len(values), step):
        finite = np.isfinite(values[first : first + step])
        if weights is not None:
            finite[weights[first : first + step] == 0] = True
        if not finite.all():
            index = np.argwhere(~finite)[0]
            index[0] += first
            raise _not_finite(name, values[tuple(index)], index, columns)
    return None


def _require_finite_entries(name: str, csr: Any, weights: Any, columns: list[str] | None) -> None:
    entries = np.flatnonzero(~np.isfinite(csr.data))
    rows = np.searchsorted(csr.indptr, entries, side="right") - 1
    for k in np.flatnonzero(np.ones(len(rows)) if weights is None else weights[rows])[:1]:
        raise _not_finite(name, csr.data[entries[k]], (rows[k], csr.indices[entries[k]]), columns)


def _not_finite(name: str, value: float, index: Any, columns: list[str] | None) -> ValueError:
    found = "NaN" if np.isnan(value) else "infinity"
    place = _place(index if columns is None else (index[0], repr(columns[index[1]])))
    return ValueError(f"{name} has {found} at {place}; fill it or drop the row")


def all_finite(X: Any) -> bool:
    return bool(np.isfinite(X.csr.data if isinstance(X, Sparse) else X).all())


def require_within(
    name: str, values: NDArray[Any], bounds: tuple[float, float], weights: Any, taker: str
) -> None:
    outside = (values < bounds[0]) | (values > bounds[1])
    if weights is not None:
        outside[weights == 0] = False
    if outside.any():
        index = np.argwhere(outside)[0]
        found = values[tuple(index)]
        shown = f"the negative value {found:g}" if found < 0 else f"{found:g}"
        raise ValueError(
            f"{name} has {shown} at {_place(index)}, "
            f"but {taker} takes values from {bounds[0]:g} to {bounds[1]:g}"
        )


def _place(index: Any) -> str:
    return ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))
