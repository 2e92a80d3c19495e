"""Accelerated proximal gradient on a quadratic model, in a diagonal metric.

    z     = prox(ahead - gradient(ahead) / (L * metric))
    ahead = z + age / (age + 3) * (z - previous z)

This is FISTA (Beck and Teboulle, 2009), with the restart of O'Donoghue and Candes (2015). On the
host, several problems can take their steps together, as the rows of each array.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxlin.core.control import namespace, tiny
from jaxlin.core.types import Array
from jaxlin.objectives.nonsmooth import Nonsmooth


class Iterate(NamedTuple):
    """A point of the quadratic model."""

    z: Array
    slope: Array
    """The gradient of the quadratic model at ``z``."""


class Descent(NamedTuple):
    """The state of the iteration. Its numbers keep a last axis of length 1."""

    current: Iterate
    ahead: Iterate
    lipschitz: Array
    age: Array
    residual: Array
    """The squared norm of the last proximal gradient, or 0 if the model did not curve upwards."""

    @staticmethod
    def at(start: Iterate) -> Descent:
        ones = np.ones((*start.z.shape[:-1], 1))
        return Descent(start, start, ones, 0 * ones, np.inf * ones)


def momentum(age: Array, descent: Array, move: Array) -> tuple[Array, Array]:
    """The share of ``move`` to repeat, and the iterations since the last restart.

    Momentum restarts when the iterate's ``move`` opposes the latest ``descent`` step.
    """
    age = namespace(move).where(_dot(descent, move) < 0, 0.0, age + 1)
    return age / (age + 3), age


def fista_step(
    times: Callable[[Array], Array], metric: Array, penalty: Nonsmooth, state: Descent
) -> Descent:
    """Slopes are linear in the iterates, so a step costs one product with the Hessian.

    A step that meets more curvature than it allowed for only corrects that allowance.
    """
    current, ahead, lipschitz, age, _ = state
    xp, size = namespace(ahead.z), 1 / (lipschitz * metric)
    z = penalty.prox(ahead.z - size * ahead.slope, size)
    descent = z - ahead.z
    product, square = times(descent), _dot(descent * metric, descent)
    curvature = _dot(descent, product) / (square + tiny(z))
    new = Iterate(z, ahead.slope + product)
    share, new_age = momentum(age, metric * descent, z - current.z)
    beyond = Iterate(z + share * (z - current.z), new.slope + share * (new.slope - current.slope))
    relaxed = xp.where(curvature > 0, 0.95 * lipschitz, lipschitz)
    taken = Descent(
        new, beyond, relaxed, new_age, xp.where(curvature > 0, lipschitz**2 * square, 0.0)
    )
    too_long = curvature > lipschitz
    if xp is np and not too_long.any():
        return taken
    refused = state._replace(lipschitz=1.2 * curvature)
    return jax.tree.map(lambda old, new: xp.where(too_long, old, new), refused, taken)


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1, keepdims=True)
