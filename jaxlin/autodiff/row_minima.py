"""Where each row's own loss is least, along a line in eta.

The candidates are a wide grid, the point where the slope turns upwards, and the root of each sum
that the loss forms from eta. Those roots find the narrow well of a loss like Tukey's, which is flat
everywhere else, however its residual is written.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.by_row import each_row, slopes_at
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.autodiff.switches import residuals
from jaxlin.core.control import is_traced, loosened, namespace, while_loop
from jaxlin.core.types import Array

GRID = np.geomspace(1e-8, 1e18, 27)  # on each side of zero
BISECTIONS = 54
MAX_RESIDUALS = 6  # the first that the loss forms
LOWER = 1e-12  # a relative difference between two losses that is more than rounding
UNDERFLOW = 1e-40  # a tail that has come this near to zero is not followed further

Along = Callable[[Array], tuple[Array, Array]]
"""From distances along each row's line, of shape (k, rows), to the losses there and to the
functions whose roots are candidates, of shape (functions, k, rows). The last is the slope."""


class RowMinima(NamedTuple):
    """The least point of each row's own loss. Each field has an entry for each row."""

    place: Array
    """The distance along the line. It is 0 if the loss has no lower bound there."""
    value: Array
    attained: Array
    """Whether the loss rises on both sides, so that the place is not just far along a tail."""


def row_minima(
    loss: RowLoss, y: Array, base: Array | None = None, direction: Array | None = None
) -> RowMinima:
    """Minimise each row's loss along ``base + place * direction``.

    By default that is the first output, with the others at 0. Both arrays have a row for each
    output, and a column for each row of ``y`` or one for all.
    """
    outputs, xp = int(np.prod(loss.shape)), jnp if is_traced((loss, y)) else np
    base = np.zeros((outputs, 1)) if base is None else base
    direction = np.eye(outputs, 1) if direction is None else direction

    def along(places: Array) -> tuple[Array, Array]:
        eta = (base[:, None] + places[None] * direction[:, None]).reshape(*loss.shape, -1)
        values, slopes, sums = _evaluate(loss, eta, xp.concatenate([y] * len(places)))
        slopes = (slopes.reshape(outputs, *places.shape) * direction[:, None]).sum(axis=0)
        roots = xp.concatenate([sums.reshape(len(sums), *places.shape), slopes[None]])
        return values.reshape(places.shape), roots

    with np.errstate(all="ignore"):
        zero = xp.zeros((1, len(y)))
        grid_place, grid_value, low, high = _scan(along, zero)
        roots = _bisect(along, low, high)
        places = xp.concatenate([grid_place[None], roots])
        values = xp.concatenate([grid_value[None], along(roots)[0]])
        values = xp.where(xp.isfinite(values), values, np.inf)
        least = values.min(axis=0)
        margin = loosened(LOWER, least) * (abs(least) + loosened(1e-4, least) * abs(grid_value))
        margin += loosened(UNDERFLOW, least)
        first = (values <= (least + margin)[None]).argmax(axis=0)
        place = xp.take_along_axis(places, first[None], axis=0)[0]

        unbounded = abs(grid_place) == xp.asarray(GRID)[-1]
        place, reach = xp.where(unbounded, 0.0, place), 0.7 * (1 + abs(place))
        left, value, right = along(xp.stack([place - reach, place, place + reach]))[0]
        rises = ~(left <= value + margin) & ~(right <= value + margin)
        return RowMinima(place, value, rises & xp.isfinite(value) & ~unbounded)


def _scan(along: Along, zero: Array) -> tuple[Array, ...]:
    """Go outwards on both sides. Gives the best place and its loss, and brackets for the roots."""
    xp, (at_zero, signs) = namespace(zero), along(zero)
    grid, sides = xp.asarray(np.append(0, GRID)), np.array([[-1.0], [1.0]])
    size = xp.nan_to_num(abs(at_zero[0]), posinf=0)
    is_slope = (np.arange(len(signs)) == len(signs) - 1)[:, None]

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, inner, place, least, low, high = state
        values, outer = along(zero + sides * grid[k + 1])
        for side, sign in enumerate((-1, 1)):
            lower = values[side] + loosened(LOWER, zero) * (size + abs(values[side])) < least
            place = xp.where(lower, sign * grid[k + 1], place)
            least = xp.where(lower, values[side], least)
            left, right = (inner[:, side], outer[:, side])[::sign]
            rising, falling = (left < 0) & (right >= 0), (left > 0) & (right <= 0)
            rising |= (left == 0) & (right > 0)
            found = (rising | (falling & ~is_slope)) & xp.isnan(low)
            start, stop = (sign * grid[k], sign * grid[k + 1])[::sign]
            low, high = xp.where(found, start, low), xp.where(found, stop, high)
        return k + 1, outer, place, least, low, high

    unknown, least = np.nan * xp.ones_like(signs[:, 0]), xp.nan_to_num(at_zero[0], nan=np.inf)
    start = np.int64(0), xp.concatenate([signs, signs], axis=1), zero[0], least, unknown, unknown
    return while_loop(lambda state: state[0] < len(GRID), step, start)[2:]


def _bisect(along: Along, low: Array, high: Array) -> Array:
    """A root of each function, between its own ``low`` and ``high``. It is NaN if those are."""
    xp = namespace(low)

    def sign(places: Array) -> Array:
        return xp.sign(xp.diagonal(along(places)[1]).T)

    def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        k, low, high = state
        middle = (low + high) / 2
        before = sign(middle) == first
        return k + 1, xp.where(before, middle, low), xp.where(before, high, middle)

    first = sign(low)
    _, low, high = while_loop(lambda state: state[0] < BISECTIONS, halve, (np.int64(0), low, high))
    return xp.where(first == 0, low, high)


def _evaluate(loss: RowLoss, eta: Array, y: Array) -> Any:
    """The loss, slopes and residuals of each row. A convex loss needs no residuals."""
    if loss.convex and not is_traced((loss, eta, y)):
        return *slopes_at(loss, eta, y), np.zeros((0, len(y)))
    return each_row(_of_row, loss, eta, y, cost=MAX_RESIDUALS + math.prod(loss.shape))


def _of_row(loss: RowLoss, eta: Array, y: Array) -> tuple[Array, Array, Array]:
    return *loss(eta, y), residuals(loss, eta, y)[:MAX_RESIDUALS]
