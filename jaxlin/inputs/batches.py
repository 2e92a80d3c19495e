"""``Batches``: data that are read afresh, block by block, at each pass."""

import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

MAPPED_ELEMENTS = 2**20  # in one block of a memory map


class Part(NamedTuple):
    """Some rows of the data."""

    X: Any
    y: Any
    weights: Any = None
    offset: Any = None


class Batches:
    """Data larger than memory, passed to ``fit`` or any other call in place of X and y.

    Args:
        make_iterator: a function of no arguments that yields the same rows at each call, in
            blocks of any size and in any order. A block is ``(X, y)``, ``(X, y, weights)`` or
            ``(X, y, weights, offset)``, or a dict with those keys.
    """

    verified = True
    """Whether each pass has to be compared with the first."""

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        if not callable(make_iterator):
            raise TypeError(
                "Batches needs a function that yields the blocks afresh at each call, not "
                f"{type(make_iterator).__name__}; for a list of blocks, pass lambda: blocks"
            )
        self.make_iterator = make_iterator

    def parts(self) -> Iterator[Part]:
        for block in self.make_iterator():
            if isinstance(block, Mapping) and {"X", "y"} <= set(block) <= set(Part._fields):
                yield Part(**block)
            elif isinstance(block, tuple | list) and 2 <= len(block) <= len(Part._fields):
                yield Part(*block)
            else:
                found = (
                    f"has {list(block)}"
                    if isinstance(block, Mapping)
                    else f"is a {type(block).__name__}"
                )
                raise TypeError(
                    "each block must be (X, y), (X, y, weights) or (X, y, weights, offset), or a "
                    f"dict with those keys, but one {found}"
                )


class Mapped(Batches):
    """A memory-mapped X, whose pages are let go once they have been read."""

    verified = False

    def __init__(self, whole: Part) -> None:
        n, p = whole.X.shape
        for name, values in whole._asdict().items():
            if _has_rows(values) and len(values) != n:
                raise ValueError(f"{name} has {len(values)} rows but X has {n}")
        self._whole, self._step = whole, max(1, MAPPED_ELEMENTS // max(p, 1))

    def parts(self) -> Iterator[Part]:
        for first in range(0, len(self._whole.X), self._step):
            yield Part(*(a[first : first + self._step] if _has_rows(a) else a for a in self._whole))
            for values in self._whole:
                _let_go(values)


def _has_rows(values: Any) -> bool:
    return isinstance(values, list | tuple) or bool(getattr(values, "shape", ()))


def _let_go(values: Any) -> None:
    """A copy-on-write map keeps its pages, since they may hold changes."""
    if isinstance(values, np.memmap) and values.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(values, np.ndarray):
            values = values.base
        if isinstance(values, mmap.mmap):
            values.madvise(mmap.MADV_DONTNEED)
