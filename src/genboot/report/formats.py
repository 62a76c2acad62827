"""A summary as CSV or JSON, at full precision."""

import json
import math

import pandas as pd

from genboot.report.summary import Summary
from genboot.report.text import printable


def as_csv(summary: Summary) -> str:
    """The table alone. A missing figure is an empty cell."""
    table = _flat(summary.table)
    inert = table.rename(columns=_inert).apply(
        lambda column: column if column.dtype.kind in "fiub" else column.map(_inert)
    )
    return inert.to_csv(index=False, lineterminator="\n")


def as_json(summary: Summary, **more: object) -> str:
    """The whole summary. JSON lacks NaN and infinity: they become null and "Infinity"."""
    content = {
        "title": summary.title,
        "facts": summary.facts,
        "table": _flat(summary.table).to_dict("records"),
        "notes": summary.notes,
    }
    return json.dumps(_json_value(content | more), indent=2, allow_nan=False) + "\n"


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(names="term" if table.index.names == [None] else None)


def _inert(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if not isinstance(cell, str):
        return cell
    return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(cell)


def _json_value(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _json_value(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(part) for part in value]
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return None if pd.isna(value) else value
