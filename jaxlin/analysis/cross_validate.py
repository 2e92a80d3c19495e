"""``cross_validate``: choosing a strength by how well held-out rows are predicted."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike, NDArray

from jaxlin.analysis import plot
from jaxlin.analysis.folds import read_folds
from jaxlin.analysis.held_out import HeldOut, usable
from jaxlin.analysis.leave_one_out import require_leave_one_out
from jaxlin.analysis.path import Path, path_of, read_lambdas, read_strengths
from jaxlin.analysis.scoring import Scorer
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.progress import Progress
from jaxlin.core.record import Record
from jaxlin.core.types import Array
from jaxlin.fitting.reading import Needs, read_problem
from jaxlin.models.model import ModelLike, as_model
from jaxlin.problems.problem import Given, Problem
from jaxlin.results.fits import Fit
from jaxlin.routes.strengths import PathFits, Strengths
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Request

A_METRIC = (
    "a metric, which takes all of a fold's predictions at once; leave it out, to score by the loss"
)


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
    jit: bool | None = None,
    mesh: Mesh | None = None,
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
    data = Given(X, y, weights, offset, intercept, standardize, jit, mesh)
    data.require_aligned(groups=groups, folds=folds)
    kind_of_folds = folds if np.isscalar(folds) else None
    settings = lambdas, n_lambdas, min_ratio, tol, max_iter, seed, kind_of_folds
    needs = Needs(solver, progress, settings, array_for=None if metric is None else A_METRIC)
    problem, schema, predictor = read_problem(model, data, needs)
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
        scorer.jit = strengths.plan.jit_loss
        lams = read_lambdas(strengths, lambdas, n_lambdas, min_ratio)
        with Progress("cross_validate", progress, len(lams) * (1 + (len(splits) or 1))) as bar:
            table = strengths.solve(lams, bar, default_grid=lambdas is None)
            held_out = HeldOut(strengths, lams, table, scorer)
            if alo:
                scores = held_out.leaving_one_out(seed, bar)
            else:
                base = problem if problem.standardize else strengths.problem
                scores = held_out.over_folds(base, splits, refit)
        path = path_of(strengths, lams, table, model, schema, predictor)
        if maximize is None and metric is not None:
            maximize = held_out.is_reward(scores.mean)
    converged = scores.converged & path.converged
    cost = -scores.mean if maximize else scores.mean
    best, one_se = _choose(lams, cost, scores.se, scores.usable & usable(table))
    return CrossValidation(path, scores.mean, scores.se, converged, best, one_se, scorer.name)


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
