"""What is assumed of JAX and of the system."""

import multiprocessing
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxlin as jl
from jaxlin.autodiff.staging import stage
from jaxlin.core import devices
from jaxlin.interpreter.jaxprs import equations
from tests.support import assert_close, data

X, Y = data()


def log_cosh(eta, y):
    return jnp.log(jnp.cosh(eta - y))


def test_a_stream_or_a_mesh_inside_jit_is_an_ordinary_fit():
    expected, mesh = jl.fit(jl.ridge(), X, Y).coef, jax.make_mesh((2,), ("rows",))
    for fit in (
        lambda: jl.fit(jl.ridge(), jl.Batches(lambda: [(X, Y)])),
        lambda: jl.fit(jl.ridge(), X, Y, mesh=mesh),
    ):
        assert_close(jax.jit(lambda one, fit=fit: one * fit().coef)(1.0), expected, 1e-6)


def test_a_mesh_with_explicit_axes():
    mesh, expected = jax.make_mesh((2,), ("rows",)), jl.fit(log_cosh, X, Y)
    sharded = jax.device_put((X, Y), jax.NamedSharding(mesh, jax.P("rows")))
    with jax.set_mesh(mesh):
        assert_close(jl.fit(log_cosh, X, Y), expected)
        assert jl.minimize(lambda x: jnp.cosh(x - 1), 0.0).x == pytest.approx(1)
        traced = jax.jit(lambda X, y: jl.fit(jl.ridge(), X, y).coef)(*sharded)
    assert_close(traced, jl.fit(jl.ridge(), X, Y).coef, 1e-4)


def test_beside_an_accelerator_products_are_exact_and_numpy_stays_on_the_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jaxpr = stage(lambda w: w @ X.T, np.zeros(4)).program.jaxpr
    (product,) = (eqn for eqn in equations(jaxpr) if eqn.primitive.name == "dot_general")
    assert set(product.params["precision"]) == {jax.lax.Precision.HIGHEST}
    with devices.beside([X]):
        assert jax.config.jax_default_device.platform == "cpu"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has an affinity")
def test_threads_are_counted_from_the_affinity():
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from jaxlin.core import threads; print(threads.THREADS)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1"


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_predicts_with_threads_of_its_own():
    rng = np.random.default_rng(0)
    sparse = scipy.sparse.random_array((20_000, 2000), density=0.005, rng=rng, format="csr")
    fit = jl.fit(jl.ridge(), sparse, rng.normal(size=20_000))
    fit.predict(sparse)
    child = multiprocessing.get_context("fork").Process(target=fit.predict, args=(sparse,))
    child.start()
    child.join(60)
    code = child.exitcode
    child.kill()
    assert code == 0
