import gc
import os
import tempfile

import jax
import pytest
from hypothesis import HealthCheck, settings

from jaxlin.routes import choice, quadratic

# JAX stays at its float32 default. Accidental broadcasting is made an error.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)
gc.set_threshold(50_000)  # tracing makes many objects, and the default spends long looking at them

settings.register_profile(
    "jaxlin",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("jaxlin")


def pytest_configure(config):
    """Compiling takes most of the tests' time, so the workers share programs for this run."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(params=["compiled", "host"])
def either_loop(request, monkeypatch):
    """Run once as one compiled program, and once on the host as large problems are."""
    monkeypatch.setattr(quadratic, "FIT_WORK", -1)  # so that a quadratic loss iterates too
    if request.param == "host":
        monkeypatch.setattr(choice, "COMPACT_WORK", 0)


@pytest.fixture
def compilations():
    """A list that grows with each XLA compilation."""
    events = []

    def listener(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    jax.monitoring.unregister_event_duration_listener(listener)
