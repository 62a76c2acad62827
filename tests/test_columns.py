import datetime
from decimal import Decimal

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest

from genboot.errors import GenbootError, GenbootWarning
from genboot.model.columns import as_frame, checked_columns

NUMBERS = [str(value) for value in range(100, 130)]


def checked(values, label=False, **series):
    frame = pd.DataFrame({"x": pd.Series(values, **series)})
    return checked_columns(frame, ["x"], ["x"] if label else [])["x"]


def terms(formula, data, labels=()):
    frame = as_frame(data)
    return list(formulaic.model_matrix(formula, checked_columns(frame, frame, labels).dropna()))


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_every_kind_of_table_gives_the_same_columns(make):
    data = {"n": [1, None, 3], "flag": [True, None, False], "text": ["b", None, "a"]}
    frame = checked_columns(as_frame(make(data)), data)
    np.testing.assert_array_equal(
        frame[["n", "flag"]].astype(float), [[1, 1], [np.nan, np.nan], [3, 0]]
    )
    assert frame["text"].tolist() == ["b", None, "a"]


def test_an_index_with_repeats_is_kept():
    frame = pd.DataFrame({"x": [1, 2, 3], "g": list("aba")}, index=[7, 7, 2])
    result = checked_columns(as_frame(frame), ["g", "x", "g"])
    assert result.to_dict("split") == {
        "index": [7, 7, 2],
        "columns": ["g", "x"],
        "data": [["a", 1], ["b", 2], ["a", 3]],
    }


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"g": pd.Categorical(["hi", "lo"], ["unused", "lo", "hi"])}),
        pl.DataFrame({"g": pl.Series(["hi", "lo"], dtype=pl.Enum(["unused", "lo", "hi"]))}),
        {"g": pl.Series(["hi", "lo"], dtype=pl.Enum(["unused", "lo", "hi"]))},
        pl.DataFrame({"g": pl.Series(["hi", "a"], dtype=pl.Categorical)}),
    ],
)
def test_the_reference_level_is_the_first_declared_one_in_use(data):
    assert terms("g", data) == ["Intercept", "g[T.hi]"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "More than one column is named 'a'"),
        ({"a": [1, 2], "b": [1]}, "'a' has 2, 'b' has 1"),
        ({"a": np.ones((2, 2))}, r"shape \(2, 2\)"),
        ("data.csv", "not str"),
    ],
)
def test_tables_that_are_refused(data, message):
    with pytest.raises(GenbootError, match=message):
        as_frame(data)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("agee", "nearest names are 'age'"),
        ("AGE", "nearest names are 'age'"),
        ("birth", "backticks: `birth weight`"),
        ("duree", "nearest names are 'durée'"),
        ("zzz", "The columns are 'age', 'birth weight', 'durée'"),
    ],
)
def test_an_unknown_column_gets_the_nearest_names(name, message):
    with pytest.raises(GenbootError, match=message):
        checked_columns(pd.DataFrame(columns=["age", "birth weight", "durée"]), [name])


@pytest.mark.parametrize("cell", ["n/a", "1,234", "12 kg", "<5"])
@pytest.mark.parametrize("others", [NUMBERS, list(range(30)), [0, 1] * 15])
def test_a_stray_cell_is_named_with_its_column_and_row(cell, others):
    with pytest.raises(GenbootError, match=f"'x' looks numeric, but '{cell}' in row 105 is"):
        checked([*others[:5], cell, *others[5:]], index=range(100, 131))


@pytest.mark.parametrize("pattern", ["{} kg", "${}", "{},5", "1,{}.25", "{}%", "1 {}"])
def test_a_whole_column_of_marked_numbers_is_refused(pattern):
    with pytest.raises(GenbootError, match="looks numeric"):
        checked([pattern.format(number) for number in NUMBERS])


def test_numbers_outnumbered_by_a_missing_mark_are_still_numbers():
    with pytest.raises(GenbootError, match=r"'-' in row 30 \(and 99 more\)"):
        checked(NUMBERS + ["-"] * 100)


def test_numbers_stored_as_text_are_refused():
    with pytest.raises(GenbootError, match=r"30 categories.*C\(x\)"):
        checked(NUMBERS)


@pytest.mark.parametrize("levels", [["1", "2", "3"], ["5 mg", "10 mg"], ["<25", "25-29", ">35"]])
def test_a_few_codes_are_levels(levels):
    assert checked(levels * 9).tolist() == levels * 9


def test_labels_and_categoricals_may_look_like_numbers():
    values = [*NUMBERS, "12b"]
    assert checked(values, label=True).tolist() == values
    assert checked(values, dtype="category").tolist() == values


def test_integer_labels_keep_their_spelling_and_every_digit():
    assert terms("C(g)", {"g": pd.array([1, None, 2])}, ["g"]) == ["Intercept", "C(g)[T.2]"]
    assert checked([2**60, None, 2**60 + 1], label=True, dtype="Int64").nunique() == 2


@pytest.mark.parametrize("dtype", ["str", "string", object, "category"])
def test_padding_is_trimmed_and_blank_text_is_missing(dtype):
    column = checked(["é", " é", "e\u0301\xa0", "b", "", "  ", None], dtype=dtype)
    assert column.value_counts().to_dict() == {"é": 3, "b": 1}
    assert column.isna().tolist() == [False] * 4 + [True] * 3


@pytest.mark.parametrize("label", [False, True])
def test_levels_that_differ_in_case_are_refused(label):
    with pytest.raises(GenbootError, match=r"'Male' in row 0 \(and 1 more\) and 'male' in row 3"):
        checked(["Male", "Male", "Female", "male "], label)


def test_a_categorical_may_declare_levels_that_differ_in_case():
    with pytest.warns(GenbootWarning, match="differ only in case"):
        assert checked(["AA", "Aa", "aa"], dtype="category").nunique() == 3


@pytest.mark.parametrize("dtype", ["int8", "Int8", "float32", "int8[pyarrow]", object])
def test_narrow_numbers_cannot_overflow_in_a_formula(dtype):
    assert (checked([100, 120], dtype=dtype) ** 2).tolist() == [10_000, 14_400]


def test_decimals_are_numbers():
    np.testing.assert_array_equal(checked([Decimal("1.5"), None]), [1.5, np.nan])


def test_an_infinite_value_is_named():
    with pytest.raises(GenbootError, match="'x' is infinite in row b"):
        checked([1, -np.inf], index=["a", "b"])


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2024-01-01", periods=3),
        pd.to_timedelta([1, 2], unit="D"),
        [datetime.date(2024, 1, 1), None],
        ["2024-01-31", "2024-02-01 10:00"],
        [f"2024-{month:02}" for month in range(1, 13)],
        [f"{hour}:30" for hour in range(24)],
        ["31/01/2024", "1/2/24"],
        ["31.01.2024", "5 Mar 2024", "March 5, 2024"],
    ],
)
def test_dates_are_refused_unless_they_are_labels(values):
    with pytest.raises(GenbootError, match="holds dates or times"):
        checked(values)
    assert len(checked(values, label=True)) == len(values)


def test_an_empty_column_is_named():
    with pytest.raises(GenbootError, match="'x' has no values"):
        checked([None, None])


def test_nested_values_are_refused():
    with pytest.raises(GenbootError, match="lists or records"):
        checked([[1], [2, 3]])
