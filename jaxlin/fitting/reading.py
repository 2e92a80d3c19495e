"""From a model and data, wherever they live, to a problem that is ready to be solved."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlin.autodiff.staging import stand_in
from jaxlin.coordinates.flat_directions import with_flat_directions_fixed
from jaxlin.core.arguments import traced_error
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.control import is_traced, namespace
from jaxlin.core.types import Array
from jaxlin.data.shards import Shards, is_on_devices
from jaxlin.data.source import Source, hosts_of, outside_any_trace
from jaxlin.data.stream import Stream
from jaxlin.inputs.batches import Batches, Mapped, Part
from jaxlin.inputs.checks import as_numbers, require_finite
from jaxlin.inputs.frames import Schema, column_keys, feature_names, read_training
from jaxlin.inputs.placeholders import placeholder
from jaxlin.inputs.sparse import is_scipy
from jaxlin.models.model import Model
from jaxlin.objectives.penalty_parts import staged_penalty
from jaxlin.problems import plan as plans
from jaxlin.problems.census import take_census
from jaxlin.problems.problem import Given, Problem, problem_of
from jaxlin.problems.target import read_target
from jaxlin.problems.traits import has_kinks
from jaxlin.results.fits import Fit
from jaxlin.results.prediction import Response
from jaxlin.solvers.base import Solver

KINKS = (
    "a loss with kinks, whose solver keeps numbers for every row; fit rows in memory, or round off "
    "its kinks"
)


class Needs(NamedTuple):
    """What a call asks of its data, beyond sums over their rows."""

    solver: Solver | None = None
    progress: bool | None = None
    settings: Any = None
    """The options that all hosts have to have in common."""
    array_for: str | None = None
    """An option that takes all the rows at once, and the reason."""
    streams_maps: bool = False
    """Whether a large memory map is to be streamed, or else read in place."""


class Reading(NamedTuple):
    """A problem, and what a result needs in order to predict."""

    problem: Problem
    schema: Schema
    response: Response

    @property
    def reads_tracers(self) -> bool:
        """Whether a user's function has closed over a value that JAX is tracing."""
        penalty = staged_penalty(self.problem.penalty, self.problem.shape)
        return is_traced((self.response.declared, self.response.loss, penalty))

    def checked(self) -> Reading:
        """Make the checks that need the values of the loss and the penalty."""
        problem = self.problem
        problem.target.require_in_range(self.response.declared, problem.weights)
        with np.errstate(all="ignore"):
            return self._replace(problem=with_flat_directions_fixed(problem))


def read_problem(model: Model, data: Given, needs: Needs) -> Reading:
    """The checked problem, for a call that cannot be traced."""
    reading = read_anywhere(model, data, needs)
    if reading.reads_tracers:
        raise traced_error("the model, or a value that it reads,")
    return reading.checked()


def read_anywhere(model: Model, data: Given, needs: Needs) -> Reading:
    """Rows stay where they are, unless the call needs an array and this process can make one."""
    source = _as_source(model, data, needs)
    if source is None:
        return read_array(model, data)
    reason = needs.array_for or _array_for_solver(source, needs.solver)
    if reason is None:
        with np.errstate(all="ignore"), single_threaded_blas(), outside_any_trace():
            problem, target = take_census(model, source, data, (needs.solver, needs.settings))
            probed = problem.replace(target=target._replace(loss=stand_in(target.loss)))
            if needs.solver is not None or not has_kinks(probed):
                response = Response.of(model.loss, target, problem.offset is not None)
                return Reading(problem, source.schema, response)
        reason = KINKS
    if isinstance(data.X, Batches) or len(source.hosts) > 1:
        raise ValueError(f"{source.name} cannot serve {reason}")
    return read_array(model, data)


def _as_source(model: Model, data: Given, needs: Needs) -> Source | None:
    """The stream or the shards, or None if the data are best read as one array on the host."""
    X, given, hosts = data.X, Part(*data[:4]), hosts_of(data.mesh)
    if isinstance(X, Batches):
        if any(part is not None for part in given[1:]):
            raise ValueError(
                "a stream's blocks hold its y, weights and offset; pass none beside it"
            )
        return Stream(X, model.loss, hosts, needs.progress)
    if data.mesh is not None and is_scipy(X):  # only the host multiplies by a sparse X
        whole = Batches(lambda: [given])
        return Stream(whole, model.loss, hosts, needs.progress) if len(hosts) > 1 else None
    if data.mesh is not None or is_on_devices(X):
        return Shards(given, data.mesh, model.loss)
    is_map = isinstance(X, np.memmap) and X.ndim == 2 and needs.streams_maps
    if not is_map or getattr(needs.solver, "prefers_trace", False):
        return None
    streams = plans.streams_memory_map(len(X), X.shape[1], X.nbytes)
    return Stream(Mapped(given), model.loss, hosts, needs.progress) if streams else None


def _array_for_solver(source: Source, solver: Solver | None) -> str | None:
    if getattr(solver, "finds_kinks", False):
        return KINKS
    if getattr(solver, "takes_batches", False) and (
        isinstance(source, Shards) or len(source.hosts) > 1
    ):
        return "minibatches, which take the rows one after another; leave batch_size out"
    return None


def read_array(model: Model, given: Given) -> Reading:
    """The problem for data on the host. The model may be traced."""
    given.require_aligned()
    data, schema, weights = read_training(
        given.X, given.weights, bool(given.intercept), given.dense_for
    )
    target = read_target(model.loss, given.y, len(data), weights)
    problem = problem_of(model, given._replace(X=data, weights=weights), target, schema)
    has_offset = problem.offset is not None and bool(problem.offset.any())
    return Reading(problem, schema, Response.of(model.loss, target, has_offset))


def read_start(init: Any, problem: Problem, schema: Schema) -> Array:
    """One row for each output or target: its coefficients, then its intercept."""
    p = problem.shape.p
    outputs = problem.target.outputs
    params = init.params if isinstance(init, Fit) else {}
    if hasattr(init, "coef") and not hasattr(init, "iloc"):
        init = _in_order(init, schema), init.intercept
    paired = isinstance(init, tuple) and len(init) == 2
    paired = paired and (isinstance(init[0], Mapping) or np.ndim(init[0]) > 0)
    given: Any = init if paired else (init, 0.0)
    given = column_keys(schema, p).arranged("init", given[0]), given[1]
    coef, intercept = (a if namespace(a) is not np else as_numbers("init", a) for a in given)
    if coef.shape != (p, *outputs) or intercept.shape not in ((), outputs):
        raise ValueError(
            f"init has coefficients of shape {coef.shape} and an intercept of shape "
            f"{intercept.shape}, but the model's are {(p, *outputs)} and {outputs}"
        )
    xp = namespace(coef, intercept)
    start = xp.concatenate([coef, xp.broadcast_to(intercept, (1, *outputs))], dtype=float)
    require_finite("init", placeholder(start))
    start, learned = xp.atleast_2d(start.T), problem.target.learned
    return start if learned is None else learned.start(start, params)


def _in_order(earlier: Any, schema: Schema) -> Array:
    """An earlier result's coefficients, rearranged if it had the same columns in another order."""
    theirs, mine = feature_names(getattr(earlier, "schema", None)), feature_names(schema)
    if theirs is None or mine is None or theirs == mine or sorted(theirs) != sorted(mine):
        return earlier.coef
    position = {name: j for j, name in enumerate(theirs)}
    return earlier.coef[np.array([position[name] for name in mine])]
