"""``load``: a fit from a file that ``Fit.save`` wrote, in any version of the format."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxlin.autodiff.row_loss import RowLoss
from jaxlin.core.status import Status
from jaxlin.inputs.frames import Column
from jaxlin.inputs.labels import Coding
from jaxlin.models.groups import Grouping
from jaxlin.models.loss import Loss
from jaxlin.models.model import Model, ModelLike, Penalty, as_model
from jaxlin.models.params import Param, Params
from jaxlin.models.terms import Custom, Term
from jaxlin.problems.learned import Learned
from jaxlin.results.contents import LOSSES, SOLVERS, TERMS
from jaxlin.results.files import FORMAT, HEADER, VERSION
from jaxlin.results.fits import Fit
from jaxlin.results.prediction import Response
from jaxlin.results.values import decoded
from jaxlin.solvers.solve import History


def load(path: str | os.PathLike[str], model: ModelLike | None = None) -> Fit:
    """Read a fit that ``fit.save`` wrote. Nothing in the file is run as code.

    Args:
        model: needed if the loss or a penalty is your own. The loss has to compute what it did.
            A penalty is taken on trust, since predictions do not use it.

    Raises:
        ValueError: if the file is damaged or from a newer jaxlin, or the loss is not the fit's.
    """
    given, data = None if model is None else as_model(model), Path(path).read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:

            def member(name: str) -> bytes:
                if archive.getinfo(name).file_size > len(data):  # none is compressed
                    raise ValueError(f"{name} is larger than the whole file")
                return archive.read(name)

            def restored(value: dict[str, Any]) -> Any:
                if set(value) != {"array"}:
                    return value
                return np.load(io.BytesIO(member(value["array"])), allow_pickle=False)

            header = json.loads(text := member(HEADER))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if (version := header["version"]) <= VERSION:
                return fit_from(upgraded(json.loads(text, object_hook=restored)), given)
    except WrongModel, ImportError:
        raise
    except Exception as error:  # damage can show itself at any step
        raise ValueError(
            f"{path} is not a fit saved by jaxlin, or is truncated or damaged "
            f"({type(error).__name__}: {error})"
        ) from error
    raise ValueError(
        f"{path} has format version {version}, from a newer jaxlin, and this one reads up to "
        f"version {VERSION}; upgrade jaxlin"
    )


class WrongModel(ValueError):
    """The file is sound, but the model that was passed does not go with it."""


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
