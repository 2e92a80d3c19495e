"""A problem whose rows are a stream's, or lie on devices or on several hosts."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from jax.tree_util import Partial

from jaxlin.core.types import Array
from jaxlin.data.base import Data, Observed
from jaxlin.data.columns import column_sums, shift_and_spread
from jaxlin.data.in_memory import Execution
from jaxlin.data.piece import Piece, Tally
from jaxlin.data.row_keys import Scheme
from jaxlin.data.source import Query, Source, outside_any_trace
from jaxlin.data.source_rows import SourceRows
from jaxlin.inputs.labels import numbered
from jaxlin.matrices.block import Scaling
from jaxlin.matrices.dependence import triangular_factor
from jaxlin.matrices.moments import Moments
from jaxlin.matrices.selected import Selected
from jaxlin.matrices.tiles import viewed_rows
from jaxlin.problems.plan import Placement, Summary, jobs_in_step
from jaxlin.problems.problem import Problem


class SourceProblem(Problem):
    """A problem that sends every sum to a source.

    Its own X and y are a few made-up rows, with the data's shapes and targets like the data's. They
    are the same on all hosts, and serve to probe the loss.
    """

    _: dataclasses.KW_ONLY
    source: Source
    placement: Placement
    tally: Tally
    is_sparse: bool
    density: float
    """The share of X's entries that are stored."""
    centre: Array
    """The columns' means, except where a wild entry has dragged one away."""
    rare: Array | None
    """Marks the columns that vary in hardly any rows."""
    share_at_hand: float
    hosts_by_size: list[int]
    scheme: Scheme | None = None
    rotation: tuple[Scaling, Array] | None = None
    """If X stands for combinations of the source's columns: their scaling, and the combinations."""

    @property
    def sparse(self) -> bool:
        return self.is_sparse

    @property
    def summary(self) -> Summary:
        entries = round(self.tally.n * self.X.shape[1] * self.density)
        return Summary(self.tally.n, self.shape, entries, self.sparse, self.placement)

    @property
    def weight(self) -> float:
        return self.tally.weight

    @property
    def unevenness(self) -> float:
        return self.tally.n * self.tally.squared_weight / self.tally.weight**2

    def moments(self, *, exact: bool) -> Moments:
        return Moments(self.tally.mean, self.tally.sd, self.rare)

    def robust_moments(self) -> Moments:
        return Moments(self.centre if self.intercept else self.tally.mean, self.tally.sd, self.rare)

    def rows(self, observed: Observed, scaling: Scaling, execution: Execution) -> Data:
        scaling, basis = self.rotation or (scaling, None)
        return SourceRows(
            self.source, self.tally.n, scaling, execution, self.scheme, self.share_at_hand, basis
        )

    def columns(self) -> Selected:
        """Every column is held, as none can be copied out. A layout's entries select."""
        p, (mean, sd, _) = self.shape.p, self.robust_moments()
        columns = Selected(p, None, self.intercept, self.shape.learned > 0)
        columns.n, columns.held = self.tally.n, np.arange(self.shape.width)
        columns.standardise(mean, sd)
        return columns

    def holding(self, columns: Selected, wanted: Array) -> Data:
        p = self.shape.p
        scaling = Scaling(columns.centre[:p], 1 / columns.scale[:p], self.shape.width > p)
        return self.rows(self.observed, scaling, self._execution)

    @property
    def _execution(self) -> Execution:
        """How to run kernels whose shapes keep changing: in NumPy, unless on devices."""
        return Execution.NUMPY if self.placement is Placement.STREAM else Execution.FUSED

    def triangular_factor(self, centre: Array, scale: Array) -> Array:
        """Factors do not add up, so each host makes a pass of its own."""
        width = self.shape.p + self.intercept
        factors = [np.zeros((0, width))]

        def add(piece: Piece) -> None:
            X, weights = piece.on_host().X, piece.observed.weights
            factor = triangular_factor(X, weights, centre, scale, self.intercept)
            factors[0] = np.linalg.qr(np.vstack([factors[0], factor]), mode="r")

        self.source.visit(Query(add, self.scheme))
        if len(self.source.hosts) == 1:
            return factors[0]
        own = np.pad(factors[0], ((0, width - len(factors[0])), (0, 0)))
        return np.linalg.qr(self.source.hosts.stack(own).reshape(-1, width), mode="r")

    def rotated(self, centre: Array, scale: Array, basis: Array) -> Self:
        ones = self.shape.width > self.shape.p
        widened = np.pad(basis, (0, int(ones)))
        if ones:
            widened[-1, -1] = 1
        rotation = Scaling(centre, 1 / scale, ones), widened
        return super().rotated(centre, scale, basis).replace(rotation=rotation)

    def weighted(self, scheme: Scheme) -> Self:
        return self.replace(scheme=scheme)

    def reweighted(self, scheme: Scheme) -> Self:
        """The problem of one fold or draw. A pass finds its moments."""
        units = self.moments(exact=True).units
        scaling = Scaling(self.tally.mean, 1 / units, intercept=True)

        def sums(piece: Piece) -> tuple[Any, ...]:
            weights = piece.observed.row_weights
            columns = piece.rows(scaling, self._execution).sum(Partial(column_sums))
            return np.count_nonzero(weights), weights @ weights, *columns

        n, squared_weight, first, second = self.source.sum(Query(sums, scheme))
        shift, sd = shift_and_spread(first[-1], first[:-1], second[:-1])
        mean = self.tally.mean + units * shift
        tally = Tally(int(n), float(first[-1]), float(squared_weight), mean, units * sd)
        return self.replace(scheme=scheme, tally=tally)

    @property
    def rows_at_once(self) -> int:
        if self.placement is Placement.STREAM:
            return min(self.tally.n, viewed_rows(self.shape.p))
        return self.tally.n

    def outline(self) -> Problem | None:
        observed = self.source.outline() if len(self.source.hosts) == 1 else None
        return observed and self._in_memory(np.zeros((len(observed.y), 0)), observed)

    def numbered(self, name: str, labels: Any) -> Array:
        """The labels of this process's rows, as numbers that all hosts agree on."""
        if (outline := self.outline()) is not None:
            return outline.numbered(name, labels)
        source, numbers = self.source, np.full(self.source.given + 1, -1)
        source.identify(by_position=True)

        def distinct_labels() -> list[Any]:
            live = source.live()
            levels, numbers[live] = numbered(name, labels, source.given, live)
            return [
                each if isinstance(each, int | float) else str(each) for each in levels.tolist()
            ]

        each_host = self.gather(distinct_labels)
        pooled = sorted(
            set(itertools.chain(*each_host)), key=lambda each: (isinstance(each, str), each)
        )
        place = {label: k for k, label in enumerate(pooled)}
        numbers = np.array([*map(place.get, each_host[source.hosts.index]), -1])[numbers]
        # An entry past any row tells each host how many labels there are.
        numbers[-1] = len(pooled) - 1
        return numbers

    def draw_by_keys(self) -> None:
        self.source.identify(by_position=False)

    def on_samples[T](self, function: Callable[[Problem], T], size: int | None) -> list[T]:
        """Results pass between hosts as JSON, so an array may come back as lists."""

        def on_own_sample() -> list[T]:
            with outside_any_trace():
                piece = self.source.sample(size or self.source.given)
            piece = piece and piece.weighted(self.scheme)
            if piece is None or not piece.has_weight:
                return []
            sample = self._in_memory(piece.X, piece.observed)
            return [function(sample.replace(penalty=sample.weight / self.weight * self.penalty))]

        results = self.gather(on_own_sample)
        return [result for host in self.hosts_by_size for result in results[host]]

    def _in_memory(self, X: Any, observed: Observed) -> Problem:
        y, weights, offset = observed
        settings = self.penalty, self.intercept, self.standardize, self.start, self.jit
        return Problem(X, self.target._replace(y=y), weights, offset, *settings)

    def gather[T](self, work: Callable[[], T]) -> list[T]:
        return self.source.hosts.gather(work)

    def sum_over_hosts(self, values: Array) -> Array:
        return self.source.hosts.sum(values)

    def map[T](
        self, function: Callable[[Any], T], jobs: Iterable[Any], *, threads: bool = False
    ) -> Iterable[T]:
        """The jobs run in step, and share their passes."""
        return self.source.lockstep.map(function, jobs, jobs_in_step(self.shape))
