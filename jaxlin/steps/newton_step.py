"""Newton's step: the minimiser of the objective's quadratic model at a point.

    smooth:     direction = -hessian^-1 @ gradient
    proximal:   direction = argmin over d of  gradient @ d + d @ hessian @ d / 2 + penalty(x + d)

The Hessian is that of ``jax.hessian``: see ``autodiff/row_loss.py`` and ``objectives/function.py``.
"""

from jaxlin.objectives.base import Objective, Point
from jaxlin.steps.certificate import NewtonStep, certify
from jaxlin.steps.curvature import Curvature
from jaxlin.steps.proximal_model import minimise_model


def newton_step(objective: Objective, point: Point, hessian: Curvature) -> NewtonStep:
    """The step from ``point``, with what it shows of the distance to the minimum."""
    if objective.nonsmooth is None:
        solved = hessian.solve(-point.gradient)
    else:
        solved = minimise_model(hessian, point, objective.nonsmooth)
    return certify(objective, point, hessian, solved)
