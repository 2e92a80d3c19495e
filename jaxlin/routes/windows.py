"""A path for one target, a few neighbouring strengths at a time."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from jaxlin.coordinates.selection import Selection
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.routes.working_sets import WorkingSetFit, assessed, solve_on_working_sets, takes_all
from jaxlin.solvers.many_strengths import Method
from jaxlin.solvers.solutions import Solutions
from jaxlin.steps.proximal_model import SLACK

WINDOW_RATIO = 0.45  # strengths within this factor of one another can share a Hessian
QUADRATIC_WINDOW = 48  # and any can if the loss is quadratic
STRENGTHS_A_PRODUCT = 8  # a product with this many vectors takes twice as long as with one
TALL = 20  # rows for each parameter, from which passes cost so much that wider windows pay
LOOKBACK = 4  # strengths over which a trend is taken
MAX_REACH = 4  # how many times as far it is carried forward


class _Known(NamedTuple):
    """A strength that has been solved, from which later ones are predicted."""

    lam: float
    x: Array
    gradient: Array | None


def windows(
    selection: Selection, empty: WorkingSetFit, lams: Array, method: Method
) -> Iterator[Solutions]:
    """Solve consecutive runs of the falling ``lams``, starting from the ``empty`` fit."""
    assert empty.gradients is not None
    known = [_Known(np.inf, empty.solutions.x[0], empty.gradients[0])]
    if first := _count_empty(selection, empty, lams):
        yield empty.solutions.repeated(first)
    while first < len(lams):
        window = _window(selection, lams[first:], whole=known[-1].gradient is None)
        x, kkt_ratio = _predicted(selection, known[0], known[-1], window)
        found, gradients = solve_on_working_sets(selection, window, x, kkt_ratio, method)
        if (found.status == Status.NON_FINITE.value).any():  # a guess left the loss's domain
            x = np.tile(known[-1].x, (len(window), 1))
            found, gradients = solve_on_working_sets(selection, window, x, kkt_ratio, method)
        if selection.corners and _is_empty_fit_fixed(selection):
            # Where the empty fit is as good, it is the one to give.
            (least,) = empty.solutions.objective
            tied = found.converged & (found.objective >= least - 1e-11 * abs(least))
            found.x[tied], found.objective[tied] = empty.solutions.x[0], least
        for k in np.flatnonzero(found.converged)[-LOOKBACK:]:
            known.append(_Known(window[k], found.x[k], None if gradients is None else gradients[k]))
        known, first = known[-LOOKBACK:], first + len(window)
        yield found


def windows_at_once(
    selection: Selection, empty: WorkingSetFit | None, lams: Array, starts: Array, method: Method
) -> Iterator[Solutions]:
    """Solve the same runs from a start for each strength, so that all share their passes."""
    first, spans = 0, []
    if empty is not None and (first := _count_empty(selection, empty, lams)):
        yield empty.solutions.repeated(first)
    while first < len(lams):
        spans.append(slice(first, first + len(_window(selection, lams[first:], whole=False))))
        first = spans[-1].stop

    def solve(span: slice) -> Solutions:
        x, kkt_ratio = starts[span].copy(), None
        if not takes_all(selection):
            (gradient,) = cast(Array, assessed(selection, x[-1]).gradients)
            kkt_ratio = selection.kinks.kkt_ratio(gradient, lams[span][-1])
        return solve_on_working_sets(selection, lams[span], x, kkt_ratio, method).solutions

    yield from selection.problem.map(solve, spans)


def _is_empty_fit_fixed(selection: Selection) -> bool:
    """Whether the empty fit is the same at every strength, and so the answer at any great one."""
    depends_on_strength = selection.shrinks_others or selection.rest.any()
    return bool(selection.penalised.any() and not depends_on_strength)


def _count_empty(selection: Selection, empty: WorkingSetFit, lams: Array) -> int:
    """How many of the first strengths have the ``empty`` fit as their answer."""
    if not (_is_empty_fit_fixed(selection) and empty.solutions.converged[0]):
        return 0
    assert empty.gradients is not None
    for k, lam in enumerate(lams):
        kkt_ratio = selection.kinks.kkt_ratio(empty.gradients[0], lam)
        if kkt_ratio[selection.penalised].max() > 1 + SLACK:
            return k
    return len(lams)


def _window(selection: Selection, lams: Array, *, whole: bool) -> Array:
    """The first few of ``lams``, which can share a Hessian. ``whole`` is for no working set."""
    if selection.quadratic and (whole or takes_all(selection)):
        return lams[:QUADRATIC_WINDOW]
    products = 2 if selection.n > TALL * selection.shape.size else 1
    window = lams[: products * STRENGTHS_A_PRODUCT]
    return window[window >= WINDOW_RATIO * window[0]]


def _predicted(
    selection: Selection, earlier: _Known, last: _Known, window: Array
) -> tuple[Array, Array | None]:
    """Starts for a window and the KKT ratio at its end, extrapolated from two solutions."""
    x, gradient = np.tile(last.x, (len(window), 1)), last.gradient
    if 1.001 * last.lam < earlier.lam < np.inf:
        reach = (np.sqrt(last.lam) - np.sqrt(window)) / (np.sqrt(earlier.lam) - np.sqrt(last.lam))
        moving = np.flatnonzero(last.x)
        now = last.x[moving]
        guess = now + np.outer(reach.clip(max=MAX_REACH), now - earlier.x[moving])
        x[:, moving] = np.where(selection.penalised[moving] & (guess * now < 0), 0.0, guess)
        if gradient is not None and earlier.gradient is not None:
            reach = min((last.lam - window[-1]) / (earlier.lam - last.lam), MAX_REACH)
            gradient = gradient + reach * (gradient - earlier.gradient)
    if gradient is None:
        return x, None
    return x, selection.kinks.kkt_ratio(gradient, window[-1])
