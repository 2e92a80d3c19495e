"""What ``fit`` and ``minimize`` return."""

import os
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlin.core.control import namespace
from jaxlin.core.record import Record, static
from jaxlin.core.status import Status
from jaxlin.core.types import Array
from jaxlin.inputs.frames import Schema, feature_names
from jaxlin.inputs.linear_predictor import linear_predictor
from jaxlin.models.model import Model
from jaxlin.problems.target import Target
from jaxlin.results.contents import contents_of
from jaxlin.results.files import write
from jaxlin.results.minima import distinct_minima
from jaxlin.results.prediction import Response
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import History

SHOWN_ROWS = 20
SHOWN_OUTPUTS = 6


class Outcome(Record):
    """A pytree. Under ``jax.jit``, ``vmap`` or ``grad``, its numbers are JAX arrays."""

    objective: float
    """The value of all that was minimised, penalty included."""
    code: int
    """The status as a number."""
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
    def status(self) -> Any:
        """A :class:`Status`, or for a traced or batched result an array to compare with one."""
        return Status(int(self.code)) if self._is_single else self.code

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED

    @property
    def _is_single(self) -> bool:
        return namespace(self.code) is np and not np.ndim(self.code)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"solver": self.solver.described}

    def __repr__(self) -> str:
        if self._is_single:
            return self._shown()
        return f"{type(self).__name__}(traced or batched, with status {self.status})"

    def _shown(self) -> str:
        raise NotImplementedError

    def _summary(self) -> str:
        iterations = "1 iteration" if self.n_iter == 1 else f"{self.n_iter} iterations"
        lines = [
            f"  {self.status.name} after {iterations} of {type(self.solver).__name__}",
            f"  objective {self.objective:.10g}, optimality {self.optimality:.1e}",
        ]
        if self.minima:
            found = [f"{each.objective:.8g} ({each.hits})" for each in self.minima]
            if len(found) > SHOWN_OUTPUTS:
                found[SHOWN_OUTPUTS:] = ["..."]
            lines.append(f"  minima (starts): {', '.join(found)}")
        return "\n".join(lines)


class Minimum(Outcome):
    """The result of :func:`minimize`."""

    x: Any
    """NumPy arrays, in the structure of ``x0``."""

    def _shown(self) -> str:
        with np.printoptions(precision=6, threshold=SHOWN_ROWS):
            return f"Minimum\n{self._summary()}\n  x = {self.x!r}"


class Fit(Outcome):
    """The result of :func:`fit`. It holds no training data."""

    coef: NDArray[np.float64]
    """Of shape (p,), or (p, K) for K outputs or targets, in the units of X."""
    intercept: Any
    """A float, or an array of shape (K,). It is zero if none was fitted."""
    model: Model
    rank: int | None = static()
    """The rank of X, centred if there is an intercept. None if the fit had no need to find it."""
    schema: Schema = static()
    response: Response
    anchor: tuple[Array, Array] | None = None
    """For a fit in float32, a row amid the data and its eta, from which predictions are taken."""

    @staticmethod
    def of(
        summary: tuple[Any, Any, Any, Any],
        solver: Solver,
        coef: Array,
        intercept: Array,
        target: Target,
        model: Model,
        schema: Schema,
        response: Response,
    ) -> Fit:
        """A fit from a row of ``coef`` and an intercept for each output, target or parameter."""
        if (learned := target.learned) is not None:
            intercept, own = learned.settled(intercept), slice(learned.first)
            response = response.replace(moves=intercept[learned.first :])
            coef, intercept = coef[own], intercept[own]
        level: Any = intercept
        if not target.outputs:
            level = intercept[0] if isinstance(intercept, jax.Array) else float(intercept[0])
        coef = coef.T.reshape(coef.shape[1], *target.outputs).copy()
        return Fit(*summary, solver, None, (), 1, coef, level, model, None, schema, response)

    @property
    def params(self) -> dict[str, Any]:
        """The learned parameters by name. It is empty if the loss declares none."""
        learned, moves = self.response.learned, self.response.moves
        return {} if learned is None or moves is None else learned.reported(moves)

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each row of ``coef``, if X was a data frame."""
        return feature_names(self.schema)

    @property
    def classes(self) -> NDArray[Any] | None:
        """A classifier's labels as the user gave them: in their declared order, or else sorted."""
        return None if self.response.coding is None else self.response.coding.classes

    @property
    def column_names(self) -> list[str]:
        """The names that tables show: ``feature_names``, or x0, x1 and so on."""
        return self.feature_names or [f"x{j}" for j in range(len(self.coef))]

    @property
    def output_names(self) -> list[str]:
        """The class or the number that tables show for each column of ``coef``."""
        outputs, classes = sum(self.coef.shape[1:]), self.classes
        return [
            str(k if classes is None or outputs > len(classes) else classes[k])
            for k in range(outputs)
        ]

    def decision_function(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """``eta = X @ coef + intercept + offset``"""
        if np.ndim(self.code):
            raise ValueError(
                "this is a batch of fits; predict under jax.vmap, or pick one with "
                "jax.tree.map(lambda a: a[k], fits)"
            )
        self.response.require_offset(offset)
        origin, level = self.anchor or (None, self.intercept)
        return linear_predictor(X, self.schema, self.coef, level, offset, origin)

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """A class for a classifier, otherwise the declared mean or eta."""
        eta = self.decision_function(X, offset=offset)
        return self.response.suiting(eta).predict(eta)

    def predict_proba(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """``exp(-loss)`` normalised over ``classes``, with one column for each."""
        eta = self.decision_function(X, offset=offset)
        return self.response.suiting(eta).probabilities(eta)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that :func:`load` reads. An earlier one is replaced whole or not at all."""
        if not self._is_single:
            raise ValueError(
                "a traced fit, or a batch of fits, cannot be saved; save one at a time"
            )
        write(contents_of(self), path)

    def about_classes(self) -> list[str]:
        """A line for tables that says what one eta means for the classes, if anything."""
        if self.classes is None or self.coef.ndim > 1:
            return []
        names = [repr(label) for label in np.asarray(self.classes).tolist()]
        if len(names) == 2:
            return [f"The class modelled is {names[1]}, against {names[0]}."]
        if len(names) > SHOWN_OUTPUTS:
            names[SHOWN_OUTPUTS - 1 : -1] = ["..."]
        return [f"The classes are in the order {' < '.join(names)}."]

    def _shown(self) -> str:
        classes = [f"  {line}" for line in self.about_classes()]
        with np.printoptions(precision=6):
            params = [f"  {name} = {np.array(value)}" for name, value in self.params.items()]
        return "\n".join(
            [f"Fit of {self.model}", self._summary(), *classes, *params, *self._table()]
        )

    def _table(self) -> list[str]:
        """The coefficients. If there are many, the first that are not zero."""
        coef = np.asarray(self.coef if self.coef.ndim == 2 else self.coef[:, None])
        shown, outputs = np.arange(len(coef)), coef.shape[1]
        if len(coef) > SHOWN_ROWS:
            shown = np.flatnonzero(coef.any(axis=1))[:SHOWN_ROWS]
        heads, columns = self.output_names or ["coef"], self.column_names
        names = ["", "intercept", *(columns[j] for j in shown)]
        numbers = np.vstack([self.intercept, coef[shown]])[:, :SHOWN_OUTPUTS] + 0.0
        cells = [heads[:SHOWN_OUTPUTS]]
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
                f"  and {len(coef) - len(shown)} more"
                + (f", {zeros} of them zero" if zeros else "")
            )
        return lines


def with_minima[R: Outcome](results: list[R], places: list[Any]) -> R:
    """The best of the results from several starts, holding the distinct minima among them."""
    best, counts = distinct_minima(
        [r.objective for r in results], [r.status for r in results], places
    )
    minima = tuple(results[k].replace(hits=hits) for k, hits in counts.items())
    return results[best].replace(minima=minima, hits=counts.get(best, 1))
