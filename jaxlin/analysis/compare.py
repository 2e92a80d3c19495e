"""``compare``: a race between solvers on one problem."""

import functools
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlin.analysis import plot
from jaxlin.core.arguments import count
from jaxlin.core.compiled import compiling_afresh
from jaxlin.core.record import Record, static
from jaxlin.core.status import ConvergenceWarning, RankWarning
from jaxlin.fitting.fit import fit
from jaxlin.fitting.minimize import minimize
from jaxlin.inputs.batches import Batches
from jaxlin.results.fits import Outcome
from jaxlin.results.tables import Table, Tabular
from jaxlin.solvers.base import Solver
from jaxlin.solvers.optax import Optax

GROWTH = 2  # between the iteration limits at which runs are timed

Floats = NDArray[np.float64]


class Run(Record):
    """One solver's part in a race."""

    name: str = static()
    result: Outcome
    """A ``Fit`` or a ``Minimum``, with its history."""
    compile_seconds: float
    times: Floats
    """Of each repeat of the whole call, once compiled."""
    checkpoints: Floats
    """A row of iterations, seconds and objective for each run that was cut short, and the last."""

    @property
    def seconds(self) -> float:
        return float(np.median(self.times))


class Comparison(Tabular):
    """The result of :func:`compare`. Each array has an entry for each solver, and indexing by a
    number or a name gives its :class:`Run`."""

    runs: tuple[Run, ...]
    optimum: float

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, key: int | str) -> Run:
        return {run.name: run for run in self.runs}[key] if isinstance(key, str) else self.runs[key]

    @property
    def names(self) -> list[str]:
        return [run.name for run in self.runs]

    @property
    def n_iter(self) -> NDArray[np.intp]:
        return np.array([run.result.n_iter for run in self.runs])

    @property
    def converged(self) -> NDArray[np.bool_]:
        return np.array([run.result.converged for run in self.runs])

    @property
    def gap(self) -> Floats:
        """The objective less ``optimum``."""
        return np.array([run.result.objective for run in self.runs]) - self.optimum

    @property
    def compile_seconds(self) -> Floats:
        return np.array([run.compile_seconds for run in self.runs])

    @property
    def seconds(self) -> Floats:
        """The median time of a call, once compiled."""
        return np.array([run.seconds for run in self.runs])

    def plot(self, axes: Any = None) -> Any:
        """Draw the gap against iterations and against seconds, on two axes; return them."""
        curves = []
        for run in self.runs:
            assert run.result.history is not None
            _, seconds, objective = run.checkpoints.T
            gaps = run.result.history.objective - self.optimum, objective - self.optimum
            curves.append((run.name, gaps[0], seconds, gaps[1]))
        return plot.race(axes, curves, self.optimum)

    def _table(self) -> Table:
        rows = [
            [
                *(run.name, run.result.status.name, f"{run.result.n_iter:,}", f"{gap:.1e}"),
                *(f"{run.compile_seconds:.2f}", f"{1e3 * run.seconds:,.2f}"),
                f"{1e3 * run.times.min():,.2f} to {1e3 * run.times.max():,.2f}",
            ]
            for run, gap in zip(self.runs, self.gap, strict=True)
        ]
        head = ["", "status", "iterations", "gap", "compile, s", "solve, ms", "range, ms"]
        note = f"Solving is the median of {len(self.runs[0].times)} calls after compiling."
        return Table(f"Gaps are to an objective of {self.optimum:.12g}", head, rows, [note])


def compare(
    model: Any,
    X: Any,
    y: Any = None,
    solvers: Iterable[Any] | Mapping[str, Any] | None = None,
    *,
    optimum: float | None = None,
    repeats: int = 5,
    **options: Any,
) -> Comparison:
    """Race solvers on ``fit(model, X, y)``.

    As ``compare(fun, x0, solvers=...)``, it races them on ``minimize(fun, x0)``.

    Args:
        solvers: a list, or a dict that names them. An optax optimiser is taken as it is, and None
            stands for jaxlin's own choice.
        optimum: the least objective, if it is known. By default it is the least that any reaches.
        repeats: how many calls are timed.
        options: passed to each call, such as ``tol``, ``max_iter``, ``weights`` or ``args``.
    """
    if solvers is None and isinstance(y, list | tuple | Mapping) and _are_solvers(y):
        y, solvers = None, y
    named, repeats = _named(solvers), count("repeats", repeats, least=1)
    if optimum is not None and (np.ndim(optimum) or not np.isfinite(optimum)):
        raise ValueError(f"optimum must be the least objective, as one number, not {optimum!r}")
    if taken := sorted({"solver", "history"} & set(options)):
        raise TypeError(f"compare sets {taken[0]} itself; leave it out")
    call = (
        functools.partial(minimize, model, X)
        if y is None and not isinstance(X, Batches)
        else functools.partial(fit, model, X, y)
    )
    runs = []
    with warnings.catch_warnings():  # the table has each status
        for category in ConvergenceWarning, RankWarning:
            warnings.simplefilter("ignore", category)
        for name, solver in named.items():
            with compiling_afresh():
                own = functools.partial(call, **{"progress": False, **options}, solver=solver)
                runs.append(_run(name, own, repeats))
    best = np.fmin.reduce([run.result.objective for run in runs])
    return Comparison(tuple(runs), float(best if optimum is None else optimum))


def _are_solvers(values: Any) -> bool:
    values = values.values() if isinstance(values, Mapping) else values
    return any(isinstance(each, Solver | None) or hasattr(each, "init") for each in values)


def _named(solvers: Any) -> dict[str, Solver | None]:
    if isinstance(solvers, str) or not np.iterable(solvers) or hasattr(solvers, "init"):
        raise TypeError(
            f"solvers must be a list such as [jl.Newton(), jl.LBFGS()], not {solvers!r}"
        )
    named: dict[str, Solver | None] = {}
    pairs = solvers.items() if isinstance(solvers, Mapping) else ((None, each) for each in solvers)
    for name, solver in pairs:
        solver = Optax(solver) if hasattr(solver, "update") else solver
        if name is None:
            name = "automatic" if solver is None else type(solver).__name__
            if name in named:
                name += f" {len(named) + 1}"
        named[str(name)] = solver
    if not named:
        raise ValueError("solvers is empty, so there is nothing to compare")
    return named


def _run(name: str, call: Callable[..., Outcome], repeats: int) -> Run:
    """A compiled loop cannot read a clock, so its progress in time comes from shorter runs."""

    def timed(repeats: int, **limit: int) -> tuple[Outcome, Floats]:
        times = np.zeros(repeats)
        for k in range(repeats):
            began = time.perf_counter()
            result = jax.block_until_ready(call(**limit))
            times[k] = time.perf_counter() - began
        return result, times

    compiling = _compile_seconds(call)
    (whole, times), checkpoints, limit = timed(repeats), [], 1
    while limit < whole.n_iter:
        result, own = timed(min(repeats, 3), max_iter=limit)
        checkpoints.append((result.n_iter, np.median(own), result.objective))
        limit *= GROWTH
    checkpoints.append((whole.n_iter, np.median(times), whole.objective))
    return Run(name, call(history=True), compiling, times, np.array(checkpoints))


def _compile_seconds(call: Callable[[], Any]) -> float:
    """How long JAX spends tracing, lowering and compiling within ``call``, by its own reports."""
    spans = []

    def record(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if "/compile/" in event:
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(record)
    try:
        call()
    finally:
        jax.monitoring.unregister_event_time_span_listener(record)
    total, reached = 0.0, -np.inf
    for start, end in sorted(spans):  # they nest
        total, reached = total + max(0.0, end - max(start, reached)), max(reached, end)
    return total
