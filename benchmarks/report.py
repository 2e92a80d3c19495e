"""Results as Markdown tables and a chart."""

import math
from pathlib import Path

from benchmarks.workloads import WORKLOADS

CALLS = {"first": "first call in a fresh process", "warm": "warm"}
TICKS = 0.1, 1, 10, 100


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def sides(results: list[dict]) -> tuple[dict, dict | None]:
    """jaxlin's result, and the fastest peer's that was accurate."""
    peers = [r for r in results[1:] if r["outcome"] == "ok"]
    return results[0], min(peers, key=lambda r: r["warm"], default=None)


def ratio(results: list[dict], call: str) -> float:
    """The fastest peer's warm time over jaxlin's ``"first"`` or ``"warm"`` time."""
    ours, peer = sides(results)
    return peer["warm"] / ours[call] if peer and ours["outcome"] == "ok" else math.nan


def _times(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2g}x"


def details(key: str, results: list[dict]) -> str:
    rows = [
        [
            r["name"],
            duration(r["warm"]) if r["outcome"] == "ok" else r["outcome"],
            f"{r['gap']:.0e}" if "gap" in r else "",
            "" if r is results[0] or "tol" not in r else f"{r['tol']:.0e}",
            str(r.get("threads") or ""),
            duration(r.get("first")),
            "" if r.get("memory") is None else f"{r['memory']:.0f} MB",
        ]
        for r in results
    ]
    head = ["contender", "time", "gap", "tol", "threads", "first call", "peak memory"]
    return f"\n{key}: {WORKLOADS[key].title}\n\n{table(head, rows)}"


def summary(results: dict[str, list[dict]]) -> str:
    rows = []
    for key, entries in results.items():
        ours, peer = sides(entries)
        rival = f"{peer['name']}, {duration(peer['warm'])}" if peer else "none"
        row = [key, WORKLOADS[key].title, rival]
        for call in CALLS:
            time = duration(ours[call]) if ours["outcome"] == "ok" else ours["outcome"]
            row += [time, _times(ratio(entries, call))]
        rows.append([*row, f"{ours.get('memory', math.nan):.0f}"])
    head = ["", "workload", "fastest peer, warm", "first call", "ratio", "warm", "ratio", "MB"]
    return f"\n{table(head, rows)}"


def chart(results: dict[str, list[dict]], path: Path) -> None:
    from matplotlib.figure import Figure

    results = {key: entries for key, entries in results.items() if sides(entries)[1]}
    figure = Figure(figsize=(10, 1.2 + 0.3 * len(results)), layout="constrained")
    both = figure.subplots(ncols=2, sharex=True, sharey=True)
    for axes, (call, title) in zip(both, CALLS.items(), strict=True):
        ratios = [ratio(entries, call) for entries in results.values()]
        colours = ["C0" if each >= 1 else "C1" for each in ratios]
        bars = axes.barh(range(len(ratios)), [each - 1 for each in ratios], left=1, color=colours)
        axes.bar_label(bars, list(map(_times, ratios)), padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xscale="log", xlim=(0.008, 200), title=title)
        axes.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
        axes.spines[["top", "right"]].set_visible(False)
    both[0].set_yticks(range(len(results)), [f"{key}: {WORKLOADS[key].title}" for key in results])
    both[0].invert_yaxis()
    figure.supxlabel(
        "the fastest peer's warm time / jaxlin's time, at equal accuracy", x=0.66, size=10
    )
    figure.savefig(path, dpi=110)
