"""NumPy's evaluation of a jaxpr against XLA's."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from scipy.special import polygamma

import jaxlin as jl
from jaxlin.autodiff.by_row import curvatures_at, each_row, slopes_at
from jaxlin.autodiff.row_loss import RowLoss, row_loss
from jaxlin.core.compiled import call
from jaxlin.interpreter import elementwise, primitives
from jaxlin.interpreter.evaluator import evaluate, translated
from jaxlin.interpreter.jaxprs import equations

ODD = np.array(
    [-np.inf, -1e300, -800, -2, -1, -0.5, -0.0, 0.0, 1e-9, 0.5, 1, 3, 800, np.inf, np.nan]
)
PAIRS = np.array(list(itertools.product(ODD, ODD))).T

UNARY = [
    "neg",
    "abs",
    "sign",
    "floor",
    "ceil",
    "square",
    "sqrt",
    "rsqrt",
    "cbrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "log2",
    "round",
    "bessel_i0e",
    "bessel_i1e",
    "erf_inv",
    "logistic",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "erf",
    "erfc",
    "lgamma",
    "is_finite",
    "stop_gradient",
]
BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "rem",
    "max",
    "min",
    "pow",
    "atan2",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
]
ELEMENTWISE = {
    **{name: lambda a, b, name=name: getattr(lax, name)(a) for name in UNARY},
    **{name: getattr(lax, name) for name in BINARY},
    "integer_pow": lambda a, b: [lax.integer_pow(a, k) for k in (-3, -1, 0, 2, 5)],
    "polygamma": lambda a, b: lax.polygamma(
        jnp.ones_like(a), jnp.nan_to_num(abs(a)).clip(0.25, 1e3)
    ),
    "digamma": lambda a, b: lax.digamma(jnp.where(a == 0, 2, a)),  # JAX's versions differ at 0
    "rint": lambda a, b: jnp.round(a),
    "fused": lambda a, b: lax.fmuladd(a, b, jnp.full_like(a, 3)),
    "bits": lambda a, b: [
        jnp.copysign(a, jnp.nan_to_num(b)),
        lax.shift_right_logical(a.astype(int), 3),
        a.astype(int) << 2,
    ],
    "clamp": lambda a, b: lax.clamp(a, b, jnp.ones_like(a)),
    "logic": lambda a, b: [(a > 0) & (b > 0), (a > 0) | (b > 0), (a > 0) ^ (b > 0), ~(a > 0)],
    "where": lambda a, b: jnp.where(a > b, a, jnp.copy(b)),
    "select_n": lambda a, b: lax.select_n((a > 0).astype(int) + (b > 0), a, b, -a),
    "to integers": lambda a, b: [a.astype(int), a.astype(np.int32), a.astype(bool)],
    "integer division": lambda a, b: lax.div(a.astype(np.int32), np.int32(2)),
}


def assert_as_compiled(function, *args):
    kinds = tuple((a.shape, a.dtype) for a in args)
    assert translated(lambda _, *args: function(*args), jax.tree.structure(()), kinds) is not None
    ours, theirs = (jax.tree.leaves(run(function, *args)) for run in (evaluate, call))
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-300)
    return ours, theirs


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_primitives_on_infinities_nan_and_signed_zeros(name):
    for actual, expected in zip(*assert_as_compiled(ELEMENTWISE[name], *PAIRS), strict=True):
        zero = expected == 0
        if name in ("bessel_i1e", "erf_inv"):  # SciPy loses the sign of a zero
            continue
        if name in ("max", "min", "clamp"):  # neither library promises which of two zeros it gives
            zero &= PAIRS.all(axis=0)
        np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]))


def countdown(eta, y):
    def halve(state):
        return state[0] / 2, state[1] + 1

    return lax.while_loop(lambda state: abs(state[0]).max() > 0.1 + y[0] ** 2, halve, (eta, 0.0))


def index(y):
    """It is out of range in some rows."""
    return (4 * y).astype(int)


# Each is a function of one row: six etas, and three numbers of y.
STRUCTURAL = {
    "shapes": lambda e, y: [
        e.reshape(2, 3).T,
        e[None, :1].squeeze(0),
        e[::-1],
        e[1::2],
        e[:, None] * y[None],
    ],
    "joins": lambda e, y: [
        jnp.append(e, y),
        jnp.append(e, 1.0),
        jnp.stack([y, e[:3]], 1),
        *jnp.split(e, [1, 4]),
        *jnp.unstack(y),
    ],
    "pads": lambda e, y: [lax.pad(e, y[0], [each]) for each in [(1, 2, 0), (-1, 1, 2), (0, -2, 1)]],
    "reductions": lambda e, y: [
        e.sum(),
        e.prod(),
        e.max(),
        e.min(),
        (e > 0).all(),
        (e > 1).any(),
        e.argmax(),
        e.argmin(),
        e.reshape(2, 3).sum(axis=1),
    ],
    "scans": lambda e, y: [e.cumsum(), e.cumprod(), lax.cumsum(e, reverse=True), e * jnp.arange(6)],
    "products": lambda e, y: [
        e @ e,
        e.reshape(2, 3) @ y,
        np.eye(3, 6) @ e,
        jnp.einsum("bi,bj->bji", e.reshape(3, 2), y[:, None]),
    ],
    "slices": lambda e, y: [
        e[index(y)[0]],
        lax.dynamic_slice(e, index(y)[:1], [2]),
        lax.dynamic_update_slice(e, y, index(y)[:1]),
    ],
    "gathers": lambda e, y: [
        e[index(y)],
        jnp.take(e, index(y)),
        e.reshape(3, 2)[index(y)],
        jnp.take_along_axis(e.reshape(3, 2), index(y)[:, None], 1),
    ],
    "scatters": lambda e, y: [
        e.at[index(y)].add(y),
        e.at[index(y)[0]].set(1.0),
        e.reshape(3, 2).at[index(y)].add(y[:2][None], mode="clip"),
    ],
    "derivatives": lambda e, y: jax.hessian(lambda e: jnp.tanh(e[index(y) % 6] * e[0]).sum())(e),
    "branches": lambda e, y: lax.cond(y[0] > 0, jnp.exp, jax.checkpoint(jnp.sin), e),
    "loops": countdown,
}


@pytest.mark.parametrize("name", STRUCTURAL)
def test_structural_primitives_for_many_rows_and_fits(name, compilations):
    def function(loss, eta, y):
        return jax.tree.map(lambda a: 1.0 * a, STRUCTURAL[name](eta, y))

    rng, loss = np.random.default_rng(0), RowLoss(jl.squared_error, (6,))
    eta, y = rng.normal(size=(6, 2, 40)), rng.normal(size=(40, 3))
    ours = jax.tree.leaves(each_row(function, loss, eta, y))
    assert not compilations
    theirs = jax.tree.leaves(each_row(function, loss.replace(jit=True), eta, y))
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14, strict=True)


def test_every_primitive_in_the_table_is_tried():
    with jax.enable_x64(True):
        jaxprs = [jax.make_jaxpr(each)(*PAIRS) for each in ELEMENTWISE.values()]
        jaxprs += [jax.make_jaxpr(each)(np.ones(6), np.ones(3)) for each in STRUCTURAL.values()]
    jaxprs += [jax.make_jaxpr(each)(np.ones(3)) for each in SPECIAL.values()]
    tried = {eqn.primitive.name for each in jaxprs for eqn in equations(each)}
    table = {*elementwise.ELEMENTWISE, *elementwise.CONFIGURED, *primitives.STRUCTURAL}
    assert table - tried <= {"stack", "unstack", "one_minus_square"}  # only in some versions of JAX


UNARY_STEPS = [
    jnp.tanh,
    jax.nn.softplus,
    jnp.abs,
    jnp.square,
    jax.nn.relu,
    jax.nn.log_sigmoid,
    jnp.sin,
]


@given(st.lists(st.sampled_from(UNARY_STEPS), min_size=1, max_size=4))
def test_the_derivatives_of_random_losses(steps):
    def loss(eta, y):
        for step in steps:
            eta = step(eta - y) + eta / 2
        return eta

    eta, y = np.random.default_rng(0).normal(size=(2, 30))
    row = row_loss(jl.loss(loss), (), ())
    with jax.enable_x64(True):
        expected = [jax.vmap(f)(eta, y) for f in (loss, jax.grad(loss), jax.hessian(loss))]
    actual = *slopes_at(row, eta, y), curvatures_at(row, eta, y)
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-13)


def test_a_primitive_that_the_table_lacks_is_compiled(compilations):
    row = row_loss(jl.loss(lambda eta, y: y * jax.scipy.special.zeta(2.0, eta)), (), ())
    eta = np.linspace(0.1, 3, 7)
    values, _ = slopes_at(row, eta, np.full(7, 2.0))
    assert len(compilations) == 1
    np.testing.assert_allclose(values, 2 * polygamma(1, eta), rtol=1e-12)


SPECIAL = {
    "log_ndtr": lambda x: jax.scipy.special.log_ndtr(-9 * x),
    "betaln": lambda x: jax.scipy.special.betaln(x, 3.0),
    "sinpi": lambda x: lax.sinpi(9 * x) + lax.cospi(-7 * x) + lax.atan2pi(x, 1 - x),
    "gammainc": lambda x: jax.scipy.special.gammainc(2.0, x) * jax.scipy.special.gammaincc(3.0, x),
    "betainc": lambda x: jax.scipy.special.betainc(2.0, 3.0, x),
    "sort": lambda x: jnp.sort(jnp.sin(9 * x)),
    "running": lambda x: (
        lax.cumlogsumexp(x, reverse=True) + lax.cummax(x % 0.3) + lax.cummin(x % 0.4)
    ),
    "polynomial": lambda x: lax.polynomial(x, [1.0, -2.0, 3.0]) + lax.fma(x, x, x),
    "nextafter": lambda x: lax.nextafter(x, 2 * x) - x,
}


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name):
    assert_as_compiled(SPECIAL[name], np.linspace(0.07, 0.93, 8))


def test_repeated_and_unused_operations_are_dropped(monkeypatch):
    calls = []
    monkeypatch.setitem(elementwise.ELEMENTWISE, "exp", lambda x: calls.append(x) or np.exp(x))

    def function(x):
        jnp.exp(2 * x), jnp.sort(x)
        return jnp.exp(x) + jax.jit(jnp.exp)(x) + jnp.exp(0.0)

    for _ in range(3):
        np.testing.assert_allclose(evaluate(function, np.ones(2)), 2 * np.e + 1)
    assert len(calls) == 1 + 3  # the constant once, and then x once for each evaluation


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (0 + x * 1 - 0) / 1,
        lambda x: jnp.where(jnp.isinf(0.0) & (x > 0), 0.0, x),
        lambda x: 0 - 1 / x,
        lambda x: x * jnp.ones(3),
        lambda x: jnp.array([0.0, 1.0]) + x * jnp.array([1.0, 2.0]),
        lambda x: x * 0,
    ],
)
def test_dropping_neutral_operations_changes_no_value(function):
    for x in ODD:
        found, expected = evaluate(function, x), call(function, x)
        np.testing.assert_array_equal(found, expected, strict=True)
