"""Penalised splines, against closed forms and SciPy's B-splines."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.linalg import block_diag
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app

INNER = [0.1, 0.15, 0.4, 0.8]
KNOTS = np.r_[[0] * 4, INNER, [1] * 4]
SPLINE = f"bs(x, knots={INNER})"


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 120
    x, z = np.r_[0, 1, rng.uniform(size=n - 2) ** 2], rng.uniform(size=n)
    curve = np.sin(6 * x)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": rng.choice(["a", "b"], n),
            "y": curve + z + rng.normal(size=n) / 3,
            "count": rng.poisson(np.exp(curve + 1)),
            "time": rng.exponential(np.exp(curve)),
            "event": rng.random(n) < 1 / (1 + np.exp(-curve)),
        }
    )


def rough(formula, data, family="gaussian", **options):
    return gb.Model(formula, data, family, penalty=gb.Roughness(), **options)


def fitted(model, **options):
    return gb.solve(model, **options) @ model.design().T


def basis(x):
    return BSpline.design_matrix(x, KNOTS, 3).toarray()


def differences():
    """Changes in the slope of the control polygon, whose corners reproduce f(x) = x."""
    x = np.linspace(0, 1, 50)
    corners = np.linalg.lstsq(basis(x), x)[0] * 7
    slopes = np.diff(np.eye(8), axis=0) / np.diff(corners)[:, None]
    return np.diff(slopes, axis=0) / np.sqrt((corners[2:] - corners[:-2]) / 2)[:, None]


def closed_form(X, D, y, lam, w=None):
    """Coefficients, from least squares on the rows and the differences together."""
    root = np.sqrt(np.full(len(y), 1 / len(y)) if w is None else w / w.sum())
    rows = np.vstack([X * root[:, None], np.sqrt(lam) * D])
    return np.linalg.lstsq(rows, np.r_[y * root, np.zeros(len(D))])[0]


def test_even_knots_give_the_plain_second_differences(data):
    model = rough("y ~ bs(x, knots=seq(0.125, 0.875, 0.125), degree=1)", data)
    X = BSpline.design_matrix(data.x, np.r_[0, np.arange(9) / 8, 1], 1).toarray()
    expected = closed_form(X, np.diff(np.eye(9), 2, axis=0), data.y, 0.01)
    assert_allclose(fitted(model, lam=0.01), X @ expected, atol=1e-8)


@pytest.mark.parametrize("start", ["", "0 + "])
def test_a_path_does_not_depend_on_which_b_spline_is_left_out(data, start):
    model = rough(f"y ~ {start}bs(x, knots={INNER}, intercept={bool(start)}) + z", data)
    X, D = np.column_stack([basis(data.x), data.z]), np.pad(differences(), [(0, 0), (0, 1)])
    lambdas = [1, 0.3, 0.1, 0.01, 1e-4, 0]
    expected = [X @ closed_form(X, D, data.y, lam) for lam in lambdas]
    assert_allclose(fitted(model, lam=lambdas), expected, atol=1e-7)


def test_a_natural_spline_is_penalised_through_its_b_splines(data):
    ends = BSpline(KNOTS, np.eye(8), 3)([0, 1], 2)
    natural = np.linalg.svd(ends)[2][2:].T
    X = basis(data.x) @ natural
    expected = X @ closed_form(X, differences() @ natural, data.y, 0.01)
    assert_allclose(fitted(rough(f"y ~ ns(x, knots={INNER})", data), lam=0.01), expected, atol=1e-8)


def test_each_spline_and_each_level_has_its_own_curve(data):
    other = f"bs(z, knots={INNER}, Boundary.knots=c(0, 1))"
    model = rough(f"y ~ g + {SPLINE}:g + {other}", data)
    by_level = [basis(data.x) * (data.g == level).to_numpy()[:, None] for level in "ab"]
    X, D = np.hstack([*by_level, basis(data.z)]), block_diag(*[differences()] * 3)
    assert_allclose(fitted(model, lam=0.01), X @ closed_form(X, D, data.y, 0.01), atol=1e-7)


@pytest.mark.parametrize(
    ("response", "family", "terms"),
    [
        ("y", "gaussian", "{} * g"),
        ("y", "gaussian", "{} * ns(z, 3)"),
        ("y", gb.Huber(0.5), "{} + z"),
        ("event", "binomial", "{} + z"),
        ("count", "poisson", "{} + z"),
        ("time", "gamma", "{} + z"),
        ("Surv(time, event)", "cox", "{} + z"),
    ],
)
def test_a_large_lambda_leaves_the_linear_model(data, response, family, terms):
    model = rough(f"{response} ~ {terms.format('bs(x, df=6)')}", data, family, lam=1e7)
    line = gb.Model(f"{response} ~ {terms.format('x').replace('ns(z, 3)', 'z')}", data, family)
    assert_allclose(fitted(model), fitted(line), atol=1e-5)


def test_cross_validation_runs_from_a_line_to_no_smoothing(data):
    folds = np.arange(len(data)) % 5
    cv = gb.cross_validate(rough(f"y ~ {SPLINE}", data), folds=folds)
    X, y = basis(data.x), data.y.to_numpy()
    line = np.polyval(np.polyfit(data.x, y, 1), data.x)
    assert_allclose(cv.predict(data, cv.lambdas[0]), line, atol=0.02)
    assert_allclose(cv.predict(data, cv.lambdas[-1]), X @ np.linalg.lstsq(X, y)[0], atol=1e-3)

    def error(lam):
        fits = np.array(
            [closed_form(X, differences(), y, lam, 1.0 * (folds != k)) for k in range(5)]
        )
        return np.mean((y - np.sum(X * fits[folds], axis=1)) ** 2)

    assert_allclose(cv.mean, [error(lam) for lam in cv.lambdas], rtol=1e-7)


def test_a_saved_bootstrap_predicts_and_says_what_its_limits_are(data, tmp_path):
    model = rough(f"y ~ {SPLINE}", data, lam=0.01)
    gb.bootstrap(model, 400, rng=0).save(tmp_path / "curve.gb")
    curve = gb.load(tmp_path / "curve.gb", model).predict({"x": [0.2, 0.5, 0.9]})
    X, new, rng = basis(data.x), basis([0.2, 0.5, 0.9]), np.random.default_rng(1)
    assert_allclose(curve.estimate, new @ closed_form(X, differences(), data.y, 0.01), atol=1e-8)
    counts = rng.multinomial(len(X), np.full(len(X), 1 / len(X)), 400)
    draws = [new @ closed_form(X, differences(), data.y, 0.01, w) for w in counts]
    assert_allclose(curve.standard_error, np.std(draws, axis=0), rtol=0.2)
    with pytest.warns(gb.GenbootWarning, match="not valid confidence"):
        curve.band()


def test_the_command(data, tmp_path):
    data.to_csv(file := tmp_path / "data.csv", index=False)
    words = ["cv", str(file), f"y ~ {SPLINE}", "--penalty", "roughness", "--lambdas", "1,0.01"]
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 0, result.stderr
    assert "roughness" in result.stdout


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + poly(z, 3)", "needs a spline"),
        ("ns(x, df=1)", "needs a spline"),
        ("bs(x, df=5) + cr(z, df=4)", r"Write bs\(\)"),
        ("cc(x, df=4)", r"Write bs\(\)"),
        ("bs(x, df=5, degree=0)", "degree=1 or more"),
        ("bs(pmax(x, 0.5), df=8)", "smaller df"),
        (f"x + {SPLINE}", "Leave one out"),
        (f"{SPLINE} + ns(x, 3)", "Leave one out"),
    ],
)
def test_refusals(data, terms, message):
    with pytest.raises(gb.GenbootError, match=message):
        rough(f"y ~ {terms}", data)


def test_arrays_have_no_splines(data):
    with pytest.raises(gb.GenbootError, match="needs a spline"):
        gb.Model.from_arrays(basis(data.x)[:, 1:], data.y, penalty=gb.Roughness())
