"""Accelerated proximal gradient on a quadratic model, in a diagonal metric."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.core.control import Array, select, tiny
from jaxlin.objectives.nonsmooth import Nonsmooth
from jaxlin.steps.momentum import momentum


class Iterate(NamedTuple):
    z: Array
    slope: Array
    """The gradient of the quadratic model at ``z``."""


class Descent(NamedTuple):
    current: Iterate
    ahead: Iterate
    lipschitz: Array = np.float64(1)
    age: Array = np.float64(0)
    pull: Array = np.float64(np.inf)
    """The squared norm of the last proximal gradient, or 0 if the model did not curve upwards."""


def fista_step(
    times: Callable[[Array], Array], metric: Array, penalty: Nonsmooth, state: Descent
) -> Descent:
    """Slopes are linear in the iterates, so a step costs one product with the Hessian.

    A step that meets more curvature than it allowed for only corrects that allowance.
    """
    current, ahead, lipschitz, age, pull = state
    size = 1 / (lipschitz * metric)
    z = penalty.prox(ahead.z - size * ahead.slope, size)
    descent = z - ahead.z
    product, square = times(descent), descent**2 @ metric
    bend = descent @ product / (square + tiny(z))
    new = Iterate(z, ahead.slope + product)
    share, new_age = momentum(age, metric * descent, z - current.z)
    beyond = Iterate(z + share * (z - current.z), new.slope + share * (new.slope - current.slope))
    relaxed = select(bend > 0, 0.95 * lipschitz, lipschitz)
    return select(
        bend > lipschitz,
        Descent(current, ahead, 1.2 * bend, age, pull),
        Descent(new, beyond, relaxed, new_age, select(bend > 0, lipschitz**2 * square, 0.0)),
    )
