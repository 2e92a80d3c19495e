import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlin.core.lockstep import Lockstep


def doubling(rounds):
    def serve(requests):
        rounds.append((threading.current_thread(), requests))
        return [2 * request for request in requests]

    return Lockstep(serve)


@given(st.lists(st.lists(st.integers(0, 4), max_size=4), max_size=4))
def test_nested_jobs_take_as_many_rounds_as_the_longest(families):
    rounds = []
    lockstep = doubling(rounds)

    def job(asks):
        return sum(lockstep.ask([k])[0] for k in range(asks))

    results = lockstep.map(lambda family: lockstep.map(job, family, 9), families, 9)
    assert results == [[asks * (asks - 1) for asks in family] for family in families]
    assert len(rounds) == max((asks for family in families for asks in family), default=0)
    assert all(thread is threading.current_thread() for thread, _ in rounds)


def test_only_so_many_jobs_are_under_way():
    rounds = []
    lockstep = doubling(rounds)
    assert lockstep.map(lambda k: lockstep.ask([k])[0], range(5), 2) == [0, 2, 4, 6, 8]
    assert [requests for _, requests in rounds] == [[0, 1], [2, 3], [4]]


def test_an_error_reaches_the_caller_and_ends_the_other_jobs():
    lockstep, threads = doubling([]), []

    def job(k):
        threads.append(threading.current_thread())
        return [1 / (k - lockstep.ask([1])[0]) for _ in range(9)]

    with pytest.raises(ZeroDivisionError):
        lockstep.map(job, range(4), 9)
    for thread in threads:
        thread.join(10)
    assert len(threads) == 4 and not any(thread.is_alive() for thread in threads)
