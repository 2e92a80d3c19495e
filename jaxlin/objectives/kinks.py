"""``l1``, ``bounds`` and ``group_l1``: the kinks whose joint prox has a closed form."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.core.control import EPSILON, TINY, loosened, namespace, tiny
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.objectives.nonsmooth import Nonsmooth


def soft_threshold(v: Array, threshold: Array) -> Array:
    """The prox of ``threshold * abs(x)``: ``v`` moved towards zero by that much, not past it."""
    xp = namespace(v)
    return v - xp.sign(v) * xp.minimum(abs(v), threshold)


class Groups(NamedTuple):
    """``sum over groups of strength * norm(stretch * x)``. Each field has an entry a parameter."""

    number: Array
    """Which group it is in, below the number of parameters."""
    strength: Array
    stretch: Array

    def sums(self, values: Array) -> Array:
        """The sum over each parameter's group."""
        if namespace(values) is not np:
            return jax.ops.segment_sum(values, self.number, len(values))[self.number]
        if values.ndim > 1:  # each row's groups get numbers of their own
            number = self.number + values.shape[1] * np.arange(len(values))[:, None]
            return np.bincount(number.ravel(), values.ravel())[number]
        return np.bincount(self.number, values)[self.number]

    def norms(self, x: Array) -> Array:
        xp, squares = namespace(x), self.sums((self.stretch * x) ** 2)
        if xp is np:
            return np.sqrt(squares)
        safe = xp.where(squares > 0, squares, 1.0)  # the root's slope at zero would be NaN
        return xp.where(squares > 0, xp.sqrt(safe), 0.0)

    def kkt_ratio(self, gradient: Array) -> Array:
        """How hard ``gradient`` pulls each group away from zero, relative to its strength."""
        stretch = namespace(gradient).where(self.strength > 0, self.stretch, 1)
        dual = self._replace(stretch=1 / stretch)
        return dual.norms(gradient) / (self.strength + tiny(gradient))


class GroupHessian(NamedTuple):
    """The Hessian of the group norms: ``diag(diagonal)``, less a term of rank one a group."""

    groups: Groups
    diagonal: Array
    radial: Array

    def times(self, v: Array) -> Array:
        return self.diagonal * v - self.radial * self.groups.sums(self.radial * v)

    def matrix(self, dtype: Any = float) -> Array:
        xp, number, radial = namespace(self.radial), self.groups.number, self.radial.astype(dtype)
        together, identity = number[:, None] == number[None], xp.eye(len(number), dtype=dtype)
        outer = radial[..., None] * radial[..., None, :]
        return identity * self.diagonal.astype(dtype)[..., None] - together * outer


class Face(NamedTuple):
    """The region round ``x`` on which the penalty is smooth: a box, short of any group's zero."""

    x: Array
    lower: Array
    upper: Array
    group_hessian: GroupHessian | None

    @property
    def free(self) -> Array:
        return self.lower < self.upper

    def reach(self, step: Array) -> Array:
        """The share of ``step`` that leads to the first kink."""
        xp = namespace(step)
        room = xp.where(step > 0, self.upper, self.lower) - self.x
        reach = xp.where(step == 0, np.inf, room / step).min()
        if self.group_hessian is None:
            return reach
        return xp.minimum(reach, 1 / xp.maximum(self._shrinkage(step).max(), tiny(step)))

    def slide(self, step: Array) -> Array:
        """``x + step``, with each parameter or group held at the first kink that it meets."""
        xp = namespace(step)
        x = xp.clip(self.x + step, self.lower, self.upper)
        return x if self.group_hessian is None else xp.where(self._shrinkage(step) < 1, x, 0.0)

    def _shrinkage(self, step: Array) -> Array:
        assert self.group_hessian is not None
        sums, radial = self.group_hessian.groups.sums, self.group_hessian.radial
        return -sums(radial * step) / (sums(radial * self.x) + tiny(step))


class Kinks(Nonsmooth):
    """``sum(strength * abs(x))``, either within a box or plus group norms.

    On the host, its methods also take several points as rows.
    """

    strength: Array
    box: tuple[Array, Array] | None = None
    groups: Groups | None = None

    def __call__(self, x: Array) -> Array:
        return self.change(0 * x, x)

    def change(self, old: Array, new: Array) -> Array:
        change = (self.strength * (abs(new) - abs(old))).sum(axis=-1)
        if (groups := self.groups) is None:
            return change
        squares = groups.stretch**2 * (new - old) * (new + old)
        norms = groups.norms(new) + groups.norms(old)
        return change + (squares / (norms + (norms == 0)) * groups.strength).sum(axis=-1)

    def metric(self, scale: Array) -> Array:
        if (groups := self.groups) is None:
            return scale
        xp, grouped = namespace(scale), groups.strength > 0
        squares = xp.where(grouped, groups.stretch, 1.0) ** 2
        members = groups.sums(xp.where(grouped, xp.ones_like(scale), 0.0))
        mean = groups.sums(xp.where(grouped, scale / squares, 0.0)) / (members + tiny(scale))
        return xp.where(grouped, squares * mean, scale)

    def prox(self, v: Array, step: Array) -> Array:
        """Soft thresholding, and then clipping or the shrinking of each group."""
        xp = namespace(v)
        v = self.feasible(soft_threshold(v, step * self.strength))
        if (groups := self.groups) is None:
            return v
        norms, shrinkage = groups.norms(v), step * groups.stretch**2 * groups.strength
        kept = (shrinkage < norms) | (groups.strength == 0)
        return xp.where(kept, v * (1 - shrinkage / (norms + (norms == 0))), 0.0)

    def residual(self, x: Array, gradient: Array) -> Array:
        xp, groups = namespace(x), self.groups
        if groups is not None:
            norms = groups.norms(x)
            gradient = gradient + groups.strength * (groups.stretch**2 * x / (norms + tiny(x)))
        least = xp.where(x > 0, self.strength, -self.strength)
        most = xp.where(x < 0, -self.strength, self.strength)
        if self.box is not None:
            least = xp.where(x <= self.box[0], -np.inf, least)
            most = xp.where(x >= self.box[1], np.inf, most)
        residual = gradient + xp.clip(-gradient, least, most)
        if groups is None:
            return residual
        beyond = 1 - 1 / xp.maximum(groups.kkt_ratio(residual), 1.0)
        return xp.where((norms > 0) | (groups.strength == 0), residual, beyond * residual)

    def face(self, x: Array) -> Face:
        xp, kinked = namespace(x), self.strength > 0
        lower = xp.where(kinked & (x >= 0), 0.0, -np.inf)
        upper = xp.where(kinked & (x <= 0), 0.0, np.inf)
        if self.box is not None:
            held = (x <= self.box[0]) | (x >= self.box[1])
            lower = xp.where(held, x, xp.maximum(lower, self.box[0]))
            upper = xp.where(held, x, xp.minimum(upper, self.box[1]))
        if (groups := self.groups) is None:
            return Face(x, lower, upper, None)
        norms = groups.norms(x)
        held, inverse = (norms == 0) & (groups.strength > 0), xp.where(norms > 0, 1 / norms, 0.0)
        curvature = groups.strength * inverse
        radial = xp.sqrt(curvature) * groups.stretch**2 * x * inverse
        lower, upper = xp.where(held, 0.0, lower), xp.where(held, 0.0, upper)
        return Face(x, lower, upper, GroupHessian(groups, curvature * groups.stretch**2, radial))

    @property
    def total_strength(self) -> Array:
        """The slope with which the penalty holds each parameter at zero."""
        groups = self.groups
        return self.strength if groups is None else self.strength + groups.strength * groups.stretch

    @property
    def shiftable(self) -> Array:
        """Marks the parameters that neither ``l1`` nor a bound holds in place."""
        lower, upper = self.box or (-np.inf, np.inf)
        return (self.strength == 0) & (lower == -np.inf) & (upper == np.inf)

    def kkt_ratio(self, gradient: Array, lam: Scalar = 1.0) -> Array:
        """Above 1 where ``gradient`` moves a parameter, or its group, from zero against ``lam``
        times the penalty. It runs on the host."""
        slope = abs(gradient) * (1 / lam)
        if self.box is not None:
            lower, upper = self.box
            has_room = np.where(gradient > 0, lower < upper.clip(max=0), upper > lower.clip(min=0))
            slope = np.where(has_room, slope, 0.0)
        kkt_ratio = slope / (self.strength + TINY)
        if (groups := self.groups) is None:
            return kkt_ratio
        together = groups.kkt_ratio(np.maximum(slope - self.strength, 0))
        return np.where(groups.strength > 0, together, kkt_ratio)

    def feasible(self, x: Array) -> Array:
        return x if self.box is None else namespace(x, *self.box).clip(x, *self.box)

    def snapped(self, x: Array) -> Array:
        """``x`` with what a change of units has rounded off a bound put back on it."""
        for bound in self.box or ():
            bound = namespace(bound).broadcast_to(bound, x.shape)
            near = abs(x - bound) <= 8 * loosened(EPSILON, x) * abs(x)
            x = namespace(x).where(near, bound, x)
        return x

    def resists(self, direction: Array) -> Flag:
        lower, upper = self.box or (-np.inf, np.inf)
        walled = (direction > 0) & (upper < np.inf) | (direction < 0) & (lower > -np.inf)
        return (self(direction) > 0) | walled.any()

    def zeroed(self) -> Array:
        return self.total_strength > 0

    def times(self, lam: Scalar) -> Kinks:
        groups = self.groups and self.groups._replace(strength=lam * self.groups.strength)
        return Kinks(lam * self.strength, self.box, groups)

    def rescaled(self, scale: Array) -> Kinks:
        box = self.box and (_bound_times(self.box[0], scale), _bound_times(self.box[1], scale))
        groups = self.groups and self.groups._replace(stretch=self.groups.stretch / scale)
        return Kinks(self.strength / scale, box, groups)

    def take(self, entries: Array) -> Kinks:
        taken = jax.tree.map(lambda values: values[entries], self)
        if taken.groups is None:
            return taken
        number = np.unique(taken.groups.number, return_inverse=True)[1]
        return taken.replace(groups=taken.groups._replace(number=number))


def _bound_times(bound: Array, scale: Array) -> Array:
    """An infinite bound is kept out of the product, where it would make derivatives NaN."""
    xp = namespace(bound, scale)
    return bound * xp.where(xp.isinf(bound), 1.0, scale)
