"""The covariance of a smooth fit: ``H^-1 M H^-1``, for the Hessian H and a choice of M."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.analysis.leverage import inverse_root, left_out_slopes, leverages
from jaxlin.autodiff.by_row import curvatures_at
from jaxlin.coordinates.design import WELL_CONDITIONED, Design
from jaxlin.core.control import EPSILON
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array
from jaxlin.data.in_memory import Execution
from jaxlin.inference.dispersion import dispersion
from jaxlin.inference.estimates import Estimates
from jaxlin.inference.few_units import HEAVY, Directions, HeavyUnits
from jaxlin.inference.reliability import require_reliable_curvature
from jaxlin.interpreter.evaluator import evaluate
from jaxlin.models.params import Params
from jaxlin.objectives.rows_at import RowsAt, rows_in_a_part, sum_over_rows
from jaxlin.problems.plan import Traits
from jaxlin.problems.problem import Problem
from jaxlin.problems.traits import planned
from jaxlin.results.prediction import Response
from jaxlin.routes.answer import Answer
from jaxlin.steps.cholesky import SINGULAR


class Middle(NamedTuple):
    """The middle of a sandwich, with what was learnt in finding it."""

    matrix: Array
    """M, in coordinates where H is the identity."""
    dispersion: float | None = None
    heavy: Directions | None = None
    """For a sandwich, the parts of H from the rows or clusters that have much of it."""
    clusters: int = 0


class Sandwich:
    """The Hessian of one target's smooth objective at its solution, and middles to go with it."""

    def __init__(self, problem: Problem, answer: Answer) -> None:
        problem, plan = planned(problem, None, Traits())
        self._problem, self._answer = problem, answer
        if problem.summary.placement.is_on_host:
            plan = plan._replace(execution=Execution.NUMPY)
        self._factorise(design := Design.of(problem, plan))
        free = problem.shape.p and not (problem.penalty.terms or problem.sparse)
        if free and self._pivot < WELL_CONDITIONED**-2:
            # Forming the Hessian squares the condition number, which orthogonal columns spare.
            design = design.conditioned()
            if design.basis is not None and design.basis.shape[1] == problem.shape.p:
                self._factorise(design)
        require_reliable_curvature(self._objective, self._x)
        if not self._pivot >= SINGULAR:
            raise ValueError(
                "the Hessian is singular at the fit, so some estimates have no standard error. "
                "Drop columns that are nearly dependent or that few rows inform, or use "
                "jl.bootstrap"
            )
        self._information = self._root @ self._curvature @ self._root.T
        self.rows = len(self._objective.rows)
        self.residual_df = float(np.round(self.rows - self._information.trace(), 4))

    def _factorise(self, design: Design) -> None:
        problem, answer, loss = self._problem, self._answer, self._problem.target.loss
        whole = design.objective(loss, problem.target.y, problem.offset)
        whole = whole.replace(quadratic=loss.is_quadratic(problem.target.y))
        self._design, (self._entries, objective) = design, whole.without_idle()
        x = objective.centred(design.inward(answer.coef, answer.intercept)[self._entries])
        self._objective, self._x, self._curvature = objective, x, objective.loss_hessian(x)
        hessian = objective.fix_gauge(self._curvature.copy(), objective.gauge)
        if objective.smooth is not None:
            hessian = objective.smooth.added_to(hessian, x)
        self._root, self._pivot = inverse_root(hessian, np.ones(len(x), bool))

    def _sum(self, function: Callable[[RowsAt], Any]) -> Any:
        return sum_over_rows(self._objective, self._x, function)

    def _visit(self, function: Callable[[RowsAt], None]) -> None:
        """One pass over this process's rows, for what does not add up."""
        objective, x = self._objective, self._x
        most = rows_in_a_part(objective)
        objective.rows.visit(lambda rows: function(RowsAt(objective, x, rows)), most)

    def model_based(self, scaled: bool) -> Middle:
        """The information, times an estimate of the dispersion if that is unknown."""
        if not scaled:
            return Middle(self._information)
        parameters = self._information.trace()
        factor = dispersion(self._problem, self._answer, self._objective, self._x, parameters)
        # For least squares it is the residual variance, whatever the loss's scale.
        return Middle(factor * self._information, factor / (self._common_curvature() or 1.0))

    def _common_curvature(self) -> float | None:
        """The curvature of a quadratic loss, if it is the same for every row and output."""
        loss, y = self._objective.loss, self._problem.target.y[self._problem.live[:1]]
        if not self._objective.quadratic:
            return None
        first = curvatures_at(loss, np.zeros((*loss.shape, 1)), y).flat[0]

        def others(rows: RowsAt) -> np.intp:
            curvatures = np.einsum("kkn->kn", rows.curvatures) / rows.weights
            return np.count_nonzero(abs(curvatures - first) > 1e-12 * first)

        return None if self._sum(others) else float(first)

    def robust(self, *, left_out: bool) -> Middle:
        """The scatter of the rows' scores."""
        heavy, alone, total = HeavyUnits(self._root), list[int](), np.zeros_like(self._curvature)

        def add(rows: RowsAt) -> None:
            leverage = leverages(rows, self._root)
            slopes = rows.slopes
            positions = rows.positions
            heavy.add(rows, positions, _traces(rows, leverage) > HEAVY)
            if left_out:
                slopes = left_out_slopes(leverage, rows.curvatures, slopes)
                alone.extend(positions[np.isnan(slopes).any(axis=0)][:1].tolist())
            scores = _scores(rows, slopes)
            total[:] += scores @ scores.T

        self._visit(add)
        total = self._problem.sum_over_hosts(total)
        found = self._problem.gather(lambda: alone) if np.isnan(total).any() else []
        if any(found):
            raise ValueError(
                f"row {min(itertools.chain(*found))} has a leverage of 1: it alone decides some "
                "coefficient, whose error its residual cannot show. Drop it or the column that "
                "picks it out, or use jl.bootstrap"
            )
        directions = heavy.on_all_hosts(self._problem, are_rows=True)
        return Middle(self._root @ total @ self._root.T, heavy=directions)

    def clustered(self, clusters: Array) -> Middle:
        """The scatter of the scores' sums within clusters, given the cluster of each row."""
        sums = np.zeros((clusters.max() + 1, 2 + len(self._x)))

        def add(rows: RowsAt) -> None:
            traces = _traces(rows, leverages(rows, self._root))
            terms = np.vstack([np.ones(len(rows)), traces, _scores(rows, rows.slopes)])
            np.add.at(sums, clusters[rows.positions], terms.T)

        self._visit(add)
        sums = self._problem.sum_over_hosts(sums)
        count, is_heavy, scores = np.count_nonzero(sums[:, 0]), sums[:, 1] > HEAVY, sums[:, 2:]
        heavy = HeavyUnits(self._root)

        def collect(rows: RowsAt) -> None:
            units = clusters[rows.positions]
            heavy.add(rows, units, is_heavy[units])

        if is_heavy.any():
            self._visit(collect)
        total = scores.T @ scores * (count / (count - 1))
        directions = heavy.on_all_hosts(self._problem, are_rows=False)
        return Middle(self._root @ total @ self._root.T, heavy=directions, clusters=int(count))

    @property
    def is_exact_fit(self) -> bool:
        """Whether the slopes are no more than rounding the etas would leave."""

        def excess(rows: RowsAt) -> float:
            rounding = 100 * EPSILON * abs(rows.eta).max() * abs(rows.curvatures)
            return abs(rows.slopes).sum() - rounding.sum()

        return self._objective.layout.outputs == 1 and bool(self._sum(excess) <= 0)

    def factor(self, estimates: Estimates, response: Response) -> Array:
        """How the ``estimates`` change with each coordinate in which H is the identity."""
        shape = self._problem.shape
        moves = np.zeros((len(self._root), shape.size))
        moves[:, self._entries] = self._objective.centred(self._root)
        coef, levels = self._design.outward_each(moves)
        if self._objective.gauge is not None:
            levels -= levels.mean(axis=1, keepdims=True)
        params, own = {}, shape.rows - shape.learned
        if (learned := response.learned) is not None:
            levels = learned.settled(levels)
            jacobian = evaluate(_Values.jacobian, _Values(learned.params), response.moves)
            params = {"": levels[:, own:] @ jacobian.T}
        return estimates.flat(coef[:, :own].transpose(0, 2, 1), levels[:, :own], params)


def _scores(rows: RowsAt, slopes: Array) -> Array:
    """The gradient of each row's loss in the parameters, of shape (parameters, rows)."""
    return slopes[rows.objective.layout.output] * rows.design


def _traces(rows: RowsAt, leverage: Array) -> Array:
    """The leverage of each row as one number. They add up to the number of parameters."""
    return np.einsum("kln,kln->n", leverage, rows.curvatures)


class _Values(Record):
    """The learned parameters' values, as a function of the numbers that stand for them."""

    params: Params = static()

    def jacobian(self, moves: Array) -> Array:
        def flat(moves: Array) -> Array:
            return jax.numpy.concatenate([a.ravel() for a in self.params.values(moves).values()])

        return jax.jacfwd(flat)(moves)
