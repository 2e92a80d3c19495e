"""A problem on any selection of its parameters, and the way back to the user's units."""

import functools

import numpy as np

from jaxlin.autodiff.corners import required_corners
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.data.on_host import HostRows
from jaxlin.matrices.matrix import Entries
from jaxlin.objectives import chain_rule
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.layout import Layout
from jaxlin.objectives.linear import LinearObjective, target_sizes
from jaxlin.objectives.penalty_parts import Parts, penalty_parts
from jaxlin.objectives.smooth_penalty import SmoothPenalty
from jaxlin.problems.plan import Plan
from jaxlin.problems.problem import Problem
from jaxlin.solvers.solutions import Solutions


def declared_parts(problem: Problem, intercept: bool | None = None) -> Parts:
    """The penalty as a function of the user's coefficients, and of an intercept if there is one."""
    units = problem.moments(exact=True).units if problem.standardize else 1.0
    shape = problem.shape if intercept is None else problem.shape._replace(intercept=intercept)
    return penalty_parts(problem.penalty, shape, units)


class Selection:
    """One target's problem, from which objectives in some of its parameters are taken.

    Columns are centred and scaled as they are selected, so those that never are cost no time.
    """

    def __init__(self, problem: Problem, plan: Plan, parts: Parts | None = None) -> None:
        self.problem, self.plan, self.shape = problem, plan, problem.shape
        self.parts = _, kinks = parts or declared_parts(problem)
        shape, loss = self.shape, problem.target.loss
        self.columns = problem.columns()
        self.observed = y, _, offset = problem.observed.map(lambda a: a[self.columns.rows])
        self.corners = required_corners(loss, y) if plan.solver.finds_kinks else None

        self.present = shape.present
        self.penalised = np.zeros(shape.size, bool) if kinks is None else kinks.zeroed()
        self.penalised &= shape.spread(True, False)
        self.kinks = kinks if isinstance(kinks, Kinks) else Kinks(1.0 * self.penalised)
        self.rest = self.kinks.feasible(np.zeros(shape.size))
        self.always = self.present & (~self.penalised | (self.rest != 0))
        """Marks those that no kink holds at zero."""
        self.quadratic, self.n = loss.is_quadratic(y), self.columns.n
        self._gauge = self.parts.centring(shape) if problem.ignores_shifts(loss, y) else None
        self._smooth = self.parts.smooth or SmoothPenalty(np.zeros(shape.size))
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

    def restrict(self, chosen: Array) -> tuple[Array, LinearObjective]:
        """The numbers of the parameters marked, and the objective in them at a strength of 1."""
        shape, loss, kinks = self.shape, self.problem.target.loss, self.parts.nonsmooth
        table = chosen.reshape(-1, shape.width)
        rows = self.problem.holding(self.columns, table.any(axis=0))
        held = self.columns.held
        table, scale = table[:, held], self.columns.scale[held]
        output, column = np.nonzero(table)
        entries = output * shape.width + held[column]
        if kinks is None or not chosen[self.present].all():  # a user's prox needs all parameters
            kinks = self.kinks
        return entries, LinearObjective(
            smooth=self._smooth.take(entries, scale[column]),
            nonsmooth=kinks.take(entries).rescaled(scale[column]),
            loss=loss,
            rows=rows,
            layout=Layout(
                loss.shape, scale, held < shape.p, None if table.all() else Entries(output, column)
            ),
            sizes=self._sizes,
            prefers_dense=len(entries) <= self.plan.max_factorised,
            gauge=None if self._gauge is None else self._gauge[held] & table.all(axis=0),
            learned=shape.learned,
            quadratic=self.quadratic,
            corners=self.corners,
            mean_weight=self.problem.weight / self.n,
        )

    def gradients(self, objective: LinearObjective, x: Array, slopes: Array | None = None) -> Array:
        """The loss's gradient in all parameters, in the user's units, at each row of ``x``.

        A loss with kinks needs the ``slopes`` that its solver chose.
        """
        shape, rows = self.shape, objective.rows
        if not isinstance(rows, HostRows):  # they hold every column
            table = objective.loss_and_table(x)[1].reshape(shape.rows, len(x), shape.width)
            return (table * self.columns.scale).swapaxes(0, 1).reshape(len(x), -1)
        if slopes is None:
            kernel = functools.partial(chain_rule.slopes, objective.loss, objective.layout.table(x))
            slopes = rows.joined(kernel, numbers=shape.rows * len(x))
        own = slopes.reshape(shape.rows, len(x), -1)[: shape.rows - shape.learned]
        gradients = np.zeros((len(x), shape.rows, shape.width))
        products = self.columns.rmatvec_all(own.reshape(-1, len(rows)))
        gradients[:, : len(own)] = products.reshape(len(own), len(x), -1).swapaxes(0, 1)
        return gradients.reshape(len(x), -1)

    def scales(self, entries: Array) -> Array:
        """What each of these parameters is multiplied by, in an objective of :meth:`restrict`."""
        return self.columns.scale[entries % self.shape.width]

    def inward(self, x: Array, entries: Array, objective: LinearObjective) -> Array:
        """The parameters of ``objective`` for each row of ``x``, which is in the user's units."""
        x = x[:, entries]
        x = x * self.scales(entries) + self._shift(x, entries)
        return objective.centred(np.array([objective.feasible(row) for row in x]))

    def outward(self, found: Solutions, entries: Array, objective: LinearObjective) -> Solutions:

        coef = objective.centred(found.x) / self.scales(entries)
        x = np.zeros((len(coef), self.shape.size))
        x[:, entries] = objective.centred(coef - self._shift(coef, entries))
        exact = found.exact.copy()
        for k in np.flatnonzero(found.status == Status.NO_MINIMUM.value):
            exact[k] = exact[k].spread(entries, self.shape.size)  # its step shows which diverge
        return found._replace(x=self.kinks.snapped(x), exact=exact)

    def _shift(self, coef: Array, entries: Array) -> Array:
        """What centring the columns adds to the intercepts."""
        shift, (output, column) = np.zeros_like(coef), np.divmod(entries, self.shape.width)
        if self.shape.intercept:
            own = column == self.shape.p
            shift[:, own] = (coef * self.columns.centre[column]) @ (output[:, None] == output[own])
        return shift
