"""A fit as plain values and arrays, and back. The keys are the file format's, so they are fixed."""

from typing import Any

import numpy as np

from jaxlin.core.status import Status
from jaxlin.data.frames import Column, column_keys
from jaxlin.data.labels import Coding
from jaxlin.fitting.learned import Learned
from jaxlin.fitting.prediction import Response
from jaxlin.fitting.results import Fit
from jaxlin.models import builtin
from jaxlin.models.groups import Grouping
from jaxlin.models.loss import Loss
from jaxlin.models.model import Model
from jaxlin.models.params import Param, Params
from jaxlin.models.penalties import L1, L2, Bounds, Custom, GroupL1, Penalty, Term, Tikhonov
from jaxlin.objectives.row_loss import RowLoss
from jaxlin.solvers.gradient import GradientDescent, ProximalGradient
from jaxlin.solvers.interior_point import InteriorPoint
from jaxlin.solvers.lbfgs import LBFGS
from jaxlin.solvers.newton import Newton, ProximalNewton
from jaxlin.solvers.optax import Optax
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import History
from jaxlin.storage.values import decoded, encoded

LOSSES = {
    each.name.lstrip("_"): each.replace(name=each.name.lstrip("_"))
    for each in vars(builtin).values()
    if isinstance(each, Loss)
}
TERMS = {term.name: term for term in (L1, L2, GroupL1, Bounds, Tikhonov)}
SOLVERS = {
    solver.__name__: solver
    for solver in (
        *(Newton, ProximalNewton, SampledNewton, InteriorPoint),
        *(GradientDescent, ProximalGradient, LBFGS, Optax),
    )
}


class WrongModel(ValueError):
    """The file is sound, but the model that was passed does not go with it."""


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


def upgraded(contents: dict[str, Any]) -> dict[str, Any]:
    """The contents of a file of any earlier version, in the form of the current one."""
    if contents["version"] == 1:
        return contents | {"prediction": {"has_offset": None, "by_least_loss": True}}
    return contents


def fit_from(contents: dict[str, Any], given: Model | None) -> Fit:
    saved, columns = contents["loss"], contents["columns"]
    model = Model(_loss(saved, given), _penalty(contents["penalty"], given))
    response = _response(model.loss, contents, checked=given is not None)
    schema = (
        None
        if columns is None
        else tuple(
            Column(
                decoded(c["name"]), c["levels"] and tuple(map(decoded, c["levels"])), c["skipped"]
            )
            for c in columns
        )
    )
    solver = object.__new__(SOLVERS[contents["solver"]["name"]]).replace(
        **contents["solver"]["options"]
    )
    fit, *minima = (
        Fit(
            objective=float(each["objective"]),
            code=Status[each["status"]],
            n_iter=each["n_iter"],
            optimality=float(each["optimality"]),
            solver=solver,
            history=each["history"] and History(**each["history"]),
            minima=(),
            hits=each["hits"],
            coef=each["coef"],
            intercept=each["intercept"] if each["intercept"].ndim else float(each["intercept"]),
            model=model,
            rank=each["rank"],
            schema=schema,
            response=response.replace(moves=each["moves"]),
        )
        for each in contents["results"]
    )
    return fit.replace(minima=tuple(minima))


def _loss(saved: dict[str, Any], given: Model | None) -> Loss:
    if given is not None:
        if (
            saved["builtin"]
            and given.loss.pure
            and given.loss.name == saved["name"]
            and not np.allclose(given.loss.settings, saved["settings"], 1e-6, 0)
        ):
            raise WrongModel(
                f"this fit's loss has the settings {saved['settings']}, unlike {given.loss}"
            )
        return given.loss
    if not saved["builtin"]:
        raise WrongModel(
            f"this fit has a loss of your own, {saved['name']}, and a file holds no code; pass it, "
            "as in jl.load(path, model)"
        )
    return LOSSES[saved["name"]].replace(settings=tuple(saved["settings"]))


def _penalty(saved: list[dict[str, Any]], given: Model | None) -> Penalty:
    own, terms = [] if given is None else given.penalty.of(Custom), list[Term]()
    if (needed := sum(term["name"] == "custom" for term in saved)) > len(own):
        raise WrongModel(
            f"this fit has {needed} penalty of your own, and a file holds no code; pass the whole "
            "model, as in jl.load(path, model)"
        )
    for fields in map(dict, saved):
        if (name := fields.pop("name")) == "group_l1":
            groups = fields.pop("groups")
            fields["grouping"] = Grouping(groups and tuple(groups), fields.pop("complete"))
        terms.append(own.pop(0).replace(**fields) if name == "custom" else TERMS[name](**fields))
    return Penalty(tuple(terms))


def _response(loss: Loss, contents: dict[str, Any], *, checked: bool) -> Response:
    saved, classes, params = contents["loss"], contents["classes"], contents["params"]
    coding = classes and Coding(
        tuple(map(decoded, classes["labels"])), np.dtype(classes["dtype"]), tuple(classes["codes"])
    )
    learned = params and Learned(
        Params(
            tuple(
                (decoded(p["name"]), Param(tuple(p["start"]), tuple(p["shape"]), p["kind"]))
                for p in params["declared"]
            )
        ),
        tuple(params["outputs"]),
        params["shift"] and tuple(params["shift"]),
    )
    blank = RowLoss(loss, tuple(saved["eta_shape"]))
    response = Response(loss, blank, coding, None, learned, tuple(saved["y_shape"]))
    response = response.replace(**contents["prediction"])
    if not checked:
        return response.restaged(traced=False)
    wrong = WrongModel(
        f"the loss {loss} does not compute what {saved['name']} did when this fit was saved; pass "
        "the same loss, with the same settings and any values that it reads"
    )
    try:
        response = response.restaged(traced=False)
        if response.matches(saved["signature"]):
            return response
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise wrong from error
    raise wrong
