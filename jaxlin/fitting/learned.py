"""A loss's learned parameters, as further outputs of eta that have only an intercept."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.compiled import MAX_PROGRAMS
from jaxlin.core.control import Array
from jaxlin.models.loss import Loss
from jaxlin.models.params import Params
from jaxlin.objectives.by_row import slopes_at
from jaxlin.objectives.row_loss import RowLoss


class Learned(NamedTuple):
    params: Params
    outputs: tuple[int, ...]
    """The shape of the user's eta."""
    shift: Array | None = None
    """A move of all outputs that adds 1 to eta and changes no loss, as thresholds allow."""

    @property
    def first(self) -> int:
        """How many outputs come before the parameters."""
        return math.prod(self.outputs)

    def split(self, eta: Array) -> tuple[Array, dict[str, Array]]:
        """The user's eta and parameters, from one row's outputs."""
        return eta[: self.first].reshape(self.outputs), self.params.values(eta[self.first :])

    def extended(self, loss: Loss) -> Loss:
        """``loss`` as a function of all the outputs."""
        function = _extended if not loss.pure else _cached_extended
        return loss.replace(function=function(loss.function, self), params=None)

    def with_shift(self, loss: RowLoss, y: Array) -> "Learned":
        """Find out whether the parameters can do the intercept's job."""
        if self.outputs:
            return self
        rng, count = np.random.default_rng(0), 8 * loss.shape[0] + 32
        distinct = np.unique(y[:: len(y) // 5000 + 1] if y.dtype.kind == "f" else y, axis=0)
        ys = distinct[np.arange(count) * len(distinct) // count]
        slopes = slopes_at(loss, 0.1 * rng.normal(size=(loss.shape[0], count)), ys)[1]
        slopes = slopes[:, np.isfinite(slopes).all(axis=0)]
        slopes = slopes / (abs(slopes).max(axis=0) + 1e-300)
        moves = np.linalg.lstsq(slopes[1:].T, -slopes[0], rcond=None)[0]
        if not abs(moves @ slopes[1:] + slopes[0]).max(initial=0) < 1e-11 * abs(slopes[0]).max(
            initial=0
        ):
            return self
        return self._replace(shift=np.append(1, moves.round(10)))

    @property
    def pinned(self) -> int | None:
        """The output that is held at its start while the intercept does its job."""
        return None if self.shift is None else 1 + int(abs(self.shift[1:]).argmax())

    def settled(self, intercepts: Array) -> Array:
        """The same fits, on the last axis, with any intercept handed back to the parameters."""
        return intercepts if self.shift is None else intercepts - intercepts[..., :1] * self.shift

    def start(self, rows: Array, params: Any) -> Array:
        """Add the parameters to rows of coefficients and an intercept."""
        rows = np.vstack([rows, np.zeros((self.params.size, rows.shape[1]))])
        with np.errstate(all="ignore"):
            rows[self.first :, -1] = np.nan_to_num(self.params.moves(params), posinf=0, neginf=0)
        if self.shift is not None:
            rows[:, -1] -= rows[self.pinned, -1] / self.shift[self.pinned] * self.shift
        return rows

    def reported(self, moves: Array) -> dict[str, Any]:
        with np.errstate(over="ignore"):
            values = self.params.values(moves)
        return {name: value if np.ndim(value) else float(value) for name, value in values.items()}


def _extended(function: Callable[..., Array], learned: Learned) -> Callable[..., Array]:
    def extended(eta: Array, y: Array, *settings: Array) -> Array:
        own, params = learned.split(eta)
        return function(own, y, params, *settings)

    return extended


_cached_extended = functools.lru_cache(maxsize=MAX_PROGRAMS)(_extended)  # so it compiles once
