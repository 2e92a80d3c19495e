"""How many rows are worth reading for a start and for a Hessian."""

from typing import NamedTuple

from jaxlin.objectives.linear import LinearObjective

GROWTH = 8  # between one warm-up sample and the next
ITERATION_ELEMENTS = 2e6  # the host's work in an iteration takes as long as a pass over this many


class SamplingPlan(NamedTuple):
    """The sizes of the samples that are fitted first, and of the one that gives the Hessian."""

    warm_up: list[int]
    hessian_rows: int


def plan_samples(objective: LinearObjective) -> SamplingPlan:
    """A Hessian from m rows cuts the error by about sqrt(parameters / m) with each pass."""
    n, at_hand, width = len(objective.rows), objective.rows.at_hand, objective.layout.width
    outputs = objective.layout.outputs
    size = objective.layout.size
    unevenness = objective.unevenness
    # Measured: the time for a row of a pass and of a float32 Hessian, in elements of a pass.
    row_pass = width + 20 * outputs
    row_hessian = 2 * row_pass + size * (size + width) / (80 if outputs > 1 else 100)
    iteration = ITERATION_ELEMENTS + n * row_pass
    wanted = max(iteration / row_hessian, 50 * size * unevenness)
    if n * row_hessian < 4 * ITERATION_ELEMENTS:
        return SamplingPlan([], n)
    hessian_rows = n // max(1, int(n / wanted + 0.3))
    if 50 * size * unevenness <= at_hand < hessian_rows:
        hessian_rows = at_hand
    warm_up: list[int] = []
    rows = min(hessian_rows, n // 2, at_hand)
    least = max(2000, 8 * size) * unevenness
    while rows >= least:
        warm_up.insert(0, rows)
        rows = int(least) + 1 if 3 * least < rows < GROWTH * least else rows // GROWTH
    if objective.rare is not None or hessian_rows == n:  # no sample's Hessian will be kept
        return SamplingPlan([rows for rows in warm_up if 4 * rows < n] or warm_up[:1], n)
    return SamplingPlan(warm_up, hessian_rows)
