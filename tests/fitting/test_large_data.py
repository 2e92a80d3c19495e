"""Samples, float32 Hessians, tiles and threads never cost the answer."""

import contextlib
import gc
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from threadpoolctl import threadpool_info

import jaxlin as jl
from benchmarks.data import AWKWARD, awkward
from tests.support import assert_close, assert_kkt, data, logistic_error


@pytest.mark.parametrize(("l2", "jit"), [(0, False), (0.5, False), (0.5, True)])
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_tall_data(kind, l2, jit):
    X, y, weights = awkward(kind, 200_000, 24, seed=3)
    fit = jl.fit(jl.logistic01 + jl.l2(l2), X, y, weights=weights, jit=jit)
    assert isinstance(fit.solver, jl.SampledNewton)
    assert logistic_error(fit, X, y, 1.0 if weights is None else weights, l2) < 1e-6


def test_a_class_of_ten_rows():
    X, y = data("classes", n=200_000, p=6)
    y[np.random.default_rng(0).choice(len(y), 10)] = 3
    assert_close(jl.fit(jl.softmax, X, y), jl.fit(jl.softmax, X, y, solver=jl.Newton()), 1e-6)


def test_separation_and_dependence_in_a_few_of_many_rows():
    X, y = data("binary", n=200_000, p=24)
    X[:, 3] = X[:, 1] - X[:, 2]
    with pytest.warns(jl.RankWarning, match="columns 1, 2, 3 "):
        assert jl.fit(jl.logistic01, X, y).converged
    X[:, 3] = 0
    X[70_001:70_004, 3] = y[70_001:70_004] = 1
    with pytest.warns(jl.ConvergenceWarning, match="column 3 "):
        assert jl.fit(jl.logistic01, X, y).status is jl.Status.NO_MINIMUM


def test_tall_l1_with_standardize():
    X, y = data("binary", n=200_000, p=24)
    X *= np.geomspace(0.1, 10, 24)
    fit = jl.fit(jl.l1_logistic(4000), X, y, standardize=True)
    assert 0 < np.count_nonzero(fit.coef) < 24
    assert_kkt(fit.coef, (expit(fit.decision_function(X)) - y) @ X / X.std(axis=0), 4000, 1e-5)


def test_nan_outside_any_sample_is_found():
    X, y = data(n=200_000, p=24)
    X[123_457, 5] = np.inf
    with pytest.raises(ValueError, match="infinity at row 123457, column 5"):
        jl.fit(jl.ridge(1), X, y)


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": jl.SampledNewton()}, {"history": True}],
    ids=["exact", "fused", "numpy"],
)
@pytest.mark.parametrize("order", "CF")
def test_x_is_not_copied(order, options):
    X, y = data(n=300_000, p=100)
    X = np.asarray(X, order=order)
    jl.fit(jl.ridge(1), X, y, **options)
    tracemalloc.start()
    jl.fit(jl.ridge(1), X, y, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_a_new_row_count_compiles_nothing(compilations):
    X, y = data("binary", n=200_000, p=24)
    jl.fit(jl.logistic01, X, y, jit=True)
    compilations.clear()
    for n in 199_999, 150_123, 60_000:
        assert jl.fit(jl.logistic01, X[-n:], y[-n:], jit=True).converged
    assert not compilations


def test_fits_from_threads_equal_serial_ones():
    def fit(seed):
        return jl.fit(
            jl.logistic01, *data("binary", n=[200, 60_000][seed % 2], p=24, seed=seed)
        ).coef

    limits = [pool["num_threads"] for pool in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, range(12)))
    np.testing.assert_array_equal(together, [fit(seed) for seed in range(12)])
    assert [pool["num_threads"] for pool in threadpool_info()] == limits


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_an_endless_fit():
    code = (
        "import jaxlin as jl, signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "jl.fit(jl.squared_error, [[1.], [2], [4]], [1, 0, 3], max_iter=10**15,"
        " solver=jl.GradientDescent(1e-12), progress=True)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as process:
        try:
            process.stderr.read(200)  # the progress bar shows that the loop is running
            for _ in range(
                2
            ):  # Python drops an interrupt that lands in JAX's garbage collection hook
                process.send_signal(signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


def test_many_row_counts_and_lambdas_neither_compile_nor_accumulate(compilations):
    X, y = data("binary", 600)

    def loop(first):
        for k in range(first, first + 100):
            jl.fit(
                lambda eta, y, k=k: (1 + 1 / k) * jl.logistic01(eta, y), X[: 200 + k], y[: 200 + k]
            )
        gc.collect()
        return len(gc.get_objects())

    before = loop(1)
    compilations.clear()
    assert loop(101) < before + 500
    assert not compilations


FIRST_FIT = """
import numpy as np, jaxlin as jl
from tests.support import data
X, y = data("binary", 80_000, 33)
print(jl.fit(jl.logistic01, np.asfortranarray(X), y, jit={}).coef.tobytes().hex())
"""


@pytest.mark.parametrize("jit", [None, True])
def test_earlier_fits_do_not_change_the_bits_of_a_column_major_one(jit):
    X, y = data("binary", 80_000, 33)

    def fit(first):
        return jl.fit(jl.logistic01, np.asfortranarray(X[first:]), y[first:], jit=jit)

    for first in 100, 200, 300:
        fit(first)
    late = fit(0)
    assert logistic_error(late, X, y) < 1e-6
    root = Path(__file__).parents[2]
    fresh = subprocess.check_output([sys.executable, "-c", FIRST_FIT.format(jit)], cwd=root)
    assert bytes.fromhex(fresh.decode()) == late.coef.tobytes()
