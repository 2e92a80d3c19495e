"""Newton's step: the minimiser of the objective's quadratic model at a point.

    smooth:     direction = -hessian^-1 @ gradient
    proximal:   direction = argmin over d of  gradient @ d + d @ hessian @ d / 2 + penalty(x + d)

The Hessian is that of ``jax.hessian``: see ``autodiff/row_loss.py`` and ``objectives/function.py``.
"""

import numpy as np

from jaxlin.core.control import loosened, select, where
from jaxlin.objectives.base import Objective, Point
from jaxlin.steps.certificate import NewtonStep, certify
from jaxlin.steps.cholesky import DAMPING, Solved
from jaxlin.steps.curvature import Curvature, Dense
from jaxlin.steps.proximal_model import minimise_model


def newton_step(objective: Objective, point: Point, hessian: Curvature) -> NewtonStep:
    """The step from ``point``, with what it shows of the distance to the minimum."""
    if objective.nonsmooth is None:
        solved = hessian.solve(-point.gradient)
    else:
        solved = _proximal(objective, point, hessian)
    return certify(objective, point, hessian, solved)


def _proximal(objective: Objective, point: Point, hessian: Curvature) -> Solved:
    """Any damping beyond the least is made part of the model, as in Levenberg and Marquardt's.

    Without it, a singular model is least far away, where it is slow to find and of no use.
    """
    assert objective.nonsmooth is not None
    if not isinstance(hessian, Dense):
        return minimise_model(hessian, point, objective.nonsmooth)
    least = loosened(DAMPING, point.x)
    damping = where(hessian.damping > least, hessian.damping, 0.0)
    if hessian.xp is not np or damping > 0:
        matrix = hessian.matrix + hessian.xp.diag(damping * hessian.scale)
        hessian = Dense(objective, point, matrix, hessian.xp.minimum(hessian.damping, least))
    solved = minimise_model(hessian, point, objective.nonsmooth)
    damped = solved._replace(complete=np.False_, damping=damping, pivot=0 * damping)
    return select(damping > 0, damped, solved)
