"""Approximate leave-one-out: one Newton step from the full fit towards the fit without each row.

See Rahnama Rad and Maleki (2020), *A scalable estimate of the out-of-sample prediction error via
approximate leave-one-out cross-validation*. Coefficients at a kink are held there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.analysis.leverage import inverse_root, left_out_slopes, leverages
from jaxlin.coordinates.selection import Selection
from jaxlin.core.types import Array
from jaxlin.data.on_host import HostRows
from jaxlin.models.terms import Custom
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.rows_at import RowsAt, rows_in_a_part
from jaxlin.problems.plan import FACTORISED_IN_USE, Plan
from jaxlin.problems.problem import Problem
from jaxlin.problems.traits import has_kinks

PENCIL_RANGE = 1e4  # a basis loses this factor in precision at a strength this far from its own


def require_leave_one_out(problem: Problem) -> None:
    if has_kinks(problem):
        raise ValueError(
            'folds="alo" needs a smooth loss, but this has kinks; use a number of folds'
        )
    if problem.penalty.nonsmooth.has(Custom):
        raise ValueError(
            f'folds="alo" cannot tell which coefficients {problem.penalty.nonsmooth} holds at a '
            "kink; use a number of folds"
        )


class LeftOut:
    """One target's fits, from which any row's eta without that row can be found."""

    def __init__(self, problem: Problem, plan: Plan) -> None:
        self._selection = Selection(problem, plan)
        self._pencil: _Pencil | None = None

    def at(self, lam: float, coef: Array, intercept: Array) -> AtStrength:
        """Prepare the fit at one strength. In memory, it lasts only until the next call."""
        selection = self._selection
        x = np.column_stack([coef, intercept])[:, : selection.shape.width].ravel()
        entries, objective = selection.restrict(selection.needed(x != 0))
        if not objective.dense:
            raise ValueError(
                f'folds="alo" is limited to {FACTORISED_IN_USE:,} coefficients other than zero, '
                f"but there are {len(entries):,}; use a number of folds"
            )
        (x,) = selection.inward(x[None], entries, objective)
        if not (_is_one_pencil(selection.problem, objective) and lam > 0):
            root = _root_off_kinks(objective.at(lam), x)
            return AtStrength(objective, x, lambda rows: _leverages_in_parts(rows, root))
        if self._pencil is None or not 1 / PENCIL_RANGE < lam / self._pencil.lam < PENCIL_RANGE:
            self._pencil = _Pencil(RowsAt(objective, x), lam)
        leverage = self._pencil.leverage(lam)
        return AtStrength(objective, x, lambda _: leverage)


class AtStrength(NamedTuple):
    """One fit, with the function that gives its rows' leverages."""

    objective: LinearObjective
    x: Array
    leverages: Callable[[RowsAt], Array]

    def etas(self, part: HostRows | None = None) -> Array:
        """Each row's eta without that row, as (outputs, rows), for a part or for all rows."""
        rows = RowsAt(self.objective, self.x, part)
        leverage = self.leverages(rows)
        slopes = left_out_slopes(leverage, rows.curvatures, rows.slopes)
        return rows.eta + np.einsum("kln,ln->kn", leverage, slopes)


def _leverages_in_parts(rows: RowsAt, root: Array) -> Array:
    parts = rows.rows.parts(rows_in_a_part(rows.objective))
    return np.dstack([leverages(RowsAt(rows.objective, rows.x, part), root) for part in parts])


def _root_off_kinks(objective: LinearObjective, x: Array) -> Array:
    """The :func:`inverse_root` of the Hessian, with the coefficients at a kink held there."""
    assert isinstance(objective.nonsmooth, Kinks)
    face, hessian = objective.nonsmooth.face(x), objective.replace(gauge=None).hessian(x)
    if face.group_hessian is not None:
        hessian += face.group_hessian.matrix()
    hessian = objective.fix_gauge(hessian, objective.gauge_among(face.free))
    return inverse_root(hessian, face.free)[0]


def _is_one_pencil(problem: Problem, objective: LinearObjective) -> bool:
    penalty = problem.penalty
    fixed = objective.quadratic and not penalty.nonsmooth.terms and not penalty.has(Custom)
    return fixed and objective.layout.outputs == 1 and problem.in_memory


class _Pencil:
    """The Hessians ``G + lam * P`` of a quadratic model, which one basis makes all diagonal."""

    def __init__(self, rows: RowsAt, lam: float) -> None:
        objective = rows.objective
        assert objective.smooth is not None
        penalty = objective.smooth.hessian(rows.x)
        hessian = objective.loss_hessian(rows.x) + lam * penalty
        root = inverse_root(hessian, np.ones(len(hessian), bool))[0]
        self.lam, (self._rates, vectors) = lam, np.linalg.eigh(root @ penalty @ root.T)
        self._squares = rows.rows.batch().design.matvec(vectors.T @ root)
        self._squares **= 2

    def leverage(self, lam: float) -> Array:
        return (1 / (1 + (lam - self.lam) * self._rates.clip(0)) @ self._squares)[None, None]
