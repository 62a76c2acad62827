"""Numbers and users' text, spelled for people to read."""

import math
import re

import numpy as np
import pandas as pd

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIGITS = 4


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey and a font cannot draw."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], str(text))


def spelled(value: object, digits: int = _DIGITS) -> str:
    """Spell one cell, rounding a float to significant digits."""
    if not isinstance(value, float | np.floating):
        return printable(value)
    if math.isnan(value):
        return "NaN"
    if value == 0 or math.isinf(value):
        return f"{value + 0.0:g}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if -4 <= exponent < 9:
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def spelled_table(table: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """Spell a table as its header and rows, each starting with the index levels."""
    header = [printable(name or "") for name in table.index.names]
    header += [printable(name) for name in table.columns]
    has_limits = {"lower", "upper"} <= set(table.columns)
    widths = table["upper"] - table["lower"] if has_limits else np.full(len(table), np.nan)
    rows = []
    for (label, *values), width in zip(table.itertuples(name=None), widths, strict=True):
        labels = label if isinstance(table.index, pd.MultiIndex) else (label,)
        rows.append(
            [f"{part:.6g}" if isinstance(part, float) else printable(part) for part in labels]
            + [spelled(value, _digits_to_resolve(value, width)) for value in values]
        )
    return header, rows


def _digits_to_resolve(value: object, width: float) -> int:
    """Enough digits that a narrow interval far from zero does not print as one number."""
    if not isinstance(value, float) or not 0 < width < abs(value) < math.inf:
        return _DIGITS
    return min(max(_DIGITS, math.ceil(math.log10(abs(value) / width)) + 2), 15)
