"""Sums and small messages between the processes that share a fit, through JAX's collectives."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlin.core.control import Array

MESSAGE_BYTES = 4096  # messages are padded to this times a power of 8, so that few sizes compile


class Hosts:
    """Each has to make the same calls in the same order, and each gets the same answers."""

    def __init__(self, devices: Iterable[Any] = ()) -> None:
        leaders = {d.process_index: d for d in sorted(devices, key=lambda d: -d.id)}
        self._processes = sorted(leaders) or [jax.process_index()]
        if jax.process_index() not in self._processes:
            raise ValueError("none of the devices belongs to this process")
        self._leaders = tuple(leaders[k] for k in sorted(leaders))

    def __len__(self) -> int:
        return len(self._processes)

    def sum(self, tree: Any) -> Any:
        if len(self) == 1:
            return tree
        sharding, program = _collective(self._leaders)
        with jax.enable_x64(True):
            spread = functools.partial(jax.make_array_from_process_local_data, sharding)
            totals = program(jax.tree.map(lambda a: spread(np.asarray(a)[None]), tree))
        return jax.tree.map(lambda total: np.asarray(total.addressable_data(0))[0], totals)

    def stack(self, array: Array) -> Array:
        """Every host's array."""
        table = np.zeros((len(self), *array.shape), array.dtype)
        table[self._processes.index(jax.process_index())] = array
        return self.sum(table)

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
