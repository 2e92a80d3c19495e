"""The subproblem of proximal Newton, which is a quadratic model plus a nonsmooth penalty:

    minimise over d:   gradient @ d + d @ hessian @ d / 2 + penalty(x + d)

Two methods take turns. Accelerated proximal gradient finds which coefficients are at a kink, but is
slow to finish if the Hessian is ill conditioned. A Newton step among the others finishes at once
when the kinks are right, as they are from the start in the last outer iterations.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.control import cond, loosened, namespace, select, where, while_loop
from jaxlin.core.devices import unbatched
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.matrices.triangular import solution
from jaxlin.objectives.base import Point
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.nonsmooth import Nonsmooth
from jaxlin.objectives.users_prox import UsersProx
from jaxlin.steps.cholesky import SINGULAR, Solved
from jaxlin.steps.curvature import NOISE_MARGIN, Curvature, Dense
from jaxlin.steps.fista import Descent, Iterate, fista_step

MAX_ROUNDS = 50
GRADIENT_STEPS = 30  # gradient steps in the first round; each later round takes this many more
MOST_GRADIENT_STEPS = 300
# If the Hessian is singular or ill conditioned, gradient steps only bring back what a Newton step
# has put on a kink. So after these rounds, Newton steps prune until one goes all the way.
EAGER_ROUNDS = 2
ENOUGH = 1e-3  # far from the minimum, a round that adds less than this share of the gain is last
SLACK = 1e-10  # by how much, relatively, the slope on a zero coefficient may exceed its strength
NEGLIGIBLE = 1e-3  # a Newton correction this small, beside the whole step, ends the iteration
ROUNDING = 1e-12  # a relative move that is not worth resolving
SEMISMOOTH_STEPS = 12


class _Model(NamedTuple):
    """The quadratic model at a point, plus the nonsmooth penalty."""

    curvature: Curvature
    point: Point
    penalty: Nonsmooth

    def at(self, z: Array) -> Iterate:
        return Iterate(z, self.point.gradient + self.curvature.times(z - self.point.x))

    def change(self, old: Iterate, new: Iterate) -> Scalar:
        return (old.slope + new.slope) @ (new.z - old.z) / 2 + self.penalty.change(old.z, new.z)

    def is_negligible(self, correction: Array, z: Array, rounding: float) -> Flag:
        return is_negligible(correction, self.point.x, z, rounding)


def is_negligible(correction: Array, x: Array, z: Array, rounding: float) -> Flag:
    """Whether a correction is small beside the whole step from ``x`` to ``z``, for each row."""
    whole = NEGLIGIBLE * abs(z - x).max(axis=-1)
    return abs(correction).max(axis=-1) <= whole + rounding * abs(z).max(axis=-1)


class _FaceStep(NamedTuple):
    """The outcome of a Newton step on the model."""

    iterate: Iterate
    solved: Solved
    on_course: Flag
    """Whether the kinks are right, so that Newton steps alone will finish."""
    blocked: Flag = np.False_
    """Whether it met a kink on its way."""


class _Round(NamedTuple):
    """The state after a Newton step and, if that did not settle it, some gradient steps."""

    iterate: Iterate
    solved: Solved
    rounds: Scalar
    done: Flag


def minimise_model(curvature: Curvature, point: Point, penalty: Nonsmooth) -> Solved:
    """The step ``d`` that minimises ``gradient @ d + d @ H @ d / 2 + penalty(x + d)``."""
    model, start = _Model(curvature, point, penalty), Iterate(point.x, point.gradient)
    metric = penalty.metric(curvature.scale)
    newton_on_face = _face_step if isinstance(penalty, Kinks) else _semismooth_steps

    def next_round(last: _Round) -> _Round:
        old = last.iterate
        faced, solved, on_course, blocked = newton_on_face(model, old)
        is_singular = solved.pivot < loosened(SINGULAR, point.x)
        pruning = blocked & (is_singular | (last.rounds >= EAGER_ROUNDS))
        steps = curvature.xp.minimum(GRADIENT_STEPS * (last.rounds + 1), MOST_GRADIENT_STEPS)
        new = cond(
            on_course | pruning, lambda: faced, lambda: _gradient_steps(model, metric, faced, steps)
        )
        # On an indefinite model, a lower value need not lie downhill from the start.
        downhill = point.gradient @ (new.z - point.x) + penalty.change(point.x, new.z) < 0
        new = select(downhill | solved.complete, new, old)
        enough = _is_good_enough(model, start, old, new, pruning)
        # A round that only prunes is cheap, and a large support may need many.
        rounds = last.rounds + select(pruning, 10 / (len(point.x) + 10), 1.0)
        return _Round(new, solved, rounds, solved.complete | solved.indefinite | enough | ~downhill)

    first = _Round(
        start, Solved(point.x, np.float64(1), np.False_, np.False_), np.float64(0), np.False_
    )
    end, solved, _, _ = while_loop(
        lambda last: ~last.done & (last.rounds < MAX_ROUNDS), next_round, first
    )
    stuck = ~solved.complete & (end.z == point.x).all()
    gradient_step = penalty.prox(point.x - point.gradient / metric, 1 / metric)
    return solved._replace(step=select(stuck, gradient_step, end.z) - point.x)


def _gradient_steps(model: _Model, metric: Array, start: Iterate, steps: Scalar) -> Iterate:
    """At most so many steps of FISTA."""

    def is_unfinished(state: tuple[Descent, Scalar]) -> Flag:
        descent, left = state
        return (left > 0) & (descent.residual > 0)

    def step(state: tuple[Descent, Scalar]) -> tuple[Descent, Scalar]:
        descent, left = state
        return fista_step(model.curvature.times, metric, model.penalty, descent), left - 1

    return while_loop(is_unfinished, step, (Descent.at(start), steps))[0].current


def _is_good_enough(
    model: _Model, start: Iterate, old: Iterate, new: Iterate, pruning: Flag
) -> Flag:
    """Whether an inexact step will do, as it does far from the objective's minimum."""
    gain, value = -model.change(start, new), model.curvature.value
    is_far = gain > loosened(1e-9, new.z) * value
    has_slowed = (-model.change(old, new) < ENOUGH * gain) & ~pruning
    promises_too_much = gain > 10 * value
    return (is_far & has_slowed) | promises_too_much


def _face_step(model: _Model, old: Iterate) -> _FaceStep:
    """Newton's step with all that is at a kink held there."""
    curvature, penalty, xp = model.curvature, model.penalty, model.curvature.xp
    assert isinstance(penalty, Kinks)
    face = penalty.face(old.z)
    solved = curvature.solve(-penalty.residual(*old) * face.free, face.free, face.group_hessian)
    reach = face.reach(solved.step) * (1 + loosened(1e-12, old.z))

    # Try to pass many kinks at once. Going only as far as the first one gains, unless groups curve.
    def shorten(state: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
        size = xp.minimum(1.0, xp.maximum(state[1] / 4, xp.where(state[1] > reach, reach, 0.0)))
        return model.at(face.slide(size * solved.step)), size

    exact: Flag = np.True_
    shortest = reach
    if face.group_hessian is not None:
        exact = model.is_negligible(solved.step, old.z + solved.step, loosened(ROUNDING, old.z))
        shortest = xp.where(exact, reach, 1e-3 * xp.minimum(reach, 1.0))
    new, size = while_loop(
        lambda s: (s[1] > 1) | ((s[1] > shortest) & ~(model.change(old, s[0]) < 0)),
        shorten,
        (old, np.float64(4)),
    )
    slack = loosened(SLACK, old.z) * penalty.total_strength
    slack += xp.sqrt(curvature.noise * curvature.scale)
    settled = face.free | (abs(penalty.residual(*new)) <= slack)
    # A coefficient on the verge of leaving zero may cross it by rounding alone.
    noise = solved.step**2 @ curvature.scale <= NOISE_MARGIN * curvature.noise
    on_course = solved.complete & (noise | ((reach >= 1) & (size == 1))) & settled.all()
    blocked = (reach < 1) & (face.group_hessian is None)
    return _FaceStep(new, solved._replace(complete=on_course & exact), on_course, blocked)


def _semismooth_steps(model: _Model, old: Iterate) -> _FaceStep:
    """Newton's method on ``z = prox(z - step * slope)``, with the prox's Jacobian from autodiff.

    It need not descend, so the lowest point that it passes is kept.
    """
    curvature, penalty, xp = model.curvature, model.penalty, model.curvature.xp
    assert isinstance(penalty, UsersProx)
    step = 1 / penalty.metric(curvature.scale)
    stiffness = step * curvature.scale
    # Where columns differ in units, rounding can hide the whole of a step along some of them.
    rounding = 100 * curvature.epsilon * xp.maximum(stiffness.max(), 1 / stiffness.min())

    def outcome(iterate: Iterate, complete: Flag) -> _FaceStep:
        complete &= rounding < loosened(1e-6, step)
        return _FaceStep(iterate, Solved(old.z, np.float64(np.inf), np.False_, complete), complete)

    if not isinstance(curvature, Dense):
        moved = penalty.prox(old.z - step * old.slope, step) - old.z
        return outcome(old, model.is_negligible(1e4 * moved, old.z, 1e4 * rounding))
    identity = np.eye(len(step))
    forward = (
        identity - step[:, None] * curvature.matrix - loosened(1e-13, step) * xp.diag(stiffness)
    )
    safe = step / abs(identity - forward).sum(axis=1).max()  # a step that is sure to descend

    def iterate(state: tuple[Iterate, Iterate, Array, Array]) -> tuple:
        current, best, count, _ = state
        v = current.z - step * current.slope
        jacobian = identity - penalty.prox_jacobian(v, step) @ forward
        correction = _solution(jacobian, penalty.prox(v, step) - current.z)
        current = model.at(current.z + correction)
        landed = model.at(penalty.prox(current.z - safe * current.slope, safe))
        done = model.is_negligible(correction, current.z, rounding)
        objective_scale = abs(landed.slope) @ abs(landed.z) + curvature.value
        lower = model.change(best, landed) <= where(done, rounding * objective_scale, 0.0)
        return (
            current,
            select(lower, landed, best),
            select(done, count + SEMISMOOTH_STEPS, count + 1),
            done & lower,
        )

    _, best, _, complete = while_loop(
        lambda state: state[2] < SEMISMOOTH_STEPS, iterate, (old, old, np.int64(0), np.False_)
    )
    return outcome(best, complete)


def _solution(matrix: Array, rhs: Array) -> Array:
    """NaN or infinity if the matrix is singular."""
    if namespace(matrix) is not np:
        return unbatched(namespace(matrix).linalg.solve)(matrix, rhs)
    return solution(matrix, rhs)
