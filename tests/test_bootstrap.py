import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from simulated import assert_draws_exact, model_of, quietly, regression, with_rare_level

import genboot as gb


@pytest.mark.parametrize(
    "weights", ["multinomial", "dirichlet", "poisson", "mammen", "moving-block"]
)
def test_a_replicate_depends_on_the_seed_and_its_number_alone(weights):
    model = model_of("binomial")
    short = gb.bootstrap(model, 100, weights=weights, method="exact", rng=5, n_jobs=1)
    long = gb.bootstrap(model, 3000, weights=weights, method="exact", rng=5, n_jobs=2)
    np.testing.assert_array_equal(long.weights([99, 3]), short.weights([99, 3]))
    np.testing.assert_allclose(long.draws[:100], short.draws, atol=1e-6)
    assert_draws_exact(long, model)
    assert not np.allclose(gb.bootstrap(model, 100, weights=weights, rng=6).draws, short.draws)


def test_an_unseeded_run_can_be_repeated_from_its_seed():
    first = gb.bootstrap(model_of(), 20)
    np.testing.assert_array_equal(gb.bootstrap(model_of(), 20, rng=first.seed).draws, first.draws)


def test_errors_and_covariance_match_the_sandwich():
    X, y = regression("poisson", n=3000)
    result = gb.bootstrap(gb.Model.from_arrays(X, y, "poisson"), rng=0)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(cov_type="HC0")
    np.testing.assert_allclose(result.standard_error, peer.bse, rtol=0.03)
    np.testing.assert_allclose(result.cov(), peer.cov_params(), atol=0.05 * peer.bse.max() ** 2)
    assert (result.method, result.audit) == ("exact", None)
    assert "<table" in result._repr_html_()


def test_failures_are_counted_for_the_terms_they_touch():
    model = gb.Model("event ~ x + group", with_rare_level(), "binomial")
    with pytest.warns(gb.GenbootWarning, match=r"group\[T.c\].*mammen") as caught:
        result = gb.bootstrap(model, 1000, 0, weights="multinomial", rng=0)
    assert [warning.filename for warning in caught] == [__file__]
    weights = result.weights(range(1000))
    event, others = weights[:, 0] > 0, weights[:, 1:3].any(axis=1)
    assert result.n_failed.tolist() == [0, 0, 0, np.count_nonzero(~(event & others))]
    np.testing.assert_array_equal(np.isnan(result.draws[:, 3]), ~event & ~others)
    assert result.conf_int(kind="percentile").iloc[3].tolist() == [-np.inf, np.inf]
    assert "68.3%" in str(result.summary())
    assert not gb.bootstrap(model, 1000, weights="dirichlet", rng=0).n_failed.any()


def test_a_prediction_survives_the_loss_of_the_reference_level():
    data = with_rare_level().replace({"group": {"c": "0"}})
    model = gb.Model("y ~ x + group", data)
    with quietly():
        result = gb.bootstrap(model, 500, rng=0)
        predictions = result.predict({"x": [1.0, 1.0], "group": ["a", "0"]})
    lost = np.flatnonzero(np.isnan(result.draws[:, 0]))
    assert predictions.n_failed.tolist() == [0, len(lost)]
    rest = gb.solve(gb.Model("y ~ x + group", data[3:]), result.weights(lost)[:, 3:])
    np.testing.assert_allclose(predictions.draws[lost, 0], rest[:, 0] + rest[:, 1], atol=1e-4)


def test_functions_of_a_diverging_term_take_their_limits():
    with quietly():
        result = gb.bootstrap(
            gb.Model("event ~ x + group", with_rare_level(), "binomial"), 300, rng=0
        )
        odds = result.apply(lambda theta: np.exp(theta[3])).draws[:, 0]
        chance = result.predict({"x": [0.0], "group": ["c"]}).draws[:, 0]
    np.testing.assert_allclose(odds, np.exp(result.draws[:, 3]), atol=1e-9)
    linear = result.draws[:, 0] + result.draws[:, 3]
    np.testing.assert_allclose(chance, 1 / (1 + np.exp(-linear)), atol=1e-9)


def test_apply_takes_plain_named_vectorized_and_weighted_functions():
    case = np.random.default_rng(0).uniform(1, 3, 200)
    model = model_of("binomial", case_weights=case, cluster=np.arange(200) // 4)
    result = gb.bootstrap(model, 300, rng=0)
    ratio = result.apply(lambda theta: {"ratio": theta[1] / theta[3], "odds": np.exp(theta[1])})
    assert ratio.estimate.index.tolist() == ["ratio", "odds"]
    np.testing.assert_allclose(ratio.draws[:, 0], result.draws[:, 1] / result.draws[:, 3])
    odds = result.apply(lambda theta: np.exp(theta[:, 1]), vectorized=True)
    np.testing.assert_allclose(odds.conf_int(), ratio.conf_int()[1:])
    np.testing.assert_allclose(odds.conf_int(), np.exp(result.conf_int()[1:2]), rtol=0.01)

    # At the fit, the weighted mean of the fitted chances is that of the outcomes.
    X, y = model.design(), model.response
    mean = result.apply(lambda t, w: np.average(1 / (1 + np.exp(-X @ t)), weights=w), weighted=True)
    weights = result.weights(range(300)) * case
    np.testing.assert_allclose(mean.draws[:, 0], weights @ y / weights.sum(axis=1), atol=1e-4)


def test_spline_predictions_have_nested_bands():
    rng = np.random.default_rng(0)
    x = rng.random(300)
    data = pd.DataFrame({"x": x, "y": rng.random(300) < 0.5 + 0.4 * np.sin(6 * x)})
    model = gb.Model("y ~ bs(x, df=6)", data, "binomial")
    grid = pd.DataFrame({"x": np.linspace(0.05, 0.95, 30)})
    curve = gb.bootstrap(model, 2000, rng=0).predict(grid)
    peer = sm.GLM(model.response, model.design(), sm.families.Binomial()).fit()
    np.testing.assert_allclose(curve.estimate, peer.predict(model.design(grid)), atol=1e-8)
    band, pointwise = curve.band(), curve.conf_int()
    assert ((band.lower > 0) & (band.lower < pointwise.lower)).all()
    assert ((pointwise.upper < band.upper) & (band.upper < 1)).all()
    inside = ((curve.draws >= band.lower.values) & (curve.draws <= band.upper.values)).all(axis=1)
    assert inside.mean() == pytest.approx(0.95, abs=0.005)
    assert curve.plot().axes[0].get_xlabel() == "x"


def test_predictions_use_the_offset():
    X, y = regression("poisson")
    data = pd.DataFrame({"x": X[:, 0], "y": y, "exposure": X[:, 1] / 3})
    result = gb.bootstrap(gb.Model("y ~ x", data, "poisson", offset="exposure"), 50, rng=0)
    expected = np.exp(result.estimate.sum() + 2)
    assert result.predict({"x": [1], "exposure": [2]}).estimate.item() == pytest.approx(expected)
    result = gb.bootstrap(gb.Model("y ~ x", data, "poisson", offset=X[:, 1] / 3), 50, rng=0)
    assert result.predict({"x": [1]}, offset=[2]).estimate.item() == pytest.approx(expected)
    with pytest.raises(gb.GenbootError, match="pass offset"):
        result.predict({"x": [1]})


def test_a_term_whose_draws_are_all_equal_is_named_and_harms_no_other():
    group = np.arange(80) % 2
    y = np.where(group, regression(n=80)[1], 3.0)
    result = gb.bootstrap(gb.Model.from_arrays(group, y), 200, n_inner=50, rng=0)
    for kind in ("percentile", "basic", "normal", "bca", "studentized", "calibrated", "symmetric"):
        with pytest.warns(gb.GenbootWarning, match="draws of 'Intercept' are all equal"):
            limits = result.conf_int(0.5, kind)
        np.testing.assert_allclose(limits.iloc[0], 3)
        assert limits.lower.iloc[1] < result.estimate.iloc[1] < limits.upper.iloc[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_resamples": 1}, "n_resamples"),
        ({"n_resamples": 10**10}, "GB.*fewer resamples"),
        ({"n_inner": -1}, "n_inner"),
        ({"weights": "wild"}, "Unknown weights"),
        ({"method": "fast"}, "method"),
        ({"rng": -1}, "rng"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_subgroups": 2}, "n_subgroups"),
        ({"statistic": lambda theta: "text"}, "must return a number"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.bootstrap(model_of(), **options)
