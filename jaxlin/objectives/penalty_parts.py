"""A declared penalty as a smooth and a nonsmooth function of flat parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.staging import Staged, stage
from jaxlin.autodiff.users_functions import explained_tracing, stage_function
from jaxlin.core.arguments import nan_unless
from jaxlin.core.control import is_traced, namespace
from jaxlin.core.devices import no_mesh
from jaxlin.core.record import static
from jaxlin.core.types import Array, Scalar
from jaxlin.models.model import Penalty
from jaxlin.models.terms import L1, L2, Bounds, Custom, GroupL1, Term, Tikhonov
from jaxlin.objectives.kinks import Groups, Kinks
from jaxlin.objectives.nonsmooth import Nonsmooth
from jaxlin.objectives.shape import Shape
from jaxlin.objectives.smooth_penalty import CoupledTerms, SmoothPenalty
from jaxlin.objectives.users_prox import UsersProx


class Parts(NamedTuple):
    """A penalty as a smooth function plus one that has a prox. Either may be missing."""

    smooth: SmoothPenalty | None
    nonsmooth: Nonsmooth | None

    def times(self, lam: float) -> Parts:
        smooth, kinks = self
        return Parts(smooth and smooth.times(lam), kinks and kinks.times(lam))

    def rescaled(self, scale: Array) -> Parts:
        smooth, kinks = self
        return Parts(smooth and smooth.rescaled(scale), kinks and kinks.rescaled(scale))

    def centring(self, shape: Shape) -> Array:
        """Marks the columns whose penalty is least when they sum to zero over the outputs."""
        smooth, kinks = self
        has_users = isinstance(kinks, UsersProx) or (smooth is not None and smooth.has_users)
        if has_users or shape.learned:  # a learned parameter has no coefficients to move
            return np.arange(shape.width) >= shape.p
        if not isinstance(kinks, Kinks):
            return np.ones(shape.width, bool)
        centring = kinks.shiftable[: shape.width]
        coupled = smooth is not None and not smooth.is_ridge
        return (np.arange(shape.width) >= shape.p) | centring.all() if coupled else centring


class _Snapshot(Custom):
    """A user's term as functions of the flat parameters, known by what they compute."""

    function: Any = static()
    """None, so that a new lambda compiles nothing."""
    value: Staged
    proximal: Staged | None

    @property
    def smooth(self) -> bool:
        return self.proximal is None


def staged_penalty(
    penalty: Penalty, shape: Shape, unravel: Callable[..., Any] | None = None, traced: bool = False
) -> Penalty:
    """The penalty with each of the user's functions replaced by a snapshot.

    ``unravel`` turns flat parameters into what such a function takes, if that is not ``coef``.
    """
    if not penalty.has(Custom):
        return penalty
    if (kinked := penalty.nonsmooth).has(Custom) and len(kinked.terms) > 1:
        raise _unknown_prox(kinked)

    def staged(term: Term) -> Term:
        if type(term) is not Custom:
            return term
        how = shape, unravel or shape.coef, traced
        with no_mesh():
            value, proximal = _staged_value(term, *how), term.prox and _staged_prox(term, *how)
        return _Snapshot(term.strength, None, None, value, proximal)

    return Penalty(tuple(map(staged, penalty.terms)))


def penalty_parts(penalty: Penalty, shape: Shape, units: Scalar = 1.0) -> Parts:
    """The penalty on ``coef * units``, as a function of ``coef``. Bounds are on ``coef`` itself."""
    penalty = staged_penalty(penalty, shape)
    for term in penalty.terms:
        if not isinstance(term, L1 | L2 | GroupL1 | Bounds | Tikhonov | Custom):
            raise TypeError(f"{term} is a kind of Term that penalty_parts does not handle")
    return Parts(_smooth(penalty, shape, units), _nonsmooth(penalty, shape, units))


def _smooth(penalty: Penalty, shape: Shape, units: Scalar) -> SmoothPenalty | None:
    if not any(term.smooth for term in penalty.terms):
        return None
    p, width, matrix = shape.p, shape.width, None
    for term in penalty.of(Tikhonov):
        if len(term.matrix) != p:
            raise ValueError(f"tikhonov's P has {len(term.matrix)} rows for {p} coefficients")
        stretch = units * np.ones(p)
        own = term.strength * term.matrix * stretch[:, None] * stretch[None]
        matrix = namespace(own).pad(own, (0, width - p)) + (0.0 if matrix is None else matrix)
    users = tuple((term.strength, term.value) for term in penalty.of(_Snapshot) if term.smooth)
    ridge = shape.spread(penalty.strength(L2, p) * units * units)
    if matrix is None and not users:
        return SmoothPenalty(ridge)
    stretch = shape.spread(units, 1.0) if users else None
    return SmoothPenalty(ridge, CoupledTerms(width, matrix, users, stretch))


def _nonsmooth(penalty: Penalty, shape: Shape, units: Scalar) -> Nonsmooth | None:
    kinked = penalty.nonsmooth
    if not kinked.terms:
        return None
    if kinked.has(GroupL1) and kinked.has(Bounds):
        raise _unknown_prox(kinked)
    for term in kinked.of(_Snapshot):
        assert term.proximal is not None
        stretch, penalised = shape.spread(units, 1.0), shape.spread(True, False)
        return UsersProx(term.value, term.proximal, term.strength, stretch, penalised)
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
        xp = namespace(lower, upper, term.lower, term.upper)
        lower = xp.where(term.lower < lower, lower, term.lower)
        upper = xp.where(term.upper > upper, upper, term.upper)
    if is_traced((lower, upper)):
        lower = nan_unless(lower <= upper, lower)
    elif (lower > upper).any():
        raise ValueError(f"no value of coefficient {(lower > upper).argmax()} is within {kinked}")
    return shape.spread(lower, -np.inf), shape.spread(upper, np.inf)


def _groups(kinked: Penalty, shape: Shape, units: Scalar) -> Groups:
    """A group is numbered by its first column, and a parameter in no group by its own."""
    number, strength, taken = np.arange(shape.p), np.zeros(shape.p), np.zeros(shape.p, bool)
    for term in kinked.of(GroupL1):
        labels = term.grouping.of_columns(shape.p)
        columns = np.flatnonzero(labels >= 0)
        if taken[columns].any():
            raise _unknown_prox(kinked)
        index = labels[columns]
        first = columns[np.unique(index, return_index=True)[1]]
        if np.shape(term.strength) not in ((), first.shape):
            raise ValueError(f"group_l1 has {len(term.strength)} factors for {len(first)} groups")
        number[columns], taken[columns] = first[index], True
        own = term.strength * np.ones(first.shape)
        strength = strength + (labels >= 0) * own[labels]
    return Groups(shape.spread(number, shape.p), shape.spread(strength), shape.spread(units, 1.0))


def _staged_value(term: Custom, shape: Shape, unravel: Any, traced: bool) -> Staged:
    name = f"the {term.replace(strength=1)}"
    return stage_function(lambda x: term.function(unravel(x)), name, shape.size, traced)


def _staged_prox(term: Custom, shape: Shape, unravel: Any, traced: bool) -> Staged:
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
        return stage(flat, np.zeros(shape.size), np.float64(1), traced=traced)
