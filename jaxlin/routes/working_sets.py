"""Fits on a few of the columns at a time, certified on all of them."""

from typing import NamedTuple

import numpy as np

from jaxlin.coordinates.selection import Selection
from jaxlin.core.types import Array
from jaxlin.models.terms import Custom, Tikhonov
from jaxlin.objectives.kinks import Kinks
from jaxlin.problems.plan import needs_no_working_set
from jaxlin.solvers import starts
from jaxlin.solvers.interior_point import InteriorPoint
from jaxlin.solvers.many_strengths import Method, solve_strengths
from jaxlin.solvers.newton import ProximalNewton
from jaxlin.solvers.solutions import Solutions
from jaxlin.solvers.solve import History, Options, Solution
from jaxlin.status.verdict import Evidence, verdict
from jaxlin.steps.proximal_model import SLACK

CANDIDATE = 0.99  # a parameter whose KKT ratio is above this joins the set; at 1 it would move
RESERVE = 0.8  # and one above this does if there is room to spare
ROUGH_TOL = 300  # for a set that is likely to lack parameters: 3% of the objective
UNSETTLED = 0.2  # a lone fit with so many newcomers for each parameter will have more to come
FIRST_SIZE = 256  # a set may grow to this at once, and otherwise to twice its size
SPARE = 32  # places that any set has for reserves
MOST = 0.7  # a set with this share of the parameters takes them all, and needs no more checks


class WorkingSetFit(NamedTuple):
    """Solutions in the user's units: for each output, coefficients and then any intercept."""

    solutions: Solutions
    gradients: Array | None
    """Of the loss, for all parameters, unless all were in the working set."""


def exact_method(selection: Selection) -> Method:
    solver = InteriorPoint() if selection.corners else ProximalNewton()
    return Method(solver, Options(solver.default_tol, solver.default_max_iter, progress=False))


def empty_fit(selection: Selection, lam: float, *, constant: bool = False) -> WorkingSetFit:
    """The fit with the coefficients that have a kink at rest, or if ``constant`` all of them."""
    pinned = selection.shape.spread(True, False) if constant else selection.penalised
    entries, objective = selection.restrict(selection.always & (~pinned | (selection.rest != 0)))
    kinks, pinned = selection.kinks.take(entries), pinned[entries]
    kinks = kinks.rescaled(selection.scales(entries))
    rest = kinks.feasible(np.zeros(len(entries)))
    box = kinks.box and (np.where(pinned, rest, kinks.box[0]), np.where(pinned, rest, kinks.box[1]))
    objective, lams = objective.replace(nonsmooth=Kinks(0 * rest, box)), np.array([lam])
    method = exact_method(selection)

    def run(x: Array) -> Solution:
        return solve_strengths(objective, lams, x[None], method, np.zeros(1, int)).one(0)

    shape = selection.shape
    output, column = np.divmod(entries, shape.width)
    unit = 1.0 * ((output < shape.rows - shape.learned) & (column == shape.p))
    constant_etas = starts.ConstantEtas(unit, output, selection.observed)
    start = starts.central_start(objective, constant_etas)
    solution = starts.recovered(run(start), run, objective, constant_etas)
    found = Solutions.unsolved(np.zeros((1, len(entries))))
    found.put_one(0, solution._replace(objective=solution.objective + lam * float(kinks(rest))))
    gradients = selection.gradients(objective, found.x, found.slopes)
    return WorkingSetFit(selection.outward(found, entries, objective), gradients)


def assessed(selection: Selection, x: Array) -> WorkingSetFit:
    """The objective and the gradient at any point."""
    entries, objective = selection.restrict(selection.needed(x != 0))
    found = Solutions.unsolved(selection.inward(x[None], entries, objective))
    found.objective[0] = objective.total(objective.evaluate(found.x[0]))
    return WorkingSetFit(
        selection.outward(found, entries, objective), selection.gradients(objective, found.x)
    )


def solve_on_working_sets(
    selection: Selection, lams: Array, x: Array, kkt_ratio: Array | None, method: Method
) -> WorkingSetFit:
    """Solve from a row of ``x`` for each strength, given a guess at the weakest's KKT ratios.

    Each round solves on one set, which with no KKT ratio given is of all the parameters. A strength
    goes round again if a parameter outside would move.
    """
    found, todo, options = Solutions.unsolved(x), np.arange(len(lams)), method.options
    gradients, chosen = np.empty(x.shape), np.zeros(x.shape[1], bool)
    kinked = method.solver.finds_kinks  # its slopes need not be unique, so its sets only grow
    while len(todo):
        support = found.x[todo].any(axis=0)
        if kinked:
            support |= chosen
        chosen, lacking = _choose(selection, support, kkt_ratio, lone=len(lams) == 1)
        entries, objective = selection.restrict(chosen)
        lacking = lacking and not kinked
        wanted = options._replace(tol=max(options.tol, ROUGH_TOL)) if lacking else options
        start, used = selection.inward(found.x[todo], entries, objective), found.n_iter[todo]
        inner = solve_strengths(objective, lams[todo], start, method._replace(options=wanted), used)
        if options.history and found.exact[0] and not kinked:
            history = _joined(found.exact[0], inner.exact[0])
            inner.exact[0] = inner.exact[0]._replace(history=history)
        found.put(todo, selection.outward(inner, entries, objective))
        if chosen[selection.present].all():
            return WorkingSetFit(found, None)

        gradients[todo] = latest = selection.gradients(objective, inner.x, inner.slopes)
        kkt_ratios = selection.kinks.kkt_ratio(latest, lams[todo, None])
        kkt_ratio = kkt_ratios.max(axis=0)
        kkt_ratios[:, entries] = 0
        excess = kkt_ratios.max(axis=1) - 1
        unfinished = inner.converged & (lacking | ~(excess <= SLACK))
        todo = todo[unfinished]
        found.status[todo] = verdict(Evidence(exhausted=True))  # unless another round succeeds
        found.optimality[todo] = np.maximum(inner.optimality, excess)[unfinished]
        # A round counts as at least one iteration, so that the rounds must end.
        found.n_iter[todo] = np.maximum(inner.n_iter, used + 1)[unfinished]
        todo = todo[found.n_iter[todo] < options.max_iter]
    return WorkingSetFit(found, gradients)


def takes_all(selection: Selection) -> bool:
    """Whether no working set is chosen, because none would help."""
    if selection.problem.penalty.has(Tikhonov, Custom) or not selection.penalised.any():
        return True
    size = int(np.count_nonzero(selection.present))
    return needs_no_working_set(selection.n, size, kinks=selection.corners is not None)


def _choose(
    selection: Selection, support: Array, kkt_ratio: Array | None, lone: bool
) -> tuple[Array, bool]:
    """The next working set, and whether it is likely to lack parameters."""
    if kkt_ratio is None or takes_all(selection):
        return selection.present, False
    chosen, size = selection.needed(support), selection.present.sum()
    count, others = int(chosen.sum()), np.flatnonzero((kkt_ratio > RESERVE) & ~chosen)
    wanted = min(int((kkt_ratio[others] > CANDIDATE).sum()), max(count, FIRST_SIZE - count))
    if count + wanted > MOST * size:
        return selection.present, False
    room = wanted + count // (32 if lone else 8) + SPARE
    if room < len(others):
        ranked = -np.partition(-kkt_ratio[others], room)
        taken = kkt_ratio[others] > ranked[room]  # a group has one ratio, so none is cut in two
        chosen[others[taken if taken.any() else np.argsort(-kkt_ratio[others])[:room]]] = True
    else:
        chosen[others] = True
    chosen = selection.needed(chosen)
    violators = others[kkt_ratio[others] > 1]
    is_unsettled = lone and len(violators) > UNSETTLED * count
    return chosen, bool(is_unsettled or not chosen[violators].all())


def _joined(first: Solution, second: Solution) -> History:
    assert first.history is not None and second.history is not None
    return History(
        *(np.append(a, b[1:]) for a, b in zip(first.history, second.history, strict=True))
    )
