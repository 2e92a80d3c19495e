"""Keeping BLAS's threads out of the way of our own and of XLA's."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_users = 0
_limits: dict[Any, Any] = {}  # those in force, by their controllers


@functools.cache
def _controller(has_scipy: bool) -> Any:
    """It knows the libraries that have been loaded, and SciPy brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController  # small fits never need its 10 ms

    return ThreadpoolController()


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's idle threads spin for tens of milliseconds after each small factorisation, which
    doubles the time of the next pass over the data.

    The limit is global, so the last of several overlapping fits is the one that lifts it.
    """
    global _users
    with _lock:
        if (controller := _controller("scipy.linalg" in sys.modules)) not in _limits:
            _limits[controller] = controller.limit(limits=1, user_api="blas")
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _limits and not _users:
                _limits.popitem()[1].restore_original_limits()


@contextlib.contextmanager
def scipy_linalg() -> Iterator[Any]:
    """That module, on one thread. Importing it takes 0.2 s, which most fits never need to."""
    import scipy.linalg

    with single_threaded_blas():
        yield scipy.linalg
