"""The built-in models. Each is a declaration that a user could have written."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp, softplus

from jaxlin.core.arguments import number
from jaxlin.models.loss import Loss, loss
from jaxlin.models.model import Model
from jaxlin.models.penalties import l1, l2


def builtin(**options: Any) -> Callable[[Callable[..., Array]], Loss]:
    """``jl.loss`` for a function that reads no global, which saves a millisecond at each fit."""
    return lambda function: loss(function, **options).replace(pure=True)


@builtin()
def squared_error(eta: Array, y: Array) -> Array:
    """``(eta - y)**2``"""
    return (eta - y) ** 2


@builtin(labels=(0, 1))
def logistic01(eta: Array, y: Array) -> Array:
    """``log(1 + exp(eta)) - y*eta``"""
    return softplus(eta) - y * eta


@builtin(labels=(-1, 1))
def logistic_pm1(eta: Array, y: Array) -> Array:
    """``log(1 + exp(-y*eta))``"""
    return softplus(-y * eta)


@builtin(labels="classes", outputs=lambda classes: classes)
def softmax(eta: Array, y: Array) -> Array:
    """``logsumexp(eta) - eta[y]``, with one eta for each class."""
    return logsumexp(eta) - eta[y]


@builtin(labels="classes", outputs=lambda classes: classes - 1)
def softmax_reference(eta: Array, y: Array) -> Array:
    """Softmax with the last class's eta fixed at 0."""
    return softmax(jnp.append(eta, 0.0), y)


@builtin(mean=jnp.exp, support=(0, jnp.inf))
def poisson(eta: Array, y: Array) -> Array:
    """``exp(eta) - y*eta``"""
    return jnp.exp(eta) - y * eta


def huber(delta: float = 1.345) -> Loss:
    """``r**2 / 2`` for a residual within ``delta``, else ``delta * (abs(r) - delta/2)``."""
    return _huber.replace(name="huber", settings=(number("delta", delta, positive=True),))


@builtin()
def _huber(eta: Array, y: Array, delta: float = 1.0) -> Array:
    r = y - eta
    return jnp.where(abs(r) <= delta, r**2 / 2, delta * (abs(r) - delta / 2))


def ridge(lam: float = 1.0) -> Model:
    """``squared_error + l2(lam)``"""
    return squared_error + l2(lam)


def lasso(lam: float = 1.0) -> Model:
    """``squared_error + l1(lam)``"""
    return squared_error + l1(lam)


def l1_logistic(lam: float = 1.0) -> Model:
    """``logistic01 + l1(lam)``"""
    return logistic01 + l1(lam)
