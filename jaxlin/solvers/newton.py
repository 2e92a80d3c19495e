"""Newton's method, and its proximal form."""

from typing import ClassVar, Literal

import numpy as np

from jaxlin.core.record import static
from jaxlin.objectives.base import Objective
from jaxlin.solvers.base import Move, Solver
from jaxlin.solvers.curvature import curvature_at
from jaxlin.solvers.line_search import Found, line_search
from jaxlin.solvers.newton_step import NewtonStep, newton_step

# On an exponential slope a full Newton step gains only a factor of e, and leaves 1/e of the slope.
# Asking for less makes the line search stride down it.
FLAT = 0.2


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
        point, size, moved = follow_newton(objective, last, FLAT)
        dense = None if self.hessian == "auto" else self.hessian == "dense"
        newton = newton_step(objective, point, curvature_at(objective, point, dense))
        return Move(point, size, moved, newton=newton)


class ProximalNewton(Newton):
    """Newton's method whose quadratic model keeps the nonsmooth penalty, giving exact zeros.

    See Lee, Sun and Saunders (2014), *Proximal Newton-type methods for minimizing composite
    functions*. It has the options of :class:`Newton`.
    """

    proximal: ClassVar[bool] = True


def follow_newton(objective: Objective, last: Move, flat: float) -> Found:
    """Search along the Newton step that ``last`` holds."""
    assert last.newton is not None
    x, direction = last.point.x, last.newton.direction
    return line_search(objective, last.point, lambda t: x + t * direction, np.float64(1), flat=flat)
