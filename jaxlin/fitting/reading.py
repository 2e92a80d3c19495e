"""From a model and data on the host to a problem that is ready to be solved."""

import numpy as np

from jaxlin.core.arguments import require_concrete
from jaxlin.data.frames import Schema
from jaxlin.fitting.flat_directions import with_flat_directions_fixed
from jaxlin.fitting.prediction import Response
from jaxlin.fitting.problem import Data, Problem, read_unchecked
from jaxlin.models.model import Model


def read_problem(model: Model, data: Data) -> tuple[Problem, Schema, Response]:
    """The problem, and what a result needs in order to predict."""
    problem, schema, response = read_unchecked(model, data)
    require_concrete("the model, or a value that it reads,", (model, response.loss))
    problem.target.require_in_range(model.loss, problem.weights)
    with np.errstate(all="ignore"):
        return with_flat_directions_fixed(problem), schema, response
