"""Any optax optimiser as a solver."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxlin.core.arguments import count
from jaxlin.core.compiled import in_callers_trace, launch
from jaxlin.core.control import is_traced, namespace
from jaxlin.core.record import static
from jaxlin.core.types import Array
from jaxlin.data.tiled import Chunk
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.base import Move, Solver

MAX_PASSES = 100  # by default, for minibatches


class _Updated(NamedTuple):
    """The parameters and the optimiser's state after an update."""

    x: Array
    state: Any


class Optax(Solver):
    """Updates from ``optimizer``, such as ``optax.adam(0.1)`` or ``optax.lbfgs()``.

    Args:
        optimizer: an optax gradient transformation. In ``minimize`` it sees the pytree of
            parameters; in ``fit``, a vector of the coefficients and then the intercept.
        precondition: as for :class:`GradientDescent`.
        batch_size: take a step for each run of this many rows, in their order, on its estimate of
            the whole gradient. An iteration is then one pass. By default each step sees all rows.
    """

    optimizer: Any = static()
    precondition: bool = static(default=False)
    batch_size: int | None = static(default=None)

    def __post_init__(self) -> None:
        if not all(callable(getattr(self.optimizer, name, None)) for name in ("init", "update")):
            raise TypeError(
                f"Optax needs an optimiser such as optax.adam(0.1), not {self.optimizer!r}"
            )
        if self.batch_size is not None:
            count("batch_size", self.batch_size, least=1)

    def __repr__(self) -> str:
        return f"Optax(..., batch_size={self.batch_size})" if self.batch_size else "Optax(...)"

    @property
    def user_units(self) -> bool:
        return not self.precondition

    @property
    def prefers_trace(self) -> bool:
        """Optax's own line searches call the objective from inside their loops."""
        return not self.takes_batches

    @property
    def takes_batches(self) -> bool:
        return self.batch_size is not None

    @property
    def described(self) -> Optax:
        return self.replace(optimizer=None)

    @property
    def iteration_limit(self) -> int:
        return MAX_PASSES if self.takes_batches else self.default_max_iter

    def init(self, objective: Objective, x: Array) -> tuple[Array, Any]:
        run = in_callers_trace if is_traced(x) else launch
        return x, run(Optax._fresh_state, self, objective if objective.traceable else None, x)

    def _fresh_state(self, objective: Objective | None, x: Array) -> Any:
        import optax  # imported here because most fits never need its 50 ms

        state = self.optimizer.init(x if objective is None else objective.unravel(x))

        def looks_ahead(node: Any) -> bool:
            return isinstance(node, optax.LookaheadState)

        if any(map(looks_ahead, jax.tree.leaves(state, is_leaf=looks_ahead))):
            raise ValueError(
                "optax.lookahead keeps two sets of parameters, which Optax cannot give it; pass "
                "the optimiser that it wraps"
            )
        return state

    def step(self, objective: Objective, last: Move) -> Move:
        if self.takes_batches:
            updated = _Updated(last.point.x, last.memory)
            for chunk in objective.chunks():
                arguments = self, objective.over(None), objective.row_count, chunk, updated
                updated = jax.block_until_ready(launch(Optax._through, *arguments))
        elif objective.traceable:
            updated = self._updated(objective, last.point, last.memory)
        else:
            updated = launch(Optax._updated, self, None, last.point, last.memory)
        point = objective.evaluate(updated.x if objective.traceable else np.asarray(updated.x))
        size = namespace(point.x).linalg.norm(point.x - last.point.x)
        return Move(point, size, last.moved, updated.state)

    def _updated(self, objective: Objective | None, point: Point, state: Any) -> _Updated:
        import optax

        def value_fn(parameters: Any) -> Array:
            if objective is None:
                raise ValueError(
                    "this optimiser has a line search, which Optax can run only on a dense X in "
                    "memory and a loss with no params; use jl.LBFGS()"
                )
            return _value(objective, ravel_pytree(parameters)[0])

        parameters, gradient = (
            each if objective is None else objective.unravel(each)
            for each in (point.x, point.gradient)
        )
        updates, state = optax.with_extra_args_support(self.optimizer).update(
            gradient, state, parameters, value=point.value, grad=gradient, value_fn=value_fn
        )
        return _Updated(ravel_pytree(optax.apply_updates(parameters, updates))[0], state)

    def _through(self, objective: Objective, n: Array, chunk: Chunk, updated: _Updated) -> _Updated:
        """A step for each batch. A short one's gradient is scaled down, so rows count alike."""
        size = min(self.batch_size or 1, chunk.tile.rows)

        def step(state: tuple[Array, _Updated]) -> tuple[Array, _Updated]:
            start, updated = state
            batch, rows = chunk.batch(start, size), jnp.minimum(size, chunk.bounds[1] - start)
            weights = batch.weigh(jnp.full(size, n / rows))
            own = objective.over(batch._replace(observed=batch.observed._replace(weights=weights)))
            point = own.evaluate(updated.x)
            point = point._replace(gradient=point.gradient * rows / jnp.minimum(size, n))
            return start + size, self._updated(own, point, updated.state)

        start = chunk.bounds[0], updated
        return jax.lax.while_loop(lambda state: state[0] < chunk.bounds[1], step, start)[1]


def _value(objective: Objective, x: Array) -> Array:
    """The objective with its gradient attached, as reverse mode cannot pass the loop over rows."""
    point = objective.evaluate(jax.lax.stop_gradient(x))
    return point.value + point.gradient @ (x - point.x)
