"""Any optax optimiser as a solver."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxlin.core.arguments import count
from jaxlin.core.compiled import in_callers_trace, launch
from jaxlin.core.control import Array, is_traced, namespace
from jaxlin.core.record import static
from jaxlin.data.tiled import Chunk
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.base import Move, Solver

MAX_PASSES = 100  # by default, for minibatches


class _Pending(NamedTuple):
    x: Array
    """Where the latest update leads."""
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

    def init(self, objective: Objective, start: Move) -> Move:
        x, own = start.point.x, objective if objective.traceable else None
        run = in_callers_trace if is_traced(x) else launch
        return start._replace(memory=_Pending(x, run(Optax._fresh_state, self, own, x)))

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
        pending = last.memory
        if self.takes_batches and last.point.value < np.inf:
            for chunk in objective.chunks():
                arguments = self, objective.over(None), objective.row_count, chunk, pending
                pending = jax.block_until_ready(launch(Optax._through, *arguments))
        point = objective.evaluate(pending.x if objective.traceable else np.asarray(pending.x))
        if objective.traceable:
            pending = self._updated(objective, point, pending.state)
        elif not self.takes_batches:
            pending = launch(Optax._updated, self, None, point, pending.state)
        size = namespace(point.x).linalg.norm(point.x - last.point.x)
        return Move(point, size, last.moved, pending)

    def _updated(self, objective: Objective | None, point: Point, state: Any) -> _Pending:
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
        return _Pending(ravel_pytree(optax.apply_updates(parameters, updates))[0], state)

    def _through(self, objective: Objective, n: Array, chunk: Chunk, pending: _Pending) -> _Pending:
        """A short batch has its gradient scaled down, so that every row counts the same."""
        size = min(self.batch_size or 1, chunk.tile.rows)

        def step(state: tuple[Array, _Pending]) -> tuple[Array, _Pending]:
            start, pending = state
            batch, rows = chunk.batch(start, size), jnp.minimum(size, chunk.bounds[1] - start)
            weights = batch.weigh(jnp.full(size, n / rows))
            own = objective.over(batch._replace(observed=batch.observed._replace(weights=weights)))
            point = own.evaluate(pending.x)
            point = point._replace(gradient=point.gradient * rows / jnp.minimum(size, n))
            return start + size, self._updated(own, point, pending.state)

        start = chunk.bounds[0], pending
        return jax.lax.while_loop(lambda state: state[0] < chunk.bounds[1], step, start)[1]


def _value(objective: Objective, x: Array) -> Array:
    """The objective with its gradient attached, as reverse mode cannot pass the loop over rows."""
    point = objective.evaluate(jax.lax.stop_gradient(x))
    return point.value + point.gradient @ (x - point.x)
