"""A fit as plain values and arrays. The keys are the file format's, so they are fixed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlin.inputs.frames import column_keys
from jaxlin.models import builtin
from jaxlin.models.loss import Loss
from jaxlin.models.terms import L1, L2, Bounds, Custom, GroupL1, Term, Tikhonov
from jaxlin.results.values import encoded
from jaxlin.solvers.gradient import GradientDescent, ProximalGradient
from jaxlin.solvers.homotopy import Homotopy
from jaxlin.solvers.interior_point import InteriorPoint
from jaxlin.solvers.lbfgs import LBFGS
from jaxlin.solvers.newton import Newton, ProximalNewton
from jaxlin.solvers.optax import Optax
from jaxlin.solvers.sampled_newton import SampledNewton

if TYPE_CHECKING:
    from jaxlin.results.fits import Fit

LOSSES = {
    each.name.lstrip("_"): each.replace(name=each.name.lstrip("_"))
    for each in vars(builtin).values()
    if isinstance(each, Loss)
}
TERMS = {term.name: term for term in (L1, L2, GroupL1, Bounds, Tikhonov)}
SOLVERS = {
    solver.__name__: solver
    for solver in (
        *(Newton, ProximalNewton, SampledNewton, InteriorPoint, Homotopy),
        *(GradientDescent, ProximalGradient, LBFGS, Optax),
    )
}


def contents_of(fit: Fit) -> dict[str, Any]:
    loss, response = fit.model.loss, fit.response
    coding, learned, solver = response.coding, response.learned, fit.solver.described
    penalty = fit.model.penalty.on_columns(column_keys(fit.schema, len(fit.coef)))
    return {
        "loss": {
            "name": loss.name,
            "builtin": loss.name in LOSSES and LOSSES[loss.name].function is loss.function,
            "settings": [float(value) for value in loss.settings],
            "eta_shape": response.loss.shape,
            "y_shape": response.y_shape,
            "signature": response.signature(),
        },
        "penalty": [_term_contents(term) for term in penalty.terms],
        "prediction": {"has_offset": response.has_offset, "by_least_loss": response.by_least_loss},
        "columns": fit.schema
        and [
            {
                "name": encoded(name),
                "levels": levels and list(map(encoded, levels)),
                "skipped": skipped,
            }
            for name, levels, skipped in fit.schema
        ],
        "classes": coding
        and {
            "labels": list(map(encoded, np.asarray(coding.classes).tolist())),
            "dtype": coding.classes.dtype.str,
            "codes": coding.numbers,
        },
        "params": learned
        and {
            "declared": [
                {"name": encoded(name), **param._asdict()} for name, param in learned.params.items
            ],
            "outputs": learned.outputs,
            "shift": learned.shift,
        },
        "solver": {"name": type(solver).__name__, "options": vars(solver)},
        "results": [_result_contents(each) for each in (fit, *fit.minima)],
    }


def _term_contents(term: Term) -> dict[str, Any]:
    if isinstance(term, Custom):
        return {"name": "custom", "strength": term.strength}
    if term.name not in TERMS:
        raise TypeError(f"{term} cannot be saved, since the file format has no such term")
    fields = {key: value for key, value in vars(term).items() if key not in ("grouping", "names")}
    if isinstance(term, GroupL1):
        fields |= {"groups": term.grouping.numbers, "complete": term.grouping.complete}
    return {"name": term.name, **fields}


def _result_contents(fit: Fit) -> dict[str, Any]:
    return {
        "coef": np.asarray(fit.coef, float),
        "intercept": np.asarray(fit.intercept, float),
        "moves": None if fit.response.moves is None else np.asarray(fit.response.moves, float),
        "objective": np.asarray(fit.objective, float),
        "optimality": np.asarray(fit.optimality, float),
        "status": fit.status.name,
        "n_iter": int(fit.n_iter),
        "hits": int(fit.hits),
        "rank": None if fit.rank is None else int(fit.rank),
        "history": fit.history and fit.history._asdict(),
    }
