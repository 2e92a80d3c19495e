"""``cross_validate``: choosing a strength by how well held-out rows are predicted."""

import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlin.analysis import plot
from jaxlin.analysis.folds import Fold, read_folds
from jaxlin.analysis.leave_one_out import left_out_etas, require_leave_one_out
from jaxlin.analysis.path import Path, path_of, read_lambdas, read_strengths
from jaxlin.analysis.saturated import Saturated, saturated
from jaxlin.analysis.scoring import UNDEFINED, Scorer
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.control import Array
from jaxlin.core.progress import Progress
from jaxlin.core.record import Record
from jaxlin.core.status import ConvergenceWarning, Status
from jaxlin.core.threads import SIDE_BY_SIDE, side_by_side
from jaxlin.fitting.diagnosis import about_failure
from jaxlin.fitting.reading import read_problem
from jaxlin.models.model import ModelLike, as_model
from jaxlin.problems.problem import Given, Problem
from jaxlin.results.fits import Fit
from jaxlin.routes.strengths import PathFits, Strengths
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Request

ETA_ELEMENTS = 2**21  # held-out etas are scored this many at a time
JACKKNIFE_GROUPS = 10


class CrossValidation(Record):
    """The result of :func:`cross_validate`. Each array has an entry for each of ``lambdas``."""

    path: Path
    """The fits to all the data."""
    mean_loss: NDArray[np.float64]
    """The weighted mean of the held-out loss, or of the metric."""
    se: NDArray[np.float64]
    converged: NDArray[np.bool_]
    """Whether the fits to all the data and to every fold did."""
    best_index: int
    one_se_index: int
    """The strongest that scores within one standard error of the best."""
    score_name: str

    @property
    def lambdas(self) -> NDArray[np.float64]:
        return self.path.lambdas

    @property
    def best_lambda(self) -> float:
        return float(self.lambdas[self.best_index])

    @property
    def one_se_lambda(self) -> float:
        return float(self.lambdas[self.one_se_index])

    @property
    def best(self) -> Fit:
        return self.path[self.best_index]

    @property
    def one_se(self) -> Fit:
        return self.path[self.one_se_index]

    def plot(self, ax: Any = None) -> Any:
        """Draw the score and its standard error, on ``ax`` or a new figure; return the axes."""
        chosen = self.best_lambda, self.one_se_lambda
        return plot.scores(ax, self.lambdas, self.mean_loss, self.se, *chosen, self.score_name)

    def __repr__(self) -> str:
        lines = [
            f"Cross-validation of {self.path.model} by {self.score_name}: "
            f"{self.converged.sum()} of {len(self.path)} strengths converged",
            f"{'lambda':>21}{'columns':>9}{'mean':>13}{'se':>11}",
        ]
        for name, k in ("best", self.best_index), ("one_se", self.one_se_index):
            fit = f"{self.lambdas[k]:>13.6g}{self.path.n_nonzero[k]:>9}"
            lines.append(f"  {name:<6}{fit}{self.mean_loss[k]:>13.6g}{self.se[k]:>11.3g}")
        if 0 < self.best_lambda == self.lambdas.min() < self.lambdas.max():
            lines.append("  The best is the weakest strength tried; a weaker one may do better.")
        return "\n".join(lines)


class _Scores(NamedTuple):
    mean: Array
    se: Array
    converged: Array
    usable: Array
    """Marks the strengths whose fits are minima, or the limits of a learned parameter."""


def cross_validate(
    model: ModelLike,
    X: Any,
    y: ArrayLike | None = None,
    lambdas: ArrayLike | None = None,
    folds: Any = 5,
    seed: int = 0,
    *,
    groups: ArrayLike | None = None,
    metric: Callable[..., Any] | None = None,
    response: str = "predict",
    maximize: bool | None = None,
    n_lambdas: int = 100,
    min_ratio: float | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    solver: Solver | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Fit a :func:`path`, and score each of its strengths on held-out rows.

    A fold's penalty is multiplied by its training rows' share of the weight, so that each strength
    means what it does on all the data. ``standardize`` sees only those rows.

    Args:
        folds: how many, dealt at random and stratified for a classifier; or a label for each row,
            ``(train, test)`` pairs of indices, or a scikit-learn splitter; or ``"alo"``, for
            approximate leave-one-out from the fits to all the data.
        seed: for dealing the folds.
        groups: a label for each row. Rows that share one are held out together.
        metric: ``metric(y, prediction)``, such as scikit-learn's, in place of the model's loss.
            It also gets ``sample_weight`` if there are weights.
        maximize: whether more of the metric is better. By default perfect predictions settle it.
        response: the method of a fit that makes the metric's prediction. For two classes,
            ``"predict_proba"`` gives the probability of the greater label alone.
        lambdas, and the rest: as for :func:`path`.

    Warns:
        ConvergenceWarning: if any fit is not a certified minimum. Its strength is not chosen,
            unless all that is amiss is a learned parameter at its limit.
    """
    model, request = as_model(model), Request(tol, max_iter, False, progress)
    data = Given(X, y, weights, offset, intercept, standardize)
    data.require_aligned(groups=groups, folds=folds)
    problem, schema, predictor = read_problem(model, data)
    scorer = Scorer(problem, predictor, metric, response)
    alo = isinstance(folds, str) and folds == "alo"
    if alo and groups is not None:
        raise ValueError('folds="alo" leaves out single rows, so it cannot keep groups together')
    if alo:
        require_leave_one_out(problem)
    splits = [] if alo else read_folds(folds, seed, groups, problem, X, y)

    def refit(fold: Problem, lams: Array) -> PathFits:
        own = Strengths(fold, solver, request)
        return own.expanded(own.solve(lams, bar, default_grid=lambdas is None))

    with np.errstate(all="ignore"), single_threaded_blas():
        strengths = read_strengths(problem, solver, request)
        lams = read_lambdas(strengths, lambdas, n_lambdas, min_ratio)
        with Progress("cross_validate", progress, len(lams) * (1 + (len(splits) or 1))) as bar:
            table = strengths.solve(lams, bar, default_grid=lambdas is None)
            # Each row's least loss, which no prediction can change, is kept out of the errors.
            floors = np.zeros(len(problem.X))
            if metric is None:
                least = _saturated(problem, table, problem.live).loss
                floors[problem.live] = np.nan_to_num(least, posinf=0, neginf=0)
            if alo:
                scores = _leave_one_out(strengths.problem, lams, table, scorer, floors, seed, bar)
            else:
                base = problem if problem.standardize else strengths.problem
                scores = _over_folds(base, splits, lams, refit, scorer, floors)
        path = path_of(strengths, lams, table, model, schema, predictor)
        if maximize is None and metric is not None:
            maximize = _is_reward(scorer, strengths.problem, table, scores.mean)
    converged = scores.converged & path.converged
    cost, usable = -scores.mean if maximize else scores.mean, scores.usable & _usable(table)
    best, one_se = _choose(lams, cost, scores.se, usable)
    return CrossValidation(path, scores.mean, scores.se, converged, best, one_se, scorer.name)


def _usable(table: PathFits) -> Array:
    at_limit = [answer is not None and answer.is_at_limit for answer in table.answers]
    return (table.status == Status.CONVERGED.value) | at_limit


def _richest(table: PathFits) -> int:
    """The fit with the largest coefficients, of those that converged if any did."""
    sizes = np.nan_to_num(abs(table.coef).sum(axis=(1, 2)))
    return int(np.where(table.status == table.status.min(), sizes, -1).argmax())


def _saturated(problem: Problem, table: PathFits, rows: Array) -> Saturated:
    moves = table.intercept[_richest(table), math.prod(problem.target.outputs) :]
    return saturated(problem.target, rows, moves)


def _is_reward(scorer: Scorer, problem: Problem, table: PathFits, scores: Array) -> bool:
    rows, k = problem.live, _richest(table)
    fitted = problem.etas(table.coef[k], table.intercept[k])[rows].T
    reward = scorer.is_reward(_saturated(problem, table, rows).eta, fitted, rows)
    if reward is None and len(np.unique(scores[np.isfinite(scores)])) > 1:
        raise ValueError(
            f"perfect predictions do not show whether more or less {scorer.name} is better; pass "
            "maximize=True or maximize=False"
        )
    return bool(reward)


def _over_folds(
    problem: Problem,
    folds: list[Fold],
    lams: Array,
    refit: Callable[[Problem, Array], PathFits],
    scorer: Scorer,
    floors: Array,
) -> _Scores:
    """A fold is a set of weights, so X is not copied for it."""
    weights = scorer.weights(np.arange(len(problem.X)))

    def fitted(fold: Fold) -> PathFits:
        own = weights * np.bincount(fold.train, minlength=len(weights))
        return refit(problem._replace(weights=own), lams * (own.sum() / weights.sum()))

    scores, errors, cause = np.full((len(folds), len(lams)), np.nan), [], ""
    converged, usable = np.ones((2, len(lams)), bool)
    each = side_by_side if problem.X.size in SIDE_BY_SIDE else map
    for k, (table, (_, test)) in enumerate(zip(each(fitted, folds), folds, strict=True)):
        try:
            scores[k] = _held_out(problem, table, test, scorer)
        except UNDEFINED as error:
            if scorer.metric is None or scorer.is_defined(
                _saturated(problem, table, test).eta, test
            ):
                raise
            errors.append(error)
        converged &= table.status == Status.CONVERGED.value
        usable &= _usable(table)
        if table.status.any() and not cause:
            j = np.flatnonzero(table.status)[0]
            cause = f"In fold {k} at lambda={lams[j]:g}: {about_failure(table.answers[j], None)}"
    if cause:
        message = f"{(~converged).sum()} of {len(lams)} strengths did not converge in every fold. "
        warnings.warn(message + cause, ConvergenceWarning, stacklevel=3)
    if len(errors) == len(folds):
        raise errors[0]
    scored = np.isfinite(scores).any(axis=1)
    if scorer.metric is not None and scored.any() and not scored.all():
        warnings.warn(
            f"{scorer.name} is not defined on {(~scored).sum()} of {len(folds)} folds, as when one "
            "holds a single class. The scores come from the others.",
            stacklevel=3,
        )
        scores, folds = scores[scored], list(itertools.compress(folds, scored))
    sizes = np.array([weights[test].sum() for _, test in folds])
    floors = np.array([weights[test] @ floors[test] for _, test in folds]) / sizes
    return _Scores(*_mean_and_se(scores.T, floors, sizes), converged, usable)


def _held_out(problem: Problem, table: PathFits, test: Array, scorer: Scorer) -> Array:
    used = np.flatnonzero(table.coef.any(axis=(0, 1)))
    X, outputs = problem.X[np.ix_(test, used)], table.coef.shape[1]
    step, scores = max(1, ETA_ELEMENTS // (len(test) * outputs)), []
    for first in range(0, len(table.coef), step):
        coef, intercept = table.coef[first : first + step], table.intercept[first : first + step]
        etas = (X @ coef[..., used].reshape(intercept.size, len(used)).T + intercept.ravel()).T
        etas = etas.reshape(len(coef), outputs, -1)
        if problem.offset is not None:
            etas += problem.offset[test].T
        scores.append(scorer.scores(etas, test))
    return np.concatenate(scores)


def _leave_one_out(
    problem: Problem,
    lams: Array,
    table: PathFits,
    scorer: Scorer,
    floors: Array,
    seed: int,
    bar: Progress,
) -> _Scores:
    targets, rows = problem.each_target(), problem.live
    coefs, intercepts = (np.split(a, len(targets), axis=1) for a in (table.coef, table.intercept))
    each = [
        left_out_etas(t, lams, w, b) for t, w, b in zip(targets, coefs, intercepts, strict=True)
    ]
    group = np.random.default_rng(seed).permutation(len(rows)) % JACKKNIFE_GROUPS
    results = []
    for parts in zip(*each, strict=True):
        etas = np.concatenate(parts)[None]
        if scorer.metric is None:
            mean, se = _mean_and_se(scorer.losses(etas, rows), floors[rows], scorer.weights(rows))
        else:  # a metric has no value for one row, so its error is a jackknife's
            kept = [group != g for g in np.unique(group)]
            partial = np.array([scorer.scores(etas[..., k], rows[k]) for k in kept])
            mean, se = scorer.scores(etas, rows), np.sqrt((len(kept) - 1) * partial.var(axis=0))
        results.append((mean[0], se[0]))
        bar.advance(1)
    mean, se = np.array(results).T
    return _Scores(mean, se, *np.ones((2, len(lams)), bool))


def _mean_and_se(scores: Array, floors: Array, weights: Array) -> tuple[Array, Array]:
    """Over the last axis. The error is that of the excess over ``floors``, as for a deviance."""
    mean, excess = np.average(scores, axis=1, weights=weights), scores - floors
    excess -= np.average(excess, axis=1, weights=weights)[:, None]
    variance = np.average(excess**2, axis=1, weights=weights)
    return mean, np.sqrt(variance / (len(weights) - 1))


def _choose(lams: Array, cost: Array, se: Array, usable: Array) -> tuple[int, int]:
    """The best strength and the strongest within a standard error. Ties go to the stronger."""
    eligible = np.isfinite(cost)
    if not eligible.any():
        raise ValueError(
            "the held-out score is not finite at any strength; check that the loss or metric is "
            "defined for every prediction"
        )
    if (eligible & usable).any():
        eligible &= usable
    order = np.argsort(-lams, kind="stable")
    order = order[eligible[order]]
    best = order[cost[order].argmin()]
    return int(best), int(order[(cost[order] <= cost[best] + np.nan_to_num(se[best])).argmax()])
