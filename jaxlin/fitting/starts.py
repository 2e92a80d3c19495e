"""Where a fit starts, and where it starts again if that was so poor as to hide the answer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import Array
from jaxlin.core.status import Status
from jaxlin.data.checks import require_finite
from jaxlin.fitting.design import Design
from jaxlin.objectives.linear import LinearObjective
from jaxlin.solvers.solve import Solution

# Newton's method comes down an exponential by about 2 in eta at each iteration, so it pays to see
# whether an intercept should cancel an offset that is larger than this.
LARGE_OFFSET = 10


def cold_start(objective: LinearObjective, design: Design, offset: Array | None) -> Array:
    zero = np.zeros((math.prod(objective.loss.shape), objective.rows.frame.width))
    if offset is None or not design.intercept or objective.largest_offset < LARGE_OFFSET:
        return zero.ravel()
    cancelling = zero.copy()
    cancelling[:, -1] = -np.median(design.live(offset), axis=0)
    best = _lowest(objective, [zero.ravel(), objective.centred(cancelling.ravel())])
    return zero.ravel() if best is None else best


def recovered(
    solution: Solution,
    run: Callable[[Array], Solution],
    objective: LinearObjective,
    design: Design,
    y: NDArray[Any],
) -> Solution:
    """If the loss was undefined or flat at the start, ``run`` from the best constant eta."""
    flat = solution.newton.pivot == 0 and solution.objective != 0
    if solution.n_iter > 0 or not (flat or solution.status is Status.NON_FINITE):
        return solution
    require_finite("X", design.matrix.X, design.weights)  # so a clean X is never scanned
    width = objective.rows.frame.width
    if design.intercept:
        unit = np.eye(1, width, width - 1)[0]
    else:  # makes eta positive if each column keeps to one sign
        row = design.matrix.X[0 if design.weights is None else design.weights.argmax()]
        unit = np.sign(row.astype(float)) / width
    unit = np.tile(unit, math.prod(objective.loss.shape))
    mean, median = np.mean(design.live(y)), np.median(design.live(y))
    levels = 0.0, mean, median, 1 / mean, -1 / mean, 1.0, 0.5, -1.0
    start = _lowest(objective, [level * unit for level in levels])
    return solution if start is None else better(solution, run(start))


def better(first: Solution, second: Solution) -> Solution:
    """The second attempt, unless the first is clearly lower."""
    clearly_lower = first.objective < second.objective - 1e-8 * (abs(second.objective) or 1)
    keep = clearly_lower and first.status is not Status.NON_FINITE
    return first if keep and second.status is not Status.NO_MINIMUM else second


def _lowest(objective: LinearObjective, starts: list[Array]) -> Array | None:
    finite = [point for point in map(objective.evaluate, starts) if point.finite]
    return min(finite, key=objective.total).x if finite else None
