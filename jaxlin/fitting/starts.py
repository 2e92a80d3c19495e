"""Where a fit starts, and where it starts again if that was so poor as to hide the answer."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.control import Array, namespace
from jaxlin.core.status import Status
from jaxlin.data.checks import as_numbers, live_rows, require_finite
from jaxlin.data.frames import Schema, column_keys, feature_names
from jaxlin.data.placeholders import placeholder
from jaxlin.data.rows import Observed, sample_index
from jaxlin.fitting.problem import Problem
from jaxlin.fitting.results import Fit
from jaxlin.objectives.landscape import best_etas, curves_upwards
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.restricted import Restricted
from jaxlin.objectives.shape import Shape
from jaxlin.solvers.solve import Solution

# Newton's method comes down an exponential by about 2 in eta at each iteration, so it pays to see
# whether an intercept should cancel an offset that is larger than this.
LARGE_OFFSET = 10
MEDIAN_ROWS = 2000


class Levels(NamedTuple):
    """How to make eta about constant, and the data that suggest which constant."""

    unit: Array
    """The parameters that give an eta of 1."""
    output: Array
    """The output that each parameter belongs to."""
    observed: Observed

    @staticmethod
    def of(shape: Shape, row: Array, observed: Observed) -> "Levels":
        """Without an intercept, eta is positive if each column keeps to the sign in ``row``."""
        if shape.intercept:
            unit = shape.spread(0.0, 1.0)
            unit[len(unit) - shape.learned * shape.width :] = 0
        else:
            unit = shape.spread(namespace(row).sign(row.astype(float)) / max(shape.p, 1))
        return Levels(unit, np.arange(shape.size) // shape.width, observed)

    def constants(self, y: Array) -> list[Array]:
        """Starts for a loss that is undefined or flat at zero."""
        mean, median = y.mean(), namespace(y).median(y)
        return [c * self.unit for c in (0.0, mean, median, 1 / mean, -1 / mean, 1.0, 0.5, -1.0)]

    def cancelling(self, offset: Array) -> Array:
        return -namespace(offset).median(offset, axis=0).reshape(-1)[self.output] * self.unit


def cold_start(objective: LinearObjective | Restricted, levels: Levels) -> Array:
    zero, (_, weights, offset) = np.zeros(len(levels.unit)), levels.observed
    if offset is None or objective.sizes[0] < LARGE_OFFSET:
        return zero
    cancelling = levels.cancelling(offset[live_rows(weights)])
    best = _lowest(objective, [zero, objective.centred(cancelling)])
    return zero if best is None else best


def central_start(objective: Restricted, levels: Levels) -> Array:
    """A loss that gives up on distant rows starts among them, at the median of their best etas."""
    y, _, offset = levels.observed
    if objective.outputs - objective.learned > 1 or curves_upwards(objective.loss, y):
        return cold_start(objective, levels)
    rows = sample_index(len(y), MEDIAN_ROWS) if len(y) > 2 * MEDIAN_ROWS else slice(None)
    best = best_etas(objective.loss, y[rows])
    if offset is not None:
        best = best - offset.reshape(len(y), -1)[rows, 0]
    if 2 * np.isnan(best).sum() > len(best):
        return cold_start(objective, levels)
    return levels.unit * np.nanmedian(best)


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
    start = _lowest(objective, levels.constants(y))
    return solution if start is None else better(solution, run(start), objective.is_convex)


def better(first: Solution, second: Solution, convex: bool) -> Solution:
    """The second attempt, unless the first is clearly lower.

    If the objective is convex, one that shows that there is no minimum shows it for both.
    """
    clearly_lower = first.objective < second.objective - 1e-8 * (abs(second.objective) or 1)
    keep = clearly_lower and first.status is not Status.NON_FINITE
    return first if keep and not (convex and second.status is Status.NO_MINIMUM) else second


def _lowest(objective: LinearObjective | Restricted, starts: list[Array]) -> Array | None:
    points = (objective.evaluate(objective.feasible(start)) for start in starts)
    finite = [point for point in points if point.finite]
    return min(finite, key=objective.total).x if finite else None


def read_start(init: Any, problem: Problem, schema: Schema) -> Array:
    """One row for each output or target: its coefficients, then its intercept."""
    p, outputs, params = (
        problem.shape.p,
        problem.target.outputs,
        init.params if isinstance(init, Fit) else {},
    )
    if hasattr(init, "coef") and not hasattr(init, "iloc"):
        init = _in_order(init, schema), init.intercept
    paired = isinstance(init, tuple) and len(init) == 2
    paired = paired and (isinstance(init[0], Mapping) or np.ndim(init[0]) > 0)
    given: Any = init if paired else (init, 0.0)
    given = column_keys(schema, p).arranged("init", given[0]), given[1]
    coef, intercept = (a if namespace(a) is not np else as_numbers("init", a) for a in given)
    if coef.shape != (p, *outputs) or intercept.shape not in ((), outputs):
        raise ValueError(
            f"init has coefficients of shape {coef.shape} and an intercept of shape "
            f"{intercept.shape}, but the model's are {(p, *outputs)} and {outputs}"
        )
    xp = namespace(coef, intercept)
    start = xp.concatenate([coef, xp.broadcast_to(intercept, (1, *outputs))], dtype=float)
    require_finite("init", placeholder(start))
    start, learned = xp.atleast_2d(start.T), problem.target.learned
    return start if learned is None else learned.start(start, params)


def _in_order(earlier: Any, schema: Schema) -> Array:
    """An earlier result's coefficients, rearranged if it had the same columns in another order."""
    theirs, mine = feature_names(getattr(earlier, "schema", None)), feature_names(schema)
    if theirs is None or mine is None or theirs == mine or sorted(theirs) != sorted(mine):
        return earlier.coef
    position = {name: j for j, name in enumerate(theirs)}
    return earlier.coef[np.array([position[name] for name in mine])]
