from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare
from test_cli import genboot

import genboot as gb
from genboot.weights.counts import draw_orders


def test_freedman_lane_by_refitting():
    x, z, y = np.random.default_rng(0).normal(size=(3, 5))
    test = gb.permutation_test(gb.Model("y ~ z + x", {"x": x, "y": y, "z": z}), "x")
    null, X = sm.OLS(y, sm.add_constant(z)).fit(), np.column_stack([np.ones(5), z, x])
    responses = (null.predict() + np.array(order) for order in permutations(null.resid))
    t = np.array([sm.OLS(response, X).fit(cov_type="HC3").tvalues[-1] for response in responses])
    assert_allclose(np.sort(test.draws[:, 0]), np.sort(t), atol=1e-8)
    assert test.p_values().item() == np.mean(np.abs(t) >= abs(t[0]) - 1e-9)


def test_uneven_clusters_move_whole():
    g = np.repeat(np.arange(7), [1, 2, 3, 4, 5, 6, 7])
    y = np.random.default_rng(0).normal(size=28) + (g < 3)
    test = gb.permutation_test(gb.Model("y ~ x", {"y": y, "x": 1 * (g < 3)}, cluster=g), "x")
    designs = (sm.add_constant(np.isin(g, some) * 1.0) for some in combinations(range(7), 3))
    t = [sm.OLS(y, X).fit(cov_type="cluster", cov_kwds={"groups": g}).tvalues[1] for X in designs]
    assert_allclose(np.sort(test.draws[:, 0]), np.sort(t), atol=1e-7)
    assert "assigned at random" in str(test)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("I(y > 0) ~ z + x + u", "binomial"),
        ("y ~ z + x + u", "lad"),
        ("Surv(time, event) ~ z + x + u + strata(h)", "cox"),
        ("count ~ z + x + u", "negbin"),
        ("count ~ z + x + u | h", "poisson"),
        ("level ~ z + x + u", "ordinal"),
    ],
)
def test_every_family_finds_an_effect_and_a_standard_null(formula, family):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=["x", "z", "u"])
    y = data["x"] + data["z"] + rng.normal(size=200)
    data = data.assign(y=y, time=np.exp(-y), event=rng.random(200) < 0.8, h=np.arange(200) % 4)
    data = data.assign(count=rng.poisson(np.exp(y / 2)), level=np.digitize(y, [-1, 1]))
    test = gb.permutation_test(gb.Model(formula, data, family), ["x", "u"], 499, rng=0)
    assert test.p_values(alternative="greater")["x"] == 1 / 500
    assert test.p_values(adjust="stepdown")["u"] > 0.05
    assert_allclose(test.draws.std(axis=0), 1, atol=0.2)


def test_refusals_name_the_cause():
    data = {"y": [1.0, 3, 2, 5, 4, 7, 1, 2], "x": [0, 1] * 4, "g": [0] * 4 + [1] * 4}
    with pytest.raises(gb.GenbootError, match="same for all the units of each stratum"):
        gb.permutation_test(gb.Model("y ~ g", data, resample_within="g"), "g")
    with pytest.raises(gb.GenbootError, match="apart from 'x:g'"):
        gb.permutation_test(gb.Model("y ~ x * g", data, "poisson"), "x")
    with pytest.raises(gb.GenbootError, match="penalty"):
        gb.permutation_test(gb.Model("y ~ x", data, penalty="ridge", lam=1), "x")


def test_saving_and_the_command(tmp_path):
    path, formula = gb.datasets.path("engel"), "foodexp ~ income"
    options = "--permute --term income --resamples 99 --seed 1 --format markdown --save"
    assert " 0.01000 |" in genboot("test", path, formula, *options.split(), tmp_path / "p").stdout
    test = gb.permutation_test(gb.Model(formula, gb.datasets.load("engel")), "income", 99, rng=1)
    assert_array_equal(gb.load(tmp_path / "p").summary().table, test.summary().table)


def test_the_npk_case(reference):
    case, data = reference("npk_permutation", "analyses")
    model = gb.Model(case["formula"], data, resample_within=case["within"])
    test = gb.permutation_test(model, case["term"], case["n_resamples"])
    assert_allclose([test.statistic.item(), test.p_values().item()], [case["t"], case["p_value"]])


def test_random_orders_are_uniform_within_strata():
    orders = np.empty((24_000, 1027), np.uint32)
    draw_orders(np.uint64(1), np.array([0, 1023, 1027]), orders)
    assert (np.sort(orders[:50]) == np.arange(1027)).all()
    counts = np.unique(orders[:, 1023:], axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert chisquare(counts).pvalue > 0.001
    assert chisquare(np.bincount(orders[:, 0])).pvalue > 0.001
