"""Which columns depend on others, and how to make the rest orthogonal."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.blas import scipy_linalg
from jaxlin.core.types import Array
from jaxlin.matrices.triangular import cholesky, solution

# A column whose part outside the span of the others is below this share of its size is there only
# by rounding. Rounding the data once leaves 1e-16; NIST's hardest regression has 1e-9.
DEPENDENT = 1e-13
NEGLIGIBLE = 1e-9  # a smaller part in a dependence is rounding error
INDEPENDENT = 300  # if no entry of a factor's inverse is larger, there is no need to pivot
PANEL_ROWS = 4096


class Dependence(NamedTuple):
    """A pivoted QR factorisation: ``Z[:, kept] = Q @ factor`` and ``Z[:, dropped]`` is
    ``Z[:, kept] @ combination``."""

    kept: NDArray[np.intp]
    dropped: NDArray[np.intp]
    factor: Array
    combination: Array

    @property
    def involved(self) -> NDArray[np.intp]:
        """The columns that take part in any dependence."""
        return np.union1d(self.dropped, self.kept[self.combination.any(axis=1)])

    @property
    def null_space(self) -> Array:
        """A column for each combination of the columns that is zero."""
        null = np.zeros((len(self.kept) + len(self.dropped), len(self.dropped)))
        null[self.kept], null[self.dropped] = -self.combination, np.eye(len(self.dropped))
        return null

    def folded(self, theta: Array) -> Array:
        """Coefficients (last axis) with the same effect that use only the kept columns."""
        result = np.zeros_like(theta)
        result[:, self.kept] = theta[:, self.kept] + theta[:, self.dropped] @ self.combination.T
        return result

    def shortest(self, theta: Array, scale: Array) -> Array:
        """The coefficients with the same effect for which ``theta / scale`` has the least norm."""
        theta, shared = self.folded(theta), self.combination.any(axis=1)
        if not shared.any():
            return theta
        columns = np.concatenate([self.kept[shared], self.dropped])
        constraints = np.vstack([np.eye(shared.sum()), self.combination[shared].T])
        constraints *= scale[columns, None]
        # With rows sorted by size, pivoted QR is accurate however much the units differ.
        order = np.argsort(-abs(constraints).max(axis=1))
        with scipy_linalg() as linalg:
            q, r, pivots = linalg.qr(constraints[order], mode="economic", pivoting=True)
            scaled = q @ linalg.solve_triangular(
                r, theta[:, self.kept[shared][pivots]].T, trans="T"
            )
        theta[:, columns[order]] = scaled.T * scale[columns[order]]
        return theta


def panels(
    X: NDArray[Any], weights: Array | None, centre: Array, scale: Array
) -> Iterator[tuple[slice, Array]]:
    """The centred and scaled rows, a few at a time. Rows of weight zero become zero."""
    size = max(PANEL_ROWS, 4 * X.shape[1])
    for first in range(0, len(X), size):
        rows = slice(first, first + size)
        panel = (X[rows] - centre) / scale
        if weights is not None:
            panel[weights[rows] == 0] = 0
        yield rows, panel


def triangular_factor(
    X: NDArray[Any], weights: Array | None, centre: Array, scale: Array, ones: bool
) -> Array:
    """R in the QR factorisation of the weighted, scaled columns, after any column of ``ones``."""
    factor: Array = np.zeros((0, ones + len(centre)))
    for rows, panel in panels(X, weights, centre, scale):
        panel = np.hstack([np.ones((len(panel), int(ones))), panel])
        if weights is not None:
            panel *= np.sqrt(weights[rows, None])
        factor = np.linalg.qr(np.vstack([factor, panel]), mode="r")
    return factor


def find_dependence(factor: Array, means: Array, ridge: Array, ones: bool) -> Dependence:
    """The dependences that a :func:`triangular_factor` shows, with ``diag(ridge)`` below it.

    The factor is for a total weight of one. With ``ones``, a constant is projected out. The
    ``means`` were subtracted from the columns.
    """
    factor = factor[int(ones) :, int(ones) :]
    if ridge.any() or not len(factor):
        factor = np.vstack([factor, np.diag(ridge)])
    # A column is known only to the precision of its entries before centring.
    size = np.hypot(np.linalg.norm(factor, axis=0), means)
    size[size == 0] = 1
    if found := _if_well_conditioned(np.linalg.qr(factor / size, mode="r"), size):
        return found
    with scipy_linalg() as linalg:
        r, pivots = linalg.qr(factor / size, mode="r", pivoting=True)
    return _split(r[: np.count_nonzero(abs(r.diagonal()) > DEPENDENT)], pivots, size)


def dependence_in_gram(gram: Array) -> Dependence:
    """The dependences among columns of variance 1 or 0, from their Gram matrix.

    It takes columns that agree to six digits for dependent.
    """
    factor = cholesky(gram.copy())
    if factor and (found := _if_well_conditioned(factor.lower.T, np.ones(len(gram)))):
        return found
    with scipy_linalg() as linalg:
        r, pivots, rank, _ = linalg.lapack.dpstrf(gram, 10 * DEPENDENT * len(gram) ** 0.5)
    return _split(np.triu(r[:rank]), pivots - 1, np.ones(len(gram)))


def _if_well_conditioned(r: Array, size: Array) -> Dependence | None:
    """No dependence at all, if a factor that was found without pivoting shows that clearly."""
    if len(r) == len(size) and (abs(solution(r, np.eye(len(r)))) < INDEPENDENT).all():
        return _split(r, np.arange(len(r)), size)
    return None


def _split(r: Array, pivots: NDArray[np.intp], size: Array) -> Dependence:
    """The kept and the dropped columns, from a pivoted factor with a row for each that is kept."""
    rank = len(r)
    kept, dropped = pivots[:rank], pivots[rank:]
    combination = np.linalg.solve(r[:, :rank], r[:, rank:])
    combination[abs(combination) < NEGLIGIBLE * abs(combination).max(axis=0, initial=0)] = 0
    combination[:, np.linalg.norm(r[:, rank:], axis=0) <= DEPENDENT] = 0
    combination *= size[dropped] / size[kept, None]
    return Dependence(kept, dropped, r[:, :rank] * size[kept], combination)
