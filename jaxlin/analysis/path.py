"""``path``: fits at many strengths of one penalty."""

import math
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike, NDArray

from jaxlin.analysis import plot
from jaxlin.core.arguments import count, number
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.progress import Progress
from jaxlin.core.record import Record, static
from jaxlin.core.status import ConvergenceWarning, RankWarning, Status
from jaxlin.core.types import Array
from jaxlin.fitting.diagnosis import about_dependence, about_failure
from jaxlin.fitting.reading import Needs, read_problem
from jaxlin.inputs.checks import as_numbers
from jaxlin.inputs.frames import Schema, column_keys, feature_names
from jaxlin.models.model import Model, ModelLike, as_model
from jaxlin.problems.problem import Given, Problem
from jaxlin.problems.requirements import require_able
from jaxlin.results.fits import Fit
from jaxlin.results.prediction import Response
from jaxlin.routes.strengths import PathFits, Strengths
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Request

SHOWN_ROWS = 12


class Path(Record):
    """The result of :func:`path`. Each array has an entry for each of ``lambdas``, and
    ``path[i]`` is the :class:`Fit` at ``lambdas[i]``. It holds no training data."""

    lambdas: NDArray[np.float64]
    coef: NDArray[np.float64]
    intercept: NDArray[np.float64]
    objective: NDArray[np.float64]
    status: list[Status]
    n_iter: NDArray[np.intp]
    optimality: NDArray[np.float64]
    solvers: list[Solver]
    ranks: list[int | None]
    model: Model
    """At a strength of 1."""
    schema: Schema = static()
    response: Response
    moves: NDArray[np.float64] | None
    """What stands for the learned parameters."""

    def __len__(self) -> int:
        return len(self.lambdas)

    def __getitem__(self, index: int) -> Fit:
        k = operator.index(index)
        return Fit(
            objective=float(self.objective[k]),
            code=self.status[k],
            n_iter=int(self.n_iter[k]),
            optimality=float(self.optimality[k]),
            solver=self.solvers[k],
            history=None,
            minima=(),
            hits=1,
            coef=self.coef[k].copy(),
            intercept=self.intercept[k].copy() if self.coef.ndim > 2 else float(self.intercept[k]),
            model=Model(self.model.loss, self.lambdas[k] * self.model.penalty),
            rank=self.ranks[k],
            schema=self.schema,
            response=self.response.replace(moves=None if self.moves is None else self.moves[k]),
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"solvers": [solver.described for solver in self.solvers]}

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    @property
    def converged(self) -> NDArray[np.bool_]:
        return np.array([status is Status.CONVERGED for status in self.status])

    @property
    def params(self) -> dict[str, NDArray[np.float64]]:
        """The learned parameters by name, with an entry for each strength."""
        each = [fit.params for fit in self]
        return {name: np.array([params[name] for params in each]) for name in each[0]}

    @property
    def n_nonzero(self) -> NDArray[np.intp]:
        """How many columns have a coefficient other than zero."""
        return self.coef.any(axis=tuple(range(2, self.coef.ndim))).sum(axis=1)

    @property
    def feature_names(self) -> list[str] | None:
        return feature_names(self.schema)

    @property
    def classes(self) -> NDArray[Any] | None:
        return self[0].classes

    def plot(
        self, ax: Any = None, *, output: int = 0, labels: int = 10, scale: ArrayLike | None = None
    ) -> Any:
        """Draw each coefficient against the strength, on ``ax`` or a new figure; return the axes.

        Args:
            output: which class, output or target to draw, if there are several.
            labels: how many of the largest coefficients to name.
            scale: multiplies each column's coefficient. The columns' standard deviations make
                them comparable.
        """
        coef, title = self.coef, None
        if coef.ndim == 3:
            coef = coef[:, :, output]
            title = f"output {output}" if self.classes is None else f"class {self.classes[output]}"
        if scale is not None:
            columns = column_keys(self.schema, coef.shape[1])
            coef = coef * as_numbers("scale", columns.arranged("scale", scale))
        ax = plot.coefficients(ax, self.lambdas, coef, self.feature_names, labels, title)
        ax.set_ylabel("coefficient" if scale is None else "scaled coefficient")
        return ax

    def __repr__(self) -> str:
        shown = np.linspace(0, len(self) - 1, min(len(self), SHOWN_ROWS)).round().astype(int)
        lines = [
            f"{k:>6}{self.lambdas[k]:>13.6g}{nonzero:>9}{self.objective[k]:>17.10g}  "
            + self.status[k].name
            for k, nonzero in zip(shown, self.n_nonzero[shown], strict=True)
        ]
        head = f"Path of {self.model}: {self.converged.sum()} of {len(self)} strengths converged"
        return "\n".join([head, f"{'lambda':>19}{'columns':>9}{'objective':>17}  status", *lines])


def path(
    model: ModelLike,
    X: Any,
    y: ArrayLike | None = None,
    lambdas: ArrayLike | None = None,
    *,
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
) -> Path:
    """Fit ``loss + lam * penalty`` for each ``lam`` in ``lambdas``.

    Args:
        model: a loss plus a penalty, such as ``jl.logistic01 + jl.l1()``.
        lambdas: the multipliers, in any order, which the result keeps. By default they fall
            geometrically from the least that empties the model.
        n_lambdas: how many the default grid has.
        min_ratio: the default grid's last over its first. With a sparse penalty it is 1e-4 unless
            given, or 1e-2 if X has no more rows than columns.
        weights, offset, intercept, standardize, solver, tol, max_iter, progress, jit, mesh: as for
            :func:`fit`. ``tol`` and ``max_iter`` apply to each strength.

    Warns:
        ConvergenceWarning: if any fit is not a certified minimum. The others are unaffected.
    """
    model = as_model(model)
    data = Given(X, y, weights, offset, intercept, standardize, jit, mesh)
    settings = lambdas, n_lambdas, min_ratio, tol, max_iter
    problem, schema, response = read_problem(model, data, Needs(solver, progress, settings))
    with np.errstate(all="ignore"), single_threaded_blas():
        strengths = read_strengths(problem, solver, Request(tol, max_iter, False, progress))
        lams = read_lambdas(strengths, lambdas, n_lambdas, min_ratio)
        with Progress("path", progress, total=len(lams)) as bar:
            table = strengths.solve(lams, bar, default_grid=lambdas is None)
        return path_of(strengths, lams, table, model, schema, response)


def read_strengths(problem: Problem, solver: Solver | None, request: Request) -> Strengths:
    if not problem.penalty.terms:
        raise ValueError(
            "the model has no penalty for lambdas to multiply; add one, as in model + jl.l1()"
        )
    if solver is not None:
        require_able(solver, problem.penalty, problem.shape.size)
    return Strengths(problem, solver, request)


def read_lambdas(strengths: Strengths, lambdas: Any, n_lambdas: int, min_ratio: Any) -> Array:
    if lambdas is None:
        n_lambdas = count("n_lambdas", n_lambdas, least=1)
        if min_ratio is not None and not number("min_ratio", min_ratio, positive=True) < 1:
            raise ValueError(f"min_ratio must be below 1, not {min_ratio!r}")
        top, bottom = strengths.default_range()
        return np.geomspace(top, bottom if min_ratio is None else top * min_ratio, n_lambdas)
    lams = as_numbers("lambdas", lambdas).astype(float)
    if lams.ndim != 1 or not len(lams):
        raise ValueError(
            f"lambdas must be a list of one or more strengths, but its shape is {lams.shape}; "
            "n_lambdas sets the length of the default grid"
        )
    if (wrong := lams[~((lams >= 0) & (lams < np.inf))]).size:
        raise ValueError(f"lambdas must be finite and not negative, but one is {wrong[0]:g}")
    return lams


def path_of(
    strengths: Strengths,
    lams: Array,
    table: PathFits,
    model: Model,
    schema: Schema,
    response: Response,
) -> Path:
    """The result, with a warning of anything amiss in it."""
    table = strengths.expanded(table)
    outputs = strengths.problem.target.outputs
    names = feature_names(schema)
    for message in {about_dependence(a.worst, names) for a in table.answers if a} - {None}:
        warnings.warn(f"At the weakest strengths, {message}", RankWarning, stacklevel=3)
    if len(failed := np.flatnonzero(table.status)):
        warnings.warn(
            f"{len(failed)} of {len(lams)} strengths did not converge; see the path's status. "
            f"At lambda={lams[failed[0]]:g}: {about_failure(table.answers[failed[0]], names)}",
            ConvergenceWarning,
            stacklevel=3,
        )
    own = math.prod(outputs)
    coef = table.coef[:, :own].transpose(0, 2, 1)
    return Path(
        lambdas=lams,
        coef=coef.reshape(*coef.shape[:2], *outputs),
        intercept=table.intercept[:, :own].reshape(len(lams), *outputs),
        objective=table.objective,
        status=list(map(Status, table.status.tolist())),
        n_iter=table.n_iter,
        optimality=table.optimality,
        solvers=[answer.solver if answer else strengths.solver for answer in table.answers],
        ranks=[answer.worst.rank if answer else None for answer in table.answers],
        model=model,
        schema=schema,
        response=response,
        moves=table.intercept[:, own:] if response.learned else None,
    )
