"""Excel and OpenDocument workbooks. Every cell becomes text."""

import io
import zipfile
from collections.abc import Collection, Iterator
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum

from genboot.cli.reading.layout import TEXT, Dialect, Grid, filled, find_header
from genboot.errors import GenbootError, listed

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_Range = tuple[tuple[int, int], tuple[int, int]]


def workbook_grid(data: bytes, names: Collection[str], dialect: Dialect) -> Grid:
    """Take the table from the sheet that holds the columns `names`."""
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
        titles = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        if dialect.sheet not in (None, *titles):
            raise GenbootError(
                f"There is no sheet {dialect.sheet!r}. Choose from {listed(titles)}."
            )
        sheets = {t: _sheet(book, t, data) for t in titles if dialect.sheet in (None, t)}
    headers = {t: find_header(rows, names, dialect.header_row) for t, (rows, _) in sheets.items()}
    most = max(0, *(header.matches for header in headers.values()))
    best = [title for title, header in headers.items() if header.matches == most]
    if not best:
        raise GenbootError("The sheet is empty or has no such row. Check --sheet and --header-row.")
    if len(best) > 1:
        raise GenbootError(f"The data could be on any of {listed(best)}. Choose one with --sheet.")
    (rows, merged), skip = sheets[best[0]], headers[best[0]].row
    for (top, left), (bottom, right) in merged:
        for row in rows[max(top, skip) : bottom + 1]:
            if filled(row) > 1:  # A cell merged across a row of its own is a heading or a note.
                row[left : right + 1] = row[left : left + 1] * len(row[left : right + 1])
    cells = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=TEXT)
    return Grid(rows[skip - 1], cells.iloc[skip : dialect.last_row])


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
