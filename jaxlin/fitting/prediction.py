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
from jaxlin.fitting.learned import Learned
from jaxlin.fitting.target import Target
from jaxlin.models.loss import Loss, takes
from jaxlin.objectives.row_loss import RowLoss

BATCH_SIZES = 64, 2048, 65536  # rows are padded to one of these, so few programs are compiled
BATCH_ELEMENTS = 2**22


class Response(Record):
    """A snapshot of the loss, so that predictions stay as they were when the fit was made."""

    loss: RowLoss
    coding: Coding | None
    mean: Staged | None
    learned: Learned | None
    moves: Array | None = None
    """What stands for the learned parameters. Without it, they have to come with each eta."""

    @staticmethod
    def of(loss: Loss, target: Target) -> "Response":
        function, learned = loss.mean, target.learned

        def mean(eta: Array) -> Array:
            assert function is not None
            own, *params = (eta,) if learned is None else learned.split(eta)
            return function(own) if takes(function, 1) else function(own, *params)

        staged = function and stage(mean, np.zeros(target.loss.shape))
        copies = jax.tree.map(np.array, (target.loss, staged))
        return Response(copies[0], target.coding, copies[1], learned)

    def predict(self, eta: Array) -> NDArray[Any]:
        eta = self._extended(eta)
        if self.coding is not None:
            return self.coding.classes[self._batched(_best, eta, self.loss, self.coding.codes)]
        if self.mean is None:
            return self.own(eta)
        means = self._batched(_means, eta.reshape(-1, *self.loss.shape), self.mean)
        return means.reshape(*eta.shape[: eta.ndim - len(self.loss.shape)], *means.shape[1:])

    def own(self, eta: Array) -> Array:
        """Rows of outputs, less those that stand for learned parameters."""
        if self.learned is None:
            return eta
        return eta[:, : self.learned.first].reshape(len(eta), *self.learned.outputs)

    def _extended(self, eta: Array) -> Array:
        if self.moves is None:
            return eta
        return np.column_stack([eta, np.broadcast_to(self.moves, (len(eta), len(self.moves)))])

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
        return self._batched(_probabilities, self._extended(eta), self.loss, self.coding.codes)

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
