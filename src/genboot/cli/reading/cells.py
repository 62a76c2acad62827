"""What a column of text means: numbers, truth values or levels, and which cells are missing."""

import contextlib
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import pandas as pd
import pyarrow as pa

from genboot.cli.reading.codes import without_missing
from genboot.cli.reading.layout import TEXT, Grid
from genboot.errors import GenbootError, warn

# What programs write for a missing value. What people type ("n/a", "-") may mean zero or
# "does not apply" instead, so that is asked about.
_MISSING = ["", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "\\N", "."]
_MISSING_AMONG_NUMBERS = ["None", "none", "na", "Null", "#NULL!"]
_DOUBTFUL_LEVELS = ["n/a", "N/a", "n.a.", "N.A.", "?", "-", "--", "–", "—"]

_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " '’\xa0\u202f\u2009"
_ROWS_SAMPLED, _COLUMNS_SAMPLED = 2000, 100


class _DecimalMarkError(GenbootError):
    """A number could be read in two ways."""


@dataclass(frozen=True)
class CellReader:
    """Interprets the columns of one file.

    Attributes:
        missing: More spellings of a missing value.
        decimal: The decimal mark, if the user gave it. Only then is "1,234" read as a number.
        grid: The whole table, whose other columns may show which decimal mark it uses.
    """

    missing: Collection[str]
    decimal: str | None
    grid: Grid

    def values(self, cells: pd.Series, is_group: bool = False) -> pd.Series:
        """Convert a column to numbers or truth values if all its cells are such."""
        present = cells.mask(cells.isin([*_MISSING, *self.missing]))
        typed = present.mask(present.isin(_MISSING_AMONG_NUMBERS))
        numbers = self._numbers(typed)
        if numbers is not None:
            numbers = without_missing(numbers, self.missing)
            if is_group and (clash := _equal_as_numbers(typed, numbers)):
                raise GenbootError(
                    f"{clash} It is used both as a number and as a label. Spell them alike or, "
                    "if they differ, put the column in C()."
                )
            return numbers
        lower = typed.str.lower()
        if lower.dropna().isin(["true", "false"]).all():
            return (lower == "true").astype("boolean")
        if 2 * _match(present, _number(".") + "|" + _number(",")).sum() < present.count():
            self._refuse_doubtful_levels(cells, present)
            return present
        # Respell the good cells, so that the check of the column blames a bad one.
        mark = self.decimal or ("," if self._marks_in_file == {","} else ".")
        good = _match(typed, _number(mark, grouped=self.decimal is not None))
        return typed.mask(good, _respelled(typed, mark))

    def labels(self, cells: pd.Series, verbatim: bool) -> pd.Series:
        """Compare cells as they are written. If `verbatim`, even NA is a label."""
        present = cells.mask(cells.isin([*([""] if verbatim else _MISSING), *self.missing]))
        typed = present if verbatim else present.mask(present.isin(_MISSING_AMONG_NUMBERS))
        try:
            numbers = _parsed(typed) if verbatim else self._numbers(typed)
        except _DecimalMarkError:
            numbers = None
        if numbers is None:
            if verbatim:
                return without_missing(present, self.missing)
            if typed.str.lower().dropna().isin(["true", "false"]).all():
                return self.values(cells)
            self._refuse_doubtful_levels(cells, present)
            return without_missing(present, self.missing)
        if numbers.dtype.kind == "f" and numbers.abs().max() >= 2**53:
            if not verbatim and (rounded := _match(typed, r".*\d[eE]\+\d\d")).any():
                raise GenbootError(
                    f"In column {cells.name!r}, {cells[rounded.idxmax()]!r} in row "
                    f"{rounded.idxmax()} has lost its last digits, so labels may have merged. "
                    "Store the labels as text or, if they are right, name them in --categorical."
                )
            # Floats this large have lost digits.
            numbers = _respelled(typed, self.decimal or ".").astype(object).map(Decimal, "ignore")
        numbers = without_missing(numbers, self.missing)
        if clash := _equal_as_numbers(typed, numbers):
            warn(f"{clash} As labels they are kept apart. If they are one label, spell them alike.")
        elif numbers.dtype != object:
            return numbers  # Nothing is lost, and 2 comes before 10.
        pairs = pd.DataFrame({"number": numbers, "text": typed.astype(object)}).dropna()
        levels = pairs.drop_duplicates("text").sort_values(["number", "text"])["text"]
        return (
            pairs["text"]
            .astype(pd.CategoricalDtype(levels))
            .reindex(cells.index)
            .rename(cells.name)
        )

    def _numbers(self, cells: pd.Series) -> pd.Series | None:
        if self.decimal != "," and (numbers := _parsed(cells)) is not None:
            if self.decimal is None and self._may_be_thousands(cells):
                raise _ask_for_decimal(cells, _match(cells, _thousands(".")))
            return numbers
        present = cells.dropna()
        fitting = [mark for mark in ".," if _match(present, _number(mark, grouped=True)).all()]
        if not fitting:
            return None
        if self.decimal is not None:
            return _parsed(_respelled(cells, self.decimal)) if self.decimal in fitting else None
        for mark in fitting:
            if self._is_decimal_mark(mark, present):
                return _parsed(_respelled(cells, mark))
        marked = _match(cells, rf".*[,{_SPACES}].*|.*\..*\..*")
        if marked.any():
            raise _ask_for_decimal(cells, marked)
        return _parsed(_respelled(cells, "."))

    def _may_be_thousands(self, cells: pd.Series) -> bool:
        """Whether a column such as 1.234, 987, 12.500 may hold whole numbers."""
        if self.grid.separator == "," or _shows_decimal_mark(cells.head(_ROWS_SAMPLED), "."):
            return False
        dotted = _match(cells, _thousands("."))
        if not dotted.any() or _shows_decimal_mark(cells, ".") or self._marks_in_file == {"."}:
            return False
        mixed = self.grid.separator is not None and dotted.sum() < cells.count()
        return "," in self._marks_in_file or self.grid.separator == ";" or mixed

    def _is_decimal_mark(self, mark: str, present: pd.Series) -> bool:
        if _match(present, rf".*[{_OTHER_MARK[mark]}{_SPACES}]\d{{3}}[{mark}]\d+").any():
            return True
        if mark == "." or not _match(present, _number(mark)).all():
            return False
        # One "1,5" among whole numbers, in a file of decimal points, is a slip and not a style.
        most_show_it = 2 * _showing_decimal_mark(present, mark).sum() >= len(present)
        return most_show_it or self._marks_in_file == {mark}

    @cached_property
    def _marks_in_file(self) -> set[str]:
        """The marks that some mostly numeric column can only be using for decimals."""
        marks = set()
        for _, column in self.grid.cells.iloc[:_ROWS_SAMPLED, :_COLUMNS_SAMPLED].items():
            if column.dtype != TEXT:
                continue
            cells = column.str.strip()
            for mark in ".,":
                if _shows_decimal_mark(cells, mark) and _match(cells, _number(mark)).mean() > 0.5:
                    marks.add(mark)
        return marks

    def _refuse_doubtful_levels(self, cells: pd.Series, present: pd.Series) -> None:
        doubtful = present.isin(_DOUBTFUL_LEVELS)
        # Among codes such as EU and AS, NA is as likely to be North America or Namibia.
        if "NA" not in self.missing and _match(present.dropna().head(100), "[A-Z]{2}").all():
            doubtful |= cells.isin(["NA"])
        if doubtful.any():
            row = doubtful.idxmax()
            raise GenbootError(
                f"In column {cells.name!r}, {cells[row]!r} in row {row} could be a missing value "
                f"or a level. Add --missing={shlex.quote(cells[row])} for the first, or "
                f"--categorical {shlex.quote(str(cells.name))} for the second."
            )


def _parsed(cells: pd.Series) -> pd.Series | None:
    """Plainly written numbers, or None."""
    text = pa.array(cells)
    for arrow_type in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:_ROWS_SAMPLED].cast(arrow_type)  # A failing cast is slow: fail on a few cells.
            numbers = text.cast(arrow_type).to_pandas(
                types_mapper={pa.int64(): pd.Int64Dtype()}.get
            )
            return numbers.set_axis(cells.index).rename(cells.name)
    return None


def _equal_as_numbers(cells: pd.Series, numbers: pd.Series) -> str | None:
    """A sentence that names two spellings of one number, if there are such."""
    distinct = numbers[~cells.duplicated()].dropna()
    if distinct.is_unique:
        return None
    first, second = distinct.index[distinct == distinct[distinct.duplicated()].iloc[0]][:2]
    return (
        f"In column {cells.name!r}, {cells[first]!r} in row {first} and {cells[second]!r} in row "
        f"{second} are equal as numbers."
    )


def _number(mark: str, grouped: bool = False) -> str:
    groups = rf"|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+" if grouped else ""
    return rf"[-+−]?(?:(?:\d+{groups})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


def _thousands(mark: str) -> str:
    return rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


def _showing_decimal_mark(cells: pd.Series, mark: str) -> pd.Series:
    with_mark = _match(cells, rf"[-+−]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?")
    return with_mark & ~_match(cells, _thousands(mark))


def _shows_decimal_mark(cells: pd.Series, mark: str) -> bool:
    return bool(_showing_decimal_mark(cells, mark).any())


def _respelled(cells: pd.Series, mark: str) -> pd.Series:
    ungrouped = cells.str.replace(f"[{_OTHER_MARK[mark]}{_SPACES}]", "", regex=True)
    return ungrouped.str.replace(mark, ".").str.replace("−", "-")


def _match(cells: pd.Series, pattern: str) -> pd.Series:
    return cells.str.contains(f"^(?:{pattern})$").fillna(False).astype(bool)


def _ask_for_decimal(cells: pd.Series, doubtful: pd.Series) -> GenbootError:
    row = doubtful.idxmax()
    return _DecimalMarkError(
        f"In column {cells.name!r}, {cells[row]!r} in row {row} could have a decimal mark or a "
        "thousands separator. Correct the cell, or add --decimal point (1,234.5) or "
        "--decimal comma (1.234,5)."
    )
