"""What a column of text means: numbers, truth values or labels, and which cells are missing."""

import contextlib
import shlex
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import pandas as pd
import pyarrow as pa

from genboot.cli.reading.codes import without_missing
from genboot.cli.reading.layout import TEXT, Dialect, Grid
from genboot.errors import GenbootError, warn

# What programs write for a missing value. What people type ("n/a", "-") may mean zero or
# "does not apply" instead, so that is asked about.
_MISSING = ["", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "\\N", "."]
_MISSING_AMONG_NUMBERS = ["None", "none", "na", "Null", "#NULL!"]
_DOUBTFUL_LEVELS = ["n/a", "N/a", "n.a.", "N.A.", "?", "-", "--", "–", "—"]
_THOUSANDS = {".": "[, '’\xa0\u202f\u2009]", ",": "[. '’\xa0\u202f\u2009]"}  # By decimal mark.
_ROWS_SAMPLED, _COLUMNS_SAMPLED = 2000, 100


@dataclass(frozen=True)
class CellReader:
    """Interprets the columns of one file, whose other columns may show its decimal mark."""

    dialect: Dialect
    grid: Grid

    def read(self, cells: pd.Series, is_value: bool, is_label: bool) -> pd.Series:
        """Convert a column that is used as values, as labels or as both."""
        missing, verbatim = self.dialect.missing, cells.name in self.dialect.categorical
        present = _blanked(cells, [*([""] if verbatim else _MISSING), *missing])
        typed = present if verbatim else _blanked(present, _MISSING_AMONG_NUMBERS)
        numbers = _parsed(typed) if verbatim else self._numbers(typed, ask=is_value)
        if numbers is not None and is_label:
            return self._labels(typed, numbers, is_value)
        if numbers is not None:
            return without_missing(numbers, missing)
        if verbatim:
            return present
        if (lower := typed.str.lower()).dropna().isin(["true", "false"]).all():
            return (lower == "true").astype("boolean")
        if is_value and _match(present.dropna(), _number(".,")).mean() >= 0.5:
            # Respell the good cells, so that the check of the column blames a bad one.
            mark = self.dialect.decimal or ("," if self._marks_in_file == {","} else ".")
            good = _match(typed, _number(mark, grouped=bool(self.dialect.decimal)))
            return typed.mask(good, _respelled(typed, mark))
        doubtful = present.isin(_DOUBTFUL_LEVELS)
        # Among codes such as EU and AS, NA is as likely to be North America or Namibia.
        if "NA" not in missing and _match(present.dropna().head(100), "[A-Z]{2}").all():
            doubtful |= cells.isin(["NA"])
        if doubtful.any():
            raise GenbootError(
                f"{_first(cells, doubtful)} could be a missing value or a level. Add "
                f"--missing={shlex.quote(cells[doubtful.idxmax()])} for the first, or "
                f"--categorical {shlex.quote(str(cells.name))} for the second."
            )
        return present

    def _labels(self, cells: pd.Series, numbers: pd.Series, is_value: bool) -> pd.Series:
        """The numbers if they tell the labels apart, or else the text, in the numbers' order."""
        if not is_value and numbers.dtype.kind == "f" and numbers.abs().max() >= 2**53:
            rounded = _match(cells, r".*\d[eE]\+\d\d")
            if rounded.any() and cells.name not in self.dialect.categorical:
                raise GenbootError(
                    f"{_first(cells, rounded)} has lost its last digits, so labels may have merged."
                    " Store the labels as text or, if they are right, name them in --categorical."
                )
            exact = _respelled(cells, self.dialect.decimal or ".")
            numbers = exact.astype(object).map(Decimal, "ignore")
        numbers = without_missing(numbers, self.dialect.missing)
        distinct = numbers[~cells.duplicated()].dropna()
        if (repeated := distinct.duplicated()).any():
            row = repeated.idxmax()
            clash = _first(cells, distinct == distinct[row])
            clash += f" and {cells[row]!r} in row {row} are equal as numbers."
            if is_value:
                raise GenbootError(
                    f"{clash} It is used both as a number and as a label. Spell them alike or, "
                    "if they differ, put the column in C()."
                )
            warn(f"{clash} As labels they are kept apart. If they are one label, spell them alike.")
        elif numbers.dtype != object:
            return numbers
        levels = [text for _, text in sorted(zip(distinct, cells[distinct.index], strict=True))]
        return cells.where(numbers.notna()).astype(object).astype(pd.CategoricalDtype(levels))

    def _numbers(self, cells: pd.Series, ask: bool) -> pd.Series | None:
        """The column as numbers, or None. If its decimal mark is in doubt, `ask` for it."""
        decimal = self.dialect.decimal
        if decimal != "," and (numbers := _parsed(cells)) is not None:
            if decimal or not self._may_be_thousands(cells):
                return numbers
            doubtful = _match(cells, _thousands("."))
        else:
            present = cells.dropna()
            marks = [m for m in decimal or ".," if _match(present, _number(m, grouped=True)).all()]
            if not marks:
                return None
            doubtful = _match(cells, rf".*{_THOUSANDS['.']}.*|.*\..*\..*")
            for mark in marks:
                if decimal or not doubtful.any() or self._is_decimal_mark(mark, present):
                    return _parsed(_respelled(cells, mark))
        if not ask:
            return None
        raise GenbootError(
            f"{_first(cells, doubtful)} could have a decimal mark or a thousands separator. "
            "Correct the cell, or add --decimal point (1,234.5) or --decimal comma (1.234,5)."
        )

    def _may_be_thousands(self, cells: pd.Series) -> bool:
        """Whether a column such as 1.234, 987, 12.500 may hold whole numbers."""
        separator = self.grid.separator
        if separator == "," or _shows_mark(cells.head(_ROWS_SAMPLED), ".").any():
            return False
        dotted = _match(cells, _thousands(".")).sum()
        if not dotted or _shows_mark(cells, ".").any() or self._marks_in_file == {"."}:
            return False
        mixed = separator is not None and dotted < cells.count()
        return "," in self._marks_in_file or separator == ";" or mixed

    def _is_decimal_mark(self, mark: str, present: pd.Series) -> bool:
        if _match(present, rf".*{_THOUSANDS[mark]}\d{{3}}[{mark}]\d+").any():
            return True
        if mark == "." or not _match(present, _number(mark)).all():
            return False
        # One "1,5" among whole numbers, in a file of decimal points, is a slip and not a style.
        return _shows_mark(present, mark).mean() >= 0.5 or self._marks_in_file == {mark}

    @cached_property
    def _marks_in_file(self) -> set[str]:
        """The marks that some mostly numeric column can only be using for decimals."""
        sample = self.grid.cells.iloc[:_ROWS_SAMPLED, :_COLUMNS_SAMPLED]
        return {
            mark
            for cells in (
                column.str.strip() for _, column in sample.items() if column.dtype == TEXT
            )
            for mark in ".,"
            if _shows_mark(cells, mark).any() and _match(cells, _number(mark)).mean() > 0.5
        }


def _blanked(cells: pd.Series, spellings: list[str]) -> pd.Series:
    found = cells.isin(spellings)
    return cells.mask(found) if found.any() else cells  # mask always copies the column.


def _parsed(cells: pd.Series) -> pd.Series | None:
    """Plainly written numbers, or None."""
    text = pa.array(cells)
    for kind in pa.int64(), pa.float64():
        with contextlib.suppress(pa.ArrowInvalid):
            text[:_ROWS_SAMPLED].cast(kind)  # A failing cast is slow, so fail on a few cells.
            numbers = text.cast(kind).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
            return numbers.set_axis(cells.index).rename(cells.name)
    return None


def _number(mark: str, grouped: bool = False) -> str:
    groups = rf"|[1-9]\d{{0,2}}(?:{_THOUSANDS[mark]}\d{{3}})+" if grouped else ""
    return rf"[-+−]?(?:(?:\d+{groups})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


def _thousands(mark: str) -> str:
    return rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


def _shows_mark(cells: pd.Series, mark: str) -> pd.Series:
    """The cells in which `mark` can only be a decimal mark."""
    return _match(cells, rf"[-+−]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?") & ~_match(
        cells, _thousands(mark)
    )


def _respelled(cells: pd.Series, mark: str) -> pd.Series:
    ungrouped = cells.str.replace(_THOUSANDS[mark], "", regex=True)
    return ungrouped.str.replace(mark, ".").str.replace("−", "-")


def _match(cells: pd.Series, pattern: str) -> pd.Series:
    return cells.str.contains(f"^(?:{pattern})$").fillna(False).astype(bool)


def _first(cells: pd.Series, chosen: pd.Series) -> str:
    row = chosen.idxmax()
    return f"In column {cells.name!r}, {cells[row]!r} in row {row}"
