"""A compressed quadratic loss with ``l1`` and ``l2``, solved by linear algebra alone.

On small data that is several times quicker than iterating, and it compiles no solver.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jaxlin.coordinates.compression import Compression
from jaxlin.coordinates.selection import declared_parts
from jaxlin.core.control import TINY, Array
from jaxlin.models.terms import L1, L2
from jaxlin.objectives.kinks import Kinks
from jaxlin.problems.problem import Problem
from jaxlin.steps.homotopy import homotopy

EXACT = 1e-10  # the relative error that a solution may show, and still be taken
FIT_WORK = 3e8  # rows times squared columns. With more, a sampled Hessian is quicker.
FIT_COLUMNS, PATH_COLUMNS = 64, 300  # with l1, where each step of the homotopy costs their square
FIT_PIVOT = 3e-3  # leaves a single fit about thirteen digits


class Exact(NamedTuple):
    """Each field has an entry for each strength."""

    coef: Array
    intercept: Array
    objective: Array
    optimality: Array


def suits_fit(problem: Problem) -> bool:
    (n, p), terms = problem.X.shape, problem.penalty.terms
    small = n * p * p <= FIT_WORK and (p <= FIT_COLUMNS or not problem.penalty.has(L1))
    return small and not problem.target.separate and all(isinstance(t, L1 | L2) for t in terms)


def suits_path(problem: Problem) -> bool:
    plain = all(isinstance(term, L1) for term in problem.penalty.terms)
    return plain and problem.shape.p <= PATH_COLUMNS and not problem.target.separate


def solve_exactly(problem: Problem, compression: Compression, lams: Array) -> Exact | None:
    """With ``l1`` times each of ``lams``, which fall. None if that is not unique and accurate."""
    A, y, p = compression.problem.X, compression.problem.target.y, problem.shape.p
    smooth, kinks = declared_parts(problem, intercept=False)
    ridge = np.zeros(p) if smooth is None else smooth.ridge
    H = A.T @ A + np.diag(2 * ridge)
    unit = H.diagonal() ** -0.5
    H, b = H * unit * unit[:, None], y @ A * unit
    factor, failed = lapack.dpotrf(H)
    if failed or not np.isfinite(unit).all():
        return None
    if isinstance(kinks, Kinks):
        kinks = Kinks(kinks.strength * unit)
        w = homotopy(H, b, kinks.strength, lams)
        residual, kink = kinks.times(lams[:, None]).residual(w, w @ H - b), lams * kinks(w)
    else:
        w = lapack.dpotrs(factor, b)[0][None]
        residual, kink = w @ H - b, 0.0
    error = abs(lapack.dpotrs(factor, residual.T)[0]).max(axis=0)
    optimality = error / (np.maximum(abs(w).max(axis=1), 1e-3 * abs(b).max()) + TINY)
    if not optimality.max() <= EXACT:
        return None
    coef = w * unit + 0.0
    loss = ((coef @ A.T - y) ** 2).sum(axis=1) / 2 + compression.constant
    intercept = coef @ compression.intercept[:-1] + compression.intercept[-1]
    return Exact(coef, intercept, loss + coef**2 @ ridge + kink, optimality)
