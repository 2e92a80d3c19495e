"""A declared penalty as a smooth and a nonsmooth function of flat parameters."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.core.control import Array
from jaxlin.core.staging import Staged, stage
from jaxlin.models.penalties import L1, L2, Bounds, Custom, GroupL1, Penalty, Tikhonov
from jaxlin.objectives.kinks import Groups, Kinks
from jaxlin.objectives.nonsmooth import Nonsmooth
from jaxlin.objectives.row_loss import explained_tracing, stage_scalar
from jaxlin.objectives.smooth_penalty import SmoothPenalty
from jaxlin.objectives.users_prox import UsersProx


class Shape(NamedTuple):
    """The flat parameters: for each output in turn, ``p`` coefficients and perhaps an intercept.

    Each learned parameter follows as an output of its own, of which only the intercept is used.
    """

    p: int
    outputs: tuple[int, ...] = ()
    intercept: bool = False
    learned: int = 0

    @property
    def width(self) -> int:
        return self.p + (self.intercept or self.learned > 0)

    @property
    def rows(self) -> int:
        return math.prod(self.outputs) + self.learned

    @property
    def size(self) -> int:
        return self.width * self.rows

    def spread(self, values: Array, last: Array = 0.0) -> Array:
        """One value for each parameter, from one for each column and one for all the rest."""
        spread = np.full((self.rows, self.width), last, np.result_type(values, last))
        spread[: self.rows - self.learned, : self.p] = values
        return spread.ravel()

    def coef(self, x: Array) -> Array:
        own = x.reshape(-1, self.width)[: self.rows - self.learned, : self.p]
        return own.T.reshape(self.p, *self.outputs)


class Parts(NamedTuple):
    smooth: SmoothPenalty | None
    nonsmooth: Nonsmooth | None

    def times(self, lam: float) -> "Parts":
        smooth, kinks = self
        return Parts(smooth and smooth.times(lam), kinks and kinks.times(lam))

    def rescaled(self, scale: Array) -> "Parts":
        smooth, kinks = self
        return Parts(smooth and smooth.rescaled(scale), kinks and kinks.rescaled(scale))

    def centring(self, shape: Shape) -> Array:
        """Marks the columns whose penalty is least when they sum to zero over the outputs."""
        smooth, kinks = self
        if isinstance(kinks, UsersProx) or (smooth is not None and smooth.users):
            return np.arange(shape.width) >= shape.p
        if not isinstance(kinks, Kinks):
            return np.ones(shape.width, bool)
        centring = kinks.shiftable[: shape.width]
        coupled = smooth is not None and smooth.matrix is not None and not centring.all()
        return np.arange(shape.width) >= shape.p if coupled else centring


def penalty_parts(
    penalty: Penalty, shape: Shape, units: Array = 1.0, unravel: Callable[..., Any] | None = None
) -> Parts:
    """The penalty on ``coef * units``, as a function of ``coef``. Bounds are on ``coef`` itself.

    ``unravel`` turns flat parameters into what a user's function takes, if that is not ``coef``.
    """
    unravel = unravel or shape.coef
    return Parts(
        _smooth(penalty, shape, units, unravel), _nonsmooth(penalty, shape, units, unravel)
    )


def _smooth(penalty: Penalty, shape: Shape, units: Array, unravel: Any) -> SmoothPenalty | None:
    if not any(term.smooth for term in penalty.terms):
        return None
    p, width = shape.p, shape.width
    matrix = np.zeros((width, width)) if penalty.has(Tikhonov) else None
    for term in penalty.of(Tikhonov):
        if len(term.matrix) != p:
            raise ValueError(f"tikhonov's P has {len(term.matrix)} rows for {p} coefficients")
        assert matrix is not None
        matrix[:p, :p] += term.strength * term.matrix * np.outer(units, units)
    users = tuple(
        (term.strength, _staged_value(term, shape, unravel))
        for term in penalty.of(Custom)
        if term.smooth
    )
    ridge = shape.spread(penalty.strength(L2, p) * units * units)[:width]
    return SmoothPenalty(ridge, width, matrix, users, shape.spread(units, 1.0) if users else None)


def _nonsmooth(penalty: Penalty, shape: Shape, units: Array, unravel: Any) -> Nonsmooth | None:
    kinked = penalty.nonsmooth
    if not kinked.terms:
        return None
    if (kinked.has(Custom) and len(kinked.terms) > 1) or (
        kinked.has(GroupL1) and kinked.has(Bounds)
    ):
        raise _unknown_prox(kinked)
    for term in kinked.of(Custom):
        return UsersProx(
            _staged_value(term, shape, unravel),
            _staged_prox(term, shape, unravel),
            term.strength,
            shape.spread(units, 1.0),
            shape.spread(True, False),
        )
    return Kinks(
        shape.spread(kinked.strength(L1, shape.p) * units),
        _box(kinked, shape) if kinked.has(Bounds) else None,
        _groups(kinked, shape, units) if kinked.has(GroupL1) else None,
    )


def _unknown_prox(kinked: Penalty) -> ValueError:
    return ValueError(
        f"the joint prox of {kinked} is not known, so it cannot be minimised exactly. l1 adds to "
        "bounds or to group_l1, and smooth penalties add to anything. If you know the prox of the "
        "sum, declare it as one jl.penalty(fn, prox)"
    )


def _box(kinked: Penalty, shape: Shape) -> tuple[Array, Array]:
    lower, upper = np.full(shape.p, -np.inf), np.full(shape.p, np.inf)
    for term in kinked.of(Bounds):
        for end in term.lower, term.upper:
            if end.shape not in ((), (shape.p,)):
                raise ValueError(f"bounds has {len(end)} entries for {shape.p} coefficients")
        lower, upper = np.maximum(lower, term.lower), np.minimum(upper, term.upper)
    if (lower > upper).any():
        raise ValueError(f"no value of coefficient {(lower > upper).argmax()} is within {kinked}")
    return shape.spread(lower, -np.inf), shape.spread(upper, np.inf)


def _groups(kinked: Penalty, shape: Shape, units: Array) -> Groups:
    """A group is numbered by its first column, and a parameter in no group by its own."""
    number, strength, taken = np.arange(shape.p), np.zeros(shape.p), np.zeros(shape.p, bool)
    for term in kinked.of(GroupL1):
        index = term.grouping.of_columns(shape.p)
        columns = np.flatnonzero(index >= 0)
        if taken[columns].any():
            raise _unknown_prox(kinked)
        index = index[columns]
        first = columns[np.unique(index, return_index=True)[1]]
        if np.shape(term.strength) not in ((), first.shape):
            raise ValueError(f"group_l1 has {len(term.strength)} factors for {len(first)} groups")
        number[columns], taken[columns] = first[index], True
        strength[columns] = np.broadcast_to(term.strength, first.shape)[index]
    return Groups(shape.spread(number, shape.p), shape.spread(strength), shape.spread(units, 1.0))


def _staged_value(term: Custom, shape: Shape, unravel: Any) -> Staged:
    name = f"the {term.replace(strength=1)}"
    return stage_scalar(lambda x: term.function(unravel(x)), name, np.zeros(shape.size))


def _staged_prox(term: Custom, shape: Shape, unravel: Any) -> Staged:
    name = f"the prox of {term.replace(strength=1)}"

    def flat(x: Array, step: Array) -> Array:
        assert term.prox is not None
        v, scatter = jax.vjp(unravel, x)
        w = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), term.prox(v, step))
        if jax.tree.map(jnp.shape, w) != jax.tree.map(jnp.shape, v):
            raise ValueError(
                f"{name} must return the shape that it is given, {jax.tree.map(jnp.shape, v)}, "
                f"not {jax.tree.map(jnp.shape, w)}"
            )
        return jnp.where(shape.spread(True, False), scatter(w)[0], x)

    with explained_tracing(name):
        return stage(flat, np.zeros(shape.size), np.float64(1))
