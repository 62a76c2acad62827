"""Delimited text. Every cell stays text."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow

from genboot.cli.reading.layout import ROWS_SEARCHED, Dialect, Grid, filled, find_header
from genboot.errors import GenbootError, warn


def delimited_grid(text: str, names: Collection[str], dialect: Dialect) -> Grid:
    """Split text at the separator, and below the row, that best yield the columns `names`."""
    # R's write.table escapes quotation marks with a backslash.
    if "\\" in text and re.search(r'\\"\w', text):
        text = text.replace('\\"', '""')
    top = text[:2_000_000].split("\n")[: ROWS_SEARCHED + (dialect.header_row or 0)]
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
    reader = _rows(top, separator)
    list(islice(reader, skip))  # A quoted title or name may take several lines.
    text = text.split("\n", reader.line_num)[-1] if reader.line_num < len(top) else ""
    cells = _cells(text or "\n", separator, width, skip, dialect.last_row)
    if width == len(header) + 1 and _has_row_names(cells, text.startswith('"')):
        header = ["", *header]
    for _, extra in cells.iloc[:, len(header) :].items():
        if (stray := extra.str.strip() != "").any():
            raise _wrong_width(stray.idxmax(), width, len(header), separator)
    return Grid((header + [""] * width)[:width], cells, separator)


def _rows(lines: list[str], separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(2**31 - 1)  # Under a wrong separator, a whole line is one cell.
    ended = (line.strip(" ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(text: str, separator: str, width: int, skip: int, last_row: int | None) -> pd.DataFrame:
    # Arrow knows nothing of runs of spaces, or of padding before a quote.
    if separator == " " or ('"' in text and (f'{separator} "' in text or text[0] == " ")):
        text = _rewritten(text, separator, skip)
    columns, odd = list(map(str, range(width))), list[arrow.InvalidRow]()

    def set_aside(row: arrow.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    table = arrow.read_csv(
        pa.BufferReader(text.encode()),
        # One thread, or the odd rows have no numbers.
        arrow.ReadOptions(column_names=columns, use_threads=False, block_size=1 << 24),
        arrow.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
    )
    count = len(table) + len(odd)
    if '"' in text and count < text.count("\n") + (text[-1] != "\n"):
        _rewritten(text, separator, skip)  # Cells span lines: refuse if an unclosed quote is why.
    for row in odd:
        if skip + row.number <= (last_row or np.inf) and row.text.strip(f'{separator}" \t\x1a'):
            raise _wrong_width(skip + row.number, row.actual_columns, width, separator)
    numbers = skip + 1 + np.delete(np.arange(count), [row.number - 1 for row in odd])
    return table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(numbers).loc[:last_row]


def _rewritten(text: str, separator: str, skip: int) -> str:
    rows, plain = _rows(text.removesuffix("\n").split("\n"), separator, strict=True), io.StringIO()
    writer = csv.writer(plain, delimiter=separator, lineterminator="\n")
    try:
        for row in rows:
            writer.writerow(row)
            skip += 1
    except csv.Error as error:
        raise GenbootError(
            f"Row {skip + 1} has a quotation mark that is not closed properly ({error}). "
            "Close it, and double any quotation mark inside a cell."
        ) from None
    return plain.getvalue()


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
