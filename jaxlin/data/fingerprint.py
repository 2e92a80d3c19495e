"""A hash of rows that does not depend on their order, or on how they are cut into blocks."""

import numpy as np

from jaxlin.core.control import Array
from jaxlin.core.threads import runs, share

PANEL_ELEMENTS = 2**15
HALF = np.uint64(32)


def fingerprint(*arrays: Array) -> int:
    """Of float64 arrays with the same rows. Those of further rows add to it, modulo 2**64."""
    tables = [array.reshape(len(array), array[0].size).view(np.uint64) for array in arrays]
    rng, width = np.random.default_rng(0), sum(table.shape[1] for table in tables)
    keys = [rng.integers(2**64, size=table.shape[1], dtype=np.uint64) | 1 for table in tables]

    def lane(first: int, stop: int) -> int:
        total = 0
        for rows in runs(first, stop, max(1, PANEL_ELEMENTS // width)):
            hashes = sum(
                np.einsum("ij,j->i", _folded(table[rows]), key)
                for table, key in zip(tables, keys, strict=True)
            )
            total += int((_folded(hashes) * hashes).sum())  # not linear, so y is tied to its row
        return total

    return sum(share(lane, len(arrays[0]), 4 * width * len(arrays[0]))) % 2**64


def _folded(bits: Array) -> Array:
    """Products alone would lose the top bits, so that two changes of sign would cancel."""
    return bits ^ (bits >> HALF)
