"""`genboot cv` and `genboot stability`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app

FILE = str(gb.datasets.path("anes96"))
FORMULA = "vote ~ selfLR + ClinLR + DoleLR + PID + age + educ + income + TVnews"


def run(command, *options):
    arguments = [command, FILE, FORMULA, "--family", "binomial", "--seed", "1", *options]
    return CliRunner().invoke(app, arguments)


@pytest.fixture(scope="module")
def model():
    return gb.Model(FORMULA, gb.datasets.load("anes96"), "binomial", penalty="lasso")


def test_cv_prints_the_librarys_coefficients_and_writes_a_report(model, tmp_path):
    report = tmp_path / "report.html"
    done = run("cv", "--penalty", "lasso", "--format", "csv", "--report", str(report))
    table, cv = pd.read_csv(io.StringIO(done.stdout)), gb.cross_validate(model, rng=1)
    np.testing.assert_allclose(table[["lambda_min", "lambda_1se"]].T, [cv.coef(), cv.coef("1se")])
    assert "Coefficient path" in report.read_text()


def test_cv_prints_the_curve_for_a_column_of_folds(tmp_path):
    frame = gb.datasets.load("anes96").assign(
        part=lambda frame: np.array([*"abc"])[frame.index % 3]
    )
    frame.to_csv(file := tmp_path / "data.csv", index=False)
    options = "--penalty ridge --lambdas 0.1,1 --folds part --resamples 20 --curve --seed 1"
    done = CliRunner().invoke(app, ["cv", str(file), FORMULA, *options.split(), "--format", "json"])
    cv = gb.cross_validate(gb.Model(FORMULA, frame, penalty="ridge"), [1, 0.1], "part", 20, rng=1)
    table = pd.DataFrame(json.loads(done.stdout)["table"]).set_index("lambda")
    pd.testing.assert_frame_equal(table, cv.table())


def test_cv_nests(model):
    done = run("cv", "--penalty", "lasso", "--folds", "3", "--inner-folds", "3", "--format", "json")
    expected = gb.nested_cross_validate(model, None, 3, 3, rng=1).mean
    assert json.loads(done.stdout)["table"][0]["error"] == pytest.approx(expected)


def test_stability_prints_the_librarys_selection(model, tmp_path):
    done = run("stability", "--format", "csv", "--plot", str(tmp_path / "paths.png"))
    table = pd.read_csv(io.StringIO(done.stdout))
    assert set(table.term[table.selected]) == set(gb.stability_selection(model, rng=1).selected)
    assert (tmp_path / "paths.png").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cv", "--folds", "prt"], "prt"),
        (["cv", "--folds", "1"], "at least 2"),
        (["cv", "--inner-folds", "3", "--resamples", "5"], "cannot be combined"),
        (["stability", "--penalty", "ridge"], "--penalty lasso"),
        (["stability", "--max-false", "0.01"], "--max-false"),
    ],
)
def test_refusals_are_one_message(arguments, message):
    done = run(*arguments)
    assert done.exit_code == 1
    assert done.stderr.startswith("Error:")
    assert message in done.stderr
