"""One of two processes in test_shards.py. It prints a line of JSON for each fit."""

import json
import os
import sys

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxlin as jl
from jaxlin.data.hosts import Hosts
from tests.support import data, parameters

process, address = int(sys.argv[1]), sys.argv[2]
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(
    address,
    2,
    process,
    coordinator_bind_address=address,
    cluster_detection_method="deactivate",
    heartbeat_timeout_seconds=10,
    shutdown_timeout_seconds=10,
)
mesh = Mesh(jax.devices(), "rows")


def report(name, *arguments, **options):
    try:
        fit = jl.fit(*arguments, **options)
        found = {"theta": parameters(fit).tolist(), "names": fit.feature_names}
    except (TypeError, ValueError) as error:
        found = {"error": str(error)}
    print(json.dumps({name: found}), flush=True)


X, classes = data("classes", 1000)
order, y = np.argsort(classes), data(n=1000)[1]
own = np.split(order, [200])[process]  # the first has only one class
frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.array(list("pqr"))[classes]})
report("classes", jl.softmax + jl.l2(1), X[own], classes[own], standardize=True, mesh=mesh)
report("frame", jl.squared_error, frame.iloc[own], y[own], mesh=mesh)
report("empty", jl.squared_error, X[: 1000 * process], y[: 1000 * process], mesh=mesh)
with jax.enable_x64(True):
    split = NamedSharding(mesh, PartitionSpec("rows"))
    halves = (np.split(a, 2)[process] for a in (X, y))
    spread = [jax.make_array_from_process_local_data(split, half) for half in halves]
report("global", jl.squared_error, *spread)
report("nan", jl.squared_error, X[own], y[own] * (np.nan if process else 1), mesh=mesh)
report("columns", jl.squared_error, X[own, process:], y[own], mesh=mesh)
report("strength", jl.ridge(1 + process), X[own], y[own], mesh=mesh)


def report_numbers(name, numbers):
    print(json.dumps({name: np.ravel(numbers).tolist()}), flush=True)


labels = np.array(list("abcdefghij"))[np.arange(1000) % 10][own]
stream = jl.Batches(lambda: [(X[rows], y[rows]) for rows in np.array_split(own, 3)])
report("stream", jl.squared_error, stream, mesh=mesh)
report("no blocks", jl.squared_error, jl.Batches(lambda: [(X, y)][:process]), mesh=mesh)
report("sparse", jl.squared_error, sp.csr_array(X[own]), y[own], mesh=mesh)
report("starts", jl.squared_error, stream, mesh=mesh, starts=3)
report("kinks", jl.quantile(), X[own], y[own], mesh=mesh)
report_numbers("path", jl.path(jl.lasso(), X[own], y[own], n_lambdas=5, mesh=mesh).coef)
options = {"lambdas": [99.0, 1.0], "mesh": mesh}
report_numbers("folds", jl.cross_validate(jl.lasso(), stream, folds=labels, **options).mean_loss)
report_numbers("dealt", jl.cross_validate(jl.lasso(), stream, **options).mean_loss)
report_numbers("alo", jl.cross_validate(jl.lasso(), stream, folds="alo", **options).mean_loss)
report_numbers("hc3", jl.infer(jl.squared_error, X[own], y[own], "hc3", mesh=mesh).se)
report_numbers("clusters", jl.infer(jl.squared_error, stream, cluster=labels, mesh=mesh).interval())
report_numbers("draws", jl.bootstrap(jl.squared_error, stream, draws=256, mesh=mesh).se)
report_numbers("check", jl.check(jl.huber(), stream, mesh=mesh).ok)

if process:  # it dies in the middle of a fit
    calls, usual = iter(range(99)), Hosts.sum
    Hosts.sum = lambda *arguments: usual(*arguments) if next(calls) < 2 else os._exit(9)
jl.fit(jl.squared_error, X[own], y[own], mesh=mesh)
