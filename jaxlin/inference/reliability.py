"""Whether the Hessian at a fit stands for the loss's expected curvature, as errors assume."""

import functools
from typing import NamedTuple

import numpy as np

from jaxlin.autodiff.corners import find_breaks
from jaxlin.core.control import TINY
from jaxlin.core.types import Array
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.rows_at import RowsAt, sum_over_rows

# With fewer effective rows of curvature than this, tests at 5% rejected 8% to 57% of true nulls
# in simulations of Huber's, Tukey's, Cauchy's, log-cosh and power losses.
LEAST_ROWS, ROWS_A_PARAMETER = 25, 2
CONCENTRATED = 0.4
MISSED = 0.03  # the share of the curvature that may lie in jumps of the slope
REACH = 2  # times the rows' scatter, within which a jump counts
PROBED_OUTPUTS = 2


def require_reliable_curvature(objective: LinearObjective, x: Array) -> None:
    """Raise a ``ValueError`` that points to the bootstrap if it does not."""
    if objective.quadratic:
        return
    n, own = len(objective.rows), objective.layout.outputs - objective.learned
    for output in range(min(own, PROBED_OUTPUTS)):
        sums = _Sums(*sum_over_rows(objective, x, functools.partial(_sums, output)))
        if not objective.loss.regular and _share_in_jumps(objective, x, output, sums) > MISSED:
            raise ValueError(
                "the loss or its slope jumps among these rows' etas, and the Hessian misses that, "
                "so standard errors would not hold; use jl.bootstrap, or a smooth loss"
            )
        rows = _effective_rows(sums.curvature, sums.squared_curvature)
        parameters = np.count_nonzero(objective.layout.output == output)
        if output > 0 or rows >= LEAST_ROWS + ROWS_A_PARAMETER * parameters:
            continue
        # Few rows inform a fit to a rare event too, but then fewer still have any slope. A loss
        # that curves downwards has given up on some rows, so it is judged beside them all.
        gives_up = own == 1 and _curves_downwards(objective, x, sums)
        if rows < CONCENTRATED * (
            n if gives_up else _effective_rows(sums.square, sums.fourth_power)
        ):
            raise ValueError(
                f"the loss's curvature rests on about {rows:.0f} of the {n:,} rows, too "
                "few for standard errors to hold; use jl.bootstrap. If the loss has a scale, such "
                "as Huber's delta, one nearer to the residuals' size would spread it over more"
            )


class _Sums(NamedTuple):
    """Unweighted sums over the rows, for one output."""

    curvature: float
    squared_curvature: float
    square: float
    """Of the slope, like ``fourth_power``."""
    fourth_power: float


def _sums(output: int, rows: RowsAt) -> Array:
    curvatures = rows.curvatures[output, output] / rows.weights
    squares = (rows.slopes[output] / rows.weights) ** 2
    return np.array([curvatures.sum(), curvatures @ curvatures, squares.sum(), squares @ squares])


def _effective_rows(total: float, squares: float) -> float:
    """How many equal terms would make a sum that is as steady."""
    return total**2 / (squares + TINY)


def _curves_downwards(objective: LinearObjective, x: Array, sums: _Sums) -> bool:
    """Whether any row's curvature is negative, by a thousandth of that of the rows that count."""
    least = -1e-3 * sums.squared_curvature / (abs(sums.curvature) + TINY)

    def count(rows: RowsAt) -> np.intp:
        return np.count_nonzero(rows.curvatures[0, 0] / rows.weights < least)

    return sum_over_rows(objective, x, count) > 0


def _share_in_jumps(objective: LinearObjective, x: Array, output: int, sums: _Sums) -> float:
    """The jumps within the rows' scatter, spread over that distance, beside the curvature."""
    loss, total = objective.loss, abs(sums.curvature) + TINY
    scatter = np.sqrt(len(objective.rows) * sums.square) / total

    def jumps(rows: RowsAt) -> float:
        breaks = find_breaks(loss, rows.y, rows.eta.reshape(*loss.shape, -1), output)
        if breaks is None:
            return 0.0
        near = abs(rows.eta[output, breaks.row] - breaks.place) < REACH * scatter
        return abs(breaks.jump[near]).sum()

    return float(sum_over_rows(objective, x, jumps) / (2 * REACH * scatter * total + TINY))
