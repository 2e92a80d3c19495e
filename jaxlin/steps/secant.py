"""A Hessian that is factorised once and then corrected by BFGS updates."""

import functools
from typing import Any

import numpy as np

from jaxlin.core.types import Array
from jaxlin.matrices.triangular import solution
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.kinks import GroupHessian
from jaxlin.steps.cholesky import DAMPING, Factor, Solved, factorise
from jaxlin.steps.curvature import Curvature, Dense


class UpdatedHessian:
    """``matrix + vectors.T @ diag(signs) @ vectors``, on the host."""

    def __init__(self, matrix: Array, damping: float = DAMPING) -> None:
        self.matrix, self.damping = matrix, damping
        self.vectors, self.signs = np.zeros((0, len(matrix))), np.zeros(0)
        self._factor: tuple[Any, Factor, list[Array]] | None = None

    def times(self, v: Array) -> Array:
        return self.matrix @ v + (self.signs * (self.vectors @ v)) @ self.vectors

    def update(self, old: Point, new: Point) -> None:
        """Agree with the change of gradient between two points, unless it is far from expected."""
        move, change = new.x - old.x, new.gradient - old.gradient
        predicted = self.times(move)
        observed, expected = move @ change, move @ predicted
        if 0 < 0.1 * expected < observed < 10 * expected:
            pair = change / np.sqrt(observed), predicted / np.sqrt(expected)
            self.vectors = np.vstack([self.vectors, *pair])
            self.signs = np.append(self.signs, (1, -1))

    def solve(self, scale: Array, rhs: Array, free: Array | None) -> Solved:
        """Solve by Woodbury's identity. The factor changes only if the free coordinates do."""
        key = None if free is None else free.tobytes()
        if self._factor is None or self._factor[0] != key:
            self._factor = key, factorise(self.matrix, scale, free, self.damping), []
        _, factor, known = self._factor
        solved = factor.solve(rhs)
        if not len(self.signs) or solved.indefinite:
            return solved
        known += [factor.solve(vector).step for vector in self.vectors[len(known) :]]
        inverse = np.array(known)
        core = np.diag(self.signs) + inverse @ self.vectors.T
        weights = solution(core, self.vectors @ solved.step)
        if np.isnan(weights).any():
            return solved
        return solved._replace(step=solved.step - weights @ inverse)


class Secant(Dense):
    """An :class:`UpdatedHessian` as the curvature at a point."""

    def __init__(self, objective: Objective, point: Point, hessian: UpdatedHessian) -> None:
        Curvature.__init__(self, objective, point, hessian.matrix.diagonal())
        self._hessian, self.damping = hessian, hessian.damping

    @functools.cached_property
    def matrix(self) -> Array:
        """The matrix with its updates, which only a penalty with curvature needs written out."""
        hessian = self._hessian
        return hessian.matrix + (hessian.vectors.T * hessian.signs) @ hessian.vectors

    def times(self, v: Array) -> Array:
        return self._hessian.times(v)

    def solve(
        self, rhs: Array, free: Array | None = None, group_hessian: GroupHessian | None = None
    ) -> Solved:
        if group_hessian is not None:
            return super().solve(rhs, free, group_hessian)
        return self._hessian.solve(self.scale, rhs, free)
