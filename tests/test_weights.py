import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from simulated import model_of, quietly, regression

import genboot as gb
from genboot.weights.sampler import Sampler, as_scheme
from genboot.weights.units import Units

SCHEMES = ["multinomial", "dirichlet", "poisson", "mammen"]


def draw(scheme, units, count=20_000):
    return units.expand(Sampler(as_scheme(scheme), units, 0).outer(range(count))).astype(float)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_mean_variance_and_skewness(scheme):
    weights = draw(scheme, Units.build(500), 2000).ravel()
    moments = weights.mean(), weights.var(), stats.skew(weights)
    np.testing.assert_allclose(moments, [1, 1, as_scheme(scheme).skewness], rtol=0.02)
    assert (weights.min() > 0) == (scheme in ("dirichlet", "mammen"))


def test_counts_are_binomial_and_independent_between_replicates():
    weights = draw("multinomial", Units.build(50))
    assert (weights.sum(axis=1) == 50).all()
    observed = np.bincount(np.minimum(weights[:, 7], 5).astype(int))
    chances = [*stats.binom.pmf(range(5), 50, 1 / 50), stats.binom.sf(4, 50, 1 / 50)]
    assert stats.chisquare(observed, len(weights) * np.array(chances)).pvalue > 0.001
    for lag in (1, 1024):
        assert abs(np.corrcoef(weights[lag:].ravel(), weights[:-lag].ravel())[0, 1]) < 0.004


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("size", [2, 3, 7])
def test_strata_give_the_survey_variance_of_a_total(scheme, size):
    cluster = np.random.default_rng(0).permutation(np.repeat(np.arange(6 * size), 2))
    strata = cluster % 6
    values = np.random.default_rng(1).normal(10 * strata)
    weights = draw(scheme, Units.build(len(values), cluster, strata))
    order = np.argsort(cluster, kind="stable")
    np.testing.assert_array_equal(weights[:, order[::2]], weights[:, order[1::2]])
    totals = np.bincount(cluster, values).reshape(size, 6)
    expected = size * totals.var(axis=0, ddof=1).sum()
    assert np.var(weights @ values) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("most", [4, 60])
def test_frequencies_vary_as_the_long_data_does(scheme, stratified, most):
    rng = np.random.default_rng(0)
    counts, values = rng.integers(1, most, 12), rng.normal(size=12)
    strata, rows = np.arange(12) % 3, np.repeat(np.arange(12), counts)
    table = Units.build(12, None, strata if stratified else None, counts)
    long = Units.build(len(rows), None, strata[rows] if stratified else None)
    ours, theirs = draw(scheme, table) @ (counts * values), draw(scheme, long) @ values[rows]
    assert ours.std() == pytest.approx(theirs.std(), rel=0.025)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.04 * theirs.std())


@pytest.mark.parametrize("scheme", ["multinomial", "dirichlet"])
@pytest.mark.parametrize("strata", [None, np.arange(60) % 2])
def test_inner_weights_resample_the_outer_ones(scheme, strata):
    sampler = Sampler(as_scheme(scheme), Units.build(60, strata=strata), 0)
    outer = sampler.outer(range(1))[0]
    inner = sampler.inner(0, outer, range(20_000), 20_000)
    np.testing.assert_allclose(inner.mean(axis=0), outer, atol=0.06)
    np.testing.assert_allclose(inner.var(axis=0), outer, rtol=0.25, atol=0.03)
    assert not inner[:, outer == 0].any()
    np.testing.assert_array_equal(
        sampler.inner(0, outer, range(999, 1100), 20_000), inner[999:1100]
    )


def test_clustered_errors_match_the_sandwich():
    X, y = regression(n=1200)
    cluster = np.arange(1200) // 4
    y += np.random.default_rng(0).normal(size=300)[cluster] * 2
    result = gb.bootstrap(gb.Model.from_arrays(X, y, cluster=cluster), rng=0)
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": cluster})
    np.testing.assert_allclose(result.standard_error, peer.bse, rtol=0.03)


def test_a_table_of_counts_gives_the_long_data_intervals():
    table = {"y": [0, 1] * 3, "x": [0, 0, 1, 1, 2, 2], "n": [40, 15, 30, 25, 12, 33]}
    long = {name: np.repeat(values, table["n"]) for name, values in table.items()}
    ours = gb.bootstrap(gb.Model("y ~ x", table, "binomial", frequencies="n"), 40_000, rng=0)
    theirs = gb.bootstrap(gb.Model("y ~ x", long, "binomial"), 40_000, rng=1)
    np.testing.assert_allclose(ours.estimate, theirs.estimate)
    np.testing.assert_allclose(ours.conf_int(), theirs.conf_int(), atol=0.02)
    np.testing.assert_allclose(ours._accelerated.acceleration, theirs._accelerated.acceleration)


def test_moving_blocks_see_autocorrelation():
    noise = np.random.default_rng(0).normal(size=5001)
    model = gb.Model.from_arrays(np.empty((5000, 0)), noise[1:] + noise[:-1])
    result = gb.bootstrap(model, 2000, weights=gb.MovingBlock(25), rng=0)
    assert result.standard_error.item() == pytest.approx(2 / np.sqrt(5000), rel=0.1)
    with pytest.raises(gb.GenbootError, match="BCa"):
        result.conf_int(kind="bca")
    with pytest.raises(gb.GenbootError, match="nested"):
        gb.bootstrap(model, 10, n_inner=10, weights="moving-block")


def test_own_weights_are_used_as_given():
    model = model_of("poisson")
    weights = 1e3 * np.random.default_rng(0).exponential(size=(30, 200))
    result = gb.bootstrap(model, weights=weights)
    np.testing.assert_array_equal(result.weights(range(30)), weights)
    np.testing.assert_allclose(result.draws, gb.solve(model, weights), atol=5e-5)
    with pytest.raises(gb.GenbootError, match="30 rows"):
        gb.bootstrap(model, 31, weights=weights)


def test_an_empty_poisson_resample_has_no_estimate():
    model = gb.Model.from_arrays(np.empty((3, 0)), [1.0, 2.0, 4.0])
    with quietly():
        result = gb.bootstrap(model, 400, weights="poisson", rng=0)
    empty = ~result.weights(range(400)).any(axis=1)
    assert empty.any()
    np.testing.assert_array_equal(np.isnan(result.draws[:, 0]), empty)


def test_huge_frequencies_nest():
    counts = 10**7 * np.array([3, 2, 1, 4, 0]) + [7, 1, 3, 11, 1]
    model = gb.Model.from_arrays(np.empty((5, 0)), [0, 1, 0, 1, 2], frequencies=counts)
    result = gb.bootstrap(model, 1000, 50, rng=1)
    assert result.standard_error.item() == pytest.approx(np.sqrt(0.24 / 1e8), rel=0.07)
