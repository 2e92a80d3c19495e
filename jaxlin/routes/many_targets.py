"""Many targets in the time of one, where the loss gives them all the same Hessian.

For a quadratic loss the first Newton step is the answer, and the second only certifies it.
"""

from typing import Any

import numpy as np

from jaxlin.coordinates.design import Design
from jaxlin.core.types import Array
from jaxlin.objectives.base import Point
from jaxlin.problems.target import Target
from jaxlin.routes.one_target import ILL_CONDITIONED, Fitted
from jaxlin.solvers.batched import Fits, Proposals, batched_newton
from jaxlin.solvers.solutions import Solutions
from jaxlin.solvers.solve import PREDICTABLE, Options
from jaxlin.steps.certificate import NewtonStep
from jaxlin.steps.newton_step import newton_step
from jaxlin.steps.secant import Secant, UpdatedHessian

# If one step leaves less than this share of the gradient, the Hessian was the target's own.
EXACT = 1e-9


class _Targets(Fits):
    """Targets that all steer by the first one's Hessian at zero, which is factorised once."""

    max_steps, negligible = 2, 0.0

    def __init__(self, design: Design, target: Target, offset: Array | None) -> None:
        y, loss = target.y, target.loss
        self._first = design.objective(loss, y[:, 0], None if offset is None else offset[:, 0])
        self._all = design.objective(loss.for_each(y.shape[1]), y, offset)
        self.zeros = np.zeros((y.shape[1], self._first.layout.width))
        self._hessian = UpdatedHessian(self._first.hessian(self.zeros[0]))
        self._points = self._start = self._evaluated(self.zeros)
        self.newton: dict[int, NewtonStep] = {}

    def _evaluated(self, x: Array) -> list[Point]:
        values, gradients = self._all.loss_and_table(x.ravel())
        if self._first.smooth is not None:
            penalties, slopes = zip(*map(self._first.smooth.value_and_gradient, x), strict=True)
            values, gradients = values + penalties, gradients + slopes
        return list(map(Point, x, values, gradients, strict=True))

    def propose(self, todo: Array, x: Array) -> Proposals:
        return Proposals(*map(np.array, zip(*map(self._proposal, todo), strict=True)))

    def _proposal(self, k: int) -> tuple[Any, ...]:
        """One target's entries of :class:`Proposals`."""
        point = self._points[k]
        self.newton[k] = newton = newton_step(
            self._first, point, Secant(self._first, point, self._hessian)
        )
        exact = abs(point.gradient).max() <= EXACT * abs(self._start[k].gradient).max()
        # Near an objective of zero the predicted gain would cancel, and only rounding may be left.
        predictable = newton.decrement < PREDICTABLE * abs(point.value)
        is_settled = predictable or newton.optimality == 0
        certain = exact and newton.pivot > ILL_CONDITIONED and is_settled
        value = point.value - newton.decrement / 2 if predictable else point.value
        z, length = point.x + newton.direction, abs(newton.direction).max()
        return z, length, newton.decrement, value, newton.optimality, certain

    def is_hopeful(self, todo: Array, steps: Proposals, shrinkage: Array) -> Array:
        return np.full(len(todo), self.newton[todo[0]].pivot > ILL_CONDITIONED)

    def advance(self, todo: Array, x: Array, steps: Proposals, *, fast: bool) -> Array:
        ahead = self.zeros.copy()
        ahead[todo] = steps.z
        self._points = self._evaluated(ahead)
        return np.ones(len(todo), bool)


def fit_together(
    design: Design, target: Target, offset: Array | None, options: Options
) -> dict[int, Fitted]:
    """The targets that one shared Hessian solves, which for a quadratic loss is all of them."""
    if design.parts.nonsmooth or not design.plan.factorised or options.wants_iterations:
        return {}
    targets = _Targets(design, target, offset)
    found = Solutions.unsolved(targets.zeros.copy())
    batched_newton(targets, found, np.arange(len(found.x)), options.tol, targets.max_steps)
    solved = {}
    for k in np.flatnonzero(found.converged).tolist():
        solution = found.one(k)._replace(n_iter=1, newton=targets.newton[k])
        solved[k] = Fitted(*design.outward(solution.x), solution, design)
    return solved
