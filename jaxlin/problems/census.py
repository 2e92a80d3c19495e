"""A first pass over a source, and what all hosts then agree that the data are like."""

import functools
import math
import zlib
from typing import Any

import jax
import numpy as np

from jaxlin.core.types import Array
from jaxlin.data.base import Observed
from jaxlin.data.columns import SAMPLE_ROWS
from jaxlin.data.piece import Piece, Tally
from jaxlin.data.row_keys import RowIds, scrambled
from jaxlin.data.shards import Shards, is_accelerated
from jaxlin.data.source import Source
from jaxlin.inputs.checks import live_rows, require_finite_spreads
from jaxlin.inputs.frames import Schema, merged_levels, schema_of
from jaxlin.inputs.labels import pooled_labels
from jaxlin.matrices.moments import rare_columns, robust_centre
from jaxlin.models.model import Model
from jaxlin.problems.on_source import SourceProblem
from jaxlin.problems.plan import Placement
from jaxlin.problems.problem import Given, Problem, problem_of
from jaxlin.problems.target import Target, read_target, require_indices

SAMPLED_ROWS = 2000
PROBES = 33  # quantiles of y and of the offset, which stand for a host's in probing the loss


def take_census(
    model: Model, source: Source, data: Given, settings: Any
) -> tuple[SourceProblem, Target]:
    """The problem, and its target before any separate ones were tied together.

    ``settings`` are all else that the hosts have to have in common.
    """
    hosts = source.hosts
    _agree_on_levels(source, bool(data.intercept))
    request = _described(model, (data.intercept, data.standardize, data.jit, settings))
    _require_same("model and options", hosts.gather(lambda: request))
    all_reports = hosts.gather(lambda: _report(source))
    reports = [report for report in all_reports if report is not None]
    tally = _pooled_tally(reports, bool(data.intercept))
    target = _target(model, reports, tally.n)
    made_up = _made_up(model, data, target, tally, reports, source.schema)
    codes = None if target.coding is None else source.book.codes(target.coding)

    def finish(observed: Observed) -> Observed:
        """The source's y and offset, as the loss takes them."""
        (y, weights, offset), tied = observed, made_up.target
        if codes is not None:
            y = codes[y.astype(np.intp)]
        elif len(y):
            if tied.loss.integer:
                require_indices("the loss", y[live_rows(weights)], tied.loss.shape)
            tied._replace(y=y).require_in_range(model.loss, weights)
        return Observed(y, weights, tied.read_offset(offset, len(y), weights))

    positions = np.zeros(len(made_up.X), np.intp)
    blank = Piece(made_up.X, made_up.observed, RowIds(positions, scrambled(positions)))
    hosts.gather(lambda: source.settle(finish, blank))
    weights = [0.0 if report is None else report["tally"][1] for report in all_reports]
    hosts_by_size = np.argsort(np.negative(weights), kind="stable").tolist()
    centre, rare = hosts.gather(lambda: _centre_and_rare(source, tally))[hosts_by_size[0]]
    problem = SourceProblem(
        **vars(made_up),
        source=source,
        placement=_placement(source),
        tally=tally,
        is_sparse=any(report["sparse"] for report in reports),
        density=max(report["density"] for report in reports),
        centre=np.array(centre),
        rare=np.array(rare) if np.any(rare) else None,
        share_at_hand=min(report["share_at_hand"] for report in reports),
        hosts_by_size=hosts_by_size,
    )
    return problem, target


def _agree_on_levels(source: Source, intercept: bool) -> None:
    found = [levels for levels in source.hosts.gather(source.levels) if levels != []]
    if any(found):
        _require_same("kind of X", [each and [name for name, *_ in each[1]] for each in found])
        n, columns = merged_levels(found)
        source.schema = schema_of(columns, n, intercept)


def _described(model: Model, settings: Any) -> list[Any]:
    numbers = (np.asarray(leaf, float).tobytes() for leaf in jax.tree.leaves(model))
    return [repr(model), repr(settings), zlib.crc32(b"".join(numbers))]


def _report(source: Source) -> dict[str, Any] | None:
    """What the other hosts have to know of this one's rows, if it has any."""
    tally, sample = source.survey(), source.sample(SAMPLED_ROWS)
    if tally is None or sample is None:
        return None
    return {
        "tally": tally,
        "y": _probes(sample.observed.y),
        "offset": _probes(sample.observed.offset),
        "shapes": list(sample.observed.map(lambda values: values.shape[1:])),
        "sparse": source.sparse,
        "density": sample.X.size / max(math.prod(sample.X.shape), 1),
        "share_at_hand": source.share_at_hand,
        **source.book.summary(),
    }


def _pooled_tally(reports: list[dict[str, Any]], intercept: bool) -> Tally:
    if not reports:
        raise ValueError(
            "there are no rows of positive weight, so there is nothing to fit. If a stream should "
            "have some, check that its function starts afresh at each call"
        )
    tallies = [Tally(*report["tally"]) for report in reports]
    _require_same("number of columns", [len(each.mean) for each in tallies])
    _require_same("shape of a row's y, weight and offset", [each["shapes"] for each in reports])
    tally = functools.reduce(Tally.plus, tallies)
    if not (len(tally.mean) or intercept):
        raise ValueError("X has no columns, so there is nothing to fit")
    require_finite_spreads(tally.sd)
    return tally._replace(mean=np.array(tally.mean), sd=np.array(tally.sd))


def _made_up(
    model: Model,
    data: Given,
    target: Target,
    tally: Tally,
    reports: list[dict[str, Any]],
    schema: Schema,
) -> Problem:
    """A problem of a few rows, each at the columns' means."""
    offsets = [row for report in reports for row in report["offset"]]
    offset = np.resize(offsets, (len(target.y), *np.shape(offsets)[1:])) if offsets else None
    X = np.broadcast_to(tally.mean, (len(target.y), len(tally.mean)))
    given = data._replace(X=X, weights=None, offset=offset)
    return problem_of(model, given, target, schema).replace(target=target.tied())


def _centre_and_rare(source: Source, tally: Tally) -> tuple[Array, Array]:
    sample = source.sample(SAMPLE_ROWS)
    if sample is None or source.sparse:
        return tally.mean, np.zeros(0, bool)
    return robust_centre(sample.X, None, tally.mean), rare_columns(sample.X, tally.sd)


def _placement(source: Source) -> Placement:
    if not isinstance(source, Shards):
        return Placement.STREAM
    return Placement.ACCELERATORS if is_accelerated(source.devices) else Placement.DEVICES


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
