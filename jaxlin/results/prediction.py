"""From eta to a response, a class or probabilities, using only the loss's declaration."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlin.autodiff.by_row import over_rows
from jaxlin.autodiff.row_loss import RowLoss, row_loss
from jaxlin.autodiff.staging import Staged, stage
from jaxlin.autodiff.users_functions import require_in_range
from jaxlin.core.arguments import nan_unless
from jaxlin.core.compiled import in_callers_trace
from jaxlin.core.control import is_traced, loosened, namespace
from jaxlin.core.devices import no_mesh, sharded_automatically
from jaxlin.core.record import Record, static
from jaxlin.core.threads import share
from jaxlin.core.types import Array, Flag, JaxArray
from jaxlin.inputs.checks import require_offset_for_each
from jaxlin.inputs.labels import Coding
from jaxlin.inputs.placeholders import placeholder
from jaxlin.interpreter.evaluator import evaluate
from jaxlin.models.loss import Loss, takes
from jaxlin.problems.learned import Learned
from jaxlin.problems.target import Target

REACHES = 1, 1, 1, -2, 8, -8, 60, -60, 1e3, -1e3, 1e6  # of a signature's etas; saved files fix them


class Response(Record):
    """A snapshot of the loss, so that predictions stay as they were when the fit was made.

    Its methods take etas in NumPy, or in JAX, where they can be traced.
    """

    declared: Loss
    loss: RowLoss
    coding: Coding | None
    mean: Staged | None
    learned: Learned | None = static()
    y_shape: tuple[int, ...] = static()
    """Of one row."""
    x64: bool = static(default=True)
    """Whether the snapshot is in float64."""
    moves: Array | None = None
    """What stands for the learned parameters. Without it, they have to come with each eta."""
    has_offset: bool | None = static(default=None)
    """Whether the fit had an offset. It is None if that is not known."""
    by_least_loss: bool = static(default=False)
    """Whether the predicted class is that of least loss even if the loss is not a likelihood."""

    @staticmethod
    def of(loss: Loss, target: Target, has_offset: bool) -> Response:
        y_shape = () if target.separate else target.y.shape[1:]
        response = Response(loss, target.loss, target.coding, None, target.learned, y_shape)
        return response.replace(has_offset=has_offset)._snapshot(target.loss, traced=False)

    def require_offset(self, offset: Any) -> None:
        """Refuse an offset for new rows, or the lack of one, that may not be what was meant."""
        if offset is None and self.has_offset:
            raise ValueError(
                "this fit had an offset, so its predictions need one too; pass the new rows' "
                "offset, or offset=0 for a rate"
            )
        if self.has_offset is not None and not self.loss.separate:
            outputs = self.loss.shape if self.learned is None else self.learned.outputs
            require_offset_for_each(placeholder(offset), outputs)

    def restaged(self, *, traced: bool) -> Response:
        """A copy with a new snapshot, in float64 or if ``traced`` in the caller's precision."""
        loss = self.declared if self.learned is None else self.learned.extended(self.declared)
        return self._snapshot(row_loss(loss, self.loss.shape, self.y_shape, traced), traced)

    def suiting(self, eta: Array) -> Response:
        """This response, restaged if ``eta`` is in another precision."""
        if self.x64 == (eta.dtype == np.float64):
            return self
        return self.restaged(traced=isinstance(eta, jax.Array))

    def signature(self) -> Array:
        """The loss and the mean at a few fixed points, by which a stored model is known again."""
        own, size = self.suiting(np.zeros(0)), len(REACHES) * math.prod(self.loss.shape)
        eta = 0.6 + 0.5 * np.sin(np.arange(size)).reshape(-1, *self.loss.shape)
        eta = (eta.T * REACHES).T
        ys = np.ones((2, *self.y_shape)) if self.coding is None else self.coding.codes[:8]
        if self.coding is None:
            ys[0] = 0
        means = () if own.mean is None else evaluate(_means, eta, own.mean)
        return np.append(evaluate(_losses, eta, own.loss, ys), means)

    def matches(self, signature: Array) -> bool:
        own = self.signature()
        return own.shape == signature.shape and np.allclose(own, signature, 1e-5, 1e-8, True)

    def __reduce__(self) -> tuple[Any, ...]:
        """A snapshot cannot be pickled, so it is taken again and given back its numbers."""
        own = self.suiting(np.zeros(0))
        blank = vars(own) | {"loss": RowLoss(self.declared, self.loss.shape), "mean": None}
        signature = None if self.declared.pure else own.signature()
        for cached in "is_likelihood", "_roles":
            blank.pop(cached, None)
        return _unpickled, (blank, jax.tree.leaves((own.loss, own.mean)), signature)

    def _snapshot(self, row: RowLoss, traced: bool) -> Response:
        function, learned = self.declared.mean, self.learned

        def mean(eta: Array) -> JaxArray:
            assert function is not None
            own, *params = (eta,) if learned is None else learned.split(eta)
            return function(own) if takes(function, 1) else function(own, *params)

        with no_mesh():
            staged = function and stage(mean, np.zeros(row.shape), traced=traced)
        if staged and row.shape and not traced:
            require_in_range(staged, f"the mean of {self.declared}", row.shape)
        row, staged = jax.tree.map(lambda a: namespace(a).array(a), (row, staged))
        x64 = not traced or jax.dtypes.canonicalize_dtype(float) == np.float64
        return self.replace(loss=row, mean=staged, x64=x64)

    def predict(self, eta: Array) -> NDArray[Any]:
        eta = self._extended(eta)
        if self.coding is not None:
            best, classes = self._scored(_best, eta), self.coding.classes
            if is_traced(best) and classes.dtype.kind not in "biuf":
                raise TypeError(
                    "the classes are not numbers, so predict cannot be traced; use predict_proba "
                    "or decision_function"
                )
            if namespace(best) is np:
                return np.asarray(classes)[best]
            take: Any = jax.numpy.take
            return sharded_automatically(take, jax.numpy.asarray(classes), best)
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
        xp = _library(eta)
        return xp.column_stack([eta, xp.broadcast_to(self.moves, (len(eta), len(self.moves)))])

    def scores(self, eta: Array) -> Array:
        """A classifier's score for each class. The greatest is the one that is predicted."""
        return self._scored(_scores, self._extended(eta))

    def _scored(self, function: Callable[..., Array], eta: Array) -> Array:
        assert self.coding is not None
        roles = self._find_roles(jax.numpy) if isinstance(eta, jax.Array) else self._roles
        return self._batched(function, eta, self.loss, self.coding.codes, roles)

    @functools.cached_property
    def _roles(self) -> Array | None:
        return self._find_roles(np)

    def _find_roles(self, xp: Any) -> Array | None:
        """The entry of ``[eta, 0]`` that stands for each class.

        The class of least loss is the likeliest only for a likelihood. For any other loss that
        rule would undo class weights, so the largest entry of eta decides, or the sign of a single
        one. That needs an entry for each class; otherwise the result is None, or all -1 if traced.
        """
        assert self.coding is not None
        learned, classes = self.learned, len(self.coding.codes)
        outputs = math.prod(self.loss.shape) if learned is None else learned.first
        has_thresholds = learned is not None and learned.shift is not None
        if self.by_least_loss or has_thresholds or classes - outputs not in (0, 1):
            return None
        if self._is_known_likelihood or (xp is np and self.is_likelihood):
            return None
        # Raising an entry of [eta, 0] lowers the loss of its class most, whatever its weight.
        raised = np.zeros((classes, math.prod(self.loss.shape)))
        raised[:, :outputs] = np.vstack([np.eye(outputs), -np.ones(outputs)])[:classes]
        probes = xp.asarray(raised.reshape(classes, *self.loss.shape))
        gains = self._batched(_scores, probes, self.loss, self.coding.codes, None)
        roles, (second, first) = gains.argmax(axis=0), xp.sort(gains, axis=0)[-2:]
        valid = (first - second > loosened(1e-12, first) * abs(second)).all()
        valid &= (xp.sort(roles) == np.arange(classes)).all()
        roles = xp.where(roles < outputs, roles, raised.shape[1])  # past any learned parameters
        if xp is np:
            return roles if valid else None
        return xp.where(valid & ~self._is_normalised(xp), roles, -1)

    @property
    def _is_known_likelihood(self) -> bool:
        return bool(self.declared.pure and self.declared.likelihood)

    @functools.cached_property
    def is_likelihood(self) -> bool:
        """Whether ``exp(-loss)``, summed over the classes, is the same for any eta."""
        return bool(self._is_known_likelihood or self._is_normalised(np))

    def _is_normalised(self, xp: Any) -> Flag:
        assert self.coding is not None
        probes = xp.asarray(np.random.default_rng(0).normal(size=(8, *self.loss.shape)))
        totals = self._batched(_log_totals, probes, self.loss, self.coding.codes)
        return totals.max() - totals.min() < loosened(1e-6, totals)

    def probabilities(self, eta: Array) -> NDArray[np.float64]:
        if self.coding is None:
            raise TypeError(
                "predict_proba needs a classifier's loss; declare the labels that yours takes, "
                "as in jl.loss(fn, labels=(0, 1))"
            )
        normalised = (
            self._is_normalised(_library(eta)) if isinstance(eta, jax.Array) else self.is_likelihood
        )
        if not (is_traced(normalised) or normalised):
            raise ValueError(
                "this loss is not a negative log-likelihood, since exp(-loss) summed over the "
                "labels varies with eta; use predict or decision_function"
            )
        chances = self._batched(_probabilities, self._extended(eta), self.loss, self.coding.codes)
        return nan_unless(normalised, chances) if is_traced(normalised) else chances

    def _batched(self, function: Callable[..., Array], eta: Array, *args: Any) -> NDArray[Any]:
        if isinstance(eta, jax.Array):
            return in_callers_trace(function, eta, *args)
        classes = 1 if self.coding is None else len(self.coding.codes)
        shared = _Shared(function, self.loss.shape, args)
        cost = max(math.prod(self.loss.shape), classes)

        def in_thread(first: int, stop: int) -> Array:
            rows = eta[first:stop].T.astype(float, order="C")
            results = over_rows(_of_row, shared, rows, np.empty((stop - first, 0)), cost=cost)
            return np.moveaxis(results, -1, 0)

        return np.ascontiguousarray(np.concatenate(share(in_thread, len(eta), 2 * cost * len(eta))))


class _Shared(Record):
    """A function of rows of etas, and its other arguments."""

    function: Callable[..., Array] = static()
    shape: tuple[int, ...] = static()
    args: tuple[Any, ...]
    jit: bool = static(default=False)


def _of_row(shared: _Shared, eta: Array, _: Array) -> Array:
    return shared.function(eta[None], *shared.args)[0]


def _unpickled(fields: dict[str, Any], numbers: list[Array], signature: Array | None) -> Response:
    response = Response(**fields).restaged(traced=False)
    if signature is None or response.matches(signature):
        return response
    structure: Any = jax.tree.structure((response.loss, response.mean))
    with contextlib.suppress(TypeError, ValueError):  # a value that it reads has changed
        loss, mean = structure.unflatten(numbers)
        if (restored := response.replace(loss=loss, mean=mean)).matches(signature):
            return restored
    raise ValueError(f"the loss {response.declared} is no longer the one that was pickled")


def _library(eta: Array) -> Any:
    return jax.numpy if isinstance(eta, jax.Array) else np


def _losses(eta: Array, loss: RowLoss, codes: Array) -> Array:
    """The loss of each label (first axis) for each row."""
    return jax.vmap(lambda code: jax.vmap(lambda row: loss.value(row, code))(eta))(codes)


def _scores(eta: Array, loss: RowLoss, codes: Array, roles: Array | None) -> Array:
    """The score of each row and class: the entry of eta with its role, or minus its loss."""
    scores = -_losses(eta, loss, codes).T
    if roles is None:
        return scores
    entries = jax.numpy.pad(eta.reshape(len(eta), -1), ((0, 0), (0, 1)))
    return jax.numpy.where(roles[0] < 0, scores, entries[:, roles])


def _best(eta: Array, loss: RowLoss, codes: Array, roles: Array | None) -> Array:
    return _scores(eta, loss, codes, roles).argmax(axis=1)


def _log_totals(eta: Array, loss: RowLoss, codes: Array) -> Array:
    return jax.nn.logsumexp(-_losses(eta, loss, codes), axis=0)


def _probabilities(eta: Array, loss: RowLoss, codes: Array) -> Array:
    return jax.nn.softmax(-_losses(eta, loss, codes), axis=0).T


def _means(eta: Array, mean: Staged) -> Array:
    return jax.vmap(mean)(eta)
