"""Newton's method, and its proximal form. Each iteration is

    direction = -hessian^-1 @ gradient      (stop if it is negligible)
    x         = x + t * direction           (t is 1, or else comes from a line search)

with the gradient of ``jax.grad`` and the Hessian of ``jax.hessian``.
"""

from typing import ClassVar, Literal

import numpy as np

from jaxlin.core.control import loosened, namespace, tiny, where
from jaxlin.core.record import static
from jaxlin.core.types import Array, Scalar
from jaxlin.objectives.base import Objective
from jaxlin.solvers.base import Move, Solver
from jaxlin.steps.cholesky import DAMPING
from jaxlin.steps.curvature import curvature_at
from jaxlin.steps.line_search import line_search
from jaxlin.steps.newton_step import newton_step

# On an exponential slope a full Newton step gains only a factor of e, and leaves 1/e of the slope.
# Asking for less makes the line search stride down it.
SLOPE_LEFT = 0.2

# The share of the promised fall that a step has to gain; on a parabola, a full step gains a half.
# On abs(r)**1.5 it goes from r to -r and gains next to nothing, which a laxer test would accept.
SUFFICIENT = 0.15

NEAR_ZERO_DAMPING = 1e-15
SETTLED = 1e-7  # a step, relative to the parameters


class Newton(Solver):
    """Damped Newton's method: ``x <- x - t * H^-1 g``, with ``t`` from a line search.

    A singular or indefinite Hessian has a multiple of its diagonal added until it is positive
    definite (Nocedal and Wright, *Numerical Optimization*, chapters 3 and 7).

    Args:
        hessian: ``"dense"`` factorises it, and ``"cg"`` runs conjugate gradients on products with
            it. ``"auto"`` chooses by the size of the problem.
    """

    hessian: Literal["auto", "dense", "cg"] = static(default="auto")

    second_order: ClassVar[bool] = True
    # The last Newton step is taken too, and it squares the error that the tolerance allows.
    default_tol: ClassVar[float] = 1e-6
    default_max_iter: ClassVar[int] = 200

    def __post_init__(self) -> None:
        if self.hessian not in ("auto", "dense", "cg"):
            raise ValueError(f'hessian must be "auto", "dense" or "cg", not {self.hessian!r}')

    @property
    def always_dense(self) -> bool:
        return self.hessian == "dense"

    def direction(self, objective: Objective, move: Move) -> Move:
        dense = None if self.hessian == "auto" else self.hessian == "dense"
        hessian = curvature_at(objective, move.point, dense, next_damping(objective, move))
        return move._replace(newton=newton_step(objective, move.point, hessian))

    def step(self, objective: Objective, last: Move) -> Move:
        return along_newton_step(objective, last, SLOPE_LEFT)


class ProximalNewton(Newton):
    """Newton's method whose quadratic model keeps the nonsmooth penalty, giving exact zeros.

    See Lee, Sun and Saunders (2014), *Proximal Newton-type methods for minimizing composite
    functions*. It has the options of :class:`Newton`.
    """

    proximal: ClassVar[bool] = True


def along_newton_step(objective: Objective, last: Move, flat: float) -> Move:
    """Search from the full step, for one that leaves at most the share ``flat`` of the slope."""
    assert last.newton is not None
    x, direction = last.point.x, last.newton.direction

    def trial(t: Scalar) -> Array:
        return objective.feasible(x + t * direction)

    point, t, moved = line_search(
        objective, last.point, trial, np.float64(1), sufficient=SUFFICIENT, flat=flat
    )
    return last._replace(point=point, size=t, moved=moved)


def next_damping(objective: Objective, move: Move) -> Scalar:
    """A safeguard: what is added to the Hessian's unit diagonal, if it turns out to be singular.

    As in the Levenberg-Marquardt method, it rises after a damped step that had to be cut short, and
    falls after one that did not. If the least damping leaves the solve crawling, one step has
    almost none, to follow a direction that is real but very weak.
    """
    last, size = move.newton, move.size
    assert last is not None
    xp, damping = namespace(last.direction), last.damping
    least, near_zero = (loosened(each, last.direction) for each in (DAMPING, NEAR_ZERO_DAMPING))
    # The step's length, and not its gain, is what keeps the solve from being certified.
    crawling = ~last.certain | (last.optimality == last.distance)
    usual = where(crawling & (damping == least), near_zero, least)
    was_cut_short = size < 0.5
    adapted = where(was_cut_short, damping / (size + tiny(last.direction)), damping / (10 * size))
    is_adapting = (damping > least) | ((damping == least) & was_cut_short)
    if objective.nonsmooth is not None:  # a damped model certifies nothing, so its damping must end
        is_adapting &= move.moved & (last.distance > loosened(SETTLED, last.direction))
    return where(is_adapting, xp.clip(adapted, least, 1.0), usual)
