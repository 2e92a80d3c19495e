"""A compressed quadratic loss with ``l1`` and ``l2``, solved by linear algebra alone.

On small data that is several times quicker than iterating, and it compiles no solver.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.coordinates.compression import Compression
from jaxlin.coordinates.selection import declared_parts
from jaxlin.core.control import TINY
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.matrices.triangular import cholesky
from jaxlin.models.terms import L1
from jaxlin.objectives.kinks import Kinks
from jaxlin.problems.problem import Problem
from jaxlin.solvers.base import Solver
from jaxlin.solvers.homotopy import Homotopy, homotopy
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.solve import Options
from jaxlin.status.verdict import Evidence, verdict

EXACT = 1e-10  # the relative error that a solution may show, and still be taken
FIT_PIVOT = 3e-3  # leaves a single fit about thirteen digits


class Exact(NamedTuple):
    """Solutions found by linear algebra. Each field has an entry for each strength."""

    coef: Array
    intercept: Array
    objective: Array
    status: Array
    optimality: Array


def exact_solver(problem: Problem) -> Solver:
    """What :func:`solve_exactly` amounts to. Without ``l1`` it is one step of Newton's method."""
    return Homotopy() if problem.penalty.has(L1) else Newton()


def solve_exactly(
    problem: Problem, compression: Compression, lams: Array, options: Options
) -> Exact | None:
    """The solutions with ``l1`` times each of the falling ``lams``, if unique and accurate."""
    A, y, p = compression.problem.X, compression.problem.target.y, problem.shape.p
    smooth, kinks = declared_parts(problem, intercept=False)
    ridge = np.zeros(p) if smooth is None else smooth.ridge
    H = A.T @ A + np.diag(2 * ridge)
    unit = H.diagonal() ** -0.5
    H, b = H * unit * unit[:, None], y @ A * unit
    factor = cholesky(H.copy())
    if factor is None or not np.isfinite(unit).all():
        return None
    if isinstance(kinks, Kinks):
        kinks = Kinks(kinks.strength * unit)
        w = homotopy(H, b, kinks.strength, lams)
        residual, kink = kinks.times(lams[:, None]).residual(w, w @ H - b), lams * kinks(w)
    else:
        w = factor.solve(b)[None]
        residual, kink = w @ H - b, np.zeros(1)
    # One more Newton step shows what rounding, or a tie in the homotopy, has left.
    error = abs(factor.solve(residual.T)).max(axis=0)
    optimality = error / (np.maximum(abs(w).max(axis=1), 1e-3 * abs(b).max()) + TINY)
    status = verdict(Evidence(certified=optimality <= min(EXACT, options.tol)))
    if (status != Status.CONVERGED.value).any():
        return None
    coef = w * unit + 0.0
    loss = ((coef @ A.T - y) ** 2).sum(axis=1) / 2 + compression.constant
    intercept = coef @ compression.intercept[:-1] + compression.intercept[-1]
    return Exact(coef, intercept, loss + coef**2 @ ridge + kink, status, optimality)
