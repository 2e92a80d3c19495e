"""Newton's method for many fits at once: the strengths of a path, bootstrap draws, or targets.

Each pass over the data serves all the fits. Their Hessians are cheap stand-ins, which are shared,
old or in float32, so the error falls by some factor s with each step instead of being squared. A
step that is taken then leaves at most

    optimality * s / (1 - s)

and it can end a fit only while s is seen to be small. There is no line search. A fit that the
method does not suit is left unfinished, for the caller to solve alone.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.core.types import Array
from jaxlin.solvers.solutions import Solutions
from jaxlin.status.verdict import Evidence, verdict

SLOW = 0.5  # steps that shrink by less than this factor show that the Hessian misleads


class Proposals(NamedTuple):
    """Newton steps. Each field has a row or an entry for each fit that is still going."""

    z: Array
    """Where the step leads."""
    length: Array
    decrement: Array
    objective: Array
    """The value that the model predicts at ``z``."""
    optimality: Array
    certain: Array
    """Whether the model was solved well enough for ``optimality`` to be trusted."""

    def take(self, marked: Array) -> Proposals:
        return Proposals(*(field[marked] for field in self))


class Fits:
    """What differs between kinds of batch. ``todo`` lists the fits that are still going."""

    max_steps: int
    least_left = 1.0
    """The least share of a step's optimality that it is taken to leave."""
    negligible = 1e-6
    """With this share of the tolerance, a step need not be seen to have shrunk."""

    def propose(self, todo: Array, x: Array) -> Proposals:
        """The steps from the points ``x``, at which the fits were last evaluated."""
        raise NotImplementedError

    def confirm(self, todo: Array, steps: Proposals, done: Array) -> Array:
        """Mark those that seem to be ``done`` and also pass any further checks."""
        return done

    def is_hopeful(self, todo: Array, steps: Proposals, shrinkage: Array) -> Array:
        """Mark those for which another step is worth its cost."""
        raise NotImplementedError

    def advance(self, todo: Array, x: Array, steps: Proposals, *, fast: bool) -> Array:
        """Evaluate the fits where their steps lead, in one pass, and mark the steps that are kept.

        ``fast`` says whether all the steps have shrunk well. If not, a new Hessian may be due.
        """
        raise NotImplementedError


def batched_newton(fits: Fits, found: Solutions, todo: Array, tol: float, max_iter: int) -> None:
    """Iterate from the rows ``todo`` of ``found.x``, and write the results into ``found``."""
    last_length = np.zeros(len(found.x))
    for k in range(fits.max_steps):
        if not len(todo := todo[found.n_iter[todo] < max_iter]):
            break
        steps = fits.propose(todo, found.x[todo])
        shrinkage, last_length[todo] = steps.length / last_length[todo], steps.length
        fast = (shrinkage < SLOW) | (steps.optimality <= fits.negligible * tol)
        left = steps.optimality * np.fmin(np.maximum(shrinkage / SLOW, fits.least_left), 1.0)
        done = fits.confirm(todo, steps, steps.certain & fast & (left <= tol))

        found.n_iter[todo] += 1
        found.status[todo] = verdict(Evidence(certified=done, exhausted=True))
        found.optimality[todo] = left
        found.x[todo[done]], found.objective[todo[done]] = steps.z[done], steps.objective[done]

        going = ~done & fits.is_hopeful(todo, steps, shrinkage)
        todo, steps = todo[going], steps.take(going)
        if len(todo) and k + 1 < fits.max_steps:
            kept = fits.advance(todo, found.x[todo], steps, fast=bool(fast[going].all()))
            found.x[todo[kept]], last_length[todo[~kept]] = steps.z[kept], 0
