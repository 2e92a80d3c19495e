"""Approximate leave-one-out: one Newton step from the full fit towards the fit without each row.

See Rahnama Rad and Maleki (2020), *A scalable estimate of the out-of-sample prediction error via
approximate leave-one-out cross-validation*. Coefficients at a kink are held there.
"""

from collections.abc import Iterator

import numpy as np

from jaxlin.analysis.leverage import inverse_root, left_out_slopes, leverages, row_runs
from jaxlin.coordinates.selection import Selection
from jaxlin.core.control import Array
from jaxlin.models.terms import Custom
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.restricted import DENSE_PARAMETERS, Restricted
from jaxlin.problems.problem import Problem
from jaxlin.routes import choice

PENCIL_RANGE = 1e4  # a basis loses this factor in precision at a strength this far from its own


def require_leave_one_out(problem: Problem) -> None:
    if choice.has_kinks(problem):
        raise ValueError(
            'folds="alo" needs a smooth loss, but this has kinks; use a number of folds'
        )
    if problem.penalty.nonsmooth.has(Custom):
        raise ValueError(
            f'folds="alo" cannot tell which coefficients {problem.penalty.nonsmooth} holds at a '
            "kink; use a number of folds"
        )


def left_out_etas(problem: Problem, lams: Array, coef: Array, intercept: Array) -> Iterator[Array]:
    """For one target and each strength, the etas of shape (outputs, rows of positive weight)."""
    selection, shared = Selection(problem), None
    for lam, w, b in zip(lams, coef, intercept, strict=True):
        x = np.column_stack([w, b])[:, : selection.shape.width].ravel()
        entries, objective = selection.restrict(selection.needed(x != 0))
        if not objective.dense:
            raise ValueError(
                f'folds="alo" is limited to {DENSE_PARAMETERS:,} coefficients other than zero, but '
                f"there are {len(entries):,}; use a number of folds"
            )
        (inner,) = selection.inward(x[None], entries, objective)
        eta, curvatures = objective.eta(inner[None])[:, 0], objective.curvatures(inner)
        if _is_one_pencil(problem, objective) and lam > 0:
            if shared is None or not 1 / PENCIL_RANGE < lam / shared.lam < PENCIL_RANGE:
                penalty = objective.with_penalty(np.zeros((len(inner),) * 2), inner)
                shared = _Pencil(objective, curvatures, penalty, lam)
            leverage = shared.leverage(lam)
        else:
            assert isinstance(objective.nonsmooth, Kinks)
            face = objective.nonsmooth.times(lam).face(inner)
            hessian = objective.gram(curvatures) + lam * objective.with_penalty(
                np.zeros((len(inner),) * 2), inner
            )
            if face.bend is not None:
                hessian += face.bend.matrix()
            root = inverse_root(objective.lent(hessian, face.free), face.free)[0]
            leverage = np.dstack([leverages(objective, root, rows) for rows in row_runs(objective)])
        slopes = left_out_slopes(leverage, curvatures, objective.slopes(inner))
        yield eta + np.einsum("kln,ln->kn", leverage, slopes)


def _is_one_pencil(problem: Problem, objective: Restricted) -> bool:
    penalty = problem.penalty
    fixed = objective.quadratic and not penalty.nonsmooth.terms and not penalty.has(Custom)
    return fixed and objective.outputs == 1


class _Pencil:
    """The Hessians ``G + lam * P`` of a quadratic model, which one basis makes all diagonal."""

    def __init__(
        self, objective: Restricted, curvatures: Array, penalty: Array, lam: float
    ) -> None:
        hessian = objective.gram(curvatures) + lam * penalty
        root = inverse_root(hessian, np.ones(len(hessian), bool))[0]
        self.lam, (self._rates, vectors) = lam, np.linalg.eigh(root @ penalty @ root.T)
        self._squares = objective.columns.matvec(vectors.T @ root)
        self._squares **= 2

    def leverage(self, lam: float) -> Array:
        return (1 / (1 + (lam - self.lam) * self._rates.clip(0)) @ self._squares)[None, None]
