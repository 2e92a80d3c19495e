"""The solutions of several fits, as arrays."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.solvers.solve import Solution
from jaxlin.status.verdict import Evidence, verdict
from jaxlin.steps.certificate import NewtonStep


class Solutions(NamedTuple):
    """Fits as they are found. Each field has a row or an entry for each, and is written to."""

    x: Array
    objective: Array
    status: Array
    """Values of :class:`Status`."""
    n_iter: Array
    optimality: Array
    exact: Array
    """The :class:`Solution` behind it, if it came from the shared loop, and otherwise None."""

    @staticmethod
    def unsolved(x: Array) -> Solutions:
        count = len(x)
        status, far = np.full(count, verdict(Evidence(exhausted=True))), np.full(count, np.inf)
        return Solutions(x, far.copy(), status, np.zeros(count, int), far, np.full(count, None))

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED.value

    @property
    def slopes(self) -> Array | None:
        """The rows' slopes that the solver chose, if the loss has kinks."""
        known = self.exact[0] is not None and self.exact[0].slopes is not None
        return np.array([solution.slopes for solution in self.exact]) if known else None

    def put(self, rows: Any, others: Solutions) -> None:
        for mine, theirs in zip(self, others, strict=True):
            mine[rows] = theirs

    def put_one(self, k: int, solution: Solution) -> None:
        self.x[k], self.objective[k] = solution.x, solution.objective
        self.status[k], self.n_iter[k] = solution.status, solution.n_iter
        self.optimality[k], self.exact[k] = solution.optimality, solution

    def repeated(self, count: int) -> Solutions:
        return Solutions(*(np.repeat(field, count, axis=0) for field in self))

    def one(self, k: int) -> Solution:
        x, exact = self.x[k], self.exact[k]
        numbers = float(self.objective[k]), Status(self.status[k]), int(self.n_iter[k])
        solution = Solution(x, *numbers, float(self.optimality[k]), None, NewtonStep.unknown(x))
        if exact is None:
            return solution
        return solution._replace(
            history=exact.history, newton=exact.newton, slopes=exact.slopes, rose=exact.rose
        )
