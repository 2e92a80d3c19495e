"""``check``: a report on a loss, before trusting a fit to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxlin.analysis.check_penalty import about_penalty
from jaxlin.autodiff.staging import Staged
from jaxlin.autodiff.users_functions import stage_scalar
from jaxlin.core.control import EPSILON
from jaxlin.core.record import Record
from jaxlin.core.types import Array
from jaxlin.fitting.reading import Needs, read_problem
from jaxlin.inputs.checks import require_finite
from jaxlin.interpreter.evaluator import evaluate
from jaxlin.models.model import ModelLike, as_model
from jaxlin.models.terms import Custom
from jaxlin.problems.problem import Given
from jaxlin.problems.target import Target
from jaxlin.solvers.newton import Newton

TARGETS = 12
DISTANCES = np.geomspace(1e-3, 2e3, 90)
BISECTIONS = 45
HUGE = 1e100  # a loss that gets this large before it overflows does so because it must


class Finding(NamedTuple):
    """One thing that is wrong with a loss or a penalty."""

    kind: str
    """One of "derivative", "overflow", "kink", "non-convex" and "prox"."""
    message: str


class Report(Record):
    """What :func:`check` found."""

    name: str
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return not self.findings

    def __repr__(self) -> str:
        if self.ok:
            return f"{self.name}: ok. It is smooth and convex, and autodiff gets it right."
        lines = [f"  {finding.kind}: {finding.message}" for finding in self.findings]
        return "\n".join([f"{self.name}:", *lines])


class _Scan(NamedTuple):
    """The loss along lines in eta, with one row for each target."""

    t: Array
    value: Array
    slope: Array
    curvature: Array

    @property
    def typical_slope(self) -> Array:
        """Its median size along each line, or 0 if it is NaN all along."""
        sizes = np.where(np.isnan(self.slope).all(axis=1, keepdims=True), 0.0, abs(self.slope))
        return np.nanmedian(sizes, axis=1, keepdims=True)


def check(
    model: ModelLike, X: Any, y: ArrayLike | None = None, *, mesh: Mesh | None = None
) -> Report:
    """Look for wrong derivatives, overflow, kinks and non-convexity in a model's loss.

    A penalty of the user's own is checked against its prox, or for a kink if it has none.

    The loss is probed as written, for a dozen of the targets in ``y``, on a grid of eta that
    reaches from 0.001 to 2000 either side of zero and of the target. So ``ok`` is evidence, not
    proof. Data that ``fit`` would refuse raise the same errors here.
    """
    model = as_model(model)
    data = Given(X, y, None, None, intercept=True, standardize=False, mesh=mesh)
    # With a solver named, a loss with kinks is read like any other.
    problem = read_problem(model, data, Needs(Newton())).problem
    require_finite("X", problem.X)
    loss, target = model.loss, problem.target
    if target.loss.separate:  # a penalty has tied the targets together
        target = Target(target.loss.for_one, target.y, separate=True)
    targets = np.unique(target.y.ravel() if target.separate else target.y, axis=0)
    targets = targets[np.arange(TARGETS) * (len(targets) - 1) // (TARGETS - 1)]
    targets = targets.astype(int if target.loss.integer else float)
    shape = target.loss.shape
    if target.learned is not None:
        loss = target.learned.extended(loss)
    staged = stage_scalar(loss, f"the loss {loss}", np.zeros(shape), targets[0], as_written=True)
    lines = np.random.default_rng(0).normal(size=(TARGETS, *shape)) if shape else np.ones(TARGETS)

    if target.learned is not None:  # they stay at their starts
        lines[:, target.learned.first :] = 0

    def scan(t: Array) -> _Scan:
        return _Scan(t, *evaluate(_along, staged, lines, targets, t))

    def place(mask: Array, t: Array) -> str:
        row, column = np.unravel_index(np.where(mask, abs(t), np.inf).argmin(), mask.shape)
        eta = np.round(t[row, column] * lines[row], 8) + 0.0
        with np.printoptions(precision=4):
            return f"at eta = {np.array(eta)}, y = {np.array(targets[row])}"

    offsets = np.concatenate([-DISTANCES, [0], DISTANCES])
    centres = targets.reshape(TARGETS, -1)[:, :1]
    with np.errstate(all="ignore"):
        grid = scan(np.sort(np.hstack([0 * centres + offsets, centres + offsets]), axis=1))
        # The distance over which a loss may have detail.
        local = np.maximum(np.minimum(abs(grid.t), abs(grid.t - centres)), 0.1)
        tests = {
            Finding(
                "derivative",
                "autodiff disagrees with finite differences {}. Check any custom derivative or "
                "stop_gradient, and maximum or abs where their branches meet.",
            ): (_disagrees(grid, local, scan), grid.t),
            Finding(
                "overflow",
                "the loss or a derivative is NaN or infinite {}, though the loss is moderate "
                "nearby. Use jax.nn.softplus, logsumexp or jnp.logaddexp, and guard the unused "
                "branch of a jnp.where.",
            ): (_breaks_down(grid), grid.t),
            Finding(
                "kink",
                "the slope jumps {}. With one eta and no params, fit allows for that. "
                "Otherwise it may stall.",
            ): _jumps(grid, local, scan),
            Finding(
                "non-convex",
                "the loss curves downwards {}. A fit finds a local minimum, which may depend on "
                "its start.",
            ): (_bends_down(grid), grid.t[:, 1:]),
        }
    findings = [
        finding._replace(message=finding.message.format(place(mask, t)))
        for finding, (mask, t) in tests.items()
        if mask.any()
    ]
    coefficients = problem.shape._replace(intercept=False, learned=0, pinned=None)
    findings += [Finding(*each) for each in about_penalty(problem.penalty, coefficients)]
    return Report(repr(model if model.penalty.has(Custom) else loss), findings)


def _along(loss: Staged, lines: Array, targets: Array, t: Array) -> tuple[Array, Array, Array]:
    def at(line: Array, y: Array, t: Array) -> tuple[Array, Array, Array]:
        (value, slope), (_, curve) = jax.jvp(lambda eta: loss(eta, y), (t * line,), (line,))
        return value, (slope * line).sum(), (curve * line).sum()

    return jax.vmap(jax.vmap(at, (None, None, 0)))(lines, targets, t)


def _disagrees(grid: _Scan, local: Array, scan: Callable[[Array], _Scan]) -> Array:
    """Where a derivative lies outside the two one-sided differences of the one below it."""
    h = 1e-6 * local + 100 * EPSILON * abs(grid.t)
    below, above = scan(grid.t - h), scan(grid.t + h)
    wrong = np.zeros(grid.t.shape, bool)
    for lower, upper in ("value", "slope"), ("slope", "curvature"):
        f, derivative = getattr(grid, lower), getattr(grid, upper)
        left, right = (f - getattr(below, lower)) / h, (getattr(above, lower) - f) / h
        # The terms inside a loss can be far larger than their sum.
        terms = abs(f) + (1 + abs(grid.t)) * grid.typical_slope
        margin = abs(right - left) + 1e-4 * abs(derivative) + 1e3 * EPSILON * terms / h
        apart = np.isfinite(derivative) & (abs(derivative - (left + right) / 2) > margin)
        # At a kink, a curvature of zero is as good as any.
        smooth = abs(above.slope - below.slope) <= 1e-2 * (abs(above.slope) + abs(below.slope))
        wrong |= apart & (smooth | (lower == "value"))
    return wrong


def _breaks_down(grid: _Scan) -> Array:
    bad = ~np.isfinite(grid.value + grid.slope + grid.curvature)
    value = np.where(bad, np.inf, abs(grid.value))
    padded = np.pad(value, ((0, 0), (1, 1)), constant_values=np.inf)
    return bad & ((np.minimum(padded[:, :-2], padded[:, 2:]) < HUGE) | bad.all(axis=1)[:, None])


def _jumps(grid: _Scan, local: Array, scan: Callable[[Array], _Scan]) -> tuple[Array, Array]:
    """Halve each interval towards the change of slope that the curvature does not explain."""

    def unexplained(a: _Scan, b: _Scan) -> Array:
        return abs(b.slope - a.slope - (b.t - a.t) * (a.curvature + b.curvature) / 2)

    # The ends are moved off the round numbers, where autodiff may give neither side's slope.
    ends = grid.t + 1e-5 * np.pi * local
    low, high = scan(ends), scan(np.hstack([ends[:, 1:], ends[:, -1:]]))
    size = abs(low.slope) + abs(high.slope) + grid.typical_slope
    for _ in range(BISECTIONS):
        middle = scan(low.t + 0.49 * (high.t - low.t))
        keep = high.t - low.t < 1e-11 * local + 10 * EPSILON * abs(low.t)
        first = unexplained(low, middle) > unexplained(middle, high)
        high = _Scan(*np.where(first & ~keep, middle, high))
        low = _Scan(*np.where(~first & ~keep, middle, low))
    return (unexplained(low, high) > 1e-5 * size) & (abs(low.value) < HUGE), low.t


def _bends_down(grid: _Scan) -> Array:
    """Where the value lies under the tangent at its neighbour, on both sides of an interval."""
    width, rise = np.diff(grid.t), np.diff(grid.value)
    left, right = grid.slope[:, :-1], grid.slope[:, 1:]
    typical = grid.typical_slope
    margin = 1e-7 * (abs(left) + abs(right) + typical)
    return (right < left - margin) & (rise <= left * width) & (rise >= right * width)
