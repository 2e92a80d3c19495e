"""Which rows each fold of a cross-validation trains on and holds out."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.core.arguments import count
from jaxlin.core.control import Array
from jaxlin.inputs.labels import distinct, read_labels
from jaxlin.inputs.series import columns_of, is_native_frame
from jaxlin.inputs.text import require_one_spelling
from jaxlin.problems.problem import Problem


class Fold(NamedTuple):
    train: Array
    """Row numbers, which may repeat."""
    test: Array


def read_folds(folds: Any, seed: int, groups: Any, problem: Problem, X: Any, y: Any) -> list[Fold]:
    """From a number, a label for each row, pairs of indices or a splitter of the user's X and y."""
    n = len(problem.X)
    live = problem.live
    if isinstance(folds, str):
        raise ValueError(f'the only name that folds takes is "alo", not {folds!r}')
    if hasattr(folds, "split"):
        if groups is not None:
            numbered("groups", groups, n, live)  # a splitter would take a null for a group
        given = [y] if groups is None else [y, groups]
        pairs = list(folds.split(X, *(read_labels("y", each, n).values for each in given)))
    elif not (np.iterable(folds) or is_native_frame(folds)):
        labels = _dealt(count("folds", folds, least=2), seed, groups, problem, live)
        pairs = _by_label(labels, live)
    elif groups is not None:
        raise ValueError(
            "groups has no effect on folds that are given row by row; drop one of them"
        )
    elif columns_of("folds", folds) or getattr(folds, "shape", ())[1:] == (1,):
        pairs = _by_label(numbered("folds", folds, n, live), live)
    elif (pairs := list(folds)) and (isinstance(pairs[0], str) or not np.iterable(pairs[0])):
        pairs = _by_label(numbered("folds", pairs, n, live), live)
    if len(pairs) < 1 or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise ValueError(
            "folds must be a number, a label for each row, (train, test) pairs or a splitter"
        )
    alive = np.zeros(n, bool)
    alive[live] = True
    result = [Fold(*(_rows(part, alive, k) for part in pair)) for k, pair in enumerate(pairs)]
    for k, fold in enumerate(result):
        _require_classes(problem, fold.train, k)
    return result


def _dealt(folds: int, seed: int, groups: Any, problem: Problem, live: Array) -> Array:
    """Shuffle the rows or groups and deal them out, one class after another."""
    rng, unit = np.random.default_rng(count("seed", seed)), np.arange(len(live))
    if groups is not None:
        unit = numbered("groups", groups, len(problem.X), live)
    order = rng.permutation(unit.max() + 1)
    if folds > len(order):
        kind = "rows" if groups is None else "groups"
        raise ValueError(f"folds is {folds}, but there are only {len(order)} {kind} to hold out")
    if problem.target.coding is not None:
        classes = _rarest_classes(problem.target.y[live], unit)
        order = order[np.argsort(classes[order], kind="stable")]
    return (np.argsort(order) % folds)[unit]


def _rarest_classes(y: Array, unit: Array) -> Array:
    """For each row or group, the class that it holds which the fewest others hold."""
    classes, index = np.unique(y, return_inverse=True)
    units, held = np.divmod(np.unique(unit * len(classes) + index), len(classes))
    by_rarity = np.argsort(np.bincount(held), kind="stable")
    rarest = np.full(unit.max() + 1, len(classes))
    np.minimum.at(rarest, units, np.argsort(by_rarity)[held])
    return by_rarity[rarest]


def numbered(name: str, labels: Any, n: int, live: Array) -> Array:
    """The live rows' labels as 0, 1, ..."""
    given = read_labels(name, labels, n)
    if given.values.ndim != 1:
        raise ValueError(f"{name} must hold one label for each row, not shape {given.values.shape}")
    levels, numbers = distinct(name, given.values[live])
    if not given.categorical and levels.dtype.kind in "OUT":
        require_one_spelling(name, levels)
    return numbers.astype(np.intp)


def read_clusters(cluster: Any, problem: Problem) -> Array | None:
    """For each row of positive weight, the number of its cluster."""
    if cluster is None:
        return None
    numbers = numbered("cluster", cluster, len(problem.X), problem.live)
    if not numbers.any():
        raise ValueError("cluster must hold at least two distinct labels")
    return numbers


def _by_label(labels: Array, live: Array) -> list[Any]:
    return [(live[labels != label], live[labels == label]) for label in np.unique(labels)]


def _rows(index: Any, alive: Array, k: int) -> Array:
    try:
        rows = np.arange(len(alive))[np.asarray(index)] if len(index) else np.zeros(0, int)
    except (IndexError, TypeError):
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


def _require_classes(problem: Problem, train: Array, k: int) -> None:
    if (coding := problem.target.coding) is not None:
        missing = coding.classes[~np.isin(coding.codes, problem.target.y[train])]
        if len(missing):
            raise ValueError(
                f"fold {k} trains on no row of class {missing.tolist()[0]!r}, so it cannot score "
                "one; each class needs rows in at least two folds"
            )
