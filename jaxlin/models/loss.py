"""A loss: a function of one row, and what is declared about it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import numpy as np

from jaxlin.core.arguments import brief, count
from jaxlin.core.pickling import reduced
from jaxlin.core.record import Record, static
from jaxlin.core.types import JaxArray, Scalar
from jaxlin.models.params import Params

Outputs = int | Callable[[int], int] | None
Labels = Sequence[float] | Literal["classes", "ordered"] | None
Likelihood = bool | Literal["scaled"]


class Loss(Record):
    """A declared loss, from :func:`loss`. Call it as ``loss(eta, y)``, and add a penalty with
    ``+``.
    """

    function: Callable[..., JaxArray] = static()
    name: str = static()
    outputs: Outputs = static(default=None)
    labels: Labels = static(default=None)
    mean: Callable[..., JaxArray] | None = static(default=None)
    support: tuple[float, float] | None = static(default=None)
    params: Params | Callable[[int], Any] | None = static(default=None)
    likelihood: Likelihood = static(default=False)
    settings: tuple[Scalar, ...] = ()
    """Further arguments of the function. They are inputs, so changing them compiles nothing."""
    pure: bool = static(default=False)
    """Whether the function reads nothing but its arguments, and so needs no fresh trace."""
    regular: bool = static(default=False)
    """Whether it is known to be smooth and convex, and so needs no probing."""

    def __call__(self, eta: JaxArray, y: JaxArray, *params: Any) -> Any:
        return self.function(eta, y, *params, *self.settings)

    __reduce_ex__ = reduced

    def __repr__(self) -> str:
        settings = ", ".join(map(brief, self.settings))
        return f"{self.name}({settings})" if settings else self.name


@overload
def loss(fn: Callable[..., JaxArray], **options: Any) -> Loss: ...
@overload
def loss(**options: Any) -> Callable[[Callable[..., JaxArray]], Loss]: ...
def loss(  # type: ignore[misc]
    fn: Callable[..., JaxArray] | None = None,
    *,
    outputs: Outputs = None,
    params: Any = None,
    labels: Labels = None,
    mean: Callable[..., JaxArray] | None = None,
    support: tuple[float, float] | None = None,
    likelihood: Likelihood = False,
) -> Any:
    """Declare ``fn(eta, y)``, the loss of one row, written with ``jax.numpy``.

    Also a decorator, with or without options.

    Args:
        fn: returns a scalar. ``eta`` is the row's ``x @ coef + intercept + offset``.
        outputs: makes ``eta`` a vector of this length. With ``labels``, it may be a function of
            the number of classes.
        params: names and starting values of unpenalised parameters to learn, which ``fn`` gets
            as a dict in a third argument. A value may be :func:`positive` or :func:`increasing`.
            With ``labels``, this may be a function of the number of classes.
        labels: makes the loss a classifier's. Either the values of ``y`` that it takes, such as
            ``(-1, 1)``, or ``"classes"`` for 0, 1, ..., K-1 with K found in the data. ``"ordered"``
            is the same for grades, and refuses words that come with no order.
        mean: maps ``eta``, or ``(eta, params)``, to the response that ``predict`` returns.
        support: the least and the greatest ``y`` that the loss is meant for.
        likelihood: True if the loss is minus a log-likelihood, or ``"scaled"`` if it is that times
            an unknown dispersion. :func:`infer` then gives model-based errors by default.
    """
    if fn is None:
        options = {"outputs": outputs, "params": params, "labels": labels, "mean": mean}
        return functools.partial(loss, **options, support=support, likelihood=likelihood)
    if likelihood not in (True, False, "scaled"):
        raise ValueError(f'likelihood must be True, False or "scaled", not {likelihood!r}')
    if not callable(fn):
        raise TypeError(f"a loss must be a function of (eta, y), not {type(fn).__name__}")
    if mean is not None and not callable(mean):
        raise TypeError(f"mean must be a function of eta, not {mean!r}")
    for option, value in ("outputs", outputs), ("params", params):
        if callable(value) and labels is None:
            raise ValueError(f"{option} can depend on the number of classes only with labels")
    if params is not None and not callable(params):
        params = Params.of(params)
    if outputs is not None and not callable(outputs):
        outputs = count("outputs", outputs, least=1)
    if support is not None:
        if np.shape(support) != (2,) or not support[0] <= support[1]:
            raise ValueError(f"support must be (least, greatest), not {support!r}")
        support = float(support[0]), float(support[1])
    name = getattr(fn, "__name__", getattr(fn, "name", type(fn).__name__))
    if params is not None and not takes(fn, 3):
        raise TypeError(f"a loss with params takes (eta, y, params), but {name} does not")
    if params is None and not takes(fn, 2):
        raise TypeError(
            f"a loss takes (eta, y), but {name} does not. If it builds a loss or a model, call it, "
            f"as in {name}(0.5). If it has parameters to learn, declare them with params="
        )
    return Loss(fn, name, outputs, _checked(labels), mean, support, params, likelihood)


def takes(fn: Callable[..., Any], count: int) -> bool:
    """Whether ``fn`` can be called with this many arguments."""
    try:
        inspect.signature(fn).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        pass  # a compiled function may have no signature
    return True


def _checked(labels: Labels) -> Labels:
    if labels is None or (isinstance(labels, str) and labels in ("classes", "ordered")):
        return labels
    try:
        values = tuple(sorted({float(label) for label in labels}))
    except TypeError, ValueError:
        values = ()
    if len(values) < 2:
        raise ValueError(
            f'labels must be "classes", "ordered" or two or more numbers, not {labels!r}'
        )
    return values
