"""A primal-dual interior-point method, for a loss with kinks."""

from typing import ClassVar, NamedTuple

import numpy as np

from jaxlin.core.control import TINY, Array
from jaxlin.core.status import Status
from jaxlin.objectives.piecewise import Piecewise, Smooth
from jaxlin.objectives.restricted import DENSE_PARAMETERS, Restricted
from jaxlin.solvers.base import Solver
from jaxlin.solvers.cholesky import Factor, factorise
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.newton_step import GAP_WEIGHT, NewtonStep
from jaxlin.solvers.progress import Progress
from jaxlin.solvers.solve import History, Options, Solution

BOUNDARY = 0.9995  # the most of the way to the boundary that a step may go
POLISH = 1e-4  # the last steps converge fast, so it aims this far inside the tolerance
PATIENCE = 25  # iterations without a better point, once it is near
ENDGAME = (
    1e-5  # from this relative gap on, the matrix is so ill conditioned that steps need refining
)
LEAST_DAMPING = 1e-15  # stops long steps along a flat minimum, whose rounding upsets the balance
RUNAWAY = 1e20  # an objective that falls by this many times its first value has no lower bound
NEGLIGIBLE = 1e-6  # of the targets' size: an objective of zero is judged against this


class InteriorPoint(Solver):
    """Mehrotra's predictor-corrector method. It is the default for a loss with kinks.

    Each kink has a multiplier, which picks a slope between those on its two sides. It stops when
    the slopes balance and the duality gap has closed (Nocedal and Wright, *Numerical
    Optimization*, sections 14.2 and 16.6; Portnoy and Koenker, 1997).
    """

    proximal: ClassVar[bool] = True
    finds_kinks: ClassVar[bool] = True
    default_tol: ClassVar[float] = 1e-5
    default_max_iter: ClassVar[int] = Newton.default_max_iter


class _Point(NamedTuple):
    """A point or a step. Each kink's line is ``above - below`` from it, and the multiplier
    ``share``, with ``rest = 1 - share``, is how much of its jump is added to the slope."""

    lines: Array
    above: Array
    below: Array
    share: Array
    rest: Array

    def moved(self, step: "_Point", primal: float, dual: float) -> "_Point":
        sizes = primal, primal, primal, dual, dual
        return _Point(*(a + t * b for a, t, b in zip(self, sizes, step, strict=True)))

    def room(self, step: "_Point") -> tuple[float, float]:
        """The longest primal and dual steps, up to 2, that stay positive."""
        rates = [-(b / a).min() for a, b in zip(self[1:], step[1:], strict=True)]
        return 1 / max(*rates[:2], 0.5), 1 / max(*rates[2:], 0.5)

    @property
    def slackness(self) -> Array:
        return self.rest * self.above + self.share * self.below


def interior_point(objective: Restricted, x: Array, options: Options) -> Solution:
    if not objective.dense:
        raise ValueError(
            f"a loss with kinks is limited to {DENSE_PARAMETERS:,} coefficients in use, but "
            f"this fit needs {len(x):,}; add jl.l1, or use a smooth loss such as jl.huber"
        )
    model = Piecewise(objective, objective.feasible(x))
    point, smooth, metric, typical = _start(model, objective.feasible(x))
    jump, rows = model.jump, model.of_rows
    floor = NEGLIGIBLE * jump[rows] @ (abs(model.place[rows]) + typical)
    best, lowest, least, least_iter, log, size = (point, smooth), np.inf, np.inf, 0, [], 0.0
    curvatures, origin, deepest = (
        model.curvatures(point.lines),
        point.lines,
        -RUNAWAY * (abs(smooth.value) + floor),
    )

    with Progress("InteriorPoint", options.progress) as progress:
        for n_iter in range(options.max_iter + 1):
            slopes = smooth.slopes + model.on_lines(jump * point.share)
            imbalance, stake = model.pull(slopes), abs(smooth.value) + floor
            # What the imbalance could gain over a move that changes the objective by its own size.
            gain = np.sqrt(abs(imbalance @ metric.solve(imbalance).step) * stake)
            gain = max(gain, abs(imbalance @ (point.lines - origin)[model.rows :]))
            gap = jump @ point.slackness
            optimality = GAP_WEIGHT * (gap + gain) / stake
            if smooth.value == 0:  # as for separable classes, where the iterates would run on
                sides = model.on_lines(jump * (point.above > point.below))
                optimality *= model.pull(smooth.slopes + sides).any()
            log.append((smooth.value, optimality, size))
            progress.update(n_iter, optimality, options.tol)
            if optimality < lowest:
                best, lowest = (point, smooth), optimality
            if gap + gain < 0.7 * least:
                least, least_iter = gap + gain, n_iter
            if smooth.value < deepest:
                direction = NewtonStep.unknown(x)._replace(direction=point.lines[model.rows :])
                return Solution(
                    direction.direction,
                    smooth.value,
                    Status.NO_MINIMUM,
                    n_iter,
                    optimality,
                    None,
                    direction,
                    slopes[: model.rows],
                )
            patience = 2 if lowest <= options.tol else PATIENCE if lowest < 1 else np.inf
            if not optimality > POLISH * options.tol or n_iter >= least_iter + patience:
                break
            if n_iter < options.max_iter:
                before = smooth.slopes[: model.rows]
                # A gap that runs ahead of the balance leaves no room to restore it.
                aim = max(min(0.1 * gain, gap), 0.1 * POLISH * options.tol / GAP_WEIGHT * stake)
                refine = gap < ENDGAME * stake
                point, smooth, size = _iterate(model, point, smooth, curvatures, aim, refine)
                if not np.array_equal(before, smooth.slopes[: model.rows]):
                    curvatures = model.curvatures(point.lines)

    point, smooth = best
    x, value = _on_kinks(model, point, typical)
    optimality = max(lowest, GAP_WEIGHT * (value - smooth.value) / (abs(value) + 100 * floor))
    status = Status.STALLED if n_iter < options.max_iter else Status.MAX_ITER
    status = Status.CONVERGED if optimality <= options.tol else status
    status = status if np.isfinite(value + optimality) else Status.NON_FINITE
    history = History(*np.array(log).T) if options.history else None
    newton = NewtonStep.unknown(x)._replace(pivot=metric.pivot)
    slopes = (smooth.slopes + model.on_lines(jump * point.share))[: model.rows]
    return Solution(x, float(value), status, n_iter, float(optimality), history, newton, slopes)


def _factor(model: Piecewise, weights: Array, curvatures: Array, x: Array) -> Factor:
    along = model.on_lines(weights)
    along[: model.rows] += curvatures
    hessian = model.hessian(along, x)
    np.einsum("ii->i", hessian)[:] *= 1 + LEAST_DAMPING
    return factorise(hessian, abs(hessian.diagonal()), None, LEAST_DAMPING / 10)


def _start(model: Piecewise, x: Array) -> tuple[_Point, Smooth, Factor, float]:
    """Least squares to the kinks, with each multiplier as near as it can be to a zero slope."""
    jump, rows, lines = model.jump, model.of_rows, model.lines(x)

    def spread(apart: Array) -> float:
        return jump[rows] @ abs(apart[rows]) / jump[rows].sum()

    apart = model.at_kinks(lines) - model.place
    scatter = spread(model.place - np.median(model.place[rows]))
    far, own = max(spread(apart), scatter) or 1.0, slice(rows.stop, None)
    weights = jump / np.maximum(far, abs(apart))
    weights[own] *= ~model.is_wall[own]
    curvatures = model.curvatures(lines)
    step = _factor(model, weights, curvatures, x).solve(
        -model.pull(model.on_lines(weights * apart))
    )
    nearer = model.lines(model.objective.feasible(x + step.step))
    if model.smooth(nearer).value < model.smooth(lines).value:
        lines = nearer
    typical = max(spread(model.at_kinks(lines) - model.place), 1e-3 * far)
    lines = model.lines(model.inside(lines[model.rows :], typical))
    smooth, apart = model.smooth(lines), model.at_kinks(lines) - model.place

    share = model.at_kinks(-smooth.slopes / (model.on_lines(jump) + TINY))
    share = np.where(abs(share - 0.5) < 0.4999, share.clip(0.02, 0.98), 0.5)
    point = _Point(lines, apart.clip(0) + typical, typical - apart.clip(max=0), share, 1 - share)
    # The penalty's kinks start on the central path.
    centre, apart = typical * model.emphasis[own] / 2, apart[own]
    near = centre + 2 * centre**2 / (np.hypot(apart, 2 * centre) + abs(apart))
    point.above[own], point.below[own] = near + apart.clip(0), near - apart.clip(max=0)
    point.share[own], point.rest[own] = centre / point.below[own], centre / point.above[own]
    weights = jump.clip(max=jump[rows].sum()) / typical
    return point, smooth, _factor(model, weights, curvatures, lines[model.rows :]), typical


def _iterate(
    model: Piecewise, point: _Point, smooth: Smooth, curvatures: Array, aim: float, refine: bool
) -> tuple[_Point, Smooth, float]:
    lines, above, below, share, rest = point
    rise, fall, jump = above / rest, below / share, model.jump
    stiffness = 1 / (rise + fall)
    factor = _factor(model, jump * stiffness, curvatures, lines[model.rows :])

    x = lines[model.rows :]
    penalty = model.objective.with_penalty(np.zeros((len(x),) * 2), x)

    def newton(up: Array, down: Array, refine: bool = False) -> _Point:
        """Linearised, with ``above`` and ``below`` moving by these if the shares do not."""
        push = stiffness * (down - up)
        gradient = model.pull(smooth.slopes + model.on_lines(jump * (share + push)))
        moves = model.lines(factor.solve(-gradient).step)
        shares = stiffness * model.at_kinks(moves) + push
        for _ in range(2 * refine):
            slopes = smooth.slopes + model.on_lines(jump * (share + shares))
            slopes[: model.rows] += curvatures * moves[: model.rows]
            left = model.pull(slopes) + penalty @ moves[model.rows :]
            more = model.lines(factor.solve(-left).step)
            moves, shares = moves + more, shares + stiffness * model.at_kinks(more)
        return _Point(moves, up + rise * shares, down - fall * shares, shares, -shares)

    curved = curvatures.any() or model.objective.has_smooth_penalty

    def room(step: _Point, boundary: float) -> tuple[float, float]:
        primal, dual = (min(1.0, boundary * size) for size in point.room(step))
        return (min(primal, dual),) * 2 if curved else (primal, dual)

    affine = newton(-above, -below)
    primal, dual = room(affine, 1.0)
    now, then = jump @ point.slackness, jump @ point.moved(affine, primal, dual).slackness
    centre = max(now * min(then / now, 1) ** 3, aim) / (2 * jump @ model.emphasis) * model.emphasis
    # The correction is for a whole step. After a short prediction it would make the method cycle.
    reach = min(primal, dual)
    shares = affine.share * min(1.0, 2 * reach)
    up, down = (centre + shares * affine.above) / rest, (centre - shares * affine.below) / share
    step = newton(up - above, down - below, refine)

    # Shorten the step while the smooth part bends much more than the model allowed for.
    (primal, dual), moves = room(step, BOUNDARY - 0.1 * (1 - reach) ** 2), step.lines[: model.rows]
    allowed = ((step.lines[model.rows :] / factor.unit) @ np.tril(factor.lower)) ** 2
    for _ in range(40):
        new = point.moved(step, primal, dual)
        found = model.smooth(new.lines)
        bend = (found.slopes - smooth.slopes)[: model.rows] @ moves
        noise = 1e-12 * abs(smooth.value)
        if np.isfinite(found.value) and bend <= 2 * allowed.sum() + noise:
            break
        primal, dual = primal / 2, dual / 2
    return new, found, primal


def _on_kinks(model: Piecewise, point: _Point, typical: float) -> tuple[Array, float]:
    """The parameters, with those that are converging to a kink put on it, and the objective."""
    objective, own = model.objective, slice(len(model.corners.row), None)
    x, line = point.lines[model.rows :].copy(), model.line[own] - model.rows
    distance = np.maximum(point.above, point.below)[own] / typical
    on = (distance < np.minimum(point.share, point.rest)[own]) & (distance < 1e-4)
    snapped = x.copy()
    snapped[line[on]] = model.place[own][on]
    ends = [objective.evaluate(objective.feasible(each)) for each in (snapped, x)[: 1 + on.any()]]
    values = [objective.total(end) for end in ends]
    kept = -int(values[0] > values[-1] + 1e-10 * abs(values[-1]))
    return ends[kept].x, values[kept]
