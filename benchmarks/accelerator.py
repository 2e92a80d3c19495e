"""Each call on an X that lies on an accelerator, beside the same X on the host.

Usage: ``python -m benchmarks accelerator [ROWS COLUMNS]``
"""

import time

import jax
import numpy as np

import jaxlin as jl

LOSS, L1 = jl.logistic01, jl.l1_logistic()
CALLS = {
    "`fit`": lambda X, y: jl.fit(LOSS + jl.l2(0.5), X, y).coef,
    "`fit` with `l1`": lambda X, y: jl.fit(jl.l1_logistic(500), X, y).coef,
    "`path`, 100 strengths": lambda X, y: jl.path(L1, X, y).coef,
    "`cross_validate`, 5 folds": lambda X, y: jl.cross_validate(L1, X, y).mean_loss,
    "`infer`": lambda X, y: jl.infer(LOSS, X, y).se,
    "`bootstrap`, 32 draws": lambda X, y: jl.bootstrap(LOSS, X, y, 32).se,
}


def timed(call, *data) -> tuple[str, np.ndarray]:
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        answer = call(*data)
        seconds.append(time.perf_counter() - began)
    return f"{seconds[0]:.2f} | {seconds[1]:.2f}", answer


def main(rows: str = "500000", columns: str = "100") -> None:
    rng, n, p = np.random.default_rng(0), int(rows), int(columns)
    X = rng.normal(size=(n, p))
    y = X[:, :10] @ rng.normal(size=10) + rng.logistic(size=n) > 0
    with jax.enable_x64(True):
        placed = jax.device_put(X)
    print(f"{placed.device.device_kind}, jax {jax.__version__}, {n:,} x {p}\n")
    print("| call | device, first | device, warm | host, first | host, warm | difference |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, call in CALLS.items():
        (device, found), (host, expected) = timed(call, placed, y), timed(call, X, y)
        difference = abs(found - expected).max() / abs(expected).max()
        print(f"| {name} | {device} | {host} | {difference:.0e} |", flush=True)
