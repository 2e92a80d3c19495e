"""A first pass over a source, and what all hosts then agree that the data are like."""

import functools
import zlib
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.core.arguments import require_concrete
from jaxlin.core.control import Array
from jaxlin.data.rows import Observed
from jaxlin.data.source import Source, Tally
from jaxlin.inputs.frames import merged_levels, schema_of
from jaxlin.inputs.labels import pooled_labels
from jaxlin.models.loss import Loss
from jaxlin.models.model import Model
from jaxlin.problems.problem import Given, Problem, assembled
from jaxlin.problems.target import Target, read_target, require_indices

SAMPLED_ROWS = 2000
PROBES = 33  # quantiles of y and of the offset, which stand for a host's in probing the loss


class Census(NamedTuple):
    problem: Problem
    """Its few rows are made up. They have the data's shapes, and targets like the data's."""
    loss: Loss
    """As it was declared."""
    target: Target
    """Before any separate targets were tied together."""
    tally: Tally
    largest: int
    """The host with the most rows."""
    codes: Array | None

    def finish(self, observed: Observed) -> Observed:
        """A source's y and offset, as the loss takes them."""
        (y, weights, offset), target = observed, self.problem.target
        if self.codes is not None:
            y = self.codes[y.astype(np.intp)]
        elif target.loss.integer and len(y):
            require_indices("the loss", y, target.loss.shape)
        if self.codes is None and len(y):
            target._replace(y=y).require_in_range(self.loss, None)
        return Observed(y, weights, self.problem.target.read_offset(offset, len(y), weights))

    def sample(self, source: Source, size: int) -> Problem:
        """Some of this host's rows, with their share of the penalty."""
        X, observed = source.sample(size)
        y, weights, offset = self.finish(observed)
        share = (len(y) if weights is None else weights.sum()) / self.tally.weight
        target, penalty = self.problem.target._replace(y=y), share * self.problem.penalty
        return self.problem._replace(
            X=X, target=target, weights=weights, offset=offset, penalty=penalty
        )


def take_census(model: Model, source: Source, data: Given, settings: Any) -> Census:
    """``settings`` are all else that the hosts have to have in common."""
    hosts, found = source.hosts, source.hosts.gather(source.levels)
    if any(found):
        _require_same("kind of X", [each and [name for name, *_ in each[1]] for each in found])
        n, columns = merged_levels(found)
        source.schema = schema_of(columns, n, bool(data.intercept))

    reports = hosts.gather(
        lambda: _report(source, (model, data.intercept, data.standardize, settings))
    )
    for subject in reports[0]["same"]:
        _require_same(subject, [report["same"][subject] for report in reports])
    tallies = [Tally(*report["tally"]) for report in reports]
    tally = functools.reduce(Tally.plus, tallies)
    tally = tally._replace(mean=np.array(tally.mean), sd=np.array(tally.sd))
    if not tally.weight:
        raise ValueError("there are no rows of positive weight, so there is nothing to fit")
    if not (len(tally.mean) or data.intercept):
        raise ValueError("X has no columns, so there is nothing to fit")

    target = _target(model, reports, tally.n)
    require_concrete("the model, or a value that it reads,", (model, target.loss))
    target.require_in_range(model.loss, None)
    offsets = [row for report in reports for row in report["offset"]]
    offset = np.resize(offsets, (len(target.y), *np.shape(offsets)[1:])) if offsets else None
    X = np.broadcast_to(tally.mean, (len(target.y), len(tally.mean)))
    given = data._replace(X=X, weights=None, offset=offset)
    problem = assembled(model, given, target, source.schema)
    problem = problem._replace(target=target.tied())
    codes = None if target.coding is None else source.book.codes(target.coding)
    largest = int(np.argmax([each.weight for each in tallies]))
    census = Census(problem, model.loss, target, tally, largest, codes)
    hosts.gather(lambda: source.settle(census.finish))
    return census


def _report(source: Source, request: Any) -> dict[str, Any]:
    tally, (y, weights, offset) = source.survey(), source.sample(SAMPLED_ROWS)[1]
    numbers = (np.asarray(leaf, float).tobytes() for leaf in jax.tree.leaves(request))
    same = {
        "number of columns": len(tally.mean),
        "shape of a row's y, weight and offset": [
            a if a is None else a.shape[1:] for a in (y, weights, offset)
        ],
        "model and options": [repr(request[0]), zlib.crc32(b"".join(numbers))],
    }
    labels = source.book.summary()
    return {"tally": tally, "y": _probes(y), "offset": _probes(offset), "same": same, **labels}


def _probes(values: Array | None) -> Any:
    if values is None or not len(values):
        return []
    order = np.argsort(values.reshape(len(values), -1)[:, 0])
    return values[order[np.linspace(0, len(values) - 1, PROBES).astype(int)]]


def _target(model: Model, reports: list[dict[str, Any]], n: int) -> Target:
    if model.loss.labels is None:
        y = np.array([row for report in reports for row in report["y"]])
        return read_target(model.loss, y, len(y), None)
    labels = pooled_labels(reports, n)
    return read_target(model.loss, labels, len(labels.values), None)


def _require_same(subject: str, values: list[Any]) -> None:
    for host, value in enumerate(values):
        if value != values[0]:
            raise ValueError(
                f"the {subject} must be the same on all hosts, but host 0 has {values[0]} and "
                f"host {host} has {value}"
            )
