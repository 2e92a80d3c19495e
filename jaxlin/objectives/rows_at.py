"""A linear model's rows one by one at a point, for what needs more than their sums."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin.core.types import Array
from jaxlin.data.on_host import HostRows
from jaxlin.objectives import chain_rule
from jaxlin.objectives.linear import LinearObjective

PANEL_ELEMENTS = 2**20


class RowsAt:
    """Some rows on the host. Each array has an entry for each of them on its last axis."""

    def __init__(self, objective: LinearObjective, x: Array, rows: HostRows | None = None) -> None:
        """Without ``rows`` it takes all of the objective's, which then have to be in memory."""
        own = objective.rows if rows is None else rows
        assert isinstance(own, HostRows)
        self.objective, self.x, self.rows, self.y = objective, x, own, own.observed.y
        self._loss, self._theta = objective.loss, objective.layout.table(x)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def weights(self) -> Array:
        return self.rows.observed.row_weights

    @property
    def positions(self) -> Array:
        return self.rows.positions

    @functools.cached_property
    def eta(self) -> Array:
        """The linear predictor, of shape (outputs, rows)."""
        return np.atleast_2d(self.rows.joined(functools.partial(chain_rule.etas, self._theta)))

    @functools.cached_property
    def slopes(self) -> Array:
        """The weighted slopes in eta, of shape (outputs, rows)."""
        kernel = functools.partial(chain_rule.slopes, self._loss, self._theta)
        return np.atleast_2d(self.rows.joined(kernel))

    @functools.cached_property
    def curvatures(self) -> Array:
        """The weighted curvatures in eta, of shape (outputs, outputs, rows)."""
        return self.rows.joined(functools.partial(chain_rule.curvatures, self._loss, self._theta))

    @functools.cached_property
    def design(self) -> Array:
        """The column of each parameter, of shape (parameters, rows)."""
        return self.rows.X.block(slice(None)).dense(self.objective.layout.column)

    def take(self, rows: Array) -> RowsAt:
        return RowsAt(self.objective, self.x, self.rows.take(rows))


def sum_over_rows(objective: LinearObjective, x: Array, function: Callable[[RowsAt], Any]) -> Any:
    """The sum of a NumPy ``function`` over parts of the rows, wherever they live."""
    return objective.rows.sum_on_host(
        lambda rows: function(RowsAt(objective, x, rows)), rows_in_a_part(objective)
    )


def rows_in_a_part(objective: LinearObjective) -> int:
    """How many rows can each have a number for every output and parameter at once."""
    layout = objective.layout
    return max(64, PANEL_ELEMENTS // (layout.outputs * layout.size + 1))
