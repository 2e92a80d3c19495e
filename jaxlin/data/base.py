"""What an objective may ask of the rows, wherever they live: chiefly, a sum over their blocks."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlin.core.control import namespace
from jaxlin.core.record import Record
from jaxlin.core.types import Array
from jaxlin.matrices.matrix import Matrix

SAMPLE_RUN = 8  # neighbouring rows of a column-major X share a cache line


class Observed(NamedTuple):
    """What each row has besides its columns."""

    y: Array
    weights: Array | None
    """It has a column for each fit, if several are made at once."""
    offset: Array | None

    def map(self, function: Callable[[Array], Any]) -> Observed:
        return Observed(function(self.y), *(a if a is None else function(a) for a in self[1:]))

    def times(self, multipliers: Array) -> Observed:
        """A copy with the weights times a number for each row, or a column for each fit."""
        if self.weights is not None:
            multipliers = (multipliers.T * self.weights).T
        return self._replace(weights=multipliers)

    @property
    def row_weights(self) -> Array:
        """The weights on the host, which are ones if none were given."""
        return np.ones(len(self.y)) if self.weights is None else self.weights


class Batch(NamedTuple):
    """One block of rows, as a kernel sees it."""

    design: Matrix
    observed: Observed
    live: Array | None = None
    """Marks the rows that count. In a trace a block has a fixed size, so some may not."""
    curvature: Array | None = None
    """Each row's weighted curvature, if :meth:`Data.storing` has kept it."""

    def weigh(self, values: Array) -> Array:
        """Apply the rows' weights. Dead rows are masked, since zero times NaN is NaN."""
        xp, weights = namespace(values, self.live, self.observed.weights), self.observed.weights
        if weights is not None:
            leading = (1,) * (values.ndim - weights.ndim)
            values = values * weights.T.reshape(*leading, *weights.T.shape)
        if self.live is None:
            return values
        return xp.where(xp.broadcast_to(self.live, values.shape), values, 0.0)


Kernel = Callable[[Batch], Any]
"""Gives a pytree of sums over a batch. To be compiled it has to be a pytree, like a ``Partial``."""


class Data(Record):
    """Rows of a design, with their targets, weights and offsets."""

    is_traceable: ClassVar[bool] = False
    """Whether it can be passed into a compiled program, so that a whole solve can be one."""

    @property
    def is_fused(self) -> bool:
        """Whether XLA compiles each kernel, for the shapes of its arguments."""
        return True

    def sum(self, kernel: Kernel, *, gram: bool = False, numbers: int = 1) -> Any:
        """The sum of ``kernel`` over the blocks. Its order is fixed, and so are its bits.

        Args:
            gram: whether the kernel forms a Gram matrix, which is quicker in longer blocks.
            numbers: how many it holds for each row, which may call for shorter ones.
        """
        raise NotImplementedError

    def __len__(self) -> int:
        """How many rows are read."""
        raise NotImplementedError

    @property
    def at_hand(self) -> int:
        """The largest sample that costs less than a pass."""
        return len(self)

    def sample(self, size: int) -> Data:
        """About ``size`` rows, spread through the data."""
        raise NotImplementedError

    def copied(self) -> Data:
        """The same rows, scaled once and for all if they would otherwise be at each product."""
        return self

    def storing(self, curvature: Callable[[Batch], Array]) -> Data:
        """The same rows with their ``curvature`` kept in each batch, if that saves time here."""
        return self

    def sum_on_host(self, function: Callable[[Any], Any], most: int) -> Any:
        """The sum of any NumPy ``function`` over ``HostRows`` of at most so many rows each."""
        raise NotImplementedError

    def visit(self, function: Callable[[Any], None], most: int) -> None:
        """Call ``function`` on such parts of this process's rows, one at a time and in order."""
        self.sum_on_host(function, most)

    def chunks(self) -> Iterator[Any]:
        """The rows in order, for minibatches. Each chunk lasts until the next is asked for."""
        raise NotImplementedError


def added(first: Any, second: Any) -> Any:
    """The sum of two results of a kernel. None stands for a sum over no rows."""
    if first is None or second is None:
        return second if first is None else first
    return jax.tree.map(np.add, first, second)


def sample_index(n: int, size: int) -> NDArray[np.intp]:
    """Short runs of rows, one from each of many equal stretches, so that sorted data are fair."""
    runs = max(1, size // SAMPLE_RUN)
    stretch = n / runs
    jitter = np.random.default_rng(0).random(runs) * (stretch - SAMPLE_RUN)
    starts = (np.arange(runs) * stretch + jitter).astype(np.intp)
    return (starts[:, None] + np.arange(SAMPLE_RUN)).ravel()
