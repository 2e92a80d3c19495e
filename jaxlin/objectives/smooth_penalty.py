"""The smooth terms of a penalty, which are differentiated like a loss."""

import jax
import numpy as np

from jaxlin.autodiff.evaluator import evaluate
from jaxlin.autodiff.staging import Staged
from jaxlin.core.control import Array
from jaxlin.core.record import Record, static


class SmoothPenalty(Record):
    """A function of a solver's parameters, which are ``width`` for each output in turn."""

    ridge: Array
    """The strength of ``l2`` on each of one output's parameters."""
    width: int = static()
    matrix: Array | None = None
    """The sum of the Tikhonov matrices."""
    users: tuple[tuple[Array, Staged], ...] = ()
    """Each strength, and the function that gives a value and a gradient at ``stretch * x``."""
    stretch: Array | None = None
    basis: Array | None = None
    """Maps the parameters of one output to what ``ridge`` applies to, if they differ."""

    def __call__(self, x: Array) -> Array:
        return evaluate(SmoothPenalty.value_and_gradient, self, x)[0]

    def _quadratic(self, x: Array) -> Array:
        theta = x.reshape(-1, self.width)
        theta = theta if self.basis is None else theta @ self.basis.T
        value = (self.ridge[None] * theta**2).sum()
        return value if self.matrix is None else value + (theta @ self.matrix * theta).sum()

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        value, gradient = jax.value_and_grad(self._quadratic)(x)
        for strength, function in self.users:
            own, pull = function(self.stretch * x)
            value, gradient = value + strength * own, gradient + strength * self.stretch * pull
        return value, gradient

    def each(self, theta: Array) -> tuple[Array, Array]:
        return jax.vmap(self.value_and_gradient)(theta)

    def hessian_times(self, x: Array, direction: Array) -> Array:
        return jax.jvp(lambda x: self.value_and_gradient(x)[1], (x,), (direction,))[1]

    def hessian(self, x: Array) -> Array:
        return jax.jacfwd(lambda x: self.value_and_gradient(x)[1])(x)

    def hessian_diagonal(self, x: Array) -> Array:
        """Exact for ``l2``, and otherwise of like size."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (1 if self.is_ridge else 4, len(x)))
        return abs(jax.vmap(lambda v: self.hessian_times(x, v))(signs)).mean(axis=0)

    @property
    def is_ridge(self) -> bool:
        return self.matrix is None and not self.users

    def times(self, lam: float) -> "SmoothPenalty":
        return self.replace(
            ridge=lam * self.ridge,
            matrix=None if self.matrix is None else lam * self.matrix,
            users=tuple((lam * strength, function) for strength, function in self.users),
        )

    def rescaled(self, scale: Array) -> "SmoothPenalty":
        """The same function of the parameters ``x * scale``."""
        one = scale[: self.width]
        return self.replace(
            ridge=self.ridge / one / one,
            matrix=None if self.matrix is None else self.matrix / one[None] / one[:, None],
            stretch=None if self.stretch is None else self.stretch / scale,
        )


class Embedded(Record):
    """A smooth penalty as a function of some of its parameters times ``scale``, on the host."""

    whole: SmoothPenalty
    entries: Array
    scale: Array
    size: int

    def times(self, lam: float) -> "Embedded":
        return self.replace(whole=self.whole.times(lam))

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        value, gradient = evaluate(SmoothPenalty.value_and_gradient, self.whole, self._spread(x))
        return value, gradient[self.entries] / self.scale

    def hessian_times(self, x: Array, v: Array) -> Array:
        product = evaluate(
            SmoothPenalty.hessian_times, self.whole, self._spread(x), self._spread(v)
        )
        return product[self.entries] / self.scale

    def hessian(self, x: Array) -> Array:
        if 8 * len(x) < self.size:
            return np.array([self.hessian_times(x, unit) for unit in np.eye(len(x))])
        hessian = evaluate(SmoothPenalty.hessian, self.whole, self._spread(x))
        return hessian[np.ix_(self.entries, self.entries)] / np.outer(self.scale, self.scale)

    def _spread(self, x: Array) -> Array:
        spread = np.zeros(self.size)
        spread[self.entries] = x / self.scale
        return spread
