"""Rows that lie on devices, and are summed where they lie."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import Partial

from jaxlin.core.compiled import call, to_host
from jaxlin.core.control import Array
from jaxlin.data.columns import column_sums, moments_from_sums
from jaxlin.data.hosts import Hosts
from jaxlin.data.rows import Chunk, Observed, Summand, add_up
from jaxlin.data.source import Source, Tally, scaled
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


class Shards(Source):
    """From a JAX array as it is sharded, or from this process's rows and a mesh to put them on."""

    name = "data on a mesh of devices"

    def __init__(self, given: Part, mesh: Mesh | None, loss: Loss) -> None:
        if mesh is not None and not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}")
        self._placed = mesh is None or (is_on_devices(given.X) and not given.X.is_fully_addressable)
        self.devices = list(
            given.X.sharding.device_set if mesh is None or self._placed else mesh.devices.flat
        )
        super().__init__(loss, Hosts(self.devices))
        self._given = given
        self._X: list[Array] = []
        self._observed_by_shard: list[Observed] = []

    def levels(self) -> Any:
        if self._placed or not is_frame(table := as_table(self._given.X)):
            return None
        return len(table), frame_levels(
            table, as_weights(self._given.weights, len(table), whole=False)
        )

    def survey(self) -> Tally:
        with jax.enable_x64(True):
            self._place()
        tallies = map(self._tally, self._X, self._observed_by_shard)
        return functools.reduce(Tally.plus, tallies)

    def _place(self) -> None:
        given = self._given
        local = [device for device in self.devices if device.process_index == jax.process_index()]
        if self._placed:
            self._X, given = _own_shards(given)
            observed = self._observed(given, sum(map(len, self._X)))
        else:
            observed = self._observed(given, len(table := as_table(given.X)))
            X = numeric(table, self.schema, observed.weights, self.name)
            self._X = list(map(jax.device_put, np.array_split(X, len(local)), local))
        none = np.zeros((0, (self._X or [given.X])[0].shape[1]))
        self._X = [X for X in self._X if len(X)] or [jax.device_put(none, local[0])]
        self._weights = observed.weights
        edges = np.cumsum([0, *map(len, self._X)])
        self._observed_by_shard = [
            observed.map(lambda values, k=k: values[edges[k] : edges[k + 1]])  # type: ignore[misc]
            for k in range(len(self._X))
        ]

    def _tally(self, X: Array, observed: Observed) -> Tally:
        """One pass, about the moments of a few rows so that nothing cancels."""
        weights, few = observed.weights, _rows_of(X, observed, ROUGH_ROWS)[0]
        if not len(few):
            return Tally(len(X), 0.0, 0.0, np.zeros(X.shape[1]), np.zeros(X.shape[1]))
        rough = exact_moments(few, slice(None), None)

        def sums(scaling: Scaling) -> Any:
            chunk = _chunk(X, Observed(None, weights, None), scaling, 1)
            return to_host(chunk.launch(Partial(column_sums), gram=False))

        mean, sd, _ = moments_from_sums(rough, sums)
        if not np.isfinite(sd).all():
            require_finite("X", np.concatenate(self._X), self._weights)
            raise ValueError("X has values too large to square in float64; rescale its columns")
        return Tally.of(len(X), weights, mean, sd)

    def sample(self, size: int) -> tuple[Array, Observed]:
        n = max(1, sum(map(len, self._X)))
        pairs = zip(self._X, self._observed_by_shard, strict=True)
        parts = [_rows_of(X, observed, -(-size * len(X) // n)) for X, observed in pairs]
        return jax.tree.map(lambda *values: np.concatenate(values), *parts)

    def settle(self, finish: Callable[[Observed], Observed]) -> None:
        """A process with no rows gets one that is never read, so that its sums have a shape."""
        self._resident: list[Any] = []
        with jax.enable_x64(True):
            for X, observed in zip(self._X, self._observed_by_shard, strict=True):
                own = X, finish(observed)
                if not len(X):
                    own = jax.tree.map(lambda a: np.zeros((1, *a.shape[1:]), a.dtype), own)
                self._resident.append((len(X), *jax.device_put(own, X.device)))

    def total(self, summand: Summand, scaling: Scaling, gram: bool, share: float) -> Any:
        chunks = list(self._chunks(scaling, max(1, round(1 / share))))
        launched = [chunk.launch(summand, gram) for chunk in chunks]  # the devices work at once
        return add_up(
            scaled(to_host(result), 1 if share == 1 else share / _share_read(chunk))
            for chunk, result in zip(chunks, launched, strict=True)
        )

    def chunks(self, scaling: Scaling) -> Iterator[Chunk]:
        return self._chunks(scaling, 1)

    def _chunks(self, scaling: Scaling, stride: int) -> Iterator[Chunk]:
        for n, X, observed in self._resident:
            chunk = _chunk(X, observed, scaling, stride)
            yield chunk.replace(bounds=np.array([0, n, chunk.bounds[2]]))

    def panels(self) -> Iterator[tuple[Array, Array | None]]:
        for X, observed in zip(self._X, self._observed_by_shard, strict=True):
            yield np.asarray(X), observed.weights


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

    return [shard.data for shard in shards], Part(X, *map(own, Part._fields[1:], given[1:]))


def _rows_of(X: Array, observed: Observed, size: int) -> tuple[Array, Observed]:
    live = np.arange(len(X))[live_rows(observed.weights)]
    rows = np.sort(np.random.default_rng(0).choice(live, min(size, len(live)), replace=False))
    few = call(_take, X, rows) if len(rows) else np.zeros((0, X.shape[1]))
    return few, observed.map(lambda values: values[rows])


def _take(X: Array, rows: Array) -> Array:
    return X[rows].astype(float)


def _chunk(X: Array, observed: Observed, scaling: Scaling, stride: int) -> Chunk:
    n, p = X.shape
    elements = ACCELERATOR_ELEMENTS if is_accelerated([X.device]) else BLOCK_ELEMENTS
    block = min(n, max(16, elements // max(p, 1)))
    unit = block * max(1, min(n, GRAM_ROWS) // block)
    tile = Tile(X, np.int64(0), n, p, as_given=True)
    return Chunk(tile, observed, scaling, np.array([0, n, stride * unit]), unit, block)


def _share_read(chunk: Chunk) -> float:
    _, n, period = chunk.bounds
    return (n // period * chunk.unit + min(n % period, chunk.unit)) / n if n else 1.0
