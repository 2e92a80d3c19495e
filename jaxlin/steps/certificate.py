"""The certificates that a point is a minimum: one for smooth objectives, and one for kinks.

    smooth:   optimality = max(max|step| / max|x|,  GAP_WEIGHT * decrement / |objective|)
    kinks:    optimality = GAP_WEIGHT * duality gap / |objective|

Newton's step estimates the error in the parameters, and its decrement that in the objective. Unlike
a gradient, neither depends on units or hides behind ill conditioning. Each function below
:func:`certify` is a safeguard, for a case in which that estimate would mislead.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.control import loosened, namespace, tiny, where
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.steps.cholesky import DAMPING, SINGULAR, Solved
from jaxlin.steps.curvature import NOISE_MARGIN, Curvature

GAP_WEIGHT = 1e4  # a tolerance of 1e-6 on the parameters goes with 1e-10 on the objective
# Neither parameters nor an objective that are exactly zero have a size to compare an error with.
# Each then borrows this share of the size that the other implies through the curvature.
BORROWED = 1e-10
NEGLIGIBLE = 1e-4  # of one rounding error in the terms that cancel at a singular minimum


class NewtonStep(NamedTuple):
    """A Newton step, and what it shows about the point that it starts from."""

    direction: Array
    decrement: Scalar
    """Minus the slope along ``direction``: twice the decrease that it promises."""
    distance: Scalar
    """The largest entry of ``direction``, relative to the largest parameter."""
    optimality: Scalar
    certain: Flag
    """Whether ``optimality`` may be trusted to end the solve."""
    pivot: Scalar
    """The smallest Cholesky pivot, for a Hessian scaled to a unit diagonal."""
    damping: Scalar
    indefinite: Flag
    softness: Scalar
    """About the least curvature over the greatest, for parameters of like size."""
    negligible: Scalar
    """Beside a singular Hessian, a fall in the objective that is too small to be followed."""
    plateau: Flag = np.False_
    """Whether the objective has been found to be flat round the point, and not least there."""

    @staticmethod
    def unknown(x: Array) -> NewtonStep:
        far, none = np.float64(np.inf), namespace(x).zeros_like(x)
        return NewtonStep(
            none, far, far, far, np.False_, far, np.float64(0), np.False_, far, np.float64(0)
        )


def smooth_optimality(distance: Scalar, decrement: Scalar, objective_scale: Scalar) -> Any:
    """The certificate, from a Newton step's relative length and the fall that it promises."""
    gap = loosened(GAP_WEIGHT, distance) * (decrement / objective_scale)
    return namespace(distance, gap).maximum(distance, gap)


def kinked_optimality(gap: float, objective_scale: float) -> float:
    """The certificate, from a bound on how far the objective lies above its minimum."""
    return GAP_WEIGHT * gap / objective_scale


def certify(objective: Objective, point: Point, hessian: Curvature, solved: Solved) -> NewtonStep:
    """What the ``solved`` Newton step shows about ``point``."""
    xp, x, direction = hessian.xp, point.x, solved.step
    decrement = -(point.gradient @ direction + objective.nonsmooth_change(x, x + direction))
    singular, magnitudes = solved.pivot < loosened(SINGULAR, x), objective.magnitudes(x)
    coherence = hessian.coherence(x)

    size = xp.maximum(magnitudes.max(), _least_size(objective, x, hessian, singular))
    distance = _step_length(objective, point, hessian, direction) / (size + tiny(x))
    implied_value = coherence * (hessian.scale @ magnitudes**2)
    objective_scale = hessian.value + loosened(BORROWED, x) * implied_value + tiny(x)
    negligible = where(singular, NEGLIGIBLE * hessian.slope_noise / hessian.epsilon, 0.0)
    optimality = smooth_optimality(distance, decrement - negligible, objective_scale)

    is_rounding = abs(decrement) <= NOISE_MARGIN * hessian.noise
    finite = xp.isfinite(decrement + hessian.noise + hessian.scale.max())
    sound_if_singular = _damped_no_slope(hessian, solved) & ~_is_swamped(hessian, coherence)
    return NewtonStep(
        direction=direction,
        decrement=decrement,
        distance=distance,
        optimality=where(finite, where(is_rounding, 0.0, optimality), np.nan),
        certain=solved.complete & (~singular | sound_if_singular),
        pivot=solved.pivot,
        damping=solved.damping,
        indefinite=solved.indefinite,
        softness=xp.minimum(solved.pivot, 1.0) * hessian.scale.min() / hessian.scale.max(),
        negligible=negligible,
    )


def _least_size(objective: Objective, x: Array, hessian: Curvature, singular: Flag) -> Scalar:
    """The size to judge an error against, if the parameters themselves are about zero.

    A singular Hessian resolves them only beside the sizes that cancel in the gradient.
    """
    xp = hessian.xp
    size = xp.sqrt(loosened(BORROWED, x) * hessian.reducible_value / hessian.scale.max())
    return where(singular, xp.maximum(size, objective.cancellation(x).max()), size)


def _step_length(
    objective: Objective, point: Point, hessian: Curvature, direction: Array
) -> Scalar:
    """The step's largest entry, or more if the gradient shows that to be too short.

    Large data are scaled by a sample. A wild entry outside it shortens the step, by curvature that
    is about to vanish, but it does not hide the slope.
    """
    length = abs(direction).max()
    if not objective.scaled_by_sample:
        return length
    return np.maximum(
        length, 0.02 * abs(objective.residual(point)).max() / np.median(hessian.scale)
    )


def _damped_no_slope(hessian: Curvature, solved: Solved) -> Flag:
    """Whether a singular Hessian was properly damped, along directions that had no slope.

    Otherwise its step says nothing of the distance that is left.
    """
    no_slope = solved.unanswered <= loosened(NOISE_MARGIN, solved.step) ** 2 * hessian.slope_noise
    return no_slope & (solved.damping >= loosened(DAMPING, solved.step))


def _is_swamped(hessian: Curvature, coherence: Scalar) -> Flag:
    """Whether the parameters are so large that they cancel to within the Hessian's precision."""
    cancelled = coherence < 10 * hessian.epsilon
    matters = hessian.noise > 0.01 * hessian.epsilon * hessian.value
    return cancelled & matters & (hessian.value > NOISE_MARGIN * hessian.noise)
