"""Whether the Hessian at a fit stands for the loss's expected curvature, as errors assume."""

import numpy as np

from jaxlin.analysis.leverage import row_runs
from jaxlin.autodiff.corners import find_breaks
from jaxlin.core.control import TINY, Array
from jaxlin.objectives.restricted import Restricted

# With fewer effective rows of curvature than this, tests at 5% rejected 8% to 57% of true nulls
# in simulations of Huber's, Tukey's, Cauchy's, log-cosh and power losses.
LEAST_ROWS, ROWS_A_PARAMETER = 25, 2
CONCENTRATED = 0.4
MISSED = 0.03  # the share of the curvature that may lie in jumps of the slope
REACH = 2  # times the rows' scatter, within which a jump counts
PROBED_OUTPUTS = 2


def require_reliable_curvature(objective: Restricted, x: Array) -> None:
    """Raise a ``ValueError`` that points to the bootstrap if it does not."""
    if objective.quadratic:
        return
    own, weights = objective.outputs - objective.learned, objective.weighted(1.0)
    for output in range(min(own, PROBED_OUTPUTS)):
        slopes, curvatures = _along(objective, x, output) / weights
        if _share_in_jumps(objective, x, output, slopes, curvatures) > MISSED:
            raise ValueError(
                "the loss or its slope jumps among these rows' etas, and the Hessian misses that, "
                "so standard errors would not hold; use jl.bootstrap, or a smooth loss"
            )
        rows, parameters = _effective_rows(curvatures), np.count_nonzero(objective.output == output)
        if output > 0 or rows >= LEAST_ROWS + ROWS_A_PARAMETER * parameters:
            continue
        # Few rows inform a fit to a rare event too, but then fewer still have any slope. A loss
        # that curves downwards has given up on some rows, so it is judged beside them all.
        gives_up = own == 1 and curvatures.min() < -1e-3 * curvatures.max()
        if rows < CONCENTRATED * (len(slopes) if gives_up else _effective_rows(slopes**2)):
            raise ValueError(
                f"the loss's curvature rests on about {rows:.0f} of the {len(slopes):,} rows, too "
                "few for standard errors to hold; use jl.bootstrap. If the loss has a scale, such "
                "as Huber's delta, one nearer to the residuals' size would spread it over more"
            )


def _along(objective: Restricted, x: Array, output: int) -> Array:
    """Each row's weighted slope and curvature in one output."""
    parts = (
        (objective.slopes(x, rows)[output], objective.curvatures(x, rows)[output, output])
        for rows in row_runs(objective)
    )
    return np.hstack(list(parts))


def _effective_rows(terms: Array) -> float:
    """How many equal terms would make a sum that is as steady."""
    terms = terms / (abs(terms).max() + TINY)
    return float(terms.sum() ** 2 / (terms @ terms + TINY))


def _share_in_jumps(
    objective: Restricted, x: Array, output: int, slopes: Array, curvatures: Array
) -> float:
    """The jumps within the rows' scatter, spread over that distance, beside the curvature."""
    if objective.loss.regular:
        return 0.0
    eta = objective.eta(x[None]).reshape(*objective.loss.shape, -1)
    if (breaks := find_breaks(objective.loss, objective.observed.y, eta, output)) is None:
        return 0.0
    total = abs(curvatures.sum()) + TINY
    scatter = np.sqrt(len(slopes) * slopes @ slopes) / total
    near = abs(eta.reshape(-1, len(slopes))[output, breaks.row] - breaks.place) < REACH * scatter
    return float(abs(breaks.jump[near]).sum() / (2 * REACH * scatter * total + TINY))
