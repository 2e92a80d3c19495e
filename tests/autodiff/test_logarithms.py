import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_expit

from jaxlin.autodiff.logarithms import with_safe_logarithms
from jaxlin.core.special import logaddexp

softplus = (lambda x: np.logaddexp(0, x), expit)
log_sigmoid = (log_expit, lambda x: expit(-x))
log_other = (lambda x: log_expit(-x), lambda x: -expit(x))

FORMS = [
    (lambda x: jnp.log(1 + jnp.exp(x)), *softplus),
    (lambda x: jnp.log(jnp.exp(x) + 1.0), *softplus),
    (lambda x: jnp.log1p(jnp.exp(x)), *softplus),
    (jax.jit(lambda x: jnp.log(1 + jnp.exp(x))), *softplus),
    (lambda x: jnp.log(jnp.sum(jnp.exp(jnp.array([0.0, x])))), *softplus),
    (lambda x: jnp.log(jax.nn.sigmoid(x)), *log_sigmoid),
    (lambda x: jnp.log(1 / (1 + jnp.exp(-x))), *log_sigmoid),
    (lambda x: jnp.log(jnp.exp(x) / (1 + jnp.exp(x))), *log_sigmoid),
    (lambda x: jnp.log(1 - jax.nn.sigmoid(x)), *log_other),
    (lambda x: jnp.log(1 - 1 / (1 + jnp.exp(-x))), *log_other),
    (lambda x: jnp.log(2 * jnp.cosh(x)), lambda x: np.logaddexp(x, -x), np.tanh),
    # These must be left alone.
    (lambda x: jnp.log(2 + jnp.sin(x)), lambda x: np.log(2 + np.sin(x)), None),
    (
        lambda x: jnp.log(-1 + 2 * jnp.exp(jnp.cos(x) ** 2)),
        lambda x: np.log(2 * np.exp(np.cos(x) ** 2) - 1),
        None,
    ),
]


@pytest.mark.parametrize(("form", "value", "slope"), FORMS)
def test_same_function_without_the_overflow(form, value, slope):
    safe = jax.jit(jax.value_and_grad(with_safe_logarithms(form)))

    @given(st.floats(-5, 5) | st.floats(-1e5, 1e5))
    def agrees(x):
        with jax.enable_x64(True):
            actual = np.array(safe(np.float64(x)))
        assert actual[0] == pytest.approx(value(x), rel=1e-12, abs=1e-10)
        assert slope is None or actual[1] == pytest.approx(slope(x), abs=1e-10)

    agrees()


@given(st.floats(-800, 800) | st.just(0.0), st.floats(-800, 800) | st.just(0.0))
def test_logaddexp_and_its_derivatives(a, b):
    with jax.enable_x64(True):
        value, slope = jax.value_and_grad(logaddexp)(a, b)
        curvature = jax.grad(jax.grad(logaddexp))(a, b)
        assert float(value) == pytest.approx(np.logaddexp(a, b), rel=1e-14, abs=1e-15)
        assert float(slope) == pytest.approx(expit(a - b), rel=1e-13, abs=1e-300)
        assert float(curvature) == pytest.approx(expit(a - b) * expit(b - a), rel=1e-13, abs=1e-300)
        assert logaddexp(-np.inf, -np.inf) == -np.inf and np.isnan(logaddexp(np.nan, b))


def test_only_jaxs_own_logaddexp_is_exchanged():
    @jax.custom_jvp
    def logaddexp(a, b):
        return a * b

    logaddexp.defjvps(lambda t, _, a, b: t * b, lambda t, _, a, b: t * a)
    assert "custom_jvp" not in str(jax.make_jaxpr(with_safe_logarithms(jax.nn.softplus))(1.0))
    assert with_safe_logarithms(lambda x: logaddexp(x, x))(3.0) == 9
