import gc
import os
import tempfile

import jax
import pytest
from hypothesis import HealthCheck, settings

import jaxlin as jl
from jaxlin.inputs import storage
from jaxlin.problems import plan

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
    """Compiling takes most of the tests' time. The workers share programs for this run."""
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each core already has a worker
    # Programs run on a few rows each, so optimising their machine code costs more than it saves.
    flags = (
        "--xla_backend_optimization_level=0",
        "--xla_backend_extra_options=xla_cpu_disable_tiled_emitter",
    )
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture
def choose_plan(monkeypatch):
    """A function that overrides some fields of every plan that is chosen after it is called."""

    def override(**fields):
        usual = plan.choose
        monkeypatch.setattr(plan, "choose", lambda *facts: usual(*facts)._replace(**fields))

    return override


@pytest.fixture
def keep_sparse(monkeypatch):
    """Store a matrix that is mostly zeros sparsely, however small it is."""
    monkeypatch.setattr(storage, "keeps_matrix_sparse", lambda n, p, stored: 2 * stored < n * p)


@pytest.fixture(params=["numpy", "compiled", "sampled"])
def either_loop(request, monkeypatch):
    """Iterate in NumPy, as one compiled program, and with the sampled Hessian of large data."""
    usual = plan.choose

    def choose(summary, traits, penalty, named, jit):
        chosen = usual(summary, traits, penalty, named, request.param == "compiled")
        chosen = chosen._replace(exact=False)  # so that a quadratic loss iterates too
        if (
            request.param == "sampled"
            and named is None
            and not (traits.kinks or chosen.working_sets)
        ):
            return chosen._replace(solver=jl.SampledNewton())
        return chosen

    monkeypatch.setattr(plan, "choose", choose)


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
