"""A fit to a stream or to shards. The solvers are the usual ones; only the sums are elsewhere."""

from typing import Any

import jax
import numpy as np
import scipy.linalg

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.coordinates.design import Design, prefers_dense
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.control import Array
from jaxlin.core.devices import no_mesh
from jaxlin.core.status import Status
from jaxlin.data.columns import SAMPLE_ROWS
from jaxlin.data.shards import Shards, is_accelerated, is_on_devices
from jaxlin.data.source import Source, SourceRows, Tally
from jaxlin.data.stream import Stream
from jaxlin.fitting.reading import read_start
from jaxlin.inputs.batches import Batches, Mapped, Part
from jaxlin.matrices.dependence import triangular_factor
from jaxlin.matrices.moments import Moments, rare_columns, robust_centre
from jaxlin.matrices.tiles import Tiles
from jaxlin.models.model import Model, Penalty
from jaxlin.objectives.linear import LinearObjective
from jaxlin.problems.census import Census, take_census
from jaxlin.problems.problem import Given
from jaxlin.results.fits import Fit
from jaxlin.results.prediction import Response
from jaxlin.routes import choice
from jaxlin.routes.many_starts import needs_robust_start, robust_start
from jaxlin.routes.one_target import fit_target
from jaxlin.routes.plateaus import is_on_plateau
from jaxlin.routes.run import Answer, is_collapsed, may_collapse, solve_problem
from jaxlin.solvers.base import Solver
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import Request

STREAMED_BYTES = 2**26  # a smaller memory map is read like any array
START_ROWS, START_ROWS_A_COLUMN = 5000, 50
FOR_A_START = Request(tol=1e-3, max_iter=40, history=False, progress=False)


class NeedsArray(ValueError):
    """What was asked for works only on one array on the host."""


def as_source(
    model: Model, data: Given, mesh: Any, solver: Solver | None, progress: bool | None
) -> Source | None:
    """None if the data are best read as one array on the host."""
    X, given = data.X, Part(*data[:4])
    if isinstance(X, Batches):
        if mesh is not None or any(part is not None for part in given[1:]):
            raise ValueError(
                "a stream takes no mesh, and its blocks hold its y, weights and offset; call "
                "fit(model, batches)"
            )
        return Stream(X, model.loss, progress)
    if mesh is not None or is_on_devices(X):
        return Shards(given, mesh, model.loss)
    if not isinstance(X, np.memmap) or X.ndim != 2 or X.nbytes <= STREAMED_BYTES:
        return None
    (n, p), whole = X.shape, getattr(solver, "prefers_trace", False)
    streams = n > p and prefers_dense(n, p, 1, Penalty()) and not whole
    return Stream(Mapped(given), model.loss, progress) if streams else None


def can_be_array(data: Given, mesh: Any) -> bool:
    local = getattr(data.X, "is_fully_addressable", True)
    return local and mesh is None and not isinstance(data.X, Batches)


class SourceDesign(Design):
    """Its ``matrix`` holds only the made-up rows of a census."""

    source: Any = None
    tally: Any = None

    @staticmethod
    def of_census(source: Source, census: Census, centre: Array, rare: Array) -> "SourceDesign":
        problem, tally = census.problem, census.tally
        matrix = Tiles(np.ascontiguousarray(problem.X), compact=False)
        own: dict[str, Any] = {"matrix": matrix, "weights": None, "n": tally.n, "rare": rare}
        own |= {"total": tally.weight, "source": source, "tally": tally}
        model = problem.penalty, problem.shape, problem.standardize
        return SourceDesign.suiting(Moments(centre, tally.sd), tally.weight, *model, **own)

    def _factor(self) -> Array:
        hosts, width = self.source.hosts, self.shape.p + self.intercept
        own = triangular_factor(self.source.panels(), self.centre, self.scale, self.intercept)
        stacked = hosts.stack(np.pad(own, ((0, width - len(own)), (0, 0))))
        return np.linalg.qr(stacked.reshape(-1, width), mode="r")

    def objective(self, loss: RowLoss, y: Array, offset: Array | None) -> LinearObjective:
        objective, rotation = super().objective(loss, y, offset), None
        if self.basis is not None:
            rotation = self.scaling, scipy.linalg.block_diag(self.basis, np.eye(int(self.ones)))
        tally: Tally = self.tally
        return objective.replace(
            rows=SourceRows(objective.rows.scaling, self.source, self.n, rotation),
            unevenness=tally.n * tally.squared_weight / tally.weight**2,
        )


def fit_source(
    model: Model,
    source: Source,
    data: Given,
    named: Solver | None,
    request: Request,
    init: Any,
    starts: int | None,
) -> tuple[Fit, Answer]:
    if starts is not None:
        raise NeedsArray(f"starts cannot be used with {source.name}; pass each start as init")
    # Each launch is on one device, whatever mesh the caller has set, and outside any trace.
    with np.errstate(all="ignore"), single_threaded_blas(), no_mesh(), jax.core.eval_context():
        census = take_census(
            model, source, data, (request.tol, request.max_iter, init is None, named)
        )
        problem, hosts = census.problem, source.hosts
        solver = _solver(source, census, named)
        options = request.options(solver)
        advice = hosts.gather(lambda: _advice(source, census, named, init))[census.largest]
        centre, rare, start = (None if each is None else np.array(each) for each in advice)
        design, target = SourceDesign.of_census(source, census, centre, rare), problem.target
        fitted = fit_target(design, target.loss, target.y, problem.offset, start, solver, options)
        if may_collapse(target):
            sample = census.sample(source, START_ROWS)
            if hosts.sum(np.array(1.0 * (len(sample.X) and is_collapsed(sample, fitted)))):
                fitted = fitted._replace(solution=fitted.solution.collapsed())
        if not target.loss.convex:
            sample = census.sample(source, START_ROWS)
            if hosts.sum(np.array(1.0 * (len(sample.X) and is_on_plateau(sample, fitted)))):
                fitted = fitted._replace(solution=fitted.solution.on_plateau())
    answer = Answer.of([fitted], solver, options, target.learned)
    response = Response.of(model.loss, census.target, problem.offset is not None)
    return answer.result(target, model, source.schema, response), answer


def _solver(source: Source, census: Census, named: Solver | None) -> Solver:
    problem, shape = census.problem, census.problem.shape
    if named is not None:
        choice.require_able(named, problem.penalty, shape.size)
    if choice.has_kinks(problem) if named is None else named.finds_kinks:
        raise NeedsArray(
            f"a loss with kinks cannot be fitted to {source.name}, since its solver keeps numbers "
            "for every row; fit rows in memory, or round off its kinks"
        )
    if isinstance(source, Shards) and named is not None and named.takes_batches:
        raise NeedsArray(f"minibatches cannot be taken from {source.name}; leave batch_size out")
    accelerated = isinstance(source, Shards) and is_accelerated(source.devices)
    if accelerated or not prefers_dense(census.tally.n, shape.width, shape.rows, problem.penalty):
        return named or choice.exact_newton(problem.penalty)
    return named or SampledNewton()


def _advice(source: Source, census: Census, named: Solver | None, init: Any) -> list[Any]:
    """From this host's rows: a centre for the columns, which of them are rare, and a start."""
    problem, tally = census.problem, census.tally
    X = source.sample(SAMPLE_ROWS)[0]
    start = None if init is None else read_start(init, problem, source.schema)
    if not len(X):
        return [None, None, None]
    centre, rare = robust_centre(X, None, tally.mean), rare_columns(X, tally.sd)
    needed = problem.shape.learned or needs_robust_start(problem)
    saves_passes = named is None and isinstance(source, Stream)
    if init is None and choice.starts_robustly(named) and (needed or saves_passes):
        size = source.at_hand if saves_passes else max(START_ROWS, START_ROWS_A_COLUMN * X.shape[1])
        sample = census.sample(source, int(size))
        start = robust_start(sample)
        rough = solve_problem(sample._replace(start=start), None, FOR_A_START)
        if rough.worst.solution.status is Status.CONVERGED:
            start = np.column_stack([rough.coef, rough.intercept])
    return [centre if problem.intercept else tally.mean, rare if rare.any() else None, start]
