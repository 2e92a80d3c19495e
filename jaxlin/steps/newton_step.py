"""The Newton step from a point, and the stopping rule that every solver takes from it.

The step estimates the error in the parameters, and the decrease it promises estimates the error
in the objective. Unlike a gradient, neither depends on units or hides behind ill conditioning.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import Array, loosened, namespace, tiny
from jaxlin.objectives.base import Objective, Point
from jaxlin.steps.cholesky import DAMPING, SINGULAR
from jaxlin.steps.curvature import NOISE_MARGIN, Curvature
from jaxlin.steps.proximal_model import minimise_model

GAP_WEIGHT = 1e4  # a tolerance of 1e-6 on the parameters goes with 1e-10 on the objective

# Neither parameters nor an objective that are exactly zero have a size to compare an error with.
# Each then borrows this share of the size that the other implies through the curvature.
BORROWED = 1e-10
NEGLIGIBLE = 1e-4  # of one rounding error in the terms that cancel at a singular minimum


class NewtonStep(NamedTuple):
    direction: Array
    decrement: Array
    """Minus the slope along ``direction``: twice the decrease that it promises."""
    distance: Array
    """The largest entry of ``direction``, relative to the largest parameter."""
    optimality: Array
    certain: Array
    """Whether ``optimality`` may be trusted to end the solve."""
    pivot: Array
    damping: Array
    indefinite: Array
    softness: Array
    """About the least curvature over the greatest, for parameters of like size."""
    negligible: Array
    """Beside a singular Hessian, a fall in the objective that is too small to be followed."""
    plateau: Array = np.False_
    """Whether the objective has been found to be flat round the point, and not least there."""

    @staticmethod
    def unknown(x: Array) -> NewtonStep:
        far, none = np.float64(np.inf), namespace(x).zeros_like(x)
        return NewtonStep(
            none, far, far, far, np.False_, far, np.float64(0), np.False_, far, np.float64(0)
        )


def newton_step(objective: Objective, point: Point, curvature: Curvature) -> NewtonStep:
    """The minimiser of the quadratic model at ``point``, with any nonsmooth penalty kept exact."""
    xp, x, epsilon = curvature.xp, point.x, curvature.epsilon
    borrowed = loosened(BORROWED, x)
    if objective.nonsmooth is None:
        solved = curvature.solve(-point.gradient)
    else:
        solved = minimise_model(curvature, point, objective.nonsmooth)
    direction = solved.step
    decrement = -(point.gradient @ direction + objective.kink_change(point.x, point.x + direction))

    magnitudes = objective.magnitudes(point.x)
    size = xp.sqrt(borrowed * curvature.reducible_value / curvature.scale.max())
    # A singular Hessian resolves the parameters only beside the sizes that cancel in the gradient.
    singular = solved.pivot < loosened(SINGULAR, x)
    size = xp.where(singular, xp.maximum(size, objective.cancellation(x).max()), size)
    length = abs(direction).max()
    if objective.scaled_by_sample:
        # Large data are scaled by a sample. A wild entry outside it shortens the step, by curvature
        # that is about to vanish, but it does not hide the slope.
        length = max(
            length, 0.02 * abs(objective.residual(point)).max() / np.median(curvature.scale)
        )
    distance = length / (xp.maximum(magnitudes.max(), size) + tiny(x))
    coherence = curvature.coherence(point.x)
    implied = coherence * (curvature.scale @ magnitudes**2)
    negligible = xp.where(singular, NEGLIGIBLE * curvature.slope_noise / epsilon, 0.0)
    gap = (decrement - negligible) / (curvature.value + borrowed * implied + tiny(x))
    optimality = xp.maximum(distance, loosened(GAP_WEIGHT, x) * gap)
    optimality = xp.where(abs(decrement) <= NOISE_MARGIN * curvature.noise, 0.0, optimality)
    finite = xp.isfinite(decrement + curvature.noise + curvature.scale.max())

    # A damped step says nothing of the distance left, unless what it damped had no slope. Nor does
    # one that trusted a pivot made of rounding errors.
    answered = solved.unanswered <= loosened(NOISE_MARGIN, x) ** 2 * curvature.slope_noise
    # Nor can the Hessian judge parameters so large that they cancel to within its own precision.
    swamped = (coherence < 10 * epsilon) & (curvature.noise > 0.01 * epsilon * curvature.value)
    answered &= ~swamped | (curvature.value <= NOISE_MARGIN * curvature.noise)
    answered &= solved.damping >= loosened(DAMPING, x)
    resolved = (solved.pivot >= loosened(SINGULAR, x)) | answered
    return NewtonStep(
        direction=direction,
        decrement=decrement,
        distance=distance,
        optimality=xp.where(finite, optimality, np.nan),
        certain=solved.complete & resolved,
        pivot=solved.pivot,
        damping=solved.damping,
        indefinite=solved.indefinite,
        softness=xp.minimum(solved.pivot, 1.0) * curvature.scale.min() / curvature.scale.max(),
        negligible=negligible,
    )
