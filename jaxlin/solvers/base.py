"""What every solver provides."""

from typing import Any, ClassVar, NamedTuple

from jaxlin.core.record import Record
from jaxlin.core.types import Array, Flag, Scalar
from jaxlin.objectives.base import Objective, Point
from jaxlin.steps.certificate import NewtonStep


class Move(NamedTuple):
    """Where a solver stands, and how it got there."""

    point: Point
    size: Scalar
    """The last step size, or 0 at the start."""
    moved: Flag
    """False if no step could be found."""
    memory: Any = ()
    """Whatever the solver wants back at its next iteration."""
    newton: NewtonStep | None = None
    """For a solver that takes Newton steps, the latest that it has found."""


class Solver(Record):
    """Settings, plus ``init`` and ``step``. The loop and the stopping rule are shared."""

    proximal: ClassVar[bool] = False
    """Whether it can minimise with a nonsmooth penalty."""
    second_order: ClassVar[bool] = False
    """Whether it finds Newton steps. If not, the loop finds one now and then, to certify."""
    finds_kinks: ClassVar[bool] = False
    """Whether it can minimise a loss with kinks. Such a method has a loop of its own."""
    default_tol: ClassVar[float] = 1e-8
    default_max_iter: ClassVar[int] = 50_000

    def init(self, objective: Objective, x: Array) -> tuple[Array, Any]:
        """The start, which is usually ``x``, and the solver's first memory."""
        return x, ()

    def direction(self, objective: Objective, move: Move) -> Move:
        """Add the Newton step from ``move.point``. Only a ``second_order`` solver does."""
        raise NotImplementedError

    def step(self, objective: Objective, last: Move) -> Move:
        """One iteration, from a point that has been found not to be the minimum."""
        raise NotImplementedError

    @property
    def user_units(self) -> bool:
        """Whether to step in the user's own coordinates instead of centred and scaled ones."""
        return False

    @property
    def always_dense(self) -> bool:
        """Whether it forms the Hessian however large that is."""
        return False

    @property
    def prefers_trace(self) -> bool:
        """Whether it is best run as one compiled program, however large the data are."""
        return False

    @property
    def takes_batches(self) -> bool:
        """Whether it steps on a few rows at a time, from the host."""
        return False

    @property
    def described(self) -> Solver:
        """A copy without any functions, so that a result can be stored."""
        return self

    @property
    def iteration_limit(self) -> int:
        return self.default_max_iter
