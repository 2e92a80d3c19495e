"""A linear model on data, as an objective."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.tree_util import Partial

from jaxlin.autodiff.evaluator import evaluate
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.control import Array, namespace
from jaxlin.core.record import static
from jaxlin.data.rows import Batch, Chunk, HostRows, Whole
from jaxlin.matrices.block import Scaling
from jaxlin.objectives import chain_rule
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.nonsmooth import Nonsmooth
from jaxlin.objectives.smooth_penalty import SmoothPenalty
from jaxlin.objectives.users_prox import UsersProx

USER_PRECISION = 3e-7  # of the largest coefficient; 1e-6 is promised


def target_sizes(y: Array, offset: Array | None) -> Array:
    """The largest offset and a typical target, as one argument, since each costs a launch time."""
    xp = namespace(y, offset)
    targets = xp.sort(abs(y[:: len(y) // 9 + 1]), axis=None)
    return xp.array([0.0 if offset is None else abs(offset).max(), targets[len(targets) // 2]])


def greatest_spread(sizes: Array) -> Array:
    return 1e3 * (1 + sizes[1])  # eta has the units of y, or none


def has_users_terms(smooth: SmoothPenalty | None, nonsmooth: Nonsmooth | None) -> bool:
    """Whether a penalty has terms that are not known to be convex."""
    return (smooth is not None and bool(smooth.users)) or isinstance(nonsmooth, UsersProx)


def idle_parameters(scaling: Scaling, loss: RowLoss) -> Array:
    idle = np.append(scaling.inverse_scale == 0, [False] * scaling.intercept)
    return np.tile(1.0 * idle, loss.shape or 1)


class LinearObjective(Objective):
    """The parameters are the coefficients of the columns of ``rows.scaling``, output by output."""

    loss: RowLoss
    rows: HostRows | Chunk | Whole
    sizes: Array
    """From :func:`target_sizes`."""
    gauge: Array | None
    """Marks the columns on which the minimiser sums to zero over the outputs."""
    idle: Array | None
    """Marks the parameters that stay at zero, as those of columns that the scaling sets to zero."""
    prefers_dense: bool = static()
    rare: Array | None = None
    """Marks the columns that vary in too few rows for a sample to learn about them."""
    unevenness: Array | None = None
    """How many rows of these weights carry the information of one row of equal weights."""
    boost: float = static(default=1.0)
    """What makes a sum over a sample of the rows stand for all of them."""
    learned: int = static(default=0)
    """How many of the outputs stand for learned parameters."""

    def evaluate(self, x: Array) -> Point:
        value, gradient = self._total(chain_rule.value_and_gradient, x)
        value, gradient = self.boost * value, self.boost * gradient.ravel()
        if self.smooth is not None:
            penalty, pull = evaluate(SmoothPenalty.value_and_gradient, self.smooth, x)
            value, gradient = value + penalty, gradient + pull
        return Point(x, value, self.active(gradient))

    def evaluate_each(self, theta: Array) -> tuple[Array, Array]:
        """For separate targets, the value and gradient of each. ``theta`` has a row for each."""
        values, gradients = self._total(chain_rule.value_and_gradient, theta)
        if self.smooth is None:
            return values, gradients
        penalties, pulls = evaluate(SmoothPenalty.each, self.smooth, theta)
        return values + penalties, gradients + pulls

    def hessian(self, x: Array, *, rough: bool = False) -> Array:
        summand = chain_rule.rough_hessian_blocks if rough else chain_rule.hessian_blocks
        blocks = self.boost * self._total(summand, x, gram=True)
        hessian = chain_rule.assemble(blocks)
        # Some directions have neither slope nor curvature. Lending them curvature keeps the
        # matrix well conditioned and changes no step.
        xp = namespace(x)
        if self.gauge is not None:
            (outputs,) = self.loss.shape
            lent = self.gauge * abs(hessian.diagonal()).reshape(outputs, -1).mean(axis=0)
            hessian = hessian + xp.kron(np.full((outputs, outputs), 1 / outputs), xp.diag(lent))
        if self.smooth is not None:
            hessian = hessian + evaluate(SmoothPenalty.hessian, self.smooth, x)
        if self.idle is not None:
            hessian = hessian * xp.outer(1 - self.idle, 1 - self.idle)
            hessian = hessian + xp.diag(self.idle * abs(hessian.diagonal()).max())
        return hessian

    def hessian_times(self, x: Array, direction: Array) -> Array:
        product = self.boost * self._total(chain_rule.hessian_times, x, direction).ravel()
        if self.smooth is not None:
            product = product + evaluate(SmoothPenalty.hessian_times, self.smooth, x, direction)
        return self.active(product)

    def hessian_diagonal(self, x: Array) -> Array:
        diagonal = self.boost * self._total(chain_rule.hessian_diagonal, x).ravel()
        if self.smooth is None:
            return diagonal
        return diagonal + evaluate(SmoothPenalty.hessian_diagonal, self.smooth, x)

    def active(self, values: Array) -> Array:
        return (
            values
            if self.idle is None
            else values * (1 - self.idle).reshape(*[1] * (values.ndim - 1), -1)
        )

    def _total(self, summand: Any, *vectors: Array, gram: bool = False) -> Any:
        thetas = (vector.reshape(*self.loss.shape, -1) for vector in vectors)
        return self.rows.total(Partial(summand, self.loss, *thetas), gram=gram)

    @property
    def row_count(self) -> int:
        assert isinstance(self.rows, HostRows)
        return len(self.rows)

    def sample(self, size: int) -> "LinearObjective":
        """An estimate of this objective from about ``size`` of its rows."""
        assert isinstance(self.rows, HostRows)
        if size > 0.7 * len(self.rows):
            return self
        rows = self.rows.sample(size)
        return self.replace(rows=rows, boost=self.boost * len(self.rows) / len(rows))

    def chunks(self) -> Iterator[Chunk]:
        assert isinstance(self.rows, HostRows)
        return self.rows.chunks()

    def over(self, batch: Batch | None) -> "LinearObjective":
        return self.replace(rows=None if batch is None else Whole(batch, None))  # type: ignore[arg-type]

    def common_sample(self, size: int) -> "LinearObjective":
        """A sample without the rare columns, which a few of its rows would send to infinity."""
        sample, scaling = self.sample(size), self.rows.scaling
        if self.rare is None:
            return sample
        scaling = scaling.replace(inverse_scale=scaling.inverse_scale * ~self.rare)
        idle = 1 - self.active(1 - idle_parameters(scaling, self.loss))
        return sample.replace(rows=sample.rows.replace(scaling=scaling), idle=idle)

    def magnitudes(self, x: Array) -> Array:
        """The intercept is left out: a large one says nothing about the precision needed."""
        return abs(self.centred(x)) * self._is_slope(x)

    def is_precise(self, x: Array, error: Array) -> bool:
        """Whether ``error`` is small in the user's units too, where a column in tiny units has a
        large coefficient even if it barely matters."""
        scaling = self.rows.scaling
        slopes, error = (abs(scaling.slopes(self.centred(v))) for v in (x, error))
        largest = (slopes * scaling.inverse_scale).max(initial=0)
        size = np.fmax(largest / scaling.inverse_scale, 1e-3 * slopes.max(initial=0))
        return bool((error <= USER_PRECISION * size).all() or not largest)

    def rounding(self, x: Array) -> Array:
        return abs(x) + self.sizes[0]

    @property
    def greatest_spread(self) -> Array:
        return greatest_spread(self.sizes)

    def _is_slope(self, x: Array) -> Array:
        width, intercept = self.rows.scaling.width, self.rows.scaling.intercept
        return 1.0 * (np.arange(len(x)) % width < width - intercept)

    def centred(self, x: Array) -> Array:
        """``x`` with what the objective leaves free summing to zero over the outputs."""
        if self.gauge is None:
            return x
        theta = x.reshape(*self.loss.shape, -1)
        return (theta - (self.gauge * theta.mean(axis=0))[None]).ravel()

    @property
    def is_regular(self) -> bool:
        return self.loss.regular and not has_users_terms(self.smooth, self.nonsmooth)

    @property
    def is_convex(self) -> bool:
        return self.loss.convex and not has_users_terms(self.smooth, self.nonsmooth)

    def may_have_run_off(self, point: Point) -> Array | None:
        if not self.learned:
            return None
        own = (self.loss.shape[0] - self.learned) * self.rows.scaling.width
        return np.arange(len(point.x)) >= own

    @property
    def traceable(self) -> bool:
        return not isinstance(self.rows, HostRows)

    @property
    def scaled_by_sample(self) -> bool:
        return not self.traceable

    @property
    def dense(self) -> bool:
        return self.prefers_dense
