"""Drawing paths, cross-validation curves and races with matplotlib."""

from typing import Any

import numpy as np

from jaxlin.core.control import EPSILON
from jaxlin.core.types import Array

LABEL_GAP = 0.045  # of the height of the axes


def _new_axes(**options: Any) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("plots need the extra jaxlin[plot]; pip install matplotlib") from None
    return pyplot.subplots(layout="constrained", **options)[1]


def _axes(ax: Any, lambdas: Array) -> Any:
    """Axes on which the strength falls to the right, so that the model grows."""
    if ax is None:
        ax = _new_axes()
    if lambdas.all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=lambdas[lambdas > 0].min(initial=1))
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("lambda")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def coefficients(
    ax: Any, lambdas: Array, coef: Array, names: list[str] | None, labels: int, title: str | None
) -> Any:
    ax, order = _axes(ax, lambdas), np.argsort(-lambdas)
    lambdas, coef = lambdas[order], coef[order]
    sizes = abs(coef).max(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, rest = ranked[:labels], ranked[labels:]
    if len(rest):  # one artist, however many columns
        gaps = np.full((len(rest), 1), np.nan)
        x = np.tile(np.append(lambdas, np.nan), len(rest))
        ax.plot(x, np.hstack([coef[:, rest].T, gaps]).ravel(), color="0.8", linewidth=0.7)
    named = named[np.argsort(coef[-1, named])]
    texts = [f"x{j}" if names is None else names[j] for j in named]
    lines = [
        ax.plot(lambdas, coef[:, j], label=text)[0] for j, text in zip(named, texts, strict=True)
    ]
    ax.margins(x=0)
    low, high = ax.get_ylim()
    for j, line, height in zip(
        named, lines, _apart((coef[-1, named] - low) / (high - low)), strict=True
    ):
        ax.annotate(
            line.get_label(),
            (lambdas[-1], coef[-1, j]),
            (1.04, height),
            textcoords="axes fraction",
            arrowprops={
                "arrowstyle": "-",
                "color": line.get_color(),
                "linewidth": 0.5,
                "relpos": (0, 0.5),
            },
            color=line.get_color(),
            fontsize="small",
            verticalalignment="center",
            annotation_clip=False,
            parse_math=False,
            usetex=False,
        )
    if title is not None:
        ax.set_title(title, parse_math=False, usetex=False)
    return ax


def _apart(heights: Array) -> Array:
    """Rising heights near these, with room for a line of text between neighbours."""
    steps = min(LABEL_GAP, 1 / max(len(heights), 1)) * np.arange(len(heights))
    raised = np.maximum.accumulate(heights - steps)
    lowered = np.minimum.accumulate((heights - steps)[::-1])[::-1]
    return np.clip((raised + lowered) / 2, 0, 1 - steps.max(initial=0)) + steps


def scores(
    ax: Any, lambdas: Array, mean: Array, se: Array, best: float, one_se: float, name: str
) -> Any:
    ax, order = _axes(ax, lambdas), np.argsort(-lambdas)
    lambdas, mean, se = lambdas[order], mean[order], se[order]
    (line,) = ax.plot(lambdas, mean, marker=".", markersize=4, label="mean")
    band = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
    ax.fill_between(lambdas, mean - se, mean + se, label="one standard error", **band)
    ax.axvline(best, color="0.2", linestyle="--", linewidth=1, label=f"best: {best:.3g}")
    ax.axvline(one_se, color="0.2", linestyle=":", linewidth=1, label=f"one_se: {one_se:.3g}")
    ax.set_ylabel(f"held-out {name}", parse_math=False, usetex=False)
    ax.legend(edgecolor="none", framealpha=1)
    return ax


def race(axes: Any, curves: list[tuple[str, Array, Array, Array]], optimum: float) -> Any:
    """Draw curves that each have a name, a gap at each iteration, and gaps at some times."""
    axes = _new_axes(ncols=2, sharey=True, figsize=(9, 3.6)) if axes is None else axes
    if np.shape(axes) != (2,):
        raise ValueError("a comparison is drawn on two axes, as from pyplot.subplots(1, 2)")
    start = max(np.nan_to_num(gaps[0], posinf=0) for _, gaps, _, _ in curves)
    floor, lines = EPSILON * (abs(optimum) or EPSILON * start or 1.0), []  # a log axis has no zero
    for _, gaps, seconds, timed in curves:
        lines += axes[0].plot(gaps.clip(floor))
        axes[1].plot(seconds, timed.clip(floor), marker=".", color=lines[-1].get_color())
    axes[0].set_xscale("symlog", linthresh=1, linscale=0.3)
    axes[0].set(xlabel="iterations", ylabel="gap to the optimum", yscale="log", xlim=(0, None))
    axes[1].set(xlabel="seconds, once compiled", xscale="log", yscale="log")
    legend = axes[0].legend(lines, ["-"] * len(lines), frameon=False)
    for text, (name, *_) in zip(legend.get_texts(), curves, strict=True):
        text.set(text=name, parse_math=False, usetex=False)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes
