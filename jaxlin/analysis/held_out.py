"""Scoring a path on rows that its fits have not seen: by folds, or by leaving out each row.

Each row's least possible loss, its *floor*, is kept out of the standard errors, since no prediction
can change it.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxlin.analysis.folds import Fold
from jaxlin.analysis.leave_one_out import LeftOut
from jaxlin.analysis.saturated import Saturated, saturated
from jaxlin.analysis.scoring import UNDEFINED, Scorer
from jaxlin.core.progress import Progress
from jaxlin.core.status import ConvergenceWarning, Status
from jaxlin.core.threads import runs
from jaxlin.core.types import Array
from jaxlin.data.in_memory import Execution
from jaxlin.data.on_host import HostRows
from jaxlin.fitting.diagnosis import about_failure
from jaxlin.matrices.block import Scaling
from jaxlin.objectives import chain_rule
from jaxlin.problems.problem import Problem
from jaxlin.routes.strengths import PathFits, Strengths

ETA_ELEMENTS = 2**21  # held-out etas are scored this many at a time
JACKKNIFE_GROUPS = 10


class Scores(NamedTuple):
    """The held-out scores of a path. Each field has an entry for each strength."""

    mean: Array
    se: Array
    converged: Array
    usable: Array
    """Marks the strengths whose fits are minima, or the limits of a learned parameter."""


class _Tested(NamedTuple):
    """One fold's held-out rows."""

    scores: Array
    floor: float
    weight: float
    error: Exception | None = None
    """Why the metric is not defined for them, if it is not."""


def usable(table: PathFits) -> Array:
    at_limit = [answer is not None and answer.is_at_limit for answer in table.answers]
    return (table.status == Status.CONVERGED.value) | at_limit


def _richest(table: PathFits) -> int:
    """The fit with the largest coefficients, of those that converged if any did."""
    sizes = np.nan_to_num(abs(table.coef).sum(axis=(1, 2)))
    return int(np.where(table.status == table.status.min(), sizes, -1).argmax())


class HeldOut:
    """Scores the fits in ``table``, which were made to all the rows of ``strengths.problem``."""

    def __init__(self, strengths: Strengths, lams: Array, table: PathFits, scorer: Scorer) -> None:
        self._problem, self._plan = strengths.problem, strengths.plan
        self._lams, self._table, self._scorer = lams, table, scorer

    def _saturated(self, y: Array) -> Saturated:
        target = self._problem.target
        return saturated(
            target, y, self._table.intercept[_richest(self._table), math.prod(target.outputs) :]
        )

    def _floors(self, y: Array) -> Array:
        if self._scorer.metric is not None:
            return np.zeros(len(y))
        return np.nan_to_num(self._saturated(y).loss, posinf=0, neginf=0)

    @functools.cached_property
    def _all_floors(self) -> Array:
        """The floor of every row in memory, found once for all the folds."""
        problem, floors = self._problem, np.zeros(len(self._problem.X))
        floors[problem.live] = self._floors(problem.target.y[problem.live])
        return floors

    def is_reward(self, scores: Array) -> bool:
        """Whether more of the metric is better."""
        problem, table, scorer = self._problem, self._table, self._scorer
        rows, k = problem.live, _richest(table)
        fitted = problem.etas(table.coef[k], table.intercept[k])[rows].T
        reward = scorer.is_reward(self._saturated(problem.target.y[rows]).eta, fitted, rows)
        if reward is None and len(np.unique(scores[np.isfinite(scores)])) > 1:
            raise ValueError(
                f"perfect predictions do not show whether more or less {scorer.name} is better; "
                "pass maximize=True or maximize=False"
            )
        return bool(reward)

    def over_folds(
        self, problem: Problem, folds: list[Fold], refit: Callable[[Problem, Array], PathFits]
    ) -> Scores:
        """``refit`` solves a fold of ``problem`` at some strengths."""

        def trained(fold: Fold) -> PathFits:
            own = problem.reweighted(fold.train)
            if not own.weight:
                raise ValueError(
                    "one fold holds out every row, since there are so few; try another seed"
                )
            return refit(own, self._lams * (own.weight / problem.weight))

        def tested(job: tuple[Fold, PathFits]) -> tuple[PathFits, _Tested]:
            fold, table = job  # its coefficients are let go once it has been tested
            test = self._test_in_memory if problem.in_memory else self._test_in_a_pass
            return table._replace(coef=np.zeros(0)), test(problem, fold, table)

        tables = problem.map(trained, folds, threads=self._plan.threaded_fits)
        tables, tests = zip(*problem.map(tested, zip(folds, tables, strict=True)), strict=True)
        converged = np.all([table.status == Status.CONVERGED.value for table in tables], axis=0)
        if not converged.all():
            self._warn_of_failures(tables, converged)
        scores, floors, weights, _ = map(np.array, zip(*self._defined(tests), strict=True))
        mean, se = _mean_and_se(scores.T, floors, weights)
        return Scores(mean, se, converged, np.all(list(map(usable, tables)), axis=0))

    def _warn_of_failures(self, tables: Sequence[PathFits], converged: Array) -> None:
        k, table = next((k, table) for k, table in enumerate(tables) if table.status.any())
        j = np.flatnonzero(table.status)[0]
        warnings.warn(
            f"{(~converged).sum()} of {len(converged)} strengths did not converge in every fold. "
            f"In fold {k} at lambda={self._lams[j]:g}: {about_failure(table.answers[j], None)}",
            ConvergenceWarning,
            stacklevel=4,
        )

    def _defined(self, tests: Sequence[_Tested]) -> Sequence[_Tested]:
        """The folds on which the metric has a value. It warns of any others."""
        tests = [test for test in tests if test.weight]  # a short stream may leave a fold empty
        errors = [test.error for test in tests if test.error is not None]
        if len(errors) == len(tests):
            raise errors[0]
        scored = [test for test in tests if np.isfinite(test.scores).any()]
        if self._scorer.metric is None or len(scored) in (0, len(tests)):
            return tests
        warnings.warn(
            f"{self._scorer.name} is not defined on {len(tests) - len(scored)} of {len(tests)} "
            "folds, as when one holds a single class. The scores come from the others.",
            stacklevel=4,
        )
        return scored

    def _test_in_memory(self, problem: Problem, fold: Fold, table: PathFits) -> _Tested:
        scorer, rows = self._scorer, fold.test_rows
        assert rows is not None
        weights = scorer.weights(rows)
        floor, weight = np.average(self._all_floors[rows], weights=weights), weights.sum()
        try:
            scores = [scorer.scores(etas, rows) for etas in _etas_of(problem, table, rows)]
        except UNDEFINED as error:
            perfect = self._saturated(problem.target.y[rows]).eta
            if scorer.metric is None or scorer.is_defined(perfect, rows):
                raise
            return _Tested(np.full(len(self._lams), np.nan), floor, weight, error)
        return _Tested(np.concatenate(scores), floor, weight)

    def _test_in_a_pass(self, problem: Problem, fold: Fold, table: PathFits) -> _Tested:
        centre = problem.robust_moments().mean
        theta = np.dstack([table.coef, table.intercept + table.coef @ centre]).swapaxes(0, 1)

        def sums(rows: HostRows) -> tuple[Array, Array, Array]:
            etas = chain_rule.etas(theta, rows.batch()).swapaxes(0, 1)
            y, weights = rows.observed.y, rows.observed.row_weights
            return self._scorer.losses(etas, y) @ weights, self._floors(y) @ weights, weights.sum()

        scaling = Scaling(centre, np.ones(len(centre)), intercept=True)
        rows = problem.weighted(fold.test).rows(problem.observed, scaling, Execution.NUMPY)
        losses, floor, weight = rows.sum_on_host(sums, ETA_ELEMENTS // table.intercept.size + 1)
        return _Tested(losses / weight, floor / weight, weight)

    def leaving_one_out(self, seed: int, bar: Progress) -> Scores:
        if self._problem.in_memory:
            mean, se = np.array(list(self._left_out_in_memory(seed, bar))).T
        else:
            mean, se = self._left_out_in_a_pass()
        return Scores(mean, se, *np.ones((2, len(mean)), bool))

    def _left_out_in_memory(self, seed: int, bar: Progress) -> Iterator[tuple[float, float]]:
        problem, table, scorer = self._problem, self._table, self._scorer
        targets = [LeftOut(each, self._plan) for each in problem.each_target()]
        rows = problem.live
        group = np.random.default_rng(seed).permutation(len(rows)) % JACKKNIFE_GROUPS
        for lam, coef, intercept in zip(self._lams, table.coef, table.intercept, strict=True):
            fits = zip(
                targets, *(np.split(a, len(targets)) for a in (coef, intercept)), strict=True
            )
            etas = np.concatenate([each.at(lam, w, b).etas() for each, w, b in fits])[None]
            if scorer.metric is None:
                losses = scorer.losses(etas, problem.target.y[rows])
                mean, se = _mean_and_se(losses, self._all_floors[rows], scorer.weights(rows))
            else:  # a metric has no value for one row, so its error is a jackknife's
                kept = [group != g for g in np.unique(group)]
                partial = np.array([scorer.scores(etas[..., k], rows[k]) for k in kept])
                mean, se = scorer.scores(etas, rows), np.sqrt((len(kept) - 1) * partial.var(axis=0))
            bar.advance(1)
            yield mean[0], se[0]

    def _left_out_in_a_pass(self) -> tuple[Array, Array]:
        """One pass finds all the Hessians, and one more scores every strength."""
        problem, table = self._problem, self._table
        left_out = LeftOut(problem, self._plan)
        jobs = zip(self._lams, table.coef, table.intercept, strict=True)
        fits = list(problem.map(lambda job: left_out.at(*job), jobs))

        def sums(rows: HostRows) -> Array:
            y, shares = rows.observed.y, rows.observed.row_weights / problem.weight
            losses = self._scorer.losses(np.array([fit.etas(rows) for fit in fits]), y)
            excess = losses - self._floors(y)
            return np.array([losses, excess, excess**2]) @ shares

        most = ETA_ELEMENTS // table.intercept.size + 1
        mean, excess, square = fits[0].objective.rows.sum_on_host(sums, most)
        return mean, np.sqrt((square - excess**2).clip(0) / (problem.summary.n - 1))


def _etas_of(problem: Problem, table: PathFits, rows: Array) -> Iterator[Array]:
    """The etas of some rows, a few strengths at a time, as (strengths, outputs, rows)."""
    used = np.flatnonzero(table.coef.any(axis=(0, 1)))
    X, outputs = problem.X[np.ix_(rows, used)], table.coef.shape[1]
    for own in runs(0, len(table.coef), max(1, ETA_ELEMENTS // (len(rows) * outputs))):
        coef, intercept = table.coef[own], table.intercept[own]
        etas = (X @ coef[..., used].reshape(intercept.size, len(used)).T + intercept.ravel()).T
        etas = etas.reshape(len(coef), outputs, -1)
        if problem.offset is not None:
            etas += problem.offset[rows].T
        yield etas


def _mean_and_se(scores: Array, floors: Array, weights: Array) -> tuple[Array, Array]:
    """The mean over the last axis, and the standard error of its excess over ``floors``."""
    mean, excess = np.average(scores, axis=1, weights=weights), scores - floors
    excess -= np.average(excess, axis=1, weights=weights)[:, None]
    variance = np.average(excess**2, axis=1, weights=weights)
    return mean, np.sqrt(variance / (len(weights) - 1))
