"""The line search that all solvers share, by Wolfe's conditions. For a step ``move`` from ``x``:

    sufficient decrease:   f(x + move) - f(x)     <=  sufficient * gradient(x) @ move
    curvature:             gradient(x + move) @ move  >=  flat * gradient(x) @ move

See Nocedal and Wright, *Numerical Optimization*, chapter 3. The change in any nonsmooth penalty is
added to both sides.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.core.control import loosened, namespace, select, where, while_loop
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.objectives.base import Objective, Point

# Each trial may change the size by twice the last factor, so a size wrong by 1e30 takes 14 trials.
MAX_PACE = 2.0**40

# Near a minimum, differences of the objective sink into its rounding error while slopes stay
# accurate. A change this small, or one over so short a move, is taken from the slopes instead.
ROUNDED_CHANGE = 1e-7
SHORT_MOVE = 1e-5


class Found(NamedTuple):
    """Where a search has ended. If it has not ``moved``, that is its start."""

    point: Point
    size: Scalar
    moved: Flag


class _Search(NamedTuple):
    """The state of a search: its best point, a bracket, and the next size to try."""

    best: Point
    best_change: Scalar
    low: Scalar
    """The size that gave ``best``."""
    high: Scalar
    """The least size known to go too far."""
    size: Scalar
    pace: Scalar
    done: Flag


def line_search(
    objective: Objective,
    start: Point,
    trial: Callable[[Scalar], Array],
    size: Scalar,
    *,
    sufficient: float = 1e-4,
    flat: float = np.inf,
) -> Found:
    """Find a step along the path ``trial(size)`` that meets Wolfe's conditions.

    It must gain the share ``sufficient`` of what the slope at ``start`` promises, and leave no
    more than the share ``flat`` of that slope. Trials that are not finite count as too far.
    """
    xp, reach = namespace(start.x), objective.magnitudes(start.x).max(initial=0)

    def attempt(search: _Search) -> _Search:
        point = objective.evaluate(trial(search.size))
        move, nonsmooth = point.x - start.x, objective.nonsmooth_change(start.x, point.x)
        promised, remaining = start.gradient @ move + nonsmooth, point.gradient @ move + nonsmooth
        change = point.value - start.value + nonsmooth
        finite = xp.isfinite(change + remaining)
        is_rounding = _is_lost_in_rounding(start, move, reach, change, promised)
        change = where(is_rounding, (promised + remaining) / 2, change)  # the trapezium rule

        better = finite & (change <= sufficient * promised) & (change < search.best_change)
        flat_enough = ~(remaining < flat * promised)
        low = where(better, search.size, search.low)
        high = where(better, search.high, search.size)
        pace = 2 * search.pace
        shorter = high * _shortening(promised, where(finite, change, np.inf), pace)
        longer = where(
            high < np.inf, xp.sqrt(low * high), low * _lengthening(remaining / promised, pace)
        )
        return _Search(
            best=select(better, point, search.best),
            best_change=where(better, change, search.best_change),
            low=low,
            high=high,
            size=where(low > 0, longer, shorter),
            pace=pace,
            done=(better & flat_enough) | (promised == 0) | (high <= 2 * low),
        )

    zero = np.float64(0)
    search = while_loop(
        lambda search: ~search.done & (search.pace < MAX_PACE),
        attempt,
        _Search(start, zero, zero, np.float64(np.inf), size, np.float64(1), np.False_),
    )
    return Found(search.best, search.low, search.low > 0)


def _is_lost_in_rounding(
    start: Point, move: Array, reach: Scalar, change: Scalar, promised: Scalar
) -> Flag:
    """Whether a difference of two objectives is too small to trust. Their slopes stay accurate."""
    rounding = loosened(ROUNDED_CHANGE, move) * abs(start.value)
    small_change = (abs(change) <= rounding) & (abs(promised) <= 100 * rounding)
    both_zero = (start.value == 0) & (change == 0)  # as log(cosh(r)) is for any r below 1e-8
    short_move = abs(move).max(initial=0) <= loosened(SHORT_MOVE, move) * reach
    return small_change | both_zero | short_move


def _shortening(promised: Scalar, change: Scalar, pace: Scalar) -> Scalar:
    """The factor that leads to the least point of a parabola, kept within about ``1 / pace``."""
    xp = namespace(promised, change, pace)
    return xp.fmin(xp.fmax(promised / (2 * (promised - change)), 0.2 / pace), 1 / pace)


def _lengthening(slope_left: Scalar, pace: Scalar) -> Scalar:
    """The factor that leads to the secant's root, and a little further for a flattening tail."""
    secant = (1 + 2 * slope_left) / (1 - slope_left)
    return where(slope_left < 0.3, secant, pace)
