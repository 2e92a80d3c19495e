"""Sums and small messages between the processes that share a fit, through JAX's collectives."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlin.core.devices import no_mesh
from jaxlin.core.types import Array

MESSAGE_BYTES = 4096  # messages are padded to this times a power of 8, so that few sizes compile


class Hosts:
    """The processes that share a fit.

    Each has to make the same calls in the same order, and each gets the same answers.
    """

    def __init__(self, devices: Iterable[Any] = ()) -> None:
        leaders = {d.process_index: d for d in sorted(devices, key=lambda d: -d.id)}
        self._processes = sorted(leaders) or [0]  # asking JAX would start its backends
        if leaders and jax.process_index() not in leaders:
            raise ValueError("none of the devices belongs to this process")
        self._leaders = tuple(leaders[k] for k in sorted(leaders))

    def __len__(self) -> int:
        return len(self._processes)

    @property
    def index(self) -> int:
        """This process's place among them."""
        return self._processes.index(jax.process_index()) if self._leaders else 0

    def sum(self, tree: Any) -> Any:
        """The float64 sum of every host's ``tree``. It travels padded, so few sizes compile."""
        if len(self) == 1:
            return tree
        structure: Any
        leaves, structure = jax.tree.flatten(tree)
        flat = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)
        padding = max(MESSAGE_BYTES, 1 << len(flat).bit_length()) - len(flat)
        edges = np.cumsum([np.size(leaf) for leaf in leaves])
        totals = np.split(self._added(np.pad(flat, (0, padding))), edges)
        return structure.unflatten(
            [total.reshape(np.shape(leaf)) for total, leaf in zip(totals, leaves, strict=False)]
        )

    def _added(self, array: Array) -> Array:
        if len(self) == 1:
            return array
        sharding, program = _collective(self._leaders)
        with jax.enable_x64(True), jax.core.eval_context(), no_mesh():
            total = program(jax.make_array_from_process_local_data(sharding, array[None]))
        return np.array(total.addressable_data(0))[0]

    def stack(self, array: Array) -> Array:
        """Every host's array."""
        table = np.zeros((len(self), *array.shape), array.dtype)
        table[self.index] = array
        return self._added(table)

    def gather(self, work: Callable[[], Any]) -> list[Any]:
        """Every host's ``work()``, as JSON. If it fails on any, it raises an error on all."""
        if len(self) == 1:
            return [work()]
        failure = None
        try:
            text = json.dumps([None, work()], default=lambda value: value.tolist())
        except Exception as error:  # the others would wait for this host for ever
            failure, text = error, json.dumps([f"{type(error).__name__}: {error}", None])
        longest, size = self.stack(np.array(len(text))).max(), MESSAGE_BYTES
        while size < longest:
            size *= 8
        table = self.stack(np.frombuffer(text.ljust(size).encode(), np.uint8))
        if failure is not None:
            raise failure
        messages = [json.loads(row.tobytes()) for row in table]
        for process, (complaint, _) in zip(self._processes, messages, strict=True):
            if complaint is not None:
                raise ValueError(f"process {process} could not go on. {complaint}")
        return [result for _, result in messages]


@functools.lru_cache(maxsize=8)
def _collective(leaders: tuple[Any, ...]) -> tuple[NamedSharding, Callable[[Any], Any]]:
    mesh, split = Mesh(np.array(leaders), ("hosts",)), PartitionSpec("hosts")
    total = functools.partial(jax.lax.psum, axis_name="hosts")
    program = jax.shard_map(total, mesh=mesh, in_specs=split, out_specs=PartitionSpec())
    return NamedSharding(mesh, split), jax.jit(program)
