"""How much each row pulls a fit towards itself."""

import numpy as np

from jaxlin.core.control import TINY
from jaxlin.core.types import Array
from jaxlin.objectives.rows_at import RowsAt
from jaxlin.steps.cholesky import DAMPING, factorise

INTERPOLATED = 1e-8  # a row whose leverage is this near 1 has no step to be left out by


def inverse_root(hessian: Array, free: Array) -> tuple[Array, float]:
    """``root.T @ root`` is the inverse of the free part. Damping leaves singular directions out.

    It also gives the smallest pivot, which shows whether there were any.
    """
    root = np.zeros((np.count_nonzero(free), len(free)))
    if not len(root):
        return root, 1.0
    factor = factorise(hessian, abs(hessian.diagonal()) + TINY, free, 1e-3 * DAMPING)
    root[:, free] = factor.cholesky.forward(np.diag(factor.unit))
    return root, float(factor.pivot)


def whitened(rows: RowsAt, root: Array) -> Array:
    """Rows in coordinates where the Hessian is the identity: (outputs, parameters, rows)."""
    layout = rows.objective.layout
    owns = layout.output == np.arange(layout.outputs)[:, None]
    return np.array([root[:, own] @ rows.design[own] for own in owns])


def leverages(rows: RowsAt, root: Array) -> Array:
    """``z' H^-1 z`` for each row, of shape (outputs, outputs, rows)."""
    W = whitened(rows, root)
    return np.einsum("kmn,lmn->kln", W, W)


def left_out_slopes(leverage: Array, curvatures: Array, slopes: Array) -> Array:
    """The slopes of each row at the fit without it, by Woodbury's identity.

    They are NaN at a leverage of 1.
    """
    if len(slopes) == 1:
        rest = 1 - leverage[0] * curvatures[0]
        return slopes / np.where(rest > INTERPOLATED, rest, np.nan)
    system = np.eye(len(slopes)) - np.einsum("kjn,jln->nkl", curvatures, leverage)
    system[~(abs(np.linalg.det(system)) > INTERPOLATED**2)] = np.nan
    return np.linalg.solve(system, slopes.T[..., None])[..., 0].T
