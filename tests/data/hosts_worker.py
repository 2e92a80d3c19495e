"""One of two processes in test_shards.py. It prints a line of JSON for each fit."""

import json
import os
import sys

import jax
import numpy as np
import pandas as pd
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

if process:  # it dies in the middle of a fit
    calls, usual = iter(range(99)), Hosts.sum
    Hosts.sum = lambda *arguments: usual(*arguments) if next(calls) < 2 else os._exit(9)
jl.fit(jl.squared_error, X[own], y[own], mesh=mesh)
