"""Any scalar function of a pytree, as an objective."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.staging import Staged
from jaxlin.core.compiled import call
from jaxlin.core.control import loosened, namespace
from jaxlin.core.naming import Columns
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array
from jaxlin.objectives.base import Objective, Point

HESSIAN_BATCH = 64  # columns found together, which bounds memory at that many gradients'
PROBES = 4
UNDERFLOW = 500
START_SHARE = 1e-3  # a minimiser at exactly zero has no size, so it takes one from the start


class PytreeLayout(Record):
    """How the leaves of a pytree lie in a flat vector."""

    structure: Any = static()
    shapes: tuple[tuple[int, ...], ...] = static()

    @property
    def columns(self) -> Columns:
        """The names of the entries: the keys of the dicts that hold each, innermost first."""
        sizes = [math.prod(shape) for shape in self.shapes]
        leaves = jax.tree.leaves_with_path(self.structure.unflatten(sizes))
        keys = [
            [step.key for step in reversed(path) if isinstance(step, jax.tree_util.DictKey)]
            for path, _ in leaves
        ]
        if not all(keys):
            return Columns(sum(sizes))
        pairs = list(zip(keys, sizes, strict=True))
        return Columns(sum(sizes), lambda: [own for own, size in pairs for _ in range(size)])

    def unravel(self, x: Array) -> Any:
        leaves, first = [], 0
        for shape in self.shapes:
            leaves.append(x[first : first + math.prod(shape)].reshape(shape))
            first += math.prod(shape)
        return self.structure.unflatten(leaves)


class FunctionObjective(Objective):
    """A user's function of a flat vector, plus a penalty."""

    function: Staged
    """Gives the value and the gradient at a flat vector."""
    start: Array
    layout: PytreeLayout
    prefers_dense: bool = static()

    def evaluate(self, x: Array) -> Point:
        return call(FunctionObjective._evaluate, self, x)

    def _evaluate(self, x: Array) -> Point:
        value, gradient = self.function(x)
        if self.smooth is not None:
            penalty, slope = self.smooth.value_and_gradient(x)
            value, gradient = value + penalty, gradient + slope
        return Point(x, value, gradient)

    def hessian_times(self, x: Array, direction: Array) -> Array:
        return jax.jvp(lambda x: self._evaluate(x).gradient, (x,), (direction,))[1]

    def hessian(self, x: Array) -> Array:
        """``jax.hessian``, which is forward mode over the gradient, but a few columns at a time."""
        batches = -(-len(x) // HESSIAN_BATCH)
        size = -(-len(x) // batches)
        directions = jnp.eye(batches * size, len(x)).reshape(batches, size, len(x))
        columns = jax.lax.map(jax.vmap(lambda v: self.hessian_times(x, v)), directions)
        return columns.reshape(-1, len(x))[: len(x)]

    def hessian_diagonal(self, x: Array) -> Array:
        """The norms of the Hessian's rows, estimated from products with random signs."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, len(x)))
        products = jax.lax.map(lambda v: self.hessian_times(x, v), signs)
        return abs(products).mean(axis=0)

    def magnitudes(self, x: Array) -> Array:
        return namespace(x).maximum(abs(x), START_SHARE * abs(self.start))

    def cancellation(self, x: Array) -> Array:
        return namespace(x).maximum(abs(x), abs(self.start))

    def may_have_run_off(self, point: Point) -> Array:
        """A few of those that have leapt to where an exponential's slope underflows."""
        marked = (point.gradient == 0) & (abs(point.x - self.start) > loosened(UNDERFLOW, point.x))
        return marked & (marked.cumsum() <= PROBES)

    @property
    def dense(self) -> bool:
        return self.prefers_dense

    def unravel(self, x: Array) -> Any:
        return self.layout.unravel(x)
