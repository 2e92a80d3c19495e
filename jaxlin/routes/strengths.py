"""Fits at a falling sequence of multiples of the penalty, each started from those before."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlin.coordinates.compression import Compression, compressed
from jaxlin.coordinates.reduction import Reduction
from jaxlin.coordinates.selection import Selection, declared_parts
from jaxlin.core.progress import Progress
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.problems import plan as plans
from jaxlin.problems.plan import Placement, Plan, exact_newton, starts_robustly
from jaxlin.problems.problem import Problem
from jaxlin.problems.traits import needs_convex_models, planned, traits_of
from jaxlin.routes import grid, quadratic
from jaxlin.routes.answer import Answer
from jaxlin.routes.diagnose import diagnosed, needs_diagnosis
from jaxlin.routes.many_starts import default_start, robust_start
from jaxlin.routes.run import FOR_A_START, solve_problem
from jaxlin.routes.selected_fit import as_fitted
from jaxlin.routes.windows import windows, windows_at_once
from jaxlin.routes.working_sets import WorkingSetFit, empty_fit
from jaxlin.solvers.base import Solver
from jaxlin.solvers.many_strengths import Method
from jaxlin.solvers.solutions import Solutions
from jaxlin.solvers.solve import Request

BETTER = 1e-7  # a relative fall in the objective that marks another minimum
SAMPLE_ROWS = 5000  # that are copied from devices, for a path to start from


class PathFits(NamedTuple):
    """The fits along a path, as they are found. Each field has an entry for each strength."""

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
    def blank(count: int, rows: int, p: int) -> PathFits:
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

    def as_starts(self) -> Array:
        """The coefficients and then the intercept, for each strength and output."""
        return np.nan_to_num(np.dstack([self.coef, self.intercept]), posinf=0, neginf=0)


class _Prepared:
    """One target's columns, or their compression."""

    def __init__(self, problem: Problem, plan: Plan, compression: Compression | None) -> None:
        self.compression, self._empty = compression, list[WorkingSetFit]()
        if compression is None:
            self.selection = Selection(problem, plan)
        else:
            parts = declared_parts(problem, intercept=False)
            self.selection = Selection(compression.problem, plan, parts)

    @property
    def empty(self) -> WorkingSetFit:
        """The fit at an infinite strength."""
        if not self._empty:
            constant = self.compression is None and not self.selection.penalised.any()
            self._empty.append(empty_fit(self.selection, 1.0, constant=constant))
        return self._empty[0]

    def windows(self, lams: Array, starts: Array | None, method: Method) -> Iterator[Solutions]:
        if starts is None:
            return windows(self.selection, self.empty, lams, method)
        starts = starts[: len(lams), :, : self.selection.shape.width].reshape(len(lams), -1)
        empty = self._empty[0] if self._empty else None  # it is not worth passes of its own
        return windows_at_once(self.selection, empty, lams, starts, method)


class Strengths:
    """A problem whose penalty is to be multiplied, with what the grid and the fits share."""

    def __init__(self, problem: Problem, solver: Solver | None, request: Request) -> None:
        self._named, self._request = solver, request._replace(progress=False)
        self._tall, traits = problem.summary.n > problem.shape.p, traits_of(problem, solver)
        problem, plan = planned(problem, solver, traits)
        entries, self._reduction = problem.summary.entries, None
        self._as_given = problem
        if plan.reduced:
            self._reduction = Reduction.of(problem)
            problem, plan = planned(self._reduction.problem, solver, traits)
        summary = problem.summary._replace(entries=entries)
        self.problem, self._targets = problem, problem.each_target()
        self._path_plan = plans.choose_path(summary, traits, problem.penalty, solver, plan)
        self.solver = self._path_plan.solver
        """The one that solves the strengths that are not fitted alone."""
        options = self._request.options(self.solver)
        if request.tol is None:
            options = options._replace(tol=self._path_plan.tol)
        self._method = Method(self.solver, options, not self.solver.finds_kinks, problem.map)
        if self.solver.finds_kinks and needs_convex_models(problem):
            # Each strength is fitted alone. The grid and the start need only a rough empty model.
            self._path_plan = self._path_plan._replace(in_windows=False)
            plan = plan._replace(solver=exact_newton(problem.penalty))
        self.plan = plan
        self._compression: tuple[int, Compression | None] | None = None
        self._preparation: tuple[int, _Prepared] | None = None

    def _compressed(self, target: int) -> Compression | None:
        """A target's compression. Only the latest is kept, as it is for :meth:`_prepared`."""
        if self._compression is None or self._compression[0] != target:
            wanted = self._path_plan.compressed
            self._compression = target, compressed(self._targets[target]) if wanted else None
        return self._compression[1]

    def _prepared(self, target: int) -> _Prepared:
        if self._preparation is None or self._preparation[0] != target:
            self._preparation = None
            prepared = _Prepared(self._targets[target], self.plan, self._compressed(target))
            self._preparation = target, prepared
        return self._preparation[1]

    def default_range(self) -> tuple[float, float]:
        """The strongest and the weakest strength of the default grid."""
        if self._reduction is None:
            prepared = map(self._prepared, range(len(self._targets)))
            ranges = [
                grid.default_range(each.selection, each.empty, self._tall) for each in prepared
            ]
        else:  # the grid goes by the user's columns, so that it does not depend on the plan
            selections = (Selection(each, self.plan) for each in self._as_given.each_target())
            ranges = [grid.smooth_range(selection, self._tall) for selection in selections]
        return max(top for top, _ in ranges), max(bottom for _, bottom in ranges)

    def solve(self, lams: Array, bar: Progress, *, default_grid: bool) -> PathFits:
        """The fits at ``lams``, in any order, in the coordinates of ``self.problem``.

        In memory each strength starts from those before it. Otherwise all are solved at once, to
        share their passes, and start from the path of a sample.
        """
        falling, place = np.unique(-lams, return_inverse=True)
        falling, problem = 0.0 - falling, self.problem
        table = PathFits.blank(len(falling), problem.target.rows, problem.shape.p)
        starts = None if problem.in_memory else self._path_of_sample(falling)
        alone = self._solve_together(falling, starts, table, bar)
        if starts is None:
            for k in alone:
                table.put(k, self._solve_alone(falling[k], self._start_for(k, table)))
                bar.advance(1)
            if starts_robustly(self._named):
                self._sweep_back(falling, table, last=1 if default_grid else 0)
        else:
            answers = problem.map(lambda k: self._solve_alone(falling[k], starts[k]), alone)
            for k, answer in zip(alone, answers, strict=True):
                table.put(k, answer)
        in_order = np.array_equal(place, np.arange(len(lams)))
        return table if in_order else PathFits(*(field[place] for field in table))

    def _solve_together(
        self, lams: Array, starts: Array | None, table: PathFits, bar: Progress
    ) -> list[int]:
        """Fill in what can be found so, and return the strengths left to be fitted alone."""
        positive = lams[lams > 0]
        if not len(positive):
            return list(range(len(lams)))
        solved = self._solve_exactly(positive, table, bar)
        if not solved and self._path_plan.in_windows:
            targets = range(len(self._targets))
            solved = all(self._solve_in_windows(k, positive, starts, table, bar) for k in targets)
        if not solved:
            return list(range(len(lams)))
        left = lams == 0
        if self.problem.penalty.is_ridge:  # a single fit can find better coordinates
            left |= table.status != Status.CONVERGED.value
        if starts is not None:  # and a better start, if a sample's lies outside the loss's domain
            left |= table.status == Status.NON_FINITE.value
        return np.flatnonzero(left).tolist()

    def _solve_alone(self, lam: float, start: Array | None) -> Answer:
        own = self.problem.replace(penalty=lam * self.problem.penalty, start=start)
        return solve_problem(own, self._named, self._request)

    def _start_for(self, k: int, table: PathFits) -> Array | None:
        """The nearest usable fit at a greater strength, if there is one."""
        usable = np.flatnonzero(table.status[:k] <= Status.STALLED.value)
        if len(usable):
            return np.column_stack([table.coef[usable[-1]], table.intercept[usable[-1]]])
        if self.solver.finds_kinks and len(self._targets) == 1:
            empty = as_fitted(self.problem.shape, self._prepared(0).empty.solutions.one(0))
            return np.column_stack([empty.coef, empty.intercept])
        return default_start(self.problem, self._named)

    def _path_of_sample(self, lams: Array) -> Array:
        def starts(sample: Problem) -> Array:
            own = Strengths(sample, None, FOR_A_START)
            table = own._unreduced(own.solve(lams, Progress("", False), default_grid=False))
            sound = table.status <= Status.STALLED.value
            return np.where(sound[:, None, None], table.as_starts(), 0.0)

        problem = self.problem
        is_stream = problem.summary.placement is Placement.STREAM
        size = None if is_stream else max(SAMPLE_ROWS, 10 * problem.shape.p)
        zeros = np.zeros((len(lams), problem.target.rows, problem.shape.p + 1))
        return np.array(next(iter(problem.on_samples(starts, size)), zeros))

    def expanded(self, table: PathFits) -> PathFits:
        """The fits in the coordinates of the problem that was given."""
        table, learned = self._unreduced(table), self.problem.target.learned
        return table._replace(intercept=learned.settled(table.intercept)) if learned else table

    def _unreduced(self, table: PathFits) -> PathFits:
        if self._reduction is None:
            return table
        shape = table.intercept.shape
        flat = table.coef.reshape(table.intercept.size, -1), table.intercept.ravel()
        coef, intercept = self._reduction.outward(*flat)
        return table._replace(coef=coef.reshape(*shape, -1), intercept=intercept.reshape(shape))

    def _sweep_back(self, lams: Array, table: PathFits, last: int) -> None:
        """Go from the robust start at the weakest strength up to ``last``, while that does better.

        A path that grows from the empty model can miss rows that the loss has given up on.
        """
        problem = self.problem
        start = robust_start(problem) if len(problem.X) > 2 * problem.shape.p else None
        if start is None:
            return
        for k in reversed(range(last, len(lams))):
            answer = self._solve_alone(lams[k], start)
            objective, status, *_ = answer.summary
            is_lower = objective < table.objective[k] - BETTER * abs(objective)
            if status is not Status.CONVERGED or not is_lower:
                return
            table.put(k, answer)
            start = answer.coefficients

    def _solve_exactly(self, lams: Array, table: PathFits, bar: Progress) -> bool:
        options = self._method.options
        is_wanted = self._path_plan.exact and not options.wants_iterations
        compression = self._compressed(0) if is_wanted else None
        found = compression and quadratic.solve_exactly(self.problem, compression, lams, options)
        if not found:
            return False
        self.solver = quadratic.exact_solver(self.problem)
        own = slice(len(lams))
        table.coef[own, 0], table.intercept[own, 0], table.objective[own] = found[:3]
        table.status[own] = found.status
        table.optimality[own] = found.optimality
        table.n_iter[own] = 1
        bar.advance(len(lams))
        return True

    def _solve_in_windows(
        self, target: int, lams: Array, starts: Array | None, table: PathFits, bar: Progress
    ) -> bool:
        """False if even the empty model has no minimum to start from."""
        prepared = self._prepared(target)
        if starts is None and not prepared.empty.solutions.converged[0]:
            return False
        selection = prepared.selection
        intercept = prepared.compression and prepared.compression.intercept
        shape, first = selection.shape, 0
        outputs = shape.rows
        own = slice(target * outputs, (target + 1) * outputs)
        for found in prepared.windows(lams, starts, self._method):
            run, x = slice(first, first + len(found.x)), found.x.reshape(len(found.x), outputs, -1)
            table.coef[run, own] = x[..., : shape.p]
            if intercept is not None:
                table.intercept[run, own] = x @ intercept[:-1] + intercept[-1]
            elif shape.width > shape.p:
                table.intercept[run, own] = x[..., -1]
            if intercept is None and needs_diagnosis(selection.problem.target):
                for k in range(len(x)):
                    fitted = diagnosed(selection.problem, as_fitted(shape, found.one(k)))
                    found.put_one(k, fitted.solution)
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
