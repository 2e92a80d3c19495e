"""How often each row occurs in each draw of a bootstrap."""

import functools
import math
from typing import Any

import numpy as np

from jaxlin.core.record import Record
from jaxlin.core.types import Array
from jaxlin.data.row_keys import RowIds, Scheme, random_bits
from jaxlin.problems.problem import Problem

GROUP_ELEMENTS = 2**15  # a group of draws shares a generator, which takes 20 microseconds to make


class Resampling(Record):
    """The draws of a bootstrap with replacement.

    A draw depends only on the seed, on its own number and on how many units there are.
    """

    seed: int
    units: int
    """How many rows or clusters there are to pick from, and are picked."""
    unit: Array | None
    """That of each row, with ``units`` for a row of weight zero. None if each row is its own."""

    @staticmethod
    def of(seed: int, problem: Problem, clusters: Array | None) -> Resampling | PoissonDraws:
        if clusters is not None:
            units = int(clusters.max()) + 1
            return Resampling(seed, units, np.where(clusters < 0, units, clusters))
        if (outline := problem.outline()) is None:
            problem.draw_by_keys()
            return PoissonDraws(seed)
        n, live = len(outline.X), outline.live
        if len(live) == n:
            return Resampling(seed, n, None)
        unit = np.full(n, len(live))
        unit[live] = np.arange(len(live))
        return Resampling(seed, len(live), unit)

    def scheme(self, first: int, stop: int) -> Scheme:
        """The counts of these draws, with a column for each, as a function of the rows."""
        counts = self._of_units(first, stop)
        return lambda ids: counts[ids.positions if self.unit is None else self.unit[ids.positions]]

    def counts(self, first: int, stop: int) -> Array:
        """A row for each of the data's, and a column for each of these draws."""
        counts = self._of_units(first, stop)
        return counts[:-1] if self.unit is None else counts[self.unit]

    def _of_units(self, first: int, stop: int) -> Array:
        size, units = 2 ** max(0, (GROUP_ELEMENTS // self.units).bit_length() - 1), self.units
        groups = range(first // size, -(-stop // size))
        counts = np.zeros((len(groups), size, units + 1), np.uint8)  # none comes near 255
        for own, group in zip(counts, groups, strict=True):
            picks = np.random.default_rng([self.seed, group]).integers(units, size=(size, units))
            picks += units * np.arange(size)[:, None]
            own[:, :-1] = np.bincount(picks.ravel(), minlength=picks.size).reshape(size, units)
        return counts.reshape(-1, units + 1)[first % size :][: stop - first].T


class PoissonDraws(Record):
    """Draws for rows that no process has all of: each occurs a Poisson(1) number of times.

    That is the limit of drawing with replacement from many rows (Hanley and MacGibbon, 2006).
    """

    seed: int

    def scheme(self, first: int, stop: int) -> Scheme:
        def counts(ids: RowIds) -> Array:
            """A row's 64 random bits serve four draws."""
            groups = range(first // 4, -(-stop // 4))
            bits = np.column_stack([random_bits(ids.keys, self.seed, group) for group in groups])
            return _poisson_quantiles()[bits.view(np.uint16)[:, first % 4 :][:, : stop - first]]

        return counts

    def counts(self, first: int, stop: int) -> Array:
        raise ValueError(
            "these rows came from a stream or from several hosts, so no process holds a count for "
            "each; a draw's counts are known only for rows in memory, or for clusters"
        )


@functools.cache
def _poisson_quantiles() -> Array:
    """The count for each value of 16 random bits."""
    chances = [math.exp(-1) / math.factorial(k) for k in range(12)]
    return np.searchsorted(np.cumsum(chances), (np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)


def read_clusters(cluster: Any, problem: Problem) -> Array | None:
    """The number of each row's cluster, as :meth:`Problem.numbered` gives it."""
    if cluster is None:
        return None
    numbers = problem.numbered("cluster", cluster)
    if numbers.max() < 1:
        raise ValueError("cluster must hold at least two distinct labels")
    return numbers
