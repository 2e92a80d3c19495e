"""The kinks of a loss: where each row's slope jumps, and by how much.

The loss's operations show where it switches formulas, Newton's method finds those etas, and
autodiff gives the slope on either side. Less ``jump * max(eta - place, 0)`` for each, it is smooth.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.by_row import RowFunction, each_row
from jaxlin.autodiff.row_loss import RowLoss, zeros_of
from jaxlin.autodiff.switches import switches
from jaxlin.core.compiled import MAX_PROGRAMS
from jaxlin.core.control import EPSILON
from jaxlin.core.types import Array

MAX_NEWTON_STEPS = 60
STARTS = 3
# Across a kink the slope jumps by this many times what the curvature beside it explains. Across the
# cusp of abs(r)**p, where it is continuous, the ratio is only 1 / (p - 1).
CUSP = 2000


class Corners(NamedTuple):
    """The kinks of a loss in some rows. Each field has an entry for each kink."""

    row: Array
    place: Array
    jump: Array
    radius: Array
    """Within this distance, rounding decides which side eta is on."""

    def cleared(self, eta: Array, at_kinks: Array | None = None) -> tuple[Array, Array]:
        """The rows' etas, with any that is on a kink moved just past it, and the kinks passed."""
        apart = (eta[self.row] if at_kinks is None else at_kinks) - self.place
        on, eta = np.flatnonzero(abs(apart) < self.radius), eta.copy()
        eta[self.row[on]] = self.place[on] + self.radius[on]
        return eta, apart > -self.radius


def may_have_corners(loss: RowLoss, y: Array) -> bool:
    return not loss.regular and _switch_count(*loss.signature(y)) > 0


def find_corners(loss: RowLoss, y: Array) -> Corners | None:
    """The kinks at which the slope of a loss of one eta jumps upwards, if there are any."""
    breaks = None if loss.shape else find_breaks(loss, y)
    if breaks is None or not (upwards := breaks.jump > 0).any():
        return None
    return Corners(*(field[upwards] for field in breaks))


def required_corners(loss: RowLoss, y: Array) -> Corners:
    """The kinks, for a solver that has been chosen or named for them."""
    if (corners := find_corners(loss, y)) is None:
        raise ValueError("InteriorPoint is for a loss of one eta with kinks; leave solver out")
    return corners


def find_breaks(
    loss: RowLoss, y: Array, eta: Array | None = None, output: int = 0
) -> Corners | None:
    """Where the slope along one output jumps either way, with the others as they are in ``eta``.

    A step in the loss itself counts as a jump of minus infinity.
    """
    if not may_have_corners(loss, y):
        return None
    count = _switch_count(*loss.signature(y))
    eta = np.zeros((*loss.shape, len(y))) if eta is None else eta
    place, jump, radius = each_row(_breaks_along(output), loss, eta, y, cost=STARTS * count)
    row, candidate = np.nonzero(jump.T)
    return Corners(row, *(a[candidate, row] for a in (place, jump, radius))) if len(row) else None


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _switch_count(structure: Any, kinds: tuple[Any, ...]) -> int:
    loss, y = zeros_of(structure, kinds)
    with jax.enable_x64(True):
        return jax.eval_shape(switches, loss, np.zeros(loss.shape), y).size


@functools.cache
def _breaks_along(output: int) -> RowFunction:
    """:func:`_breaks_of_row` for one output. It is cached, as programs are by function."""
    return functools.partial(_breaks_of_row, output)


def _breaks_of_row(output: int, loss: RowLoss, base: Array, y: Array) -> tuple[Array, Array, Array]:
    """The places, jumps and radii of one row's candidate kinks.

    Newton's method starts far out on either side, and so finds both roots of a convex switch.
    """

    def whole(eta: Array) -> Array:
        return jnp.asarray(base).at[output].set(eta) if loss.shape else eta

    def along(eta: Array) -> tuple[Array, Array]:
        value, slope = loss(whole(eta), y)
        return value, slope[output] if loss.shape else slope

    size = abs(y).max().astype(float)
    crossing = jax.jit(lambda eta: switches(loss, whole(eta), y), inline=True)
    count = crossing.eval_shape(size).size
    which = np.tile(np.eye(count, dtype=bool), (STARTS, 1))
    starts = jnp.stack([-1 - 2 * size, 1 + 2 * size, 1.001 * y.ravel()[0] + 1e-9])

    def radius(eta: Array) -> Array:
        """An entry of y that dwarfs both eta and another entry takes no part in this switch."""
        eta, entries = abs(eta), abs(y).reshape(1, -1)
        involved = entries <= 1e6 * jnp.maximum(eta[:, None], entries.min())
        return 16 * EPSILON * (eta + (entries * involved).max(axis=1)) + 1e-150

    def newton(eta: Array, own: Array) -> Array:
        value, slope = jax.jvp(
            lambda eta: jnp.where(own, crossing(eta), 0).sum(), (eta,), (1 + 0 * eta,)
        )
        return jnp.where(value == 0, 0.0, value / slope)

    def iterate(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step = jax.vmap(newton)(state[0], which)
        return state[0] - step, abs(step) > radius(state[0]) / 4, state[2] + 1

    place, _, _ = jax.lax.while_loop(
        lambda state: state[1].any() & (state[2] < MAX_NEWTON_STEPS),
        iterate,
        (jnp.repeat(starts, count), np.ones(len(which), bool), 0),
    )
    sides = jnp.stack([place - radius(place), place + radius(place)])
    both = jax.vmap(jax.vmap(along))
    (values, slopes), (_, curvatures) = jax.jvp(both, (sides,), (jnp.ones_like(sides),))
    jump = slopes[1] - slopes[0]
    explained = CUSP * radius(place) * abs(curvatures).sum(axis=0)
    real = abs(jump) > 1e-9 * abs(slopes).sum(axis=0) + explained
    rounding = 1e4 * radius(place) * abs(slopes).sum(axis=0) + 1e-9 * abs(values).sum(axis=0)
    step = abs(values[1] - values[0])
    is_step = (step > rounding + 1e-12 * abs(jump)) & (step < np.inf)
    real = (real & (abs(jump) + step < np.inf)) | is_step
    jump = jnp.where(is_step, -np.inf, jump)
    near = abs(place[:, None] - place[None]) <= 2 * radius(place)[None]
    repeated = (near & real[None] & np.tri(len(place), k=-1, dtype=bool)).any(axis=1)
    return place, jnp.where(real & ~repeated, jump, 0.0), radius(place)
