"""What is to be fitted, once the input has been checked."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.control import Array
from jaxlin.data.columns import column_moments
from jaxlin.data.rows import Observed
from jaxlin.inputs.checks import live_rows
from jaxlin.inputs.frames import Schema, column_keys
from jaxlin.inputs.linear_predictor import product
from jaxlin.inputs.series import column_names, require_aligned, require_same_columns
from jaxlin.inputs.sparse import Sparse
from jaxlin.matrices.moments import Moments
from jaxlin.matrices.tiles import Tiles
from jaxlin.models.model import Model, Penalty
from jaxlin.models.terms import Custom, GroupL1
from jaxlin.objectives.shape import Shape
from jaxlin.problems.target import Target


class Given(NamedTuple):
    """As the user gave them."""

    X: Any
    y: Any
    weights: Any
    offset: Any
    intercept: bool
    standardize: bool
    dense_for: str | None = None
    """What has been asked for that needs a dense X."""

    def require_aligned(self, **others: Any) -> None:
        """Refuse pandas arguments, ``others`` among them, whose rows are in different orders."""
        require_aligned(X=self.X, y=self.y, weights=self.weights, offset=self.offset, **others)
        if self.offset is not None:
            require_same_columns("y", column_names(self.y), "offset", self.offset)


class Problem(NamedTuple):
    X: Any
    """An array or a :class:`Sparse`."""
    target: Target
    weights: Array | None
    offset: Array | None
    penalty: Penalty
    intercept: bool
    standardize: bool
    start: Array | None = None
    """One row for each output or target: its coefficients, then its intercept."""

    @property
    def shape(self) -> Shape:
        """Of one target's parameters."""
        p, learned = self.X.shape[1], self.target.learned
        if learned is None:
            return Shape(p, self.target.loss.shape, self.intercept)
        return Shape(p, learned.outputs, self.intercept, learned.params.size, learned.pinned)

    @property
    def observed(self) -> Observed:
        return Observed(self.target.y, self.weights, self.offset)

    @property
    def live(self) -> Array:
        """The numbers of the rows of positive weight."""
        return np.arange(len(self.X))[live_rows(self.weights)]

    @property
    def sparse(self) -> bool:
        return isinstance(self.X, Sparse)

    def moments(self, *, exact: bool) -> Moments:
        if self.sparse:
            return Moments(*self.X.moments(self.weights))
        return column_moments(Tiles(self.X, compact=False), self.weights, exact=exact)

    def etas(self, coef: Array, intercept: Array) -> Array:
        """A column for each row of ``coef``, with the offset."""
        eta = product(self.X, coef.T) + intercept
        return eta if self.offset is None else eta + self.offset.reshape(len(eta), -1)

    def on_rows(self, rows: Array) -> "Problem":
        y, weights, offset = self.observed.map(lambda values: values[rows])
        return self._replace(
            X=self.X[rows], target=self.target._replace(y=y), weights=weights, offset=offset
        )

    def each_target(self) -> list["Problem"]:
        if not self.target.separate:
            return [self]
        return [
            self._replace(
                target=Target(self.target.loss, np.ascontiguousarray(y)),
                offset=None if self.offset is None else self.offset[:, k],
                start=None if self.start is None else self.start[[k]],
            )
            for k, y in enumerate(self.target.y.T)
        ]


def assembled(model: Model, data: Given, target: Target, schema: Schema) -> Problem:
    """From data whose X and weights are checked, and their target."""
    X, _, weights, offset, intercept, standardize, _ = data
    for name, flag in ("intercept", intercept), ("standardize", standardize):
        if flag not in (True, False):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    offset = target.read_offset(offset, len(X), weights)
    intercept = intercept or (target.learned is not None and target.learned.shift is not None)
    tied = target.tied() if model.penalty.has(GroupL1, Custom) else target
    penalty = model.penalty.on_columns(column_keys(schema, X.shape[1]))
    return Problem(X, tied, weights, offset, penalty, bool(intercept), bool(standardize))
