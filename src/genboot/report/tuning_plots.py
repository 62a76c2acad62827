"""Plots of cross-validation and stability selection. Importing this loads matplotlib."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from genboot.arrays import Array
from genboot.report.colours import BLUE, GREY, INK, LINE_COLOURS, PALE_BLUE, PALEST_BLUE, RED
from genboot.report.figures import plain, single_panel, with_legend

_MOST_NAMES = 12


def plot_curve(
    curve: pd.DataFrame,
    band: pd.DataFrame | None,
    level: float,
    marks: Mapping[str, float],
    choices: Array,
    measure: str,
) -> Figure:
    """A curve (a mean, then `std_error`, by λ) and, with a band, the resamples' choices of λ."""
    figure, axes = single_panel(height=4.0 if band is None else 5.2)
    lambdas, finite = curve.index.to_numpy(), curve.where(np.isfinite(curve))
    mean, se = finite.iloc[:, 0], finite["std_error"]
    if band is not None:
        band = band.where(np.isfinite(band))
        label = f"{100 * level:g}% bootstrap band"
        axes.fill_between(lambdas, band["lower"], band["upper"], color=PALEST_BLUE, label=label)
    axes.fill_between(lambdas, mean - se, mean + se, color=PALE_BLUE, label="± 1 standard error")
    axes.plot(lambdas, mean, color=BLUE, label=f"Held-out {curve.columns[0]}")
    _error_axis(axes, mean.to_numpy(), measure)
    _lambda_axis(axes, lambdas, marks)
    if band is not None:
        grid = figure.add_gridspec(2, 1, height_ratios=[3, 1])
        axes.set_subplotspec(grid[0])
        below = figure.add_subplot(grid[1], sharex=axes)
        shares = 100 * (choices[:, None] == lambdas).mean(axis=0)
        below.vlines(lambdas, 0, shares, color=GREY, linewidth=2, clip_on=False)
        below.spines[["top", "right"]].set_visible(False)
        below.tick_params(labelsize=9)
        below.set(xlabel="λ", ylabel="Chosen (%)", ylim=(0, None))
        axes.set_xlabel("")
        axes.tick_params(labelbottom=False)
    return with_legend(figure)


def plot_folds(errors: Array, mean: float, measure: str) -> Figure:
    """Each fold's error, for a model with nothing to tune."""
    figure, axes = single_panel()
    size = 5 if len(errors) < 50 else 2
    axes.plot(np.arange(len(errors)) + 1, errors, "o", color=BLUE, ms=size, label="One fold")
    if np.isfinite(mean):
        axes.axhline(mean, color=INK, linewidth=1, label="Mean")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Fold", ylabel=_error_label(measure))
    return with_legend(figure)


def plot_nested(
    lambdas: Array, curve: Array, chosen: Array, errors: Array, mean: float, measure: str
) -> Figure:
    """The ordinary cross-validation curve, each outer fold's λ and error, and their mean."""
    figure, axes = single_panel()
    axes.plot(lambdas, curve, color=BLUE, label="Plain cross-validation")
    label = "Outer fold, at its own λ"
    axes.plot(chosen, errors, "o", color=GREY, ms=4, alpha=0.7, clip_on=False, label=label)
    if np.isfinite(mean):
        axes.axhline(mean, color=RED, linewidth=1, label="Nested error")
    _error_axis(axes, np.r_[curve, errors], measure)
    _lambda_axis(axes, lambdas, {})
    return with_legend(figure)


def plot_path(
    lambdas: Array, path: Array, names: Sequence[str], marks: Mapping[str, float]
) -> Figure:
    """Coefficients (K, q) against λ, naming the largest at the first mark."""
    figure, axes = single_panel(height=4.4)
    path = np.where(np.isfinite(path), path, np.nan)
    size = np.nan_to_num(np.abs(path[np.argmax(lambdas == next(iter(marks.values())))]))
    size += 1e-9 * np.nan_to_num(np.abs(path)).max(axis=0)
    named = np.argsort(-size, kind="stable")[: min(len(LINE_COLOURS), np.count_nonzero(size))]
    _lambda_axis(axes, lambdas, marks)
    axes.set_ylabel("Coefficient × standard deviation")
    _named_lines(axes, lambdas, path, names, named, "Other terms")
    return with_legend(figure)


def plot_stability(
    lambdas: Array, paths: Array, names: Sequence[str], stable: Array, threshold: float
) -> Figure:
    """Selection frequencies (K, q) against λ, naming the stable terms."""
    figure, axes = single_panel(height=4.4)
    order = np.lexsort((-paths.sum(axis=0), -paths[-1]))
    named = order[: min(stable.sum(), _MOST_NAMES)]
    if len(rest := order[len(named) : stable.sum()]):
        lines = axes.plot(lambdas, paths[:, rest], color=PALE_BLUE, linewidth=1)
        lines[0].set_label("Other selected terms")
    axes.axhline(threshold, color=INK, linestyle="--", linewidth=1, label="Threshold")
    _lambda_axis(axes, lambdas, {})
    axes.set(ylabel="Share of half-samples", ylim=(-0.02, 1.02))
    shown = np.where(np.isin(np.arange(len(names)), rest), 0, paths)
    _named_lines(axes, lambdas, shown, names, named, "Not selected")
    return with_legend(figure)


def _error_label(measure: str) -> str:
    return plain(f"Held-out {measure}", width=40)


def _error_axis(axes: Axes, values: Array, measure: str) -> None:
    """Label the axis, and make it logarithmic if a linear one would hide the minimum."""
    values = values[np.isfinite(values)]
    axes.set_ylabel(_error_label(measure))
    if len(values) and 0 < 30 * values.min() < values.max():
        axes.set_yscale("log")
        axes.set_ylim(bottom=values.min() / 2)


def _lambda_axis(axes: Axes, lambdas: Array, marks: Mapping[str, float]) -> None:
    """Set up a logarithmic λ axis, with the penalty decreasing from left to right."""
    if lambdas[-1] > 0:
        axes.set_xscale("log")
        if lambdas[0] < 300 * lambdas[-1]:
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.set_xscale("symlog", linthresh=lambdas[-2], linscale=0.3)
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel="λ", xlim=(lambdas[0], lambdas[-1]) if len(lambdas) > 1 else None)
    for (name, value), style in zip(marks.items(), ("--", ":"), strict=False):
        axes.axvline(value, color=INK, linestyle=style, linewidth=1, label=name, clip_on=False)


def _named_lines(
    axes: Axes, lambdas: Array, values: Array, names: Sequence[str], named: Array, others: str
) -> None:
    """Draw a few lines in colour, with their names in the right margin, and the rest in grey."""
    rest = np.setdiff1d(np.flatnonzero(np.nan_to_num(values).any(axis=0)), named)
    if len(rest):
        segments = [np.column_stack([lambdas, values[:, j]]) for j in rest]
        axes.add_collection(LineCollection(segments, color="#bdbdbd", linewidth=0.6, label=others))
    axes.set_prop_cycle(color=LINE_COLOURS)
    lines = [axes.plot(lambdas, values[:, j], linewidth=1.4)[0] for j in named]
    low, high = axes.get_ylim()
    ends = pd.DataFrame(values[:, named]).ffill().to_numpy()[-1]
    heights = _spread_apart((ends - low) / (high - low), gap=0.05)
    for j, line, end, height in zip(named, lines, ends, heights, strict=True):
        colour = line.get_color()
        axes.annotate(
            plain(names[j], width=24, most_lines=1),
            (lambdas[-1], end),
            (1.04, height),
            textcoords="axes fraction",
            color=colour,
            fontsize=8,
            verticalalignment="center",
            arrowprops={"arrowstyle": "-", "color": colour, "linewidth": 0.5, "relpos": (0, 0.5)},
            annotation_clip=False,
        )


def _spread_apart(heights: Array, gap: float) -> Array:
    """Move heights between 0 and 1 just far enough to be `gap` apart."""
    order, steps = np.argsort(-heights, kind="stable"), gap * np.arange(len(heights))
    spread = np.minimum.accumulate(np.minimum(heights[order], 1) + steps) - steps
    return np.maximum(spread, steps[::-1])[np.argsort(order)]
