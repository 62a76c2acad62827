"""Users' tables as pandas columns that a formula cannot misread."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types

from genboot.arrays import Array
from genboot.errors import GenbootError, listed, unknown_name, warn

# Up to this many values such as "1", "2" or "5 mg" are taken for the levels they are typed as.
_FEW_LEVELS = 10
_NUMBER_WITH_MARKS = (
    r"[-+−(<>~=']*(?:[$€£¥₹]|[A-Z]{3} )? ?[-−]?[.,]?\d[\d.,'’ ]*(?:[eE][-+]?\d+)?[^\d]{0,12}"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d\d(?:\d\d)?"
    rf"|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:,?[ T]\d\d?:.*)?"
)
_MONTH_OR_TIME = r"\d{4}[-/](?:0[1-9]|1[0-2])|\d\d?:\d\d(?::[\d.]+)?(?: ?[AaPp][Mm])?"
_INVISIBLE = re.compile("[\x00\xad\u200b\u200e\u200f\u2060\ufeff]")
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_TIME_KINDS = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}


class StrayCellError(GenbootError):
    """A column of numbers holds a cell that is not one."""


class LevelCaseError(GenbootError):
    """Two levels of a column differ only in case."""


def as_frame(data: Any, unique: bool = True) -> pd.DataFrame:
    """Convert a pandas or polars frame, or a dict of arrays, to a pandas frame with text names.

    A pandas index is kept, and so is the order of a categorical's or an enum's levels.
    """
    if isinstance(data, pd.DataFrame):
        frame = data
    elif isinstance(data, Mapping):
        frame = _from_mapping(data)
    else:
        frame = _from_other_library(data)
    if not all(isinstance(name, str) for name in frame.columns):
        frame = frame.set_axis([str(name) for name in frame.columns], axis="columns")
    if unique and frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise GenbootError(f"More than one column is named {listed(repeated)}. Rename them.")
    return frame


def checked_columns(
    frame: pd.DataFrame, names: Iterable[str], categorical: Collection[str] = ()
) -> pd.DataFrame:
    """Take columns from a frame, cleaned for a formula. Missing values stay missing.

    Args:
        frame: From `as_frame`. Messages name rows by its index.
        names: The columns to take.
        categorical: Those used as labels, which may hold any mixture of numbers, dates and text.

    Returns:
        Numbers as float64, booleans as bool (nullable if some are missing), text as trimmed strings
        of dtype object, and categoricals without their unused levels. Integer labels stay integers.
    """
    names = list(dict.fromkeys(names))
    require_columns(frame, names)
    # Series on a fresh index: repeated labels cannot be aligned, and arrays would be re-inferred.
    columns = {
        name: _checked(frame[name], name in categorical).reset_index(drop=True) for name in names
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)), copy=False).set_axis(frame.index)


def numbers_or_missing(column: pd.Series) -> pd.Series:
    """A column of new data as numbers, in which any other cell is missing."""
    refuse_dates(column, f"Column {column.name!r}")
    if not types.is_numeric_dtype(column):
        column = pd.to_numeric(column.astype(object), errors="coerce")
    return column.mask(np.isinf(column.to_numpy(float, na_value=0)))


def refuse_dates(values: Any, name: str) -> None:
    """As numbers they would count in whatever unit they are stored in, and NaT would be −9e18."""
    if hasattr(values, "columns"):
        columns = [column for _, column in as_frame(values, unique=False).items()]
    else:
        columns = [
            values
            if isinstance(values, pd.Series)
            else np.ravel(np.asarray(values, order="K"), "K")
        ]
    for column in columns:
        plain = getattr(column.dtype, "categories", column)
        if plain.dtype.kind in "mM" or types.infer_dtype(plain) in _TIME_KINDS:
            raise GenbootError(
                f"{name} holds dates or times, which have no fixed unit. Convert them to numbers, "
                "as in (date - start) / np.timedelta64(1, 'D')."
            )


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Refuse a name that the frame lacks."""
    for name in names:
        if name not in frame.columns:
            raise GenbootError(unknown_name("column", name, list(frame.columns)))


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    columns = {}
    for name, values in data.items():
        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series) and not isinstance(values, pd.Series):
            values = _from_other_library(series.to_frame()).iloc[:, 0].array
        elif hasattr(values, "__array__") and not hasattr(values, "isna"):
            values = np.asanyarray(values)
        elif isinstance(values, list | tuple) and types.infer_dtype(values) == "integer":
            values = pd.array(values) if pd.isna(list(values)).any() else values
        if np.ndim(values) != 1:
            raise GenbootError(
                f"Column {name!r} has shape {np.shape(values)}, but a column has one value a row. "
                "Give each column its own name."
            )
        columns[name] = values
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise GenbootError(f"The columns differ in length: {sizes}. Give each a value a row.")
    return pd.DataFrame(columns)


def _from_other_library(data: Any) -> pd.DataFrame:
    table = nw.from_native(data, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if not isinstance(table, nw.DataFrame):
        raise GenbootError(
            "The data must be a pandas or polars frame or a dict of arrays, not "
            f"{type(data).__name__}. Read a file with pandas.read_csv; for a matrix, use "
            "Model.from_arrays."
        )
    frame = table.to_pandas()
    written_by_pandas = table.implementation.is_pyarrow() and data.schema.pandas_metadata
    for name, dtype in table.schema.items():
        if dtype.is_integer() and table[name].null_count():  # to_pandas makes them floats
            whole = table[name].fill_null(0).to_numpy()
            frame[name] = pd.arrays.IntegerArray(whole, table[name].is_null().to_numpy())
        elif dtype == nw.Categorical and not frame[name].cat.ordered and not written_by_pandas:
            # Its order only records which rows came first.
            frame[name] = frame[name].cat.reorder_categories(sorted(frame[name].cat.categories))
    return frame


def _checked(column: pd.Series, is_label: bool) -> pd.Series:
    if len(column) and pd.isna(column.array).all():
        raise GenbootError(
            f"Column {column.name!r} has no values: it is missing in every row. Leave it out."
        )
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _declared_levels(column)
    kind = types.infer_dtype(column, skipna=True)
    if kind in ("mixed", "mixed-integer", "unknown-array"):
        kind = types.infer_dtype(column.dropna().astype(object))
    if kind == "boolean":
        return column.astype("boolean" if column.isna().any() else bool)
    if kind == "integer" and is_label:
        return column if types.is_integer_dtype(column) else column.convert_dtypes()
    if kind in _NUMBER_KINDS and is_label:
        return _numeric_labels(column, kind)
    if kind in _NUMBER_KINDS:
        return _floats(column)
    if kind in _TIME_KINDS:
        return column if is_label or column.empty else _refuse_column_of_dates(column)
    if kind == "complex":
        raise GenbootError(f"Column {column.name!r} holds complex numbers. Convert them to reals.")
    return _text(column, is_label)


def _numeric_labels(column: pd.Series, kind: str) -> pd.Series:
    numbers = _floats(column)
    exact_up_to = 2.0 ** (24 if str(column.dtype).lower().startswith("float32") else 53)
    if not (numbers.abs() > exact_up_to).any():
        return numbers
    if kind != "floating":  # decimals and Python's integers keep every digit
        return column.astype("category")
    raise GenbootError(
        f"Column {column.name!r} holds labels as floats that are too long to keep every digit, so "
        "some may have merged. Read it as text, or as the nullable type 'Int64'."
    )


def _floats(column: pd.Series) -> pd.Series:
    # Integers too: squaring an int8 column in a formula would silently overflow.
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    infinite = np.isinf(values)
    if infinite.any():
        raise GenbootError(
            f"Column {column.name!r} is infinite in {_rows(column, infinite)}. "
            "Correct the value, or make it missing to leave the row out."
        )
    return pd.Series(values, copy=False)


def _declared_levels(column: pd.Series) -> pd.Series:
    column = column.cat.remove_unused_categories()
    levels = column.cat.categories
    if types.infer_dtype(levels) != "string":
        return column
    codes, trimmed = _merge_padded(column.cat.codes.to_numpy(), levels)
    if clash := _same_but_for_case(trimmed):
        warn(
            f"Column {column.name!r} has the levels {listed(trimmed[list(clash)])}, which differ "
            "only in case or punctuation. It is categorical, so they are kept apart."
        )
    return pd.Series(pd.Categorical.from_codes(codes, trimmed, ordered=column.cat.ordered))


def _text(column: pd.Series, is_label: bool) -> pd.Series:
    # Every check runs on the distinct values, which are usually few.
    try:
        codes, levels = _merge_padded(*pd.factorize(column))
    except TypeError, NotImplementedError:
        raise GenbootError(
            f"Column {column.name!r} holds lists or records. Give each value its own column."
        ) from None
    if not is_label:
        _refuse_numbers_as_text(column, codes, pd.Series(levels, dtype=object))
    if clash := _same_but_for_case(levels):
        first, second = (f"{levels[code]!r} in {_rows(column, codes == code)}" for code in clash)
        raise LevelCaseError(
            f"Column {column.name!r} has levels that differ only in case or punctuation: "
            f"{first} and {second}. Spell them alike or, if they really differ, make the column "
            "categorical."
        )
    return pd.Series(np.append(levels, np.array([None]))[codes], dtype=object, copy=False)


def _merge_padded(codes: Array, levels: pd.Index) -> tuple[Array, Array]:
    """Recode so that levels that look the same are one, and blank ones are missing (code -1)."""
    trimmed = [_trimmed(str(level)) or None for level in levels.tolist()]
    merged, distinct = pd.factorize(np.array(trimmed, dtype=object))
    return np.append(merged, -1)[codes], distinct


def _trimmed(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def _same_but_for_case(levels: Array) -> tuple[int, int] | None:
    first_seen: dict[str, int] = {}
    for position, level in enumerate(levels):
        key = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
        earlier = first_seen.setdefault(key, position)
        if earlier != position:
            return earlier, position
    return None


def _refuse_numbers_as_text(column: pd.Series, codes: Array, levels: pd.Series) -> None:
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    as_levels = f"If its values are categories, write C({_in_formula(column)})."

    def most_are(chosen: Array) -> bool:
        return bool(chosen.any() and 2 * counts[chosen].sum() >= counts.sum())

    is_number = pd.to_numeric(levels, errors="coerce").notna().to_numpy()
    if is_number.all():
        if len(levels) <= _FEW_LEVELS and levels.str.isdigit().all():
            return
        raise GenbootError(
            f"Column {column.name!r} holds numbers stored as text, such as {levels[0]!r}, which "
            f"would become {len(levels):,} categories. Convert it to numbers. {as_levels}"
        )
    if not most_are(is_number) and is_number.sum() <= _FEW_LEVELS:
        dates = _DATE if len(levels) <= _FEW_LEVELS else f"{_DATE}|{_MONTH_OR_TIME}"
        if most_are(levels.str.fullmatch(dates).to_numpy(bool)):
            _refuse_column_of_dates(column)
        marked = levels.str.fullmatch(_NUMBER_WITH_MARKS).to_numpy(bool)
        if marked.sum() <= _FEW_LEVELS or not most_are(marked):
            return
    stray = np.append(~is_number, False)[codes]
    raise StrayCellError(
        f"Column {column.name!r} looks numeric, but {levels[codes[stray.argmax()]]!r} in "
        f"{_rows(column, stray)} is not a number. Correct the cell, or make it missing. {as_levels}"
    )


def _refuse_column_of_dates(column: pd.Series) -> NoReturn:
    raise GenbootError(
        f"Column {column.name!r} holds dates or times, such as {str(column.dropna().iloc[0])!r}. "
        "Convert it to a number, such as days since a start. For one level per value, write "
        f"C({_in_formula(column)})."
    )


def _rows(column: pd.Series, chosen: Array) -> str:
    others = int(chosen.sum()) - 1
    return f"row {column.index[chosen.argmax()]}" + (f" (and {others:,} more)" if others else "")


def _in_formula(column: pd.Series) -> str:
    name = str(column.name)
    return name if name.isidentifier() else f"`{name}`"
