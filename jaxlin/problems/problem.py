"""What is to be fitted, once the input has been checked."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxlin.autodiff.landscape import ignores_shifts
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.record import Record
from jaxlin.core.threads import side_by_side
from jaxlin.core.types import Array
from jaxlin.data.base import Data, Observed, sample_index
from jaxlin.data.columns import column_moments
from jaxlin.data.in_memory import Execution, rows_in_memory
from jaxlin.data.on_host import HostRows
from jaxlin.data.row_keys import RowIds, Scheme
from jaxlin.inputs.checks import live_rows, require_finite, require_finite_spreads
from jaxlin.inputs.frames import Schema, column_keys
from jaxlin.inputs.labels import numbered
from jaxlin.inputs.linear_predictor import product
from jaxlin.inputs.series import column_names, require_aligned, require_same_columns
from jaxlin.inputs.sparse import Sparse
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.dependence import panels, triangular_factor
from jaxlin.matrices.gathered import Gathered
from jaxlin.matrices.moments import Moments, robust_centre
from jaxlin.matrices.selected import Selected
from jaxlin.matrices.sparse_gathered import SparseGathered
from jaxlin.models.model import Model, Penalty
from jaxlin.models.terms import Custom, GroupL1
from jaxlin.objectives.shape import Shape
from jaxlin.problems.plan import Placement, Summary
from jaxlin.problems.target import Target


class Given(NamedTuple):
    """The data and their options, as the user gave them."""

    X: Any
    y: Any
    weights: Any
    offset: Any
    intercept: bool
    standardize: bool
    jit: bool | None = None
    mesh: Any = None
    dense_for: str | None = None
    """What has been asked for that needs a dense X."""

    def require_aligned(self, **others: Any) -> None:
        """Refuse pandas arguments, ``others`` among them, whose rows are in different orders."""
        require_aligned(X=self.X, y=self.y, weights=self.weights, offset=self.offset, **others)
        if self.offset is not None:
            require_same_columns("y", column_names(self.y), "offset", self.offset)


class Problem(Record):
    """A model and checked data. These are in memory; ``SourceProblem`` is for any others."""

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
    jit: bool | None = None

    @property
    def shape(self) -> Shape:
        """The shape of one target's parameters."""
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

    @property
    def summary(self) -> Summary:
        return Summary(len(self.X), self.shape, self.X.size, self.sparse)

    def ignores_shifts(self, loss: RowLoss, y: Array) -> bool:
        """Whether one number can be added to all outputs, with no effect on the loss of ``y``.

        A learned parameter that is held at its start rules that out.
        """
        return self.shape.pinned is None and ignores_shifts(loss, y)

    @property
    def weight(self) -> float:
        """The total weight of the rows."""
        return len(self.X) if self.weights is None else self.weights.sum()

    @property
    def unevenness(self) -> float:
        """How many rows of these weights carry the information of one row of equal weights."""
        if self.weights is None:
            return 1.0
        shares = self.weights / self.weight
        return len(shares) * (shares @ shares)

    def moments(self, *, exact: bool) -> Moments:
        if self.sparse:
            return Moments(*self.X.moments(self.weights))
        return column_moments(self.X, self.weights, exact=exact)

    def robust_moments(self) -> Moments:
        """The moments to scale by, with a centre that no wild entry has dragged away."""
        moments = self.moments(exact=self.standardize)
        require_finite_spreads(moments.sd)
        if self.sparse or not self.intercept:
            return moments
        return moments._replace(mean=robust_centre(self.X, self.weights, moments.mean))

    def rows(self, observed: Observed, scaling: Scaling, execution: Execution) -> Data:
        """The rows with all their columns scaled, for an objective to sum over."""
        return rows_in_memory(self.X, observed, scaling, execution)

    def columns(self) -> Selected:
        """The store of columns from which :meth:`holding` selects."""
        storage: Any = SparseGathered if self.sparse else Gathered
        return storage(self.X, self.weights, self.intercept, self.shape.learned > 0)

    def holding(self, columns: Selected, wanted: Array) -> Data:
        """The columns marked, and perhaps others: ``columns.held`` then says which."""
        design, live = columns.hold(wanted), live_rows(self.weights)
        return HostRows(design, self.observed.map(lambda values: values[live]), self.live)

    def triangular_factor(self, centre: Array, scale: Array) -> Array:
        """R in the QR factorisation of the weighted, scaled columns, after any column of ones."""
        require_finite("X", self.X, self.weights)
        return triangular_factor(self.X, self.weights, centre, scale, self.intercept)

    def rotated(self, centre: Array, scale: Array, basis: Array) -> Self:
        """The problem with these combinations of the scaled columns in place of X."""
        rotated = np.empty((len(self.X), basis.shape[1]))
        for rows, panel in panels(self.X, self.weights, centre, scale):
            np.matmul(panel, basis, out=rotated[rows])
        return self.replace(X=rotated)

    def weighted(self, scheme: Scheme) -> Self:
        """A copy with the weights of folds or draws, which is good for :meth:`rows` alone."""
        multipliers = scheme(RowIds(np.arange(len(self.X))))
        return self.replace(weights=self.observed.times(multipliers).weights)

    def reweighted(self, scheme: Scheme) -> Self:
        """The problem of one fold or draw. X is not copied for it."""
        return self.weighted(scheme)

    @property
    def in_memory(self) -> bool:
        return self.summary.placement is Placement.MEMORY

    @property
    def rows_at_once(self) -> int:
        """The most rows that are at hand together."""
        return len(self.X)

    def outline(self) -> Problem | None:
        """A problem with every row's y and weight, if this process has all those in memory."""
        return self

    def numbered(self, name: str, labels: Any) -> Array:
        """A label for each row as 0, 1 and so on, or -1 in a row of weight zero."""
        numbers = np.full(len(self.X), -1)
        numbers[self.live] = numbered(name, labels, len(self.X), self.live)[1]
        return numbers

    def draw_by_keys(self) -> None:
        """Prepare for schemes that read the rows' keys, as is needed without an outline."""
        raise NotImplementedError

    def on_samples[T](self, function: Callable[[Problem], T], size: int | None) -> list[T]:
        """``function`` of a problem in memory that is like this one: here, of this one itself.

        For a source it is a sample of at most ``size`` rows from each host, the largest host first.
        """
        return [function(self)]

    def gather[T](self, work: Callable[[], T]) -> list[T]:
        """Every host's ``work()``."""
        return [work()]

    def sum_over_hosts(self, values: Array) -> Array:
        return values

    def map[T](
        self, function: Callable[[Any], T], jobs: Iterable[Any], *, threads: bool = False
    ) -> Iterable[T]:
        """``map`` for jobs that each read the rows, such as the fits to folds."""
        return side_by_side(function, jobs) if threads else map(function, jobs)

    def etas(self, coef: Array, intercept: Array) -> Array:
        """A column for each row of ``coef``, with the offset."""
        eta = product(self.X, coef.T) + intercept
        return eta if self.offset is None else eta + self.offset.reshape(len(eta), -1)

    def on_rows(self, rows: Array) -> Problem:
        y, weights, offset = self.observed.map(lambda values: values[rows])
        return self.replace(
            X=self.X[rows], target=self.target._replace(y=y), weights=weights, offset=offset
        )

    def sample(self, size: int) -> Problem:
        """A problem like this one in ``size`` of its rows, with the penalty scaled to match."""
        live = self.live
        sample = self.on_rows(live[sample_index(len(live), size)])
        return sample.replace(penalty=size / len(live) * self.penalty)

    def each_target(self) -> list[Problem]:
        if not self.target.separate:
            return [self]
        return [
            self.replace(
                target=Target(self.target.loss, np.ascontiguousarray(y)),
                offset=None if self.offset is None else self.offset[:, k],
                start=None if self.start is None else self.start[[k]],
            )
            for k, y in enumerate(self.target.y.T)
        ]


def problem_of(model: Model, data: Given, target: Target, schema: Schema) -> Problem:
    """The problem for a target, and data whose X and weights have been checked."""
    X, _, weights, offset, intercept, standardize, jit, *_ = data
    for name, flag in ("intercept", intercept), ("standardize", standardize):
        if flag not in (True, False):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    if jit not in (True, False, None):
        raise TypeError(f"jit must be True, False or None, not {jit!r}")
    offset = target.read_offset(offset, len(X), weights)
    intercept = intercept or (target.learned is not None and target.learned.shift is not None)
    tied = target.tied() if model.penalty.has(GroupL1, Custom) else target
    penalty = model.penalty.on_columns(column_keys(schema, X.shape[1]))
    jit = None if jit is None else bool(jit)
    return Problem(X, tied, weights, offset, penalty, bool(intercept), bool(standardize), jit=jit)
