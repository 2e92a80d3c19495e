"""The functions with which users declare penalties on the coefficients."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxlin.core.arguments import nan_unless, setting
from jaxlin.core.control import is_traced, namespace, tiny
from jaxlin.core.naming import Names, split_names
from jaxlin.core.types import Array, JaxArray, Scalar
from jaxlin.models.groups import read_groups
from jaxlin.models.model import Penalty
from jaxlin.models.terms import L1, L2, Bounds, ByName, Custom, GroupL1, Tikhonov

PerColumn = ArrayLike | Mapping[Any, Any] | None
"""In the order of the columns, or as a dict or Series by name."""


def _strength(lam: float, factors: PerColumn, each: str = "column") -> Scalar | ByName:
    lam = setting("lam", lam)
    if factors is None:
        return lam
    names, factors = _read_values(factors, default=1.0)
    wanted = f"factors must be one finite number of at least 0 for each {each}"
    if factors.ndim != 1:
        raise ValueError(wanted)
    strength = lam * _checked(factors, (factors >= 0) & (factors < np.inf), wanted)
    return strength if names is None else ByName(strength, names)


def _read_values(values: Any, default: float) -> tuple[Names | None, Array]:
    """Any names, and the values. Those that have names are followed by ``default``."""
    names, values = split_names(values)
    if names is not None:
        values = [*(default if value is None else value for value in values), default]
    return names, _floats(default if values is None else values)


def _floats(values: Any) -> Array:
    return (jnp if is_traced(values) else np).array(values, dtype=float)


def _checked(values: Array, valid: Array, message: str) -> Array:
    if is_traced(valid):
        return nan_unless(valid.all(), values)
    if not valid.all():
        raise ValueError(message)
    return values


def l1(lam: float = 1.0, factors: PerColumn = None) -> Penalty:
    """``lam * sum(factors * abs(w))``, which sets some coefficients exactly to zero."""
    return Penalty((L1(_strength(lam, factors)),))


def l2(lam: float = 1.0, factors: PerColumn = None) -> Penalty:
    """``lam * sum(factors * w**2)``. There is no factor of one half."""
    return Penalty((L2(_strength(lam, factors)),))


def group_l1(lam: float = 1.0, groups: Any = None, factors: PerColumn = None) -> Penalty:
    """``lam * sum(factors * norm(w[group]))``, which sets whole groups exactly to zero.

    A group holds its columns' coefficients for all classes, outputs or targets.

    Args:
        groups: a label for each column, in order or by the columns' names; or lists of the numbers
            or names of columns, which leave any other unpenalised. By default each is a group.
        factors: one for each group: by label, or in the order of the sorted labels or of the
            lists. A group's size is not allowed for unless they do so.
    """
    return Penalty((GroupL1(_strength(lam, factors, "group"), read_groups(groups)),))


def bounds(lower: PerColumn = None, upper: PerColumn = None) -> Penalty:
    """The constraint ``lower <= w <= upper``, in the units of X even with ``standardize``.

    Each end is a number, one for each column, or a dict or Series of them by name. None or infinity
    leaves it open, as does leaving a name out.
    """
    (low_names, low), (high_names, high) = _read_values(lower, -np.inf), _read_values(upper, np.inf)
    by_position = low_names is None and high_names is None
    if max(low.ndim, high.ndim) > 1 or (
        by_position and low.ndim == high.ndim == 1 and len(low) != len(high)
    ):
        raise ValueError(
            "each of the bounds must be a number or one for each column, "
            f"but lower has shape {low.shape} and upper {high.shape}"
        )
    wanted = "bounds need lower <= upper, with a finite value between them and no NaN"
    low, high = _checked(low, low < np.inf, wanted), _checked(high, high > -np.inf, wanted)
    if by_position:  # otherwise the fit compares them, once they are matched
        low = _checked(low, low <= high, wanted)
    ends = (low, low_names), (high, high_names)
    return Penalty((Bounds(1.0, *(ByName(end, names) if names else end for end, names in ends)),))


def tikhonov(P: Any) -> Penalty:
    """``w @ P @ w`` for a positive semidefinite P, summed over classes, outputs or targets."""
    names, given = None, P.toarray() if hasattr(P, "toarray") else P
    if hasattr(P, "loc") and np.ndim(P) == 2 and set(P.index) == set(P.columns):
        names, given = Names(tuple(P.columns), in_order=True), P.loc[P.columns]
    matrix = _floats(given)
    wanted = (
        f"P must be a finite square matrix, but its shape is {matrix.shape}; "
        "to penalise the squares of D @ w, pass D.T @ D"
    )
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(wanted)
    xp = namespace(matrix)
    matrix = _checked((matrix + matrix.T) / 2, xp.isfinite(matrix), wanted)
    try:  # the margin allows for a P that was rounded to float32
        root = xp.linalg.cholesky(matrix + xp.diag(1e-6 * abs(matrix).sum(axis=0) + tiny(matrix)))
    except np.linalg.LinAlgError:
        root = np.array(np.nan)
    wanted = "P must be positive semidefinite, or it rewards large w"
    matrix = _checked(matrix, xp.isfinite(root), wanted)
    return Penalty((Tikhonov(1.0, matrix, names),))


def penalty(
    fn: Callable[[Any], JaxArray] | None = None, prox: Callable[[Any, Any], Any] | None = None
) -> Any:
    """Declare the penalty ``fn(w)``, written with ``jax.numpy``. Also a decorator.

    Args:
        fn: takes an array shaped like ``coef``, or in ``minimize`` a pytree shaped like ``x0``.
        prox: needed if ``fn`` has a kink or is a constraint. For a scalar ``step``,
            ``prox(v, step)`` returns the w that minimises ``step * fn(w) + sum((w - v)**2) / 2``.
    """
    if prox is not None and not callable(prox):
        raise TypeError(f"prox must be a function of (v, step), not {prox!r}")
    if fn is None:
        return functools.partial(penalty, prox=prox)
    if not callable(fn):
        raise TypeError(f"a penalty must be a function of the coefficients, not {fn!r}")
    return Penalty((Custom(1.0, fn, prox),))
