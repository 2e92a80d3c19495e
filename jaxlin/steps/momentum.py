"""Nesterov's momentum, with O'Donoghue and Candes's restart."""

from jaxlin.core.control import Array, namespace


def momentum(age: Array, descent: Array, move: Array) -> tuple[Array, Array]:
    """The share of ``move`` to repeat, and the iterations since the last restart.

    Momentum restarts when the iterate's ``move`` opposes the latest ``descent`` step.
    """
    age = namespace(move).where(descent @ move < 0, 0.0, age + 1)
    return age / (age + 3), age
