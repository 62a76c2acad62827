"""Formatting of numbers and users' text."""

import math
import re
from importlib import resources
from typing import Any

import pandas as pd

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIGITS = 4


def printable(text: object) -> str:
    """Escape control characters, which a terminal would obey and a font cannot draw."""
    shown = str(text)
    return shown if shown.isprintable() else _CONTROL.sub(lambda m: ascii(m[0])[1:-1], shown)


def render_template(name: str, content: dict[str, Any], **options: Any) -> str:
    """Fill one of this folder's Jinja templates. `options` must say how text is escaped."""
    import jinja2

    source = resources.files(__package__).joinpath(name).read_text("utf-8")
    return jinja2.Template(source, undefined=jinja2.StrictUndefined, **options).render(content)


def formatted_columns(table: pd.DataFrame) -> list[list[str]]:
    """Each index level and then each column as text, with its heading first."""
    columns = []
    for level, name in enumerate(table.index.names):
        labels = table.index.get_level_values(level).tolist()
        cells = (f"{label:.6g}" if isinstance(label, float) else label for label in labels)
        columns.append([printable(name or ""), *map(printable, cells)])
    has_limits = {"lower", "upper"} <= set(table.columns)
    widths = (table["upper"] - table["lower"]).tolist() if has_limits else [0.0] * len(table)
    for name, values in table.items():
        columns.append([printable(name), *map(_formatted, values.tolist(), widths)])
    return columns


def _formatted(value: object, interval_width: float) -> str:
    """Round a float to four significant digits, or enough to tell its row's limits apart."""
    if not isinstance(value, float):
        return printable(value)
    size, digits = abs(value), _DIGITS
    if not 0 < size < math.inf:
        return "NaN" if math.isnan(value) else f"{value + 0.0:g}"
    if 0 < interval_width < size:
        digits = min(max(digits, math.ceil(math.log10(size / interval_width)) + 2), 15)
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    return f"{value:.{max(digits - 1 - exponent, 0)}f}" if -4 <= exponent < 9 else scientific
