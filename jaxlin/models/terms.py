"""The kinds of term that a penalty is a sum of."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from jaxlin.core.arguments import brief
from jaxlin.core.naming import Columns, Names
from jaxlin.core.pickling import reduced
from jaxlin.core.record import Record, static
from jaxlin.core.types import Array, JaxArray
from jaxlin.models.groups import Grouping


class ByName(Record):
    """Values that are known by name until a fit has its columns."""

    values: Array
    """One for each name, and then the one for any column that is not named."""
    names: Names = static()

    def __rmul__(self, lam: Array) -> ByName:
        return self.replace(values=lam * self.values)

    __array_ufunc__: ClassVar[None] = None  # so that a NumPy number defers to __rmul__


def _matched(what: str, values: Any, columns: Columns) -> Array:
    if not isinstance(values, ByName):
        return values
    return values.values[columns.match(what, values.names)]


def _brief(values: Any) -> str:
    return "..." if isinstance(values, ByName) else brief(values)


class Term(Record):
    """One term of a penalty. Its strength is a scalar, or one number a column or a group."""

    strength: Any
    name: ClassVar[str]

    @property
    def smooth(self) -> bool:
        return False

    def on_columns(self, columns: Columns) -> Self:
        """The term with what was given by name put in the order of the columns."""
        return self.replace(strength=_matched("factors", self.strength, columns))

    def __repr__(self) -> str:
        return f"{self.name}({_brief(self.strength)})"


class L1(Term):
    """``sum(strength * abs(w))``"""

    name = "l1"


class L2(Term):
    """``sum(strength * w**2)``"""

    name = "l2"

    @property
    def smooth(self) -> bool:
        return True


class GroupL1(Term):
    """``sum over groups of strength * norm(w[group])``"""

    grouping: Grouping = static()
    name = "group_l1"

    def on_columns(self, columns: Columns) -> Self:
        grouping = self.grouping.on_columns(columns)
        strength = _matched("factors", self.strength, grouping.groups(columns))
        return self.replace(strength=strength, grouping=grouping)


class Bounds(Term):
    """Zero within a box and infinite outside it, whatever the strength."""

    lower: Any
    upper: Any
    name = "bounds"

    def on_columns(self, columns: Columns) -> Self:
        lower, upper = (_matched("bounds", end, columns) for end in (self.lower, self.upper))
        return self.replace(lower=lower, upper=upper)

    def __repr__(self) -> str:
        return f"bounds({_brief(self.lower)}, {_brief(self.upper)})"


class Tikhonov(Term):
    """``strength * w @ matrix @ w``"""

    matrix: Array
    names: Names | None = static(default=None)
    """Of the matrix's rows and columns, if it was a data frame."""
    name = "tikhonov"

    def on_columns(self, columns: Columns) -> Self:
        if self.names is None:
            return self
        order = columns.match("tikhonov's P", self.names, complete=True)
        return self.replace(matrix=self.matrix[np.ix_(order, order)], names=None)

    @property
    def smooth(self) -> bool:
        return True

    def __repr__(self) -> str:
        return _multiple(self.strength, "tikhonov(...)")


class Custom(Term):
    """A user's function of the coefficients, with its prox if it is not smooth."""

    function: Callable[[Any], JaxArray] = static()
    prox: Callable[[Any, Any], Any] | None = static()

    @property
    def smooth(self) -> bool:
        return self.prox is None

    __reduce_ex__ = reduced

    def __repr__(self) -> str:
        function = getattr(self.function, "func", self.function)  # through functools.partial
        name = getattr(function, "__name__", type(function).__name__)
        return _multiple(self.strength, f"penalty({name})")


def _multiple(strength: float, text: str) -> str:
    return text if brief(strength) == "1" else f"{brief(strength)} * {text}"
