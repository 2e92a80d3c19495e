"""The line search that all solvers share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.core.control import Array, loosened, namespace, select, while_loop
from jaxlin.objectives.base import Objective, Point

MAX_PACE = 2.0**40  # it doubles with each trial

# Near a minimum, differences of the objective sink into its rounding error while slopes stay
# accurate. A change this small, or one over so short a move, is taken from the slopes instead.
BLURRED_CHANGE = 1e-7
BLURRED_MOVE = 1e-5


class Found(NamedTuple):
    point: Point
    size: Array
    moved: Array


class _Search(NamedTuple):
    best: Point
    best_change: Array
    low: Array
    """The size that gave ``best``."""
    high: Array
    """The least size known to go too far."""
    size: Array
    pace: Array
    done: Array


def line_search(
    objective: Objective,
    start: Point,
    trial: Callable[[Array], Array],
    size: Array,
    *,
    sufficient: float = 1e-4,
    flat: float = np.inf,
) -> Found:
    """Find a step along the path ``trial(size)`` that meets Wolfe's conditions.

    It must gain the share ``sufficient`` of what the slope at ``start`` promises, and leave no
    more than the share ``flat`` of that slope. Trials that are not finite count as too far.
    """
    xp = namespace(start.x)
    unevaluated = start.value == np.inf
    reach = objective.magnitudes(start.x).max(initial=0)

    def attempt(search: _Search) -> _Search:
        point = objective.evaluate(trial(search.size))
        move, kink = point.x - start.x, objective.kink_change(start.x, point.x)
        promised = start.gradient @ move + kink
        remaining = point.gradient @ move + kink
        change = point.value - start.value + kink
        finite = xp.isfinite(change + remaining)
        blur = loosened(BLURRED_CHANGE, move) * abs(start.value)
        blurred = (abs(change) <= blur) & (abs(promised) <= 100 * blur)
        blurred |= (start.value == 0) & (change == 0)  # as log(cosh(r)) is for any r below 1e-8
        blurred |= abs(move).max(initial=0) <= loosened(BLURRED_MOVE, move) * reach
        change = xp.where(blurred, (promised + remaining) / 2, change)
        better = finite & (change <= sufficient * promised) & (change < search.best_change)
        better |= unevaluated
        low = xp.where(better, search.size, search.low)
        high = xp.where(better, search.high, search.size)

        # The steps of the search itself grow, so a size that is wrong by 1e30 takes 14 trials.
        pace = 2 * search.pace
        parabola = xp.where(finite, promised / (2 * (promised - change)), 0.0)
        shorter = high * xp.fmin(xp.fmax(parabola, 0.2 / pace), 1 / pace)
        left = remaining / promised  # the secant's root, and a little more for a flattening tail
        stride = xp.where(left < 0.3, (1 + 2 * left) / (1 - left), pace)
        longer = xp.where(high < np.inf, xp.sqrt(low * high), low * stride)
        satisfied = better & ~(remaining < flat * promised)
        return _Search(
            best=select(better, point, search.best),
            best_change=xp.where(better, change, search.best_change),
            low=low,
            high=high,
            size=xp.where(low > 0, longer, shorter),
            pace=pace,
            done=satisfied | (promised == 0) | (high <= 2 * low) | unevaluated,
        )

    zero = np.float64(0)
    search = while_loop(
        lambda search: ~search.done & (search.pace < MAX_PACE),
        attempt,
        _Search(start, zero, zero, np.float64(np.inf), size, np.float64(1), np.False_),
    )
    return Found(search.best, search.low, (search.low > 0) | unevaluated)
