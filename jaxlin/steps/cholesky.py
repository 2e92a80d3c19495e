"""Cholesky's method for a Hessian that may be singular or indefinite."""

from typing import Any, NamedTuple

import jax.scipy.linalg
import numpy as np

from jaxlin.core.control import loosened, namespace, where, while_loop
from jaxlin.core.devices import unbatched
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.matrices.triangular import Cholesky, cholesky

# All of these are relative to a Hessian scaled to a unit diagonal.
SINGULAR = 1e-11  # a smaller pivot is mostly rounding error
ROUGH_PIVOT = 1e-5  # float32 cannot resolve a smaller pivot
DAMPING = 1e-8  # the least that stops rounding error in the gradient from becoming a long step
INDEFINITE = 1e-6  # negative curvature beyond what rounding explains
MAX_DAMPING = 1e30  # only a matrix that holds NaN needs more


class Solved(NamedTuple):
    """A step from a linear system, with what solving it showed about the matrix."""

    step: Array
    pivot: Scalar
    """The smallest Cholesky pivot before damping, or infinity if nothing was factorised."""
    indefinite: Flag
    complete: Flag
    """False if the work was cut short, so that the step may be far too small."""
    damping: Scalar = np.float64(0)
    unanswered: Scalar = np.float64(0)
    """The squared part of the right-hand side that damping took up, beyond a negligible share."""


class Factor(NamedTuple):
    """The Cholesky factor of a matrix that has been scaled to a unit diagonal, and damped."""

    cholesky: Cholesky
    unit: Array
    """What scales the matrix to a unit diagonal. It is zero for coordinates that are held."""
    pivot: Scalar
    damping: Scalar
    indefinite: Flag
    kept: Array | None = None
    """On the host, held coordinates are left out, and this marks the others."""

    def solve(self, rhs: Array) -> Solved:
        if self.kept is not None:
            step, solved = np.zeros(len(rhs)), self._replace(kept=None).solve(rhs[self.kept])
            step[self.kept] = solved.step
            return solved._replace(step=step)
        if namespace(self.unit, rhs, self.pivot) is np:
            scaled = self.cholesky.solve(self.unit * rhs)
        else:
            scaled = unbatched(_substituted)(self.cholesky.lower, self.unit * rhs)
        negligible = loosened(1e-12, rhs) * (rhs @ (self.unit**2 * rhs))
        unanswered = self.damping**2 * (scaled @ scaled) - negligible
        step = self.unit * scaled
        return Solved(step, self.pivot, self.indefinite, np.True_, self.damping, unanswered)


def factorise(matrix: Array, scale: Array, free: Array | None, least: Scalar) -> Factor:
    """Factorise the ``free`` part, adding ever more of ``diag(scale)`` until that succeeds.

    If it has to be damped at all, it is by at least ``least``.
    """
    xp = namespace(matrix)
    if xp is np and free is not None and free.any():
        part = matrix.compress(free, axis=0).compress(free, axis=1)
        return factorise(part, scale[free], None, least)._replace(kept=free)
    unit, held = 1 / xp.sqrt(scale), np.zeros(len(scale))  # a power takes 0.1 s to compile
    if free is not None:
        unit, held = unit * free, 1.0 * ~free
    enough = xp.minimum(least, loosened(SINGULAR, scale))

    def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
        _, _, first_pivot, damping = state
        damping = where(damping < 0, 0.0, xp.maximum(least, 30 * damping))
        factor, pivot = _cholesky(matrix * unit[:, None], unit, held + damping)
        return factor, pivot, where(damping == 0, pivot, first_pivot), damping

    factor, _, pivot, damping = while_loop(
        lambda state: (state[1] < enough) & (state[3] < MAX_DAMPING),
        attempt,
        (Cholesky(matrix, []), np.float64(0), np.float64(0), np.float64(-1)),
    )
    indefinite = damping > xp.maximum(least, loosened(INDEFINITE, scale))
    return Factor(factor, unit, pivot, damping, indefinite)


def _cholesky(rows: Array, unit: Array, added: Array) -> tuple[Cholesky, Scalar]:
    """The factor of ``rows * unit + diag(added)`` and its smallest pivot, or 0 if it fails."""
    xp = namespace(rows)
    rows *= unit[None]
    if xp is np:
        rows.flat[:: len(rows) + 1] += added
        if (factor := cholesky(rows)) is not None:
            return factor, factor.least_pivot
        return Cholesky(rows, [(slice(0, len(rows)), np.nan * rows)]), np.float64(0)
    lower = unbatched(_lower)(rows + xp.diag(added))
    pivot = lower.diagonal().min() ** 2
    return Cholesky(lower, []), where(pivot > 0, pivot, 0.0)


def _lower(matrix: Array) -> Array:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def _substituted(lower: Array, rhs: Array) -> Array:
    return jax.scipy.linalg.cho_solve((lower, True), rhs)
