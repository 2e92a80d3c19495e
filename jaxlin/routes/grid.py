"""The strengths that a path takes by default."""

import numpy as np

from jaxlin.coordinates.selection import Selection
from jaxlin.core.types import Array
from jaxlin.models.terms import Custom
from jaxlin.objectives.kinks import Kinks
from jaxlin.objectives.penalty_parts import Parts
from jaxlin.objectives.rows_at import RowsAt, sum_over_rows
from jaxlin.problems.plan import FACTORISED_IN_USE
from jaxlin.routes.working_sets import WorkingSetFit, empty_fit, exact_method, solve_on_working_sets

TALL_RATIO, WIDE_RATIO = 1e-4, 1e-2  # of the weakest strength to the strongest
MARGIN = 1 + 1e-11  # so that rounding leaves the model empty
KINK_MARGIN = 1 + 1e-5  # the same for an interior-point method
MAX_REFITS = 30
SWAMPING = 1e3  # a smooth penalty with this many times the loss's curvature all but empties it


def default_range(selection: Selection, empty: WorkingSetFit, tall: bool) -> tuple[float, float]:
    """The strongest and the weakest strength, for one target."""
    top = _emptying_strength(selection, empty) if selection.penalised.any() else None
    if top is None:
        return smooth_range(selection, tall)
    return top, top * (TALL_RATIO if tall else WIDE_RATIO)


def _emptying_strength(selection: Selection, empty: WorkingSetFit) -> float | None:
    """The least strength that holds every penalised coefficient at rest, if any does.

    Where a smooth term acts on the other coefficients, their fit depends on the answer, which is
    then a fixed point. Aitken's extrapolation finds it.
    """
    top = _threshold(selection, empty)
    if not selection.shrinks_others:
        if top and selection.corners and not selection.rest.any():
            return _tightened(selection, empty, top)
        return top and top * MARGIN
    for _ in range(MAX_REFITS):
        second = top and _threshold(selection, empty_fit(selection, top))
        third = second and _threshold(selection, empty_fit(selection, second))
        if not (top and second and third) or abs(third - second) <= 1e-12 * second:
            return third and third * MARGIN**10
        guess = third - (third - second) ** 2 / np.float64(third - 2 * second + top)
        top = guess if third / 10 < guess < 10 * third else third
    return top and top * MARGIN


def _tightened(selection: Selection, empty: WorkingSetFit, top: float) -> float:
    """Rows on kinks have many slopes, so those of the ``empty`` fit give only a bound, ``top``.

    Any fit that beats the empty one shows a strength up to which it would. Dinkelbach's iteration
    climbs by these.
    """
    (x,), (least,) = empty.solutions.x, empty.solutions.objective
    assert empty.gradients is not None
    lam, shown = top / KINK_MARGIN**3, 0.0
    for _ in range(MAX_REFITS):
        kkt_ratio = selection.kinks.kkt_ratio(empty.gradients[0], lam)
        lams, method = np.array([lam]), exact_method(selection)
        fit = solve_on_working_sets(selection, lams, x[None].copy(), kkt_ratio, method).solutions
        smooth = selection.parts.smooth
        penalty = selection.kinks(fit.x[0]) + (0.0 if smooth is None else smooth(fit.x[0]))
        if fit.x[0][selection.penalised].any() and fit.objective[0] < least - 1e-11 * abs(least):
            shown = lam + (least - fit.objective[0]) / penalty
            lam = shown * KINK_MARGIN
        elif shown:
            break
        else:
            lam /= 4
    return min(top, lam) * KINK_MARGIN if shown else top


def _threshold(selection: Selection, empty: WorkingSetFit) -> float | None:
    (smooth, kinks), penalised = selection.parts, selection.penalised
    assert kinks is not None and empty.gradients is not None
    (x,), (gradient,) = empty.solutions.x, empty.gradients
    if not np.isfinite(gradient.sum() + empty.solutions.objective[0]):
        raise ValueError(
            "the loss or its slope is not finite for the empty model, so there is no default "
            "grid; check that the loss is defined for these data, or pass lambdas"
        )
    guess = selection.kinks.kkt_ratio(gradient)[penalised].max()
    plain = isinstance(kinks, Kinks) and not (kinks.groups and kinks.strength.any())
    if not (guess > 0 if plain else gradient[penalised].any()):
        return 1.0  # every strength empties the model
    if plain and (smooth is None or (smooth.is_ridge and not selection.rest.any())):
        return float(guess)
    shrinking = 0.0 if smooth is None else smooth.value_and_gradient(x)[1]

    def empties(lam: float) -> bool:
        return not kinks.times(lam).residual(x, gradient + lam * shrinking)[penalised].any()

    low, high = 1e-30 * abs(gradient).max(), 1e30 * abs(gradient).max()
    if not empties(high):
        return None
    while high > low * (1 + 1e-13):
        middle = np.sqrt(low) * np.sqrt(high)
        low, high = (low, middle) if empties(middle) else (middle, high)
    return float(high)


def smooth_range(selection: Selection, tall: bool) -> tuple[float, float]:
    """The strengths at which a smooth penalty's curvature swamps the loss's, and hardly counts."""
    problem, shape, smooth = selection.problem, selection.shape, selection.parts.smooth
    bare = Selection(problem, selection.plan, Parts(None, Kinks(shape.spread(1.0))))
    found, gradients = empty_fit(bare, 1.0)
    curvature = _curvature_in_eta(bare, found.x)
    if not 0 < curvature < np.inf:
        curvature = problem.weight
    mean, sd, _ = problem.moments(exact=True)
    spread = np.sqrt(curvature) * (sd if shape.intercept else np.hypot(mean, sd))

    unit, weights = shape.spread(np.where(spread > 0, 1 / spread, 0.0)), np.zeros(1)
    if smooth is not None and (smooth.is_ridge or shape.size > FACTORISED_IN_USE):
        weights = smooth.hessian_diagonal(unit) * unit**2
    elif smooth is not None:
        hessian = smooth.hessian(unit) * np.outer(unit, unit)
        weights = np.linalg.eigvalsh(np.nan_to_num(hessian))
        weights = weights[weights > 1e-13 * weights.max()]
    if (weights := weights[weights > 0]).size:
        # At 1 / weights, the penalty's curvature along a column or an eigenvector is the loss's.
        if tall:
            return SWAMPING / weights.min(), TALL_RATIO / weights.max()
        # So many directions share the loss's curvature.
        directions = min(len(weights), selection.n * (shape.rows - shape.learned))
        typical = (1 / weights).sum() / directions
        usual = np.median(1 / weights) * len(weights) / directions  # less if a few dominate
        top, bottom = max(typical, 1 / weights.min()), min(typical, usual)
        return SWAMPING * top, bottom / SWAMPING
    if not spread.any():
        return 1.0, TALL_RATIO
    if not problem.penalty.has(Custom):
        raise ValueError(
            f"a path multiplies the penalty, but no multiple of {problem.penalty} changes the "
            "fit; give it a strength, as in jl.l1(1)"
        )
    slope = abs(np.asarray(gradients)).max() or 1.0
    return 1e2 * slope, TALL_RATIO * slope


def _curvature_in_eta(selection: Selection, x: Array) -> float:
    """The sum over the rows for a typical output, in the empty model ``x``."""
    entries, objective = selection.restrict(selection.always)
    (x,), own = selection.inward(x, entries, objective), selection.shape.rows - objective.learned
    trace = sum_over_rows(
        objective, x, lambda rows: np.einsum("kkn->", rows.curvatures[:own, :own])
    )
    curvature = abs(trace) / own
    if (corners := selection.corners) is None:
        return curvature
    rows = RowsAt(objective, x)  # a kink curves as if it were spread over the rows' scatter
    jumps = corners.jump * rows.weights[corners.row]
    scatter = jumps @ abs(rows.eta[0, corners.row] - corners.place) / jumps.sum()
    return curvature + jumps.sum() / scatter / 2
