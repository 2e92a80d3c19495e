"""One step of Mehrotra's predictor-corrector method, for a smooth function plus hinges."""

from typing import NamedTuple

import numpy as np

from jaxlin.core.types import Array
from jaxlin.objectives.piecewise import Piecewise, Smooth
from jaxlin.steps.cholesky import Factor, factorise

BOUNDARY = 0.9995  # the most of the way to the boundary that a step may go
LEAST_DAMPING = 1e-15  # stops long steps along a flat minimum, whose rounding upsets the balance


class PrimalDual(NamedTuple):
    """A point or a step. Each kink's line is ``above - below`` from it, and the multiplier
    ``share``, with ``rest = 1 - share``, is how much of its jump is added to the slope."""

    lines: Array
    above: Array
    below: Array
    share: Array
    rest: Array

    def moved(self, step: PrimalDual, primal: float, dual: float) -> PrimalDual:
        sizes = primal, primal, primal, dual, dual
        return PrimalDual(*(a + t * b for a, t, b in zip(self, sizes, step, strict=True)))

    def room(self, step: PrimalDual) -> tuple[float, float]:
        """The longest primal and dual steps, up to 2, that stay positive."""
        rates = [-(b / a).min() for a, b in zip(self[1:], step[1:], strict=True)]
        return 1 / max(*rates[:2], 0.5), 1 / max(*rates[2:], 0.5)

    @property
    def slackness(self) -> Array:
        return self.rest * self.above + self.share * self.below


def normal_factor(model: Piecewise, weights: Array, curvatures: Array, x: Array) -> Factor:
    along = model.on_lines(weights)
    along[: model.rows] += curvatures
    hessian = model.hessian(along, x)
    np.einsum("ii->i", hessian)[:] *= 1 + LEAST_DAMPING
    return factorise(hessian, abs(hessian.diagonal()), None, LEAST_DAMPING / 10)


def mehrotra_step(
    model: Piecewise, point: PrimalDual, smooth: Smooth, curvatures: Array, aim: float, refine: bool
) -> tuple[PrimalDual, Smooth, float]:
    """The next point, its smooth part and the step size. It asks for no less a gap than ``aim``."""
    lines, above, below, share, rest = point
    rise, fall, jump = above / rest, below / share, model.jump
    stiffness = 1 / (rise + fall)
    factor = normal_factor(model, jump * stiffness, curvatures, lines[model.rows :])

    x = lines[model.rows :]
    penalty = model.penalty.hessian(x)

    def newton(up: Array, down: Array, refine: bool = False) -> PrimalDual:
        """Linearised, with ``above`` and ``below`` moving by these if the shares do not."""
        push = stiffness * (down - up)
        gradient = model.rmatvec(smooth.slopes + model.on_lines(jump * (share + push)))
        moves = model.lines(factor.solve(-gradient).step)
        shares = stiffness * model.at_kinks(moves) + push
        for _ in range(2 if refine else 0):  # iterative refinement
            slopes = smooth.slopes + model.on_lines(jump * (share + shares))
            slopes[: model.rows] += curvatures * moves[: model.rows]
            left = model.rmatvec(slopes) + penalty @ moves[model.rows :]
            more = model.lines(factor.solve(-left).step)
            moves, shares = moves + more, shares + stiffness * model.at_kinks(more)
        return PrimalDual(moves, up + rise * shares, down - fall * shares, shares, -shares)

    curved = curvatures.any() or model.penalty.ridge.any() or not model.penalty.is_ridge

    def room(step: PrimalDual, boundary: float) -> tuple[float, float]:
        primal, dual = (min(1.0, boundary * size) for size in point.room(step))
        return (min(primal, dual),) * 2 if curved else (primal, dual)

    affine = newton(-above, -below)
    primal, dual = room(affine, 1.0)
    now, then = jump @ point.slackness, jump @ point.moved(affine, primal, dual).slackness
    centre = max(now * min(then / now, 1) ** 3, aim) / (2 * jump @ model.emphasis) * model.emphasis
    # The correction is for a whole step. After a short prediction it would make the method cycle.
    reach = min(primal, dual)
    shares = affine.share * min(1.0, 2 * reach)
    up, down = (centre + shares * affine.above) / rest, (centre - shares * affine.below) / share
    step = newton(up - above, down - below, refine)

    # Shorten the step while the smooth part bends much more than the model allowed for.
    (primal, dual), moves = room(step, BOUNDARY - 0.1 * (1 - reach) ** 2), step.lines[: model.rows]
    allowed = ((step.lines[model.rows :] / factor.unit) @ factor.cholesky.lower) ** 2
    for _ in range(40):
        new = point.moved(step, primal, dual)
        found = model.smooth(new.lines)
        bend = (found.slopes - smooth.slopes)[: model.rows] @ moves
        noise = 1e-12 * abs(smooth.value)
        if np.isfinite(found.value) and bend <= 2 * allowed.sum() + noise:
            break
        primal, dual = primal / 2, dual / 2
    return new, found, primal
