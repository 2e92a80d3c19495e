"""Orthogonal columns inside a trace, where float32 could not resolve correlated ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxlin.core.control import EPSILON, Array, loosened
from jaxlin.core.devices import unbatched
from jaxlin.data.block import Block
from jaxlin.data.rows import Whole
from jaxlin.fitting.coordinates import Coordinates
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.smooth_penalty import SmoothPenalty

# A column's part outside the span of those before it, in rounding errors: below the first it is
# dependent, and below the second its coefficient would have too few digits.
DEPENDENT, RESOLVED = 4, 1000
FLOOR = 30  # rounding errors of ridge, which keep the factor invertible


class Whitening(NamedTuple):
    """The scaled columns, over the ridge's rows, are orthogonal ones times ``factor``."""

    factor: Array
    basis: Array
    """Its inverse."""
    dependent: Array
    resolved: Array

    @staticmethod
    def of(coordinates: Coordinates, rows: Whole, weights: Array) -> "Whitening":
        p, smooth, epsilon = (
            coordinates.shape.p,
            coordinates.parts.smooth,
            loosened(EPSILON, weights),
        )
        ridge = jnp.zeros(p) if smooth is None else smooth.ridge[:p] / weights.sum()
        Z = rows.batch.design.values[:p].T * jnp.sqrt(weights / weights.sum())[:, None]
        floor = jnp.diag(jnp.sqrt(ridge + (FLOOR * epsilon) ** 2))
        factor, basis = unbatched(_factor_and_inverse)(jnp.vstack([Z, floor]))
        own = jnp.sqrt(((Z @ basis) ** 2).sum(axis=0) + ridge @ basis**2)
        errors = own / (epsilon * jnp.linalg.norm(basis, axis=0))
        dependent = errors < DEPENDENT
        return Whitening(factor, basis, dependent, (dependent | (errors > RESOLVED)).all())


def _factor_and_inverse(columns: Array) -> tuple[Array, Array]:
    factor = jnp.linalg.qr(columns, mode="r")
    return factor, solve_triangular(factor, jnp.eye(len(factor)))


class Whitened(Coordinates):
    whitening: Whitening

    def _own(self, slopes: Array) -> Array:
        return slopes @ self.whitening.factor.T * ~self.whitening.dependent[None]

    def slopes(self, x: Array) -> Array:
        return super().slopes(x) @ self.whitening.basis.T

    def rotated(self, objective: LinearObjective) -> LinearObjective:
        """From the objective in the scaled columns."""
        assert isinstance(objective.rows, Whole)
        shape, basis, batch = self.shape, self.whitening.basis, objective.rows.batch
        values = batch.design.values
        values = jnp.vstack([basis.T @ values[: shape.p], values[shape.p :]])
        smooth = objective.smooth and SmoothPenalty(
            objective.smooth.ridge[: shape.p], shape.width, basis=self._widened(basis)
        )
        return objective.replace(
            rows=objective.rows.replace(batch=batch._replace(design=Block(values, row_axis=1))),
            smooth=smooth,
            idle=1.0 * (shape.spread(self.whitening.dependent, False) | ~shape.present),
            prefers_dense=True,
        )
