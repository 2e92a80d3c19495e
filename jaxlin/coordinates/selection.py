"""A problem on any selection of its parameters, and the way back to the user's units."""

from typing import Any

import numpy as np

from jaxlin.autodiff.corners import find_corners
from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.matrices.dependence import Dependence, dependence_in_gram
from jaxlin.matrices.gathered import Gathered
from jaxlin.matrices.selected import Selected
from jaxlin.matrices.sparse_gathered import SparseGathered
from jaxlin.models.terms import Custom, Tikhonov
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.linear import target_sizes
from jaxlin.objectives.penalty_parts import Parts, penalty_parts
from jaxlin.objectives.restricted import Restricted
from jaxlin.objectives.smooth_penalty import Embedded, SmoothPenalty
from jaxlin.problems.problem import Problem
from jaxlin.solvers.solutions import Solutions


def declared_parts(problem: Problem, intercept: bool | None = None) -> Parts:
    """The penalty as a function of the user's coefficients, and of an intercept if there is one."""
    units = problem.moments(exact=True).units if problem.standardize else 1.0
    shape = problem.shape if intercept is None else problem.shape._replace(intercept=intercept)
    return penalty_parts(problem.penalty, shape, units)


def _columns(problem: Problem) -> Selected:
    storage: Any = SparseGathered if problem.sparse else Gathered
    return storage(problem.X, problem.weights, problem.intercept, problem.shape.learned > 0)


def dependence_among(problem: Problem, marked: Array) -> tuple[Selected, Dependence]:
    """The columns marked, and what their Gram matrix shows."""
    columns, slots = _columns(problem), np.arange(marked.sum())
    columns.hold(np.pad(marked, (0, len(columns.scale) - len(marked))))
    weights = np.ones(columns.n) if columns.weights is None else columns.weights
    gram = columns.gram(weights[None, None] / weights.sum(), slice(None), 0 * slots, slots, float)
    if problem.intercept:  # a column may have been centred on its median
        means = columns.rmatvec(weights / weights.sum())
        gram -= np.outer(means, means)
    return columns, dependence_in_gram(gram)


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


class Selection:
    """For one target.

    Columns are centred and scaled as they are selected, so those that never are cost no time.
    """

    def __init__(self, problem: Problem, parts: Parts | None = None, kinked: bool = False) -> None:
        self.problem, self.shape = problem, problem.shape
        self.parts = smooth, kinks = parts or declared_parts(problem)
        shape, loss = self.shape, problem.target.loss
        self.columns = _columns(problem)
        self.observed = y, _, offset = problem.observed.map(lambda a: a[self.columns.rows])
        self.corners = find_corners(loss, y) if kinked else None
        if kinked and self.corners is None:
            raise ValueError("InteriorPoint is for a loss of one eta with kinks; leave solver out")

        self.present = shape.present
        self.penalised = np.zeros(shape.size, bool) if kinks is None else kinks.zeroed()
        self.penalised &= shape.spread(True, False)
        self.kinks = kinks if isinstance(kinks, Kinks) else Kinks(1.0 * self.penalised)
        self.rest = self.kinks.feasible(np.zeros(shape.size))
        self.always = self.present & (~self.penalised | (self.rest != 0))
        """Marks those that no kink holds at zero."""
        self.quadratic, self._shiftless = loss.is_quadratic(y), loss.ignores_shifts(y)
        self._ridge = shape.spread(0.0 if smooth is None else smooth.ridge[: shape.p])
        self._sizes = target_sizes(y, offset)

    @property
    def shrinks_others(self) -> bool:
        """Whether a smooth term acts on coefficients that have no kink."""
        smooth, others = self.parts.smooth, ~self.penalised[: self.shape.p]
        if smooth is None:
            return False
        return bool((smooth.ridge[: self.shape.p][others] if smooth.is_ridge else others).any())

    def needed(self, marked: Array) -> Array:
        """The least selection that holds the parameters marked."""
        groups = self.kinks.groups
        marked = marked if groups is None else groups.sums(1.0 * marked) > 0
        return self.always | (marked & self.present)

    def restrict(self, chosen: Array) -> tuple[Array, Restricted]:
        """The numbers of the parameters marked, and the objective in them at a strength of 1."""
        table, columns = chosen.reshape(-1, self.shape.width), self.columns
        columns.hold(table.any(axis=0))
        output, slot = np.nonzero(table[:, columns.held])
        column = columns.held[slot]
        entries, scale = output * self.shape.width + column, columns.scale[column]
        (smooth, kinks), others = self.parts, None
        if smooth is not None and not smooth.is_ridge:
            others = Embedded(smooth.replace(ridge=0 * smooth.ridge), entries, scale, len(chosen))
        if kinks is None or not chosen[self.present].all():  # a user's prox needs all parameters
            kinks = self.kinks
        return entries, Restricted(
            smooth=SmoothPenalty(self._ridge[entries] / scale / scale, len(entries)),
            nonsmooth=kinks.take(entries).rescaled(scale),
            others=others,
            loss=self.problem.target.loss,
            observed=self.observed,
            sizes=self._sizes,
            columns=columns,
            output=output,
            slot=slot,
            shiftless=self._shiftless,
            quadratic=self.quadratic,
            learned=self.shape.learned,
            corners=self.corners,
        )

    def inward(self, x: Array, entries: Array, objective: Restricted) -> Array:
        """For each row of ``x``."""
        x = x[:, entries]
        x = x * self.columns.scale[objective.column] + self._shift(x, objective)
        return objective.centred(np.array([objective.feasible(row) for row in x]))

    def outward(self, found: Solutions, entries: Array, objective: Restricted) -> Solutions:
        def spread(values: Array) -> Array:
            x = np.zeros((*values.shape[:-1], self.shape.size))
            x[..., entries] = values
            return x

        coef = objective.centred(found.x) / self.columns.scale[objective.column]
        x = spread(objective.centred(coef - self._shift(coef, objective)))
        exact = found.exact.copy()
        for k in np.flatnonzero(found.status == Status.NO_MINIMUM.value):
            newton = exact[k].newton  # its step shows which parameters diverge
            exact[k] = exact[k]._replace(newton=newton._replace(direction=spread(newton.direction)))
        return found._replace(x=self.kinks.snapped(x), exact=exact)

    def _shift(self, coef: Array, objective: Restricted) -> Array:
        """What centring the columns adds to the intercepts."""
        shift, column = np.zeros_like(coef), objective.column
        if self.shape.intercept:
            owners = objective.output[:, None] == np.arange(objective.outputs)
            own = column == self.shape.p
            shift[:, own] = (coef * self.columns.centre[column]) @ owners[:, objective.output[own]]
        return shift
