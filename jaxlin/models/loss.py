"""A loss: a function of one row, and what is declared about it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import numpy as np

from jaxlin.core.arguments import count
from jaxlin.core.control import Array
from jaxlin.core.record import Record, static

Outputs = int | Callable[[int], int] | None
Labels = Sequence[float] | Literal["classes"] | None


class Loss(Record):
    """Made by :func:`loss`. Call it as ``loss(eta, y)``; add a penalty to it with ``+``."""

    function: Callable[..., Array] = static()
    name: str = static()
    outputs: Outputs = static(default=None)
    labels: Labels = static(default=None)
    mean: Callable[[Array], Array] | None = static(default=None)
    support: tuple[float, float] | None = static(default=None)
    settings: tuple[float, ...] = ()
    """Further arguments of the function. They are inputs, so changing them compiles nothing."""
    pure: bool = static(default=False)
    """Whether the function reads nothing but its arguments, and so needs no fresh trace."""

    def __call__(self, eta: Array, y: Array) -> Array:
        return self.function(eta, y, *self.settings)

    def __repr__(self) -> str:
        settings = ", ".join(f"{value:g}" for value in self.settings)
        return f"{self.name}({settings})" if settings else self.name


@overload
def loss(fn: Callable[..., Array], **options: Any) -> Loss: ...
@overload
def loss(**options: Any) -> Callable[[Callable[..., Array]], Loss]: ...
def loss(  # type: ignore[misc]
    fn: Callable[..., Array] | None = None,
    *,
    outputs: Outputs = None,
    labels: Labels = None,
    mean: Callable[[Array], Array] | None = None,
    support: tuple[float, float] | None = None,
) -> Any:
    """Declare ``fn(eta, y)``, the loss of one row, written with ``jax.numpy``.

    Also a decorator, with or without options.

    Args:
        fn: returns a scalar. ``eta`` is the row's ``x @ coef + intercept + offset``.
        outputs: makes ``eta`` a vector of this length. With ``labels``, it may be a function of
            the number of classes.
        labels: makes the loss a classifier's. Either the values of ``y`` that it takes, such as
            ``(-1, 1)``, or ``"classes"`` for 0, 1, ..., K-1 with K found in the data.
        mean: maps ``eta`` to the response that ``predict`` returns. The default is ``eta``.
        support: the least and the greatest ``y`` that the loss is meant for.
    """
    if fn is None:
        return functools.partial(loss, outputs=outputs, labels=labels, mean=mean, support=support)
    if not callable(fn):
        raise TypeError(f"a loss must be a function of (eta, y), not {type(fn).__name__}")
    if mean is not None and not callable(mean):
        raise TypeError(f"mean must be a function of eta, not {mean!r}")
    if callable(outputs) and labels is None:
        raise ValueError("outputs can depend on the number of classes only if labels is given")
    if outputs is not None and not callable(outputs):
        outputs = count("outputs", outputs, least=1)
    if support is not None:
        if np.shape(support) != (2,) or not support[0] <= support[1]:
            raise ValueError(f"support must be (least, greatest), not {support!r}")
        support = float(support[0]), float(support[1])
    name = getattr(fn, "__name__", getattr(fn, "name", type(fn).__name__))
    _require_two_arguments(fn, name)
    return Loss(fn, name, outputs, _checked(labels), mean, support)


def _require_two_arguments(fn: Callable[..., Any], name: str) -> None:
    try:
        inspect.signature(fn).bind("eta", "y")
    except TypeError:
        raise TypeError(
            f"a loss takes (eta, y), but {name} does not. If it builds a loss or a model, "
            f"call it, as in {name}(1.0)"
        ) from None
    except ValueError:
        pass  # a compiled function may have no signature


def _checked(labels: Labels) -> Labels:
    if labels is None or (isinstance(labels, str) and labels == "classes"):
        return labels
    try:
        values = tuple(sorted({float(label) for label in labels}))
    except (TypeError, ValueError):
        values = ()
    if len(values) < 2:
        raise ValueError(
            f'labels must be "classes" or two or more numbers that the loss takes, not {labels!r}'
        )
    return values
