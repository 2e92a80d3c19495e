"""The saturated model, which gives each row the eta that suits it best."""

from typing import NamedTuple

import numpy as np

from jaxlin.autodiff.by_row import slopes_at
from jaxlin.autodiff.landscape import is_least_at_target
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.autodiff.row_minima import row_minima
from jaxlin.core.types import Array
from jaxlin.problems.target import Target

NEARLY = 1e-6  # of what a row could gain, which it leaves where its best eta is infinite
RETREATS = 0.7 ** np.arange(1, 25)


class Saturated(NamedTuple):
    """The best eta of each row, and its loss there."""

    eta: Array
    """A row for each output and a column for each row of y."""
    loss: Array


def saturated(target: Target, y: Array, moves: Array) -> Saturated:
    """The saturated model of rows with targets ``y``, with learned parameters held at ``moves``."""
    loss = target.loss.for_one
    if target.separate or target.loss.separate:
        eta, values = _of_rows(loss, y.ravel(), moves)
        return Saturated(eta.reshape(y.shape).T, values.reshape(y.shape).sum(axis=1))
    return _of_rows(loss, y, moves)


def _of_rows(loss: RowLoss, y: Array, moves: Array) -> Saturated:
    own = int(np.prod(loss.shape)) - len(moves)
    base = np.append(np.zeros(own), moves)[:, None]

    def at(eta: Array, y: Array) -> tuple[Array, Array]:
        values, slopes = slopes_at(loss, eta.reshape(*loss.shape, -1), y)
        return values, slopes.reshape(eta.shape)

    columns = y.reshape(len(y), -1).T
    if not loss.integer and len(columns) <= own:
        eta = np.tile(base, len(y))
        eta[: len(columns)] = columns
        values, slopes = at(eta, y)
        if is_least_at_target(loss, y) if y.ndim == 1 else not slopes[:own].any():
            return Saturated(eta, values)

    y, index = np.unique(y, return_inverse=True) if y.ndim == 1 else (y, slice(None))
    at_base, slopes = at(np.tile(base, len(y)), y)
    direction = np.eye(len(base), 1)
    if own > 1:  # the line of steepest descent stands in for the whole space
        direction, loss = -np.nan_to_num(slopes), loss.replace(convex=True)
        direction[own:] = 0
    furthest, least, attained = row_minima(loss, y, base, direction)
    place = furthest
    for share in RETREATS if not attained.all() else ():
        nearer = at(base + share * furthest * direction, y)[0] - least <= NEARLY * (at_base - least)
        place = np.where(nearer & ~attained, share * furthest, place)
    return Saturated((base + place * direction)[:, index], least[index])
