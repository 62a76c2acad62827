import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from simulated import quietly
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups
from test_cli import genboot

import genboot as gb

SIGNS = np.array(list(product([1, -1], repeat=6)))


@pytest.fixture(scope="module")
def data():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(6), [4, 6, 8, 10, 12, 20])
    x, z, e = rng.normal(size=(3, 60)) + rng.normal(size=(3, 6))[:, g]
    columns = {"g": g, "h": np.arange(60) % 7, "x": x, "z": z, "w": rng.uniform(1, 3, 60)}
    return pd.DataFrame(columns | {"y": 0.3 * x + z + e, "count": rng.poisson(np.exp(0.3 * x + 1))})


def refitted(data, X, variance, null=0.0, jackknife=False):
    """The t statistic of the last column, for each pattern of signs, by refitting."""
    y, others, g = data["y"].to_numpy() - null * X[:, -1], X[:, :-1], data["g"].to_numpy()
    fitted = sm.WLS(y, others, data["w"]).fit().predict()
    residuals = y - fitted
    for k in range(6 * jackknife):
        rest = sm.WLS(y[g != k], others[g != k], data["w"][g != k]).fit()
        residuals[g == k] = y[g == k] - rest.predict(others[g == k])
    responses = [y, *(fitted + residuals * signs[g] for signs in SIGNS)]
    fits = [sm.WLS(response, X, data["w"]).fit() for response in responses]
    with np.errstate(invalid="ignore"):
        t = np.array([np.asarray(fit.params)[-1] for fit in fits]) / np.sqrt(
            [variance(fit)[-1, -1] for fit in fits]
        )
    return t[0], t[1:]


def one_way(data):
    return lambda fit: fit.get_robustcov_results("cluster", groups=data["g"]).cov_params()


@pytest.mark.parametrize("jackknife", [False, True])
def test_draws_are_those_of_refits(data, jackknife):
    model = gb.Model("y ~ z + x", data, cluster="g", case_weights="w")
    wild = gb.wild_bootstrap(model, "x", weights="rademacher", jackknife=jackknife)
    X = model.design()
    t, drawn = refitted(data, X, one_way(data), 0, jackknife)
    assert_allclose(wild.statistic, t)
    assert_allclose(np.sort(wild.draws[:, 0]), np.sort(drawn), atol=1e-9)
    t, drawn = refitted(data, X, one_way(data), 0.8, jackknife)
    assert wild.p_values(0.8).item() == np.mean(np.abs(drawn) > abs(t) + 1e-9)


def test_two_sets_of_clusters(data):
    model = gb.Model("y ~ z + x", data, cluster=["h", "g"], case_weights="w")
    wild = gb.wild_bootstrap(model, "x", weights="rademacher")
    t, drawn = refitted(
        data, model.design(), lambda fit: cov_cluster_2groups(fit, data["g"], data["h"])[0]
    )
    assert_allclose(wild.statistic, t)
    assert_allclose(np.sort(wild.draws[:, 0]), np.sort(drawn), atol=1e-8)
    with pytest.raises(gb.GenbootError, match="wild_bootstrap"):
        gb.bootstrap(model)


@pytest.mark.parametrize("jackknife", [False, True])
@pytest.mark.parametrize("effects", ["h", "g", "g + h"])
def test_absorbed_effects_are_their_dummies(data, effects, jackknife):
    dummies = " + ".join(f"C({name})" for name in effects.split(" + "))
    absorbed, written = (
        gb.wild_bootstrap(
            gb.Model(formula, data, cluster="g", case_weights="w"), "x", jackknife=jackknife, rng=0
        )
        for formula in (f"y ~ z + x | {effects}", f"y ~ z + x + {dummies}")
    )
    nested = 5 * ("g" in effects)  # levels within clusters do not count in the factor
    k = 3 + 6 * ("h" in effects)
    factor = np.sqrt((60 - k) / (60 - k - nested))
    assert_allclose(absorbed.draws, factor * written.draws, atol=1e-7)
    assert_allclose(absorbed.statistic, factor * written.statistic)


def test_rows_are_the_units_without_clusters(data):
    wild = gb.wild_bootstrap(gb.Model("y ~ x", data), rng=0)
    fit = sm.OLS(data["y"], sm.add_constant(data["x"])).fit(cov_type="HC1")
    assert_allclose(wild.statistic, fit.tvalues)
    for term, limits in wild.conf_int(0.9).iterrows():
        assert_allclose([wild.p_values(end)[term] for end in limits], 0.1, atol=3e-4)


def test_the_score_bootstrap_is_the_robust_score_test(data):
    wild = gb.wild_bootstrap(gb.Model("count ~ z + x", data, "poisson", cluster="g"), "x", rng=0)
    others = sm.add_constant(data["z"])
    mean = sm.GLM(data["count"], others, sm.families.Poisson()).fit().mu
    scores = sm.WLS(data["x"], others, mean).fit().resid * (data["count"] - mean)
    sums = np.bincount(data["g"], scores)
    assert_allclose(wild.statistic, sums.sum() / np.sqrt(6 / 5 * sums @ sums), 1e-5)
    assert "webb" in wild.summary().facts["Resamples"]
    lower, upper = wild.conf_int(0.8).iloc[0]
    assert lower < wild.estimate.item() < upper
    assert_allclose(wild.p_values(upper), 0.2, atol=1e-3)


def test_few_treated_clusters(data):
    one, two = (gb.Model(f"y ~ x + I(g < {k})", data, cluster="g") for k in (1, 2))
    with pytest.warns(gb.GenbootWarning, match="One cluster alone.*permutation_test"):
        table = gb.wild_bootstrap(one).summary().table
    assert table["p_value"].isna().tolist() == [False, False, True]
    with pytest.warns(gb.GenbootWarning, match="rejects too seldom"):
        gb.wild_bootstrap(two)
    with quietly():
        assert "wild_bootstrap" in str(gb.bootstrap(two, 50))


def test_saving_plots_and_the_command(data, tmp_path):
    model = gb.Model("y ~ z + x", data, cluster=["g", "h"])
    wild = gb.wild_bootstrap(model, ["x", "z"], 999, rng=3)
    wild.save(tmp_path / "wild")
    assert_array_equal(gb.load(tmp_path / "wild").summary().table, wild.summary().table)
    assert_array_equal(gb.load(tmp_path / "wild", model).conf_int(0.5), wild.conf_int(0.5))
    assert len(wild.plot().axes) == 2
    data.to_csv(tmp_path / "data.csv", index=False)
    options = (
        "--cluster g --cluster h --term x --term z --resamples 999 --seed 3 --stepdown --format csv"
    )
    printed = genboot("test", tmp_path / "data.csv", "y ~ z + x", *options.split()).stdout
    table = pd.read_csv(io.StringIO(printed), index_col=0)
    assert_allclose(table, wild.summary(adjust="stepdown").table, 1e-6)
    assert (table["p_adjusted"] >= table["p_value"]).all()


def test_the_grunfeld_case(reference):
    case, data = reference("grunfeld_wild_cluster", "analyses")
    wild = gb.wild_bootstrap(gb.Model(case["formula"], data, cluster="firm"), case["term"])
    assert (wild.n_resamples, wild.p_values().item()) == (case["n_resamples"], case["p_value"])
    assert_allclose([wild.statistic.item(), wild.standard_error.item()], [case["t"], case["se"]])
    assert_allclose(wild.conf_int().iloc[0], case["interval"], 1e-5)
