"""Reading a data file of any supported format."""

import gzip
import io
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api import types

from genboot.cli.reading.cells import CellReader
from genboot.cli.reading.layout import TEXT, Grid, delimited_grid, name_key, workbook_grid
from genboot.errors import GenbootError, unknown_name

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TOTAL_LABELS = {"total", "totals", "grand total", "sum", "mean", "average"}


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


def read_table(
    source: str,
    names: Collection[str],
    dialect: Dialect,
    more: Callable[[list[str]], list[str]] = lambda header: [],
    mentioned: Collection[str] = (),
) -> pd.DataFrame:
    """Read the columns that a job uses. Oddities in the other columns do not matter.

    Args:
        source: A path, or "-" for delimited text on standard input.
        names: The columns wanted. They identify the header, the separator and the sheet, and
            match a header that differs from them only in case or padding.
        dialect: The user's settings.
        more: Given the header, names further columns, as `y ~ .` does.
        mentioned: Columns that must exist but may be left as they are, as in `y ~ . - id`.

    Returns:
        A frame indexed by row number, as a spreadsheet or an editor shows it.
    """
    names = list(dict.fromkeys([*names, *dialect.categorical]))
    grid = _grid(source, [*names, *mentioned], dialect)
    cells = _without_empty_rows(grid.cells)
    if cells.empty:
        raise GenbootError(f"{_described(source)} has no rows of data below its header.")
    reader = CellReader(dialect.missing, dialect.decimal, grid)
    codes = pd.to_numeric(pd.Series(dialect.missing, dtype=object), errors="coerce").dropna()
    columns = {}
    for name, position in _positions(grid.header, [*names, *mentioned], more).items():
        column = columns[name] = cells.iloc[:, position].rename(name)
        if name in mentioned and name not in names:
            continue
        if name in dialect.categorical and not isinstance(column.dtype, pd.CategoricalDtype):
            column = reader.levels(column.astype(TEXT).str.strip())
        elif column.dtype == TEXT:
            column = reader.values(column.str.strip())
        if dialect.missing and column.dtype != TEXT:
            # By value, so that -99 also covers -99.0 and the numbers of a Parquet file.
            column = column.mask(
                column.isin(codes if column.dtype.kind in "iuf" else dialect.missing)
            )
        columns[name] = column
    frame = pd.DataFrame(columns, index=cells.index, copy=False)
    if dialect.last_row is None and (cells.dtypes == TEXT).all():
        _refuse_totals(frame, cells)
    return frame


def _grid(source: str, names: Collection[str], dialect: Dialect) -> Grid:
    data = sys.stdin.buffer.read() if source == "-" else Path(source).expanduser().read_bytes()
    if not data or data.isspace():
        raise GenbootError(f"{_described(source)} is empty.")
    suffix = Path(source).suffix.lower()
    rows = dialect.header_row, dialect.last_row
    try:
        if suffix in _WORKBOOKS:
            return workbook_grid(data, names, dialect.sheet, *rows)
        if suffix in (".parquet", ".pq"):
            return _typed_grid(pd.read_parquet(io.BytesIO(data)), dialect.last_row)
        if suffix == ".dta":
            return _typed_grid(_read_stata(data), dialect.last_row)
        text = _decoded(
            gzip.decompress(data) if suffix == ".gz" else data, source, dialect.encoding
        )
        return delimited_grid(text, names, dialect.separator, *rows)
    except (GenbootError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise GenbootError(
            f"{_described(source)} cannot be read as a {suffix or 'text'} file: {error}"
        ) from error


def _decoded(data: bytes, source: str, encoding: str) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except LookupError:
        raise GenbootError(f"--encoding {encoding!r} is not the name of an encoding.") from None
    except UnicodeError:
        raise GenbootError(
            f"{_described(source)} is not {encoding} text. Name its encoding: --encoding cp1252 "
            "for a Western European or American Windows file, or --encoding utf-16 for Excel's "
            '"Unicode text". Excel, Parquet and Stata files need their usual extension.'
        ) from None
    return text.removeprefix("\ufeff")


def _read_stata(data: bytes) -> pd.DataFrame:
    frame = pd.read_stata(io.BytesIO(data))
    for name, column in frame.select_dtypes("category").items():
        # A measurement with a label on one code (99 = "refused") is no factor.
        if not all(isinstance(level, str) for level in column.cat.categories):
            frame[name] = column.astype(object).map(str, na_action="ignore")
    return frame


def _typed_grid(frame: pd.DataFrame, last_row: int | None) -> Grid:
    named_levels = [name for name in frame.index.names if name and name not in frame.columns]
    frame = (frame.reset_index(named_levels) if named_levels else frame).iloc[:last_row]
    text = [name for name, column in frame.items() if types.infer_dtype(column) == "string"]
    frame = frame.astype(dict.fromkeys(text, TEXT)).set_axis(range(1, len(frame) + 1))
    return Grid([str(name) for name in frame.columns], frame, separator=",")


def _without_empty_rows(cells: pd.DataFrame) -> pd.DataFrame:
    if not (cells.dtypes == TEXT).all():
        return cells
    empty = cells.index
    for _, column in cells.items():
        empty = empty[(column[empty].str.strip().fillna("") == "").to_numpy(bool)]
        if empty.empty:
            return cells
    return cells.drop(empty)


def _positions(
    header: list[str], names: Collection[str], more: Callable[[list[str]], list[str]]
) -> dict[str, int]:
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
    positions |= {name: position_of(name) for name in more(titles)}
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
