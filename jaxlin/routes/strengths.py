"""Fits at a falling sequence of multiples of the penalty, each started from those before."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.coordinates.compression import Compression, compressed
from jaxlin.coordinates.reduction import Reduction
from jaxlin.coordinates.selection import Selection, declared_parts
from jaxlin.core.control import Array
from jaxlin.core.progress import Progress
from jaxlin.core.status import Status
from jaxlin.problems.problem import Problem
from jaxlin.routes import choice, grid, quadratic
from jaxlin.routes.many_starts import robust_start
from jaxlin.routes.run import Answer, solve_problem
from jaxlin.routes.selected_fit import as_fitted
from jaxlin.routes.windows import windows
from jaxlin.routes.working_sets import WorkingSetFit, empty_fit
from jaxlin.solvers.base import Solver
from jaxlin.solvers.many_strengths import Method
from jaxlin.solvers.solve import Request
from jaxlin.steps.shared_model import LANES

# Steps from a shared Hessian converge only linearly, so they need a tighter tolerance than Newton's
# for six digits. On large data, 1e-8 in the objective is enough, and takes half the passes.
SMALL_TOL = 1e-7
LARGE_ELEMENTS, LARGE_TOL = 150_000, 1e-4
BETTER = 1e-7  # a relative fall in the objective that marks another minimum


class PathFits(NamedTuple):
    """Each field has an entry for each strength."""

    coef: Array
    """Of shape (strengths, outputs or targets, p)."""
    intercept: Array
    objective: Array
    status: Array
    n_iter: Array
    optimality: Array
    answers: Array
    """The :class:`Answer` for a strength that failed or was fitted alone, and otherwise None."""

    @staticmethod
    def blank(count: int, rows: int, p: int) -> "PathFits":
        return PathFits(
            coef=np.zeros((count, rows, p)),
            intercept=np.zeros((count, rows)),
            objective=np.zeros(count),
            status=np.zeros(count, int),
            n_iter=np.zeros(count, int),
            optimality=np.zeros(count),
            answers=np.full(count, None),
        )

    def put(self, k: int, answer: Answer) -> None:
        self.coef[k], self.intercept[k] = answer.coef, answer.intercept
        self.objective[k], status, self.n_iter[k], self.optimality[k] = answer.summary
        self.status[k], self.answers[k] = status.value, answer.without_data()


class _Prepared(NamedTuple):
    """One target."""

    selection: Selection
    empty: WorkingSetFit
    intercept: Array | None
    """As in a compression, if the data are compressed."""


class Strengths:
    """A problem whose penalty is to be multiplied, with what the grid and the fits share."""

    def __init__(self, problem: Problem, solver: Solver | None, request: Request) -> None:
        self._named, self._request = solver, request._replace(progress=False)
        self.solver = choice.for_kinks(problem, solver) or choice.exact_newton(problem.penalty)
        self._tall, kinked = len(problem.X) > problem.shape.p, self.solver.finds_kinks
        options = self._request.options(self.solver)
        if solver is None and request.tol is None and not kinked:
            options = options._replace(
                tol=LARGE_TOL if problem.X.size > LARGE_ELEMENTS else SMALL_TOL
            )
        self._method = Method(self.solver, options, 0 if kinked else LANES)
        reducible = choice.is_automatic(solver) and Reduction.applies(problem)
        self._reduction = Reduction.of(problem) if reducible else None
        self.problem = self._reduction.problem if self._reduction else problem
        if kinked and choice.needs_convex_models(problem):
            # Each strength is fitted alone. The grid and the start need only a rough empty model.
            self._in_windows = kinked = False
        else:
            self._in_windows = kinked or (solver is None and choice.suits_windows(self.problem))
        self._targets = self.problem.each_target()
        compress = functools.partial(_compress, self._targets, self._in_windows)
        self._compressed = functools.lru_cache(1)(compress)
        prepare = functools.partial(_prepare, self._targets, self._compressed, kinked)
        self._prepared = functools.lru_cache(1)(prepare)

    def default_range(self) -> tuple[float, float]:
        """The strongest and the weakest strength of the default grid."""
        prepared = map(self._prepared, range(len(self._targets)))
        ranges = [grid.default_range(each.selection, each.empty, self._tall) for each in prepared]
        return max(top for top, _ in ranges), max(bottom for _, bottom in ranges)

    def solve(self, lams: Array, bar: Progress, *, default_grid: bool) -> PathFits:
        """For ``lams`` in any order, in the coordinates of ``self.problem``."""
        falling, place = np.unique(-lams, return_inverse=True)
        falling, problem = 0.0 - falling, self.problem
        table = PathFits.blank(len(falling), problem.target.rows, problem.shape.p)
        alone = np.ones(len(falling), bool)
        targets, positive = range(len(self._targets)), falling[falling > 0]
        if self._solve_exactly(positive, table, bar) or (
            self._in_windows
            and all(self._solve_in_windows(k, positive, table, bar) for k in targets)
        ):
            # A single fit can find better coordinates, unless a kink ties it to the columns.
            alone = (falling == 0) | (problem.penalty.is_ridge & (table.status > 0))
        for k in np.flatnonzero(alone).tolist():
            usable, start = np.flatnonzero(table.status[:k] <= Status.STALLED.value), None
            if len(usable):
                start = np.column_stack([table.coef[usable[-1]], table.intercept[usable[-1]]])
            elif self.solver.finds_kinks and len(self._targets) == 1:
                empty = as_fitted(problem.shape, self._prepared(0).empty.solutions.one(0))
                start = np.column_stack([empty.coef, empty.intercept])
            elif choice.starts_robustly(self._named):
                start = robust_start(problem)
            own = problem._replace(penalty=falling[k] * problem.penalty, start=start)
            table.put(k, solve_problem(own, self._named, self._request))
            bar.advance(1)
        if choice.starts_robustly(self._named):
            self._sweep_back(falling, table, last=1 if default_grid else 0)
        in_order = np.array_equal(place, np.arange(len(lams)))
        return table if in_order else PathFits(*(field[place] for field in table))

    def expanded(self, table: PathFits) -> PathFits:
        """In the coordinates of the problem that was given."""
        coef, intercept, learned = table.coef, table.intercept, self.problem.target.learned
        if self._reduction is not None:
            coef, flat = self._reduction.outward(
                coef.reshape(intercept.size, -1), intercept.ravel()
            )
            coef, intercept = coef.reshape(*intercept.shape, -1), flat.reshape(intercept.shape)
        return table._replace(
            coef=coef, intercept=learned.settled(intercept) if learned else intercept
        )

    def _sweep_back(self, lams: Array, table: PathFits, last: int) -> None:
        """Go from the robust start at the weakest strength up to ``last``, while that does better.

        A path that grows from the empty model can miss rows that the loss has given up on.
        """
        problem = self.problem
        start = robust_start(problem) if len(problem.X) > 2 * problem.shape.p else None
        if start is None:
            return
        for k in reversed(range(last, len(lams))):
            own = problem._replace(penalty=lams[k] * problem.penalty, start=start)
            answer = solve_problem(own, self._named, self._request)
            objective, status, *_ = answer.summary
            if status is not Status.CONVERGED or not (
                objective < table.objective[k] - BETTER * abs(objective)
            ):
                return
            table.put(k, answer)
            start = np.column_stack([answer.coef, answer.intercept])

    def _solve_exactly(self, lams: Array, table: PathFits, bar: Progress) -> bool:
        wanted = len(lams) and self._request.is_default and quadratic.suits_path(self.problem)
        compression = self._compressed(0) if wanted else None
        found = compression and quadratic.solve_exactly(self.problem, compression, lams)
        if not found:
            return False
        own = slice(len(lams))
        table.coef[own, 0], table.intercept[own, 0], table.objective[own] = found[:3]
        table.optimality[own], table.n_iter[own] = found.optimality, 1
        bar.advance(len(lams))
        return True

    def _solve_in_windows(self, target: int, lams: Array, table: PathFits, bar: Progress) -> bool:
        """False if even the empty model has no minimum to start from."""
        selection, empty, intercept = self._prepared(target)
        if not empty.solutions.converged[0]:
            return False
        shape, first = selection.shape, 0
        outputs = shape.rows
        own = slice(target * outputs, (target + 1) * outputs)
        for found in windows(selection, empty, lams, self._method):
            run, x = slice(first, first + len(found.x)), found.x.reshape(len(found.x), outputs, -1)
            table.coef[run, own] = x[..., : shape.p]
            if intercept is not None:
                table.intercept[run, own] = x @ intercept[:-1] + intercept[-1]
            elif shape.width > shape.p:
                table.intercept[run, own] = x[..., -1]
            for k in np.flatnonzero(found.status > table.status[run]).tolist():
                fitted = as_fitted(shape, found.one(k))
                how = self.solver, self._method.options, self.problem.target.learned
                table.answers[first + k] = Answer.of([fitted], *how)
            table.objective[run] += found.objective
            for name in "status", "n_iter", "optimality":
                worst = getattr(table, name)[run]
                np.maximum(worst, getattr(found, name), out=worst)
            first = run.stop
            bar.advance(len(x) / len(self._targets))
        return True


def _compress(targets: list[Problem], wanted: bool, target: int) -> Compression | None:
    return compressed(targets[target]) if wanted else None


def _prepare(
    targets: list[Problem], compress: Callable[[int], Compression | None], kinked: bool, target: int
) -> _Prepared:
    problem = targets[target]
    if compression := compress(target):
        selection = Selection(compression.problem, declared_parts(problem, intercept=False))
        return _Prepared(selection, empty_fit(selection, 1.0), compression.intercept)
    selection = Selection(problem, kinked=kinked)
    return _Prepared(
        selection, empty_fit(selection, 1.0, constant=not selection.penalised.any()), None
    )
