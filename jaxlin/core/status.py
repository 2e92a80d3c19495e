"""How a solve ended."""

import enum


class Status(enum.IntEnum):
    """Anything but ``CONVERGED`` comes with a :class:`ConvergenceWarning`, unless it is traced.

    It is an integer so that an array of statuses can be compared with it.
    """

    CONVERGED = 0
    """The optimality measure is within the tolerance."""
    MAX_ITER = 1
    """The iteration limit came first."""
    STALLED = 2
    """No step lowers the objective, yet the point is not shown to be a minimum."""
    NON_FINITE = 3
    """The objective or a derivative is NaN or infinite."""
    NO_MINIMUM = 4
    """The objective keeps falling as the parameters grow without bound."""

    __str__ = enum.Enum.__str__


class ConvergenceWarning(UserWarning):
    """A result is not a certified minimum. The message gives the cause and the remedy."""


class RankWarning(UserWarning):
    """Columns are dependent, so the minimiser is not unique. The message names them."""
