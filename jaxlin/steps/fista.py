"""Accelerated proximal gradient on a quadratic model, in a diagonal metric.

    z     = prox(ahead - gradient(ahead) / (L * metric))
    ahead = z + age / (age + 3) * (z - previous z)

This is FISTA (Beck and Teboulle, 2009), with the restart of O'Donoghue and Candes (2015). Several
problems, as the rows of each array, are stepped as one, which is their sum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.core.control import namespace, select, tiny, where
from jaxlin.core.types import Array, Scalar
from jaxlin.objectives.nonsmooth import Nonsmooth


class Iterate(NamedTuple):
    """A point of the quadratic model."""

    z: Array
    slope: Array
    """The gradient of the quadratic model at ``z``."""


class Descent(NamedTuple):
    """The state of the iteration."""

    current: Iterate
    ahead: Iterate
    lipschitz: Scalar
    age: Scalar
    residual: Scalar
    """The squared norm of the last proximal gradient, or 0 if the model did not curve upwards."""

    @staticmethod
    def at(start: Iterate) -> Descent:
        return Descent(start, start, np.float64(1), np.float64(0), np.float64(np.inf))


def momentum(age: Scalar, descent: Array, move: Array) -> tuple[Scalar, Scalar]:
    """The share of ``move`` to repeat, and the iterations since the last restart.

    Momentum restarts when the iterate's ``move`` opposes the latest ``descent`` step.
    """
    age = where(namespace(move).vdot(descent, move) < 0, 0.0, age + 1)
    return age / (age + 3), age


def fista_step(
    times: Callable[[Array], Array], metric: Array, penalty: Nonsmooth, state: Descent
) -> Descent:
    """Slopes are linear in the iterates, so a step costs one product with the Hessian.

    A step that meets more curvature than it allowed for only corrects that allowance.
    """
    current, ahead, lipschitz, age, _ = state
    xp, size = namespace(ahead.z), 1 / lipschitz / metric
    z = penalty.prox(ahead.z - size * ahead.slope, size)
    descent, move = z - ahead.z, z - current.z
    product, weighted = times(descent), metric * descent
    square = xp.vdot(weighted, descent)
    curvature = xp.vdot(descent, product) / (square + tiny(z))
    slope = ahead.slope + product
    share, new_age = momentum(age, weighted, move)
    taken = Descent(
        current=Iterate(z, slope),
        ahead=Iterate(z + share * move, slope + share * (slope - current.slope)),
        lipschitz=where(curvature > 0, 0.95 * lipschitz, lipschitz),
        age=new_age,
        residual=where(curvature > 0, lipschitz**2 * square, 0.0),
    )
    refused = Descent(current, ahead, 1.2 * curvature, age, state.residual)
    return select(curvature > lipschitz, refused, taken)
