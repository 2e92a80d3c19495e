"""``bootstrap``: the spread of a fit over resampled rows or clusters."""

import collections
import warnings
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike, NDArray

from jaxlin.coordinates.dependent import DependentColumns, unpenalised
from jaxlin.core.arguments import count
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.progress import Progress
from jaxlin.core.record import static
from jaxlin.core.status import ConvergenceWarning, Status
from jaxlin.core.types import Array
from jaxlin.fitting.diagnosis import about_dependence, about_failure, warn_of
from jaxlin.fitting.fit import fit_problem
from jaxlin.fitting.reading import Needs, read_problem
from jaxlin.inference.estimates import Estimates, tail
from jaxlin.inference.resampling import PoissonDraws, Resampling, read_clusters
from jaxlin.models.model import ModelLike, as_model
from jaxlin.objectives.penalty_parts import staged_penalty
from jaxlin.problems.plan import FACTORISED_IN_USE, Plan, jit_for_draws
from jaxlin.problems.problem import Given, Problem
from jaxlin.problems.traits import planned, traits_of
from jaxlin.results.fits import Fit
from jaxlin.results.tables import Table, Tabular
from jaxlin.routes.answer import Answer
from jaxlin.routes.many_weights import ManyWeights
from jaxlin.routes.run import solve_problem
from jaxlin.solvers.base import Solver
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.solve import Options, Request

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
    resampling: Resampling | PoissonDraws

    @property
    def n_failed(self) -> int:
        return int(np.count_nonzero(~self.converged))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the entries of ``se`` and ``interval()``, laid out like ``infer``'s."""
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
    jit: bool | None = None,
    mesh: Mesh | None = None,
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
    data = Given(X, y, weights, offset, intercept, standardize, jit, mesh)
    data.require_aligned(cluster=cluster)
    reading = read_problem(model, data, Needs(solver, progress, (draws, seed, tol, max_iter)))
    problem = reading.problem
    resampling = Resampling.of(seed, problem, read_clusters(cluster, problem))
    request = Request(tol, max_iter, False, False)
    fit, answer = fit_problem(model, reading, solver, request, init)
    warn_of(answer, fit.feature_names)

    with (
        np.errstate(all="ignore"),
        single_threaded_blas(),
        Progress("bootstrap", progress, draws) as bar,
    ):
        traits = traits_of(problem, answer.solver)._replace(kinks=answer.solver.finds_kinks)
        problem, plan = planned(problem, solver, traits)
        found = _Draws(problem, plan, answer, resampling, draws)
        if plan.batched_draws and fit.converged:
            found.solve_together(request.options(Newton()), bar)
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
    """The fits to the draws, as they are found. Each array has an entry for each draw."""

    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        answer: Answer,
        resampling: Resampling | PoissonDraws,
        draws: int,
    ) -> None:
        self._problem, self._answer, self._resampling = problem, answer, resampling
        self._plan = plan
        self.coef = np.zeros((draws, *answer.coef.shape))
        self.intercept = np.zeros((draws, *answer.intercept.shape))
        self.solved, self.failures = np.zeros(draws, bool), collections.Counter[str]()

    def solve_together(self, options: Options, bar: Progress) -> None:
        draws = len(self.solved)
        many = ManyWeights(self._problem, self._plan, self._answer, draws)

        def batch(first: int) -> tuple[Array, ...]:
            return many.solve(self._resampling.scheme(first, first + many.batch_size), options)

        firsts = range(0, draws, many.batch_size)
        for first, results in zip(
            firsts, self._problem.map(batch, firsts, threads=True), strict=True
        ):
            for mine, theirs in zip((self.coef, self.intercept, self.solved), results, strict=True):
                mine[first : first + many.batch_size] = theirs[: draws - first]
            bar.update(int(self.solved.sum()))

    def solve_rest(
        self, solver: Solver | None, request: Request, names: list[str] | None, bar: Progress
    ) -> str:
        """Solve the remaining draws one at a time, and return the cause of the first failure."""
        problem, whole, cause = self._problem, self._answer, ""
        problem = problem.replace(
            penalty=staged_penalty(problem.penalty, problem.shape),
            jit=jit_for_draws(problem.penalty, len(self.solved), problem.jit),
        )
        if whole.converged:
            problem = problem.replace(start=whole.coefficients)

        free = unpenalised(problem)

        def rank(problem: Problem, answer: Answer) -> int | None:
            """Of the columns that no penalty decides."""
            if answer.worst.rank is not None or not 0 < free.sum() <= FACTORISED_IN_USE:
                return answer.worst.rank
            return len(DependentColumns(problem, free).dependence.kept)

        def alone(draw: int) -> tuple[Answer | None, int | None]:
            counts = self._resampling.scheme(draw, draw + 1)
            own = problem.reweighted(lambda ids: counts(ids)[:, 0].astype(float))
            if not own.weight:  # Poisson draws can miss every row of a short stream
                return None, None
            answer = solve_problem(own, solver, request)
            return answer.without_data(), rank(own, answer)

        rest = np.flatnonzero(~self.solved).tolist()
        full = rank(problem, whole) if rest else None
        results = problem.map(alone, rest, threads=self._plan.threaded_fits)
        for draw, (answer, own) in zip(rest, results, strict=True):
            bar.advance(1)
            if answer is None:
                self.failures["empty"] += 1
                continue
            self.coef[draw], self.intercept[draw] = answer.coef, answer.intercept
            if (status := answer.worst.solution.status) is not Status.CONVERGED:
                self.failures[status.name] += 1
                cause = cause or f"In draw {draw}: {about_failure(answer, names)}"
            elif own != full:
                self.failures[DEPENDENT] += 1
                cause = cause or f"In draw {draw}: {about_dependence(answer.worst, names) or LOST}"
            else:
                self.solved[draw] = True
        return cause
