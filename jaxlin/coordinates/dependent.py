"""Which of a problem's columns depend on others, as far as their Gram matrix can show."""

import numpy as np

from jaxlin.core.types import Array
from jaxlin.data.on_host import HostRows
from jaxlin.matrices.dependence import Dependence, dependence_in_gram
from jaxlin.matrices.matrix import Entries
from jaxlin.models.terms import Custom, Tikhonov
from jaxlin.objectives.penalty_parts import penalty_parts
from jaxlin.problems.problem import Problem

PART_ROWS = 2**14
NEGLIGIBLE = 1e-9  # relative to the terms that cancel


class DependentColumns:
    """The dependences among the columns marked, once they are centred and scaled."""

    def __init__(self, problem: Problem, marked: Array) -> None:
        columns = problem.columns()
        wanted = np.pad(marked, (0, len(columns.scale) - len(marked)))
        self._rows, self._width = problem.holding(columns, wanted), len(columns.held)
        self._slots = slots = np.flatnonzero(wanted[columns.held])
        self.centre, self.scale = columns.centre[wanted], columns.scale[wanted]

        def sums(rows: HostRows) -> tuple[Array, Array]:
            design, shares = rows.batch().design, rows.observed.row_weights / total_weight
            entries = None if len(slots) == self._width else Entries(0 * slots, slots)
            return design.gram(shares[None, None], entries, float), design.rmatvec(shares)[slots]

        total_weight = problem.weight
        gram, means = self._rows.sum_on_host(sums, PART_ROWS)
        # A column may have been centred on its median.
        self._means = means if problem.intercept else np.zeros_like(means)
        self.dependence = dependence_in_gram(gram - np.outer(self._means, self._means))

    def effects(self, directions: Array) -> Array:
        """How much each row of coefficients moves the etas, beyond what an intercept could."""
        theta = np.zeros((len(directions), self._width))
        theta[:, self._slots], levels = directions, (directions @ self._means)[:, None]

        def squares(rows: HostRows) -> Array:
            return ((rows.batch().design.matvec(theta) - levels) ** 2).sum(axis=1)

        return np.sqrt(self._rows.sum_on_host(squares, max(64, 2**20 // (len(theta) + 1))))

    def exact_dependence(self) -> Dependence | None:
        """The dependence, unless a pass shows that some columns are only nearly dependent."""
        return self.dependence if self.are_exact(self.dependence.null_space).all() else None

    def are_exact(self, null_space: Array) -> Array:
        """Marks the combinations, each a column, that cancel to within rounding."""
        return self.effects(null_space.T) < NEGLIGIBLE * abs(null_space).sum(axis=0)


def unpenalised_by_kinks(problem: Problem) -> Array:
    """Marks the columns that no nonsmooth term acts on."""
    kinks, p = penalty_parts(problem.penalty.nonsmooth, problem.shape).nonsmooth, problem.shape.p
    return np.ones(p, bool) if kinks is None else (kinks.shiftable & ~kinks.zeroed())[:p]


def unpenalised(problem: Problem) -> Array:
    """Marks the columns whose coefficients are known to be left to the data alone."""
    (smooth, kinks), p = penalty_parts(problem.penalty, problem.shape), problem.shape.p
    if problem.penalty.has(Custom, Tikhonov):
        return np.zeros(p, bool)
    free = np.ones(p, bool) if smooth is None else smooth.ridge[:p] == 0
    return free if kinks is None else free & ~kinks.zeroed()[:p]
