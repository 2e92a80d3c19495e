"""A linear model solved inside the caller's trace, in the caller's precision."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.autodiff.row_minima import row_minima
from jaxlin.coordinates.scaling import Coordinates
from jaxlin.coordinates.whitening import Whitened, Whitening
from jaxlin.core.control import cond, loosened
from jaxlin.core.record import Record, static
from jaxlin.core.status import Status
from jaxlin.core.types import Array, Count, Flag, Scalar
from jaxlin.data.base import Observed
from jaxlin.data.tiled import Whole
from jaxlin.fitting.implicit import minimiser
from jaxlin.matrices.moments import traced_moments
from jaxlin.models.loss import Loss
from jaxlin.models.model import Penalty
from jaxlin.models.terms import L2
from jaxlin.objectives.linear import LinearObjective, target_sizes
from jaxlin.objectives.penalty_parts import Parts
from jaxlin.objectives.shape import Shape
from jaxlin.problems.plan import MAX_WHITENED, prefers_dense
from jaxlin.solvers.base import Solver
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.solve import Ending, solve_in_trace
from jaxlin.solvers.starts import ConstantEtas, cold_start, lowest
from jaxlin.steps.cholesky import SINGULAR

# Condition numbers at which the float32 derivatives of a wide ridge are about 3% off.
WHITENED_CONDITION, PLAIN_CONDITION = 1e4, 1e3
ROUNDING = 0.05  # of the typical residual: how far the corner of a robust start's loss is rounded


class Job(Record):
    """One target's data, model and options, as the input of a traced solve."""

    X: Array
    observed: Observed
    loss: RowLoss
    penalty: Penalty
    start: Array | None
    solver: Solver
    tol: Scalar
    max_iter: Count
    shape: Shape = static()
    standardize: bool = static(default=False)
    shiftless: bool = static(default=False)
    """Whether adding one number to all outputs leaves the loss unchanged."""
    redescending: bool = static(default=False)
    """Whether the loss needs a robust start."""
    least_at_y: bool = static(default=False)
    """Whether each row's loss is least where its eta is its y."""
    least_norm: bool = static(default=False)
    """Whether the penalty may leave dependent columns undecided."""
    well_conditioned: bool = static(default=False)
    """Whether the columns are known to be so nearly orthogonal that they need no whitening."""


class Traced(NamedTuple):
    """The result of a traced solve."""

    coef: Array
    """One row for each output."""
    intercept: Array
    objective: Scalar
    ending: Ending


def solve_job(job: Job) -> Traced:
    fixed = jax.lax.stop_gradient(job)
    live = _weights(fixed) > 0
    coordinates, objective = _objective(fixed, live, None)
    columns = whitening = None
    if _suits_whitening(job) or job.least_norm:
        assert isinstance(objective.rows, Whole)
        columns = Whitening.of(coordinates, objective.rows, _weights(fixed))
    if _suits_whitening(job):
        whitening = columns
        coordinates, objective = _objective(fixed, live, whitening)
    active = 1.0 if objective.idle is None else 1 - objective.idle
    start = _robust_start(fixed, live) if job.redescending and job.start is None else fixed.start
    if start is None:
        x = _cold_start(fixed, coordinates, objective, live)
    else:
        x = objective.centred(coordinates.inward(start[:, :-1], start[:, -1])) * active
    if job.solver.user_units and not (job.standardize or job.shape.learned):
        outer = coordinates.user_units(objective)
        x, ending = solve_in_trace(fixed.solver, outer, outer.outward(x), job.tol, job.max_iter)
        x = outer.inward(x)
    else:
        x, ending = solve_in_trace(fixed.solver, objective, x, job.tol, job.max_iter)

    # Unlike float64, float32 cannot tell a flat direction from a weak one that matters.
    doubtful = (x.dtype == np.float32) & (ending.pivot < loosened(SINGULAR, x))
    if job.redescending:  # the rows that decide some parameter may all lie on its plateau
        doubtful |= ending.pivot < loosened(SINGULAR, x)
    doubtful |= whitening is not None and ~whitening.resolved
    ending = ending._replace(
        evidence=ending.evidence._replace(certified=ending.evidence.certified & ~doubtful)
    )
    trusted = (ending.status == Status.CONVERGED) & ~_hides_derivatives(fixed, coordinates.parts)

    if job.observed.weights is not None:  # a weight of zero has a derivative too
        live |= _is_finite(fixed, *coordinates.outward(x))
    coordinates, objective = _objective(job, live, whitening)
    x = minimiser(objective, x, trusted) * active
    x = objective.centred(x)
    coef, intercept = coordinates.outward(x)
    if columns is not None and job.least_norm:
        rows = Whole.of(job.X, job.observed, coordinates.scaling, live)
        shortest = columns.shortest(coordinates, rows, _weights(job), coef)
        coef, intercept = shortest, intercept + (coef - shortest) @ coordinates.centre
    if job.shiftless:
        intercept = intercept - intercept.mean()
    return Traced(coef, intercept, objective.total(objective.evaluate(x)), ending)


def _weights(job: Job) -> Array:
    return jnp.ones(len(job.X)) if job.observed.weights is None else job.observed.weights


def _suits_whitening(job: Job) -> bool:
    """Newton's method is the same in any coordinates, and only a ridge is easily rotated."""
    shape, ridge = job.shape, all(isinstance(term, L2) for term in job.penalty.terms)
    newton = isinstance(job.solver, Newton) and job.solver.hessian != "cg"
    fits = shape.p > 0 and shape.size <= MAX_WHITENED
    return newton and ridge and fits and not job.well_conditioned


def _hides_derivatives(job: Job, parts: Parts) -> Flag:
    """Off the span of the rows of a wide X, only the ridge holds rounding errors down."""
    smooth, (n, p) = parts.smooth, job.X.shape
    if job.X.dtype != np.float32 or p < n or parts.nonsmooth or not smooth:
        return np.False_
    condition = (1 + p / n) * _weights(job).sum() / jnp.median(smooth.ridge[:p])
    return condition > (WHITENED_CONDITION if _suits_whitening(job) else PLAIN_CONDITION)


def _objective(
    job: Job, live: Array, whitening: Whitening | None
) -> tuple[Coordinates, LinearObjective]:
    weights, shape = _weights(job), job.shape
    moments = traced_moments(job.X, weights)
    coordinates = Coordinates.suiting(moments, weights.sum(), job.penalty, shape, job.standardize)
    rows = Whole.of(job.X, job.observed, coordinates.scaling, live)
    y, _, offset = jax.lax.stop_gradient(rows.batch.observed)
    objective = LinearObjective(
        *coordinates.parts,
        loss=job.loss,
        rows=rows,
        layout=coordinates.layout(job.loss, coordinates.scale),
        sizes=target_sizes(y, offset),
        gauge=1.0 * coordinates.parts.centring(shape) if job.shiftless else None,
        idle=1.0 * ~shape.present if shape.learned else None,
        learned=shape.learned,
        prefers_dense=prefers_dense(len(live), shape, job.penalty),
    )
    if whitening is None:
        return coordinates, objective
    whitened = Whitened(**vars(coordinates), whitening=whitening)
    return whitened, whitened.rotated(objective)


def _etas(job: Job, coef: Array, intercept: Array) -> Array:
    eta, offset = job.X @ coef.T + intercept[None], job.observed.offset
    return eta if offset is None else eta + offset.reshape(eta.shape)


def _is_finite(job: Job, coef: Array, intercept: Array) -> Array:
    """Marks the rows whose loss and slope are."""
    eta = _etas(job, coef, intercept)
    values, slopes = jax.vmap(job.loss)(eta.reshape(-1, *job.loss.shape), job.observed.y)
    return jnp.isfinite(values + (eta + slopes.reshape(eta.shape) ** 2).sum(axis=1))


def _cold_start(
    job: Job, coordinates: Coordinates, objective: LinearObjective, live: Array
) -> Array:
    """Zero or what cancels an offset, or if the loss is not finite there, another constant eta."""
    assert isinstance(objective.rows, Whole)
    observed = objective.rows.batch.observed
    if not (job.shape.intercept and job.solver.second_order):
        observed = observed._replace(offset=None)
    constant_etas = ConstantEtas.of(job.shape, job.X[live.argmax()], observed)
    if not job.shape.intercept:
        constant_etas = constant_etas._replace(
            unit=coordinates.inward(*coordinates.plain.outward(constant_etas.unit))
        )
    x = cold_start(objective, constant_etas)
    if job.loss.regular:
        return x
    return cond(
        objective.evaluate(objective.feasible(x)).finite,
        lambda: x,
        lambda: lowest(objective, constant_etas.constants),
    )


def _rounded_distance(eta: Array, y: Array, width: Array) -> Array:
    return jnp.hypot(eta - y, width)


def _roughly(X: Array, observed: Observed, loss: RowLoss, start: Array, shape: Shape) -> Traced:
    options = Newton(), loosened(Newton.default_tol, start), Newton.default_max_iter
    return solve_job(Job(X, observed, loss, Penalty(), start, *options, shape))


def _least_deviations(job: Job, targets: Array) -> Array:
    """Coefficients and an intercept, with the corner rounded. Targets of NaN are left out."""
    shape, known = Shape(job.shape.p, (), job.shape.intercept), ~jnp.isnan(targets)
    middle = jnp.nanmedian(targets) * shape.intercept
    start = jnp.zeros(shape.p + 1).at[-1].set(middle)
    if 0 < 2 * shape.p < len(targets):
        spread = jnp.nanmedian(jnp.where(targets == middle, np.nan, abs(targets - middle)))
        settings = (ROUNDING * jnp.nan_to_num(spread, nan=1.0),)
        distance = Loss(_rounded_distance, "distance", settings=settings)
        loss = RowLoss(distance, (), regular=True, convex=True)
        found = _roughly(
            job.X, Observed(targets, _weights(job) * known, None), loss, start[None], shape
        )
        start = jnp.append(found.coef, found.intercept)
    return jnp.where(2 * known.sum() >= (_weights(job) > 0).sum(), start, 0.0)


def _robust_start(job: Job, live: Array) -> Array:
    """Least absolute deviations from each row's best etas, and then any learned parameters."""
    (y, weights, offset), shape = job.observed, job.shape
    if job.least_at_y:
        best = y.reshape(len(y), -1)
    else:
        place, _, attained = row_minima(job.loss, y)
        best = jnp.where(attained, place, np.nan)[:, None]
    if offset is not None:
        best -= offset.reshape(len(y), -1)[:, : best.shape[1]]
    targets = jnp.where(live[None], best.T, np.nan)
    start = jax.lax.map(lambda each: _least_deviations(job, each), targets)
    start = jnp.pad(start, ((0, shape.learned), (0, 0)))
    if shape.learned:
        eta, alone = _etas(job, start[:, :-1], start[:, -1]), shape._replace(p=0, intercept=False)
        found = _roughly(
            job.X[:, :0], Observed(y, weights, eta), job.loss, jnp.zeros((shape.rows, 1)), alone
        )
        converged = found.ending.status == Status.CONVERGED
        start = start.at[:, -1].add(jnp.where(converged, found.intercept, 0.0))
    return start
