"""One contender on one workload, in a process of its own. It prints a JSON line as it learns more.

Usage: ``python -m benchmarks.worker WORKLOAD CONTENDER FOLDER RIVAL TOL``, where FOLDER has the
data and the lowest objectives known, RIVAL is the time to beat and TOL the loosest tolerance.
With a TOL of 0 it makes only the first call.
"""

import json
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.workloads import WORKLOADS, Data, Workload

ACCURACY = 1e-8
TOLERANCES = [10 ** (-k / 2) for k in range(2, 25)]
REPEAT_SECONDS = 2.0
HOPELESS = 2  # a peer this many times slower than another, and still inaccurate, is stopped
GRACE_SECONDS = 3  # for imports and compilation
MINIMUM_REPEATS = 5


def load(folder: Path) -> Data:
    paths = (folder / f"{name}.npy" for name in ("X", "y", "weights"))
    X, y, weights = (np.load(path) if path.exists() else None for path in paths)
    if X is None:
        from scipy.sparse import load_npz

        X = load_npz(folder / "X.npz")
    return X, y, weights


def report(**facts) -> None:
    print(json.dumps(facts), flush=True)


def resident_megabytes(key: str) -> float:
    line = next(s for s in Path("/proc/self/status").read_text().splitlines() if s.startswith(key))
    return int(line.split()[1]) / 1024


def reset_peak() -> float:
    """Start the peak of resident memory again from its present size, and return that."""
    Path("/proc/self/clear_refs").write_text("5")
    return resident_megabytes("VmRSS")


def run_in_r(work: Workload, folder: Path, n: int, p: int, tol: float) -> tuple[float, tuple]:
    """R reads the data before its clock starts."""
    sparse = work.lambdas is not None
    lambdas = work.lambdas if sparse else [work.l2]
    arguments = folder, n, work.loss, int(sparse), work.folds, tol, *lambdas
    command = ["Rscript", Path(__file__).with_name("peers.R"), *map(str, arguments)]
    seconds = float(subprocess.check_output(command, text=True))
    theta = np.fromfile(folder / "theta.bin").reshape(-1, len(lambdas), p + 1).transpose(1, 2, 0)
    return seconds, (theta[:, 1:], theta[:, 0]) if sparse else (theta[0, 1:], theta[0, 0])


def main(workload: str, name: str, folder: Path, rival: float, loosest: float) -> None:
    data, best = load(folder), np.load(folder / "best.npy")
    work = WORKLOADS[workload].on(data)
    contender = work.contenders[name]
    warnings.simplefilter("ignore")

    def run(tol: float) -> tuple[float, tuple]:
        if contender.module == "R":
            return run_in_r(work, folder, *data[0].shape, tol)
        start = time.perf_counter()
        answer = contender.solve(work, *data, tol)
        return time.perf_counter() - start, answer

    def allow(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 3600))  # the signal ends the process

    hopeless, tolerances = HOPELESS * rival + 0.05, [tol for tol in TOLERANCES if tol <= loosest]
    if contender.module != "R":
        __import__(contender.module)
    time.sleep(0.2)  # lets the BLAS threads that made the grid go back to sleep
    allow(hopeless + 4 * GRACE_SECONDS)
    report(first=run(TOLERANCES[0])[0])
    if not tolerances:
        return None
    for tol in tolerances if contender.tunable else tolerances[:1]:
        allow(hopeless + GRACE_SECONDS)
        seconds, answer = run(tol)
        allow(0)
        objective = work.objectives(data, *answer)
        accurate = (objective <= best + ACCURACY * abs(best)).all()
        report(objective=objective.tolist(), tol=tol, last=seconds)
        if accurate or seconds > hopeless:
            break
    if not accurate:
        return report(outcome="too slow" if seconds > hopeless else "never accurate")

    time.sleep(0.2)  # lets the BLAS threads that evaluated the objective go back to sleep
    before, times = reset_peak(), []
    repeats = MINIMUM_REPEATS if seconds < min(hopeless, 8) else 1
    while len(times) < repeats or (sum(times) < REPEAT_SECONDS and contender.module != "R"):
        times.append(run(tol)[0])
    memory = None if contender.module == "R" else max(0.0, resident_megabytes("VmHWM") - before)
    report(outcome="ok", warm=float(np.median(times)), memory=memory)


if __name__ == "__main__":
    main(*sys.argv[1:3], Path(sys.argv[3]), *map(float, sys.argv[4:]))
