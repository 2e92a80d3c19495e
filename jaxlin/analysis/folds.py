"""Which rows each fold of a cross-validation trains on and holds out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.arguments import count
from jaxlin.core.types import Array
from jaxlin.data.in_memory import Execution
from jaxlin.data.row_keys import RowIds, Scheme, random_bits
from jaxlin.inputs.labels import Coding, read_labels
from jaxlin.inputs.series import columns_of, is_native_frame
from jaxlin.matrices.block import Scaling
from jaxlin.problems.problem import Problem

ROW_NUMBERS = (
    "a splitter, or pairs of row numbers, need all the rows in one process's memory; give folds as "
    "a number, or as a label for each row"
)


class Fold(NamedTuple):
    """What the rows' weights are multiplied by, to train and to test."""

    train: Scheme
    test: Scheme
    test_rows: Array | None = None
    """Their numbers, if the rows are listed. They may repeat."""

    @staticmethod
    def of_rows(train: Array, test: Array, n: int) -> Fold:
        def counting(rows: Array) -> Scheme:
            counts = np.bincount(rows, minlength=n).astype(np.float32)
            return lambda ids: counts[ids.positions].astype(float)

        return Fold(counting(train), counting(test), test)

    @staticmethod
    def of_label(labels: Callable[[RowIds], Array], held_out: int) -> Fold:
        return Fold(
            lambda ids: np.where(labels(ids) == held_out, 0.0, 1.0),
            lambda ids: np.where(labels(ids) == held_out, 1.0, 0.0),
        )


def read_folds(folds: Any, seed: int, groups: Any, problem: Problem, X: Any, y: Any) -> list[Fold]:
    """The folds that a number, a label for each row, pairs of indices or a splitter describe."""
    if isinstance(folds, str):
        raise ValueError(f'the only name that folds takes is "alo", not {folds!r}')
    labels = pairs = None
    if hasattr(folds, "split"):
        folds = _split(folds, groups, problem, X, y)
    elif not (np.iterable(folds) or is_native_frame(folds)):
        folds, seed = count("folds", folds, least=2), count("seed", seed)
    elif groups is not None:
        raise ValueError(
            "groups has no effect on folds that are given row by row; drop one of them"
        )
    if not isinstance(folds, int):
        if not (columns_of("folds", folds) or getattr(folds, "shape", ())[1:] == (1,)):
            folds = folds if isinstance(folds, np.ndarray) else list(folds)
            if not len(folds) or (np.iterable(folds[0]) and not isinstance(folds[0], str)):
                pairs = list(folds)
        if pairs is None:
            labels = problem.numbered("folds", folds)
    if (outline := problem.outline()) is None:
        return _without_outline(folds, labels, seed, groups, problem)
    if pairs is None:
        live = outline.live
        own = _dealt(folds, seed, groups, outline) if labels is None else labels[live]
        pairs = [(live[own != label], live[own == label]) for label in np.unique(own)]
    return _listed(pairs, outline)


def _split(splitter: Any, groups: Any, problem: Problem, X: Any, y: Any) -> list[Any]:
    if (outline := problem.outline()) is None:
        raise ValueError(ROW_NUMBERS)
    if groups is not None:
        problem.numbered("groups", groups)  # a splitter would take a null for a group
    given = [y] if groups is None else [y, groups]
    return list(
        splitter.split(X, *(read_labels("y", each, len(outline.X)).values for each in given))
    )


def _listed(pairs: list[Any], outline: Problem) -> list[Fold]:
    if len(pairs) < 1 or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise ValueError(
            "folds must be a number, a label for each row, (train, test) pairs or a splitter"
        )
    alive = np.zeros(len(outline.X), bool)
    alive[outline.live] = True
    listed = [[_rows(part, alive, k) for part in pair] for k, pair in enumerate(pairs)]
    if (coding := outline.target.coding) is not None:
        for k, (train, _) in enumerate(listed):
            _require_classes(coding, outline.target.y[train], k)
    return [Fold.of_rows(train, test, len(alive)) for train, test in listed]


def _without_outline(
    folds: Any, labels: Array | None, seed: int, groups: Any, problem: Problem
) -> list[Fold]:
    """The folds of rows that no process has all of, picked by each row's key or label."""
    if labels is None and not isinstance(folds, int):
        raise ValueError(ROW_NUMBERS)
    if groups is not None:
        unit = problem.numbered("groups", groups)
        labels = (np.argsort(_shuffled(int(unit.max()) + 1, folds, seed, "groups")) % folds)[unit]
    elif labels is not None:
        folds = int(labels.max()) + 1
    else:
        problem.draw_by_keys()

    def label(ids: RowIds) -> Array:
        return random_bits(ids.keys, seed) % folds if labels is None else labels[ids.positions]

    dealt = [Fold.of_label(label, k) for k in range(folds)]
    if (coding := problem.target.coding) is not None:
        for k, codes in enumerate(problem.map(lambda fold: _codes_in(problem, fold.train), dealt)):
            _require_classes(coding, codes, k)
    return dealt


def _codes_in(problem: Problem, scheme: Scheme) -> Array:
    """The classes that have any weight under a scheme, from a pass."""
    assert problem.target.coding is not None
    codes, p = problem.target.coding.codes, problem.shape.p
    scaling = Scaling(np.zeros(p), np.ones(p), intercept=False)
    rows = problem.weighted(scheme).rows(problem.observed, scaling, Execution.NUMPY)
    counts = rows.sum_on_host(lambda part: np.isin(codes, part.observed.y).astype(int), 2**20)
    return codes[counts > 0]


def _shuffled(units: int, folds: int, seed: int, kind: str) -> Array:
    if folds > units:
        raise ValueError(f"folds is {folds}, but there are only {units} {kind} to hold out")
    return np.random.default_rng(seed).permutation(units)


def _dealt(folds: int, seed: int, groups: Any, outline: Problem) -> Array:
    """Shuffle the live rows or their groups and deal them out, one class after another."""
    live = outline.live
    unit = np.arange(len(live)) if groups is None else outline.numbered("groups", groups)[live]
    order = _shuffled(int(unit.max()) + 1, folds, seed, "rows" if groups is None else "groups")
    if outline.target.coding is not None:
        classes = _rarest_classes(outline.target.y[live], unit)
        order = order[np.argsort(classes[order], kind="stable")]
    return (np.argsort(order) % folds)[unit]


def _rarest_classes(y: Array, unit: Array) -> Array:
    """The class of each row or group: of those that it holds, the one that fewest hold."""
    classes, index = np.unique(y, return_inverse=True)
    units, held = np.divmod(np.unique(unit * len(classes) + index), len(classes))
    by_rarity = np.argsort(np.bincount(held), kind="stable")
    rarest = np.full(unit.max() + 1, len(classes))
    np.minimum.at(rarest, units, np.argsort(by_rarity)[held])
    return by_rarity[rarest]


def _rows(index: Any, alive: Array, k: int) -> Array:
    try:
        rows = np.arange(len(alive))[np.asarray(index)] if len(index) else np.zeros(0, int)
    except IndexError, TypeError:
        rows = np.zeros((0, 0))
    if rows.ndim != 1:
        raise ValueError(
            f"fold {k} must pick from {len(alive)} rows, by their numbers or by a mask"
        )
    if not alive[rows].any():
        raise ValueError(
            f"fold {k} has no rows of positive weight to train on, or none to hold out"
        )
    return rows[alive[rows]]


def _require_classes(coding: Coding, trained: Array, k: int) -> None:
    missing = coding.classes[~np.isin(coding.codes, trained)]
    if len(missing):
        raise ValueError(
            f"fold {k} trains on no row of class {missing.tolist()[0]!r}, so it cannot score "
            "one; each class needs rows in at least two folds"
        )
