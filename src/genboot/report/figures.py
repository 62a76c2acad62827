"""What all plots share. Importing this loads matplotlib, so import it only to plot."""

import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from genboot.arrays import Array
from genboot.errors import GenbootError, listed, unknown_name
from genboot.report.text import printable

MOST_PANELS = 60
_CHARACTERS_ACROSS = 28  # tick label characters that fit across the narrowest panel


class Plot(Figure):
    """A figure that shows itself in a notebook although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


class _SpacedLocator(MaxNLocator):
    """Thins the ticks of a small panel whose labels, such as 10000.1, would touch."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        ticks = np.asarray(super().tick_values(vmin, vmax))
        step = ticks[1] - ticks[0]
        ticks = ticks[(ticks >= min(vmin, vmax)) & (ticks <= max(vmin, vmax))]
        if len(ticks) < 3:
            return ticks
        formatter = self.axis.get_major_formatter()  # type: ignore[union-attr]
        labels = formatter.format_ticks(list(ticks))
        width = 1 + max(len(re.sub(r"[^-−.\d]", "", label)) for label in labels)
        return ticks[:: math.ceil(width * abs(vmax - vmin) / step / _CHARACTERS_ACROSS)]


def single_panel(width: float = 6.5, height: float = 4.0) -> tuple[Figure, Axes]:
    """A figure of one panel, sized in inches."""
    figure = Plot(figsize=(width, height), layout="constrained")
    return figure, _styled(figure.add_subplot(), label_size=9)


def term_panels(
    names: Sequence[str], terms: Sequence[str] | str | None = None, height: float = 1.9
) -> tuple[Figure, dict[int, Axes]]:
    """A grid with one titled panel for each chosen term.

    Args:
        names: All the terms.
        terms: Those to show. None shows the first `MOST_PANELS`, and says so if there are more.
        height: Of one panel, in inches.

    Returns:
        The figure, and each panel under its term's position in `names`.
    """
    positions = _chosen_positions(list(names), terms)
    count = len(positions)
    n_columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    n_rows = math.ceil(count / n_columns)
    width = max(6.5, 2.3 * n_columns)
    figure = Plot(figsize=(width, max(3.0, height * n_rows + 0.5)), layout="constrained")
    if terms is None and count < len(names):
        figure.suptitle(f"The first {count} of {len(names):,} terms", fontsize=10)
    grid = figure.add_gridspec(n_rows, n_columns, wspace=0.06, hspace=0.08)
    panels = {}
    for cell, position in enumerate(positions):
        axes = panels[position] = _styled(figure.add_subplot(grid[cell]), label_size=8)
        axes.set_title(plain(names[position], width=int(11 * width / n_columns)), fontsize=9)
        axes.xaxis.set_major_locator(_SpacedLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return figure, panels


def plain(text: object, width: int = 60, most_lines: int = 3) -> str:
    """Make a user's text safe as a label: never typeset as mathematics, and wrapped to fit."""
    label = printable(text)
    if len(label) > width * most_lines:
        # Terms of one factor differ at their ends, so the middle is cut.
        kept = (width * most_lines - 1) // 2
        label = f"{label[:kept]}…{label[-kept:]}"
    return "\n".join(textwrap.wrap(label, width)).replace("$", r"\$")


def is_continuous(x: Array) -> bool:
    """Whether a curve can run along these values, which otherwise label separate rows."""
    return x.dtype.kind in "fiu" and len(np.unique(x)) == len(x) > 2


def with_legend(figure: Figure) -> Figure:
    """Gather the panels' labelled artists into one legend, where it cannot cover the data."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        figure.legend(
            list(entries.values()),
            list(entries),
            loc="outside lower center",
            ncols=min(len(entries), 3),
            frameon=False,
            fontsize=9,
        )
    return figure


def _styled(axes: Axes, label_size: int) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=label_size)
    axes.ticklabel_format(scilimits=(-3, 5), useMathText=True, useOffset=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(label_size)
    return axes


def _chosen_positions(names: list[str], terms: Sequence[str] | str | None) -> list[int]:
    if terms is None:
        return list(range(min(len(names), MOST_PANELS)))
    chosen = [terms] if isinstance(terms, str) else list(dict.fromkeys(terms))
    if unknown := [term for term in chosen if term not in names]:
        raise GenbootError(unknown_name("term", str(unknown[0]), names))
    if not chosen:
        raise GenbootError(f"No term was chosen. Choose among {listed(names, most=20)}.")
    return [names.index(term) for term in chosen]
