"""How often each row occurs in each draw of a bootstrap."""

import numpy as np

from jaxlin.core.control import Array
from jaxlin.core.record import Record

GROUP_ELEMENTS = 2**15  # a group of draws shares a generator, which takes 20 microseconds to make


class Resampling(Record):
    """A draw depends only on the seed, on its own number and on how many units there are."""

    seed: int
    units: int
    """How many rows or clusters there are to pick from, and are picked."""
    unit: Array | None
    """That of each row, with ``units`` for a row of weight zero. None if each row is its own."""

    @staticmethod
    def of(seed: int, n: int, live: Array, clusters: Array | None) -> "Resampling":
        if clusters is None and len(live) == n:
            return Resampling(seed, n, None)
        own = np.arange(len(live)) if clusters is None else clusters
        unit = np.full(n, own.max() + 1)
        unit[live] = own
        return Resampling(seed, int(own.max()) + 1, unit)

    def counts(self, first: int, stop: int) -> Array:
        """A row for each of the data's, and a column for each of these draws."""
        size, units = 2 ** max(0, (GROUP_ELEMENTS // self.units).bit_length() - 1), self.units
        groups = range(first // size, -(-stop // size))
        counts = np.zeros((len(groups), size, units + 1), np.uint8)  # none comes near 255
        for own, group in zip(counts, groups, strict=True):
            picks = np.random.default_rng([self.seed, group]).integers(units, size=(size, units))
            picks += units * np.arange(size)[:, None]
            own[:, :-1] = np.bincount(picks.ravel(), minlength=picks.size).reshape(size, units)
        counts = counts.reshape(-1, units + 1)[first % size :][: stop - first].T
        return counts[:-1] if self.unit is None else counts[self.unit]
