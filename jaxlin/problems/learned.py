"""A loss's learned parameters, as further outputs of eta that have only an intercept."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.autodiff.by_row import slopes_at
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.autodiff.staging import stand_in
from jaxlin.core.compiled import MAX_PROGRAMS
from jaxlin.core.control import is_traced, namespace
from jaxlin.core.types import Array, JaxArray
from jaxlin.models.loss import Loss
from jaxlin.models.params import Params


class Learned(NamedTuple):
    """A loss's learned parameters, and where they lie among the outputs."""

    params: Params
    outputs: tuple[int, ...]
    """The shape of the user's eta."""
    shift: tuple[float, ...] | None = None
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

    def with_shift(self, loss: RowLoss, y: Array) -> Learned:
        """Find out whether the parameters can do the intercept's job."""
        if self.outputs:
            return self
        rng, count = np.random.default_rng(0), 8 * loss.shape[0] + 32
        distinct = np.unique(y[:: len(y) // 5000 + 1] if y.dtype.kind == "f" else y, axis=0)
        ys = distinct[np.arange(count) * len(distinct) // count]
        slopes = slopes_at(stand_in(loss), 0.1 * rng.normal(size=(loss.shape[0], count)), ys)[1]
        slopes = slopes[:, np.isfinite(slopes).all(axis=0)]
        slopes = slopes / (abs(slopes).max(axis=0) + 1e-300)
        moves = np.linalg.lstsq(slopes[1:].T, -slopes[0], rcond=None)[0]
        unmatched = abs(moves @ slopes[1:] + slopes[0]).max(initial=0)
        if not unmatched < 1e-11 * abs(slopes[0]).max(initial=0):
            return self
        return self._replace(shift=(1.0, *moves.round(10).tolist()))

    @property
    def pinned(self) -> int | None:
        """The output that is held at its start while the intercept does its job."""
        return None if self.shift is None else 1 + int(np.abs(self.shift[1:]).argmax())

    def settled(self, intercepts: Array) -> Array:
        """Equivalent ``intercepts``, with the true intercept handed back to the parameters."""
        if self.shift is None:
            return intercepts
        return intercepts - intercepts[..., :1] * np.array(self.shift)

    def start(self, rows: Array, params: Any) -> Array:
        """Add the parameters to rows of coefficients and an intercept."""
        with np.errstate(all="ignore"):
            moves = self.params.moves(params)
        xp = namespace(rows, moves)
        levels = xp.append(rows[:, -1], xp.nan_to_num(moves, posinf=0, neginf=0))
        if self.shift is not None and (pinned := self.pinned):
            levels = levels - levels[pinned] / self.shift[pinned] * np.array(self.shift)
        return xp.column_stack([xp.pad(rows[:, :-1], ((0, len(moves)), (0, 0))), levels])

    def reported(self, moves: Array) -> dict[str, Any]:
        if moves.ndim > 1:
            return jax.vmap(self.reported)(moves)
        with np.errstate(over="ignore"):
            values = self.params.values(moves)
        if is_traced(moves):
            return values
        return {name: value if np.ndim(value) else float(value) for name, value in values.items()}


def _extended(function: Callable[..., JaxArray], learned: Learned) -> Callable[..., JaxArray]:
    def extended(eta: Array, y: Array, *settings: Array) -> JaxArray:
        own, params = learned.split(eta)
        return function(own, y, params, *settings)

    return extended


_cached_extended = functools.lru_cache(maxsize=MAX_PROGRAMS)(_extended)  # so it compiles once
