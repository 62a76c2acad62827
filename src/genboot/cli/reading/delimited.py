"""Delimited text. Every cell stays text."""

import contextlib
import csv
import re
from collections.abc import Collection
from itertools import islice
from statistics import mode
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow

from genboot.cli.reading.layout import ROWS_SEARCHED, TEXT, Dialect, Grid, filled, find_header
from genboot.errors import GenbootError, warn


def delimited_grid(text: str, names: Collection[str], dialect: Dialect) -> Grid:
    """Split text at the separator, and below the row, that best yield the columns `names`."""
    if re.search(r'\\"\w', text):  # R's write.table escapes quotation marks.
        text = text.replace('\\"', '""')
    lines = text.rstrip("\n\x1a ").split("\n")
    top = lines[: ROWS_SEARCHED + (dialect.header_row or 0)]
    tops = {s: list(_rows(top, s)) for s in dialect.separator or ",;\t| "}
    headers = {s: find_header(rows, names, dialect.header_row) for s, rows in tops.items()}

    def merit(s: str) -> tuple[int, bool, bool, int]:
        matches, width, row = headers[s]
        # A header of one name shows no separator, but a quoted row name below it does.
        follows_name = re.match(rf'"[^"]*"{re.escape(s)}[^,;|\t]', "".join(top[row : row + 1]))
        return matches, bool(follows_name), s != " ", width  # Spaces split any title.

    separator = max(headers, key=merit)
    if not (skip := headers[separator].row):
        raise GenbootError(f"There is no row {dialect.header_row}. Correct --header-row.")
    header, *below = tops[separator][skip - 1 :]
    # The rows and the header may differ by trailing separators.
    named = max((i for i, name in enumerate(header, 1) if name.strip()), default=1)
    width = max(named, mode([len(row) for row in below if filled(row)] or [0]))
    reader = _rows(lines, separator)
    list(islice(reader, skip))  # A quoted title or name may take several lines.
    body = lines[reader.line_num :]
    cells = _cells(body, separator, width, range(skip + 1, (dialect.last_row or len(lines)) + 1))
    if width == len(header) + 1 and _has_row_names(cells, body[0].startswith('"')):
        header = ["", *header]
    for _, extra in cells.iloc[:, len(header) :].items():
        if (stray := extra.str.strip() != "").any():
            raise _wrong_width(stray.idxmax(), width, len(header), separator)
    return Grid((header + [""] * width)[:width], cells, separator)


def _rows(lines: list[str], separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(2**31 - 1)  # Under a wrong separator, a whole line is one cell.
    ended = (line.strip(" ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(lines: list[str], separator: str, width: int, numbers: range) -> pd.DataFrame:
    columns, body = list(map(str, range(width))), lines[: len(numbers)]
    text = "\n".join(body)
    # Arrow is fast, but it overlooks an unclosed quote, and keeps the padding before a quote.
    if separator != " " and f'{separator} "' not in text and "".join(body[-1:]).count('"') % 2 == 0:
        with contextlib.suppress(pa.ArrowInvalid):
            table = arrow.read_csv(
                pa.BufferReader(text.encode()),
                arrow.ReadOptions(column_names=columns, block_size=1 << 24),
                arrow.ParseOptions(
                    delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
                ),
                arrow.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
            )
            if len(table) == len(body):
                return table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(numbers[: len(body)])
    rows, number = {}, numbers.start - 1
    try:
        for number, row in zip(numbers, _rows(lines, separator, strict=True), strict=False):
            if len(row) == width:
                rows[number] = row
            elif filled(row):
                raise _wrong_width(number, len(row), width, separator)
    except csv.Error as error:
        raise GenbootError(
            f"Row {number + 1} has a quotation mark that is not closed properly ({error}). "
            "Close it, and double any quotation mark inside a cell."
        ) from None
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=TEXT)


def _has_row_names(cells: pd.DataFrame, quoted: bool) -> bool:
    """Whether the cell that the header lacks is the first, as in R's write.table."""
    cells = cells[(cells != "").any(axis=1)]
    first, has_last = cells.iloc[:, 0], cells.iloc[:, -1].str.strip() != ""
    if not (has_last.any() and first.is_unique and (first != "").all()):
        return False
    if not quoted:  # It could as well be the last column that lacks its name.
        if cells.shape[1] < 3 or not has_last.all() or first.str.match(r"-?\d*[.,]\d+$").any():
            return False
        warn(
            "The header is one name short, so each row's first cell is taken for a row name, as R "
            "writes it. If another column lacks its name, add that to the header."
        )
    return True


def _wrong_width(number: int, found: int, expected: int, separator: str) -> GenbootError:
    remedy = (
        f"Put quotes around any cell that holds {separator!r}, and give every column a name."
        if found > expected
        else "Complete the row or, if the data end above it, name their end with --last-row."
    )
    return GenbootError(
        f"Row {number} has {found} cell{'s' * (found != 1)} separated by {separator!r}, "
        f"but the header has {expected}. {remedy}"
    )
