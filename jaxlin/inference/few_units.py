"""Tests of estimates that only a few clusters, or a few rows, inform.

A sandwich variance is then too small, since the fit follows those units, and it is noisy. Both are
worked out from the design, as if the rows were independent with the loss's curvature as their
variance. The test undoes the bias and takes t on Satterthwaite's degrees of freedom (Young, 2016,
*Improved, nearly exact, statistical inference with robust and clustered covariance matrices using
effective degrees of freedom corrections*).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlin.analysis.leverage import PANEL_ELEMENTS, whitened
from jaxlin.core.control import TINY, Array
from jaxlin.objectives.restricted import Restricted

HEAVY = 0.04  # units with less leverage leave any estimate over 25 degrees of freedom
ALONE = 1 - 1e-6  # a unit with this share of the curvature in some direction has all of it
MOST_COMPARED = 32  # units whose residuals are correlated with one another's, for each estimate


class Information(NamedTuple):
    """Each field has an entry for each estimate."""

    shown: Array
    """The expected sandwich variance over the true one."""
    df: Array
    blind: Array
    """Marks those that depend on something that one unit alone decides, such as its own dummy. Its
    residuals are zero in that direction, whatever the error."""


class _Directions(NamedTuple):
    """The eigenvectors of the heavy units' parts of a Hessian that is scaled to the identity."""

    vectors: Array
    shares: Array
    """The eigenvalues."""
    unit: Array


def information(
    objective: Restricted,
    x: Array,
    root: Array,
    factor: Array,
    units: Array,
    leverages: Array,
    *,
    left_out: bool,
) -> Information:
    """``factor`` has a column for each estimate; ``units`` and ``leverages`` an entry a row."""
    count = factor.shape[1]
    found = list(_directions(objective, x, root, units, np.bincount(units, leverages) > HEAVY))
    if not found:
        return Information(np.ones(count), np.full(count, np.inf), np.zeros(count, bool))
    vectors, shares, unit = map(np.concatenate, zip(*found, strict=True))
    parts = vectors @ (factor / (np.linalg.norm(factor, axis=0) + TINY))
    blind = (parts[shares > ALONE] ** 2).sum(axis=0) > 1e-8
    light = (1 - shares @ parts**2).clip(0)
    if left_out:
        parts = parts / (1 - shares.clip(max=ALONE))[:, None]

    # A unit's score has the variance sum(shares * parts**2), less what the fit takes from it.
    firsts = np.flatnonzero(np.diff(unit, prepend=-1))
    variances = np.add.reduceat((shares * (1 - shares))[:, None] * parts**2, firsts)
    shown, squares = light + variances.sum(axis=0), (variances**2).sum(axis=0)
    owner = np.cumsum(np.diff(unit, prepend=unit[0]) != 0)
    for j in np.flatnonzero(~blind):
        largest = np.zeros(len(firsts), bool)
        largest[np.argsort(-variances[:, j])[:MOST_COMPARED]] = True
        own = np.flatnonzero(largest[owner])
        starts = np.flatnonzero(np.diff(owner[own], prepend=-1))
        taken = np.add.reduceat((shares[own] * parts[own, j])[:, None] * vectors[own], starts)
        covariances = taken @ taken.T
        squares[j] += (covariances**2).sum() - (covariances.diagonal() ** 2).sum()
    return Information(shown, np.maximum(shown**2 / (squares + TINY), 1.0), blind | (shown < 1e-6))


def _directions(
    objective: Restricted, x: Array, root: Array, units: Array, heavy: Array
) -> Iterator[_Directions]:
    """For several units of one size at a time."""
    rows = np.flatnonzero(heavy[units])
    if not len(rows):
        return
    rows, sizes = rows[np.argsort(units[rows], kind="stable")], np.bincount(units)
    curvatures, outputs, p = objective.curvatures(x), objective.outputs, len(root)
    for size in np.unique(sizes[heavy]).tolist():
        table = rows[sizes[units[rows]] == size].reshape(-1, size)
        step = max(1, PANEL_ELEMENTS // (outputs * size * p))
        for members in np.split(table, range(step, len(table), step)):
            W = whitened(objective, root, members.ravel())
            curved = np.einsum("kln,lmn->kmn", curvatures[..., members.ravel()], W)
            W, curved = (
                each.reshape(outputs, p, -1, size)
                .transpose(2, 1, 0, 3)
                .reshape(len(members), p, -1)
                for each in (W, curved)
            )
            basis = np.linalg.qr(W)[0].mT if W.shape[2] < p else np.eye(p)
            shares, vectors = np.linalg.eigh((basis @ W) @ (basis @ curved).mT)
            unit = np.repeat(units[members[:, 0]], shares.shape[1])
            yield _Directions((vectors.mT @ basis).reshape(-1, p), shares.ravel().clip(0, 1), unit)
