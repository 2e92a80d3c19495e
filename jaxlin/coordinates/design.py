"""X in a solver's coordinates, which are improved if its columns are nearly dependent."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.coordinates.scaling import Coordinates
from jaxlin.core.types import Array
from jaxlin.data.base import Observed
from jaxlin.data.columns import has_exact_moments
from jaxlin.data.in_memory import Execution
from jaxlin.inputs.checks import live_rows
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.dependence import Dependence, find_dependence
from jaxlin.objectives.linear import LinearObjective, target_sizes
from jaxlin.objectives.penalty_parts import Parts
from jaxlin.objectives.smooth_penalty import SmoothPenalty
from jaxlin.problems.plan import Plan
from jaxlin.problems.problem import Problem
from jaxlin.solvers.starts import ConstantEtas

WELL_CONDITIONED = 1e4  # the Hessian squares this, which leaves Cholesky's method half the digits


class Design(Coordinates):
    """All the columns of X, centred and scaled, from which objectives are made.

    If they are ill conditioned, a solver gets orthogonal combinations of them instead.
    """

    problem: Problem
    """Its X holds those combinations, if there are any."""
    plan: Plan
    rare: Array | None
    dependence: Dependence | None = None
    basis: Array | None = None
    """The combinations of the scaled columns that a solver gets, if it does not get those."""

    @staticmethod
    def of(problem: Problem, plan: Plan) -> Design:
        moments = problem.robust_moments()
        model = problem.penalty, problem.shape, problem.standardize
        return Design.suiting(
            moments, problem.weight, *model, problem=problem, plan=plan, rare=moments.rare
        )

    @property
    def intercept(self) -> bool:
        return self.shape.intercept

    def find_dependence(self) -> Dependence:
        return self._dependence_and_means()[0]

    def _dependence_and_means(self) -> tuple[Dependence, Array]:
        """The means are those of the scaled columns, which need not have been centred on them."""
        p, smooth, weight = self.shape.p, self.parts.smooth, self.problem.weight
        ridge = np.zeros(p) if smooth is None else np.sqrt(smooth.ridge[:p] / weight)
        factor = self.problem.triangular_factor(self.centre, self.scale) / np.sqrt(weight)
        means = factor[0, 1:] / factor[0, 0] if self.intercept else np.zeros(p)
        return find_dependence(factor, self.centre / self.scale, ridge, self.intercept), means

    def conditioned(self) -> Design:
        """The same model without dependent columns, and with orthogonal ones if need be."""
        problem, p, (found, means) = self.problem, self.shape.p, self._dependence_and_means()
        pivots = abs(found.factor.diagonal()) / np.linalg.norm(found.factor, axis=0)
        smooth = self.parts.smooth and SmoothPenalty(self.parts.smooth.ridge)
        if not len(pivots) or (p < problem.summary.n and pivots.min() * WELL_CONDITIONED > 1):
            return self.replace(dependence=found, parts=Parts(smooth, None))

        basis = np.zeros((p, len(found.kept)))
        basis[found.kept] = scipy.linalg.solve_triangular(found.factor, np.eye(len(found.kept)))
        if smooth is not None:
            smooth = SmoothPenalty.on_combinations(
                smooth.ridge[:p], self._widened(basis), self.shape.rows
            )
        centre = self.centre
        if abs(means @ basis).max() > WELL_CONDITIONED**0.5:  # one would be about constant
            centre = centre + self.scale * means
        problem, parts = problem.rotated(centre, self.scale, basis), Parts(smooth, None)
        return self.replace(
            problem=problem, centre=centre, dependence=found, basis=basis, rare=None, parts=parts
        )

    def objective(self, loss: RowLoss, y: NDArray[Any], offset: Array | None) -> LinearObjective:
        problem, plan, p = self.problem, self.plan, self.problem.X.shape[1]
        shape, scaling, scale = self.shape._replace(p=p), self.scaling, self.scale
        idle = ~shape.present
        if self.basis is not None:
            scaling, scale = Scaling(np.zeros(p), np.ones(p), self.ones), np.ones(p)
        elif self.dependence is not None:
            idle.reshape(shape.rows, -1)[:, self.dependence.dropped] = True
        live, is_program = live_rows(problem.weights), plan.execution is Execution.PROGRAM
        n = problem.summary.n
        return LinearObjective(
            *self.parts,
            loss=loss,
            rows=problem.rows(Observed(y, problem.weights, offset), scaling, plan.execution),
            layout=self.layout(loss, scale),
            sizes=target_sizes(y[live], None if offset is None else offset[live]),
            prefers_dense=plan.factorised,
            gauge=1.0 * self.parts.centring(shape) if loss.ignores_shifts(y[live]) else None,
            idle=1.0 * idle if idle.any() else None,
            learned=shape.learned,
            mean_weight=problem.weight / n,
            rare=None if is_program or self.rare is None else self._widened(1.0 * self.rare) > 0,
            has_sampled_scales=not is_program and not has_exact_moments(n, p),
            unevenness=problem.unevenness,
        )

    def emptied(self) -> Design:
        """A design that has let go of its rows, but can still map parameters."""
        return self.replace(problem=None)

    def constant_etas(self, observed: Observed) -> ConstantEtas:
        X = self.problem.X
        row = X[0 if self.problem.weights is None else self.problem.weights.argmax()]
        return ConstantEtas.of(self.shape._replace(p=X.shape[1]), row, observed)

    def _own(self, slopes: Array) -> Array:
        if self.dependence is not None:
            slopes = self.dependence.folded(slopes)
            if self.basis is not None:
                slopes = slopes[:, self.dependence.kept] @ self.dependence.factor.T
        return slopes

    def slopes(self, x: Array) -> Array:
        if self.basis is None:
            return super().slopes(x)
        columns = self.basis.shape[1]
        return x.reshape(-1, columns + self.ones)[:, :columns] @ self.basis.T

    def _chosen(self, x: Array) -> Array:
        """The shortest of the coefficients that are as good as ``x``."""
        slopes, dependence = self.slopes(x), self.dependence
        return slopes if dependence is None else dependence.shortest(slopes, 1 / self.penalised)
