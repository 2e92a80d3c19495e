"""The exact path of ``w @ H @ w / 2 - b @ w + lam * strength @ abs(w)``, for a definite H.

The minimiser is linear in ``lam`` between the points at which a coefficient enters or leaves
(Osborne, Presnell and Turlach, 2000). Each of those costs one sweep of the matrix ``[H, b]``.
"""

import numpy as np

from jaxlin.core.types import Array
from jaxlin.solvers.newton import ProximalNewton

EVENTS = 10  # for each coefficient; only ties that cycle would need more


class Homotopy(ProximalNewton):
    """The exact method for a quadratic loss with ``l1``, and the default for few columns.

    It follows the solution from the empty model down to the strength that is wanted, and counts as
    one iteration. Where it does not apply, or the columns are too nearly dependent for it,
    :class:`ProximalNewton` runs instead and the result says so.
    """


def homotopy(H: Array, b: Array, strength: Array, lams: Array) -> Array:
    """A row for each of ``lams``, which fall. Ties can mislead it, so the caller checks them."""
    p, found, done = len(b), np.zeros((len(lams), len(b))), 0
    active, signs, swept = strength == 0, np.zeros(p), np.column_stack([H, b])
    for j in np.flatnonzero(active).tolist():
        _sweep(swept, j, 1)
    for _ in range(EVENTS * p):
        # At lam, level + lam * rate is an active coefficient, or the slope on another.
        level, rate = swept[:, p], swept[:, :p] @ (signs * strength)
        side = np.sign(level)
        leaving = np.where(signs * rate > 0, -level / rate, 0.0)
        room = strength - side * rate
        events = np.where(active, leaving, np.where(room > 0, abs(level) / room, 0.0))
        j = int(events.argmax())
        stop = int((lams >= events[j]).sum())
        found[done:stop], done = active * (level + lams[done:stop, None] * rate), max(done, stop)
        if done == len(lams):
            break
        signs[j], active[j] = 0 if active[j] else side[j], not active[j]
        _sweep(swept, j, 1 if active[j] else -1)
    return found


def _sweep(matrix: Array, j: int, direction: int) -> None:
    """Sweep column j in or out, in place. The swept block holds minus its inverse."""
    pivot = matrix[j, j]
    row, column = matrix[j] / pivot, matrix[:, j].copy()
    matrix -= column[:, None] * row
    matrix[j], matrix[:, j] = direction * row, direction / pivot * column
    matrix[j, j] = -1 / pivot
