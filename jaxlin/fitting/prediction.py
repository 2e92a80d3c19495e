"""From eta to a response, a class or probabilities, using only the loss's declaration."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlin.core.compiled import call
from jaxlin.core.control import Array
from jaxlin.core.record import Record
from jaxlin.core.staging import Staged, stage
from jaxlin.data.labels import Coding
from jaxlin.fitting.target import Target
from jaxlin.models.loss import Loss
from jaxlin.objectives.row_loss import RowLoss

BATCH_SIZES = 64, 2048, 65536  # rows are padded to one of these, so few programs are compiled
BATCH_ELEMENTS = 2**22


class Response(Record):
    """A snapshot of the loss, so that predictions stay as they were when the fit was made."""

    loss: RowLoss
    coding: Coding | None
    mean: Staged | None

    @staticmethod
    def of(loss: Loss, target: Target) -> "Response":
        mean = None if loss.mean is None else stage(loss.mean, np.zeros(target.loss.shape))
        return Response(
            jax.tree.map(np.array, target.loss), target.coding, jax.tree.map(np.array, mean)
        )

    def predict(self, eta: Array) -> NDArray[Any]:
        if self.coding is not None:
            return self.coding.classes[self._batched(_best, eta, self.loss, self.coding.codes)]
        if self.mean is None:
            return eta
        means = self._batched(_means, eta.reshape(-1, *self.loss.shape), self.mean)
        return means.reshape(*eta.shape[: eta.ndim - len(self.loss.shape)], *means.shape[1:])

    def probabilities(self, eta: Array) -> NDArray[np.float64]:
        if self.coding is None:
            raise TypeError(
                "predict_proba needs a classifier's loss; declare the labels that yours takes, "
                "as in jl.loss(fn, labels=(0, 1))"
            )
        probes = np.random.default_rng(0).normal(size=(8, *self.loss.shape))
        totals = self._batched(_log_totals, probes, self.loss, self.coding.codes)
        if not np.ptp(totals) < 1e-6:
            raise ValueError(
                "this loss is not a negative log-likelihood, since exp(-loss) summed over the "
                "labels varies with eta; use predict or decision_function"
            )
        return self._batched(_probabilities, eta, self.loss, self.coding.codes)

    def _batched(self, function: Callable[..., Array], eta: Array, *args: Any) -> NDArray[Any]:
        width = int(np.prod(self.loss.shape)) * (
            1 if self.coding is None else len(self.coding.codes)
        )
        size = next((size for size in BATCH_SIZES if len(eta) <= 8 * size), BATCH_SIZES[-1])
        size = max(1, min(size, BATCH_ELEMENTS // width))
        parts = []
        for first in range(0, max(len(eta), 1), size):
            rows = eta[first : first + size]
            padded = np.zeros((size, *eta.shape[1:]))
            padded[: len(rows)] = rows
            parts.append(call(function, padded, *args)[: len(rows)])
        return np.concatenate(parts)


def _losses(eta: Array, loss: RowLoss, codes: Array) -> Array:
    """The loss of each label (first axis) for each row."""
    return jax.vmap(lambda code: jax.vmap(lambda row: loss(row, code)[0])(eta))(codes)


def _best(eta: Array, loss: RowLoss, codes: Array) -> Array:
    return _losses(eta, loss, codes).argmin(axis=0)


def _log_totals(eta: Array, loss: RowLoss, codes: Array) -> Array:
    return jax.nn.logsumexp(-_losses(eta, loss, codes), axis=0)


def _probabilities(eta: Array, loss: RowLoss, codes: Array) -> Array:
    return jax.nn.softmax(-_losses(eta, loss, codes), axis=0).T


def _means(eta: Array, mean: Staged) -> Array:
    return jax.vmap(mean)(eta)
