"""X in a solver's coordinates, which are improved if its columns are nearly dependent."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.autodiff.corners import required_corners
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.coordinates.dependent import DependentColumns
from jaxlin.coordinates.scaling import Coordinates
from jaxlin.core.types import Array, Scalar
from jaxlin.data.base import Observed
from jaxlin.data.columns import has_exact_moments
from jaxlin.data.in_memory import Execution
from jaxlin.inputs.checks import live_rows
from jaxlin.inputs.sparse import Sparse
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
    means: Array | None = None
    """Those of the scaled columns, which are known once their dependence is."""
    basis: Array | None = None
    """The combinations of the scaled columns that a solver gets, if it does not get those."""

    @staticmethod
    def of(problem: Problem, plan: Plan) -> Design:
        moments = problem.robust_moments()
        model = problem.penalty, problem.shape, problem.standardize
        return Design.suiting(
            moments, problem.weight, *model, problem=problem, plan=plan, rare=moments.rare
        )

    def with_dependence(self) -> Design:
        """The same coordinates, knowing which columns depend on others."""
        problem, shape, smooth = self.problem, self.shape, self.parts.smooth
        if problem.sparse:  # a QR factorisation would make it dense
            found = DependentColumns(problem, np.ones(shape.p, bool)).exact_dependence()
            return self.replace(dependence=found, means=np.zeros(shape.p))
        weight = problem.weight
        ridge = np.zeros(shape.p) if smooth is None else np.sqrt(smooth.ridge[: shape.p] / weight)
        factor = problem.triangular_factor(self.centre, self.scale) / np.sqrt(weight)
        means = factor[0, 1:] / factor[0, 0] if shape.intercept else np.zeros(shape.p)
        found = find_dependence(factor, self.centre / self.scale, ridge, shape.intercept)
        return self.replace(dependence=found, means=means)

    def conditioned(self) -> Design:
        """The same model without dependent columns, and with orthogonal ones if need be."""
        known, problem, p = self.with_dependence(), self.problem, self.shape.p
        found, means = known.dependence, known.means
        assert found is not None and means is not None
        pivots = abs(found.factor.diagonal()) / np.linalg.norm(found.factor, axis=0)
        smooth = self.parts.smooth and SmoothPenalty(self.parts.smooth.ridge)
        if not len(pivots) or (p < problem.summary.n and pivots.min() * WELL_CONDITIONED > 1):
            return known.replace(parts=Parts(smooth, None))

        basis = np.zeros((p, len(found.kept)))
        basis[found.kept] = np.linalg.inv(found.factor)
        if smooth is not None:
            smooth = SmoothPenalty.on_combinations(
                smooth.ridge[:p], self._widened(basis), self.shape.rows
            )
        centre = self.centre
        if abs(means @ basis).max() > WELL_CONDITIONED**0.5:  # one would be about constant
            centre, means = centre + self.scale * means, 0 * means
        problem, parts = problem.rotated(centre, self.scale, basis), Parts(smooth, None)
        return known.replace(
            problem=problem, centre=centre, means=means, basis=basis, rare=None, parts=parts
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
        n, is_shiftless = problem.summary.n, problem.ignores_shifts(loss, y[live])
        rows = problem.rows(Observed(y, problem.weights, offset), scaling, plan.execution)
        return LinearObjective(
            *self.parts,
            loss=loss,
            rows=rows.copied() if plan.copied else rows,
            layout=self.layout(loss, scale),
            sizes=target_sizes(y[live], None if offset is None else offset[live]),
            prefers_dense=plan.factorised,
            gauge=1.0 * self.parts.centring(shape) if is_shiftless else None,
            idle=1.0 * idle if idle.any() else None,
            learned=shape.learned,
            corners=required_corners(loss, y[live]) if plan.solver.finds_kinks else None,
            mean_weight=problem.weight / n,
            rare=None if is_program or self.rare is None else self._widened(1.0 * self.rare) > 0,
            has_sampled_scales=not (is_program or problem.sparse or has_exact_moments(n, p)),
            unevenness=problem.unevenness,
        )

    def emptied(self) -> Design:
        """A design that has let go of its rows, but can still map parameters."""
        return self.replace(problem=None)

    def constant_etas(self, observed: Observed) -> ConstantEtas:
        X, weights = self.problem.X, self.problem.weights
        k, live = 0 if weights is None else weights.argmax(), live_rows(weights)
        row = X.csr[[k]].toarray()[0] if isinstance(X, Sparse) else X[k]
        return ConstantEtas.of(
            self.shape._replace(p=X.shape[1]), row, observed.map(lambda values: values[live])
        )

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

    def _chosen(self, x: Array) -> tuple[Array, Scalar]:
        """The shortest of the coefficients that are as good as those in ``x``."""
        slopes = self.slopes(x)
        if self.dependence is None or self.means is None:
            return slopes, 0.0
        shortest = self.dependence.shortest(slopes, 1 / self.penalised)
        # Dependent columns combine to a constant, which is zero only if they are centred on means.
        return shortest, (slopes - shortest) @ self.means
