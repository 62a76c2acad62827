import csv
import gzip
import io
import re
import sys

import numpy as np
import pandas as pd
import pytest

from genboot.cli.reading.files import read_table
from genboot.cli.reading.layout import Dialect
from genboot.cli.reading.uses import Uses
from genboot.errors import GenbootError, GenbootWarning
from genboot.model.columns import checked_columns

CLEAN = pd.DataFrame(
    {
        "score": [1.5, 2.25, -3.0, 4.75] * 3,
        "net pay": [1234.5, np.nan, 987.0, 12500.25] * 3,
        "visits": [1234, 5, 987, 12500] * 3,
        "région": ["Île de France", "South, far", "North", None] * 3,
        "flag": [True, False, False, True] * 3,
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
SEMICOLONS = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")
HEADER, BODY = TEXT.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, file="data.csv", names=tuple(CLEAN), **dialect):
        if content is not None:
            (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        uses = Uses(f"`{names[0]}` ~ 1", amounts=names)
        return checked_columns(read_table(str(tmp_path / file), uses, Dialect(**dialect)), names)

    return read


def assert_clean(frame):
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), checked_columns(CLEAN, CLEAN))


def workbook(**sheets):
    data = io.BytesIO()
    with pd.ExcelWriter(data) as book:
        for title, frame in sheets.items():
            frame.to_excel(book, sheet_name=title, index=False, startrow=2, startcol=1)
            book.sheets[title]["A1"] = "A title"
    return data.getvalue()


SAME = {
    "plain": TEXT,
    "byte-order mark": "\ufeff" + TEXT,
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "no final line end": TEXT.rstrip(),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "bars": CLEAN.to_csv(index=False, sep="|"),
    "spaces": CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "a column of row numbers": CLEAN.to_csv(),
    "space after separators": re.sub(",(?! )", ", ", TEXT),
    "padded cells": SEMICOLONS.replace(";", " ;\xa0"),
    "empty rows": TEXT.replace("True\n", "True\n\n  \n,,,,\n,,\n"),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "Survey of score, by visits; draft\n\n" + TEXT,
    "export details": "Exported,2024-01-01\nOutcome,score\n,,,,\n" + TEXT,
    "group names": "Results,Results,Results,Place,Other\n" + TEXT,
    "title on two lines": '"Survey,\n""draft"""\n' + TEXT,
    "quoted words in a title": '"Pay" survey\n' + TEXT.replace("True\n", "True\n,,\n"),
    "end-of-file mark": TEXT + "\x1a",
    "sep line": "sep=;\n" + SEMICOLONS,
    "header in capitals": HEADER.upper() + "\n" + BODY,
    "decomposed accents": TEXT.replace("é", "e\u0301").replace("Î", "I\u0302", 1),
    "invisible characters": TEXT.replace("North", "North\u200b", 1),
    "truth values in capitals": TEXT.replace("True", "TRUE"),
    "typographic minus": TEXT.replace("-3", "−3"),
    "line break in a cell": TEXT.replace("South, far", "South,\nfar"),
    "both marks": TEXT.replace("1234.5", '"1,234.5"'),
    "both marks, European": SEMICOLONS.replace("1234,5", "1.234,5"),
    "thousands spaces": SEMICOLONS.replace("1234,5", "1\xa0234,5"),
    "junk in unused columns": CLEAN.assign(a="1,234", b="n/a").to_csv().replace(",a,b", ",a,a"),
    **{
        f"missing as {mark}": CLEAN.to_csv(index=False, na_rep=mark)
        for mark in ["NA", "N/A", "#N/A", "NaN", "NULL", "."]
    },
}


@pytest.mark.parametrize("name", SAME)
def test_a_variant_gives_the_clean_table(read, name):
    assert_clean(read(SAME[name]))


SETTLED = [
    (TEXT.encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}),
    (TEXT.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
    (
        TEXT.replace(",1234,", ',"1,234",'),
        "'visits', '1,234' in row 2.*--decimal",
        {"decimal": "."},
    ),
    (
        SEMICOLONS.replace(";1234;", ";1.234;").replace(";12500;", ";12.500;"),
        "'1.234' in row 2.*--decimal",
        {"decimal": ","},
    ),
    (TEXT.replace("2.25,,", "2.25,n/a,"), "'net pay'.* 'n/a' in row 3", {"missing": ["n/a"]}),
    (SEMICOLONS.replace("2,25;;", "2,25;?;"), r"'\?' in row 3", {"missing": ["?"]}),
    (TEXT.replace(",,True", ",-,True"), "'-' in row 5.*--missing=-", {"missing": ["-"]}),
    (TEXT + "Source: a survey\n", "Row 14 has 1 cell .*--last-row", {"last_row": 13}),
    (TEXT + "1,2,3,Total,\n", "Row 14 looks like a total", {"last_row": 13}),
    (TEXT + "16.5,44165.25,44178,,\n", "Row 14 looks like a total", {"last_row": 13}),
]


@pytest.mark.parametrize(("content", "message", "dialect"), SETTLED, ids=range(len(SETTLED)))
def test_an_ambiguity_is_named_and_an_option_settles_it(read, content, message, dialect):
    with pytest.raises(GenbootError, match=message):
        read(content)
    assert_clean(read(content, **dialect))


REFUSED = [
    ("", "is empty"),
    (HEADER, "no rows of data"),
    ("Title\n\n" + TEXT.replace("2.25", "12 kg"), "'score'.*'12 kg' in row 5"),
    (TEXT.replace("2.25", '"2,25"', 1), "'2,25' in row 3"),
    (TEXT.replace(",5,", ',"1,5",', 1), "'1,5' in row 3"),
    (TEXT.replace("2.25", "2,25", 1), "Row 3 has 6 cells"),
    (TEXT.replace("2.25,", "", 1), "Row 3 has 4 cells"),
    (HEADER + "\n" + re.sub("(?m)^(?=.)", "7,", BODY), "Row 2 has 6 cells"),
    (TEXT.replace("North,False", 'North,"False', 1), "Row 4 has a quotation mark"),
    (TEXT.replace("North", "north", 1), "'north' in row 4 and 'North' in row 8"),
    (TEXT.replace("North", "North.", 1), "'North.' in row 4 and 'North' in row 8"),
    (TEXT.replace("visits", "visit"), "no column 'visits'. The nearest names are 'visit'"),
    (CLEAN.assign(a=1).to_csv().replace(",a", ",flag"), "6 and 7 are both named 'flag'"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=range(len(REFUSED)))
def test_a_faulty_file_gets_a_message_that_names_the_place(read, content, message):
    with pytest.raises(GenbootError, match=message):
        read(content)


def test_binary_formats_and_standard_input(read, monkeypatch):
    assert_clean(read(workbook(Notes=pd.DataFrame({"a": [1]}), Data=CLEAN), "data.XLSX"))
    assert_clean(read(CLEAN.set_index("visits").to_parquet(), "data.parquet"))
    assert_clean(read(gzip.compress(TEXT.encode()), "data.csv.gz"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert_clean(checked_columns(read_table("-", Uses("score ~ ."), Dialect()), CLEAN))


def test_the_last_row_keeps_a_cell_of_two_lines_whole(read):
    frame = read('y,g\n1,a\n2,"b\nc"\nA note\n', names=["y", "g"], last_row=3)
    assert frame["g"].tolist() == ["a", "b c"]


def test_a_header_row_beyond_the_file_is_refused(read):
    for content, file in (TEXT, "data.csv"), (workbook(Data=CLEAN), "data.xlsx"):
        with pytest.raises(GenbootError, match="--header-row"):
            read(content, file, header_row=50)


def test_two_sheets_that_fit_need_a_choice(read):
    book = workbook(Old=CLEAN.head(3), New=CLEAN)
    with pytest.raises(GenbootError, match=r"'Old', 'New'.*--sheet"):
        read(book, "data.xlsx")
    assert_clean(read(book, "data.xlsx", sheet="New"))


def test_a_merged_cell_holds_for_all_its_rows(read):
    frame, book = pd.DataFrame({"arm": list("aaabb"), "id": range(5), "y": 1.5}), io.BytesIO()
    frame.set_index(["arm", "id"]).to_excel(book, merge_cells=True)
    assert read(book.getvalue(), "data.xlsx", ["arm", "y"])["arm"].tolist() == list("aaabb")


@pytest.mark.parametrize(
    "file", ["data.xlsx", "data.parquet", "data.dta", "data.gz", "data.sav", "data.xpt"]
)
def test_a_damaged_file_is_refused(read, file):
    with pytest.raises(GenbootError, match="cannot be read as"):
        read(TEXT, file)


def test_a_numeric_code_for_missing(read):
    assert_clean(read(CLEAN.fillna({"net pay": -99}).to_csv(), missing=["-99"]))


def test_real_levels_are_not_taken_for_missing_values(read):
    text = "area,drug,gene\nEU,None,AA\nNA,Aspirin,Aa\n"
    assert read(text, names=["drug"])["drug"].tolist() == ["None", "Aspirin"]
    with pytest.raises(GenbootError, match=r"'NA' in row 3.*--categorical area"):
        read(text, names=["area"])
    assert read(text, names=["area"], categorical=["area"])["area"].tolist() == ["EU", "NA"]
    with pytest.warns(GenbootWarning, match="kept apart"):
        assert read(text, names=["gene"], categorical=["gene"])["gene"].nunique() == 2


def test_long_identifiers_and_doubles_keep_every_digit(tmp_path):
    values = np.random.default_rng(0).normal(size=50)
    pd.DataFrame({"x": values, "id": [str(10**20 + i) for i in range(50)]}).to_csv(tmp_path / "a")
    frame = read_table(str(tmp_path / "a"), Uses("x ~ C(id)"), Dialect())
    np.testing.assert_array_equal(frame["x"], values)
    assert frame["id"].nunique() == 50


def test_lines_that_start_with_a_space_keep_their_quoted_cells(read):
    assert read(' g,y\n "a, b",1\n "c",2\n', names=["y", "g"])["g"].tolist() == ["a, b", "c"]
