"""Plots of draws, bands and training. Importing this loads matplotlib."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from genboot.arrays import Array
from genboot.report.colours import BLUE, GREY, INK, LINE_COLOURS, PALE_BLUE, PALEST_BLUE, RED
from genboot.report.figures import is_continuous, plain, single_panel, term_panels, with_legend

Limits = tuple[ArrayLike, ArrayLike]

_MOST_LABELS = 60


def plot_draws(
    draws: Array,
    names: Sequence[str],
    estimate: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    terms: Sequence[str] | str | None = None,
) -> Figure:
    """A histogram of each term's draws, (B, q), with its estimate and confidence limits."""
    figure, panels = term_panels(names, terms)
    marks = np.column_stack([estimate, lower, upper]).astype(float)
    for position, axes in panels.items():
        _histogram(axes, draws[:, position], marks[position])
    return with_legend(figure)


def plot_null_draws(
    draws: Array, names: Sequence[str], observed: Array, terms: Sequence[str] | str | None = None
) -> Figure:
    """A histogram of each term's statistic under the null, (B, q), with the observed one."""
    figure, panels = term_panels(names, terms)
    labels = "Draws under the null", "Observed statistic", "Its negative"
    for position, axes in panels.items():
        _histogram(axes, draws[:, position], observed[position] * np.array([1, -1, np.nan]), labels)
    return with_legend(figure)


def plot_band(
    x: ArrayLike,
    estimate: ArrayLike,
    pointwise: Limits,
    simultaneous: Limits,
    xlabel: str,
    ylabel: str,
) -> Figure:
    """A curve with its two bands or, where `x` holds labels, a row of intervals for each."""
    x = np.asarray(x)
    values = np.array([estimate, *pointwise, *simultaneous], dtype=float)
    if is_continuous(x):
        figure, axes = single_panel()
        order = np.argsort(x)
        middle, *limits = _within_view(axes, "y", values[:, order])
        axes.fill_between(x[order], *limits[2:], color=PALEST_BLUE, label="Simultaneous band")
        axes.fill_between(x[order], *limits[:2], color=PALE_BLUE, label="Pointwise band")
        axes.plot(x[order], middle, color=BLUE, label="Estimate")
        axes.margins(x=0)
        axes.set(xlabel=plain(xlabel), ylabel=plain(ylabel, width=40))
    else:
        figure, axes = single_panel(height=1.6 + 0.3 * min(len(x), _MOST_LABELS))
        rows = np.arange(len(x))
        middle, *limits = _within_view(axes, "x", values)
        axes.hlines(rows, *limits[2:], color=PALE_BLUE, linewidth=1.5, label="Simultaneous limits")
        axes.hlines(rows, *limits[:2], color=BLUE, linewidth=3, label="Pointwise limits")
        axes.plot(middle, rows, "o", color=INK, markersize=5, label="Estimate")
        named = rows[:: -(-len(x) // _MOST_LABELS)]
        axes.set_yticks(named, [plain(x[row], width=36, most_lines=1) for row in named])
        axes.set(xlabel=plain(ylabel), ylabel=plain(xlabel, width=24), ylim=(len(x) - 0.5, -0.5))
    return with_legend(figure)


def plot_survival(times: ArrayLike, curves: Sequence[str | None], values: Array) -> Figure:
    """Each labelled curve, from `values` (5, q): the estimate, its limits and its band."""
    figure, axes = single_panel()
    times, labels = np.asarray(times), [c for c in dict.fromkeys(curves) if c is not None]
    for label, colour in zip(labels[: len(LINE_COLOURS)], LINE_COLOURS, strict=False):
        own = np.flatnonzero([curve == label for curve in curves])
        own = own[np.argsort(times[own])]
        x, (middle, *limits) = times[own], values[:, own].clip(0, 1)
        axes.fill_between(x, *limits[2:], color=colour, alpha=0.12, linewidth=0)
        axes.fill_between(x, *limits[:2], color=colour, alpha=0.22, linewidth=0)
        few = len(x) < 12  # the curve between so few times is only a guide to the eye
        if few:
            axes.vlines(x, *limits[:2], color=colour, linewidth=1)
        name = plain(label or "Estimate", width=28, most_lines=1)
        axes.plot(x, middle, "o:" if few else "-", color=colour, markersize=4, label=f" {name}")
    axes.fill_between([], [], color=GREY, alpha=0.34, linewidth=0, label="Pointwise limits")
    axes.fill_between([], [], color=GREY, alpha=0.12, linewidth=0, label="Simultaneous band")
    if len(labels) > len(LINE_COLOURS):
        axes.set_title(f"The first {len(LINE_COLOURS)} of {len(labels):,} curves", fontsize=9)
    axes.set(xlabel="Time", ylabel="Survival", ylim=(-0.02, 1.02))
    return with_legend(figure)


def plot_training(history: pd.DataFrame, limit: float) -> Figure:
    """A generator's `objective` and `error` columns by step, with the audit's limit."""
    figure, panels = term_panels(["Objective", "Error against exact solves"], height=2.8)
    for axes, column in zip(panels.values(), ("objective", "error"), strict=True):
        values = history[column].dropna()
        axes.plot(values.index, values, color=BLUE, marker="o" if len(values) < 30 else "", ms=3)
        axes.set_xlabel("Training step", fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    objective, error = panels.values()
    objective.sharex(error)
    objective.set_ylabel("Loss, less the full fit's", fontsize=9)
    error.axhline(limit, color=RED, linestyle="--", linewidth=1, label="Audit limit")
    error.set_yscale("log")
    decades = np.ptp(np.log10(error.get_ylim()))
    error.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
    error.yaxis.set_major_formatter("{x:g}")
    error.yaxis.set_minor_formatter(NullFormatter())
    error.set_ylabel("RMS error (standard errors)", fontsize=9)
    return with_legend(figure)


def _histogram(
    axes: Axes,
    draws: Array,
    marks: Array,
    labels: Sequence[str] = ("Draws", "Estimate", "Confidence limits"),
) -> None:
    finite = draws[np.isfinite(draws)]
    left_out = {"no estimate": np.isnan(draws).sum(), "infinite": np.isinf(draws).sum()}
    if finite.size:
        edges = _bin_edges(finite, marks[np.isfinite(marks)])
        counts = np.histogram(finite, edges)[0]
        left_out["off scale"] = finite.size - counts.sum()
        axes.stairs(counts, edges, fill=True, color=PALE_BLUE, label=labels[0])
    estimate, limits = (INK, "-", labels[1]), (RED, "--", labels[2])
    for value, (colour, style, label) in zip(marks, (estimate, limits, limits), strict=True):
        if np.isfinite(value):
            axes.axvline(value, color=colour, linestyle=style, linewidth=1.1, label=label)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    if caption := ", ".join(f"{count:,} {why}" for why, count in left_out.items() if count):
        axes.set_xlabel(plain(caption, width=32), fontsize=8, color=GREY)


def _bin_edges(draws: Array, marks: Array) -> Array:
    """Bins that cover the marks and the bulk, so that a few wild draws cannot flatten the rest."""
    low, high = np.quantile(draws, [0.01, 0.99])
    spread = high - low
    shown = np.concatenate([draws[(draws >= low - spread) & (draws <= high + spread)], marks])
    start, stop = shown.min(), shown.max()
    if stop - start <= 1e-12 * abs(stop):
        half_width = 0.1 * abs(stop) or 1.0
        return np.linspace(stop - half_width, stop + half_width, 42)
    return np.linspace(start, stop, int(np.clip(np.sqrt(draws.size), 8, 40)) + 1)


def _within_view(axes: Axes, axis: str, values: Array) -> Array:
    """Fit an axis to the finite values, and run infinite ones to its edge."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    margin = 0.05 * (high - low) or 0.1 * abs(high) or 1.0
    axes.set(**{f"{axis}lim": (low - margin, high + margin)})
    return np.clip(values, low - margin, high + margin)
