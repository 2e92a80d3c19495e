"""Which device a program runs on, and keeping the caller's mesh from changing it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.custom_batching import sequential_vmap
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

_config: Any = jax.config


def full_precision() -> Any:
    """An accelerator would otherwise multiply float32 matrices in reduced precision. A CPU never
    does, and on jax 0.12.2 the setting makes its products three times slower."""
    return jax.default_matmul_precision(None if _targets_cpu() else "highest")


def unbatched[T](function: Callable[..., T]) -> Callable[..., T]:
    """Wrap a call to LAPACK so that ``vmap`` makes it once for each member. It has no derivative.

    On a CPU, jaxlib's batched calls wait for the threads that they run on, so two can deadlock.
    """
    return sequential_vmap(function) if _targets_cpu() else function


def beside(arguments: Any) -> Any:
    """A context, outside any trace, in which a program runs where its ``arguments`` lie.

    NumPy arrays stay on the CPU unless the user has chosen another default device. JAX would send
    them to an accelerator or over the caller's mesh, again at every pass over them.
    """
    if _targets_cpu() and jax.sharding.get_abstract_mesh().empty:
        return contextlib.nullcontext()
    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)]
    if any(len(array.devices()) > 1 for array in arrays):
        return contextlib.nullcontext()
    accelerated = any(each.platform != "cpu" for array in arrays for each in array.devices())
    return _on_one_device(cpu=not (accelerated or _has_chosen_device()))


@contextlib.contextmanager
def _on_one_device(*, cpu: bool) -> Iterator[None]:
    device = jax.local_devices(backend="cpu")[0] if cpu else _config.jax_default_device
    with no_mesh(), jax.default_device(device):
        yield


@contextlib.contextmanager
def no_mesh() -> Iterator[None]:
    """A context without the mesh that the caller may have set. It can be entered in a trace."""
    with contextlib.ExitStack() as stack:
        if not jax.sharding.get_abstract_mesh().empty:
            with jax.core.eval_context():  # set_mesh refuses to be called in a trace
                stack.enter_context(jax.set_mesh(None))
            stack.enter_context(jax.sharding.use_abstract_mesh(AbstractMesh((), ())))
        yield


def sharded_automatically[T](function: Callable[..., T], *args: Any) -> T:
    """``function(*args)`` in a trace, with any sharding left to the compiler.

    On the explicit axes of ``jax.make_mesh``, each sum over rows would have to say where it goes.
    """
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args)]
    meshes.append(jax.sharding.get_abstract_mesh())
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*args)
    everywhere = NamedSharding(mesh, PartitionSpec())
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, out_sharding=everywhere)(*args)


def _targets_cpu() -> bool:
    device = _config.jax_default_device
    platform = jax.default_backend() if device is None else getattr(device, "platform", device)
    return platform == "cpu"


def _has_chosen_device() -> bool:
    return _config.jax_default_device is not None or "cpu" not in (_config.jax_platforms or "cpu")
