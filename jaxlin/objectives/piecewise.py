"""A model with kinks in its loss, as a smooth function plus hinges.

Rows' etas and the parameters themselves are all *lines*: linear functions of the parameters. The
kinks of the loss, of ``l1`` and of ``bounds`` are each ``jump * max(line - place, 0)``.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.autodiff.by_row import curvatures_at, slopes_at
from jaxlin.core.control import TINY
from jaxlin.core.types import Array, Scalar
from jaxlin.data.on_host import HostRows
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.smooth_penalty import SmoothPenalty

WALL = 100  # a bound is a hinge this many times steeper than all the rows together, which is exact


class Smooth(NamedTuple):
    """What the interior-point method needs of the objective at a point."""

    value: Scalar
    """Of the whole objective."""
    slopes: Array
    """Of its smooth part, along each line."""


class Piecewise:
    """An objective with kinks, as a smooth function of its lines plus a hinge for each kink."""

    def __init__(self, objective: LinearObjective, x: Array) -> None:
        corners, rows, none = objective.corners, objective.rows, np.zeros(len(x))
        kinks = objective.nonsmooth or Kinks(none)
        self.penalty = objective.smooth or SmoothPenalty(none)
        assert corners is not None and isinstance(kinks, Kinks) and isinstance(rows, HostRows)
        self.objective, self.corners, self.rows = objective, corners, len(rows)
        self._data, self._all = rows, rows.batch()
        self._y, weights, offset = rows.observed
        self._kinks, self.size = kinks, self.rows + len(x)
        self._jump = corners.jump if weights is None else corners.jump * weights[corners.row]
        self._plain = np.array_equal(corners.row, np.arange(self.rows))  # saves indexing
        self._offset = 0.0 if offset is None else offset

        self._left = np.zeros(len(x))
        slopes = self.smooth(self.lines(x)).slopes
        wall = np.full(len(x), WALL * (abs(slopes).sum() + self._jump.sum()))
        strength, (lower, upper) = np.minimum(kinks.strength, wall), kinks.box or (np.inf, np.inf)
        places = np.concatenate(np.broadcast_arrays(0 * wall, lower, upper))
        jumps = np.where(np.isfinite(places), np.concatenate([2 * strength, 3 * wall, 3 * wall]), 0)
        own = np.flatnonzero(jumps)
        self._left = -strength - np.where(np.isfinite(lower), 3 * wall, 0)
        self.line = np.append(corners.row, self.rows + own % len(x))
        shift = 0.0 if offset is None else offset[corners.row]
        self.place = np.append(corners.place - shift, places[own])
        self.jump = np.append(self._jump, jumps[own])
        self.of_rows = slice(len(corners.row))
        self.is_wall = np.append(np.zeros(len(corners.row), bool), own >= len(x))
        self.emphasis = np.minimum(1.0, self._jump.mean() / self.jump)
        """Scales each kink's barrier, so that a steep one does not drown out the rows."""

    def inside(self, x: Array, margin: float) -> Array:
        """``x`` moved clear of its bounds."""
        if self._kinks.box is None:
            return x
        lower, upper = self._kinks.box
        margins = np.minimum(margin / len(x) ** 0.5, (upper - lower) / 4)
        return x.clip(lower + margins, upper - margins)

    def lines(self, x: Array) -> Array:
        return np.append(self._all.design.matvec(self.objective.layout.table(x)), x)

    def rmatvec(self, slopes: Array) -> Array:
        """The gradient in the parameters from slopes along the lines."""
        table = self._all.design.rmatvec(slopes[: self.rows])
        return self.objective.layout.flat(table) + slopes[self.rows :]

    def at_kinks(self, lines: Array) -> Array:
        if not self._plain:
            return lines[self.line]
        return np.append(lines[: self.rows], lines[self.line[self.rows :]])

    def on_lines(self, values: Array) -> Array:
        """Add up a value for each kink."""
        if not self._plain:
            return np.bincount(self.line, values, self.size)
        own = self.line[self.rows :] - self.rows, values[self.rows :], self.size - self.rows
        return np.append(values[: self.rows], np.bincount(*own))

    def smooth(self, lines: Array) -> Smooth:
        objective, x = self.objective, lines[self.rows :]
        eta, beyond = self._clear_of_kinks(lines)
        values, slopes = map(self._all.weigh, slopes_at(objective.loss, eta, self._y))
        passed = self._jump * beyond
        slopes = slopes - (
            passed if self._plain else np.bincount(self.corners.row, passed, self.rows)
        )
        penalty, gradient = self.penalty.value_and_gradient(x)
        value = values.sum() + penalty + self._kinks(x)
        return Smooth(value, np.append(slopes, gradient + self._left))

    def curvatures(self, lines: Array) -> Array:
        """The curvature of the smooth part of each row's loss, or 0 where it is negative."""
        eta, objective = self._clear_of_kinks(lines)[0], self.objective
        return self._all.weigh(curvatures_at(objective.loss, eta, self._y)).clip(0)

    def hessian(self, curvatures: Array, x: Array) -> Array:
        """The Hessian for a curvature along each line, plus that of the smooth penalty."""
        rows = self._data.replace(curvature=curvatures[None, None, : self.rows])
        hessian = self.objective.replace(rows=rows).loss_hessian(x)
        np.einsum("ii->i", hessian)[:] += curvatures[self.rows :] + TINY
        return self.penalty.added_to(hessian, x)

    def _clear_of_kinks(self, lines: Array) -> tuple[Array, Array]:
        """The etas, with any on a kink moved just past it, and which kinks they are past."""
        eta = lines[: self.rows] + self._offset
        return self.corners.cleared(eta, eta if self._plain else None)
