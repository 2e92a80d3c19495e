"""What every solver provides."""

from typing import Any, ClassVar, NamedTuple

from jaxlin.core.control import Array
from jaxlin.core.record import Record
from jaxlin.objectives.base import Objective, Point
from jaxlin.steps.newton_step import NewtonStep


class Move(NamedTuple):
    """The outcome of one iteration."""

    point: Point
    size: Array
    """The step size taken."""
    moved: Array
    """False if no step could be found."""
    memory: Any = ()
    """Whatever the solver wants back at its next iteration."""
    newton: NewtonStep | None = None
    """The Newton step from ``point``, if the solver has it. If not, the loop finds it."""


class Solver(Record):
    """Settings, plus ``init`` and ``step``. The loop and the stopping rule are shared."""

    proximal: ClassVar[bool] = False
    """Whether it can minimise with a nonsmooth penalty."""
    finds_kinks: ClassVar[bool] = False
    """Whether it can minimise a loss with kinks. Such a method has a loop of its own."""
    default_tol: ClassVar[float] = 1e-8
    default_max_iter: ClassVar[int] = 50_000

    def init(self, objective: Objective, start: Move) -> Move:
        """Add the solver's memory to ``start``, whose point is not evaluated yet."""
        return start

    def step(self, objective: Objective, last: Move) -> Move:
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
        """Less any functions, so that a result can be stored."""
        return self

    @property
    def iteration_limit(self) -> int:
        return self.default_max_iter
