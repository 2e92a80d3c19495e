"""Any optax optimiser as a solver."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxlin.core.compiled import in_callers_trace, launch
from jaxlin.core.control import Array, is_traced
from jaxlin.core.record import static
from jaxlin.objectives.base import Objective
from jaxlin.solvers.base import Move, Solver


class _Pending(NamedTuple):
    x: Array
    """Where the latest update leads."""
    state: Any


class Optax(Solver):
    """Full-batch updates from ``optimizer``, such as ``optax.adam(0.1)`` or ``optax.lbfgs()``.

    Args:
        optimizer: an optax gradient transformation. In ``minimize`` it sees the pytree of
            parameters; in ``fit``, a vector of the coefficients and then the intercept.
        precondition: as for :class:`GradientDescent`.
    """

    optimizer: Any = static()
    precondition: bool = static(default=False)

    def __post_init__(self) -> None:
        if not all(callable(getattr(self.optimizer, name, None)) for name in ("init", "update")):
            raise TypeError(
                f"Optax needs an optimiser such as optax.adam(0.1), not {self.optimizer!r}"
            )

    def __repr__(self) -> str:
        return "Optax(...)"

    @property
    def user_units(self) -> bool:
        return not self.precondition

    @property
    def needs_trace(self) -> bool:
        return True  # optax's own line searches call the objective from inside their loops

    def init(self, objective: Objective, start: Move) -> Move:
        x = start.point.x
        run = in_callers_trace if is_traced(x) else launch
        return start._replace(memory=_Pending(x, run(Optax._fresh_state, self, objective, x)))

    def _fresh_state(self, objective: Objective, x: Array) -> Any:
        return self.optimizer.init(objective.unravel(x))

    def step(self, objective: Objective, last: Move) -> Move:
        import optax  # imported here because most fits never need its 50 ms

        point = objective.evaluate(last.memory.x)
        parameters, gradient = objective.unravel(point.x), objective.unravel(point.gradient)
        updates, state = optax.with_extra_args_support(self.optimizer).update(
            gradient,
            last.memory.state,
            parameters,
            value=point.value,
            grad=gradient,
            value_fn=lambda parameters: _value(objective, ravel_pytree(parameters)[0]),
        )
        following = ravel_pytree(optax.apply_updates(parameters, updates))[0]
        size = jnp.linalg.norm(point.x - last.point.x)
        return Move(point, size, last.moved, _Pending(following, state))


def _value(objective: Objective, x: Array) -> Array:
    """The objective with its gradient attached, as reverse mode cannot pass the loop over rows."""
    point = objective.evaluate(jax.lax.stop_gradient(x))
    return point.value + point.gradient @ (x - point.x)
