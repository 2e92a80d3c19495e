"""How much each row pulls a fit towards itself."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from jaxlin.core.control import TINY, Array
from jaxlin.objectives.restricted import Restricted
from jaxlin.steps.cholesky import DAMPING, factorise

PANEL_ELEMENTS = 2**20
INTERPOLATED = 1e-8  # a row whose leverage is this near 1 has no step to be left out by


def inverse_root(hessian: Array, free: Array) -> tuple[Array, float]:
    """``root.T @ root`` is the inverse of the free part. Damping leaves singular directions out.

    It also gives the smallest pivot, which shows whether there were any.
    """
    root = np.zeros((np.count_nonzero(free), len(free)))
    if not len(root):
        return root, 1.0
    factor = factorise(hessian, abs(hessian.diagonal()) + TINY, free, 1e-3 * DAMPING)
    root[:, free] = np.tril(lapack.dtrtri(factor.lower, lower=True)[0]) * factor.unit
    return root, float(factor.pivot)


def row_runs(objective: Restricted) -> list[slice]:
    """Rows few enough to hold a number for each output and parameter."""
    step = max(64, PANEL_ELEMENTS // (objective.outputs * len(objective.slot) + 1))
    return [slice(first, first + step) for first in range(0, len(objective.observed.y), step)]


def whitened(objective: Restricted, root: Array, rows: Any) -> Array:
    """Rows in coordinates where the Hessian is the identity: (outputs, parameters, rows)."""
    panel, own = objective.columns.panel(rows), objective.output == np.c_[: objective.outputs]
    return np.array([root[:, marked] @ panel[objective.slot[marked]] for marked in own])


def leverages(objective: Restricted, root: Array, rows: slice) -> Array:
    """``z' H^-1 z`` for each row, of shape (outputs, outputs, rows)."""
    W = whitened(objective, root, rows)
    return np.einsum("kmn,lmn->kln", W, W)


def left_out_slopes(leverage: Array, curvatures: Array, slopes: Array) -> Array:
    """Each row's slopes at the fit without it, by Woodbury's identity. NaN at a leverage of 1."""
    if len(slopes) == 1:
        rest = 1 - leverage[0] * curvatures[0]
        return slopes / np.where(rest > INTERPOLATED, rest, np.nan)
    system = np.eye(len(slopes)) - np.einsum("kjn,jln->nkl", curvatures, leverage)
    system[~(abs(np.linalg.det(system)) > INTERPOLATED**2)] = np.nan
    return np.linalg.solve(system, slopes.T[..., None])[..., 0].T
