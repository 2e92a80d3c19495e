"""A primal-dual interior-point method, for a loss with kinks."""

import copy
from typing import ClassVar

import numpy as np

from jaxlin.core.control import TINY
from jaxlin.core.progress import Progress
from jaxlin.core.types import Array
from jaxlin.objectives.base import irregular
from jaxlin.objectives.linear import LinearObjective
from jaxlin.objectives.piecewise import Piecewise, Smooth
from jaxlin.solvers.base import Solver
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.solve import History, Options, Solution
from jaxlin.status.verdict import Evidence, status_of
from jaxlin.steps.certificate import GAP_WEIGHT, NewtonStep, kinked_optimality
from jaxlin.steps.mehrotra import PrimalDual, mehrotra_step, normal_factor

MAX_FACTORISED = 4096  # parameters; it has no form that does without a factorisation
POLISH = 1e-4  # the last steps converge fast, so it aims this far inside the tolerance
PATIENCE = 25  # iterations without a better point, once it is near
ENDGAME = 1e-5  # from this relative gap on, steps are so ill conditioned that they need refining
RUNAWAY = 1e20  # an objective that falls by this many times its first value has no lower bound
NEGLIGIBLE = 1e-6  # of the targets' size: an objective of zero is judged against this
OFF_CUSPS = 0.01  # of the typical distance from a kink
WILD = 100  # a row this many times further from its kink than most is an outlier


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


class _Run:
    """The current point, and how far it may be from the minimum."""

    def __init__(self, model: Piecewise, x: Array) -> None:
        self.model, rows = model, model.of_rows
        self.point, self.smooth, self.typical = _start(model, x)
        self.curvatures = model.curvatures(self.point.lines)
        self._origin, self._jumps = self.point.lines[model.rows :], model.jump[rows].sum()
        weights = model.jump.clip(max=self._jumps) / self.typical
        self.metric = normal_factor(model, weights, self.curvatures, self._origin)
        self.floor = NEGLIGIBLE * self._jumps * (_spread(model, model.place) + self.typical)
        self._measure()

    def advance(self, least_gap: float) -> float:
        # A gap that runs ahead of the balance leaves no room to restore it.
        aim = max(min(0.1 * self.gain, self.gap), least_gap)
        refine = self.gap < ENDGAME * self.objective_scale
        before, model = self.smooth, self.model
        self.point, self.smooth, size = mehrotra_step(
            model, self.point, before, self.curvatures, aim, refine
        )
        if not np.array_equal(before.slopes[: model.rows], self.smooth.slopes[: model.rows]):
            self.curvatures = model.curvatures(self.point.lines)
        self._measure()
        return size

    def _measure(self) -> None:
        model, point, (value, slopes) = self.model, self.point, self.smooth
        self.slopes = slopes + model.on_lines(model.jump * point.share)
        self.gap, self.objective_scale = model.jump @ point.slackness, abs(value) + self.floor
        # An outlier inflates the objective, yet says nothing of the precision that is needed.
        self.usual_scale = min(self.objective_scale, WILD * self._jumps * self.typical)
        # What the imbalance could gain over a move as long as the objective's scale
        # implies, or as the way here.
        imbalance = model.rmatvec(self.slopes)
        self.gain = max(
            np.sqrt(abs(imbalance @ self.metric.solve(imbalance).step) * self.usual_scale),
            abs(imbalance @ (point.lines[model.rows :] - self._origin)),
        )
        if value == 0:  # as for separable classes, where the iterates would run on
            sides = model.on_lines(model.jump * (point.above > point.below))
            if not model.rmatvec(slopes + sides).any():
                self.gap = self.gain = 0.0

    @property
    def optimality(self) -> float:
        return kinked_optimality(self.gap + self.gain, self.objective_scale)


def interior_point(objective: LinearObjective, x: Array, options: Options) -> Solution:
    """Minimise a convex objective with kinks. ``x`` only suggests where to start."""
    if len(x) > MAX_FACTORISED:
        raise ValueError(
            f"a loss with kinks is limited to {MAX_FACTORISED:,} coefficients in use, but "
            f"this fit needs {len(x):,}; add jl.l1, or round off its kinks"
        )
    x = objective.feasible(x)
    best, log, unbounded = _iterated(_Run(Piecewise(objective, x), x), options)
    n_iter, history = len(log) - 1, History(*np.array(log).T) if options.history else None
    x, value = _on_kinks(best.model, best.point, best.typical)
    lost_by_snapping = kinked_optimality(value - best.smooth.value, abs(value) + 100 * best.floor)
    optimality = max(best.optimality, lost_by_snapping)
    evidence = Evidence(
        certified=optimality <= options.tol,
        exhausted=n_iter >= options.max_iter,
        finite=np.isfinite(value + optimality),
        diverges=unbounded,
    )
    has_column_of_zeros = not best.metric.unit.max() < 0.1 / TINY**0.5
    pivot = np.float64(0) if has_column_of_zeros else best.metric.pivot
    newton = NewtonStep.unknown(x)._replace(direction=x, pivot=pivot)
    numbers = float(value), status_of(evidence), n_iter, float(optimality)
    return Solution(x, *numbers, history, newton, best.slopes[: best.model.rows])


def _iterated(run: _Run, options: Options) -> tuple[_Run, list[tuple[float, ...]], bool]:
    """The best point that was passed, the history, and whether the objective has no lower bound."""
    best, deepest = copy.copy(run), -RUNAWAY * run.objective_scale
    log: list[tuple[float, ...]] = [(run.smooth.value, run.optimality, 0.0)]
    least_error, idle = np.inf, 0
    with Progress("InteriorPoint", options.progress) as progress:
        while len(log) <= options.max_iter and run.smooth.value > deepest:
            error, wanted = run.gap + run.gain, POLISH * options.tol / GAP_WEIGHT * run.usual_scale
            least_error, idle = (error, 0) if error < 0.7 * least_error else (least_error, idle + 1)
            if not error > wanted or idle >= _patience(best, options.tol):
                break
            size = run.advance(0.1 * wanted)
            log.append((run.smooth.value, run.optimality, size))
            progress.update(len(log) - 1, run.optimality, options.tol)
            if run.optimality < best.optimality:
                best = copy.copy(run)
    unbounded = bool(run.smooth.value <= deepest)
    return run if unbounded else best, log, unbounded


def _patience(best: _Run, tol: float) -> float:
    """How many iterations may pass without progress. Far from the minimum, any number may."""
    optimality = best.optimality * best.objective_scale / best.usual_scale
    if optimality <= tol:
        return 2
    return PATIENCE if optimality < 1 else np.inf


def _spread(model: Piecewise, distances: Array) -> float:
    """Their mean size over the rows' kinks, with outliers drawn in."""
    jump, sizes = model.jump[model.of_rows], abs(distances[model.of_rows])
    return jump @ sizes.clip(max=WILD * _modest(sizes[sizes > 0])) / jump.sum()


def _modest(values: Array) -> float:
    """One of middling size, even if half of them are wild, as the open ends of intervals are."""
    values = values[:: len(values) // 2000 * 2 + 1]
    return values[np.argsort(abs(values))[len(values) * 2 // 5]] if len(values) else 0.0


def _start(model: Piecewise, x: Array) -> tuple[PrimalDual, Smooth, float]:
    """Least squares to the kinks, with each multiplier as near as it can be to a zero slope.

    It also gives the typical distance from a kink.
    """
    jump, lines = model.jump, model.lines(x)
    apart = model.at_kinks(lines) - model.place
    scatter = model.place - _modest(model.place[model.of_rows])
    far = max(_spread(model, apart), _spread(model, scatter)) or 1.0
    weights = jump / np.maximum(far, abs(apart)) * ~model.is_wall
    curvatures = model.curvatures(lines)
    factor = normal_factor(model, weights, curvatures, x)
    step = factor.solve(-model.rmatvec(model.on_lines(weights * apart))).step
    nearer = model.lines(model.objective.feasible(x + step))
    if model.smooth(nearer).value < model.smooth(lines).value:
        lines = nearer
    typical = max(_spread(model, model.at_kinks(lines) - model.place), 1e-3 * far)
    x = lines[model.rows :]
    if curvatures.any():  # on a cusp, the curvature would hide any imbalance of the slopes
        x = x + OFF_CUSPS * typical * irregular(len(x)) / len(x) ** 0.5
    lines = model.lines(model.inside(x, typical))
    smooth, apart = model.smooth(lines), model.at_kinks(lines) - model.place

    share = model.at_kinks(-smooth.slopes / (model.on_lines(jump) + TINY))
    share = np.where(abs(share - 0.5) < 0.4999, share.clip(0.02, 0.98), 0.5)
    point = PrimalDual(
        lines, apart.clip(0) + typical, typical - apart.clip(max=0), share, 1 - share
    )
    # The penalty's kinks and the outliers start on the central path.
    own = (np.arange(len(jump)) >= model.of_rows.stop) | (abs(apart) > WILD * typical)
    centre, apart = typical * model.emphasis[own] / 2, apart[own]
    near = centre + 2 * centre**2 / (np.hypot(apart, 2 * centre) + abs(apart))
    point.above[own], point.below[own] = near + apart.clip(0), near - apart.clip(max=0)
    point.share[own], point.rest[own] = centre / point.below[own], centre / point.above[own]
    return point, smooth, typical


def _on_kinks(model: Piecewise, point: PrimalDual, typical: float) -> tuple[Array, float]:
    """The parameters, with those that are converging to a kink put on it, and the objective."""
    objective, own = model.objective, slice(len(model.corners.row), None)
    x, line = point.lines[model.rows :].copy(), model.line[own] - model.rows
    distance = np.maximum(point.above, point.below)[own] / typical
    on = (distance < np.minimum(point.share, point.rest)[own]) & (distance < 1e-4)
    snapped = x.copy()
    snapped[line[on]] = model.place[own][on]
    on_kinks = objective.evaluate(objective.feasible(snapped))
    interior = objective.evaluate(objective.feasible(x)) if on.any() else on_kinks
    value, least = objective.total(on_kinks), objective.total(interior)
    return (interior.x, least) if value > least + 1e-10 * abs(least) else (on_kinks.x, value)
