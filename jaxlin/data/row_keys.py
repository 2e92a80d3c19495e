"""Knowing a stream's rows again at each pass, in whatever order they come.

Each row is hashed. The sum of the hashes shows whether two passes had the same rows, and a row's
own hash decides its fold and how often a bootstrap draws it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.threads import runs, share
from jaxlin.core.types import Array
from jaxlin.inputs.sparse import Sparse

PANEL_ELEMENTS = 2**15
TRACKED = 2**16  # distinct rows whose copies are counted
NEGLIGIBLE_COPIES = 0.002  # this share of copies, drawn together, widens a spread by as little
HALF = np.uint64(32)


class RowIds(NamedTuple):
    """What tells rows apart. Each field has an entry for each row."""

    positions: Array
    """Its number among those that the user gave this process."""
    keys: Array | None = None
    """64 random bits. Only a source's rows have them, and only if a scheme needs them."""


Scheme = Callable[[RowIds], Array]
"""What a fold or a draw multiplies the rows' weights by, with a column each for several."""


def row_hashes(*tables: Any, seed: int = 0) -> Array:
    """A hash of each row of some float64 tables. The first may be sparse, and others None."""
    rng = np.random.default_rng(seed)
    hashes = np.zeros(len(tables[0]), np.uint64)
    for table in tables:
        if table is not None:
            width = math.prod(table.shape[1:])
            multipliers = rng.integers(2**64, size=width, dtype=np.uint64) | 1
            hashes += _dot(table, multipliers)
    return hashes


def _dot(table: Any, multipliers: Array) -> Array:
    """The product of the table's bits with a vector, modulo 2**64."""
    if isinstance(table, Sparse):
        csr = table.csr
        terms = _folded(csr.data.view(np.uint64)) * multipliers[csr.indices]
        return np.diff(np.cumulative_sum(terms, include_initial=True)[csr.indptr])
    bits = table.reshape(len(table), len(multipliers)).view(np.uint64)

    def in_thread(first: int, stop: int) -> list[Array]:
        panels = runs(first, stop, PANEL_ELEMENTS // (len(multipliers) + 1) + 1)
        return [np.einsum("ij,j->i", _folded(bits[rows]), multipliers) for rows in panels]

    return np.concatenate(
        [part for own in share(in_thread, len(bits), 4 * bits.size) for part in own]
    )


def _folded(bits: Array) -> Array:
    """Products alone would lose the top bits, so that two changes of sign would cancel."""
    return bits ^ (bits >> HALF)


def fingerprint(hashes: Array) -> int:
    """A sum over rows, modulo 2**64. It is not linear in a hash, so y is tied to its row."""
    return int((_folded(hashes) * hashes).sum())


def scrambled(bits: Array, salt: Any = 0) -> Array:
    """Random bits from any others, by the output function of SplitMix64 (Steele et al., 2014)."""
    with np.errstate(over="ignore"):
        bits = bits.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15) * np.uint64(salt + 1)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))


def random_bits(keys: Array | None, *seeds: int) -> Array:
    """64 for each row, independent of those for any other ``seeds``."""
    assert keys is not None
    return scrambled(keys ^ np.random.SeedSequence(seeds).generate_state(1, np.uint64))


class Copies:
    """Rows that are identical have one hash, yet must fall into folds and draws independently.

    The first pass counts the copies of the rows with the least hashes, which are a fair sample of
    the distinct rows. If that is all of them, later passes can number each row's copies.
    """

    def __init__(self) -> None:
        self._hashes, self._counts = np.zeros(0, np.uint64), np.zeros(0)
        self._has_all = True

    def count(self, hashes: Array) -> None:
        hashes = scrambled(hashes)
        if not self._has_all:
            hashes = hashes[hashes <= self._hashes[-1]]
        distinct, index = np.unique(np.append(self._hashes, hashes), return_inverse=True)
        counts = np.bincount(index, np.append(self._counts, np.ones(len(hashes))))
        self._has_all &= len(distinct) <= TRACKED
        self._hashes, self._counts = distinct[:TRACKED], counts[:TRACKED]

    @property
    def need_positions(self) -> bool:
        """Whether there are copies that only their places in the stream can tell apart."""
        return not self._has_all and bool(self._counts.mean() > 1 + NEGLIGIBLE_COPIES)

    def numbering(self) -> Callable[[Array], Array]:
        """A function for one pass, which says how many copies of each row came before it."""
        seen = np.zeros(len(self._hashes), np.intp)

        def number(hashes: Array) -> Array:
            if not self._has_all:
                return np.zeros(len(hashes), np.intp)
            index = np.searchsorted(self._hashes[:-1], scrambled(hashes))
            counts = np.bincount(index, minlength=len(seen))
            place = np.argsort(np.argsort(index, kind="stable"))
            numbers = place + (seen - (counts.cumsum() - counts))[index]
            seen[:] += counts
            return numbers

        return number
