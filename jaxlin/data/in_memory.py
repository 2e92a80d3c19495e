"""An X in memory as :class:`Data`, in each of the ways that its kernels can run."""

import enum
from typing import Any

import numpy as np

from jaxlin.data.base import Data, Observed
from jaxlin.data.on_host import host_rows
from jaxlin.data.tiled import TiledRows
from jaxlin.inputs.sparse import Sparse
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.tiles import Tiles


class Execution(enum.Enum):
    """How a solve runs."""

    NUMPY = enum.auto()
    """The solver and the kernels run in NumPy."""
    FUSED = enum.auto()
    """The solver runs in NumPy, between passes over the data that XLA has compiled."""
    PROGRAM = enum.auto()
    """The whole solve is one compiled program."""


def rows_in_memory(X: Any, observed: Observed, scaling: Scaling, execution: Execution) -> Data:
    """A sparse X is always multiplied on the host."""
    if execution is Execution.NUMPY or isinstance(X, Sparse):
        return host_rows(X, observed, scaling, np.arange(len(X)))
    tiles = Tiles(X, compact=execution is Execution.PROGRAM)
    tiled = TiledRows.of(tiles, observed, scaling)
    return next(tiled.chunks()) if tiles.compact else tiled
