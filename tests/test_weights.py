import hashlib
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from simulated import model_of, quietly, regression

import genboot as gb
from genboot.weights.folds import Folds
from genboot.weights.sampler import Sampler, as_scheme, as_seed, random_stream
from genboot.weights.seeds import first_bits
from genboot.weights.subgroups import make_subgroups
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
    with pytest.raises(gb.GenbootError, match="30 replicates"):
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


def test_dirichlet_weights_serve_strata_of_billions():
    counts = 10**9 * np.array([4, 6, 2, 3])
    weights = draw("dirichlet", Units.build(4, None, np.arange(4) // 2, counts), 2000)
    np.testing.assert_allclose(weights.var(axis=0) * counts, [0.6, 0.4, 0.6, 0.4], rtol=0.1)


ROW = np.arange(60)
# Between them, these reach every branch of each distribution.
SMALL, LARGE = 1 + ROW % 5, np.rint(1.15**ROW).astype(int)
DESIGNS = {
    "rows": Units.build(60),
    "clusters": Units.build(60, ROW % 23),
    "strata": Units.build(60, None, ROW % 4),
    "pairs": Units.build(60, ROW % 12, np.minimum(ROW % 12 // 2, 3)),
    "small": Units.build(60, None, None, SMALL),
    "small strata": Units.build(60, None, ROW % 4, SMALL),
    "large": Units.build(60, None, None, LARGE),
    "large strata": Units.build(60, None, ROW % 4, LARGE),
    "huge": Units.build(60, None, None, 3000 * LARGE),
}
# Recorded from genboot 0.1.0 under NumPy 2.4.6. Users' seeds and saved files depend on them.
RECORDED = {
    ("multinomial", "rows"): "52fb82f9",
    ("multinomial", "clusters"): "654d3b09",
    ("multinomial", "strata"): "46f7c7b1",
    ("multinomial", "pairs"): "5ad2c056",
    ("multinomial", "small"): "22ce1c00",
    ("multinomial", "small strata"): "14c0e034",
    ("multinomial", "large"): "a9860d9d",
    ("multinomial", "large strata"): "d94ab924",
    ("multinomial", "huge"): "c1a195a0",
    ("dirichlet", "rows"): "6d6a3641",
    ("dirichlet", "clusters"): "9d109b26",
    ("dirichlet", "strata"): "5c64d801",
    ("dirichlet", "pairs"): "af4fabd4",
    ("dirichlet", "small"): "854c9ec0",
    ("dirichlet", "small strata"): "cb651bd0",
    ("dirichlet", "large"): "912ffb07",
    ("dirichlet", "large strata"): "c439e4f7",
    ("dirichlet", "huge"): "aebf977a",
    ("poisson", "rows"): "5a53b493",
    ("poisson", "clusters"): "abf7d6bc",
    ("poisson", "strata"): "d510df23",
    ("poisson", "pairs"): "5ad2c056",
    ("poisson", "small"): "44f8392a",
    ("poisson", "small strata"): "9c329e48",
    ("poisson", "large"): "df964f09",
    ("poisson", "large strata"): "9a2ae423",
    ("poisson", "huge"): "0d18e539",
    ("mammen", "rows"): "85e1a55f",
    ("mammen", "clusters"): "a99c52c0",
    ("mammen", "strata"): "81be991d",
    ("mammen", "pairs"): "1d45f2b5",
    ("mammen", "small"): "7eaa4d6d",
    ("mammen", "small strata"): "9ca26666",
    ("mammen", "large"): "36a55ba9",
    ("mammen", "large strata"): "b55c58b6",
    ("mammen", "huge"): "a0a5c62a",
    ("moving-block", "rows"): "444aa916",
    ("moving-block", "clusters"): "00f400d3",
    ("folds", "rows"): "c8a58e21",
    ("folds", "clusters"): "1821f830",
    ("folds", "strata"): "9682256f",
    ("folds", "pairs"): "11ac2c45",
    ("folds", "small"): "0322849d",
    ("folds", "small strata"): "ac5597e6",
    ("folds", "large"): "ed2e0fa0",
    ("folds", "large strata"): "74fbec2c",
    ("folds", "huge"): "c59d58fc",
    ("subgroups", "rows"): "da4aec78",
    ("subgroups", "clusters"): "6eb37bfb",
    ("subgroups", "strata"): "d36ab8c5",
    ("subgroups", "pairs"): "728f2369",
}


def bits_only(seed, *key):
    """A generator that has none of NumPy's distributions."""
    return SimpleNamespace(bit_generator=random_stream(seed, *key).bit_generator)


def seeded(kind, units, rng):
    if kind == "folds":
        for count in (2, 7):
            folds = Folds.random(units, units.copies, count, 3, rng)
            yield from (folds.rows, folds.shares, folds.bounds, folds.shuffled(units, 5, rng))
        for counts in (True, False) if units.repeated else ():
            yield folds.resampled(1, units, ROW % 3, counts, rng).shares
    elif kind == "subgroups":
        for influence in (None, np.column_stack([np.sin(ROW), np.cos(ROW**2)])):
            yield make_subgroups(units, 8, influence, rng).labels
    else:
        sampler = Sampler(as_scheme(kind), units, 1)
        yield (outer := sampler.outer(range(3000)))
        if sampler.scheme.nests and units.sizes.min() > 2:
            yield sampler.inner(5, outer[5], range(3000), 3000)


def digest(arrays):
    values = np.concatenate([array.ravel() for array in arrays]).astype("<f4")
    return hashlib.sha256(values).hexdigest()[:8]


@pytest.mark.parametrize(("kind", "design"), RECORDED)
def test_a_seed_gives_the_released_draws_from_raw_bits_alone(kind, design, monkeypatch):
    monkeypatch.setattr("genboot.weights.sampler.random_stream", bits_only)
    assert digest(seeded(kind, DESIGNS[design], bits_only(1))) == RECORDED[kind, design]


@pytest.mark.parametrize(
    ("bits", "seed"), [(np.random.PCG64, 4610079356560476), (np.random.MT19937, 2167812512339105)]
)
def test_a_generator_gives_the_released_seed_from_raw_bits_alone(bits, seed):
    class WithoutIntegers(np.random.Generator):
        integers = None

    assert as_seed(WithoutIntegers(bits(1))) == seed


@pytest.mark.parametrize("seed", [0, 7, 2**32, 2**53 - 1, 3**99])
def test_first_bits_are_numpys(seed):
    numbers = range(505, 520)
    for after in ((), (0,)):
        streams = (np.random.SeedSequence(seed, spawn_key=(2, k, *after)) for k in numbers)
        expected = [np.random.PCG64(stream).random_raw() for stream in streams]
        assert first_bits(seed, (2,), numbers, after).tolist() == expected
