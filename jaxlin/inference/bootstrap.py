"""``bootstrap``: the spread of a fit over resampled rows or clusters."""

import collections
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlin.analysis.folds import read_clusters
from jaxlin.coordinates.selection import dependence_among, unpenalised
from jaxlin.core.arguments import count
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.control import Array
from jaxlin.core.progress import Progress
from jaxlin.core.record import static
from jaxlin.core.status import ConvergenceWarning, Status
from jaxlin.core.threads import SIDE_BY_SIDE, side_by_side
from jaxlin.fitting.diagnosis import about_dependence, about_failure, warn_of
from jaxlin.fitting.fit import fit_problem
from jaxlin.fitting.reading import read_problem
from jaxlin.inference.estimates import Estimates, tail
from jaxlin.inference.resampling import Resampling
from jaxlin.models.model import ModelLike, as_model
from jaxlin.objectives.restricted import DENSE_PARAMETERS
from jaxlin.problems.problem import Given, Problem
from jaxlin.results.fits import Fit
from jaxlin.results.tables import Table, Tabular
from jaxlin.routes.many_weights import ManyWeights
from jaxlin.routes.run import Answer, solve_problem
from jaxlin.solvers.base import Solver
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.solve import Request

DEPENDENT = "dependent columns"
LOST = "A column with no penalty is constant there, or a combination of others."

Floats = NDArray[np.float64]


class Bootstrap(Tabular):
    """The result of :func:`bootstrap`. A draw that failed holds NaN."""

    fit: Fit
    """To all the data."""
    coef: Floats
    """An entry for each draw, like ``intercept`` and each of ``params``."""
    intercept: Floats
    params: dict[str, Floats]
    converged: NDArray[np.bool_]
    failures: dict[str, int]
    """How many draws failed for each reason."""
    estimates: Estimates = static()
    resampling: Resampling

    @property
    def n_failed(self) -> int:
        return int(np.count_nonzero(~self.converged))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the entries of ``se`` and ``interval()``, which are laid out like ``infer``'s."""
        return self.estimates.names

    @property
    def se(self) -> Floats:
        """The standard deviation over the draws that converged, with the intercept first."""
        return self._usable().std(axis=0, ddof=1).reshape(self.estimates.shape)

    def interval(self, level: float = 0.95) -> Floats:
        """Percentiles of the draws that converged: the lower and upper ends, on a last axis."""
        ends = np.quantile(self._usable(), [tail(level), 1 - tail(level)], axis=0)
        return ends.T.reshape(*self.estimates.shape, 2)

    def counts(self, draw: int) -> NDArray[np.intp]:
        """How often each row occurs in a draw. As weights, they give its fit."""
        draw = range(len(self.converged))[draw]
        return self.resampling.counts(draw, draw + 1)[:, 0].astype(np.intp)

    def _usable(self) -> Floats:
        draws = self.estimates.flat(self.coef, self.intercept, self.params)[self.converged]
        return draws if len(draws) > 1 else np.full((2, len(self.names)), np.nan)

    def _table(self) -> Table:
        numbers = np.column_stack(
            [self.estimates.of_fit(self.fit), self.se.ravel(), self.interval().reshape(-1, 2)]
        )
        rows = [
            [name, *map("{:.6g}".format, row)]
            for name, row in zip(self.names, numbers, strict=True)
        ]
        share = f"{self.converged.sum():,} of {len(self.coef):,}"
        title = f"Bootstrap of {self.fit.model}: {share} draws converged"
        notes = self.fit.about_classes()
        if self.failures:
            notes.append(_about(self.failures, len(self.coef)))
        return Table(title, ["", "Estimate", "Std. Error", "2.5 %", "97.5 %"], rows, notes)


def bootstrap(
    model: ModelLike,
    X: Any,
    y: ArrayLike | None = None,
    draws: int = 1000,
    seed: int = 0,
    *,
    cluster: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    solver: Solver | None = None,
    init: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Fit the model again to each of many samples of the rows, drawn with replacement.

    Args:
        draws: how many. The first draws are the same however many follow.
        seed: for the draws, which do not depend on the model.
        cluster: a label for each row. Whole clusters are then drawn.
        weights: a row that is drawn keeps its weight.
        offset, and the rest: as for :func:`fit`. Each draw starts from the fit to all the data.

    Warns:
        ConvergenceWarning: if any draw has no certified, unique minimum.
    """
    model, draws, seed = as_model(model), count("draws", draws, least=1), count("seed", seed)
    data = Given(X, y, weights, offset, intercept, standardize)
    data.require_aligned(cluster=cluster)
    problem, schema, response = read_problem(model, data)
    resampling = Resampling.of(seed, len(problem.X), problem.live, read_clusters(cluster, problem))
    request = Request(tol, max_iter, False, False)
    fit, answer = fit_problem(model, problem, schema, response, solver, request, init)
    warn_of(answer, fit.feature_names)

    with (
        np.errstate(all="ignore"),
        single_threaded_blas(),
        Progress("bootstrap", progress, draws) as bar,
    ):
        found = _Draws(problem, answer, resampling, draws)
        if (
            solver is None
            and max_iter is None
            and fit.converged
            and ManyWeights.suits(problem, answer)
        ):
            found.solve_together(request.options(Newton()).tol, bar)
        cause = found.solve_rest(solver, request, fit.feature_names, bar)
    if found.failures:
        warnings.warn(f"{_about(found.failures, draws)} {cause}", ConvergenceWarning, stacklevel=2)

    coef, levels, params = found.coef, found.intercept, {}
    coef[~found.solved], levels[~found.solved] = np.nan, np.nan
    if (learned := problem.target.learned) is not None:
        levels, moves = np.split(learned.settled(levels), [learned.first], axis=1)
        each, coef = [learned.reported(row) for row in moves], coef[:, : learned.first]
        params = {name: np.array([values[name] for values in each]) for name in fit.params}
    coef = coef.transpose(0, 2, 1).reshape(draws, *fit.coef.shape)
    levels, estimates = levels.reshape(draws, *fit.coef.shape[1:]), Estimates.of(problem, fit)
    return Bootstrap(
        fit, coef, levels, params, found.solved, dict(found.failures), estimates, resampling
    )


def _about(failures: dict[str, int], draws: int) -> str:
    reasons = ", ".join(f"{number:,} {reason}" for reason, number in failures.items())
    return (
        f"{sum(failures.values()):,} of {draws:,} draws failed ({reasons}) and are left out, "
        "which can make the spread look smaller than it is."
    )


class _Draws:
    """Each array has an entry for each draw."""

    def __init__(
        self, problem: Problem, answer: Answer, resampling: Resampling, draws: int
    ) -> None:
        self._problem, self._answer, self._resampling = problem, answer, resampling
        self.coef = np.zeros((draws, *answer.coef.shape))
        self.intercept = np.zeros((draws, *answer.intercept.shape))
        self.solved, self.failures = np.zeros(draws, bool), collections.Counter[str]()

    def _weights(self, first: int, stop: int) -> Array:
        counts, weights = self._resampling.counts(first, stop), self._problem.weights
        return counts if weights is None else counts * weights[:, None]

    def solve_together(self, tol: float, bar: Progress) -> None:
        draws = len(self.solved)
        many = ManyWeights(self._problem, self._answer, draws)

        def batch(first: int) -> tuple[Array, ...]:
            return many.solve(self._weights(first, first + many.lanes), tol)

        firsts = range(0, draws, many.lanes)
        for first, results in zip(firsts, side_by_side(batch, firsts), strict=True):
            for mine, theirs in zip((self.coef, self.intercept, self.solved), results, strict=True):
                mine[first : first + many.lanes] = theirs[: draws - first]
            bar.update(self.solved.sum())

    def solve_rest(
        self, solver: Solver | None, request: Request, names: list[str] | None, bar: Progress
    ) -> str:
        """One at a time. It returns the cause of the first failure."""
        problem, whole, cause = self._problem, self._answer, ""
        if whole.worst.solution.status is Status.CONVERGED:
            problem = problem._replace(start=np.column_stack([whole.coef, whole.intercept]))

        free = unpenalised(problem)

        def rank(problem: Problem, answer: Answer) -> int | None:
            """Of the columns that no penalty decides."""
            if answer.worst.rank is not None or not 0 < free.sum() <= DENSE_PARAMETERS:
                return answer.worst.rank
            return len(dependence_among(problem, free)[1].kept)

        def alone(draw: int) -> tuple[Answer, int | None]:
            own = problem._replace(weights=self._weights(draw, draw + 1)[:, 0].astype(float))
            answer = solve_problem(own, solver, request)
            return answer.without_data(), rank(own, answer)

        rest = np.flatnonzero(~self.solved).tolist()
        each, full = (
            side_by_side if problem.X.size in SIDE_BY_SIDE else map,
            rest and rank(problem, whole),
        )
        for draw, (answer, own) in zip(rest, each(alone, rest), strict=True):
            self.coef[draw], self.intercept[draw] = answer.coef, answer.intercept
            if (status := answer.worst.solution.status) is not Status.CONVERGED:
                self.failures[status.name] += 1
                cause = cause or f"In draw {draw}: {about_failure(answer, names)}"
            elif own != full:
                self.failures[DEPENDENT] += 1
                cause = cause or f"In draw {draw}: {about_dependence(answer.worst, names) or LOST}"
            else:
                self.solved[draw] = True
            bar.advance(1)
        return cause
