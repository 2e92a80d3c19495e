"""What ``fit`` and ``minimize`` return."""

from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlin.core.record import Record
from jaxlin.core.status import Status
from jaxlin.data.frames import Schema, feature_names
from jaxlin.data.linear_predictor import linear_predictor
from jaxlin.fitting.prediction import Response
from jaxlin.models.model import Model
from jaxlin.solvers.base import Solver
from jaxlin.solvers.minima import distinct_minima
from jaxlin.solvers.solve import History

SHOWN_ROWS = 20
SHOWN_OUTPUTS = 6


class Outcome(Record):
    objective: float
    """The value of all that was minimised, penalty included."""
    status: Status
    n_iter: int
    optimality: float
    """An estimate of the relative error, which does not depend on units."""
    solver: Solver
    history: History | None
    minima: tuple[Self, ...]
    """With ``starts``, a result for each distinct minimum that was reached, from the lowest up."""
    hits: int
    """How many starts led here."""

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    def _summary(self) -> str:
        iterations = f"{self.n_iter} iteration{'s' * (self.n_iter != 1)}"
        found = ", ".join(
            f"{each.objective:.8g} ({each.hits})" for each in self.minima[:SHOWN_OUTPUTS]
        )
        return (
            f"  {self.status.name} after {iterations} of {type(self.solver).__name__}\n"
            f"  objective {self.objective:.10g}, optimality {self.optimality:.1e}"
            + f"\n  minima (starts): {found}{', ...' * (len(self.minima) > SHOWN_OUTPUTS)}"
            * bool(found)
        )


R = TypeVar("R", bound=Outcome)


class Minimum(Outcome):
    """The result of :func:`minimize`."""

    x: Any
    """NumPy arrays, in the structure of ``x0``."""

    def __repr__(self) -> str:
        with np.printoptions(precision=6, threshold=SHOWN_ROWS):
            return f"Minimum\n{self._summary()}\n  x = {self.x!r}"


class Fit(Outcome):
    """The result of :func:`fit`. It holds no training data."""

    coef: NDArray[np.float64]
    """Of shape (p,), or (p, K) for K outputs or targets, in the units of X."""
    intercept: Any
    """A float, or an array of shape (K,). It is zero if none was fitted."""
    model: Model
    rank: int | None
    """The rank of X, centred if there is an intercept. None if the fit had no need to find it."""
    schema: Schema
    response: Response

    @property
    def params(self) -> dict[str, Any]:
        """The learned parameters by name. It is empty if the loss declares none."""
        learned = self.response.learned
        return {} if learned is None else learned.reported(self.response.moves)

    @property
    def feature_names(self) -> list[str] | None:
        """For a data frame, the name that goes with each row of ``coef``."""
        return feature_names(self.schema)

    @property
    def classes(self) -> NDArray[Any] | None:
        """A classifier's labels as the user gave them, sorted."""
        return None if self.response.coding is None else self.response.coding.classes

    def decision_function(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """``eta = X @ coef + intercept + offset``"""
        return linear_predictor(X, self.schema, self.coef, self.intercept, offset)

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """The label of least loss for a classifier, otherwise the declared mean or eta."""
        return self.response.predict(self.decision_function(X, offset=offset))

    def predict_proba(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """``exp(-loss)`` normalised over ``classes``, with one column for each."""
        return self.response.probabilities(self.decision_function(X, offset=offset))

    def __repr__(self) -> str:
        with np.printoptions(precision=6):
            params = [f"  {name} = {np.array(value)}" for name, value in self.params.items()]
        return "\n".join([f"Fit of {self.model}", self._summary(), *params, *self._table()])

    def _table(self) -> list[str]:
        """The coefficients. If there are many, the first that are not zero."""
        coef = self.coef if self.coef.ndim == 2 else self.coef[:, None]
        shown, outputs = np.arange(len(coef)), coef.shape[1]
        if len(coef) > SHOWN_ROWS:
            shown = np.flatnonzero(coef.any(axis=1))[:SHOWN_ROWS]
        heads: Any = ["coef"]
        if self.coef.ndim == 2:
            heads = range(outputs) if self.classes is None else self.classes[:outputs]
        given = self.feature_names
        names = ["", "intercept", *(f"x{j}" if given is None else given[j] for j in shown)]
        numbers = np.vstack([self.intercept, coef[shown]])[:, :SHOWN_OUTPUTS] + 0.0
        cells = [[str(head) for head in heads][:SHOWN_OUTPUTS]]
        cells += [[f"{value:.6g}" for value in row] for row in numbers]
        left, right = max(map(len, names)), max(len(cell) for row in cells for cell in row) + 2
        lines = [
            f"  {name:<{left}}" + "".join(cell.rjust(right) for cell in row)
            for name, row in zip(names, cells, strict=True)
        ]
        if outputs > SHOWN_OUTPUTS:
            lines[0] += f"  and {outputs - SHOWN_OUTPUTS} more"
        if len(shown) < len(coef):
            zeros = len(coef) - np.count_nonzero(coef.any(axis=1))
            lines.append(
                f"  and {len(coef) - len(shown)} more" + f", {zeros} of them zero" * bool(zeros)
            )
        return lines


def with_minima(results: list[R], places: list[Any]) -> R:
    """The best of the results from several starts, holding the distinct minima among them."""
    best, counts = distinct_minima(
        [r.objective for r in results], [r.status for r in results], places
    )
    minima = tuple(results[k].replace(hits=hits) for k, hits in counts.items())
    return results[best].replace(minima=minima, hits=counts.get(best, 1))
