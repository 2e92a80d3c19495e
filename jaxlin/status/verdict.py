"""The one place where a status is granted. Every solver, single or batched, brings it evidence."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.control import namespace
from jaxlin.core.status import Status
from jaxlin.core.types import Array


class Evidence(NamedTuple):
    """What has been shown about a point. Each field may have an entry for each of several fits."""

    certified: Any = np.False_
    """Whether the certificate puts the error within the tolerance, and no probe has belied it."""
    exhausted: Any = np.False_
    """Whether the iteration limit has been reached."""
    finite: Any = np.True_
    diverges: Any = np.False_
    """Whether the objective has been shown to keep falling as the parameters grow."""


def verdict(evidence: Evidence) -> Array:
    """The value of the :class:`Status` for a solve that ends here, on the host or in a trace."""
    where = namespace(*evidence).where
    code = where(evidence.exhausted, Status.MAX_ITER.value, Status.STALLED.value)
    code = where(evidence.certified, Status.CONVERGED.value, code)
    code = where(evidence.finite, code, Status.NON_FINITE.value)
    return where(evidence.diverges, Status.NO_MINIMUM.value, code)


def status_of(evidence: Evidence) -> Status:
    """The verdict on one fit on the host."""
    return Status(int(verdict(evidence)))
