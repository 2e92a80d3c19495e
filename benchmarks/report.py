"""Results as Markdown tables and a chart."""

import math
from pathlib import Path

from benchmarks.workloads import WORKLOADS


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def sides(results: list[dict]) -> tuple[list[dict], dict | None]:
    """jaxlin's results, and the fastest peer that was accurate."""
    peers = [r for r in results if not r.get("ours") and r["outcome"] == "ok"]
    return [r for r in results if r.get("ours")], min(peers, key=lambda r: r["warm"], default=None)


def _ratio(ours: dict, peer: dict | None) -> float:
    return peer["warm"] / ours["warm"] if peer and ours["outcome"] == "ok" else math.nan


def details(key: str, results: list[dict]) -> str:
    rows = [
        [
            r["name"],
            duration(r["warm"]) if r["outcome"] == "ok" else r["outcome"],
            f"{r['gap']:.0e}" if "gap" in r else "",
            "" if r.get("ours") or "tol" not in r else f"{r['tol']:.0e}",
            str(r.get("threads") or ""),
            duration(r.get("first")),
            "" if r.get("memory") is None else f"{r['memory']:.0f} MB",
        ]
        for r in results
    ]
    head = ["contender", "time", "gap", "tol", "threads", "first call", "peak memory"]
    return f"\n{key}: {WORKLOADS[key].title}\n\n{table(head, rows)}"


def summary(results: dict[str, list[dict]]) -> str:
    """Where a cell has several figures, there is one for each JAX version."""
    rows = []
    for key, entries in results.items():
        work, (ours, peer) = WORKLOADS[key], sides(entries)
        rows.append(
            [
                key,
                work.title,
                f"{peer['name']}, {duration(peer['warm'])}" if peer else "none accurate",
                " / ".join(duration(r.get("warm")) for r in ours),
                " / ".join(f"{_ratio(r, peer):.1f}x" for r in ours) if peer else "",
                " / ".join(f"{t}x" if t else "-" for t in (work.floor, work.goal)).replace(
                    "- / -", ""
                ),
                " / ".join(f"{r.get('first', math.nan):.2f}" for r in ours),
                " / ".join(f"{r.get('memory', math.nan):.0f}" for r in ours),
            ]
        )
    head = [
        "",
        "workload",
        "fastest peer",
        "jaxlin",
        "ratio",
        "floor / goal",
        "first call, s",
        "MB",
    ]
    return f"\n{' / '.join(r['name'] for r in ours)}\n\n{table(head, rows)}"


def chart(results: dict[str, list[dict]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.5 * len(results)), layout="constrained")
    axes = figure.subplots()
    pairs = [sides(entries) for entries in results.values()]
    versions = len(pairs[0][0])
    for k in range(versions):
        ratios = [_ratio(ours[k], peer) for ours, peer in pairs]
        places = [row + (k - (versions - 1) / 2) * 0.8 / versions for row in range(len(pairs))]
        widths = [ratio - 1 for ratio in ratios]
        bars = axes.barh(places, widths, 0.75 / versions, left=1, label=pairs[0][0][k]["name"])
        axes.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_xlim(left=0.25, right=max(90, axes.get_xlim()[1]))
    axes.set_yticks(range(len(pairs)), [f"{key}: {WORKLOADS[key].title}" for key in results])
    axes.invert_yaxis()
    axes.set_xlabel("fastest peer's time / jaxlin's time, at equal accuracy")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)
