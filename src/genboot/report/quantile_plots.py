"""Plots of a quantile process. Importing this loads matplotlib."""

from collections.abc import Sequence

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from genboot.arrays import Array
from genboot.report.colours import BLUE, GREY, PALE_BLUE, PALEST_BLUE
from genboot.report.figures import plain, single_panel, term_panels, with_legend

_MOST_BANDS = 5  # more would overlap into a blur
_LEVEL = "Quantile level τ"


def plot_process(
    taus: Array,
    names: Sequence[str],
    estimate: Array,
    pointwise: Array,
    band: Array,
    terms: Sequence[str] | None,
) -> Figure:
    """Each term's estimate (K, q) against τ, with both kinds of limits (2, K, q)."""
    figure, panels = term_panels(names, terms, height=2.1)
    order = np.argsort(taus)
    x = taus[order]
    for j, axes in panels.items():
        for limits, colour, name in (
            (band, PALEST_BLUE, "Simultaneous band"),
            (pointwise, PALE_BLUE, "Pointwise band"),
        ):
            if len(x) > 1:
                axes.fill_between(x, *limits[:, order, j], color=colour, linewidth=0, label=name)
            else:
                axes.vlines(x, *limits[:, :, j], color=colour, linewidth=6, label=name)
        marker = "o" if len(x) < 30 else ""
        axes.plot(x, estimate[order, j], color=BLUE, marker=marker, ms=2.5, label="Estimate")
        low, high = axes.get_ylim()
        if low < 0 < high:
            axes.axhline(0, color=GREY, linewidth=0.7, zorder=1.5)
        axes.set_xlim(0, 1)
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])
        axes.set_xlabel(_LEVEL, fontsize=8)
    return with_legend(figure)


def plot_curves(x: Array, taus: Array, estimate: Array, pointwise: Array, xlabel: str) -> Figure:
    """Predicted quantiles (K, m) along a predictor. A few levels get their limits (2, K, m) too."""
    figure, axes = single_panel()
    order, colours = np.argsort(x), ScalarMappable(Normalize(0, 1), "viridis")
    for k in np.argsort(taus):
        colour = colours.to_rgba(taus[k])
        axes.plot(x[order], estimate[k, order], color=colour, label=f"τ = {taus[k]:g}")
        if len(taus) <= _MOST_BANDS:
            axes.fill_between(x[order], *pointwise[:, k, order], color=colour, alpha=0.2, lw=0)
    axes.margins(x=0)
    axes.set(xlabel=plain(xlabel), ylabel="Predicted quantile")
    if len(taus) <= _MOST_BANDS:
        return with_legend(figure)
    figure.colorbar(colours, ax=axes, label=_LEVEL)
    return figure
