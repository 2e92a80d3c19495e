"""``fit`` under ``jax.jit``, ``vmap`` or ``grad``.

Placeholders take traced data through the usual checks. What only their values could show makes the
result NaN, with the status ``NON_FINITE``.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.landscape import is_least_at_target
from jaxlin.autodiff.staging import stand_in
from jaxlin.coordinates.dependent import DependentColumns
from jaxlin.coordinates.flat_directions import with_flat_directions_fixed
from jaxlin.core.arguments import nan_unless
from jaxlin.core.blas import single_threaded_blas
from jaxlin.core.compiled import in_callers_trace
from jaxlin.core.control import is_traced
from jaxlin.core.devices import sharded_automatically
from jaxlin.core.record import Record, static
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.data.base import Observed
from jaxlin.fitting.origin import centred
from jaxlin.fitting.reading import read_array, read_start
from jaxlin.fitting.traced_solve import Job, Traced, solve_job
from jaxlin.inputs.checks import as_offset, live_rows, require_finite
from jaxlin.inputs.placeholders import actual, holds_tracers, placeholder
from jaxlin.models.loss import Loss
from jaxlin.models.model import Model
from jaxlin.models.terms import L2, Custom
from jaxlin.objectives.penalty_parts import staged_penalty
from jaxlin.problems.plan import MAX_WHITENED, starts_robustly
from jaxlin.problems.problem import Given, Problem
from jaxlin.problems.requirements import for_trace
from jaxlin.problems.target import are_indices
from jaxlin.problems.traits import has_kinks
from jaxlin.results.fits import Fit
from jaxlin.routes.many_starts import needs_robust_start
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Ending, Request

# Half of a traced fit's compilation goes on columns that may be correlated or dependent. If X is
# concrete, its condition number shows whether they are.
WELL_CONDITIONED, INDEPENDENT = 30, 1e8
MAX_EXAMINED = 300  # columns


class _Rules(Record):
    """What has still to be done with y."""

    codes: tuple[float, ...] | None = static()
    """What its labels are to be mapped to."""
    support: tuple[float, float] | None = static()
    indices: bool = static()
    """Whether the loss indexes with it, though it declares no labels."""
    separate: bool = static()


def traced_fit(
    model: Model,
    data: Given,
    solver: Solver | None,
    init: Any,
    request: Request,
    n_classes: int | None,
) -> Fit:
    X, y, weights, offset, *_ = data
    known = placeholder(X), _placeholder_y(model.loss, y, n_classes), placeholder(weights)
    problem, schema, response = read_array(
        model, Given(*known, placeholder(offset), *data[4:7], dense_for="a traced fit")
    )
    require_finite("X", problem.X, problem.weights)
    target, shape, coding = problem.target, problem.shape, response.coding
    # Of the indices that a traced y may hold, only 0 is sure to be in range.
    known_y = 0 * target.y if holds_tracers(y) and coding is None else target.y
    target._replace(y=known_y).require_in_range(model.loss, problem.weights)
    probed = problem.replace(target=target._replace(loss=stand_in(target.loss)))
    named, solver = solver, for_trace(solver, model.penalty, shape.size, request)
    if has_kinks(probed):
        raise ValueError(
            f"the loss {model.loss} has kinks, whose solver cannot run under jax.jit, vmap or "
            "grad; fit concrete data one call at a time, or round off its kinks"
        )

    response = response.restaged(traced=True)
    loss = target.loss.replace(source=response.loss.source)
    redescending = starts_robustly(named) and needs_robust_start(probed)
    first = probed.each_target()[0].target
    least_at_y = redescending and (
        bool(first.outputs) or is_least_at_target(first.loss, first.y[problem.live])
    )
    if not (holds_tracers(X) or problem.penalty.has(Custom)):
        problem = with_flat_directions_fixed(problem)
    start, origin = None if init is None else read_start(init, problem, schema), None
    if jax.dtypes.canonicalize_dtype(float) == np.float32:
        concrete = (not holds_tracers(each) for each in (X, y, offset))
        problem, origin = centred(problem, *concrete)
    condition = np.inf if holds_tracers(X) or holds_tracers(weights) else _condition(problem)
    job = Job(
        actual(X, problem.X),
        Observed(
            actual(y, problem.target.y),
            None if weights is None else actual(weights, problem.weights),
            None if problem.offset is None else _actual_offset(offset, problem),
        ),
        loss,
        staged_penalty(problem.penalty, shape, traced=True),
        start if start is None or origin is None else origin.inward(start),
        solver,
        *request.in_trace(solver),
        shape,
        problem.standardize,
        shiftless=problem.ignores_shifts(target.loss, target.y[live_rows(problem.weights)]),
        redescending=redescending,
        least_at_y=least_at_y,
        least_norm=_may_be_undecided(problem) and not condition < INDEPENDENT,
        well_conditioned=bool(condition < WELL_CONDITIONED),
    )
    codes = coding.numbers if coding is not None and holds_tracers(y) else None
    if codes is not None and jnp.asarray(y).dtype.kind in "iu":  # float32 would merge large labels
        job = job.replace(observed=job.observed._replace(y=jnp.asarray(y, int).ravel()))
    support = model.loss.support if holds_tracers(y) else None
    rules = _Rules(codes, support, loss.integer and coding is None, target.separate)
    found, classes = in_callers_trace(_sharded_solve, job, rules)
    if coding is not None and classes is not None:
        response = response.replace(
            coding=coding.replace(found=classes.astype(jnp.asarray(y).dtype))
        )
    summary = found.objective, *found.ending.summary
    how = target, model, schema, response
    if origin is None:
        return Fit.of(summary, solver, found.coef, found.intercept, *how)
    coef, level = found.coef / origin.units[None], found.intercept + origin.levels
    intercept = level - jnp.matmul(coef, origin.columns, precision="highest")
    fit = Fit.of(summary, solver, coef, intercept, *how)
    if holds_tracers(X) or (target.learned is not None and target.learned.shift is not None):
        return fit
    level = level[: math.prod(target.outputs)].reshape(target.outputs)
    return fit.replace(anchor=(jnp.asarray(origin.columns), level))


def _condition(problem: Problem) -> float:
    """That of the scaled columns' Gram matrix, or infinity if it is not worth finding."""
    n, p = problem.X.shape
    if not 0 < p <= min(n - 1, MAX_EXAMINED) or problem.penalty.nonsmooth.terms:
        return np.inf
    with single_threaded_blas():
        found = DependentColumns(problem, np.ones(p, bool)).dependence
        return np.inf if len(found.dropped) else np.linalg.cond(found.factor) ** 2


def _may_be_undecided(problem: Problem) -> bool:
    """Whether some column has no penalty, or only a ridge whose strength is traced."""
    penalty, (n, p) = problem.penalty, problem.X.shape
    if not p or not all(isinstance(term, L2) for term in penalty.terms):
        return False
    if not is_traced(penalty) and penalty.strength(L2, p).all():
        return False
    if p > MAX_WHITENED and p + problem.intercept > n and not penalty.terms:
        raise ValueError(
            f"X has more columns than rows, and a traced fit finds the coefficients of least norm "
            f"only for up to {MAX_WHITENED:,} columns; add a weak penalty such as jl.l2(1e-3)"
        )
    return p <= MAX_WHITENED


def _placeholder_y(loss: Loss, y: Any, n_classes: int | None) -> Any:
    if not holds_tracers(y):
        return y
    if isinstance(loss.labels, str):
        if n_classes is None:
            raise ValueError(
                f"y is traced, so it cannot show how many classes the loss {loss} has; pass "
                "n_classes, with y holding 0, 1, ..., n_classes - 1"
            )
        return placeholder(y, np.arange(n_classes))
    whole_numbers = np.arange(2.0 if loss.outputs else 4.0)
    return placeholder(y, loss.labels or whole_numbers.clip(*loss.support or (0, None)))


def _actual_offset(offset: Any, problem: Problem) -> Array:
    if not (holds_tracers(offset) and problem.shape.learned):
        return actual(offset, problem.offset)
    own = actual(offset, as_offset(placeholder(offset), len(problem.X), problem.target.outputs))
    return jnp.pad(own.reshape(len(own), -1), ((0, 0), (0, problem.shape.learned)))


def _sharded_solve(job: Job, rules: _Rules) -> tuple[Traced, Array | None]:
    return sharded_automatically(_checked_solve, job, rules)


def _checked_solve(job: Job, rules: _Rules) -> tuple[Traced, Array | None]:
    y, weights, offset = job.observed
    live, valid, classes = jnp.ones(len(y), bool), jnp.array(True), None
    if weights is not None:
        live, valid = weights > 0, (weights >= 0).all() & (weights > 0).any()
    if rules.codes is not None:
        y, classes, known = _encoded(y, np.array(rules.codes), live)
        valid &= known
    if rules.support is not None:
        outside = (y < rules.support[0]) | (y > rules.support[1])
        valid &= ~(outside.reshape(len(y), -1).any(axis=1) & live).any()
    used = y[jnp.where(live, np.arange(len(y)), live.argmax())]
    if rules.indices:
        valid &= are_indices(used, job.loss.shape)
    valid &= ~job.loss.misreads(used.ravel() if rules.separate else used)
    job = job.replace(observed=Observed(y, weights, offset))
    coef, intercept, objective, ending = _each_target(job) if rules.separate else solve_job(job)
    valid &= ending.status != Status.NON_FINITE
    ending = ending._replace(
        evidence=ending.evidence._replace(finite=valid, diverges=valid & ending.evidence.diverges)
    )
    spoilt = nan_unless(valid, 1.0)
    return Traced(coef * spoilt, intercept * spoilt, objective * spoilt, ending), classes


def _encoded(y: Array, codes: Array, live: Array) -> tuple[Array, Array, Array]:
    """y as the loss takes it, its classes, and whether it holds only those."""

    def within(labels: Array) -> Array:
        return (jnp.isin(y, labels) | ~live).all()

    if len(codes) > 2:
        return 1.0 * y, jnp.asarray(codes), within(codes)
    known = jax.lax.stop_gradient(jnp.where(live, y, y[live.argmax()]))
    classes = jnp.where(within(codes), codes.astype(y.dtype), jnp.stack([known.min(), known.max()]))
    mapped = jnp.where(y == classes[1], codes[1], codes[0])
    has_both = within(classes) & (classes[0] < classes[1])
    return jnp.where(within(codes), 1.0 * y, mapped), classes, has_both


def _each_target(job: Job) -> Traced:
    def alone(y: Array, offset: Array | None, start: Array | None) -> Traced:
        observed = Observed(y, job.observed.weights, offset)
        return solve_job(
            job.replace(observed=observed, start=None if start is None else start[None])
        )

    each = jax.vmap(alone, (1, 1, 0))(job.observed.y, job.observed.offset, job.start)
    evidence = jax.tree.map(lambda field: field[each.ending.status.argmax()], each.ending.evidence)
    worst = Ending(evidence, *(jnp.max(field) for field in each.ending[1:]))
    return Traced(each.coef[:, 0], each.intercept[:, 0], jnp.sum(each.objective), worst)
