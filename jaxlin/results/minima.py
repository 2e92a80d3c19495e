"""The distinct minima that several starts reach."""

from collections.abc import Sequence

import numpy as np

from jaxlin.core.status import Status
from jaxlin.core.types import Array

SAME_PLACE = 1e-4  # relative to each entry, or to a hundredth of the largest
SAME_OBJECTIVE = 1e-7  # relative


def distinct_minima(
    objectives: Sequence[float], statuses: Sequence[Status], places: Sequence[Array]
) -> tuple[int, dict[int, int]]:
    """The start to report, and how many starts reached each minimum, from the lowest up.

    A start that did not converge is reported only if it got clearly lower than any that did.
    """
    order = np.argsort(np.nan_to_num(objectives, nan=np.inf), kind="stable").tolist()
    order = [k for k in order if statuses[k] is not Status.NON_FINITE] or [0]
    size, counts = np.median([abs(places[k]).max() for k in order]), dict[int, int]()
    margin = SAME_OBJECTIVE * max(
        abs(objectives[order[0]]), 1e-6 * np.ptp([objectives[k] for k in order])
    )
    for k in order:
        if statuses[k] is Status.CONVERGED:
            reach = SAME_PLACE * (abs(places[k]) + 1e-2 * size) + 1e-12
            same = next((j for j in counts if (abs(places[j] - places[k]) <= reach).all()), k)
            counts[same] = counts.get(same, 0) + 1
    best = next(iter(counts), order[0])
    return order[0] if objectives[order[0]] < objectives[best] - margin else best, counts
