"""Limited-memory BFGS."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxlin.core.arguments import count
from jaxlin.core.control import namespace, select, while_loop
from jaxlin.core.record import static
from jaxlin.core.types import Array
from jaxlin.objectives.base import Objective, Point
from jaxlin.solvers.base import Move, Solver
from jaxlin.steps.gradient_step import polyak_step_size
from jaxlin.steps.line_search import line_search


class _Pairs(NamedTuple):
    """Recent moves and the changes of gradient over them, newest first. Unused rows are zero."""

    moves: Array
    changes: Array


class LBFGS(Solver):
    """Quasi-Newton steps from the last few gradients, under Wolfe's conditions.

    See Nocedal and Wright, *Numerical Optimization*, section 7.2. In ``fit`` it works on centred
    and scaled columns.

    Args:
        memory: how many pairs of moves and changes of gradient are kept.
    """

    memory: int = static(default=10)

    default_max_iter: ClassVar[int] = 10_000

    def __post_init__(self) -> None:
        count("memory", self.memory, least=1)

    def init(self, objective: Objective, x: Array) -> tuple[Array, Any]:
        empty = np.zeros((self.memory, len(x)))
        return x, _Pairs(empty, empty)

    def step(self, objective: Objective, last: Move) -> Move:
        xp, start, pairs = namespace(last.point.x), last.point, last.memory
        direction = -_inverse_hessian_times(pairs, start)
        point, size, moved = line_search(
            objective, start, lambda t: start.x + t * direction, np.float64(1), flat=0.9
        )
        move, change = point.x - start.x, point.gradient - start.gradient
        updated = _Pairs(
            xp.concatenate([move[None], pairs.moves[:-1]]),
            xp.concatenate([change[None], pairs.changes[:-1]]),
        )
        # After a failed search, forget the pairs and try the gradient before giving up.
        kept = select(moved, pairs, _Pairs(0 * pairs.moves, 0 * pairs.changes))
        return Move(
            point, size, moved | pairs.moves.any(), select(move @ change > 0, updated, kept)
        )


def _inverse_hessian_times(pairs: _Pairs, point: Point) -> Array:
    """The two-loop recursion, applied to the gradient."""
    xp, (moves, changes), length = namespace(point.x), pairs, len(pairs.moves)
    curvatures = (moves * changes).sum(axis=1)
    rho = xp.where(curvatures > 0, 1 / curvatures, 0.0)

    def backward(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        i, v, alphas = state
        alpha = rho[i] * (moves[i] @ v)
        return i + 1, v - alpha * changes[i], xp.where(np.arange(length) == i, alpha, alphas)

    def forward(state: tuple[Array, Array]) -> tuple[Array, Array]:
        i, v = state
        return i - 1, v + (alphas[i] - rho[i] * (changes[i] @ v)) * moves[i]

    start = (np.int64(0), point.gradient, np.zeros(length))
    _, v, alphas = while_loop(lambda state: state[0] < length, backward, start)
    scale = curvatures[0] / (changes[0] @ changes[0])
    scale = xp.where((scale > 0) & (scale < np.inf), scale, polyak_step_size(point))
    return while_loop(lambda state: state[0] >= 0, forward, (np.int64(length - 1), scale * v))[1]
