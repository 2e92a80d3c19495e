"""How a linear model's parameters lie in a flat vector."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlin.core.control import namespace
from jaxlin.core.types import Array


class Shape(NamedTuple):
    """The flat parameters: for each output in turn, ``p`` coefficients and perhaps an intercept.

    Each learned parameter follows as an output of its own, of which only the intercept is used.
    """

    p: int
    outputs: tuple[int, ...] = ()
    intercept: bool = False
    learned: int = 0
    pinned: int | None = None
    """An output whose parameter is held at its start."""

    @property
    def width(self) -> int:
        return self.p + (self.intercept or self.learned > 0)

    @property
    def rows(self) -> int:
        return math.prod(self.outputs) + self.learned

    @property
    def size(self) -> int:
        return self.width * self.rows

    @property
    def free(self) -> int:
        """About how many parameters are fitted, since a learned one has no coefficients."""
        return self.size - self.learned * self.p

    def spread(self, values: Array | float, last: Array | float = 0.0) -> Array:
        """One value for each parameter, from one for each column and one for all the rest."""
        if namespace(values) is not np:
            own = jnp.broadcast_to(values, (self.rows - self.learned, self.p))
            padding = (0, self.learned), (0, self.width - self.p)
            return jnp.pad(own, padding, constant_values=last).ravel()
        spread = np.full((self.rows, self.width), last, np.result_type(values, last))
        spread[: self.rows - self.learned, : self.p] = values
        return spread.ravel()

    @property
    def present(self) -> Array:
        """Marks the parameters that are fitted."""
        present = self.spread(True, self.intercept).reshape(self.rows, -1)
        if self.learned:
            present[-self.learned :] = np.arange(self.width) == self.p
            present[self.pinned or slice(0)] = False
        return present.ravel()

    def coef(self, x: Array) -> Array:
        own = x.reshape(-1, self.width)[: self.rows - self.learned, : self.p]
        return own.T.reshape(self.p, *self.outputs)
