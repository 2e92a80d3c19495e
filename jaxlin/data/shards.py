"""Rows that lie on devices, and are summed where they lie."""

import functools
import operator
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import Partial

from jaxlin.core.compiled import call
from jaxlin.core.types import Array
from jaxlin.data.base import Data, Observed
from jaxlin.data.columns import column_sums, moments_from_sums
from jaxlin.data.hosts import Hosts
from jaxlin.data.in_memory import Execution
from jaxlin.data.piece import Piece, Tally
from jaxlin.data.row_keys import RowIds, scrambled
from jaxlin.data.source import Source, hosts_of
from jaxlin.data.tiled import Chunk
from jaxlin.inputs.batches import Part
from jaxlin.inputs.checks import as_array, as_weights, live_rows, require_finite
from jaxlin.inputs.frames import as_table, frame_levels, is_frame, numeric
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.moments import exact_moments
from jaxlin.matrices.tiles import BLOCK_ELEMENTS, GRAM_ROWS, Tile
from jaxlin.models.loss import Loss

# A block on an accelerator has to hide the time that launching its kernels takes.
ACCELERATOR_ELEMENTS = 2**24
ROUGH_ROWS = 64


def is_on_devices(X: Any) -> bool:
    """Whether X is on an accelerator, or on several devices."""
    if not isinstance(X, jax.Array) or isinstance(X, jax.core.Tracer):
        return False
    return len(X.sharding.device_set) > 1 or is_accelerated(X.sharding.device_set)


def is_accelerated(devices: Any) -> bool:
    return any(device.platform != "cpu" for device in devices)


class Shard(Piece):
    """The rows on one device. Its y, weights and offset are kept on the host too."""

    def holding(self, observed: Observed) -> Shard:
        return Shard(self.X, observed, self.ids)

    def on_host(self) -> Piece:
        return Piece(np.asarray(self.X), self.observed, self.ids)

    def _columns_of(self, rows: Any) -> Array:
        return call(_take, self.X, rows)

    def _rows(self, scaling: Scaling, execution: Execution) -> Data:
        if execution is Execution.NUMPY:
            return super()._rows(scaling, execution)
        (n, p), device = self.X.shape, self.X.device
        elements = ACCELERATOR_ELEMENTS if is_accelerated([device]) else BLOCK_ELEMENTS
        block = min(n, max(16, elements // max(p, 1)))
        unit = block * max(1, min(n, GRAM_ROWS) // block)
        with jax.enable_x64(True):
            observed = jax.device_put(self.observed, device)
        tile = Tile(self.X, np.int64(0), n, p, as_given=True)
        return Chunk(tile, observed, scaling, np.array([0, n, unit]), unit, block)

    def sample(self, size: int) -> Piece:
        live = np.arange(len(self))[live_rows(self.observed.weights)]
        chosen = np.random.default_rng(0).choice(live, min(size, len(live)), replace=False)
        return self.take(np.sort(chosen))

    def tally(self) -> Tally:
        """One pass, about the moments of a few rows so that nothing cancels."""
        weights = self.observed.weights
        columns = self.holding(Observed(np.zeros(len(self)), weights, None))
        mean, sd, _ = moments_from_sums(
            exact_moments(self.sample(ROUGH_ROWS).X, slice(None), None),
            lambda scaling: columns.rows(scaling, Execution.FUSED).sum(Partial(column_sums)),
        )
        return Tally.of(len(self), weights, mean, sd)


def _take(X: Array, rows: Array) -> Array:
    return X[rows].astype(float)


class Shards(Source):
    """The rows of a sharded JAX array, or this process's own rows once they are put on a mesh."""

    name = "data on a mesh of devices"

    def __init__(self, given: Part, mesh: Mesh | None, loss: Loss) -> None:
        hosts = hosts_of(mesh)
        self._placed = mesh is None or (is_on_devices(given.X) and not given.X.is_fully_addressable)
        if mesh is None or self._placed:
            self.devices = list(given.X.sharding.device_set)
            hosts = Hosts(self.devices)
        else:
            self.devices = list(mesh.devices.flat)
        super().__init__(loss, hosts)
        self._given = given
        self._shards: list[Shard] = []

    def levels(self) -> Any:
        if self._placed or not is_frame(table := as_table(self._given.X)):
            return None
        weights = as_weights(self._given.weights, len(table), whole=False)
        return len(table), frame_levels(table, weights)

    def survey(self) -> Tally | None:
        with jax.enable_x64(True):
            arrays, observed = self._place()
        self.given, self._all, first = len(observed.y), observed, 0
        for X in arrays:
            positions = np.arange(first, first + len(X))
            ids = RowIds(positions, scrambled(positions, self.hosts.index << 40))
            shard = Shard(X, observed.map(operator.itemgetter(positions)), ids)
            if len(shard) and shard.has_weight:
                self._shards.append(shard)
            first += len(X)
        if not self._shards:
            return None
        tally = functools.reduce(Tally.plus, self.map_pieces(lambda shard: shard.tally()))
        if not np.isfinite(tally.sd).all():
            require_finite("X", np.concatenate(arrays), observed.weights)
        return tally

    def _place(self) -> tuple[list[Array], Observed]:
        if self._placed:
            arrays, given = _own_shards(self._given)
            return arrays, self._observed(given, sum(map(len, arrays)))
        table = as_table(self._given.X)
        observed = self._observed(self._given, len(table))
        X = numeric(table, self.schema, observed.weights, self.name)
        local = [device for device in self.devices if device.process_index == jax.process_index()]
        parts = np.array_split(X, len(local))
        return list(map(jax.device_put, parts, local, strict=True)), observed

    def sample(self, size: int) -> Piece | None:
        if not self._shards:
            return None
        return Piece.joined(
            [each.sample(-(-size * len(each) // self.given)) for each in self._shards]
        )

    def settle(self, finish: Callable[[Observed], Observed], blank: Piece) -> None:
        super().settle(finish, blank)
        self._shards = [shard.holding(finish(shard.observed)) for shard in self._shards]

    def outline(self) -> Observed:
        return self._finish(self._all)

    def pieces(self) -> Iterable[Piece]:
        return self._shards

    def map_pieces[T](self, function: Callable[[Piece], T]) -> Iterable[T]:
        """``function`` of each shard. Each has a thread, so that the devices work at once."""
        if len(self._shards) <= 1:
            return map(function, self._shards)
        with ThreadPoolExecutor(len(self._shards)) as pool:
            return list(pool.map(np.errstate(all="ignore")(function), self._shards))

    map_at_hand = map_pieces


def _own_shards(given: Part) -> tuple[list[Array], Part]:
    """This process's shards of X, and their rows of everything else."""
    X = given.X
    if X.ndim != 2 or X.dtype.kind == "c":
        raise ValueError(f"X must have rows and columns of real numbers, but it is {jax.typeof(X)}")
    if X.sharding.shard_shape(X.shape)[1] != X.shape[1]:
        raise ValueError(
            'X is split by columns; split only its rows, as with PartitionSpec("rows")'
        )
    shards = [shard for shard in X.addressable_shards if shard.replica_id == 0]
    shards.sort(key=lambda shard: shard.index[0].start or 0)
    rows = np.concatenate([np.arange(0), *(np.arange(len(X))[shard.index[0]] for shard in shards)])

    def own(name: str, values: Any) -> Any:
        if values is None or not np.ndim(values):
            return values
        if len(values) != len(X):
            raise ValueError(f"{name} has {len(values)} rows but X has {len(X)}")
        if getattr(values, "is_fully_addressable", True):
            return values if len(rows) == len(X) else as_array(name, values)[rows]
        known, held = np.empty(values.shape, values.dtype), np.zeros(values.shape, bool)
        for shard in values.addressable_shards:
            known[shard.index], held[shard.index] = shard.data, True
        if not held[rows].all():
            raise ValueError(f"{name} is not split between the hosts as X is")
        return known[rows]

    observed = map(own, Part._fields[1:], given[1:], strict=True)
    return [shard.data for shard in shards], Part(X, *observed)
