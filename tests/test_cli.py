import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app
from genboot.cli.command import in_command_terms

ANES = str(gb.datasets.path("anes96"))
VOTE = (ANES, "vote ~ selfLR + age", "--family", "binomial")


def genboot(*arguments, **keywords):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **keywords)


def table_of(*arguments, **keywords):
    options = ("--format", "csv", "--seed", 1, "--resamples", 200)
    result = genboot("bootstrap", *options, *arguments, **keywords)
    assert result.exit_code == 0, result.stderr
    assert result.stdout.startswith("term,estimate,std_error,lower,upper")
    return pd.read_csv(io.StringIO(result.stdout), index_col=0)


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 120
    x = rng.normal(size=n)
    columns = {
        "x": x,
        "y": x + rng.normal(size=n),
        "count": rng.poisson(3, n),
        "time": rng.integers(1, 30, n),
        "event": rng.integers(0, 2, n),
        "size": rng.integers(1, 4, n),
        "scale": rng.uniform(1, 2, n),
        "school": np.arange(n) // 4,
        "region": np.repeat(["north", "south"], n // 2),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def file(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "data.csv"
    frame.to_csv(path, index=False)
    return path


# formula, options, then the same as keywords of Model, of bootstrap and of summary
JOBS = [
    ("y ~ x + np.log(scale) + bs(time, df=4)", "", {}, {}, {}),
    ("y ~ . - school - region", "--weights dirichlet", {}, {"weights": "dirichlet"}, {}),
    (
        "count ~ x",
        "--family poisson --offset scale --frequencies size",
        {"family": "poisson", "offset": "scale", "frequencies": "size"},
        {},
        {},
    ),
    (
        "y ~ C(size)",
        "--cluster school --resample-within region --case-weights scale",
        {"cluster": "school", "resample_within": "region", "case_weights": "scale"},
        {},
        {},
    ),
    ("y ~ x", "--family huber --delta 0.7", {"family": gb.Huber(0.7)}, {}, {}),
    ("y ~ x", "--family quantile --tau 0.3", {"family": gb.Quantile(0.3)}, {}, {}),
    (
        "time + event ~ x",
        "--family cox --ties breslow --strata region",
        {"family": gb.Cox("breslow", "region")},
        {},
        {},
    ),
    (
        "y ~ x + time",
        "--l1-ratio 0.3 --no-standardize --lam 0.2",
        {"penalty": gb.ElasticNet(0.3, standardize=False), "lam": 0.2},
        {},
        {},
    ),
    ("y ~ x", "--weights moving-block --block-length 9", {}, {"weights": gb.MovingBlock(9)}, {}),
    ("y ~ x", "--subgroups 30 --jobs 1", {}, {"n_subgroups": 30}, {}),
    (
        "y ~ x",
        "--inner 50 --kind studentized --level 0.8 --alternative less",
        {},
        {"n_inner": 50},
        {"confidence_level": 0.8, "kind": "studentized", "alternative": "less"},
    ),
]


@pytest.mark.parametrize(("formula", "options", "model", "run", "summary"), JOBS)
def test_the_command_prints_what_the_library_computes(
    frame, file, formula, options, model, run, summary
):
    boot = gb.bootstrap(gb.Model(formula, frame, **model), 200, rng=1, **run)
    printed = table_of(file, formula, *options.split())
    pd.testing.assert_frame_equal(printed, boot.summary(**summary).table, rtol=1e-5)


def test_the_reported_seed_repeats_a_run():
    job = ("bootstrap", *VOTE, "--resamples", 99, "--format", "json")
    first = json.loads(genboot(*job).stdout)
    assert json.loads(genboot(*job, "--seed", first["seed"]).stdout) == first
    assert json.loads(genboot(*job).stdout)["table"] != first["table"]


def test_a_response_in_another_case_is_not_its_own_predictor(frame):
    text = frame[["y", "x"]].rename(columns=str.upper).to_csv()
    assert list(table_of("-", "y ~ .", input=text).index) == ["Intercept", "X"]


def test_a_removed_column_is_not_interpreted(frame):
    text = frame[["y", "x"]].assign(Notes="1,234").to_csv()
    assert list(table_of("-", "y ~ . - notes", input=text).index) == ["Intercept", "x"]


def test_a_name_with_unit_symbols_works_inside_a_function(frame, file):
    text = frame.rename(columns={"scale": "area (m²)"}).to_csv()
    renamed = table_of("-", "y ~ np.log(`area (m²)`)", input=text)
    np.testing.assert_array_equal(renamed, table_of(file, "y ~ np.log(scale)"))


def test_awkward_names_stay_text_everywhere(frame, tmp_path):
    names = ["<script>", "$x$", "[bold]", "=1+1", "durée de vie"]
    text = frame.iloc[:, :6].set_axis([names[0], "y", *names[1:]], axis=1).to_csv(index=False)
    report, plot = tmp_path / "report.html", tmp_path / "plot.png"
    job = ("-", "y ~ " + " + ".join(f"`{name}`" for name in names))
    printed = genboot("bootstrap", *job, "--report", report, "--plot", plot, input=text).stdout
    assert all(f"\n{name} " in printed for name in names)
    assert "<script" not in report.read_text("utf-8")
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "'=1+1" in table_of(*job, input=text).index


def test_failed_replicates_reach_standard_error_json_and_the_report(tmp_path):
    report = tmp_path / "report.html"
    options = ("--family", "binomial", "--resamples", 400, "--seed", 1, "--report", report)
    options += ("--weights", "multinomial", "--inner", 0)
    result = genboot("bootstrap", ANES, "vote ~ C(educ)", *options, "--format", "json")
    last = json.loads(result.stdout, parse_constant=pytest.fail)["table"][-1]
    assert last["upper"] == "Infinity"
    assert result.stderr.startswith("Warning:")
    assert "--weights mammen" in result.stderr
    assert report.read_text("utf-8").count(f"diverged in {last['n_failed']} of 400") == 1


def test_a_generator_is_trained_saved_used_and_trained_further(tmp_path):
    saved, report = tmp_path / "vote.genboot", tmp_path / "report.html"
    trained = json.loads(
        genboot("train", *VOTE, "--save", saved, "--seed", 2, "--format", "json").stdout
    )
    assert trained["audit"]["passed"]
    assert trained["audit"]["error"] < trained["audit"]["linear_error"]

    learned = table_of(*VOTE, "--generator", saved, "--report", report)
    exact = table_of(*VOTE, "--method", "exact")
    np.testing.assert_allclose(learned["std_error"], exact["std_error"], rtol=0.02)
    assert "<h2>Audit</h2>" in report.read_text("utf-8")

    model = gb.Model(VOTE[1], gb.datasets.load("anes96"), "binomial")
    steps = gb.load(saved, model).steps
    genboot("train", *VOTE, "--generator", saved, "--save", saved, "--max-steps", 25)
    assert gb.load(saved, model).steps > steps
    other = genboot("bootstrap", ANES, "vote ~ age", "--family", "binomial", "--generator", saved)
    assert "other data or another model" in other.stderr


def test_a_saved_result_opens_in_python(tmp_path):
    printed = table_of(*VOTE, "--save", tmp_path / "result")
    np.testing.assert_allclose(gb.load(tmp_path / "result").standard_error, printed["std_error"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ tme", "", "nearest names are 'time'"),
        ("y ~ . - skool", "", "nearest names are 'school'"),
        ("y ~ birth weight", "", "in backticks"),
        ("y ~ x", "--penalty lasso", "--penalty and --lam go together"),
        ("y ~ x", "--inner 200000", "the limit is 1,000,000,000"),
        ("y = x", "", "A formula looks like"),
        ("y ~ x +* time", "", "The formula fails"),
        ("y ~ x", "--family logit", "Unknown family"),
        ("y ~ x", "--tau 0.5", "--tau needs --family quantile"),
        ("y ~ x", "--penalty ridge --l1-ratio 0.5", "--l1-ratio needs"),
        ("y ~ x", "--level 95", "--level"),
        ("y ~ x", "--kind calibrated", "add --inner"),
        ("y ~ x", "--resamples 0", "--resamples"),
        ("y ~ x", "--subgroups many", "--subgroups"),
        ("y ~ x", "--block-length 5", "--weights moving-block"),
        ("y ~ x", "--cluster skool", "nearest names are 'school'"),
        ("y ~ x", "--encoding klingon", "not klingon text"),
        ("y ~ x", "--report nowhere/report.html", "no folder nowhere"),
        ("y ~ x", "--plot {file}", "must end in .png"),
        ("y ~ x", "--save {file}", "not a genboot file"),
        ("y ~ x", "--generator {file}", "not a genboot file"),
    ],
)
def test_a_refusal_is_one_line(file, formula, options, message):
    result = genboot("bootstrap", file, formula, *(o.format(file=file) for o in options.split()))
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_a_missing_file_and_a_stray_cell_are_named():
    assert "'absent.csv': No such file" in genboot("bootstrap", "absent.csv", "y ~ x").stderr
    stray = genboot("bootstrap", "-", "y ~ x", input="y,x\n1,2\n3,n/a\n5,7\n").stderr
    assert "Column 'x' looks numeric, but 'n/a' in row 3" in stray
    assert "--missing" in stray


def test_keywords_become_options_but_quoted_names_are_left_alone():
    message = "'n_inner' fails at n_inner=5. Use weights=\"dirichlet\" or kind='basic'."
    expected = "'n_inner' fails at --inner 5. Use --weights dirichlet or --kind basic."
    assert in_command_terms(message) == expected


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "genboot", "bootstrap", "--help"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "jax", "numba", "rich", "matplotlib"}


def test_a_redirected_run_is_silent_and_keeps_its_compiled_code(tmp_path):
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "PYTHONIOENCODING": "ascii"}
    gb.datasets.load("anes96").eval("λ = selfLR").to_parquet(file := tmp_path / "votes.parquet")
    options = "--method", "generator", "--inner", "0", "--resamples", "99"
    command = [sys.executable, "-m", "genboot", "bootstrap", file, "age ~ λ", *options]
    done = subprocess.run(command, capture_output=True, env=os.environ | settings, check=True)
    assert done.stderr == b""
    assert "λ" in done.stdout.decode()
    entries = list(tmp_path.glob("*-cache"))
    assert entries

    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:20])
    again = subprocess.run(command, capture_output=True, env=os.environ | settings, check=True)
    assert again.stderr == b""
    assert all(entry.stat().st_size > 20 for entry in entries)
