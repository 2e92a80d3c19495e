"""Where a fit starts, and where it starts again if that was so poor as to hide the answer."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.landscape import best_etas, curves_upwards
from jaxlin.core.control import cond, is_traced, namespace, where
from jaxlin.core.status import Status
from jaxlin.core.types import Array, Scalar
from jaxlin.data.base import Observed, sample_index
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.shape import Shape
from jaxlin.solvers.solve import Solution

# Newton's method comes down an exponential by about 2 in eta at each iteration, so it pays to see
# whether an intercept should cancel an offset that is larger than this.
LARGE_OFFSET = 10
MEDIAN_ROWS = 2000


class ConstantEtas(NamedTuple):
    """How to make eta about constant, and the data that suggest which constant."""

    unit: Array
    """The parameters that give an eta of 1."""
    output: Array
    """The output that each parameter belongs to."""
    observed: Observed
    """Of the rows that have weight."""

    @staticmethod
    def of(shape: Shape, row: Array, observed: Observed) -> ConstantEtas:
        """The constant etas of a model with this shape.

        Without an intercept, eta is positive if each column keeps to the sign that it has in
        ``row``.
        """
        if shape.intercept:
            unit = shape.spread(0.0, 1.0)
            unit[len(unit) - shape.learned * shape.width :] = 0
        else:
            unit = shape.spread(namespace(row).sign(row.astype(float)) / max(shape.p, 1))
        return ConstantEtas(unit, np.arange(shape.size) // shape.width, observed)

    @property
    def constants(self) -> list[Array]:
        """Starts for a loss that is undefined or flat at zero."""
        y = self.observed.y
        mean, median = y.mean(), namespace(y).median(y)
        return [c * self.unit for c in (0.0, mean, median, 1 / mean, -1 / mean, 1.0, 0.5, -1.0)]

    def cancelling(self, offset: Array) -> Array:
        return -namespace(offset).median(offset, axis=0).reshape(-1)[self.output] * self.unit


def cold_start(objective: LinearObjective, constant_etas: ConstantEtas) -> Array:
    """Zero, or the intercept that cancels a large offset if that is lower. It can be traced."""
    y, _, offset = constant_etas.observed
    zero = namespace(y).zeros(len(constant_etas.unit))
    if offset is None:
        return zero
    return cond(
        objective.largest_offset < LARGE_OFFSET,
        lambda: zero,
        lambda: lowest(objective, [zero, objective.centred(constant_etas.cancelling(offset))]),
    )


def central_start(objective: LinearObjective, constant_etas: ConstantEtas) -> Array:
    """A loss that gives up on distant rows starts among them, at the median of their best etas."""
    y, _, offset = constant_etas.observed
    if objective.layout.outputs - objective.learned > 1 or curves_upwards(objective.loss, y):
        return cold_start(objective, constant_etas)
    rows = sample_index(len(y), MEDIAN_ROWS) if len(y) > 2 * MEDIAN_ROWS else slice(None)
    best = best_etas(objective.loss, y[rows])
    if offset is not None:
        best = best - offset.reshape(len(y), -1)[rows, 0]
    if 2 * np.isnan(best).sum() > len(best):
        return cold_start(objective, constant_etas)
    return constant_etas.unit * np.nanmedian(best)


def failed_at_start(solution: Solution) -> bool:
    """Whether the loss was undefined or flat at the start."""
    flat = solution.newton.pivot == 0 and solution.objective != 0
    return solution.n_iter == 0 and (flat or solution.status is Status.NON_FINITE)


def recovered(
    solution: Solution,
    run: Callable[[Array], Solution],
    objective: LinearObjective,
    constant_etas: ConstantEtas,
) -> Solution:
    """The solution, or if it failed at its start, a better one from the best constant eta."""
    if not failed_at_start(solution):
        return solution
    return better(solution, run(lowest(objective, constant_etas.constants)), objective.is_convex)


def better(first: Solution, second: Solution, convex: bool) -> Solution:
    """The second attempt, unless the first is clearly lower.

    If the objective is convex, one that shows that there is no minimum shows it for both.
    """
    clearly_lower = first.objective < second.objective - 1e-8 * (abs(second.objective) or 1)
    keep = clearly_lower and first.status is not Status.NON_FINITE
    return first if keep and not (convex and second.status is Status.NO_MINIMUM) else second


def lowest(objective: LinearObjective, starts: list[Array]) -> Array:
    """The start with the lowest objective, or the first if it is finite at none of them."""

    def value(x: Array) -> Scalar:
        point = objective.evaluate(objective.feasible(x))
        return where(point.finite, objective.total(point), np.inf)

    if not is_traced(objective):
        return min(starts, key=value)
    table = jnp.stack(starts)
    return table[jax.lax.map(value, table).argmin()]
