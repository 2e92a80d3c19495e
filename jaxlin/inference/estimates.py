"""A fit's numbers in the order in which they are reported: intercept, coefficients, parameters."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.arguments import number
from jaxlin.core.types import Array
from jaxlin.problems.problem import Problem
from jaxlin.results.fits import Fit


class Estimates(NamedTuple):
    """The names and the layout of the numbers that are reported."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    """A column for each output, unless learned parameters follow. Then it is flat."""
    intercept: bool

    @staticmethod
    def of(problem: Problem, fit: Fit) -> Estimates:
        learned, outputs = problem.target.learned, fit.coef.shape[1:]
        intercept = problem.intercept and (learned is None or learned.shift is None)
        names = ["intercept", *fit.column_names] if intercept else fit.column_names
        shape = len(names), *outputs
        if outputs:
            names = [f"{name}:{output}" for name in names for output in fit.output_names]
        for name, value in fit.params.items():
            names += [f"{name}{list(k) if k else ''}" for k in np.ndindex(np.shape(value))]
        return Estimates(tuple(names), (len(names),) if learned else shape, intercept)

    def flat(self, coef: Array, intercept: Array, params: dict[str, Array]) -> Array:
        """A row of estimates for each of several fits, which are on each argument's first axis."""
        parts = [coef, *params.values()]
        if self.intercept:
            parts.insert(0, intercept)
        return np.hstack([np.reshape(a, (len(a), math.prod(np.shape(a)[1:]))) for a in parts])

    def of_fit(self, fit: Fit) -> Array:
        params = {name: np.array([value]) for name, value in fit.params.items()}
        return self.flat(fit.coef[None], np.array([fit.intercept]), params)[0]


def tail(level: Any) -> float:
    """The probability beyond each end of an interval."""
    if not number("level", level, positive=True) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2
