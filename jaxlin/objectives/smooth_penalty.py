"""The smooth terms of a penalty: a ridge, and any others, which are differentiated like a loss."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.staging import Staged
from jaxlin.core.control import namespace
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array, Scalar
from jaxlin.interpreter.evaluator import evaluate

PROBES = 4


class CoupledTerms(Record):
    """Terms that tie parameters together, which are ``width`` for each output in turn.

    On the host, its methods are evaluated by NumPy where they can be.
    """

    width: int = static()
    matrix: Array | None = None
    """The sum of the Tikhonov matrices."""
    users: tuple[tuple[Array, Staged], ...] = ()
    """Each strength, and the function that gives a value and a gradient at ``stretch * x``."""
    stretch: Array | None = None
    rotated: tuple[Array, Array] | None = None
    """For a ridge on combinations of the parameters: its strengths, and the combinations."""

    @property
    def has_users(self) -> bool:
        return bool(self.users)

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        return evaluate(CoupledTerms._value_and_gradient, self, x)

    def hessian_times(self, x: Array, direction: Array) -> Array:
        return evaluate(CoupledTerms._hessian_times, self, x, direction)

    def hessian(self, x: Array) -> Array:
        return evaluate(CoupledTerms._hessian, self, x)

    def _quadratic(self, x: Array) -> Scalar:
        theta, value = x.reshape(-1, self.width), 0.0
        if self.matrix is not None:
            value += (theta @ self.matrix * theta).sum()
        if self.rotated is not None:
            strengths, basis = self.rotated
            value += (strengths[None] * (theta @ basis.T) ** 2).sum()
        return value

    def _value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        value, gradient = jax.value_and_grad(self._quadratic)(x)
        for strength, function in self.users:
            own, slope = function(self.stretch * x)
            value, gradient = value + strength * own, gradient + strength * self.stretch * slope
        return value, gradient

    def _hessian_times(self, x: Array, direction: Array) -> Array:
        return jax.jvp(lambda x: self._value_and_gradient(x)[1], (x,), (direction,))[1]

    def _hessian(self, x: Array) -> Array:
        return jax.jacfwd(lambda x: self._value_and_gradient(x)[1])(x)

    def times(self, lam: float) -> CoupledTerms:
        return self.replace(
            matrix=None if self.matrix is None else lam * self.matrix,
            users=tuple((lam * strength, function) for strength, function in self.users),
            rotated=self.rotated and (lam * self.rotated[0], self.rotated[1]),
        )

    def rescaled(self, scale: Array) -> CoupledTerms:
        one = scale[: self.width]
        return self.replace(
            matrix=None if self.matrix is None else self.matrix / one[None] / one[:, None],
            stretch=None if self.stretch is None else self.stretch / scale,
        )


class Embedded(Record):
    """Coupled terms as a function of some of their parameters times ``scale``, on the host."""

    whole: CoupledTerms
    entries: Array
    scale: Array
    size: int

    @property
    def has_users(self) -> bool:
        return self.whole.has_users

    def times(self, lam: float) -> Embedded:
        return self.replace(whole=self.whole.times(lam))

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        value, gradient = self.whole.value_and_gradient(self._spread(x))
        return value, gradient[self.entries] / self.scale

    def hessian_times(self, x: Array, direction: Array) -> Array:
        product = self.whole.hessian_times(self._spread(x), self._spread(direction))
        return product[self.entries] / self.scale

    def hessian(self, x: Array) -> Array:
        if 8 * len(x) < self.size:  # a few of its columns cost less than all of it
            return np.array([self.hessian_times(x, unit) for unit in np.eye(len(x))])
        hessian = self.whole.hessian(self._spread(x))
        return hessian[np.ix_(self.entries, self.entries)] / np.outer(self.scale, self.scale)

    def _spread(self, x: Array) -> Array:
        spread = np.zeros(self.size)
        spread[self.entries] = x / self.scale
        return spread


class SmoothPenalty(Record):
    """``ridge @ x**2 + others(x)``, as a function of a solver's flat parameters."""

    ridge: Array
    others: CoupledTerms | Embedded | None = None

    @staticmethod
    def on_combinations(strengths: Array, basis: Array, outputs: int) -> SmoothPenalty:
        """A ridge on ``basis @ theta``, for the parameters ``theta`` of each output."""
        width = basis.shape[1]
        return SmoothPenalty(
            np.zeros(outputs * width), CoupledTerms(width, rotated=(strengths, basis))
        )

    @property
    def is_ridge(self) -> bool:
        return self.others is None

    @property
    def has_users(self) -> bool:
        """Whether any term is a user's, and so is not known to be convex."""
        return self.others is not None and self.others.has_users

    def __call__(self, x: Array) -> Array:
        return self.value_and_gradient(x)[0]

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        value, gradient = x**2 @ self.ridge, 2 * self.ridge * x
        if self.others is None:
            return value, gradient
        own, slope = self.others.value_and_gradient(x)
        return value + own, gradient + slope

    def hessian_times(self, x: Array, direction: Array) -> Array:
        product = 2 * self.ridge * direction
        return product if self.others is None else product + self.others.hessian_times(x, direction)

    def hessian(self, x: Array) -> Array:
        return self.added_to(np.zeros((len(x), len(x))), x)

    def added_to(self, hessian: Array, x: Array) -> Array:
        """``hessian`` plus its own at ``x``. A NumPy array is written over."""
        if namespace(hessian, self.ridge, x) is np:
            hessian.flat[:: len(hessian) + 1] += 2 * self.ridge
        else:
            hessian = hessian + jnp.diag(2 * self.ridge)
        return hessian if self.others is None else hessian + self.others.hessian(x)

    def hessian_diagonal(self, x: Array) -> Array:
        """Exact for a ridge. For other terms, products with random signs give its rough size."""
        if self.others is None:
            return 2 * self.ridge
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, len(x)))
        products = [abs(self.hessian_times(x, v)) for v in signs]
        return functools.reduce(operator.add, products) / PROBES

    def times(self, lam: float) -> SmoothPenalty:
        return SmoothPenalty(lam * self.ridge, self.others and self.others.times(lam))

    def rescaled(self, scale: Array) -> SmoothPenalty:
        """The same function of the parameters ``x * scale``."""
        assert not isinstance(self.others, Embedded)
        return SmoothPenalty(
            self.ridge / scale / scale, self.others and self.others.rescaled(scale)
        )

    def take(self, entries: Array, scale: Array) -> SmoothPenalty:
        """The penalty on some of the parameters times ``scale``, with the rest at zero."""
        assert not isinstance(self.others, Embedded)
        others = self.others and Embedded(self.others, entries, scale, len(self.ridge))
        return SmoothPenalty(self.ridge[entries] / scale / scale, others)
