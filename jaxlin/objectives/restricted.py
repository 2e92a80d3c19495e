"""A linear model with all but a working set of its parameters held at zero."""

import functools
import math
import operator
from typing import Any

import numpy as np

from jaxlin.autodiff.by_row import CAPACITY, curvatures_at, slopes_at
from jaxlin.autodiff.corners import Corners
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.control import TINY, Array
from jaxlin.core.threads import runs, share
from jaxlin.data.rows import Observed
from jaxlin.matrices.selected import Selected
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.linear import greatest_spread, has_users_terms
from jaxlin.objectives.nonsmooth import Nonsmooth
from jaxlin.objectives.smooth_penalty import Embedded, SmoothPenalty

DENSE_PARAMETERS = 4096
CURVATURE_ELEMENTS = 2**20


class Restricted(Objective):
    """The parameters are coefficients of the columns that ``columns`` holds now.

    Methods that take several points take one in each row.
    """

    smooth: SmoothPenalty
    """A ridge."""
    nonsmooth: Nonsmooth
    others: Embedded | None
    """The smooth terms besides the ridge."""
    loss: RowLoss
    observed: Observed
    """For the rows of positive weight."""
    sizes: Array
    columns: Selected
    output: Array
    """The output of each parameter, in rising order."""
    slot: Array
    """The place of its column in ``columns.held``."""
    shiftless: bool
    """Whether adding one number to all outputs leaves the loss unchanged."""
    quadratic: bool
    learned: int
    """How many of the outputs stand for learned parameters."""
    corners: Corners | None

    def at(self, lam: float) -> "Restricted":
        smooth, others = self.smooth.times(lam), self.others and self.others.times(lam)
        return self.replace(smooth=smooth, nonsmooth=self.nonsmooth.times(lam), others=others)

    @property
    def outputs(self) -> int:
        return math.prod(self.loss.shape)

    @property
    def column(self) -> Array:
        return self.columns.held[self.slot]

    def evaluate(self, x: Array) -> Point:
        (value,), (gradient,) = self.losses(x[None])
        penalty, pull = self.smooth_penalty(x)
        return Point(x, value + penalty, gradient + pull)

    @property
    def has_smooth_penalty(self) -> bool:
        return self.others is not None or self.smooth.ridge.any()

    def smooth_penalty(self, x: Array) -> tuple[Array, Array]:
        """Its value and gradient."""
        value, gradient = (0.0, 0.0) if self.others is None else self.others.value_and_gradient(x)
        return value + self.smooth.ridge @ x**2, gradient + 2 * self.smooth.ridge * x

    def with_penalty(self, hessian: Array, x: Array) -> Array:
        """Add the smooth penalty's Hessian, in place."""
        np.einsum("ii->i", hessian)[:] += 2 * self.smooth.ridge
        if self.others is not None:
            hessian += self.others.hessian(x)
        return hessian

    def penalty(self, x: Array) -> Array:
        return self.smooth_penalty(x)[0] + self.nonsmooth(x)

    def resists(self, direction: Array) -> Array:
        near, far = (self.smooth_penalty(t * direction)[0] for t in (1, 2))
        return (far > near) | self.nonsmooth.resists(direction)

    def losses(self, points: Array) -> tuple[Array, Array]:
        """The value and gradient at each point, without the penalty."""
        theta = self._theta(points)

        def lane(first: int, stop: int) -> tuple[Array, Array]:
            total, pulled = 0.0, 0.0
            for rows in runs(first, stop, max(64, CAPACITY // len(theta))):
                values, slopes = self._slopes(theta, rows)
                total, pulled = (
                    total + values.sum(axis=1),
                    pulled + self.columns.rmatvec(slopes, rows),
                )
            return total, pulled

        values, pulled = map(sum, zip(*self._share(lane, len(theta)), strict=True))
        return values, self._entries(pulled)

    def all_gradients(self, points: Array, slopes: Array | None = None) -> Array:
        """The gradient of the loss at each point, for every column of X in its own units.

        A loss with kinks needs the ``slopes`` that its solver chose.
        """
        if slopes is None:
            theta = self._theta(points)
            parts = self._share(lambda *rows: self._slopes(theta, slice(*rows))[1], len(theta))
            slopes = np.hstack(parts)
        own = (self.outputs - self.learned) * len(points)
        pulled = self.columns.rmatvec_all(slopes[:own])
        if self.learned:
            pulled = np.vstack([pulled, np.zeros((len(slopes) - own, pulled.shape[1]))])
        pulled = pulled.reshape(self.outputs, len(points), -1)
        return pulled.transpose(1, 0, 2).reshape(len(points), -1)

    def hessian(self, x: Array) -> Array:
        return self.lent(self.with_penalty(self.loss_hessian(x), x), self.nonsmooth.shiftable)

    def loss_hessian(self, x: Array, dtype: Any = np.float64, unit: float = 1.0) -> Array:
        """In multiples of ``unit``. With many outputs, few rows' curvatures are held at a time."""
        most, n = max(256, CURVATURE_ELEMENTS // self.outputs**2), self.columns.n

        def lane(first: int, stop: int) -> Array:
            parts = runs(first, stop, most)
            grams = (self._gram(self.curvatures(x, rows) / unit, rows, dtype) for rows in parts)
            return functools.reduce(operator.iadd, grams)

        work = n * (self.columns.cost * (1 + len(x) / 64) + 20 * self.outputs**2) / 4
        return functools.reduce(operator.iadd, share(lane, n, work))

    def slopes(self, x: Array, rows: slice = slice(None)) -> Array:
        """Each row's weighted slope in eta, of shape (outputs, rows)."""
        return self._slopes(self._theta(x[None]), rows)[1]

    def curvatures(self, x: Array, rows: slice = slice(None)) -> Array:
        """Each row's weighted Hessian in eta, with the rows on the last of three axes."""
        eta = self._eta(self._theta(x[None]), rows).reshape(*self.loss.shape, -1)
        curvatures = curvatures_at(self.loss, eta, self.observed.y[rows])
        return self.weighted(curvatures.reshape(self.outputs, self.outputs, -1), rows)

    def gram(self, curvatures: Array) -> Array:
        """The Hessian of the loss, from its rows' ``curvatures``."""
        n, size = curvatures.shape[-1], len(self.slot)

        def lane(first: int, stop: int) -> Array:
            return self._gram(curvatures[..., first:stop], slice(first, stop), np.float64)

        return functools.reduce(operator.iadd, share(lane, n, n * size * (1 + size / 64) / 4))

    def _gram(self, curvatures: Array, rows: slice, dtype: Any) -> Array:
        return self.columns.gram(curvatures, rows, self.output, self.slot, dtype)

    def lent(self, hessian: Array, marked: Array) -> Array:
        """Lend curvature to the shift of a column over all outputs, if they are all marked."""
        if self.shiftless:
            whole = self._whole(marked)
            size = abs(hessian[whole, whole]).mean(axis=1) / self.outputs
            hessian[whole[:, :, None], whole[:, None, :]] += size[:, None, None]
        return hessian

    def centred(self, x: Array) -> Array:
        """``x`` with what the objective leaves free summing to zero over the outputs."""
        if self.shiftless:
            x, whole = x.copy(), self._whole(self.nonsmooth.shiftable)
            x[..., whole] -= x[..., whole].mean(axis=-1, keepdims=True)
        return x

    def _whole(self, marked: Array) -> Array:
        """A row of parameters for each column that has all its outputs among those marked."""
        table = np.full((len(self.columns.held), self.outputs), -1)
        table[self.slot[marked], self.output[marked]] = np.flatnonzero(marked)
        return table[(table >= 0).all(axis=1)]

    def curvature_products(self, x: Array) -> tuple[Any, Array]:
        """The product with the Hessian at ``x``, and its diagonal."""
        columns, ridge = self.columns, 2 * self.smooth.ridge
        curvatures = np.dstack(self._share(lambda *rows: self.curvatures(x, slice(*rows)), 1))

        def others(v: Array) -> Array:
            return 0.0 if self.others is None else self.others.hessian_times(x, v)

        def times(v: Array) -> Array:
            def lane(first: int, stop: int) -> Array:
                rows = slice(first, stop)
                curved = np.einsum("kln,ln->kn", curvatures[..., rows], columns.matvec(theta, rows))
                return columns.rmatvec(curved, rows)

            theta = self._theta(v[None])
            return self._entries(sum(self._share(lane, 0)))[0] + ridge * v + others(v)

        diagonal = columns.rmatvec_squares(np.einsum("kkn->kn", curvatures))
        return times, self._entries(diagonal)[0] + ridge

    def eta(self, points: Array) -> Array:
        """Of shape (outputs, points, rows)."""
        return self._eta(self._theta(points), slice(None))

    def _theta(self, points: Array) -> Array:
        """A row of coefficients for each output and point."""
        if self.outputs == 1:
            return points
        theta = np.zeros((self.outputs, len(points), len(self.columns.held)))
        theta[self.output, :, self.slot] = points.T
        return theta.reshape(self.outputs * len(points), len(self.columns.held))

    def _entries(self, pulled: Array) -> Array:
        if self.outputs == 1:
            return pulled
        return pulled.reshape(self.outputs, len(pulled) // self.outputs, -1)[
            self.output, :, self.slot
        ].T

    def _eta(self, theta: Array, rows: slice) -> Array:
        eta = self.columns.matvec(theta, rows)
        eta = eta.reshape(self.outputs, len(theta) // self.outputs, -1)
        if self.observed.offset is not None:
            eta += self.observed.offset[rows].T.reshape(self.outputs, 1, -1)
        return eta

    def _slopes(self, theta: Array, rows: slice) -> tuple[Array, Array]:
        eta, y = self._eta(theta, rows), self.observed.y[rows]
        y = np.concatenate([y] * eta.shape[1])
        values, slopes = slopes_at(self.loss, eta.reshape(*self.loss.shape, -1), y)
        values, slopes = values.reshape(eta.shape[1:]), slopes.reshape(len(theta), -1)
        return self.weighted(values, rows), self.weighted(slopes, rows)

    def weighted(self, values: Array, rows: slice = slice(None)) -> Array:
        return values if self.observed.weights is None else values * self.observed.weights[rows]

    def _share(self, lane: Any, products: int) -> list[Any]:
        columns, n = self.columns.cost, self.columns.n
        return share(lane, n, n * (columns * (1 + products / 8) + 10 * products) / 4)

    def magnitudes(self, x: Array) -> Array:
        """A learned parameter is taken to have no units, like a logarithm."""
        sizes = abs(x) * (self.column < self.columns.p)
        return (
            np.where(self.output < self.outputs - self.learned, sizes, 1.0)
            if self.learned
            else sizes
        )

    def error_scales(self, points: Array, user_units: bool) -> Array:
        """What the errors at each point are judged against. In the user's units, a column in tiny
        units has a large coefficient even if it barely matters."""
        magnitudes = self.magnitudes(points)
        size = magnitudes.max(axis=1, keepdims=True) + TINY
        if not user_units:
            return size
        scale = self.columns.scale[self.column]
        own = (magnitudes / scale).max(axis=1, keepdims=True) * scale
        return np.where(self.column < self.columns.p, np.clip(own, 1e-3 * size, size), size)

    def rounding(self, x: Array) -> Array:
        return abs(x) + self.sizes[0]

    @property
    def greatest_spread(self) -> Array:
        return greatest_spread(self.sizes)

    @property
    def is_regular(self) -> bool:
        return self.loss.regular and self.is_convex

    @property
    def is_convex(self) -> bool:
        smooth = None if self.others is None else self.others.whole
        return self.loss.convex and not has_users_terms(smooth, self.nonsmooth)

    def may_have_run_off(self, point: Point) -> Array | None:
        return self.output >= self.outputs - self.learned if self.learned else None

    @property
    def traceable(self) -> bool:
        return False

    @property
    def dense(self) -> bool:
        return len(self.slot) <= DENSE_PARAMETERS
