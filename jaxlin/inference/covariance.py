"""The covariance of a smooth fit: ``H^-1 M H^-1``, for the Hessian H and a choice of M."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.analysis.leverage import inverse_root, left_out_slopes, leverages, row_runs
from jaxlin.autodiff.evaluator import evaluate
from jaxlin.coordinates.design import WELL_CONDITIONED, Design
from jaxlin.coordinates.selection import Selection
from jaxlin.core.control import EPSILON, Array
from jaxlin.core.record import Record, static
from jaxlin.inference.dispersion import dispersion
from jaxlin.inference.estimates import Estimates
from jaxlin.inference.few_units import Information, information
from jaxlin.inference.reliability import require_reliable_curvature
from jaxlin.matrices.tiles import Tiles
from jaxlin.models.params import Params
from jaxlin.problems.problem import Problem
from jaxlin.results.prediction import Response
from jaxlin.routes.run import Answer
from jaxlin.solvers.solutions import Solutions
from jaxlin.steps.cholesky import SINGULAR


class Middle(NamedTuple):
    matrix: Array
    """M, in coordinates where H is the identity."""
    dispersion: float | None = None
    leverages: Array | None = None
    """For a sandwich, each row's."""


class Sandwich:
    """For one target and a smooth penalty, at the solution in ``answer``."""

    def __init__(self, problem: Problem, answer: Answer) -> None:
        self._design: Design | None = None
        self._factorise(problem, np.column_stack([answer.coef, answer.intercept]))
        free = problem.shape.p and not (problem.penalty.terms or problem.sparse)
        if free and self._pivot < WELL_CONDITIONED**-2:
            self._orthogonalise(problem, answer)
        require_reliable_curvature(self._objective, self._x)
        if not self._pivot >= SINGULAR:
            raise ValueError(
                "the Hessian is singular at the fit, so some estimates have no standard error. "
                "Drop columns that are nearly dependent or that few rows inform, or use "
                "jl.bootstrap"
            )
        self._information = self._root @ self._curvature @ self._root.T
        self.rows = len(self._objective.observed.y)
        self.residual_df = float(np.round(self.rows - self._information.trace(), 4))

    def _factorise(self, problem: Problem, rows: Array) -> None:
        self._selection = selection = Selection(problem)
        self._entries, objective = selection.restrict(selection.present)
        x = rows[:, : selection.shape.width].reshape(1, -1)
        self._objective, (self._x,) = objective, selection.inward(x, self._entries, objective)
        self._curvature, every = objective.loss_hessian(self._x), np.ones(len(self._x), bool)
        hessian = objective.lent(objective.with_penalty(self._curvature.copy(), self._x), every)
        self._root, self._pivot = inverse_root(hessian, every)

    def _orthogonalise(self, problem: Problem, answer: Answer) -> None:
        """Forming the Hessian squares the condition number, which orthogonal columns can spare."""
        matrix = Tiles(problem.X, compact=False)
        design = Design.of(
            matrix, problem.weights, problem.penalty, problem.shape, False
        ).conditioned()
        if design.basis is not None and design.basis.shape[1] == problem.shape.p:
            self._design, x = design, design.inward(answer.coef, answer.intercept)
            self._factorise(problem._replace(X=design.matrix.X), x.reshape(len(answer.coef), -1))

    def model_based(self, scaled: bool) -> Middle:
        """The information, times an estimate of the dispersion if that is unknown."""
        if not scaled:
            return Middle(self._information)
        objective = self._objective
        factor = reported = dispersion(objective, self._x, self._information.trace())
        if objective.quadratic:
            diagonals = np.einsum("kkn->kn", objective.curvatures(self._x))
            curvatures = (diagonals / objective.weighted(1.0)).ravel()
            if np.ptp(curvatures) <= 1e-12 * curvatures[0]:
                # This is the residual variance, whatever the loss's scale.
                reported = factor / curvatures[0]
        return Middle(factor * self._information, reported)

    def robust(self, *, left_out: bool = False, clusters: Array | None = None) -> Middle:
        """The scatter of the rows' scores, or of their sums within ``clusters``."""
        objective, size = self._objective, len(self._x)
        total = np.zeros((size if clusters is None else clusters.max() + 1, size))
        traces = np.zeros(self.rows)
        for rows in row_runs(objective):
            slopes, curvatures = (
                objective.slopes(self._x, rows),
                objective.curvatures(self._x, rows),
            )
            leverage = leverages(objective, self._root, rows)
            traces[rows] = np.einsum("kln,kln->n", leverage, curvatures)
            if left_out:
                slopes = left_out_slopes(leverage, curvatures, slopes)
                if np.isnan(slopes).any():
                    row = self._selection.problem.live[rows][np.isnan(slopes).any(axis=0)][0]
                    raise ValueError(
                        f"row {row} has a leverage of 1: it alone decides some coefficient, whose "
                        "error its residual cannot show. Drop it or the column that picks it out, "
                        "or use jl.bootstrap"
                    )
            scores = slopes[objective.output] * objective.columns.panel(rows)[objective.slot]
            if clusters is None:
                total += scores @ scores.T
            else:
                np.add.at(total, clusters[rows], scores.T)
        if clusters is not None:
            total = total.T @ total * (len(total) / (len(total) - 1))
        return Middle(self._root @ total @ self._root.T, leverages=traces)

    @property
    def is_exact_fit(self) -> bool:
        """Whether the slopes are no more than rounding the etas would leave."""
        objective, x = self._objective, self._x
        if objective.outputs > 1:
            return False
        blur = 100 * EPSILON * abs(objective.eta(x[None])).max() * abs(objective.curvatures(x))
        return bool(abs(objective.slopes(x)).sum() <= blur.sum())

    def information(
        self, factor: Array, middle: Middle, clusters: Array | None, *, left_out: bool
    ) -> Information:
        """How well the ``robust`` errors of the estimates in ``factor`` are known."""
        units = np.arange(self.rows) if clusters is None else clusters
        own = self._objective, self._x, self._root, factor, units, middle.leverages
        found = information(*own, left_out=left_out)
        if clusters is None:
            return found
        return found._replace(shown=found.shown * (clusters.max() + 1) / clusters.max())

    def factor(self, estimates: Estimates, response: Response) -> Array:
        """How the ``estimates`` change with each coordinate in which H is the identity."""
        selection, shape, count = self._selection, self._selection.shape, len(self._root)
        moves = selection.outward(Solutions.unsolved(self._root), self._entries, self._objective).x
        moves = moves.reshape(count * shape.rows, -1)
        coef, levels = moves[:, : shape.p], moves[:, shape.p :].sum(axis=1)
        if self._design is not None:
            coef, levels = self._design.outward(moves)
        coef, levels = coef.reshape(count, shape.rows, -1), levels.reshape(count, shape.rows)
        params, own = {}, shape.rows - shape.learned
        if (learned := response.learned) is not None:
            levels = learned.settled(levels)
            params = {
                "": levels[:, own:]
                @ evaluate(_Values.jacobian, _Values(learned.params), response.moves).T
            }
        return estimates.flat(coef[:, :own].transpose(0, 2, 1), levels[:, :own], params)


class _Values(Record):
    params: Params = static()

    def jacobian(self, moves: Array) -> Array:
        def flat(moves: Array) -> Array:
            return jax.numpy.concatenate([a.ravel() for a in self.params.values(moves).values()])

        return jax.jacfwd(flat)(moves)
