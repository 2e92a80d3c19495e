"""Time and memory at ten times the rows, and the columns: ``python -m benchmarks growth``."""

import json
import subprocess
import sys
import time

import numpy as np

from benchmarks.data import dense, text_like
from benchmarks.report import duration, table
from benchmarks.worker import reset_peak, resident_megabytes

SHAPES = {"dense": (200_000, 30), "sparse": (50_000, 50_000), "streamed": (2_000_000, 30)}
BLOCK_ROWS = 20_000


def streamed(n, p, passes):
    """Each block is one of a few, shifted, so that making it costs about as much as a copy."""
    import jaxlin as jl

    X, y = dense(5 * BLOCK_ROWS, p)

    def blocks():
        passes.append(1)
        for k in range(n // BLOCK_ROWS):
            rows = slice(k % 5 * BLOCK_ROWS, (k % 5 + 1) * BLOCK_ROWS)
            yield X[rows] + 0.01 * np.sin(k), y[rows]

    return (jl.Batches(blocks),)


def measure(kind, n, p):
    """The first fit compiles. Memory is how far the peak of both fits is above the start."""
    import jaxlin as jl

    passes = []
    data = (
        streamed(n, p, passes)
        if kind == "streamed"
        else (dense if kind == "dense" else text_like)(n, p)
    )
    jl.fit(jl.ridge(), [[0.0], [1.0]], [0.0, 1.0])  # starts JAX
    before = reset_peak()
    for _ in range(2):
        passes.clear()
        start = time.perf_counter()
        assert jl.fit(jl.logistic01 + jl.l2(0.5), *data).converged
    seconds, peak = time.perf_counter() - start, resident_megabytes("VmHWM")
    size = 12 * data[0].nnz if kind == "sparse" else 8 * n * p
    cells = duration(seconds), f"{peak - before:,.0f}", f"{peak:,.0f}", str(len(passes) or "")
    print(json.dumps([kind, f"{n:,} x {p:,}", f"{size / 2**20:,.0f}", *cells]))


def main(*case):
    """Each ``case``, a kind and a shape, is measured in a process of its own."""
    if case:
        measure(case[0], *map(int, case[1:]))
        return
    rows = []
    for kind, (n, p) in SHAPES.items():
        for shape in (n, p), (10 * n, p), (n, 10 * p):
            command = [sys.executable, "-m", "benchmarks", "growth", kind, *map(str, shape)]
            rows.append(json.loads(subprocess.check_output(command)))
    print(table(["data", "shape", "X, MB", "time", "added MB", "process MB", "passes"], rows))
