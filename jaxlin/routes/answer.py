"""The outcome of a fit for all its targets, before it is made a ``Fit``."""

from typing import NamedTuple

import numpy as np

from jaxlin.coordinates.reduction import Reduction
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.inputs.frames import Schema
from jaxlin.models.model import Model
from jaxlin.problems.learned import Learned
from jaxlin.problems.target import Target
from jaxlin.results.fits import Fit
from jaxlin.results.prediction import Response
from jaxlin.routes.one_target import Fitted
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import History, Options


class Answer(NamedTuple):
    """The coefficients of all targets, with the solves that gave them."""

    coef: Array
    """One row for each output or target."""
    intercept: Array
    parts: list[Fitted]
    """One for each target."""
    solver: Solver
    options: Options
    learned: Learned | None = None
    """What the last rows stand for, if they are learned parameters."""

    @staticmethod
    def of(
        parts: list[Fitted], solver: Solver, options: Options, learned: Learned | None = None
    ) -> Answer:
        coef = parts[0].coef if len(parts) == 1 else np.concatenate([part.coef for part in parts])
        intercept = np.concatenate([part.intercept for part in parts])
        return Answer(coef, intercept, parts, solver, options, learned)

    @property
    def worst(self) -> Fitted:
        return max(self.parts, key=lambda part: part.solution.status.value)

    @property
    def converged(self) -> bool:
        return self.worst.solution.status is Status.CONVERGED

    @property
    def coefficients(self) -> Array:
        """A row for each output: its ``coef`` and then its intercept, as a start is laid out."""
        return np.column_stack([self.coef, self.intercept])

    @property
    def is_at_limit(self) -> bool:
        """Whether only learned parameters have run off, so that it is the limiting model's fit."""
        solution = self.worst.solution
        if self.learned is None or solution.status is not Status.NO_MINIMUM:
            return False
        moves = abs(solution.newton.direction).reshape(len(self.coef), -1)
        return bool(moves[: self.learned.first].max() < 1e-3 * moves.max())

    @property
    def summary(self) -> tuple[float, Status, int, float]:
        """The total objective, and the worst status, iterations and optimality of any target."""
        solutions = [part.solution for part in self.parts]
        return (
            sum(solution.objective for solution in solutions),
            self.worst.solution.status,
            max(solution.n_iter for solution in solutions),
            max(solution.optimality for solution in solutions),
        )

    def result(self, target: Target, model: Model, schema: Schema, response: Response) -> Fit:
        fit = Fit.of(
            self.summary, self.solver, self.coef, self.intercept, target, model, schema, response
        )
        logs = [part.solution.history for part in self.parts if part.solution.history]
        history = History(*map(np.concatenate, zip(*logs, strict=True))) if logs else None
        return fit.replace(history=history, rank=self.worst.rank)

    def without_data(self) -> Answer:
        """What is needed to explain it, with the copies of X let go."""
        parts = [part._replace(design=part.design and part.design.emptied()) for part in self.parts]
        return self._replace(parts=parts)

    def expanded(self, reduction: Reduction) -> Answer:
        coef, intercept = reduction.outward(self.coef, self.intercept)
        return self._replace(coef=coef, intercept=intercept)
