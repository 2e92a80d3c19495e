"""Approximate leave-one-out: one Newton step from the full fit towards the fit without each row.

See Rahnama Rad and Maleki (2020), *A scalable estimate of the out-of-sample prediction error via
approximate leave-one-out cross-validation*. Coefficients at a kink are held there.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from jaxlin.core.control import TINY, Array
from jaxlin.fitting import choice
from jaxlin.fitting.problem import Problem
from jaxlin.fitting.selection import Selection
from jaxlin.models.penalties import Custom
from jaxlin.objectives.by_row import slopes_at
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.restricted import DENSE_PARAMETERS, Restricted
from jaxlin.solvers.cholesky import DAMPING, factorise

PANEL_ELEMENTS = 2**20
PENCIL_RANGE = 1e4  # a basis loses this factor in precision at a strength this far from its own
INTERPOLATED = 1e-8  # a row whose leverage is this near 1 has no step to be left out by


def require_leave_one_out(problem: Problem) -> None:
    if choice.for_kinks(problem, None) is not None:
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
            leverage = _leverage(
                objective, _inverse_root(objective.lent(hessian, face.free), face.free)
            )
        y, weights, _ = selection.observed
        slopes = slopes_at(objective.loss, eta.reshape(*objective.loss.shape, -1), y)[1]
        yield eta + _step(
            leverage, curvatures, slopes.reshape(eta.shape) * (1 if weights is None else weights)
        )


def _inverse_root(hessian: Array, free: Array) -> Array:
    """``root.T @ root`` is the inverse of the free part. Damping leaves singular directions out."""
    root = np.zeros((np.count_nonzero(free), len(free)))
    if len(root):
        factor = factorise(hessian, abs(hessian.diagonal()) + TINY, free, 1e-3 * DAMPING)
        root[:, free] = np.tril(lapack.dtrtri(factor.lower, lower=True)[0]) * factor.unit
    return root


def _leverage(objective: Restricted, root: Array) -> Array:
    """``z' H^-1 z`` for each row, of shape (outputs, outputs, rows)."""
    Z, outputs = objective.columns.values, objective.outputs
    own = [objective.output == k for k in range(outputs)]
    roots, parts = [root[:, marked] for marked in own], []
    step = max(64, PANEL_ELEMENTS // (outputs * len(root) + 1))
    for first in range(0, Z.shape[1], step):
        panel = Z[:, first : first + step]
        whitened = np.array([r @ panel[objective.slot[m]] for r, m in zip(roots, own, strict=True)])
        parts.append(np.einsum("kmn,lmn->kln", whitened, whitened))
    return np.concatenate(parts, axis=2)


def _step(leverage: Array, curvatures: Array, slopes: Array) -> Array:
    """How far each row's eta moves when the row is left out, by Woodbury's identity."""
    if len(slopes) == 1:
        rest = 1 - leverage[0] * curvatures[0]
        return leverage[0] * slopes / np.where(rest > INTERPOLATED, rest, np.nan)
    system = np.eye(len(slopes)) - np.einsum("kjn,jln->nkl", leverage, curvatures)
    return np.linalg.solve(system, np.einsum("kln,ln->nk", leverage, slopes)[..., None])[..., 0].T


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
        root = _inverse_root(hessian, np.ones(len(hessian), bool))
        self.lam, (self._rates, vectors) = lam, np.linalg.eigh(root @ penalty @ root.T)
        self._squares = (vectors.T @ root) @ objective.columns.values
        self._squares **= 2

    def leverage(self, lam: float) -> Array:
        return (1 / (1 + (lam - self.lam) * self._rates.clip(0)) @ self._squares)[None, None]
