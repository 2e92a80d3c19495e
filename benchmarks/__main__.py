"""Time jaxlin against its peers: ``python -m benchmarks [NAME ...]``. Linux only."""

import argparse
import importlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse

from benchmarks import report
from benchmarks.worker import ACCURACY, HOPELESS
from benchmarks.workloads import MAIN, WORKLOADS

ROOT = Path(__file__).parent.parent
SURVEYS = "corners", "growth", "passes", "reliability", "accelerator"
FIRST_CALLS = 5  # fresh processes
THREADS = sorted({1, os.cpu_count() or 1}, reverse=True)
PROCESS_REPEATS, PROCESS_SECONDS = 7, 8

WHOLE_PROCESS = """
import sys, numpy as np
from types import SimpleNamespace
from benchmarks.contenders import CONTENDERS
X, y = (np.load(f"{sys.argv[1]}/{name}.npy") for name in "Xy")
work = SimpleNamespace(loss="logistic", l2=0.5, users_copy=False)
CONTENDERS[sys.argv[2]].solve(work, X, y, None, float(sys.argv[3]))
"""


def environment(threads: int | None) -> dict[str, str]:
    """Settings that pin OpenBLAS to an older kernel would handicap the peers."""
    variables = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS")}
    if threads:
        variables |= {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "OPENBLAS", "NUMBA")}
    return variables


def version(python: str, module: str) -> str | None:
    """None if the module is missing."""
    command = [python, "-c", f"import {module} as m; print(getattr(m, '__version__', ''))"]
    if module == "R":
        command = ["env", "Rscript", "-e", "cat(format(packageVersion('glmnet')))"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    return None if result.returncode else result.stdout.strip()


def measure(python: str, threads: int | None, key: str, name: str, folder: str, *bounds) -> dict:
    command = [python, "-m", "benchmarks.worker", key, name, folder, *map(str, bounds)]
    options = {"cwd": ROOT, "env": environment(threads)}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=subprocess.DEVNULL, process_group=0, **options
        )
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # a worker that timed out may leave R running
        stopped = process.wait() == -signal.SIGALRM
        output.seek(0)
        lines = [json.loads(line) for line in output if line.startswith("{")]
    result = {"name": name, "threads": threads, "outcome": "too slow" if stopped else "failed"}
    for line in lines:
        result |= line
    if WORKLOADS[key].whole_process and result["outcome"] == "ok":
        times = []
        while len(times) < PROCESS_REPEATS and sum(times) < PROCESS_SECONDS:
            start = time.perf_counter()
            arguments = "-Wignore", "-c", WHOLE_PROCESS, folder, name, str(result["tol"])
            subprocess.run([python, *arguments], check=True, **options)
            times.append(time.perf_counter() - start)
        result["first"] = result["warm"] = float(np.median(times))
    return result


def save(key: str, folder: Path) -> None:
    X, y, weights = WORKLOADS[key].data()
    for name, array in ("X", X), ("y", y), ("weights", weights):
        if scipy.sparse.issparse(array):
            scipy.sparse.save_npz(folder / name, array, compressed=False)
        elif array is not None:
            np.save(folder / name, array)
    if {"glmnet", "quantreg"} & set(WORKLOADS[key].peers or ["glmnet"]):
        np.ascontiguousarray(X.T, dtype=float).tofile(folder / "X.bin")
        y.astype(float).tofile(folder / "y.bin")
    os.sync()  # so that writing them back does not compete with a contender


def best_objectives(results: list[dict]) -> np.ndarray:
    found = [result["objective"] for result in results if "objective" in result]
    return np.nanmin(found, axis=0) if found else np.array([math.inf])


def race(key: str, homes: dict[str, str | None], earlier: list[dict] | None) -> list[dict]:
    """jaxlin's result, and then its peers'. ``homes`` has a Python for each peer's module."""
    work, results = WORKLOADS[key], []
    winner = report.sides(earlier)[1] if earlier else None
    with tempfile.TemporaryDirectory() as folder:

        def run(python: str, threads: int | None, name: str, rival: float, tol: float) -> dict:
            np.save(Path(folder, "best"), best_objectives([] if name == "jaxlin" else results))
            return measure(python, threads, key, name, folder, rival, tol)

        save(key, Path(folder))
        results.append(ours := run(sys.executable, None, "jaxlin", math.inf, 1))
        if ours["outcome"] == "ok" and not work.whole_process:
            more = (
                run(sys.executable, None, "jaxlin", math.inf, 0) for _ in range(FIRST_CALLS - 1)
            )
            ours["first"] = float(np.median([ours["first"], *(each["first"] for each in more)]))
        rival = math.inf
        for name, peer in work.contenders.items():
            unfit = work.whole_process and peer.module == "R"  # its data loading is not comparable
            if name == "jaxlin" or work.loss not in peer.losses or unfit:
                continue
            if name not in (work.peers or work.contenders) or (name == "sklearn lstsq" and work.l2):
                continue
            python, tries = homes[peer.module], []
            if winner is not None:
                if name == winner["name"]:
                    results.append(run(python, winner["threads"], name, rival, winner["tol"]))
                continue
            for threads in (THREADS if peer.threaded else [None]) if python else []:
                tries.append(run(python, threads, name, rival, tries[-1]["tol"] if tries else 1))
                if tries[-1]["outcome"] != "ok" or tries[-1]["warm"] > HOPELESS * rival + 0.05:
                    break  # fewer threads will not make it the fastest
                rival = min(rival, tries[-1]["warm"])
            missing = {"name": name, "outcome": "missing"}
            results.append(min(tries, key=lambda r: r.get("warm", math.inf), default=missing))
    best = best_objectives(results)
    for result in results:
        if "objective" in result:
            result["gap"] = float(((result["objective"] - best) / abs(best)).max())
            if result["outcome"] == "ok" and not result["gap"] <= ACCURACY:
                result["outcome"] = "never accurate"
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"'all', a survey ({', '.join(SURVEYS)}), or any of: {' '.join(WORKLOADS)}",
    )
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        help="another interpreter, for the peers that are missing in this one",
    )
    parser.add_argument("--json", type=Path, help="add the results to this file")
    parser.add_argument(
        "--rematch", action="store_true", help="run only the peer that was fastest in --json's file"
    )
    parser.add_argument("--peer", action="append", help="run only the peers named so")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups into this image")
    args = parser.parse_args()
    if args.names and args.names[0] in SURVEYS:
        importlib.import_module(f"benchmarks.{args.names[0]}").main(*args.names[1:])
        return
    keys = list(WORKLOADS) if args.names == ["all"] else args.names or MAIN
    if unknown := set(keys) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")

    pythons = [sys.executable, *args.python]
    homes = {}
    for module in {peer.module for key in keys for peer in WORKLOADS[key].contenders.values()}:
        homes[module] = next((p for p in pythons if version(p, module) is not None), None)
    results = json.loads(args.json.read_text()) if args.json and args.json.exists() else {}
    for key in keys:
        if args.peer:
            WORKLOADS[key] = replace(WORKLOADS[key], peers=tuple(args.peer))
        results[key] = race(key, homes, results.get(key) if args.rematch else None)
        print(report.details(key, results[key]), flush=True)
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))
    print(report.summary(results))
    if args.chart:
        report.chart({key: results[key] for key in MAIN if key in results}, args.chart)


if __name__ == "__main__":
    main()
