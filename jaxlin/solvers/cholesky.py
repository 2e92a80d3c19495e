"""Cholesky's method for a Hessian that may be singular or indefinite."""

from typing import NamedTuple

import jax.scipy.linalg
import numpy as np
from scipy.linalg import lapack

from jaxlin.core.control import Array, namespace, while_loop

# All of these are relative to a Hessian scaled to a unit diagonal.
SINGULAR = 1e-11  # a smaller pivot is mostly rounding error
DAMPING = 1e-8  # the least that stops rounding error in the gradient from becoming a long step
INDEFINITE = 1e-6  # negative curvature beyond what rounding explains


class Solved(NamedTuple):
    step: Array
    pivot: Array
    """The smallest Cholesky pivot before damping, or infinity if nothing was factorised."""
    indefinite: Array
    complete: Array
    """False if the work was cut short, so that the step may be far too small."""


class Factor(NamedTuple):
    lower: Array
    unit: Array
    """What scales the matrix to a unit diagonal. It is zero for coordinates that are held."""
    pivot: Array
    damping: Array

    def solve(self, rhs: Array) -> Solved:
        if namespace(self.lower) is np:
            scaled = lapack.dpotrs(self.lower, self.unit * rhs, lower=True)[0]
        else:
            scaled = jax.scipy.linalg.cho_solve((self.lower, True), self.unit * rhs)
        return Solved(self.unit * scaled, self.pivot, self.damping > INDEFINITE, np.True_)


def factorise(matrix: Array, scale: Array, free: Array | None) -> Factor:
    """Factorise the ``free`` part, adding ever more of ``diag(scale)`` until that succeeds."""
    xp = namespace(matrix)
    unit, held = 1 / xp.sqrt(scale), np.zeros(len(scale))  # a power takes 0.1 s to compile
    if free is not None:
        unit, held = unit * free, 1.0 * ~free

    def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
        _, _, first_pivot, damping = state
        damping = xp.where(damping < 0, 0.0, xp.maximum(DAMPING, 30 * damping))
        lower, pivot = _cholesky(matrix * unit[:, None], unit, held + damping)
        return lower, pivot, xp.where(damping == 0, pivot, first_pivot), damping

    zero, limit = np.float64(0), xp.where(xp.isfinite(matrix.sum()), 1e40, 0.0)
    lower, _, pivot, damping = while_loop(
        lambda state: (state[1] < SINGULAR) & (state[3] < limit),
        attempt,
        (matrix, zero, zero, np.float64(-1)),
    )
    return Factor(lower, unit, pivot, damping)


def _cholesky(rows: Array, unit: Array, added: Array) -> tuple[Array, Array]:
    """The factor of ``rows * unit + diag(added)`` and its smallest pivot, or 0 if it fails."""
    xp = namespace(rows)
    rows *= unit[None]
    if xp is np:
        np.einsum("ii->i", rows)[:] += added
        lower, failed = lapack.dpotrf(rows.T, lower=True, overwrite_a=True, clean=False)
        pivot = 0.0 if failed else lower.diagonal().min() ** 2
    else:
        lower = jax.lax.linalg.cholesky(rows + xp.diag(added), symmetrize_input=False)
        pivot = lower.diagonal().min() ** 2
    return lower, xp.where(pivot > 0, pivot, 0.0)
