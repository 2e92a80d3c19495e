"""The derivatives of a loss, all by autodiff. For one row, with ``eta = x @ coef + intercept``:

    slope     = jax.grad(loss)(eta, y)
    curvature = jax.hessian(loss)(eta, y)

They are taken in eta alone. ``objectives/chain_rule.py`` carries them over to the coefficients.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.indexing import disagree, guarded
from jaxlin.autodiff.staging import Staged
from jaxlin.autodiff.users_functions import stage_scalar
from jaxlin.core.compiled import MAX_PROGRAMS
from jaxlin.core.control import namespace
from jaxlin.core.devices import no_mesh
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array, Flag
from jaxlin.interpreter.evaluator import evaluate
from jaxlin.interpreter.jaxprs import degrees
from jaxlin.models.loss import Loss

PROBED_ROWS, PROBED_COLUMNS = 6, 32


class RowLoss(Record):
    """A loss for one row, with its derivatives and what is known of its shape."""

    source: Loss | Staged
    """A built-in loss, or a user's that has been traced to a jaxpr for its value and its slope."""
    shape: tuple[int, ...] = static()
    """The shape of eta."""
    integer: bool = static(default=False)
    """Whether the loss needs y as an integer, to index with it."""
    separate: bool = static(default=False)
    """Whether each entry of eta has its own target and its own value."""
    summed: bool = static(default=False)
    """Whether those values are added up, for a penalty that ties the targets together."""
    regular: bool = static(default=False)
    """Whether it is known to be smooth and convex."""
    convex: bool = static(default=False)
    """Whether it is known or has been found to be convex."""
    jit: bool = static(default=False)
    """Whether it is compiled for rows that are on the host, rather than evaluated by NumPy."""

    def for_each(self, targets: int, *, summed: bool = False) -> RowLoss:
        return self.replace(shape=(targets,), separate=True, summed=summed)

    @property
    def for_one(self) -> RowLoss:
        """The inverse of :meth:`for_each`."""
        return self.replace(shape=(), separate=False, summed=False) if self.separate else self

    def __call__(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The row's value, and its slope in eta."""
        if self.separate:
            values, slopes = jax.vmap(self.for_one)(eta, y)
            return values.sum() if self.summed else values, slopes
        if isinstance(self.source, Loss):
            return jax.value_and_grad(self.source)(eta, self._as_taken(y))
        return self.source(eta, self._as_taken(y))

    def value(self, eta: Array, y: Array) -> Array:
        """The row's value alone, which for a built-in loss is much less work to trace."""
        if isinstance(self.source, Loss) and not self.separate:
            return self.source(eta, self._as_taken(y))
        return self(eta, y)[0]

    def curvature(self, eta: Array, y: Array) -> Array:
        """The row's Hessian in eta: a number, or a square matrix for a vector of etas."""
        if not self.shape:  # for one number, the slope's derivative is half the work to trace
            return self.curvature_times(eta, y, jnp.ones_like(eta))
        if isinstance(self.source, Loss) and not self.separate:
            return jax.hessian(self.source)(eta, self._as_taken(y))
        # A user's loss was traced together with its gradient, which may have a custom rule.
        return jax.jacfwd(lambda eta: self(eta, y)[1])(eta)

    def curvature_times(self, eta: Array, y: Array, direction: Array) -> Array:
        """The row's Hessian times ``direction``, which is the slope's derivative along it."""
        return self._off_cusps(jax.jvp(lambda eta: self(eta, y)[1], (eta,), (direction,))[1])

    def _off_cusps(self, curvature: Array) -> Array:
        """An eta that is exactly on a cusp has infinite curvature, which counts as none."""
        if self.regular or self.shape:
            return curvature
        return jnp.where(jnp.isinf(curvature), 0.0, curvature)

    def _as_taken(self, y: Array) -> Array:
        return y.astype(int if self.integer else float)

    def misreads(self, y: Array) -> Flag:
        """Whether an index that is out of range affects the loss of any of these targets.

        An index that comes from y is furthest out in the rows where some column is extreme.
        """
        copy = guarded(self.source) if isinstance(self.source, Staged) else None
        if copy is None:
            return np.False_
        return evaluate(_misreads, self, self.replace(source=copy), telling_rows(y))

    def operations(self, eta: Array, y: Array) -> Any:
        """The jaxpr of the row's value. It takes eta, y and then this record's own leaves."""
        return jax.make_jaxpr(lambda eta, y, loss: loss.value(eta, y))(eta, y, self)

    def is_quadratic(self, y: Array) -> bool:
        """Whether its operations show it to be a polynomial of degree two in eta."""
        return _is_quadratic(*self.signature(y))

    def signature(self, y: Array) -> tuple[Any, tuple[Any, ...]]:
        """A key for what depends on its operations alone, for targets like ``y``."""
        leaves, structure = jax.tree.flatten(self)
        return structure, tuple((np.shape(a), np.result_type(a)) for a in (*leaves, y[0]))


def telling_rows(y: Array) -> Array:
    """A few targets on which to probe a loss: some spread through y, and its columns' extremes."""
    columns = y.reshape(len(y), -1)[:, :PROBED_COLUMNS]
    spread = np.arange(PROBED_ROWS) * len(y) // PROBED_ROWS
    return y[namespace(y).concatenate([spread, columns.argmin(axis=0), columns.argmax(axis=0)])]


def zeros_of(structure: Any, kinds: tuple[Any, ...]) -> tuple[RowLoss, Array]:
    """A loss and a target with this signature."""
    *leaves, y = (np.zeros(*kind) for kind in kinds)
    return structure.unflatten(leaves), y


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _is_quadratic(structure: Any, kinds: tuple[Any, ...]) -> bool:
    loss, y = zeros_of(structure, kinds)
    with jax.enable_x64(True):
        jaxpr = loss.operations(np.zeros(loss.shape), y)
    return degrees(jaxpr, [1] + [0] * len(kinds))[0] <= 2


def _misreads(loss: RowLoss, copy: RowLoss, y: Array) -> Flag:
    """Etas lie near zero and near the target, so that the loss is likely not to be flat at both."""
    etas = np.random.default_rng(0).uniform(0.2, 0.8, (len(y), *loss.shape))
    first = y.reshape(len(y), -1)[:, 0].reshape(-1, *[1] * len(loss.shape))
    probes = jnp.concatenate([etas, etas + first]), jnp.concatenate([y, y])
    return disagree(jax.vmap(loss)(*probes)[0], jax.vmap(copy)(*probes)[0]).any()


def row_loss(
    loss: Loss, shape: tuple[int, ...], y_shape: tuple[int, ...], traced: bool = False
) -> RowLoss:
    """Snapshot ``loss`` as it is now, for an eta and a y of these shapes."""
    integer = isinstance(loss.labels, str)
    if loss.pure:
        return RowLoss(loss, shape, integer, regular=loss.regular, convex=loss.regular)

    def snapshot(integer: bool) -> RowLoss:
        y = np.zeros(y_shape, int if integer else float)
        with no_mesh():
            staged = stage_scalar(loss, f"the loss {loss}", np.zeros(shape), y, traced=traced)
        return RowLoss(staged, shape, integer)

    try:
        return snapshot(integer)
    except (TypeError, IndexError, ValueError, AssertionError) as error:
        try:
            with np.errstate(invalid="ignore"):  # A loss for floats may cast inf to y's type.
                return snapshot(not integer)
        except TypeError, IndexError, ValueError, AssertionError:
            raise error from error.__cause__
