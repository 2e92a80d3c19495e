"""A user's nonsmooth penalty, known only by its value and its prox."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.autodiff.staging import Staged
from jaxlin.core.control import EPSILON, loosened, namespace, tiny
from jaxlin.core.record import static
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.interpreter.evaluator import evaluate
from jaxlin.objectives.nonsmooth import Nonsmooth

INSTANT = 1e-30  # a step so short that the prox only enforces constraints


class UsersProx(Nonsmooth):
    """``strength * function(stretch * x)``"""

    function: Staged
    """Gives the value and the gradient."""
    proximal: Staged
    strength: Array
    stretch: Array
    penalised: Array
    """Marks the parameters that the function sees. The others are intercepts."""
    entries: Array | None = None
    """Where the parameters lie among all that the functions take, if some are held at zero."""
    size: int = static(default=0)

    def take(self, entries: Array) -> UsersProx:
        taken = {"stretch": self.stretch[entries], "penalised": self.penalised[entries]}
        return self.replace(**taken, entries=entries, size=len(self.stretch))

    def _staged(self, function: Staged, w: Array, *args: Array) -> Any:
        if self.entries is None:
            return function(w, *args)
        results = function(jnp.zeros(self.size).at[self.entries].set(w), *args)
        return jax.tree.map(lambda a: a[self.entries] if a.ndim else a, results)

    def __call__(self, x: Array) -> Array:
        return evaluate(UsersProx._value, self, x)

    def _value(self, x: Array) -> Array:
        # Rounding can leave a point just outside a constraint, where the value is infinite.
        w, instant = self.stretch * x, jnp.asarray(loosened(INSTANT, x), float)
        value = self._staged(self.function, w)[0]
        inside = self._staged(self.function, self._staged(self.proximal, w, instant))[0]
        value = jnp.where(value == jnp.inf, inside, value)
        return self.strength * jnp.where(value == jnp.inf, 0.0, value)

    def change(self, old: Array, new: Array) -> Array:
        return evaluate(UsersProx._change, self, old, new)

    def _change(self, old: Array, new: Array) -> Array:
        """The slope midway gives a small change to many more digits, unless it is across a kink."""
        before, after = jax.vmap(self._value)(jnp.stack([old, new]))
        _, midway = self._staged(self.function, self.stretch * (old + new) / 2)
        slope = self.strength * self.stretch * midway
        sloped = jnp.where(new == old, 0.0, slope * (new - old)).sum()
        agrees = abs(sloped - (after - before)) <= 16 * loosened(EPSILON, new) * abs(before)
        return jnp.where(agrees, sloped, after - before)

    def metric(self, scale: Array) -> Array:
        xp, squares = namespace(scale), self.stretch**2
        logarithms = xp.where(self.penalised, xp.log(scale / squares), 0.0)
        typical = xp.exp(logarithms.sum() / self.penalised.sum())
        return xp.where(self.penalised, squares * typical, scale)

    def prox(self, v: Array, step: Array) -> Array:
        return evaluate(UsersProx._prox, self, v, step)

    def _prox(self, v: Array, step: Array) -> Array:
        step = (step * self.stretch**2 * self.penalised).max() * self.strength
        return self._staged(self.proximal, self.stretch * v, step) / self.stretch

    def prox_jacobian(self, v: Array, step: Array) -> Array:
        return evaluate(UsersProx._prox_jacobian, self, v, step)

    def _prox_jacobian(self, v: Array, step: Array) -> Array:
        # The slope of a norm at zero is NaN, and there a prox is constant.
        return jnp.nan_to_num(jax.jacfwd(self._prox)(v, step), posinf=0, neginf=0)

    def residual(self, x: Array, gradient: Array) -> Array:
        """The subgradient that a proximal step shows, if it is short yet clear of rounding."""
        xp, unit = namespace(x), 1 / self.metric(1 + 0 * x)
        size = xp.where(abs(x).max() > 0, abs(x).max(), 1.0)
        step = 1e-3 * unit * size / (abs(unit * gradient).max() + tiny(x) ** 0.5)
        return (x - self.prox(x - step * gradient, step)) / step

    def feasible(self, x: Array) -> Array:
        return self.prox(x, loosened(INSTANT, x) / self.metric(1 + 0 * x))

    def resists(self, direction: Array) -> Flag:
        far = 1e6 * direction
        walled = abs(self.feasible(far) - far).max() > 1e-3 * abs(far).max()
        return walled | (self(2 * far) > self(far))

    @property
    def shiftable(self) -> Array:
        return ~self.penalised

    def zeroed(self) -> Array:
        v = np.random.default_rng(0).normal(size=len(self.stretch)) / self.stretch
        step = 1 / self.metric(np.ones(len(v)))
        shrinks = self.strength > 0 and not self.feasible(0 * v).any()  # unlike a simplex
        return (self.prox(v, step / INSTANT) == 0) & (self.prox(-v, step / INSTANT) == 0) & shrinks

    def times(self, lam: Scalar) -> UsersProx:
        return self.replace(strength=lam * self.strength)

    def rescaled(self, scale: Array) -> UsersProx:
        return self.replace(stretch=self.stretch / scale)
