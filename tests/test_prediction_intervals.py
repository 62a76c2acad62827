"""Limits for new observations, against normal theory and their true coverage."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from simulated import model_of

import genboot as gb


def limits(model, new, level=0.95):
    return gb.bootstrap(model, 199, n_inner=0, rng=1).prediction_interval(new, level)


def test_normal_errors_give_the_textbook_limits_even_far_from_the_data():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2000, 3)), np.array([[0, 0, 0], [60, -60, 0.0]])
    y = X[:, 0] + rng.normal(size=2000)
    peer = sm.OLS(y, sm.add_constant(X)).fit().get_prediction(np.c_[[1, 1], new])
    table = limits(gb.Model.from_arrays(X, y), new)
    np.testing.assert_allclose(table.prediction, peer.predicted_mean, atol=1e-8)
    np.testing.assert_allclose(table.upper - table.lower, np.ptp(peer.conf_int(True), 1), rtol=0.07)


@pytest.mark.parametrize(
    ("n", "noise", "trend"),
    [(20, stats.norm(), 0), (200, stats.expon(), 0), (200, stats.t(5), 0.3)],
)
def test_coverage(n, noise, trend):
    new, shares = np.linspace(-1.5, 1.5, 7), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, n)
        y = x + (1 + trend * x) * noise.rvs(n, random_state=rng)
        ends = limits(gb.Model.from_arrays(x[:, None], y), new[:, None], 0.9)[["lower", "upper"]]
        shares.append(np.ptp(noise.cdf((ends.T.to_numpy() - new) / (1 + trend * new)), axis=0))
    np.testing.assert_allclose(np.mean(shares, axis=0), 0.9, atol=0.04)


def test_one_far_household_does_not_hide_that_engels_errors_fan_out():
    model = gb.Model("foodexp ~ income", gb.datasets.load("engel"))
    table = limits(model, {"income": [500, 2000]})
    poor, rich = table.upper - table.lower
    assert rich > 3 * poor


def test_a_new_group_has_its_own_intercept():
    rng, group = np.random.default_rng(0), np.arange(600) // 4
    y = 2 * rng.normal(size=150)[group] + rng.normal(size=600)
    data = pd.DataFrame({"y": y, "x": rng.normal(size=600), "group": group})
    table = limits(gb.Model("y ~ x + (1 | group)", data), {"x": [0.0]}, 0.8)
    np.testing.assert_allclose(table[["lower", "upper"]], [np.quantile(y, [0.1, 0.9])], atol=0.2)


def test_positive_responses_have_positive_limits_and_counts_have_none():
    assert (limits(model_of("gamma"), np.full((1, 3), -3.0)).lower > 0).all()
    with pytest.raises(gb.GenbootError, match="continuous response"):
        limits(model_of("poisson"), np.zeros((1, 3)))
