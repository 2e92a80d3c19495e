import jax
import jax.numpy as jnp
import optax
import pytest

import jaxlin as jl
from tests.support import data


def with_slope(slope):
    square = jax.custom_jvp(lambda r: r**2)
    square.defjvp(lambda r, t: (r[0] ** 2, slope * r[0] * t[0]))
    return lambda eta, y: square(eta - y)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (jl.lasso(1), "real"),
        (jl.huber(1), "real"),
        (jl.logistic01, "binary"),
        (jl.logistic_pm1, "binary"),
        (jl.softmax, "classes"),
        (jl.softmax_reference, "classes"),
        (jl.poisson, "counts"),
        (with_slope(2), "real"),
        (optax.log_cosh, "real"),
        (lambda eta, y: (eta - y) ** 4 + 1e6, "real"),
        (lambda eta, y: jnp.sqrt(1 + (eta - y) ** 2), "real"),
        (lambda eta, y: jnp.where(y > eta, 3.0, 1.0) * (y - eta) ** 2, "counts"),
        (lambda eta, y: jnp.maximum(0, 1 - (2 * y - 1) * eta) ** 2, "binary"),
    ],
)
@pytest.mark.parametrize("size", [1, 1e6])
def test_sound_losses_are_ok(model, kind, size):
    X, y = data(kind)
    report = jl.check(model, X, y * size if kind in ("real", "counts") else y)
    assert report.ok, report
    assert "ok" in repr(report)


@pytest.mark.parametrize(
    ("loss", "kind", "found"),
    [
        (with_slope(1.9), "real", "derivative"),
        (lambda eta, y: (eta - y) * jax.lax.stop_gradient(eta - y), "real", "derivative"),
        (
            lambda eta, y: jnp.maximum(eta, 0) - y * eta + jnp.log1p(jnp.exp(-abs(eta))),
            "binary",
            "derivative",
        ),
        (lambda eta, y: jnp.log(1 + jnp.exp(eta)) - y * eta, "binary", "overflow"),
        (lambda eta, y: eta - y * jnp.log(eta), "counts", "overflow"),
        (lambda eta, y: abs(eta - y), "real", "kink"),
        (lambda eta, y: (eta - y) ** 2 + 0.01 * abs(eta - y - 0.37), "real", "kink"),
        (lambda eta, y: jnp.maximum(0, 1 - (2 * y - 1) * eta), "binary", "kink"),
        (lambda eta, y: jnp.log1p((eta - y) ** 2), "real", "non-convex"),
        (lambda eta, y: (jax.nn.sigmoid(eta) - y) ** 2, "binary", "non-convex"),
    ],
)
def test_each_fault_is_found_and_nothing_else(loss, kind, found):
    report = jl.check(loss, *data(kind))
    assert not report.ok
    kinds = [finding.kind for finding in report.findings]
    assert found in kinds if found == "overflow" else kinds == [found], (
        report
    )  # it spoils slopes too
    assert "at eta = " in repr(report)


def shrunk(v, step):
    return jnp.sign(v) * jnp.maximum(abs(v) - step, 0)


def total(w):
    return abs(w).sum()


def non_negative(w):
    return jnp.where((w >= 0).all(), 0.0, jnp.inf)


@pytest.mark.parametrize(
    ("penalty", "found"),
    [
        (3 * jl.penalty(total, shrunk), []),
        (jl.penalty(non_negative, lambda v, step: v.clip(0)), []),
        (jl.penalty(total, lambda v, step: shrunk(v, step / 2)), ["prox"]),
        (jl.penalty(total, lambda v, step: v * (abs(v) > step)), ["prox"]),
        (jl.penalty(non_negative, lambda v, step: v), ["prox"]),
        (jl.penalty(total, lambda v, step: (v - step).clip(0)), ["prox"]),
        (jl.penalty(lambda w: 0.0, lambda v, step: v.clip(0)), []),
        (jl.penalty(total), ["kink"]),
    ],
)
def test_a_penalty_is_checked_against_its_prox(penalty, found):
    assert [each.kind for each in jl.check(jl.squared_error + penalty, *data()).findings] == found
