from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from simulated import model_of, quietly, regression, with_rare_level

import genboot as gb
from genboot.inference import intervals
from genboot.inference.tests import joint_test

SIDES = ["two-sided", "less", "greater"]

KINDS = [name for name, kind in intervals.KINDS.items() if not kind.needs_widening]


def mean_of(values, **options):
    return gb.Model.from_arrays(np.empty((len(values), 0)), values, **options)


@pytest.fixture(scope="module")
def double():
    return gb.bootstrap(model_of("poisson", n=60), 300, n_inner=200, rng=0)


@pytest.mark.parametrize("kind", ["percentile", "basic", "bca"])
@pytest.mark.parametrize("alternative", SIDES)
@pytest.mark.parametrize("n", [25, 1500])
def test_limits_of_a_mean_equal_scipys(kind, alternative, n):
    values = np.random.default_rng(0).exponential(size=n)
    result = gb.bootstrap(mean_of(values), 999, rng=0)
    peer = stats.bootstrap(
        (values,),
        np.mean,
        n_resamples=0,
        confidence_level=0.9,
        alternative=alternative,
        method=kind,
        bootstrap_result=SimpleNamespace(bootstrap_distribution=result.draws[:, 0]),
    )
    limits = result.conf_int(0.9, kind, alternative).iloc[0]
    np.testing.assert_allclose(limits, peer.confidence_interval, rtol=1e-10)


def test_bca_is_corrected_for_the_skewness_of_dirichlet_weights():
    model = mean_of(np.random.default_rng(0).exponential(size=300) ** 1.5)
    classical, bayesian = (
        gb.bootstrap(model, 300_000, 0, weights=weights, rng=0)
        for weights in ("multinomial", "dirichlet")
    )
    allowance = 0.03 * classical.standard_error.item()
    np.testing.assert_allclose(bayesian.conf_int(kind="bca"), classical.conf_int(), atol=allowance)
    assert np.abs(bayesian.conf_int() - classical.conf_int()).max(axis=None) > allowance


def test_weighted_statistics_get_the_acceleration_of_their_own_influence():
    values = np.random.default_rng(0).exponential(size=3000) ** 2
    result = gb.bootstrap(model_of(n=3000), 20, rng=0)
    mean = result.apply(lambda _, w: np.average(values, weights=w), weighted=True)
    expected = stats.skew(values) / 6 / np.sqrt(3000)
    assert mean._accelerated.acceleration.item() == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("weights", ["multinomial", "dirichlet"])
def test_double_bootstrap_follows_its_definitions(weights):
    values = np.random.default_rng(0).exponential(size=30)
    result = gb.bootstrap(mean_of(values), 150, n_inner=2100, weights=weights, rng=0)
    sampler, estimate, outer = result._replicates.sampler, values.mean(), result.draws[:, 0]
    inner = np.array(
        [sampler.inner(b, w, range(2100), 2100) for b, w in enumerate(sampler.outer(range(150)))]
    )
    inner = inner @ values / inner.sum(axis=2)

    below = (inner < estimate).mean(axis=1)
    tail = np.quantile(np.minimum(below, 1 - below), 0.1)
    beyond = (np.abs(inner - outer[:, None]) > np.abs(outer - estimate)[:, None]).mean(axis=1)
    reach = np.quantile(np.abs(outer - estimate), 1 - np.quantile(beyond, 0.1))
    pivots = np.quantile((outer - estimate) / inner.std(axis=1, ddof=1), [0.95, 0.05])
    expected = {
        "calibrated": np.quantile(outer, [tail, 1 - tail]),
        "symmetric": [estimate - reach, estimate + reach],
        "studentized": estimate - pivots * outer.std(ddof=1),
    }
    for kind, limits in expected.items():
        np.testing.assert_allclose(result.conf_int(0.9, kind).iloc[0], limits, atol=1e-4)
    assert result.calibrated_level(0.9).item() == pytest.approx(1 - 2 * tail, abs=1e-3)
    upper = result.conf_int(0.9, alternative="less").upper.item()
    assert upper == pytest.approx(np.quantile(outer, np.quantile(below, 0.9)), abs=1e-4)


def test_double_bias_correction_of_a_variance_has_its_closed_form():
    values = np.random.default_rng(0).normal(size=6)

    def variance(theta, w):
        return (w * (values - theta) ** 2).sum(axis=1) / w.sum(axis=1)

    statistic = gb.Statistic(variance, weighted=True, vectorized=True)
    result = gb.bootstrap(mean_of(values), 30_000, 4, statistic=statistic, rng=0)
    assert result.bias_corrected.item() == pytest.approx(values.var() * (1 + 1 / 6), rel=0.01)
    twice = values.var() * (1 + 1 / 6 + 1 / 36)
    assert result.double_bias_corrected.item() == pytest.approx(twice, rel=0.012)


def test_replaying_the_inner_draws_equals_asking_for_the_statistic(double):
    def rate(theta):
        return np.exp(theta[1])

    direct = gb.bootstrap(model_of("poisson", n=60), 300, n_inner=200, statistic=rate, rng=0)
    for kind in KINDS:
        np.testing.assert_allclose(
            double.apply(rate).conf_int(0.8, kind), direct.conf_int(0.8, kind)
        )


def test_inner_draws_are_accurate():
    model = model_of("binomial", n=300, p=12)
    seen = []

    def record(theta, w):
        seen.append((theta, w))
        return theta

    statistic = gb.Statistic(record, weighted=True, vectorized=True)
    result = gb.bootstrap(model, 30, 512, statistic=statistic, rng=0, n_jobs=1)
    for theta, w in seen[-3:]:
        assert np.abs((theta - gb.solve(model, w)) / result.standard_error.values).max() < 0.01


def test_failed_inner_replicates_are_counted():
    with pytest.warns(gb.GenbootWarning, match="inner replicates have no estimate"):
        result = gb.bootstrap(gb.Model("y ~ x + group", with_rare_level()), 200, 100, rng=0)
    copies = result.weights(range(200))[:, :3].sum(axis=1)
    expected = 100 * np.sum((1 - copies / 200) ** 200)
    assert result.n_inner_failed.tolist() == pytest.approx([0, 0, 0, expected], rel=0.04)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("alternative", SIDES)
def test_intervals_nest_and_agree_with_p_values(double, kind, alternative):
    levels = [0.3, 0.5, 0.8, 0.9, 0.95, 0.99]
    null = double.estimate + double.standard_error * [-9, -1.7, 0.4, 1.9]
    with quietly():
        limits = np.array([double.conf_int(level, kind, alternative) for level in levels])
    assert (limits[1:, :, 0] <= limits[:-1, :, 0]).all()
    assert (limits[1:, :, 1] >= limits[:-1, :, 1]).all()
    p_values = double.p_values(null, kind, alternative).to_numpy()
    assert ((p_values > 0) & (p_values <= 1)).all()
    outside = (null.values < limits[..., 0]) | (null.values > limits[..., 1])
    np.testing.assert_array_equal(outside, p_values < 1 - np.array(levels)[:, None])


def test_too_few_inner_resamples_are_reported():
    result = gb.bootstrap(model_of(), 200, n_inner=10, rng=0)
    with pytest.warns(gb.GenbootWarning, match="n_inner=10 is too small"):
        result.conf_int()
    with pytest.raises(gb.GenbootError, match="n_inner"):
        gb.bootstrap(model_of(), 20).conf_int(kind="calibrated")


def test_joint_test_matches_the_robust_wald_test():
    X, y = regression(n=2000)
    result = gb.bootstrap(gb.Model.from_arrays(X, y), rng=0)
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC0")
    null = peer.params[1:3] + [1.5, -1] * peer.bse[1:3]
    expected = peer.wald_test((np.eye(4)[1:3], null), use_f=False, scalar=True)
    found = result.joint_test(["x1", "x2"], null)
    assert (found.df, found.p_value) == (2, pytest.approx(expected.pvalue, abs=0.02))
    assert result.joint_test(["x1", "x3"]).p_value == 1 / 10_000


def test_monte_carlo_error_is_the_spread_between_seeds():
    results = [gb.bootstrap(model_of(), 250, rng=seed) for seed in range(40)]
    spread = np.std([result.conf_int() for result in results], axis=0, ddof=1)
    reported = np.mean([result.monte_carlo_error() for result in results[:8]], axis=0)
    assert np.mean(reported / spread) == pytest.approx(1, abs=0.2)


def test_joint_test_keeps_its_level_with_many_terms_and_few_draws():
    rng = np.random.default_rng(0)
    found = [
        joint_test(rng.normal(size=20), rng.normal(size=(99, 20))).p_value for _ in range(2000)
    ]
    assert np.mean(np.array(found) <= 0.05) == pytest.approx(0.05, abs=0.015)
