"""`gb.validate` and `genboot validate`, against rms, statsmodels and scikit-learn."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from simulated import model_of, regression, with_rare_level
from sklearn import metrics
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import PredefinedSplit
from statsmodels.duration.hazard_regression import PHReg
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app


def resamples(model, count):
    """The rows of each replicate that seed 1 draws."""
    counts = gb.bootstrap(model, count, n_inner=0, weights="multinomial", rng=1).weights(
        range(count)
    )
    return [np.arange(len(own)).repeat(own.astype(int)) for own in counts]


def test_matches_rms_validate(reference):
    case, data = reference("birthwt_optimism", "analyses")
    result = gb.validate(gb.Model(case["formula"], data, "binomial"), 10_000, rng=1)
    for name, error in case["corrected_mc_error"].items():
        assert result.apparent[name] == pytest.approx(case["apparent"][name], rel=1e-5)
        assert result.monte_carlo_error[name] == pytest.approx(error / np.sqrt(5), rel=0.1)
        assert result.corrected[name] == pytest.approx(case["corrected"][name], abs=3 * error)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_each_replicates_scores_match_a_loop(family):
    (X, y), model = regression(family), model_of(family)
    design, peer = sm.add_constant(X), getattr(sm.families, family.title())()
    result = gb.validate(model, 4, rng=1)
    for b, rows in enumerate(resamples(model, 4)):
        linear = design @ sm.GLM(y[rows], design[rows], peer).fit().params
        left_out = np.setdiff1d(np.arange(len(y)), rows)
        for sample, own in {"resample": rows, "original": np.s_[:], "out_of_bag": left_out}.items():
            seen, fitted = y[own], peer.link.inverse(linear[own])
            line = sm.GLM(seen, sm.add_constant(linear[own]), peer).fit()
            if family == "binomial":
                expected = {"auc": metrics.roc_auc_score(seen, fitted)}
                expected["brier"] = metrics.brier_score_loss(seen, fitted)
                r_squared = line.pseudo_rsquared("cs") / -np.expm1(2 * line.llnull / len(seen))
            else:
                expected = {"mse": metrics.mean_squared_error(seen, fitted)}
                expected["mae"] = metrics.mean_absolute_error(seen, fitted)
                r_squared = metrics.r2_score(seen, fitted)
            if family == "poisson":
                expected["deviance"] = metrics.mean_poisson_deviance(seen, fitted)
            if sample != "out_of_bag":
                expected["calibration_intercept"], expected["calibration_slope"] = line.params
                expected["r_squared"] = r_squared
            found = result.draws[sample].loc[b, list(expected)]
            np.testing.assert_allclose(found, list(expected.values()), atol=5e-4)
    gaps = result.draws["resample"] - result.draws["original"]
    np.testing.assert_allclose(result.corrected, result.apparent - gaps.mean())


def test_a_cox_model_has_a_concordance_and_a_slope():
    (X, y), model = regression("cox"), model_of("cox")
    result = gb.validate(model, 2, rng=1)
    (time, event), counts = y.T, np.bincount(resamples(model, 2)[0], minlength=len(y))
    risk = X @ gb.solve(model, counts)
    pairs = (time[:, None] < time) & (event[:, None] > 0)
    line = PHReg(time, risk[:, None], event)
    slope = line.fit().params
    fitted, null = (2 * line.loglike(at) / len(y) for at in (slope, 0 * slope))
    r_squared = np.expm1(null - fitted) / np.expm1(null)
    expected = (risk[:, None] > risk)[pairs].mean(), slope[0], r_squared
    np.testing.assert_allclose(result.draws["original"].loc[0], expected, atol=5e-4)
    with pytest.raises(gb.GenbootError, match="calibration_slope"):
        _ = result.calibration
    assert result.plot().axes


def test_632_plus_follows_efron_and_tibshirani():
    X, y = regression("binomial", 60, 3)
    result = gb.validate(model := gb.Model.from_arrays(X, y, "binomial"), 200, rng=1)
    chance = expit(model.design() @ gb.solve(model))
    apparent, left_out = result.apparent["brier"], result.out_of_bag["brier"]
    overfit = (left_out - apparent) / (((y[:, None] - chance) ** 2).mean() - apparent)
    weight = 0.632 / (1 - 0.368 * overfit)
    assert 0 < overfit < 1
    expected = (1 - weight) * apparent + weight * left_out
    assert result.estimate_632_plus["brier"] == pytest.approx(expected, rel=1e-6)


def test_the_calibration_curve_follows_lowess_and_shrinks_an_overfitted_model():
    X, y = regression("gaussian", 2000, 1)
    y = y + 0.2 * X[:, 0] ** 2
    curve = gb.validate(model := gb.Model.from_arrays(X, y), 20, rng=1).calibration
    fitted, at = model.design() @ gb.solve(model), curve.predicted.to_numpy()
    np.testing.assert_allclose(
        curve.apparent, sm.nonparametric.lowess(y, fitted, it=0, xvals=at), atol=0.02
    )
    noisy = gb.validate(model_of("gaussian", 100, 30), 200, rng=1)
    slope = np.polyfit(noisy.calibration.predicted, noisy.calibration.corrected, 1)[0]
    assert slope == pytest.approx(noisy.corrected["calibration_slope"], abs=0.12)
    assert slope < 0.8


def test_a_penalised_model_chooses_lambda_in_each_replicate():
    (X, y), labels = regression("gaussian", 120, 6), np.arange(120) % 5
    model = gb.Model.from_arrays(X, y, penalty=gb.ElasticNet(1, standardize=False))
    grid = np.geomspace(0.5, 0.005, 12)
    result = gb.validate(model, 6, lambdas=grid, folds=labels, rng=1)
    assert len(set(result.lambda_draws)) > 1
    for b, rows in enumerate(resamples(gb.Model.from_arrays(X, y), 6)):
        peer = LassoCV(alphas=grid, cv=PredefinedSplit(labels[rows]), tol=1e-10)
        errors = peer.fit(X[rows], y[rows]).mse_path_ @ np.bincount(labels[rows])
        assert result.lambda_draws[b] == grid[errors.argmin()]
        fitted = Lasso(grid[errors.argmin()], tol=1e-10).fit(X[rows], y[rows]).predict(X)
        assert result.draws["original", "mse"][b] == pytest.approx(((y - fitted) ** 2).mean())
    assert set(gb.validate(model, 6, lambdas=0.1, rng=1).lambda_draws) == {0.1}


def test_counts_are_validated_as_their_trials():
    X, y = regression("binomial", 600, 1)
    long = pd.DataFrame({"x": X[:, 0].round(), "y": y, "n": 1 - y})
    table = long.groupby("x", as_index=False).sum()
    first = gb.validate(gb.Model("y ~ x", long, "binomial"), 500, rng=1)
    second = gb.validate(gb.Model("cbind(y, n) ~ x", table, "binomial"), 500, rng=1)
    np.testing.assert_allclose(first.apparent, second.apparent, atol=1e-6)
    assert (abs(first.corrected - second.corrected) < 6 * first.monte_carlo_error).all()


def test_replicates_that_lose_a_level_are_counted():
    model = gb.Model("y ~ x + group", with_rare_level())
    with pytest.warns(gb.GenbootWarning, match="a level is absent"):
        result = gb.validate(model, 200, rng=1)
    lost = sum(rows.min() > 2 for rows in resamples(gb.Model("y ~ x", with_rare_level()), 200))
    assert (result.n_failed == lost).all()
    assert np.isfinite(result.corrected).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gb.validate(gb.Model.from_statistic("mean", np.arange(9.0))), "single prediction"),
        (lambda: gb.validate(model_of(), lambdas=[0.1]), "needs a model with a penalty"),
        (lambda: gb.validate(model_of(), 1), "at least 2"),
        (lambda: gb.validate(model_of(), rule="best"), "1se"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gb.GenbootError, match=message):
        call()


def test_the_command_prints_and_saves_the_librarys_result(tmp_path):
    formula, report, saved = "vote ~ selfLR + age", tmp_path / "r.html", tmp_path / "v.genboot"
    words = ["validate", str(gb.datasets.path("anes96")), formula, "--report", str(report)]
    words += ["--save", str(saved), *["--family", "binomial", "--resamples", "50", "--seed", "1"]]
    done = CliRunner().invoke(app, [*words, "--format", "csv"])
    result = gb.validate(gb.Model(formula, gb.datasets.load("anes96"), "binomial"), 50, rng=1)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(done.stdout)).corrected, result.corrected)
    pd.testing.assert_frame_equal(gb.load(saved).calibration, result.calibration)
    assert "Calibration" in report.read_text()


def test_single_precision_scores_of_many_rows_match_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal([0, 0, 2020], size=(3000, 3))
    y = 1.0 * (rng.logistic(size=3000) < x[:, 0] - 1)
    model, design = gb.Model.from_arrays(x, y, "binomial"), sm.add_constant(x)
    gaps = []
    for rows in resamples(model, 4):
        linear = design @ sm.Logit(y[rows], design[rows]).fit(disp=0).params
        slope = sm.Logit(y, sm.add_constant(linear)).fit(disp=0).params[1]
        own, original = (
            np.array([metrics.roc_auc_score(y[r], linear[r]), np.mean((y - expit(linear))[r] ** 2)])
            for r in (rows, np.s_[:])
        )
        gaps.append([*(own - original), 1 - slope])
    optimism = gb.validate(model, 4, rng=1).optimism[["auc", "brier", "calibration_slope"]]
    np.testing.assert_allclose(optimism, np.mean(gaps, axis=0), 2e-3, 2e-6)


def test_the_command_prints_held_out_chances_for_each_level(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 90))
    pd.DataFrame({"x": x[0], "y": np.digitize(x.sum(0), [-1, 1])}).to_csv(tmp_path / "a.csv")
    words = ["cv", str(tmp_path / "a.csv"), "y ~ x", "--family", "ordinal", "--held-out"]
    result = CliRunner().invoke(app, [*words, "--format", "csv"])
    table = pd.read_csv(io.StringIO(result.stdout), index_col=0)
    assert table.shape == (90, 3)
    np.testing.assert_allclose(table.sum(axis=1), 1)
