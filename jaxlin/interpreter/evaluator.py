"""Evaluating a JAX function with NumPy, so that nothing has to be compiled.

Compiling takes XLA a tenth of a second or more, which a small fit never earns back. JAX still does
all the differentiation: it traces the function for one row, and the operations in that jaxpr are
then applied to all the rows at once, from the tables in ``elementwise.py`` and ``primitives.py``.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxlin.core.compiled import MAX_PROGRAMS, call
from jaxlin.core.control import namespace
from jaxlin.core.devices import no_mesh
from jaxlin.interpreter import elementwise
from jaxlin.interpreter.elementwise import Rule, Values
from jaxlin.interpreter.jaxprs import CALLS, body_of, literal_value, unchanged_input
from jaxlin.interpreter.primitives import rule_for, with_row_axes

Kind = tuple[tuple[int, ...], np.dtype]
"""The shape and type of an argument, for one row."""

FOLDED_ELEMENTS = 4096  # a larger constant is computed at each call, so that no cache holds it


def evaluate[T](function: Callable[..., T], *args: Any) -> T:
    """``function(*args)`` in float64: by NumPy if it can be, and otherwise as :func:`call` does."""
    leaves, structure = jax.tree.flatten(args)
    if namespace(*leaves) is not np:
        return function(*args)
    program = translated(_applied(function), structure, tuple(map(kind_of, leaves)))
    if program is None:
        return call(function, *args)
    outputs = program([shared(leaf) for leaf in leaves])
    return program.results.unflatten([np.array(output[..., 0, 0]) for output in outputs])


@functools.cache
def _applied[T](function: Callable[..., T]) -> Callable[[Any], T]:
    return lambda args: function(*args)


def kind_of(value: Any) -> Kind:
    return (value.shape, value.dtype) if hasattr(value, "dtype") else ((), np.result_type(value))


def shared(value: Any) -> Values:
    """An argument that is the same for all rows, as a :class:`NumpyProgram` takes it."""
    array = np.asarray(value)
    return array[..., None, None] if array.ndim else array


class Step(NamedTuple):
    """One operation. It reads and writes numbered slots."""

    rule: Rule
    inputs: tuple[int, ...]
    output: int


class NumpyProgram:
    """A function from arrays to arrays, which all end in an axis of fits and an axis of rows."""

    def __init__(self, jaxpr: Any, results: Any = None) -> None:
        self.results = results
        """The pytree structure of the outputs."""
        self._slots: list[Values | None] = [None] * len(jaxpr.in_avals)
        """Holds the constants. The first are for the arguments."""
        self._known: dict[Hashable, int] = {}
        self._steps: list[Step] = []
        self._outputs = self._inline(jaxpr, range(len(self._slots)))
        self._schedule = self._needed_steps()

    def __call__(self, inputs: Sequence[Values]) -> list[Values]:
        slots: list[Any] = [*inputs, *self._slots[len(inputs) :]]
        read = slots.__getitem__
        with np.errstate(all="ignore"):  # XLA gives infinities and NaN without a warning
            for (rule, sources, output), finished in self._schedule:
                slots[output] = rule(*map(read, sources))
                for slot in finished:
                    slots[slot] = None
        return [with_row_axes(slots[slot]) for slot in self._outputs]

    @property
    def is_complete(self) -> bool:
        """Whether the table has every primitive that the outputs depend on."""
        return all(step.rule is not _lacking for step, _ in self._schedule)

    def _inline(self, jaxpr: Any, arguments: Sequence[int]) -> list[int]:
        """Add a jaxpr's operations, with those of the functions that it calls."""
        inputs = [*map(self._constant, jaxpr.consts), *arguments]
        slots = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

        def slot_of(atom: Any) -> int:
            if isinstance(atom, core.Literal):
                return self._constant(literal_value(atom))
            return slots[atom]

        for eqn in jaxpr.eqns:
            sources = tuple(map(slot_of, eqn.invars))
            if eqn.primitive.name in CALLS:
                outputs = self._inline(body_of(eqn), sources)
            else:
                outputs = self._operation(eqn, sources)
            slots.update(zip(eqn.outvars, outputs, strict=True))
        return list(map(slot_of, jaxpr.outvars))

    def _operation(self, eqn: Any, sources: tuple[int, ...]) -> list[int]:
        """The slots of an equation's outputs. One that was met before is not computed again."""
        if (k := unchanged_input(eqn, [self._slots[slot] for slot in sources])) is not None:
            return [sources[k]]
        if eqn.primitive.name == "select_n" and _is_choice_of_floats(eqn):
            return [self._choice(*sources)]
        rule, key = _rule(eqn), (eqn.primitive, sources, *eqn.params.items())
        if eqn.primitive.multiple_results:
            whole = self._step(key, rule, sources, fold=False)
            picks = [(k, lambda outputs, k=k: outputs[k]) for k in range(len(eqn.outvars))]
            return [self._step((whole, k), pick, (whole,), fold=False) for k, pick in picks]
        small = math.prod(eqn.outvars[0].aval.shape) <= FOLDED_ELEMENTS
        return [self._step(key, rule, sources, fold=small and rule is not _lacking)]

    def _choice(self, which: int, if_false: int, if_true: int) -> int:
        """``np.where`` branches, and so takes up to ten times as long as masking the bits does."""
        rule: Rule = elementwise.blended
        cases = [if_false, if_true]
        if _is_zero(self._slots[if_false]):
            rule, cases = elementwise.masked, [if_true]
        elif _is_zero(self._slots[if_true]):
            rule, cases = elementwise.unmasked, [if_false]
        mask = self._step(("mask", which), elementwise.bit_mask, (which,), fold=True)
        return self._step((rule, mask, *cases), rule, (mask, *cases), fold=True)

    def _step(self, key: Hashable, rule: Rule, sources: tuple[int, ...], *, fold: bool) -> int:
        if key not in self._known:
            self._known[key] = len(self._slots)
            inputs = [self._slots[slot] for slot in sources]
            if fold and all(values is not None for values in inputs):
                with np.errstate(all="ignore"):
                    self._slots.append(np.asarray(rule(*inputs)))
            else:
                self._steps.append(Step(rule, sources, len(self._slots)))
                self._slots.append(None)
        return self._known[key]

    def _constant(self, value: Any) -> int:
        array = np.asarray(value)
        key = array.dtype, array.shape, array.tobytes()
        return self._step(key, lambda: shared(array), (), fold=True)

    def _needed_steps(self) -> list[tuple[Step, list[int]]]:
        """The steps that an output depends on, each with the slots that it reads last."""
        needed, schedule = set(self._outputs), []
        for step in reversed(self._steps):
            if step.output in needed:
                schedule.append((step, list(set(step.inputs) - needed)))
                needed.update(step.inputs)
        return schedule[::-1]


@functools.lru_cache(maxsize=4 * MAX_PROGRAMS)
def translated(
    function: Callable[..., Any], structure: Any, kinds: tuple[Kind, ...]
) -> NumpyProgram | None:
    """``function`` of a pytree and then of arrays, or None if NumPy cannot evaluate it.

    The ``kinds`` are those of the pytree's leaves, and then of the arrays.
    """

    def flat(*leaves: Any) -> Any:
        own = structure.num_leaves
        return function(structure.unflatten(leaves[:own]), *leaves[own:])

    with jax.enable_x64(True), jax.core.eval_context(), no_mesh():
        examples = (jax.ShapeDtypeStruct(*kind) for kind in kinds)
        jaxpr, results = jax.make_jaxpr(flat, return_shape=True)(*examples)
    if any(map(_is_foreign, [*jaxpr.consts, *jaxpr.in_avals])):
        return None
    program = NumpyProgram(jaxpr, jax.tree.structure(results))
    return program if program.is_complete else None


def _is_choice_of_floats(eqn: Any) -> bool:
    kinds = [atom.aval.dtype for atom in eqn.invars]
    return kinds == [np.bool_, np.float64, np.float64]


def _is_zero(constant: Values | None) -> bool:
    """Whether it is one number, and all its bits are zero."""
    return constant is not None and constant.shape == () and not constant.view(np.int64)


def _is_foreign(value: Any) -> bool:
    """Whether it is a random key, which NumPy has no type for."""
    return jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)


def _rule(eqn: Any) -> Rule:
    kinds = {getattr(atom.aval.dtype, "kind", "") for atom in (*eqn.invars, *eqn.outvars)}
    if not kinds <= set("biuf"):
        return _lacking
    if eqn.primitive.name == "cond":
        return _branches(*map(NumpyProgram, eqn.params["branches"]))
    if eqn.primitive.name == "while":
        test, body = (NumpyProgram(eqn.params[name]) for name in ("cond_jaxpr", "body_jaxpr"))
        return _loop(test, body, eqn.params["cond_nconsts"], eqn.params["body_nconsts"])
    return rule_for(eqn) or _lacking


def _lacking(*_: Values) -> Values:
    """Stands for a primitive that is not in the table. A program that needs it is never run."""
    raise NotImplementedError


def _branches(*branches: NumpyProgram) -> Rule:
    """Every row takes every branch, and keeps the results of its own."""

    def chosen(which: Values, *inputs: Values) -> list[Values]:
        results = zip(*(branch(inputs) for branch in branches), strict=True)
        return [np.choose(which, cases, mode="clip") for cases in results]

    return chosen if all(branch.is_complete for branch in branches) else _lacking


def _loop(test: NumpyProgram, body: NumpyProgram, test_constants: int, body_constants: int) -> Rule:
    """The loop runs until every row has finished, and a row that has finished keeps its state."""
    first = test_constants + body_constants

    def looped(*inputs: Values) -> list[Values]:
        state = list(inputs[first:])
        while (going := test([*inputs[:test_constants], *state])[0]).any():
            following = body([*inputs[test_constants:first], *state])
            state = [np.where(going, new, old) for new, old in zip(following, state, strict=True)]
        return state

    return looped if test.is_complete and body.is_complete else _lacking
