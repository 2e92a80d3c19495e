"""Where a fit starts, and where it starts again if that was so poor as to hide the answer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.data.checks import live_rows
from jaxlin.data.rows import Observed
from jaxlin.objectives.landscape import is_redescending
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.restricted import Restricted
from jaxlin.solvers.solve import Solution

# Newton's method comes down an exponential by about 2 in eta at each iteration, so it pays to see
# whether an intercept should cancel an offset that is larger than this.
LARGE_OFFSET = 10


class Levels(NamedTuple):
    """How to make eta about constant, and the data that suggest which constant."""

    unit: Array
    """The parameters that give an eta of 1."""
    output: Array
    """The output that each parameter belongs to."""
    observed: Observed


def cold_start(objective: LinearObjective | Restricted, levels: Levels) -> Array:
    zero, (_, weights, offset) = np.zeros(len(levels.unit)), levels.observed
    if offset is None or objective.sizes[0] < LARGE_OFFSET:
        return zero
    typical = np.median(offset[live_rows(weights)], axis=0).reshape(-1)
    best = _lowest(objective, [zero, objective.centred(-typical[levels.output] * levels.unit)])
    return zero if best is None else best


def central_start(objective: Restricted, levels: Levels) -> Array:
    """A loss that gives up on distant rows starts among them, at the median."""
    y, _, offset = levels.observed
    if objective.outputs - objective.learned > 1 or not is_redescending(objective.loss, y):
        return cold_start(objective, levels)
    return levels.unit * np.median(y if offset is None else y - offset.reshape(len(y), -1)[:, 0])


def is_stillborn(solution: Solution) -> bool:
    """Whether the loss was undefined or flat at the start."""
    flat = solution.newton.pivot == 0 and solution.objective != 0
    return solution.n_iter == 0 and (flat or solution.status is Status.NON_FINITE)


def recovered(
    solution: Solution,
    run: Callable[[Array], Solution],
    objective: LinearObjective | Restricted,
    levels: Levels,
) -> Solution:
    """If the solve was stillborn, ``run`` from the best constant eta."""
    if not is_stillborn(solution):
        return solution
    y = levels.observed.y[live_rows(levels.observed.weights)]
    mean, median = np.mean(y), np.median(y)
    constants = 0.0, mean, median, 1 / mean, -1 / mean, 1.0, 0.5, -1.0
    start = _lowest(objective, [constant * levels.unit for constant in constants])
    return solution if start is None else better(solution, run(start))


def better(first: Solution, second: Solution) -> Solution:
    """The second attempt, unless the first is clearly lower."""
    clearly_lower = first.objective < second.objective - 1e-8 * (abs(second.objective) or 1)
    keep = clearly_lower and first.status is not Status.NON_FINITE
    return first if keep and second.status is not Status.NO_MINIMUM else second


def _lowest(objective: LinearObjective | Restricted, starts: list[Array]) -> Array | None:
    points = (objective.evaluate(objective.feasible(start)) for start in starts)
    finite = [point for point in points if point.finite]
    return min(finite, key=objective.total).x if finite else None
