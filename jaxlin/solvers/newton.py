"""Newton's method, and its proximal form."""

from typing import ClassVar, Literal

import numpy as np

from jaxlin.core.control import Array, loosened, namespace, tiny
from jaxlin.core.record import static
from jaxlin.objectives.base import Objective
from jaxlin.solvers.base import Move, Solver
from jaxlin.steps.cholesky import DAMPING
from jaxlin.steps.curvature import curvature_at
from jaxlin.steps.line_search import Found, line_search
from jaxlin.steps.newton_step import NewtonStep, newton_step

# On an exponential slope a full Newton step gains only a factor of e, and leaves 1/e of the slope.
# Asking for less makes the line search stride down it.
FLAT = 0.2

# The share of the promised fall that a step has to gain; on a parabola, a full step gains a half.
# On abs(r)**1.5 it goes from r to -r and gains next to nothing, which a laxer test would accept.
SUFFICIENT = 0.15

BOLD_DAMPING = 1e-15


class Newton(Solver):
    """Damped Newton's method: ``x <- x - t * H^-1 g``, with ``t`` from a line search.

    A singular or indefinite Hessian has a multiple of its diagonal added until it is positive
    definite (Nocedal and Wright, *Numerical Optimization*, chapters 3 and 7).

    Args:
        hessian: ``"dense"`` factorises it, and ``"cg"`` runs conjugate gradients on products with
            it. ``"auto"`` chooses by the size of the problem.
    """

    hessian: Literal["auto", "dense", "cg"] = static(default="auto")

    # The last Newton step is taken too, and it squares the error that the tolerance allows.
    default_tol: ClassVar[float] = 1e-6
    default_max_iter: ClassVar[int] = 200

    def __post_init__(self) -> None:
        if self.hessian not in ("auto", "dense", "cg"):
            raise ValueError(f'hessian must be "auto", "dense" or "cg", not {self.hessian!r}')

    @property
    def always_dense(self) -> bool:
        return self.hessian == "dense"

    def init(self, objective: Objective, start: Move) -> Move:
        return start._replace(newton=NewtonStep.unknown(start.point.x))

    def step(self, objective: Objective, last: Move) -> Move:
        assert last.newton is not None
        point, size, moved = follow_newton(objective, last, FLAT)
        dense = None if self.hessian == "auto" else self.hessian == "dense"
        newton = newton_step(
            objective, point, curvature_at(objective, point, dense, next_damping(last.newton, size))
        )
        return Move(point, size, moved, newton=newton)


class ProximalNewton(Newton):
    """Newton's method whose quadratic model keeps the nonsmooth penalty, giving exact zeros.

    See Lee, Sun and Saunders (2014), *Proximal Newton-type methods for minimizing composite
    functions*. It has the options of :class:`Newton`.
    """

    proximal: ClassVar[bool] = True


def next_damping(last: NewtonStep, size: Array) -> Array:
    """For a singular Hessian, from how the last damped step fared, as Levenberg and Marquardt do.

    If the usual damping leaves some slope unanswered, one step has almost none, to follow a
    direction that is real but very weak.
    """
    xp, damping = namespace(last.direction), last.damping
    least, bold = (loosened(each, last.direction) for each in (DAMPING, BOLD_DAMPING))
    crawling = ~last.certain | (last.optimality == last.distance)  # a long way, for little gain
    usual = xp.where(crawling & (damping == least), bold, least)
    success = xp.where(size < 0.5, size + tiny(last.direction), 10 * size)
    poor = (damping >= least) & ((size < 0.5) | (damping > least))
    return xp.where(poor, xp.clip(damping / success, least, 1.0), usual)


def follow_newton(objective: Objective, last: Move, flat: float) -> Found:
    """Search along the Newton step that ``last`` holds."""
    assert last.newton is not None
    x, direction = last.point.x, last.newton.direction
    return line_search(
        objective,
        last.point,
        lambda t: objective.feasible(x + t * direction),
        np.float64(1),
        sufficient=SUFFICIENT,
        flat=flat,
    )
