"""How many passes each call makes over a stream: ``python -m benchmarks passes``."""

import time

import numpy as np

import jaxlin as jl

BLOCKS, ROWS, COLUMNS = 15, 20_000, 20
LOSS, L1 = jl.logistic01, jl.l1_logistic()
CALLS = {
    "`check`": lambda rows: jl.check(LOSS, rows),
    "`fit`": lambda rows: jl.fit(LOSS, rows),
    "`fit` with 10 starts": lambda rows: jl.fit(LOSS, rows, starts=10),
    "`infer`, HC3": lambda rows: jl.infer(LOSS, rows, cov="hc3"),
    "`bootstrap`, 1,000 draws": lambda rows: jl.bootstrap(LOSS, rows),
    "`path`, 100 strengths of `l1`": lambda rows: jl.path(L1, rows),
    "`path`, 100 strengths of `l2`": lambda rows: jl.path(LOSS + jl.l2(), rows),
    "`cross_validate` of that `l1` path, 5 folds": lambda rows: jl.cross_validate(L1, rows),
    'the same with `folds="alo"`': lambda rows: jl.cross_validate(L1, rows, folds="alo"),
}


def main() -> None:
    rng, passes = np.random.default_rng(0), []
    X = rng.normal(size=(BLOCKS * ROWS, COLUMNS))
    y = X[:, :5] @ [1, -1, 0.5, 0.2, 0.1] + rng.logistic(size=len(X)) > 0

    def blocks():
        passes.append(1)
        return zip(np.split(X, BLOCKS), np.split(y, BLOCKS), strict=True)

    print("| call | passes | seconds |\n| --- | --- | --- |")
    for name, call in CALLS.items():
        passes.clear()
        began = time.perf_counter()
        call(jl.Batches(blocks))
        print(f"| {name} | {len(passes)} | {time.perf_counter() - began:.1f} |", flush=True)
