"""Reading a data file of any supported format."""

import gzip
import io
import sys
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from genboot.cli.reading.binary import READSTAT, parquet_grid, readstat_grid
from genboot.cli.reading.cells import CellReader
from genboot.cli.reading.codes import with_value_labels, without_missing
from genboot.cli.reading.delimited import delimited_grid
from genboot.cli.reading.layout import TEXT, Dialect, Grid, name_key
from genboot.cli.reading.uses import Uses
from genboot.cli.reading.workbooks import workbook_grid
from genboot.errors import GenbootError, unknown_name

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TOTAL_LABELS = {"total", "totals", "grand total", "sum", "mean", "average"}


def read_table(source: str, uses: Uses, dialect: Dialect) -> pd.DataFrame:
    """Read the columns that a job uses from a path, or from standard input if `source` is "-".

    Their names identify the header, the separator and the sheet. Oddities in the other columns do
    not matter. The frame is indexed by row number, as a spreadsheet or an editor shows it.
    """
    names = [*uses.named(), *dialect.categorical]
    grid = _grid(source, names, dialect)
    cells = _without_empty_rows(grid.cells)
    if cells.empty:
        raise GenbootError(
            f"{_described(source)} has no rows of data below its header. Check the file, and any "
            "--header-row or --last-row."
        )
    reader = CellReader(dialect, grid)
    positions = _positions(grid.header, names, uses)
    read, values = set(uses.read([*positions])), uses.values([*positions])
    responses = uses.responses() if grid.value_labels else []
    columns = {}
    for name, position in positions.items():
        column = columns[name] = cells.iloc[:, position].rename(name)
        if name not in read:
            continue
        title = grid.header[position]
        is_factor = name in dialect.categorical or title in grid.factors
        if column.dtype == TEXT:
            is_value = name in values and not is_factor
            column = reader.read(column.str.strip(), is_value, not is_value or name in uses.groups)
        else:
            column = without_missing(column, dialect.missing)
        if title in grid.value_labels and name not in uses.amounts:
            labels = grid.value_labels[title]
            column = with_value_labels(column, labels, dialect.missing, name in responses)
        if name in dialect.categorical or (is_factor and column.dtype != TEXT):
            column = (
                column if column.dtype == "category" else column.astype(object).astype("category")
            )
        columns[name] = column
    frame = pd.DataFrame(columns, index=cells.index, copy=False)
    if dialect.last_row is None and (cells.dtypes == TEXT).all():
        _refuse_totals(frame, cells)
    return frame


def _grid(source: str, names: Collection[str], dialect: Dialect) -> Grid:
    data = sys.stdin.buffer.read() if source == "-" else Path(source).expanduser().read_bytes()
    if not data or data.isspace():
        raise GenbootError(f"{_described(source)} is empty. Check that the data were saved.")
    suffix = Path(source).suffix.lower()
    try:
        if suffix in _WORKBOOKS:
            return workbook_grid(data, names, dialect)
        if suffix in (".parquet", ".pq"):
            return parquet_grid(data, dialect)
        if suffix in READSTAT:
            return readstat_grid(data, suffix, dialect)
        data = gzip.decompress(data) if suffix == ".gz" else data
        return delimited_grid(_decoded(data, source, dialect.encoding), names, dialect)
    except GenbootError, MemoryError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise GenbootError(
            f"{_described(source)} cannot be read as a {suffix or 'text'} file ({error}). "
            "Check that its extension fits its format, or save it again."
        ) from error


def _decoded(data: bytes, source: str, encoding: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except LookupError, UnicodeError:
        raise GenbootError(
            f"{_described(source)} is not {encoding} text. Name its encoding: --encoding cp1252 "
            "for a Western European or American Windows file, or --encoding utf-16 for Excel's "
            '"Unicode text". Files that are not text need their usual extension.'
        ) from None


def _without_empty_rows(cells: pd.DataFrame) -> pd.DataFrame:
    if not (cells.dtypes == TEXT).all():
        return cells
    empty = cells.index
    for _, column in cells.items():
        empty = empty[(column[empty].str.strip().fillna("") == "").to_numpy(bool)]
        if empty.empty:
            return cells
    return cells.drop(empty)


def _positions(header: list[str], names: Collection[str], uses: Uses) -> dict[str, int]:
    """Where each wanted column is, in the file's order."""
    header = [" ".join(title.split()) for title in header]
    alike = defaultdict(list)
    for position, title in enumerate(header):
        alike[name_key(title)].append(position)

    def position_of(name: str) -> int:
        found = alike[name_key(name)]
        found = [position for position in found if header[position] == name] or found
        if not found:
            raise GenbootError(unknown_name("column", name, list(filter(None, header))))
        if len(found) > 1:
            raise GenbootError(
                f"Columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. Rename one."
            )
        return found[0]

    positions = {name: position_of(name) for name in names}
    respelled = {position: name for name, position in positions.items()}
    titles = [respelled.get(position, title) for position, title in enumerate(header) if title]
    positions |= {name: position_of(name) for name in uses.read(titles)}
    return dict(sorted(positions.items(), key=lambda item: item[1]))


def _refuse_totals(frame: pd.DataFrame, cells: pd.DataFrame) -> None:
    """A spreadsheet's row of totals would be a wildly influential observation."""
    last = cells.index[-1]
    is_labelled = any(
        name_key(cell).rstrip(":") in _TOTAL_LABELS and cells.iloc[:, i].isin([cell]).sum() == 1
        for i, cell in enumerate(cells.iloc[-1].fillna(""))
    )
    numbers = frame.select_dtypes("number")
    numbers = numbers.loc[:, numbers.iloc[-1].notna().to_numpy()].astype(float)
    above, bottom = numbers.iloc[:-1], numbers.iloc[-1]
    is_sum = np.isclose(above.sum(), bottom, rtol=1e-6, atol=0).all() and any(
        (column > 0).sum() >= 10 and column.min() >= 0 for _, column in above.items()
    )
    if is_labelled or is_sum:
        raise GenbootError(
            f"Row {last} looks like a total or an average of the rows above. Add --last-row "
            f"{last - 1} to leave it out, or --last-row {last} if it is data."
        )


def _described(source: str) -> str:
    return "Standard input" if source == "-" else f"The file {source!r}"
