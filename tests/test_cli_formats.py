"""Labels, codes and other programs' files, from the command's options to its model."""

import json
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app
from genboot.cli.options import DataOptions
from genboot.cli.reading.files import read_table
from genboot.cli.reading.layout import Dialect
from genboot.cli.reading.uses import Uses
from genboot.errors import GenbootError, GenbootWarning

N = 24
BASE = pd.DataFrame(np.random.default_rng(3).normal(size=(N, 2)).round(4), columns=["y", "x"])
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "dta": lambda frame, path, **labels: (
        pyreadstat.write_dta(frame, path, **labels) if labels else frame.to_stata(path)
    ),
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "por": pyreadstat.write_por,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "xpt": pyreadstat.write_xport,
}


@pytest.fixture
def saved(tmp_path):
    """Write y, x and further columns, whose values repeat down the rows. Give the path."""

    def saved(extension, options=None, **columns):
        path = str(tmp_path / f"data.{extension}")
        tiled = {
            name: values.take(np.arange(N) % len(values))
            if isinstance(values, pa.Array)
            else list(values) * (N // len(values))
            for name, values in columns.items()
        }
        if any(isinstance(values, pa.Array) for values in columns.values()):
            pq.write_table(pa.table({**BASE.to_dict("list"), **tiled}), path, row_group_size=5)
        else:
            WRITERS[extension](BASE.assign(**tiled), path, **(options or {}))
        return path

    return saved


def model(path, formula, family="gaussian", cluster=None, **options):
    return DataOptions(str(path), formula, cluster=cluster and [cluster], **options).model(family)


@pytest.mark.parametrize("extension", WRITERS)
def test_every_format_gives_the_same_model(saved, extension):
    columns = {"k": [10, 2, 1], "arm": ["b", "a"], "w": [1.5, -99.9, 2.5, np.nan, 3.5, 7.25, 1, 2]}
    found = model(saved(extension, **columns), "y ~ x + C(k) + arm + w", missing=["-99.9"])
    frame = pd.read_csv(saved("csv", **columns), na_values=[-99.9])
    right = gb.Model("y ~ x + C(k) + arm + w", frame)
    assert found.terms == right.terms
    assert "C(k)[T.10]" in found.terms
    assert_allclose(found.design(), right.design(), rtol=1e-12)


@pytest.mark.parametrize("extension", WRITERS)
def test_spellings_of_one_number_are_different_labels(saved, extension):
    path = saved(extension, plot=["10", "2.1", "2.10", "07", "7", ""])
    with pytest.warns(GenbootWarning, match=r"'2\.1' in row .* '2\.10' in row"):
        found = model(path, "y ~ C(plot)")
    assert found.terms[1:] == [f"C(plot)[T.{level}]" for level in ["2.10", "07", "7", "10"]]
    assert found.n_missing == 4


@pytest.mark.parametrize(
    "formula", ["y ~ C(`a b`, Sum)", "y ~ . - `a b` + x:C( `a b` )", "y ~ C(Q('a b'))"]
)
def test_a_column_used_only_in_a_factor_is_a_label(formula):
    assert "a b" not in Uses(formula).values(["y", "x", "a b"])


@pytest.mark.parametrize("formula", ["y ~ g + C(g):x", "y ~ C(g > 2)", "y ~ . + C(g):x"])
def test_a_column_used_in_any_other_way_is_a_value(formula):
    assert "g" in Uses(formula).values(["y", "x", "g"])


@pytest.mark.filterwarnings("ignore:.*equal as numbers")
def test_each_option_that_names_groups_compares_labels_as_written(saved):
    path = saved("csv", g=["3.1", "3.10", "03.1", "3.100"], t=range(1, N + 1), dead=[1, 1, 0])
    assert model(path, "y ~ x", resample_within="g").facts()["Strata"] == "4"
    assert len(set(model(path, "t + dead ~ x", gb.Cox(strata="g")).baselines)) == 4
    assert len(model(path, "y ~ g", categorical=["g"]).terms) == 4
    assert read_table(path, Uses("y ~ .", ["g"]), Dialect())["g"].nunique() == 4
    assert DataOptions(path, "y ~ x").model(folds="g").source.column("g", True).nunique() == 4
    line = ["bootstrap", path, "y ~ x", "--cluster", "g", "--resamples", "50", "--format", "json"]
    assert json.loads(CliRunner().invoke(app, line).stdout)["facts"]["Clusters"] == "4"
    with pytest.raises(GenbootError, match=r"'3\.10' in row 3.*both as a number and as a label"):
        model(path, "y ~ g", cluster="g")


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        (pa.int64(), 2**60),
        (pa.uint64(), 2**63),
        (pa.decimal128(30), 10**25),
        ("csv", 2**60),
        ("csv", 10**25),
    ],
    ids=str,
)
def test_long_integers_stay_apart_beside_a_missing_one(saved, kind, start):
    ids = [start + 2, None, start, start + 1, start + 3, start + 4]
    if kind == "csv":
        path = saved("csv", id=[str(value or "NA") for value in ids])
    else:
        path = saved("parquet", id=pa.array(ids, kind))
    found = model(path, "y ~ x", cluster="id", missing=[str(start + 4)])
    assert (found.facts()["Clusters"], found.n_missing) == ("4", 8)


@pytest.mark.parametrize("start", [2**53, 2**60])
def test_labels_too_long_for_a_workbooks_numbers_must_be_text(saved, start):
    ids = range(start, start + 4)
    with pytest.raises(GenbootError, match="row 2 has lost its last digits"):
        model(saved("xlsx", id=ids), "y ~ x", cluster="id")
    assert model(saved("xlsx", id=list(map(str, ids))), "y ~ x", cluster="id").units.count == 4


def test_ordinary_numeric_labels_are_drawn_as_in_the_library(saved):
    path = saved("csv", g=[10, 9, 100, 2], dose=[0.5, 10, 2])
    found = model(path, "y ~ C(dose)", cluster="g")
    right = gb.Model("y ~ C(dose)", pd.read_csv(path), cluster="g")
    assert found.terms == right.terms
    assert_array_equal(found.units.of_row, right.units.of_row)


def test_a_doubtful_cell_among_labels_is_asked_about_but_a_decimal_mark_is_not(saved):
    with pytest.raises(GenbootError, match="--missing=n/a"):
        model(saved("csv", g=["1", "2", "3", "n/a"]), "y ~ x", cluster="g")
    assert len(model(saved("csv", g=["1,200", "1200", "7"]), "y ~ C(g)").terms) == 3


def test_the_order_of_a_dictionary_is_no_order_of_levels(saved):
    encoded = {"ill": ["Yes", "no"], "arm": ["c", "a", "b"], "k": ["10", "2", "2", "2"]}
    path = saved("parquet", **{k: pa.array(v).dictionary_encode() for k, v in encoded.items()})
    assert model(path, "ill ~ x", "binomial").event == "ill = Yes"
    assert model(path, "y ~ arm + k").terms[1:] == ["arm[T.b]", "arm[T.c]", "k[T.10]"]


@pytest.mark.parametrize("writer", ["arrow", "pandas", "polars"])
def test_a_declared_order_of_levels_holds(tmp_path, writer):
    order, path = ["low", "mid", "high"], tmp_path / "data.parquet"
    codes = np.repeat([2, 0, 1], N // 3)
    dose = pd.Categorical.from_codes(codes, order)
    if writer == "arrow":
        column = pa.DictionaryArray.from_arrays(codes, order, ordered=True)
        pq.write_table(pa.table({"y": BASE.y.tolist(), "dose": column}), path, row_group_size=5)
    elif writer == "pandas":
        BASE.assign(dose=dose).to_parquet(path, row_group_size=5)
    else:
        column = pl.Series(list(dose), dtype=pl.Enum(order))
        pl.DataFrame({"y": BASE.y.tolist(), "dose": column}).write_parquet(path, row_group_size=5)
    assert model(path, "y ~ dose").terms[1:] == ["dose[T.mid]", "dose[T.high]"]


@pytest.mark.parametrize(
    ("column", "code"),
    [
        (pa.array([1, 2, -9.9], pa.float32()), "-9.9"),
        (pa.array(np.float16([1, 2, -9.9])), "-9.9"),
        (pa.array([Decimal("1.50"), Decimal("0E-8"), Decimal("-9.90")]), "-9.9"),
        (pa.array([1, 2, 99], pa.uint8()), "99.0"),
        (pa.DictionaryArray.from_arrays([0, 1, 2], ["a", "b", "-9.0"], ordered=True), "-9"),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_a_missing_code_is_found_at_the_precision_of_its_column(saved, column, code):
    found = model(saved("parquet", v=column), "y ~ v", missing=[code, "1e99", "1.4", "?"])
    assert_array_equal(found.rows, np.flatnonzero(np.arange(N) % 3 < 2))


def test_a_missing_code_is_found_in_statas_single_precision(tmp_path):
    BASE.assign(v=np.float32([1, 2, -9.9] * 8)).to_stata(tmp_path / "data.dta")
    for options in {}, {"categorical": ["v"]}:
        assert model(tmp_path / "data.dta", "y ~ v", missing=["-9.9"], **options).n_missing == 8


@pytest.mark.parametrize("extension", ["dta", "sav"])
class TestValueLabels:
    @pytest.fixture
    def labelled(self, saved, extension):
        return lambda codes, labels: saved(
            extension, {"variable_value_labels": {"v": labels}}, v=codes, t=range(1, N + 1)
        )

    def test_full_labels_make_a_factor_in_the_order_of_the_codes(self, labelled):
        path = labelled([3, 1, 9, 2], {1: "placebo", 2: "drug", 3: "drug", 9: "unknown"})
        for missing in "9", "unknown":
            found = model(path, "y ~ v", missing=[missing])
            assert (found.terms[1:], found.n_missing) == (["v[T.drug (2)]", "v[T.drug (3)]"], 6)

    def test_a_scale_with_labelled_ends_is_a_number(self, labelled):
        found = model(labelled([1, 2, 3, 4], {1: "never", 4: "always"}), "y ~ v")
        assert_array_equal(found.design()[:, 1], [1, 2, 3, 4] * 6)

    def test_a_labelled_code_far_from_the_values_is_pointed_out(self, labelled):
        path = labelled([30, 41, 99], {99: "refused"})
        with pytest.warns(GenbootWarning, match="'refused'.*--missing=99"):
            model(path, "y ~ v")
        assert model(path, "y ~ v", missing=["refused"]).n_missing == 8

    @pytest.mark.parametrize("labels", [{0: "well"}, {1: "ill"}, {0: "yes", 1: "no"}])
    def test_the_event_of_a_response_coded_0_and_1_is_1(self, labelled, labels):
        path = labelled([1, 0, 0], labels)
        assert_array_equal(model(path, "v ~ x", "binomial").response, [1, 0, 0] * 8)
        plain = gb.Model("t + v ~ x", BASE.assign(t=range(1, N + 1), v=[1, 0, 0] * 8), "cox")
        assert_array_equal(model(path, "t + v ~ x", "cox").response, plain.response)

    def test_a_response_or_a_weight_is_its_codes_unless_compared_with_a_label(self, labelled):
        path = labelled([1, 2, 5], {1: "few", 2: "some", 5: "many"})
        assert_array_equal(model(path, "v ~ x").response, [1, 2, 5] * 8)
        assert_array_equal(model(path, "y ~ x", case_weights="v").weights, [1, 2, 5] * 8)
        assert_array_equal(model(path, "I(v == 'many') ~ x").response, [0, 0, 1] * 8)


def test_codes_that_a_file_declares_missing_are_missing(saved):
    labels = {1: "no", 2: "yes"}
    spss = {"missing_ranges": {"v": [{"lo": 8, "hi": 9}]}, "variable_value_labels": {"v": labels}}
    stata = {
        "missing_user_values": {"v": ["a"]},
        "variable_value_labels": {"v": labels | {"a": "?"}},
    }
    for path in saved("sav", spss, v=[2, 1, 8, 9]), saved("dta", stata, v=[2, 1, "a", "a"]):
        found = model(path, "y ~ v")
        assert (found.terms[1:], found.n_missing) == (["v[T.yes]"], 12)


def r_table(separator, names, quote='"', columns=("y", "x")):
    rows = [
        separator.join([f"{quote}{name}{quote}", *map(str, row)])
        for name, row in zip(names, BASE[list(columns)].to_numpy(), strict=True)
    ]
    return "\n".join([separator.join(f"{quote}{name}{quote}" for name in columns), *rows, ""])


@pytest.mark.parametrize("separator", " \t,;|")
def test_row_names_that_the_header_leaves_out(tmp_path, separator):
    def read(text):
        (tmp_path / "data.txt").write_text(text)
        return read_table(str(tmp_path / "data.txt"), Uses("y ~ ."), Dialect()).to_numpy()

    assert_array_equal(read(r_table(separator, [rf"car \"{i}\", red" for i in range(N)])), BASE)
    assert_array_equal(read(r_table(separator, range(N), columns=["y"])), BASE[["y"]])
    assert_array_equal(read(f'""{separator}' + r_table(separator, range(N))), BASE)
    with pytest.warns(GenbootWarning, match="row name"):
        assert_array_equal(read(r_table(separator, range(N), quote="")), BASE)
    for first_column in np.arange(N) / 8, np.arange(N) // 2:
        with pytest.raises(GenbootError, match="give every column a name"):
            read(r_table(separator, first_column, quote=""))


def test_merged_cells_of_an_opendocument_sheet(tmp_path):
    def cell(value, more=""):
        kind = f'"float" office:value="{value}"' if isinstance(value, int) else '"string"'
        text = f"<text:p>{value}</text:p>"
        return f"<table:table-cell {more} office:value-type={kind}>{text}</table:table-cell>"

    gap, covered = (
        '<table:table-cell table:number-columns-repeated="2"/>',
        "<table:covered-table-cell/>",
    )
    rows = [
        cell("a") + cell("b") + cell("y"),
        cell(1, 'table:number-rows-spanned="2"') + cell(2) + cell(3),
        covered + cell(4) + cell(5),
        cell(6, 'table:number-columns-spanned="2"') + covered + cell(7),
        "<table:table-cell/>" + cell(8) + cell(9),
    ]
    body = f'<table:table-row table:number-rows-repeated="3">{gap}</table:table-row>'
    body += "".join(f"<table:table-row>{gap}{row}</table:table-row>" for row in rows)
    urn = "urn:oasis:names:tc:opendocument:xmlns"
    prefixes = " ".join(f'xmlns:{name}="{urn}:{name}:1.0"' for name in ["office", "table", "text"])
    with zipfile.ZipFile(tmp_path / "data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {prefixes}><office:body><office:spreadsheet>"
            f'<table:table table:name="One">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    frame = read_table(str(tmp_path / "data.ods"), Uses("y ~ a + b"), Dialect())
    assert_array_equal(frame.astype(float), [[1, 2, 3], [1, 4, 5], [6, 6, 7], [np.nan, 8, 9]])


def test_a_merged_block_fills_its_cells_but_a_merged_note_does_not(tmp_path):
    book = openpyxl.Workbook()
    for row in ["id", "a", "b", "y"], [1, 5, None, 2], [2, None, None, 4], ["Measured in May"]:
        book.active.append(row)
    book.active.merge_cells("B2:C3")
    book.active.merge_cells("A4:D4")
    book.save(tmp_path / "data.xlsx")
    frame = read_table(str(tmp_path / "data.xlsx"), Uses("y ~ a + b"), Dialect())
    assert_array_equal(frame.astype(float), [[5, 5, 2], [5, 5, 4], [np.nan] * 3])


def test_a_dot_leaves_out_the_column_of_folds(saved):
    path = saved("csv", part=[1, 2, 3])
    assert DataOptions(path, "y ~ .").model(folds="part").terms == ["Intercept", "x"]
    assert "part" in DataOptions(path, "y ~ x + part").model(folds="part").terms
    assert CliRunner().invoke(app, ["cv", path, "y ~ .", "--folds", "part"]).exit_code == 0


@pytest.mark.parametrize(
    "formula",
    [
        "Sepal.Length ~ Petal.Width",
        "Sepal.Length ~ . - y - x",
        "log(Sepal.Length) ~ I(Petal.Width**2)",
        "log(Sepal.Length) ~ C(Petal.Width):x",
        "y ~ `Petal.Width` + log(Sepal.Length)",
    ],
)
def test_names_with_dots(saved, formula):
    path = saved("csv", **{"Sepal.Length": [5.1, 4.9, 4.7], "Petal.Width": [1, 2, 4, 7]})
    found, right = model(path, formula), gb.Model(formula, pd.read_csv(path))
    assert found.terms == right.terms
    assert_allclose(found.design(), right.design())
