"""From a model and data on the host to a problem that is ready to be solved."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlin.coordinates.flat_directions import with_flat_directions_fixed
from jaxlin.core.arguments import require_concrete
from jaxlin.core.control import Array, namespace
from jaxlin.inputs.checks import as_numbers, require_finite
from jaxlin.inputs.frames import Schema, column_keys, feature_names, read_training
from jaxlin.inputs.placeholders import placeholder
from jaxlin.models.model import Model
from jaxlin.problems.problem import Given, Problem, assembled
from jaxlin.problems.target import read_target
from jaxlin.results.fits import Fit
from jaxlin.results.prediction import Response


def read_problem(model: Model, data: Given) -> tuple[Problem, Schema, Response]:
    """The problem, and what a result needs in order to predict."""
    problem, schema, response = read_unchecked(model, data)
    require_concrete("the model, or a value that it reads,", (model, response.loss))
    problem.target.require_in_range(model.loss, problem.weights)
    with np.errstate(all="ignore"):
        return with_flat_directions_fixed(problem), schema, response


def read_unchecked(model: Model, given: Given) -> tuple[Problem, Schema, Response]:
    """The problem, and what a result needs in order to predict. The model may be traced."""
    given.require_aligned()
    data, schema, weights = read_training(
        given.X, given.weights, bool(given.intercept), given.dense_for
    )
    target = read_target(model.loss, given.y, len(data), weights)
    problem = assembled(model, given._replace(X=data, weights=weights), target, schema)
    has_offset = problem.offset is not None and bool(problem.offset.any())
    return problem, schema, Response.of(model.loss, target, has_offset)


def read_start(init: Any, problem: Problem, schema: Schema) -> Array:
    """One row for each output or target: its coefficients, then its intercept."""
    p, outputs, params = (
        problem.shape.p,
        problem.target.outputs,
        init.params if isinstance(init, Fit) else {},
    )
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
