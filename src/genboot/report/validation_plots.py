"""Plots of a validation. Importing this loads matplotlib."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from genboot.arrays import Array
from genboot.report.colours import BLUE, GREY, INK, PALE_BLUE, RED
from genboot.report.figures import single_panel, term_panels, with_legend


def plot_calibration(curve: pd.DataFrame, binary: bool) -> Figure:
    """Observed against predicted. The ticks are quantiles, so they show where the rows lie."""
    figure, axes = single_panel(width=5.0, height=5.0)
    predicted, marker = curve["predicted"], "o" if len(curve) < 10 else ""
    ends = [predicted.min(), predicted.max()]
    axes.plot(ends, ends, color=GREY, linewidth=1, linestyle=":", label="Ideal")
    axes.plot(predicted, curve["apparent"], marker + "--", color=RED, label="Apparent")
    axes.plot(predicted, curve["corrected"], marker + "-", color=BLUE, label="Corrected")
    axes.vlines(predicted, 0, 0.02, GREY, linewidth=0.8, transform=axes.get_xaxis_transform())
    noun = "probability" if binary else "mean"
    axes.set(xlabel=f"Predicted {noun}", ylabel=f"Observed {noun}")
    return with_legend(figure)


def plot_scores(names: Sequence[str], draws: Array, apparent: Array, corrected: Array) -> Figure:
    """A histogram of each column of `draws`, with the two estimates."""
    figure, panels = term_panels(names)
    for j, axes in panels.items():
        if len(finite := draws[np.isfinite(draws[:, j]), j]):
            low, high = np.quantile(finite, [0.005, 0.995])
            if high - low > 1e-9 * abs(high):
                axes.hist(finite, 30, range=(low, high), color=PALE_BLUE, label="One replicate")
            axes.axvline(corrected[j], color=INK, linewidth=1, label="Corrected")
        axes.axvline(apparent[j], color=RED, linewidth=1, linestyle="--", label="Apparent")
        axes.set_yticks([])
    return with_legend(figure)
