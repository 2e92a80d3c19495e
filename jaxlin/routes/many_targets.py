"""Many targets in the time of one, where the loss gives them all the same Hessian."""

import numpy as np

from jaxlin.coordinates.design import Design
from jaxlin.core.control import Array
from jaxlin.objectives.base import Point
from jaxlin.problems.target import Target
from jaxlin.routes.one_target import ILL_CONDITIONED, Fitted
from jaxlin.solvers.solve import PREDICTABLE, Options, converged_solution
from jaxlin.steps.newton_step import newton_step
from jaxlin.steps.secant import Secant, UpdatedHessian

# If one Newton step leaves less than this share of the gradient, the Hessian was the target's own.
EXACT = 1e-9


def fit_together(
    design: Design, target: Target, offset: Array | None, options: Options
) -> dict[int, Fitted]:
    """Take one Newton step for all targets with the first one's Hessian, in shared passes.

    Returns the targets that this solves, which for a quadratic loss is all of them.
    """
    count = target.y.shape[1]
    if (
        design.parts.nonsmooth
        or not design.plan.factorised
        or options.history
        or not options.max_iter
    ):
        return {}
    first = design.objective(target.loss, target.y[:, 0], None if offset is None else offset[:, 0])
    every = design.objective(target.loss.for_each(count), target.y, offset)
    zeros = np.zeros((count, first.layout.width))

    def evaluate_each(x: Array) -> tuple[Array, Array]:
        values, gradients = every.loss_and_table(x.ravel())
        if first.smooth is None:
            return values, gradients
        penalties, slopes = zip(*map(first.smooth.value_and_gradient, x), strict=True)
        return values + penalties, gradients + slopes

    hessian = UpdatedHessian(first.hessian(zeros[0]))
    values, start = evaluate_each(zeros)
    curvature = Secant(first, Point(zeros[0], values[0], start[0]), hessian)
    steps = [curvature.solve(-gradient) for gradient in start]
    if not steps[0].pivot > ILL_CONDITIONED:
        return {}

    solved, x = {}, np.array([step.step for step in steps])
    for k, point in enumerate(map(Point, x, *evaluate_each(x), strict=True)):
        if abs(point.gradient).max() <= EXACT * abs(start[k]).max():
            newton = newton_step(first, point, Secant(first, point, hessian))
            known = newton.optimality == 0 or newton.decrement < PREDICTABLE * abs(point.value)
            if newton.optimality <= options.tol and known:  # ``first`` cannot evaluate this target
                solution = converged_solution(first, point, newton, n_iter=1)
                solved[k] = Fitted(*design.outward(solution.x), solution, design)
    return solved
