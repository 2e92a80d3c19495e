"""The built-in models. Each is a declaration that a user could have written."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp
from jax.scipy.special import gammaln, log_ndtr

from jaxlin.core.arguments import setting
from jaxlin.core.control import is_traced
from jaxlin.core.special import log_rising_factorial, softplus
from jaxlin.models.loss import Loss, loss
from jaxlin.models.model import Model
from jaxlin.models.params import increasing, positive
from jaxlin.models.penalties import l1, l2


def builtin(regular: bool = True, **options: Any) -> Callable[[Callable[..., Array]], Loss]:
    """``jl.loss`` for a function that reads no global and, if ``regular``, is smooth and convex.

    The engine would find that out for itself, at the cost of a millisecond at each fit.
    """
    return lambda function: loss(function, **options).replace(pure=True, regular=regular)


@builtin(likelihood="scaled")
def squared_error(eta: Array, y: Array) -> Array:
    """``(eta - y)**2``"""
    return (eta - y) ** 2


@builtin(labels=(0, 1), likelihood=True)
def logistic01(eta: Array, y: Array) -> Array:
    """``log(1 + exp(eta)) - y*eta``"""
    return softplus(eta) - y * eta


@builtin(labels=(-1, 1), likelihood=True)
def logistic_pm1(eta: Array, y: Array) -> Array:
    """``log(1 + exp(-y*eta))``"""
    return softplus(-y * eta)


def _each(classes: int) -> int:
    return classes


def _all_but_one(classes: int) -> int:
    return classes - 1


@builtin(labels="classes", outputs=_each, likelihood=True)
def softmax(eta: Array, y: Array) -> Array:
    """``logsumexp(eta) - eta[y]``, with one eta for each class."""
    return logsumexp(eta) - eta[y]


@builtin(labels="classes", outputs=_all_but_one, likelihood=True)
def softmax_reference(eta: Array, y: Array) -> Array:
    """Softmax with the last class's eta fixed at 0."""
    return softmax(jnp.append(eta, 0.0), y)


@builtin(mean=jnp.exp, support=(0, jnp.inf), likelihood=True)
def poisson(eta: Array, y: Array) -> Array:
    """``exp(eta) - y*eta``"""
    return jnp.exp(eta) - y * eta


def huber(delta: float = 1.345) -> Loss:
    """``r**2 / 2`` for a residual within ``delta``, else ``delta * (abs(r) - delta/2)``."""
    return _huber.replace(name="huber", settings=(setting("delta", delta, positive=True),))


@builtin()
def _huber(eta: Array, y: Array, delta: float = 1.0) -> Array:
    r = y - eta
    return jnp.where(abs(r) <= delta, r**2 / 2, delta * (abs(r) - delta / 2))


@builtin(mean=jnp.exp, support=(1e-300, jnp.inf), likelihood="scaled")
def gamma(eta: Array, y: Array) -> Array:
    """``y*exp(-eta) + eta``"""
    return y * jnp.exp(-eta) + eta


@builtin(labels=(0, 1), likelihood=True)
def probit(eta: Array, y: Array) -> Array:
    """``-log Phi((2y - 1) * eta)``"""
    return -log_ndtr((2 * y - 1) * eta)


@builtin(labels=(0, 1), likelihood=True)
def cloglog(eta: Array, y: Array) -> Array:
    """``-y*log(1 - exp(-exp(eta))) + (1 - y)*exp(eta)``"""
    inner = jnp.clip(eta, -36, 6)  # beyond these, the loss of a 1 is linear to within rounding
    event = jnp.where(eta < 0, inner - eta, 0) - jnp.log(-jnp.expm1(-jnp.exp(inner)))
    return y * event + (1 - y) * jnp.exp((1 - y) * eta)


def quantile(tau: float = 0.5) -> Loss:
    """``tau * r`` for a residual above zero, else ``(tau - 1) * r``."""
    if not is_traced(level := setting("tau", tau)) and not 0 < level < 1:
        raise ValueError(f"tau must be between 0 and 1, not {tau!r}")
    return _quantile.replace(name="quantile", settings=(level,))


@builtin(regular=False)
def _quantile(eta: Array, y: Array, tau: float = 0.5) -> Array:
    r = y - eta
    return jnp.maximum(tau * r, (tau - 1) * r)


@builtin(regular=False, labels=(-1, 1))
def hinge(eta: Array, y: Array) -> Array:
    """``max(0, 1 - y*eta)``"""
    return jnp.maximum(0, 1 - y * eta)


def student_t(df: float = 4.0) -> Loss:
    """Minus the log density of Student's t about eta, with a learned ``scale``."""
    return _student_t.replace(name="student_t", settings=(setting("df", df, positive=True),))


@builtin(regular=False, params={"scale": positive(1.0)}, likelihood=True)
def _student_t(eta: Array, y: Array, params: dict[str, Array], df: float = 4.0) -> Array:
    z, constant = (y - eta) / params["scale"], gammaln(df / 2) - gammaln((df + 1) / 2)
    spread = params["scale"] * jnp.sqrt(df * jnp.pi)
    return (df + 1) / 2 * jnp.log1p(z**2 / df) + jnp.log(spread) + constant


@builtin(
    regular=False,
    params={"theta": positive(1.0)},
    mean=jnp.exp,
    support=(0, jnp.inf),
    likelihood=True,
)
def negative_binomial(eta: Array, y: Array, params: dict[str, Array]) -> Array:
    """Minus the log probability of a count of mean ``mu = exp(eta)`` and variance
    ``mu + mu**2 / theta``, with a learned ``theta``."""
    theta = params["theta"]
    odds = eta - jnp.log(theta)
    ways = log_rising_factorial(1.0, y) - log_rising_factorial(theta, y)
    return (theta + y) * softplus(odds) - y * odds + ways


def _even_thresholds(classes: int) -> dict[str, Any]:
    below = np.arange(1, classes)
    return {"thresholds": increasing(np.log(below / (classes - below)))}


@builtin(regular=False, labels="ordered", params=_even_thresholds, likelihood=True)
def ordinal(eta: Array, y: Array, params: dict[str, Array]) -> Array:
    """``-log(sigmoid(c[y] - eta) - sigmoid(c[y-1] - eta))``, with learned ``thresholds`` c."""
    c = params["thresholds"]
    floored, capped = y > 0, y < len(c)
    lower, upper = c[y - floored], c[y - ~capped]
    gap = jnp.where(floored & capped, upper - lower, 1e3)
    return (
        floored * softplus(lower - eta) + capped * softplus(eta - upper) - jnp.log(-jnp.expm1(-gap))
    )


def ridge(lam: float = 1.0) -> Model:
    """``squared_error + l2(lam)``"""
    return squared_error + l2(lam)


def lasso(lam: float = 1.0) -> Model:
    """``squared_error + l1(lam)``"""
    return squared_error + l1(lam)


def l1_logistic(lam: float = 1.0) -> Model:
    """``logistic01 + l1(lam)``"""
    return logistic01 + l1(lam)
