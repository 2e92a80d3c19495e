"""The gradient step, and the proximal gradient step that replaces it for a nonsmooth penalty.

    prox(v, t) = argmin over x of  t * penalty(x) + |x - v|^2 / 2

For ``l1`` that is soft thresholding: see ``objectives/kinks.py``.
"""

import numpy as np

from jaxlin.core.control import namespace
from jaxlin.core.types import Array, Scalar
from jaxlin.objectives.base import Objective, Point


def proximal_gradient_step(objective: Objective, point: Point, t: Scalar) -> Array:
    """``prox(x - t * gradient, t)``, or just ``x - t * gradient`` if all is smooth."""
    penalty = objective.nonsmooth
    if penalty is None:
        return point.x - t * point.gradient
    # Parameters that the penalty ties together need steps in which its prox has a closed form.
    # For l1 this changes nothing.
    t = t / penalty.metric(namespace(point.x).ones_like(point.x))
    return penalty.prox(point.x - t * point.gradient, t)


def polyak_step_size(point: Point) -> Scalar:
    """``|f| / |gradient|^2``: a first guess at ``t`` that has the right units, or else 1."""
    t = abs(point.value) / (point.gradient @ point.gradient)
    return namespace(t).where((t > 0) & (t < np.inf), t, 1.0)
