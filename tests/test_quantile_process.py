import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app

TAUS = [0.1, 0.25, 0.5, 0.75, 0.9]


@pytest.fixture(scope="module")
def engel():
    return gb.Model("foodexp ~ income", gb.datasets.load("engel"), family="quantile")


@pytest.fixture(scope="module")
def process(engel):
    return gb.quantile_process(engel, TAUS, 500, rng=1)


def simulated(n, seed=0, widening=0.0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(size=(2, n))
    y = 1 + x + z + (1 + widening * x) * rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "y": y, "g": rng.integers(40, size=n)})


@pytest.mark.parametrize("name", ["engel_quantile50", "birthwt_quantile25"])
def test_bootstrap_matches_r(reference, name):
    case, data = reference(name)
    model = gb.Model(case["formula"], data, family=gb.Quantile(case["tau"]))
    boot, expected = gb.bootstrap(model, 10_000, 0, rng=1), case["bootstrap"]
    assert model.terms == case["terms"]
    gap = np.abs(boot.standard_error - expected["se"])
    assert (gap < 4 * np.sqrt(2) * np.array(expected["se_mc_error"])).all()
    # Limits jump between vertices, which the floor allows for.
    room = 4 * np.sqrt(2) * boot.monte_carlo_error() + 0.05 * np.array(expected["se"])[:, None]
    assert (np.abs(boot.conf_int() - np.array(expected["percentile"])) < room).all(axis=None)


def test_estimates_match_statsmodels(process):
    peer = smf.quantreg("foodexp ~ income", gb.datasets.load("engel"))
    expected = [peer.fit(tau, p_tol=1e-8, max_iter=5000).params for tau in TAUS]
    np.testing.assert_allclose(process.estimate, expected, rtol=1e-5)
    assert process.estimate.index.tolist() == TAUS


def test_levels_share_their_weights_and_keep_their_order(engel, process):
    refits = gb.solve(engel, process.weights([3, 77])[:, None], eta=TAUS)
    np.testing.assert_allclose(process.draws[[3, 77]], refits, rtol=1e-10)
    backwards = gb.quantile_process(engel, TAUS[::-1], 100, rng=1)
    np.testing.assert_allclose(backwards.draws[:, ::-1], process.draws[:100], rtol=1e-10)


@pytest.mark.parametrize("kind", ["percentile", "bca", "calibrated", "studentized"])
def test_a_level_is_its_own_bootstrap(engel, kind):
    whole = gb.quantile_process(engel, [0.3, 0.6], 100, n_inner=60, rng=2)
    alone = gb.bootstrap(engel.replace(family=gb.Quantile(0.6)), 100, n_inner=60, rng=2)
    expected = alone.conf_int(0.7, kind)
    np.testing.assert_allclose(whole.at(0.6).conf_int(0.7, kind), expected, rtol=1e-8)
    np.testing.assert_allclose(whole.conf_int(0.7, kind).loc[0.6], expected, rtol=1e-8)
    new = {"income": [500.0, 900.0]}
    for predicted in (whole.at(0.6).predict(new), whole.predict(new).at(0.6)):
        expected = alone.predict(new).conf_int(0.7, kind)
        np.testing.assert_allclose(predicted.conf_int(0.7, kind), expected, rtol=1e-8)


def test_the_band_holds_a_terms_draws_at_all_levels(process):
    band, pointwise = process.band(0.9), process.conf_int(0.9)
    assert (band.lower <= pointwise.lower).all()
    assert (band.upper >= pointwise.upper).all()
    lower, upper = band.to_numpy().T.reshape(2, len(TAUS), 2)
    inside = ((lower <= process.draws) & (process.draws <= upper)).all(axis=1).mean(axis=0)
    np.testing.assert_allclose(inside, 0.91, atol=0.02)


def test_gap_apply_and_statistic_agree(engel, process):
    def spread(theta):
        return theta[-1, 1] - theta[0, 1]

    expected = process.draws[:, -1] - process.draws[:, 0]
    np.testing.assert_allclose(process.gap(0.9, 0.1).draws, expected)
    assert process.gap(0.9, 0.1).conf_int().loc["income", "lower"] > 0
    for result in (
        process.apply(spread),
        process.apply(lambda theta: theta[:, -1, 1] - theta[:, 0, 1], vectorized=True),
        process.apply(lambda theta, w: spread(theta) * w.mean(), weighted=True),
        gb.quantile_process(engel, TAUS, 500, statistic=spread, rng=1),
    ):
        np.testing.assert_allclose(result.draws[:, 0], expected[:, 1])
    assert process.apply(spread).estimate.index.tolist() == ["spread"]


def test_constancy_finds_the_slope_that_varies():
    model = gb.Model("y ~ x + z", simulated(1500, widening=2), family="lad")
    result = gb.quantile_process(model, TAUS, 400, rng=1)
    assert result.constancy_test("x").p_value == result.constancy_test().p_value == 1 / 401
    assert result.constancy_test("z").p_value > 0.05


def test_constancy_keeps_its_level():
    models = (gb.Model("y ~ x + z", simulated(300, seed), family="lad") for seed in range(100))
    results = (gb.quantile_process(model, TAUS, 99, rng=0) for model in models)
    p_values = np.array([result.constancy_test().p_value for result in results])
    assert np.mean(p_values <= 0.05) <= 0.1
    assert 0.3 < np.mean(p_values <= 0.5) < 0.65


def test_a_slope_of_exactly_zero_has_no_sign():
    data = simulated(500).assign(y=lambda frame: (frame.y - frame.z).round(), z=lambda f: f.z + 3)
    result = gb.quantile_process(gb.Model("y ~ z", data, "lad"), [0.3, 0.7], 200, rng=1)
    assert result.estimate["z"].tolist() == [0, 0]
    slopes = result.draws[:, :, 1]
    assert ((slopes == 0) | (np.abs(slopes) > 1e-6)).all()


def test_predictions_take_the_offset():
    data = simulated(200)
    with_offset = gb.quantile_process(gb.Model("y ~ x", data, "lad", offset="z"), TAUS, 50, rng=1)
    without = gb.quantile_process(gb.Model("I(y - z) ~ x", data, "lad"), TAUS, 50, rng=1)
    predicted = with_offset.predict({"x": [0.0, 2.0], "z": [5.0, 7.0]})
    np.testing.assert_allclose(predicted.draws, without.draws @ [[1, 1], [0, 2]] + [5, 7])
    with pytest.raises(gb.GenbootError, match="coefficients"):
        with_offset.gap(0.9, 0.1).predict({"x": [0.0], "z": [5.0]})


def test_an_absent_level_is_nan_only_where_it_matters():
    data = simulated(120).round().assign(rare=np.arange(120) < 2)
    model = gb.Model("y ~ x + rare", data, "lad")
    with pytest.warns(gb.GenbootWarning, match="rare"):
        result = gb.quantile_process(model, TAUS, 200, weights="multinomial", rng=1)
    absent = result.weights(np.arange(200))[:, :2].sum(axis=1) == 0
    assert absent.any()
    assert np.isfinite(result.draws[:, :, :2]).all()
    assert (np.isnan(result.draws[:, :, 2]) == absent[:, None]).all()
    with pytest.warns(gb.GenbootWarning, match="rare"):
        assert result.gap(0.75, 0.25).n_failed.tolist() == [0, 0, absent.sum()]
    assert np.isfinite(result.at(0.5).predict({"x": [1.0], "rare": [False]}).draws).all()
    assert result.summary().table["n_failed"].max() == absent.sum()


@pytest.mark.parametrize("weights", ["multinomial", "dirichlet", "poisson", "mammen"])
@pytest.mark.parametrize("role", ["cluster", "resample_within", "case_weights", "frequencies"])
def test_every_design_and_scheme(weights, role):
    data = simulated(400).assign(g=lambda frame: frame.g + 1)
    model = gb.Model("y ~ x", data, "lad", **{role: "g"})
    result = gb.quantile_process(model, [0.3, 0.8], 20, weights=weights, rng=1)
    row_weights = result.weights([19])[0] * model.weights
    plain = gb.solve(gb.Model("y ~ x", data, "lad"), row_weights, eta=[0.3, 0.8])
    np.testing.assert_allclose(result.draws[19], plain, rtol=1e-9)
    assert np.isfinite(result.conf_int(0.5, "basic")).all(axis=None)


def test_saving_loading_and_extending(engel, process, tmp_path):
    gb.quantile_process(engel, TAUS, 200, rng=1).save(tmp_path / "short")
    longer = gb.load(tmp_path / "short", engel).extend(300)
    np.testing.assert_allclose(longer.draws, process.draws, rtol=1e-10)
    for result in (process, process.predict({"income": [400.0, 800.0, 900.0]})):
        result.save(tmp_path / "result")
        loaded = gb.load(tmp_path / "result")
        assert str(loaded.summary(kind="bca")) == str(result.summary(kind="bca"))
        assert loaded.at(0.5).conf_int().equals(result.at(0.5).conf_int())


def test_plots(process):
    figure = process.plot(terms="income")
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), process.estimate["income"])
    curves = process.predict({"income": np.linspace(400, 2000, 9)}).plot()
    assert len(curves.axes[0].lines) == len(TAUS)


@pytest.mark.parametrize(
    ("taus", "message"),
    [
        ([0.5, 1], "between 0 and 1"),
        ([np.nan], "between"),
        ([], "at least one"),
        ([0.5] * 2, "twice"),
    ],
)
def test_bad_levels_are_refused(engel, taus, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.quantile_process(engel, taus)


def test_other_refusals(engel, process):
    with pytest.raises(gb.GenbootError, match="needs a quantile model"):
        gb.quantile_process(engel.replace(family="gaussian"), TAUS)
    with pytest.raises(gb.GenbootError, match="not one of this result's levels"):
        process.at(0.3)
    with pytest.raises(gb.GenbootError, match="income"):
        process.constancy_test("incme")
    with pytest.raises(gb.GenbootError, match="two levels"):
        gb.quantile_process(engel, 0.5, 10).constancy_test()
    with pytest.raises(gb.GenbootError, match="limit"):
        gb.quantile_process(engel, TAUS, 10**9)


def command(*options):
    file = str(gb.datasets.path("engel"))
    fixed = ["quantiles", file, "foodexp ~ income", "--seed=1", "--resamples=500"]
    return CliRunner().invoke(app, [*fixed, *options])


def test_the_command_prints_the_librarys_result(process, tmp_path):
    page = tmp_path / "page.html"
    done = command("--taus=0.1,0.25,0.5,0.75,0.9", "--format=csv", f"--report={page}")
    assert done.stdout.startswith("term,estimate,std_error,lower,upper,tau,")
    table = pd.read_csv(io.StringIO(done.stdout), index_col=["tau", "term"])
    expected = process.conf_int()
    np.testing.assert_allclose(table.loc[expected.index, ["lower", "upper"]], expected)
    assert "Coefficients by quantile level" in page.read_text()

    rows = json.loads(command("--gap=0.9,0.1", "--format=json").stdout)["table"]
    np.testing.assert_allclose([r["std_error"] for r in rows], process.gap(0.9, 0.1).standard_error)


@pytest.mark.parametrize("option", ["--taus=0.5,1.5", "--taus=low", "--gap=0.5"])
def test_the_command_refuses_bad_levels(option):
    done = command(option)
    assert done.exit_code == 1
    assert done.stderr.startswith("Error: ")


@pytest.mark.parametrize("options", [{"family": "lad"}, {"penalty": "lasso", "lam": 0.1}])
def test_a_resample_with_no_rows_has_no_estimate(options):
    model = gb.Model("y ~ x", {"x": [0.0, 1, 3], "y": [1.0, 4, 2]}, **options)
    with pytest.warns(gb.GenbootWarning, match="do not identify") as caught:
        boot = gb.bootstrap(model, 200, weights="poisson", rng=1)
    assert "converge" not in str(caught[0].message)
    present = np.count_nonzero(boot.weights(range(200)), axis=1)
    assert (present == 0).any()
    assert np.isnan(boot.draws[present == 0]).all()
    assert np.isfinite(boot.draws[present > 1]).all()


def test_bca_across_levels_pools_each_level_in_turn(monkeypatch):
    model = gb.Model("y ~ x + z", simulated(300), family="lad")
    monkeypatch.setattr("genboot.procedures.bootstrap.jackknife._MOST_UNITS", 100)
    process = gb.quantile_process(model, TAUS, 200, rng=1)
    last = process.apply(lambda theta: theta[-1]).extend(50).conf_int(kind="bca")
    np.testing.assert_allclose(last, process.extend(50).at(0.9).conf_int(kind="bca"))

    monkeypatch.setattr("genboot.limits.MAX_ARRAY_BYTES", 8 * 100 * 15 - 1)
    with pytest.raises(gb.GenbootError, match="100 × 15 numbers"):
        gb.quantile_process(model, TAUS, 20, rng=1).gap(0.9, 0.1).conf_int(kind="bca")
