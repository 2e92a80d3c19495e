"""A linear model as an objective: ``sum(weights * loss(X @ theta + offset, y)) + penalty``.

It knows neither how X is stored nor where the rows live. It hands the kernels of ``chain_rule.py``
to its :class:`Data`, and adds the penalty to their sums.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jax.tree_util import Partial

from jaxlin.autodiff.corners import Corners
from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.control import TINY, namespace
from jaxlin.core.record import static
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.data.base import Batch, Data
from jaxlin.data.tiled import Chunk, Whole
from jaxlin.matrices.block import assembled, padded_columns
from jaxlin.matrices.matrix import Entries
from jaxlin.objectives import chain_rule
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.layout import Layout
from jaxlin.objectives.penalty_parts import Parts
from jaxlin.objectives.users_prox import UsersProx

USER_PRECISION = 3e-7  # of the largest coefficient; 1e-6 is promised
VANISHED = 1e-14  # a mean loss that is zero to within rounding
STORED_OUTPUTS = 24  # with more, each row's Hessian is too large to keep between products
FUSED_FITS = 4  # a compiled pass takes a multiple of this many points, so that few are compiled


def target_sizes(y: Array, offset: Array | None) -> Array:
    """The largest offset and a typical target, as one argument, since each costs a launch time."""
    xp = namespace(y, offset)
    targets = xp.sort(abs(y[:: len(y) // 9 + 1]), axis=None)
    return xp.array([0.0 if offset is None else abs(offset).max(), targets[len(targets) // 2]])


class LinearObjective(Objective):
    """The parameters are coefficients of the columns of ``rows``, as ``layout`` arranges them."""

    loss: RowLoss
    rows: Data
    layout: Layout
    sizes: Array
    """From :func:`target_sizes`."""
    prefers_dense: bool = static()
    gauge: Array | None = None
    """Marks the columns on which adding one number to all outputs changes no loss. The minimiser
    that is given sums to zero over the outputs there."""
    idle: Array | None = None
    """Marks the parameters that stay at zero, such as those of dependent columns."""
    learned: int = static(default=0)
    """How many of the last outputs stand for learned parameters."""
    quadratic: bool = static(default=False)
    """Whether the loss is known to be quadratic in eta."""
    corners: Corners | None = None
    """The loss's kinks, for a solver that needs them."""
    mean_weight: float = 1.0
    rare: Array | None = None
    """Marks the columns that vary in too few rows for a sample to learn about them."""
    has_sampled_scales: bool = static(default=False)
    unevenness: float = 1.0
    """How many rows of these weights carry the information of one row of equal weights."""
    sample_multiplier: float = static(default=1.0)
    """What makes a sum over a sample of the rows stand for all of them."""

    @property
    def largest_offset(self) -> Scalar:
        return self.sizes[0]

    @property
    def typical_target(self) -> Scalar:
        return self.sizes[1]

    # The value and its derivatives.

    def evaluate(self, x: Array) -> Point:
        value, gradient = self.loss_and_gradient(x)
        if self.smooth is not None:
            penalty, slope = self.smooth.value_and_gradient(x)
            value, gradient = value + penalty, gradient + slope
        return Point(x, value, self.active(gradient))

    def loss_and_gradient(self, x: Array) -> tuple[Array, Array]:
        """The loss alone and its gradient, at one point or at each row of ``x``."""
        value, gradient = self.loss_and_table(x)
        return value, self.layout.flat(gradient)

    def loss_and_table(self, x: Array) -> tuple[Array, Array]:
        """The loss alone, and its gradient in every entry of the layout's table."""
        if x.ndim > 1 and self.rows.is_fused and len(x) % FUSED_FITS:
            padded = np.pad(x, ((0, -len(x) % FUSED_FITS), (0, 0)), "edge")
            value, gradient = self.loss_and_table(padded)
            return value[..., : len(x)], gradient[..., : len(x), :]
        theta = self.layout.table(x)
        kernel = Partial(chain_rule.value_and_gradient, self.loss, theta)
        value, gradient = self.rows.sum(kernel, numbers=math.prod(theta.shape[:-1]))
        return self.sample_multiplier * value, self.sample_multiplier * gradient

    def hessian(self, x: Array, dtype: Any = float) -> Array:
        """``dtype`` is that of the products. With float32 they take less than half the time."""
        hessian = self.loss_hessian(x, dtype)
        hessian = self.fix_gauge(hessian if dtype is float else hessian.astype(float), self.gauge)
        if self.smooth is not None:
            hessian = self.smooth.added_to(hessian, x)
        if self.idle is None:
            return hessian
        xp = namespace(hessian, self.idle)
        hessian = hessian * xp.outer(1 - self.idle, 1 - self.idle)
        return hessian + xp.diag(self.idle * abs(hessian.diagonal()).max())

    def loss_hessian(self, x: Array, dtype: Any = float, unit: float | None = None) -> Array:
        """The Hessian of the loss alone, in multiples of ``unit``."""
        layout = self.layout
        entries, columns = layout.entries, None
        if self.rows.is_fused and entries is not None:
            columns, entries = padded_columns(entries, layout.width)
        wanted = None if self.rows.is_fused else entries
        kernel = chain_rule.Hessian(self.loss, layout.table(x), wanted, dtype, unit, columns)
        hessian = assembled(self.rows.sum(kernel, gram=True, numbers=layout.outputs**2), entries)
        if self.sample_multiplier == 1 and not self.rows.is_fused:
            return hessian
        return self.sample_multiplier * hessian  # a copy, as XLA's results cannot be written to

    def hessian_times(self, x: Array, direction: Array) -> Array:
        product = self._sum(chain_rule.hessian_times, x, direction)
        if self.smooth is not None:
            product = product + self.smooth.hessian_times(x, direction)
        return self.active(product)

    def hessian_diagonal(self, x: Array) -> Array:
        diagonal = self._sum(chain_rule.hessian_diagonal, x)
        return diagonal if self.smooth is None else diagonal + self.smooth.hessian_diagonal(x)

    def curvature_products(self, x: Array) -> tuple[Callable[[Array], Array], Array]:
        if self.layout.outputs > STORED_OUTPUTS:
            return super().curvature_products(x)
        curvatures = functools.partial(chain_rule.curvatures, self.loss, self.layout.table(x))
        return Objective.curvature_products(self.replace(rows=self.rows.storing(curvatures)), x)

    def _sum(self, kernel: Callable[..., Array], *vectors: Array) -> Array:
        bound = Partial(kernel, self.loss, *map(self.layout.table, vectors))
        table = self.rows.sum(bound, numbers=self.layout.outputs)
        return self.sample_multiplier * self.layout.flat(table)

    def at(self, lam: float) -> LinearObjective:
        """The objective with its penalty multiplied by ``lam``."""
        return self.replace(**Parts(self.smooth, self.nonsmooth).times(lam)._asdict())

    # Parameters that the objective does not decide.

    def active(self, values: Array) -> Array:
        if self.idle is None:
            return values
        return values * (1 - self.idle).reshape(*[1] * (values.ndim - 1), -1)

    def without_idle(self) -> tuple[Array, LinearObjective]:
        """The numbers of the parameters that can move, and the objective in those alone.

        It runs on the host. A learned parameter then costs one entry of the Hessian's diagonal,
        and not one for each column.
        """
        layout, smooth, kinks = self.layout, self.smooth, self.nonsmooth
        if self.idle is None:
            return np.arange(layout.size), self
        entries, gauge = np.flatnonzero(self.idle == 0), self.gauge
        return entries, self.replace(
            smooth=smooth and smooth.take(entries, np.ones(len(entries))),
            nonsmooth=kinks and kinks.take(entries),
            layout=layout.replace(entries=Entries(*np.divmod(entries, layout.width))),
            gauge=None if gauge is None else gauge * layout.table(self.idle == 0).all(axis=0),
            idle=None,
        )

    def fix_gauge(self, hessian: Array, gauge: Array | None) -> Array:
        """Give curvature to the shift of each column in ``gauge`` over all outputs.

        Such a shift has no slope either, so this changes no step and keeps the matrix invertible.
        """
        if gauge is None:
            return hessian
        layout, column = self.layout, self.layout.column
        size = gauge * layout.table(abs(hessian.diagonal())).mean(axis=0) / layout.outputs
        same_column = column[:, None] == column[None]
        return hessian + same_column * size.astype(hessian.dtype)[column][None]

    def gauge_among(self, marked: Array) -> Array | None:
        """The columns whose shift changes no loss, if only the parameters ``marked`` can move."""
        return None if self.gauge is None else self.layout.table(marked).all(axis=0)

    def centred(self, x: Array) -> Array:
        """``x`` with what the objective leaves free summing to zero over the outputs."""
        if self.gauge is None:
            return x
        return x - self.layout.spread(self.gauge * self.layout.table(x).mean(axis=0))

    # The sizes against which errors are judged.

    def magnitudes(self, x: Array) -> Array:
        """The intercept is left out: a large one says nothing about the precision needed.

        A learned parameter is taken to have no units, like a logarithm.
        """
        sizes = abs(self.centred(x)) * self.layout.spread(self.layout.is_slope)
        return namespace(sizes).where(self._is_learned, 1.0, sizes) if self.learned else sizes

    def error_scales(self, x: Array) -> Array:
        """The size of the user's largest coefficient, in the units of each parameter.

        A column in tiny units has a large coefficient even if it barely matters. No scale is below
        a thousandth of the largest parameter, and that is also the intercept's.
        """
        layout, magnitudes = self.layout, self.magnitudes(x)
        scale, largest = layout.spread(layout.scale), magnitudes.max(axis=-1, keepdims=True) + TINY
        own = (magnitudes / scale).max(axis=-1, keepdims=True) * scale
        return np.where(layout.spread(layout.is_slope), np.maximum(own, 1e-3 * largest), largest)

    def is_precise(self, x: Array, error: Array) -> Flag | bool:
        """Whether ``error`` is within what is promised of the coefficients in the user's units."""
        slopes = abs(self.centred(error)) * self.layout.spread(self.layout.is_slope)
        allowed = USER_PRECISION * self.error_scales(x)
        return not self.magnitudes(x).any() or (slopes <= allowed).all()

    def rounding(self, x: Array) -> Array:
        return abs(x) + self.largest_offset

    @property
    def greatest_spread(self) -> Scalar:
        return 1e3 * (1 + self.typical_target)  # eta has the units of y, or none

    # Parts of the rows.

    @property
    def row_count(self) -> int:
        return len(self.rows)

    def sample(self, size: int) -> LinearObjective:
        """An estimate of this objective from about ``size`` of its rows."""
        if size > 0.7 * len(self.rows):
            return self
        rows = self.rows.sample(size)
        return self.replace(
            rows=rows, sample_multiplier=self.sample_multiplier * len(self.rows) / len(rows)
        )

    def common_sample(self, size: int) -> LinearObjective:
        """A sample without the rare columns, which a few of its rows would send to infinity."""
        if self.rare is None:
            return self.sample(size)
        return self.sample(size).replace(idle=1 - self.active(1.0 * ~self.layout.spread(self.rare)))

    def on_host(self) -> LinearObjective:
        if not isinstance(self.rows, Chunk):
            return self
        return self.replace(rows=self.rows.on_host(), loss=self.loss.replace(jit=False))

    def chunks(self) -> Iterator[Chunk]:
        return self.rows.chunks()

    def over(self, batch: Batch | None) -> LinearObjective:
        return self.replace(rows=None if batch is None else Whole(batch))

    # What is known of its shape.

    @property
    def is_regular(self) -> bool:
        return self.loss.regular and not self._has_users_terms

    @property
    def is_convex(self) -> bool:
        return self.loss.convex and not self._has_users_terms

    @property
    def _has_users_terms(self) -> bool:
        smooth = self.smooth is not None and self.smooth.has_users
        return smooth or isinstance(self.nonsmooth, UsersProx)

    @property
    def _is_learned(self) -> Array:
        return self.layout.output >= self.layout.outputs - self.learned

    def may_have_run_off(self, point: Point) -> Array | None:
        return self._is_learned if self.learned else None

    def has_vanished(self, point: Point) -> bool:
        """Whether the loss has gone and its curvature with it, as under separation.

        With learned parameters, the way to infinity need not be a straight line.
        """
        if not self.learned or self.resists(point.x):
            return False
        if not abs(self.total(point)) < VANISHED * self.mean_weight * len(self.rows):
            return False
        near, far = (self._sum(chain_rule.hessian_diagonal, x) for x in (0 * point.x, point.x))
        return bool(abs(far).max() < 1e6 * VANISHED * abs(near).max())

    @property
    def traceable(self) -> bool:
        return self.rows.is_traceable

    @property
    def scaled_by_sample(self) -> bool:
        return self.has_sampled_scales

    @property
    def dense(self) -> bool:
        return self.prefers_dense
