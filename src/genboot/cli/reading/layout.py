"""What every format's reader takes and gives, and the search for a table's header."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

TEXT = pd.ArrowDtype(pa.string())
ROWS_SEARCHED = 100


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. Whatever is None is worked out from the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    last_row: int | None = None
    missing: Sequence[str] = ()
    categorical: Sequence[str] = ()


@dataclass(frozen=True)
class Grid:
    """The cells below a header, indexed by row number as a spreadsheet shows it."""

    header: list[str]
    cells: pd.DataFrame
    separator: str | None = None
    factors: Collection[str] = ()  # Text that is stored as categories, in no declared order.
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)


class Header(NamedTuple):
    """How many of the wanted names a row has, its filled cells, and its number from 1."""

    matches: int
    width: int
    row: int


def find_header(rows: list[list[str]], names: Collection[str], given: int | None) -> Header:
    """The first row with the most of `names` and, among those, with nearly the most cells."""
    keys = set(map(name_key, names))
    headers = [
        Header(len(keys.intersection(map(name_key, row))), filled(row), number)
        for number, row in enumerate(rows[: given or ROWS_SEARCHED], 1)
        if given in (None, number)
    ]
    best = max(headers, default=Header(-1, 0, 0))
    return next(
        (h for h in headers if h.matches == best.matches and 2 * h.width > best.width), best
    )


def name_key(name: str) -> str:
    """What is left of a column's name when padding, case and Unicode spelling are ignored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def filled(row: list[str]) -> int:
    """How many cells are not blank."""
    return sum(bool(cell.strip()) for cell in row)
