"""Rows on four virtual devices, and on two processes, give the fit on one."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxlin as jl
from tests.support import assert_close, data, parameters

ROOT = Path(__file__).parent.parent.parent
X, Y = data(n=1000)
BINARY = data("binary", 1000)[1]


@pytest.fixture
def mesh():
    return Mesh(jax.devices("cpu"), "rows")


def test_a_sharded_array_is_summed_where_it_lies(mesh, monkeypatch):
    columns, y = jax.device_put((np.float32(X), BINARY), NamedSharding(mesh, PartitionSpec("rows")))
    assert len(columns.sharding.device_set) == 4
    expected = jl.fit(jl.l1_logistic(30), np.float32(X), BINARY)
    monkeypatch.setattr("jaxlin.fitting.reading.read_array", None)
    assert_close(jl.fit(jl.l1_logistic(30), columns, y), expected, 1e-6)


@pytest.mark.parametrize("solver", [None, jl.Newton()], ids=["default", "as on a GPU"])
def test_uneven_rows_with_weights_on_a_mesh(mesh, solver):
    columns, weights = X[:999] + np.array([0, 1e6, 0, 0]), 1.0 * (np.arange(999) > 300)
    columns[0] = np.nan
    options = {"weights": weights, "offset": Y[:999] / 4, "standardize": True, "solver": solver}
    found, expected = (
        jl.fit(jl.poisson + jl.l2(5), columns, Y[:999] ** 2, mesh=m, **options)
        for m in (mesh, None)
    )
    assert_close(found.coef, expected.coef, 1e-6)


def test_what_a_mesh_cannot_do(mesh):
    by_columns = jax.device_put(X, NamedSharding(mesh, PartitionSpec(None, "rows")))
    holed = np.where(np.arange(1000)[:, None] == 600, np.nan, X)
    for call, message in [
        (lambda: jl.fit(jl.ridge(), by_columns, Y), "split by columns"),
        (lambda: jl.fit(jl.ridge(), holed, Y, mesh=mesh), "NaN at row 600"),
        (lambda: jl.fit(jl.ridge(), X, Y, mesh=4), "Mesh"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = sys.executable, "-m", "tests.data.hosts_worker"
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*command, str(k), address], **options) for k in range(2)]
    try:
        outputs = [process.communicate(timeout=180)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert all(process.returncode for process in processes)  # one died, so the other failed
    first, second = (
        {
            k: v
            for line in output.splitlines()
            if line[:1] == "{"
            for k, v in json.loads(line).items()
        }
        for output in outputs
    )
    classes = data("classes", 1000)[1]
    coded = np.column_stack([X[:, :2], classes == 1, classes == 2])
    for name, expected in {
        "classes": jl.fit(jl.softmax + jl.l2(1), X, classes, standardize=True),
        "frame": jl.closed_form.ols(coded, Y),
        "empty": jl.closed_form.ols(X, Y),
        **dict.fromkeys(
            ["global", "stream", "no blocks", "sparse", "starts"], jl.closed_form.ols(X, Y)
        ),
    }.items():
        assert first[name] == second[name]
        assert_close(first[name]["theta"], parameters(expected), 1e-6)
    labels, lasso = np.arange(1000) % 10, (jl.lasso(), X, Y, [99.0, 1.0])
    for name, (expected, tol) in {
        "path": (jl.path(jl.lasso(), X, Y, n_lambdas=5).coef, 1e-6),
        "folds": (jl.cross_validate(*lasso, folds=labels).mean_loss, 1e-6),
        "dealt": (jl.cross_validate(*lasso).mean_loss, 0.02),
        "alo": (jl.cross_validate(*lasso, folds="alo").mean_loss, 1e-6),
        "hc3": (jl.infer(jl.squared_error, X, Y, "hc3").se, 1e-6),
        "clusters": (jl.infer(jl.squared_error, X, Y, cluster=labels).interval(), 1e-6),
        "draws": (jl.infer(jl.squared_error, X, Y, "hc0").se, 0.15),
        "check": (1.0, 0),
    }.items():
        assert first[name] == second[name]
        assert_close(first[name], np.ravel(expected), tol)
    assert first["frame"]["names"] == ["a", "b", "kind[q]", "kind[r]"]
    for name, message in (
        ("nan", "y has NaN"),
        ("columns", "columns"),
        ("strength", "model"),
        ("kinks", "kinks"),
    ):
        assert message in first[name]["error"] and message in second[name]["error"]


def test_the_example():
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples" / "multihost.py"], text=True, timeout=180
    )
    assert output.count("CONVERGED") == 2


def test_under_a_mesh_that_the_caller_has_set():
    with jax.set_mesh(jax.make_mesh((4,), ("rows",))):
        columns = jax.device_put(np.float32(X), PartitionSpec("rows"))
        fit = jl.fit(jl.l1_logistic(30), columns, BINARY)
    assert_close(fit, jl.fit(jl.l1_logistic(30), np.float32(X), BINARY), 1e-6)
