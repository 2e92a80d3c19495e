"""One fit across two processes, each with its own rows. Run it with no arguments.

On a cluster, start ``worker`` once on each host instead, with the first host's address. JAX's
runtime does not authenticate its peers, so keep it to a network that you trust.
"""

import socket
import subprocess
import sys

import jax
import numpy as np

import jaxlin as jl

PROCESSES = 2


def worker(process, address):
    jax.distributed.initialize(
        address,
        PROCESSES,
        process,
        coordinator_bind_address=address,  # by default it listens on every interface
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=20,  # how long a host that has died can keep the others waiting
        shutdown_timeout_seconds=20,
    )
    rng = np.random.default_rng(process)
    X = rng.normal(size=(30_000 + 20_000 * process, 3))
    y = np.where(X @ [1.0, -2.0, 0.0] + rng.logistic(size=len(X)) > 0, "yes", "no")

    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    fit = jl.fit(jl.logistic01 + jl.l2(1), X, y, mesh=mesh)
    print(f"process {process}, with {len(X):,} rows: {fit.status.name}, coef {fit.coef}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        worker(int(sys.argv[1]), sys.argv[2])
    else:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        commands = ([sys.executable, __file__, str(k), address] for k in range(PROCESSES))
        sys.exit(any([each.wait() for each in list(map(subprocess.Popen, commands))]))
