"""Centring float64 data on the host, before a trace rounds them to float32.

A column of timestamps varies only in digits that float32 lacks. The intercept absorbs any shift of
the columns or the offset, and of y too if the loss depends only on ``y - eta``.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.autodiff.by_row import slopes_at
from jaxlin.autodiff.row_loss import telling_rows
from jaxlin.autodiff.staging import stand_in
from jaxlin.core.control import namespace
from jaxlin.core.types import Array
from jaxlin.matrices.moments import robust_centre
from jaxlin.models.terms import Bounds
from jaxlin.problems.problem import Problem

FAR = 100  # standard deviations from zero, at which y would lose two of float32's seven digits
LOST = 1e-5  # a column that varies by less than this share of its mean keeps under two digits


class Origin(NamedTuple):
    """What has been subtracted. Each number is one that float32 holds exactly."""

    columns: Array
    levels: Array
    """For each output, what has to be added to the intercept at ``columns``."""
    units: Array
    """What the columns have then been divided by."""

    def inward(self, start: Array) -> Array:
        """A start in the shifted units, from rows of coefficients and then an intercept."""
        coef, intercept = start[:, :-1], start[:, -1]
        level = intercept + coef @ self.columns - self.levels
        return namespace(start).column_stack([coef * self.units[None], level])


def centred(problem: Problem, X: bool, y: bool, offset: bool) -> tuple[Problem, Origin | None]:
    """The problem with X, y and the offset shifted, for those that are marked as concrete."""
    if y and offset:
        problem = _without_offset(problem)
    if not problem.intercept:
        if X:
            _require_digits(problem)
        return problem, None
    target, live = problem.target, problem.live
    columns, levels = np.zeros(problem.shape.p), np.zeros(target.rows)
    units = np.ones(problem.shape.p)
    if X:
        moments = problem.moments(exact=False)
        columns = _rounded(robust_centre(problem.X, problem.weights, moments.mean))
        # Standardising squares each column's spread, and ignores any change of its units.
        if problem.standardize and not problem.penalty.has(Bounds):
            units = np.exp2(np.round(np.log2(moments.units)))
        problem = problem.replace(X=(problem.X - columns) / units)
    if offset and problem.offset is not None:
        middle = _rounded(np.median(problem.offset[live], axis=0))
        problem, levels = problem.replace(offset=problem.offset - middle), levels - middle
    if y and target.coding is None and (shift := _shift_of_y(problem)).any():
        problem = problem.replace(target=target._replace(y=target.y - shift))
        levels[: shift.size] += shift.ravel()[: len(levels)]
    return problem, Origin(columns, levels, units)


def _without_offset(problem: Problem) -> Problem:
    """The problem with its offset taken from y instead, if the loss moves with y."""
    target, n = problem.target, len(problem.X)
    if problem.offset is None or target.coding is not None:
        return problem
    own = problem.offset.reshape(n, -1)[:, : target.rows - problem.shape.learned]
    if own.size != target.y.size:
        return problem
    own = own.reshape(target.y.shape)
    if not _moves_with_y(problem, _rounded(own[problem.live].std(axis=0))):
        return problem
    return problem.replace(target=target._replace(y=target.y - own), offset=None)


def _shift_of_y(problem: Problem) -> Array:
    """The middle of each column of y that is far from zero, if the loss moves with it."""
    y = problem.target.y[problem.live]
    middle = np.median(y, axis=0)
    shift = _rounded(middle) * (abs(middle) > FAR * np.median(abs(y - middle), axis=0))
    if shift.size > problem.target.rows - problem.shape.learned:
        shift[1:] = 0  # only the first column can go with eta
    return shift if _moves_with_y(problem, shift) else 0 * shift


def _moves_with_y(problem: Problem, shift: Array) -> bool:
    """Whether taking ``shift`` from y has the effect of adding it to eta."""
    target = problem.target
    if not shift.any() or target.loss.integer:
        return False
    loss, rows = stand_in(target.tied().loss), telling_rows(target.y[problem.live])
    eta = np.random.default_rng(0).normal(size=(target.rows, len(rows)))
    moved = eta.copy()
    moved[: shift.size] += shift.reshape(-1, 1)[: len(moved)]
    near = slopes_at(loss, eta.reshape(*loss.shape, -1), rows - shift)[0]
    far = slopes_at(loss, moved.reshape(*loss.shape, -1), rows)[0]
    return bool(np.allclose(near, far, rtol=1e-3, atol=0) and np.ptp(near))


def _require_digits(problem: Problem) -> None:
    mean, sd, _ = problem.moments(exact=False)
    if (lost := (sd > 0) & (sd < LOST * abs(mean))).any():
        raise ValueError(
            f"column {lost.argmax()} of X varies only in digits that a trace's float32 lacks, and "
            "without an intercept it cannot be centred; fit one, or turn on jax_enable_x64"
        )


def _rounded(values: Array) -> Array:
    return np.asarray(values, np.float32).astype(float)
