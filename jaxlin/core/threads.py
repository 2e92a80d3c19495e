"""Sharing work between threads."""

import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

# XLA runs one loop over blocks on one core, so each thread launches its own. Measured on two
# cores, that takes 12 ms for 400 MB, against 17 to 22 ms when XLA splits each larger block.
# A scheduler may allow this process only some of the cores, and only Linux can say which.
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
THREADS = min(CORES, 16)
THREAD_ELEMENTS = 2**17  # less work than a pass over this many does not repay waking a thread

_own = threading.local()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """The worker threads of one process. A forked child inherits none of its parent's."""
    return ThreadPoolExecutor(THREADS, thread_name_prefix="jaxlin")


def share[T](function: Callable[[int, int], T], count: int, work: float, unit: int = 1) -> list[T]:
    """``function(first, stop)`` over ``range(count)``, cut at multiples of ``unit``, in order.

    ``work`` is in elements of a pass, and decides how many threads are worth waking.
    """
    units = -(-count // unit)
    threads = min(getattr(_own, "threads", THREADS), units, int(work // THREAD_ELEMENTS))
    if threads <= 1:
        return [function(0, count)]
    edges = [min(count, units * k // threads * unit) for k in range(threads + 1)]
    mine, *others = itertools.pairwise(edges)
    quiet = np.errstate(all="ignore")(function)  # the caller's setting is local to its thread
    futures = [_pool(os.getpid()).submit(quiet, *bounds) for bounds in others]
    return [function(*mine), *(future.result() for future in futures)]


def side_by_side[T](function: Callable[[Any], T], jobs: Iterable[Any]) -> Iterator[T]:
    """``map``, with one thread for each job, for jobs too small to share out well themselves."""
    quiet = np.errstate(all="ignore")(function)
    with ThreadPoolExecutor(
        min(THREADS, 4), initializer=setattr, initargs=(_own, "threads", 1)
    ) as pool:
        yield from pool.map(quiet, jobs)


def runs(first: int, stop: int, most: int) -> list[slice]:
    """The fewest slices of about equal length that cover a range."""
    step = -(-(stop - first) // -(-(stop - first) // most))
    return [slice(start, min(start + step, stop)) for start in range(first, stop, step)]
