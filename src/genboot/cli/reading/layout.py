"""Finding the table in delimited text or a workbook. Every cell stays text."""

import csv
import io
import itertools
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum

from genboot.errors import GenbootError, listed, warn

TEXT = pd.ArrowDtype(pa.string())

_SEPARATORS = ",;\t| "
_ROWS_SEARCHED = 100
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

_Range = tuple[tuple[int, int], tuple[int, int]]


@dataclass(frozen=True)
class Grid:
    """The cells below a header, indexed by row number as a spreadsheet shows it.

    Attributes:
        factors: The columns of text that a file stores as categories, in no declared order.
        value_labels: For each labelled variable of Stata or SPSS, its codes' labels.
    """

    header: list[str]
    cells: pd.DataFrame
    separator: str | None = None
    factors: Collection[str] = ()
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)


def name_key(name: str) -> str:
    """What is left of a column's name when padding, case and Unicode spelling are ignored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def delimited_grid(
    text: str,
    names: Collection[str],
    separator: str | None,
    header_row: int | None,
    last_row: int | None,
) -> Grid:
    """Split text at the separator, and below the row, that best yield the columns `names`."""
    if '\\"' in text and re.search(r'\\"\w', text):  # R's write.table escapes quotation marks.
        text = text.replace('\\"', '""')
    top = text[:2_000_000].split("\n", _ROWS_SEARCHED + (header_row or 0))
    tops = {
        candidate: list(itertools.islice(_records(top[:-1] or top, candidate), len(top)))
        for candidate in separator or _SEPARATORS
    }
    found = {candidate: _find_header(rows, names, header_row) for candidate, rows in tops.items()}
    # Spaces split any title or sentence, so they win only by finding more of the names.
    # A header of one name shows no separator, but a quoted row name below it does.
    quoted = {
        s: bool(re.match(f'"[^"]*"[{s}][^,;|\t]', "".join(top[h.position + 1 :][:1])))
        for s, h in found.items()
        if s in _SEPARATORS
    }
    separator = max(
        found, key=lambda s: (found[s].matches, quoted.get(s), s != " ", found[s].width)
    )
    rows, position = tops[separator], found[separator].position
    header = rows[position]
    widths = Counter(len(row) for row in rows[position + 1 :] if _filled(row))
    # The rows and the header may differ by trailing separators.
    named = max((i + 1 for i, name in enumerate(header) if name.strip()), default=1)
    width = max(named, widths.most_common(1)[0][0] if widths else 0)
    cells = _split(text, separator, width, position + 1, last_row)
    if width == len(header) + 1 and _has_row_names(cells, top[position + 1].startswith('"')):
        header = ["", *header]
    for _, extra in cells.iloc[:, len(header) :].items():
        if (filled := extra.str.strip() != "").any():
            raise GenbootError(_wrong_width(filled.idxmax(), width, len(header), separator))
    return Grid((header + [""] * width)[:width], cells, separator)


def _has_row_names(cells: pd.DataFrame, quoted: bool) -> bool:
    """Whether the cell that the header lacks is the first, as in R's write.table."""
    cells = cells[(cells != "").any(axis=1)]
    first, has_last = cells.iloc[:, 0], cells.iloc[:, -1].str.strip() != ""
    if not (has_last.any() and first.is_unique and (first != "").all()):
        return False
    if quoted:
        return True
    # Without quotes, it could as well be the last column that lacks its name.
    if cells.shape[1] < 3 or not has_last.all() or first.str.contains(r"^-?\d*[.,]\d+$").any():
        return False
    warn(
        "The header is one name short, so each row's first cell is taken for a row name, as R "
        "writes it. If another column lacks its name, add that to the header."
    )
    return True


def workbook_grid(
    data: bytes,
    names: Collection[str],
    sheet: str | None,
    header_row: int | None,
    last_row: int | None,
) -> Grid:
    """Take the table from the sheet that holds the columns `names`."""
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
        titles = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        if sheet is not None and sheet not in titles:
            raise GenbootError(f"There is no sheet {sheet!r}. The sheets are {listed(titles)}.")
        read = {title: _sheet(book, title, data) for title in titles if sheet in (None, title)}
    sheets = {title: rows[:last_row] for title, (rows, _) in read.items() if rows}
    if not sheets:
        raise GenbootError("The workbook is empty." if sheet is None else "The sheet is empty.")
    searched = _ROWS_SEARCHED + (header_row or 0)
    found = {
        title: _find_header(rows[:searched], names, header_row)
        for title, rows in sheets.items()
        if len(sheets) == 1 or len(rows) >= (header_row or 0)
    }
    most = max((header.matches for header in found.values()), default=0)
    best = [title for title, header in found.items() if header.matches == most]
    if len(best) != 1:
        raise GenbootError(
            f"The data could be on any of the sheets {listed(best or sheets)}. "
            "Choose one with --sheet."
        )
    rows, position = sheets[best[0]], found[best[0]].position
    for (top, left), (bottom, right) in read[best[0]][1]:
        for row in rows[max(top, position + 1) : bottom + 1]:
            # A cell merged across a row of its own is a heading or a note.
            if _filled(row) > 1:
                row[left : right + 1] = row[left : left + 1] * len(row[left : right + 1])
    cells = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=TEXT)
    return Grid(rows[position], cells.iloc[position + 1 :])


def _sheet(book: CalamineWorkbook, title: str, data: bytes) -> tuple[list[list[str]], list[_Range]]:
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        merged = list(_merged_in_ods(data, title))
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A cell merged down a column shows its value for each of those rows.
    for (top, column), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = rows[top][column]
    return rows, merged


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # An exponent marks a number that is too long to have kept every digit.
    return str(cell).removesuffix(".0") if abs(cell) < 2**53 else f"{cell:.16e}"


def _merged_in_ods(data: bytes, title: str) -> Iterator[_Range]:
    """calamine does not report the merged cells of OpenDocument files."""
    content = zipfile.ZipFile(io.BytesIO(data)).read("content.xml")
    if b"-spanned" not in content:
        return

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    sheets = ElementTree.fromstring(content).iter(f"{_ODS}table")
    top = 0
    for row in next(s for s in sheets if s.get(f"{_ODS}name") == title).iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            down, across = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            if down * across > 1:
                yield (top, left), (top + down - 1, left + across - 1)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")


@dataclass(frozen=True)
class _Header:
    matches: int
    width: int
    position: int


def _find_header(rows: list[list[str]], names: Collection[str], header_row: int | None) -> _Header:
    """The first row with the most of `names` and, among those, with nearly the most cells."""
    if header_row is not None and header_row > len(rows):
        raise GenbootError(f"--header-row is {header_row}, but there are only {len(rows)} rows.")
    keys = set(map(name_key, names))
    headers = [
        _Header(len(keys.intersection(map(name_key, row))), _filled(row), position)
        for position, row in enumerate(rows)
        if header_row in (None, position + 1)
    ]
    most = max(header.matches for header in headers)
    headers = [header for header in headers if header.matches == most]
    widest = max(header.width for header in headers)
    return next(header for header in headers if 2 * header.width > widest or not widest)


def _split(text: str, separator: str, width: int, skip: int, last_row: int | None) -> pd.DataFrame:
    # Arrow is the fast parser, but it knows nothing of padding around quotes or runs of spaces.
    if separator == " " or f'{separator} "' in text:
        text = _rewritten(text, separator)
    odd_rows = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd_rows.append(row)
        return "skip"

    positions = [str(position) for position in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text.encode()),
        # One thread, or the odd rows have no numbers.
        pyarrow.csv.ReadOptions(column_names=positions, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    )
    n_rows = len(table) + len(odd_rows)
    if n_rows < text.count("\n") + (not text.endswith("\n")):
        _rewritten(text, separator)  # Cells span lines: refuse if an unclosed quote is why.
    last_row = last_row or n_rows
    for row in odd_rows:
        if skip < row.number <= last_row and row.text.strip(f'{separator}" \t\x1a'):
            raise GenbootError(_wrong_width(row.number, row.actual_columns, width, separator))
    numbers = np.delete(np.arange(1, n_rows + 1), [row.number - 1 for row in odd_rows])
    return table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(numbers).loc[skip + 1 : last_row]


def _rewritten(text: str, separator: str) -> str:
    rewritten = io.StringIO()
    writer = csv.writer(rewritten, delimiter=separator, lineterminator="\n")
    lines = text.removesuffix("\n").split("\n")
    writer.writerows(_records(lines, separator, strict=True))
    return rewritten.getvalue()


def _records(lines: list[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    ended = (line.strip(" ") + "\n" for line in lines)
    count = 0
    try:
        for record in csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict):
            count += 1
            yield record
    except csv.Error as error:
        if strict or not count:
            raise GenbootError(
                f"Row {count + 1} has a quotation mark that is not closed properly ({error})."
            ) from None


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _wrong_width(number: int, found: int, expected: int, separator: str) -> str:
    remedy = (
        f"Put quotes around any cell that holds {separator!r}, and give every column a name."
        if found > expected
        else "Complete the row or, if the data end above it, name their end with --last-row."
    )
    return (
        f"Row {number} has {found} cell{'s' * (found != 1)} separated by {separator!r}, "
        f"but the header has {expected}. {remedy}"
    )
