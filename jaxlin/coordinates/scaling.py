"""The well-scaled coordinates that a model is solved in, and the way back to the user's."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.control import namespace
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array, Scalar
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.moments import Moments
from jaxlin.models.model import Penalty
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.layout import Layout
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.penalty_parts import Parts, penalty_parts
from jaxlin.objectives.shape import Shape
from jaxlin.objectives.user_units import UserUnits


class Coordinates(Record):
    """A solver's parameters are the coefficients of the columns ``(X - centre) / scale`` and then
    an intercept, for each output in turn."""

    shape: Shape = static()
    standardize: bool = static()
    centre: Array
    scale: Array
    penalised: Array
    """What turns a scaled column's coefficient into the one that is penalised."""
    penalty: Penalty
    unscaled: Parts
    """The penalty as a function of the user's coefficients."""
    parts: Parts

    @classmethod
    def suiting(
        cls,
        moments: Moments,
        weight: Scalar,
        penalty: Penalty,
        shape: Shape,
        standardize: bool,
        **more: Any,
    ) -> Self:
        """The coordinates for columns with these moments, in rows of this total ``weight``."""
        (mean, sd, _), xp = moments, namespace(moments.sd)
        units = moments.units if standardize else 1.0
        unscaled = penalty_parts(penalty, shape, units)
        centre, scale = (mean, sd) if shape.intercept else (0 * mean, xp.hypot(mean, sd))
        if unscaled.smooth is not None:  # a ridge adds curvature just as a column's spread does
            scale = xp.hypot(scale, xp.sqrt(unscaled.smooth.ridge[: shape.p] / weight))
        scale = xp.where(scale > 0, scale, 1.0)
        if xp is not np:  # they never change the answer
            centre, scale = jax.lax.stop_gradient((centre, scale))
        parts = unscaled.rescaled(shape.spread(scale, 1.0))
        return cls(
            shape, standardize, centre, scale, units / scale, penalty, unscaled, parts, **more
        )

    @property
    def ones(self) -> bool:
        """Whether there is a column of ones, for an intercept or for learned parameters."""
        return self.shape.width > self.shape.p

    @property
    def plain(self) -> Coordinates:
        """A copy without the fields of any subclass, which can enter a compiled program."""
        return Coordinates(
            *(getattr(self, field.name) for field in dataclasses.fields(Coordinates))
        )

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.centre, 1 / self.scale, self.ones)

    def layout(self, loss: RowLoss, scale: Array) -> Layout:
        """The layout of all the coefficients of columns with these scales."""
        return Layout(loss.shape, self._widened(scale, 1.0), self._widened(np.ones(len(scale))) > 0)

    def user_units(self, objective: LinearObjective) -> UserUnits:
        """``objective`` in the coefficients that are penalised."""
        scale = self._widened(1 / self.penalised, 1.0)
        nonsmooth = objective.nonsmooth
        if nonsmooth is not None:
            nonsmooth = nonsmooth.rescaled(self.shape.spread(self.penalised, 1.0))
        centre, last = self._widened(self.centre), self._widened(0 * self.centre, 1.0)
        return UserUnits(None, nonsmooth, objective, scale[None], centre[None], last[None])

    def inward(self, coef: Array, intercept: Array) -> Array:
        """A solver's parameters from ``coef`` of shape (outputs, p) and ``intercept``."""
        slopes = self._own(coef * self.scale[None])
        return self._widened(slopes, (intercept + coef @ self.centre)[:, None]).ravel()

    def _own(self, slopes: Array) -> Array:
        return slopes

    def slopes(self, x: Array) -> Array:
        """The coefficients of the scaled columns, with one row for each output."""
        return x.reshape(-1, self.shape.width)[:, : self.shape.p]

    def _chosen(self, x: Array) -> tuple[Array, Scalar]:
        """The slopes to report for ``x``, and what the intercepts then have to gain."""
        return self.slopes(x), 0.0

    def outward(self, x: Array) -> tuple[Array, Array]:
        """The inverse of :meth:`inward`."""
        slopes, gain = self._chosen(x)
        coef = slopes / self.scale[None]
        if isinstance(kinks := self.unscaled.nonsmooth, Kinks) and kinks.box is not None:
            flat = kinks.snapped(self._widened(coef).reshape(-1, self.shape.size))
            coef = flat.reshape(len(coef), -1)[:, : self.shape.p]
        if not self.ones:
            return coef, np.zeros(len(coef))
        return coef, x.reshape(len(coef), -1)[:, -1] + gain - coef @ self.centre

    def outward_each(self, x: Array) -> tuple[Array, Array]:
        """:meth:`outward` for each row of ``x``."""
        coef, intercept = self.outward(x)
        return coef.reshape(len(x), self.shape.rows, -1), intercept.reshape(len(x), -1)

    def _widened(self, values: Array, last: Scalar = 0.0) -> Array:
        """``values`` with an entry for the intercept, if there is one, on the last axis."""
        if not self.ones:
            return values
        last = last + np.zeros((*values.shape[:-1], 1))
        return namespace(values, last).concatenate([values, last], axis=-1)
