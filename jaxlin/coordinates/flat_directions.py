"""Directions that neither the data nor a smooth penalty decide.

A spline basis holds the constant, as the intercept does, and a penalty on differences ignores it.
The Hessian is then singular, and rounding errors in the gradient send Newton's steps far along
that direction. A further term that is zero only at the least norm fixes it and changes no minimum.
"""

import numpy as np

from jaxlin.autodiff.staging import stand_in
from jaxlin.coordinates.dependent import DependentColumns, unpenalised_by_kinks
from jaxlin.core.types import Array
from jaxlin.models.model import Penalty
from jaxlin.models.terms import Custom, Tikhonov
from jaxlin.objectives.penalty_parts import penalty_parts
from jaxlin.objectives.smooth_penalty import SmoothPenalty
from jaxlin.problems.plan import MAX_SEARCHED_FOR_FLATS
from jaxlin.problems.problem import Problem

SAMPLE_ROWS = 1000  # and four more for each column
NEGLIGIBLE = 1e-9  # relative to the terms that cancel


def with_flat_directions_fixed(problem: Problem) -> Problem:
    """The problem with a term added that makes its minimiser unique, if it needs one."""
    terms, shape = problem.penalty.terms, problem.shape
    coupled = any(term.smooth and isinstance(term, Tikhonov | Custom) for term in terms)
    if not coupled or not 0 < shape.size <= MAX_SEARCHED_FOR_FLATS:
        return problem
    known = problem.replace(penalty=stand_in(problem.penalty))
    if not (unseen := _unseen_by_data(known, unpenalised_by_kinks(known))).size:
        return problem
    # A penalty sees the coefficients of the standardised columns, if there are any.
    units = problem.moments(exact=True).units if problem.standardize else np.ones(shape.p)
    smooth = penalty_parts(known.penalty, shape).smooth
    assert smooth is not None
    flat, curvature = _unseen_by_penalty(smooth, problem, unseen * units[:, None])
    if not flat.size:
        return problem
    return problem.replace(penalty=problem.penalty + Penalty((Tikhonov(curvature, flat @ flat.T),)))


def _unseen_by_data(problem: Problem, free: Array) -> Array:
    """A column for each combination of the ``free`` coefficients that changes no eta."""
    live, size = problem.live, SAMPLE_ROWS + 4 * problem.shape.p
    samples = []
    if problem.in_memory and len(live) > 4 * size:  # a sample that shows none saves a pass
        samples.append(problem.sample(size))
    for each in *samples, problem:
        if not free.any():
            return np.zeros((0, 0))
        columns = DependentColumns(each, free)
        found = columns.dependence
        if not len(found.dropped):
            return np.zeros((0, 0))
    exact = columns.are_exact(null := found.null_space)
    directions = np.zeros((len(free), exact.sum()))
    directions[free] = null[:, exact] / columns.scale[:, None]
    return directions


def _unseen_by_penalty(
    smooth: SmoothPenalty, problem: Problem, directions: Array
) -> tuple[Array, float]:
    """An orthonormal basis for those in this span, and the penalty's typical curvature."""
    shape, rng = problem.shape, np.random.default_rng(0)
    x = rng.normal(size=shape.size)
    hessian = smooth.hessian(x)[: shape.p, : shape.p]
    typical, basis = abs(hessian.diagonal()).mean(), np.linalg.qr(directions)[0]
    if not 0 < typical < np.inf:
        return np.zeros((0, 0)), 0.0
    _, sizes, combinations = np.linalg.svd(hessian @ basis, full_matrices=False)
    flat = basis @ combinations[sizes < NEGLIGIBLE * typical].T
    # A user's penalty may be flat only near x.
    move = shape.spread(flat @ rng.normal(size=flat.shape[1]))
    values = [smooth(x + reach * move) for reach in (0.0, 1e3, -1e3)]
    if np.ptp(values) > 1e-6 * abs(values[0]):
        return np.zeros((0, 0)), 0.0
    return flat, typical / 2
