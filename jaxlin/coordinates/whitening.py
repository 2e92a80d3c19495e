"""Orthogonal columns inside a trace, where float32 could not resolve correlated ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxlin.coordinates.scaling import Coordinates
from jaxlin.core.control import EPSILON, loosened
from jaxlin.core.devices import unbatched
from jaxlin.core.types import Array
from jaxlin.data.tiled import Whole
from jaxlin.matrices.block import Block
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.smooth_penalty import SmoothPenalty

# A column's part outside the span of those before it, in rounding errors: below the first it is
# dependent, and below the second its coefficient would have too few digits.
DEPENDENT, RESOLVED = 4, 1000
FLOOR = 30  # rounding errors of ridge, which keep the factor invertible
ROUNDS = 3


class Whitening(NamedTuple):
    """The scaled columns, over the ridge's rows, are orthogonal ones times ``factor``."""

    factor: Array
    basis: Array
    """Its inverse."""
    dependent: Array
    resolved: Array

    @staticmethod
    def of(coordinates: Coordinates, rows: Whole, weights: Array) -> Whitening:
        epsilon, (Z, ridge) = loosened(EPSILON, weights), _columns(coordinates, rows, weights)
        floor = jnp.diag(jnp.sqrt(ridge + (FLOOR * epsilon) ** 2))
        factor, basis = unbatched(_factor_and_inverse)(jnp.vstack([Z, floor]))
        own = jnp.sqrt(((Z @ basis) ** 2).sum(axis=0) + ridge @ basis**2)
        errors = own / (epsilon * jnp.linalg.norm(basis, axis=0))
        dependent = errors < DEPENDENT
        return Whitening(factor, basis, dependent, (dependent | (errors > RESOLVED)).all())

    def shortest(self, coordinates: Coordinates, rows: Whole, weights: Array, coef: Array) -> Array:
        """The coefficients of least norm that have the same effect as each row of ``coef``.

        The directions without effect are corrected for the columns that ``rows`` has, so that
        derivatives follow them as X changes. Each round makes one more order of derivative exact.
        """
        (Z, ridge), kept = _columns(coordinates, rows, weights), self.basis * ~self.dependent[None]
        stretch, units = coordinates.penalised, coordinates.penalised * coordinates.scale

        def projected() -> Array:
            fixed, order = jax.lax.stop_gradient(stretch), jnp.argsort(~self.dependent)
            null = (fixed[:, None] * self.basis * self.dependent[None])[:, order]
            null = unbatched(_orthonormal)(null) * self.dependent[order][None] / fixed[:, None]

            def correct(_: Array, v: Array) -> Array:
                return v - (v @ Z.T @ Z + ridge[None] * v) @ kept @ kept.T

            null = jax.lax.fori_loop(0, ROUNDS, correct, null.T) * stretch[None]
            return (
                jax.lax.fori_loop(0, ROUNDS, lambda _, w: w - w @ null.T @ null, coef * units[None])
                / units[None]
            )

        return jax.lax.cond(self.dependent.any(), projected, lambda: coef)


def _columns(coordinates: Coordinates, rows: Whole, weights: Array) -> tuple[Array, Array]:
    """The scaled columns and the ridge on each, for a total weight of one."""
    p = coordinates.shape.p
    smooth = coordinates.parts.smooth
    weights = jax.lax.stop_gradient(weights)
    ridge = jnp.zeros(p) if smooth is None else smooth.ridge[:p] / weights.sum()
    return rows.columns[:p].T * jnp.sqrt(weights / weights.sum())[:, None], ridge


def _orthonormal(columns: Array) -> Array:
    return jnp.linalg.qr(columns)[0]


def _factor_and_inverse(columns: Array) -> tuple[Array, Array]:
    factor = jnp.linalg.qr(columns, mode="r")
    return factor, solve_triangular(factor, jnp.eye(len(factor)))


class Whitened(Coordinates):
    """Coordinates in which the columns are orthogonal."""

    whitening: Whitening

    def _own(self, slopes: Array) -> Array:
        return slopes @ self.whitening.factor.T * ~self.whitening.dependent[None]

    def slopes(self, x: Array) -> Array:
        return super().slopes(x) @ self.whitening.basis.T

    def rotated(self, objective: LinearObjective) -> LinearObjective:
        """An objective in the orthogonal columns, from the one in the scaled columns."""
        assert isinstance(objective.rows, Whole)
        shape, basis, batch = self.shape, self.whitening.basis, objective.rows.batch
        values = objective.rows.columns
        values = jnp.vstack([basis.T @ values[: shape.p], values[shape.p :]])
        smooth = objective.smooth and SmoothPenalty.on_combinations(
            objective.smooth.ridge[: shape.p], self._widened(basis), shape.rows
        )
        return objective.replace(
            rows=objective.rows.replace(batch=batch._replace(design=Block(values, 1, batch.live))),
            smooth=smooth,
            idle=1.0 * (shape.spread(self.whitening.dependent, False) | ~shape.present),
            prefers_dense=True,
        )
