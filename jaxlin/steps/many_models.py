"""Newton steps for many small problems at once, each with a Hessian of its own, on the host.

Each array has a row for each problem. It is the method of ``proximal_model.py`` with none of its
safeguards: a problem whose Hessian is singular, or whose kinks do not settle, is only marked.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.core.types import Array
from jaxlin.objectives.kinks import Kinks
from jaxlin.steps.cholesky import SINGULAR
from jaxlin.steps.fista import Descent, Iterate, fista_step
from jaxlin.steps.proximal_model import ROUNDING, SLACK, is_negligible

ROUNDS = 8
GRADIENT_STEPS = 4  # in the first round; each later round takes half as many again


class Minimisers(NamedTuple):
    """Where each quadratic model, with its kinks, is least."""

    z: Array
    pivot: Array
    """The smallest Cholesky pivot among the free parameters, or 0 if the factorisation failed."""
    complete: Array


def minimise_models(hessians: Array, x: Array, gradient: Array, kinks: Kinks | None) -> Minimisers:
    """``kinks`` has one row of strengths for all the problems, or a row for each."""
    if kinks is None:
        step, pivot = _solved(hessians, -gradient, None)
        return Minimisers(x + step, pivot, pivot > 0)
    found = Minimisers(x.copy(), np.zeros(len(x)), np.zeros(len(x), bool))
    todo, current = np.arange(len(x)), Iterate(x, gradient)
    for k in range(ROUNDS):
        current, pivot, complete = _face_steps(hessians, kinks, x[todo], current)
        found.z[todo], found.pivot[todo], found.complete[todo] = current.z, pivot, complete
        if not (left := np.flatnonzero(~complete)).size:
            break
        todo, hessians = todo[left], hessians[left]
        kinks, current = jax.tree.map(
            lambda a, left=left: a[left] if a.ndim > 1 else a, (kinks, current)
        )
        current = _gradient_steps(hessians, kinks, current, round(GRADIENT_STEPS * 1.5**k))
    return found


def _face_steps(
    hessians: Array, kinks: Kinks, x: Array, old: Iterate
) -> tuple[Iterate, Array, Array]:
    """Newton's steps with all that is at a kink held there, their pivots, and which are final."""
    face = kinks.face(old.z)
    matrices = hessians if face.group_hessian is None else hessians + face.group_hessian.matrix()
    step, pivot = _solved(matrices, -kinks.residual(*old), face.free)
    z = face.slide(step)
    new = Iterate(z, old.slope + np.matvec(hessians, z - old.z))
    settled = face.free | (abs(kinks.residual(*new)) <= SLACK * kinks.total_strength)
    complete = (pivot > 0) & (settled & (z == old.z + step)).all(axis=1)
    if face.group_hessian is not None:  # the norms curve, so one step is not exact
        complete &= is_negligible(step, x, z, ROUNDING)
    change = np.vecdot(old.slope + new.slope, z - old.z) / 2 + kinks.change(old.z, z)
    kept = (complete | (change < 0))[:, None]
    return Iterate(*np.where(kept, new, old)), pivot, complete


def _gradient_steps(hessians: Array, kinks: Kinks, start: Iterate, steps: int) -> Iterate:
    metric, descent = kinks.metric(_diagonals(hessians)), Descent.at(start)
    for _ in range(steps):
        descent = fista_step(lambda v: np.matvec(hessians, v), metric, kinks, descent)
    return descent.current


def _diagonals(matrices: Array) -> Array:
    diagonals = matrices.diagonal(axis1=1, axis2=2)
    return np.where(diagonals > 0, diagonals, 1.0)


def _solved(matrices: Array, rhs: Array, free: Array | None) -> tuple[Array, Array]:
    """The solutions in the ``free`` parameters, and the pivots at a unit diagonal."""
    unit = _diagonals(matrices) ** -0.5
    if free is not None:
        unit *= free
    scaled = matrices * unit[:, None]
    scaled *= unit[:, :, None]
    if free is not None:
        np.einsum("kii->ki", scaled)[:] += ~free
    pivot = _least_pivots(scaled)
    failed = ~(pivot > 0)
    scaled[failed], unit[failed] = np.eye(rhs.shape[1]), 0
    return unit * np.linalg.solve(scaled, (unit * rhs)[..., None])[..., 0], pivot


def _least_pivots(matrices: Array) -> Array:
    """NumPy fails a whole stack for one matrix, so those that fail are found by halving it."""
    try:
        pivots = np.linalg.cholesky(matrices).diagonal(axis1=1, axis2=2).min(axis=1) ** 2
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.zeros(1)
        return np.concatenate([_least_pivots(half) for half in np.array_split(matrices, 2)])
    return np.where(pivots > SINGULAR, pivots, 0.0)
