"""Tests of estimates that only a few clusters, or a few rows, inform.

A sandwich variance is then too small, since the fit follows those units, and it is noisy. Both are
worked out from the design, as if the rows were independent with the loss's curvature as their
variance. The test undoes the bias and takes t on Satterthwaite's degrees of freedom (Young, 2016,
*Improved, nearly exact, statistical inference with robust and clustered covariance matrices using
effective degrees of freedom corrections*).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlin.analysis.leverage import whitened
from jaxlin.core.control import TINY
from jaxlin.core.types import Array
from jaxlin.objectives.rows_at import RowsAt
from jaxlin.problems.problem import Problem

HEAVY = 0.04  # units with less leverage leave any estimate over 25 degrees of freedom
ALONE = 1 - 1e-6  # a unit with this share of the curvature in some direction has all of it
MOST_COMPARED = 32  # units whose residuals are correlated with one another's, for each estimate


class Information(NamedTuple):
    """How well each estimate's sandwich variance is known. Each field has an entry for each."""

    shown: Array
    """The expected sandwich variance over the true one."""
    df: Array
    blind: Array
    """Marks those that depend on something that one unit alone decides, such as its own dummy. Its
    residuals are zero in that direction, whatever the error."""


class Directions(NamedTuple):
    """The eigenvectors of some units' parts of a Hessian that is scaled to the identity.

    Each field has an entry for each, and those of one unit are together.
    """

    vectors: Array
    shares: Array
    """The eigenvalues."""
    unit: Array

    @staticmethod
    def of_rows(rows: RowsAt, root: Array, units: Array) -> Directions:
        """A row's part is ``W' C W``, for its whitened design W and its curvature C."""
        W = whitened(rows, root)
        curved = np.einsum("kln,lmn->kmn", rows.curvatures, W)
        W, curved = (each.transpose(2, 0, 1).reshape(-1, len(root)) for each in (W, curved))
        return _eigenvectors(W, curved, units.repeat(len(rows.curvatures)))

    @staticmethod
    def merged(parts: Sequence[Any]) -> Directions:
        """The directions of several sets of rows together, which may have units in common."""
        vectors, shares, unit = map(np.concatenate, zip(*parts, strict=True))
        return _eigenvectors(vectors, shares[:, None] * vectors, unit)


def _eigenvectors(left: Array, right: Array, unit: Array) -> Directions:
    """The eigenvectors of each unit's ``left.T @ right``. Units of one size are done at once."""
    order, size, found = np.argsort(unit, kind="stable"), left.shape[1], []
    _, index, counts = np.unique(unit[order], return_inverse=True, return_counts=True)
    for count in np.unique(counts).tolist():
        members = order[counts[index] == count].reshape(-1, count)
        W, curved = left[members].mT, right[members].mT
        basis = np.linalg.qr(W)[0].mT if count < size else np.eye(size)
        shares, vectors = np.linalg.eigh((basis @ W) @ (basis @ curved).mT)
        own = np.repeat(unit[members[:, 0]], shares.shape[1])
        found.append(((vectors.mT @ basis).reshape(-1, size), shares.ravel(), own))
    return Directions(*map(np.concatenate, zip(*found, strict=True)))


class HeavyUnits:
    """Collects the directions of heavy units during a pass, in memory that their number bounds."""

    def __init__(self, root: Array) -> None:
        self._root, self._parts, self._merged_size = root, list[Directions](), 0

    def add(self, rows: RowsAt, units: Array, heavy: Array) -> None:
        if not heavy.any():
            return
        self._parts.append(
            Directions.of_rows(rows.take(np.flatnonzero(heavy)), self._root, units[heavy])
        )
        if sum(len(part.unit) for part in self._parts) > 2 * self._merged_size + 25 * len(
            self._root
        ):
            self._parts = [Directions.merged(self._parts)]
            self._merged_size = len(self._parts[0].unit)

    def on_all_hosts(self, problem: Problem, *, are_rows: bool) -> Directions | None:
        """Rows are numbered on each host by itself, while clusters have their numbers in common."""
        hosts = problem.gather(lambda: self._parts)
        parts = [
            (vectors, shares, np.array(unit) * len(hosts) + host if are_rows else unit)
            for host, own in enumerate(hosts)
            for vectors, shares, unit in own
        ]
        return Directions.merged(parts) if parts else None


def information(heavy: Directions | None, factor: Array, *, left_out: bool) -> Information:
    """``factor`` has a column for each estimate."""
    count = factor.shape[1]
    if heavy is None:
        return Information(np.ones(count), np.full(count, np.inf), np.zeros(count, bool))
    vectors, shares, unit = heavy.vectors, heavy.shares.clip(0, 1), heavy.unit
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
