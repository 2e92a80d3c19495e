"""How many rows are worth reading for a start and for a Hessian."""

from typing import NamedTuple

from jaxlin.objectives.linear import LinearObjective

GROWTH = 8  # between one warm-up sample and the next


class SamplingPlan(NamedTuple):
    warm_up: list[int]
    hessian_rows: int


def plan_samples(objective: LinearObjective) -> SamplingPlan:
    """A Hessian from m rows cuts the error by about sqrt(parameters / m) with each pass."""
    n, width = len(objective.rows), objective.rows.frame.width
    outputs = objective.loss.shape[0] if objective.loss.shape else 1
    size = outputs * width
    # Measured: what a float32 Hessian costs in passes over the same rows.
    passes = 2 + size * (outputs + 1) / 2 / (45 + 12 * outputs)
    hessian_rows = int(min(n, max(1.2 * n / passes, 50 * size, 4000)))
    if hessian_rows > n / 1.5:
        hessian_rows = n
    warm_up, rows = [], min(hessian_rows, n // 3)
    least = max(2000, 8 * size)
    while rows >= least:
        warm_up.insert(0, rows)
        rows = least if least * 3 < rows < least * GROWTH else rows // GROWTH
    return SamplingPlan(warm_up, hessian_rows)
