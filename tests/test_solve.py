import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from simulated import assert_draws_exact, model_of, quietly, regression, with_rare_level
from sklearn.linear_model import GammaRegressor

import genboot as gb

GLMS = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}
SMOOTH = [*GLMS, "huber", "cox"]


@pytest.mark.parametrize("family", GLMS)
def test_offsets_and_weights_match_statsmodels(family):
    X, y = regression(family)
    offset, case, resampling = np.random.default_rng(1).random((3, len(y)))
    model = gb.Model.from_arrays(X, y, family, offset=offset, case_weights=case)
    peer = sm.GLM(y, sm.add_constant(X), GLMS[family], offset, var_weights=case * resampling)
    np.testing.assert_allclose(gb.solve(model, resampling), peer.fit(tol=1e-14).params, atol=1e-7)


@pytest.mark.parametrize("family", [*GLMS, gb.Huber(1.0), gb.Cox("breslow")], ids=str)
def test_weights_act_as_repeats_at_any_scale(family):
    X, y = regression(getattr(family, "name", family))
    counts = np.random.default_rng(2).poisson(1, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    repeated = gb.solve(gb.Model.from_arrays(X[rows], y[rows], family))
    fits = gb.solve(gb.Model.from_arrays(X, y, family), [counts, 1e-9 * counts, 1e9 * counts])
    np.testing.assert_allclose(fits, [repeated] * 3, atol=1e-8)


@pytest.mark.parametrize("family", SMOOTH)
def test_draws_are_exact_whatever_the_units(family):
    X, y = regression(family)
    units = np.array([1e-9, 1, 1e9])
    plain = gb.bootstrap(gb.Model.from_arrays(X, y, family), 200, 0, rng=0)
    model = gb.Model.from_arrays((X + np.array([0, 1e5, 0])) * units, y, family)
    rescaled = gb.bootstrap(model, 200, 0, rng=0)
    assert_draws_exact(rescaled, model)
    np.testing.assert_allclose(rescaled.draws[:, -3:] * units, plain.draws[:, -3:], atol=2e-4)


@pytest.mark.parametrize(
    ("family", "respond"),
    [
        ("gaussian", lambda linear, noise: 1e9 + linear + noise),
        ("gaussian", lambda linear, noise: 1e-30 * (linear + noise)),
        ("gaussian", lambda linear, noise: linear + noise * np.where(linear > 1, 1e-3, 1)),
        ("poisson", lambda linear, noise: np.round(np.exp(20 + linear) * (1 + 1e-4 * noise))),
        ("gamma", lambda linear, noise: np.exp(linear + 1e-5 * noise)),
        ("huber", lambda linear, noise: linear + np.where(noise > 2, 1e8, noise)),
    ],
)
def test_draws_are_exact_where_float32_is_not_enough(family, respond):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=200) / 9, np.arange(200) % 2])
    model = gb.Model.from_arrays(X, respond(X @ [1, 2], rng.normal(size=200)), family)
    assert_draws_exact(gb.bootstrap(model, 200, 0, rng=0), model)


def test_large_sorted_data_is_solved_accurately():
    X, y = regression("binomial", n=40_001)
    model = gb.Model.from_arrays(X[np.argsort(y)], np.sort(y), "binomial")
    assert_draws_exact(gb.bootstrap(model, 48, method="exact", rng=0), model, count=8)


def test_arguments_broadcast():
    model = model_of("huber")
    weights = np.random.default_rng(0).exponential(size=(2, 200))
    crossed = gb.solve(model, weights[:, None], eta=[2.0, 0.5, 1.0])
    assert crossed.shape == (2, 3, 4)
    np.testing.assert_allclose(crossed[1, 1], gb.solve(model, weights[1], eta=0.5))
    np.testing.assert_allclose(gb.solve(model, weights, eta=[2.0, 0.5])[1], crossed[1, 1])
    with pytest.raises(gb.GenbootError, match="do not broadcast"):
        gb.solve(model, weights, eta=[1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    ("weights", "message"),
    [(-np.ones(200), "negative"), (np.zeros(200), "zero for every"), (np.ones(7), "200 rows")],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.solve(model_of(), weights)


def test_ridge_matches_scikit_learn_after_standardising():
    X, y = regression("gamma", n=40, p=50)
    weights = np.random.default_rng(0).exponential(size=40)
    spread = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    model = gb.Model.from_arrays(X, y, "gamma", penalty="ridge")
    for lam, fit in zip((1, 0.01), gb.solve(model, weights, lam=[1, 0.01]), strict=True):
        peer = GammaRegressor(alpha=lam, solver="newton-cholesky", tol=1e-12)
        peer.fit(X / spread, y, sample_weight=weights)
        np.testing.assert_allclose(fit, [peer.intercept_, *peer.coef_ / spread], atol=1e-7)


@pytest.mark.parametrize("family", ["gamma", "huber", "cox"])
def test_ridge_draws_are_exact(family):
    model = model_of(family, penalty="ridge", lam=0.2)
    assert_draws_exact(gb.bootstrap(model, 200, 0, rng=0), model)


def test_default_huber_threshold_matches_statsmodels_in_any_units():
    X, y = regression()
    peer = sm.RLM(y, sm.add_constant(X)).fit(tol=1e-14, maxiter=500).params
    for unit in (1e-6, 1, 1e6):
        fit = gb.solve(gb.Model.from_arrays(X, unit * y, "huber"))
        np.testing.assert_allclose(fit / unit, peer, atol=1e-7)


def test_huber_with_a_tiny_threshold_reaches_its_optimum():
    X, y = regression(n=30)
    model = gb.Model.from_arrays(X, y, gb.Huber(0.01))
    weights = np.random.default_rng(0).poisson(1, (20, 30))
    for w, fit in zip(weights, gb.solve(model, weights), strict=True):

        def objective(theta, w=w):
            return w @ model.family.loss(model.design() @ theta, y, 0.01)

        assert objective(fit) <= minimize(objective, fit, method="Nelder-Mead").fun + 1e-12


def test_a_lost_level_is_nan_and_a_separated_one_infinite():
    data = with_rare_level()
    model = gb.Model("event ~ x + group", data, "binomial")
    weights = np.ones((3, 200))
    weights[0, :3], weights[1, 0], weights[2, 1:3] = 0, 0, 0
    with pytest.warns(gb.GenbootWarning, match=r"group\[T.c\]"):
        fits = gb.solve(model, weights)
    np.testing.assert_array_equal(fits[:, 3], [np.nan, -np.inf, np.inf])
    without = gb.solve(gb.Model("event ~ x + group", data[3:], "binomial"))
    np.testing.assert_allclose(fits[:, :3], [without] * 3, atol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_separation_in_the_full_data_costs_only_its_term(family):
    data = with_rare_level().assign(time=np.arange(200.0, 0, -1) % 37)
    data.loc[0, "event"] = 0
    formula = ("time + " if family == "cox" else "") + "event ~ x + group"
    with pytest.warns(gb.GenbootWarning, match=r"no finite estimate of 'group\[T.c\]'"):
        fit = gb.solve(gb.Model(formula, data, family))
    rest = gb.solve(gb.Model(formula, data[data.group != "c"], family))
    np.testing.assert_allclose(fit, [*rest, -np.inf], atol=1e-6)


def test_complete_separation_is_refused():
    x = np.linspace(-1, 1, 40)
    with pytest.raises(gb.GenbootError, match="separation"):
        gb.bootstrap(gb.Model.from_arrays(x, x > 0.2, "binomial"))


def test_separation_is_found_just_where_the_outcomes_do_not_overlap():
    X, y = regression("binomial", n=14, p=1, seed=3)
    with quietly():
        result = gb.bootstrap(
            gb.Model.from_arrays(X, y, "binomial"), 2000, weights="multinomial", rng=0
        )
    x = np.where(result.weights(range(2000)) > 0, X[:, 0], np.nan)
    lowest, highest = (
        [bound.reduce(x[:, y == k], axis=1) for k in (0, 1)] for bound in (np.fmin, np.fmax)
    )
    overlap = (highest[0] > lowest[1]) & (highest[1] > lowest[0])
    assert 20 < np.count_nonzero(~overlap) < 1900
    np.testing.assert_array_equal(np.isfinite(result.draws[:, 1]), overlap)


def test_no_global_state_changes():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    gb.bootstrap(model_of("binomial"), 50)
    assert jax.numpy.ones(1).dtype == np.float32
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_very_large_data_takes_a_pilot_fit_and_no_second_copy():
    X, y = regression("poisson", n=420_000, p=20)
    model = gb.Model.from_arrays(X, y, "poisson")
    result = gb.bootstrap(model, 16, method="exact", rng=0)
    score = (y - np.exp(model.design() @ result.estimate)) @ model.design()
    assert np.abs(score * result.standard_error).max() < 1e-6
    assert_draws_exact(result, model, count=2)


@pytest.mark.parametrize("origin", [0, 1e5])
def test_a_wide_factor_fails_level_by_level(origin):
    rng = np.random.default_rng(0)
    level, x = np.arange(400) % 40, rng.normal(size=400)
    y = (np.arange(400) // 40 < 3).astype(float)
    model = gb.Model("y ~ x + C(level)", {"y": y, "x": x + origin, "level": level}, "binomial")
    with quietly():
        result = gb.bootstrap(model, 100, rng=0)
        linear = result.apply(lambda theta: model.design()[:40] @ theta)
    weights = result.weights(range(100)).reshape(100, 10, 40)
    events, others = weights[:, :3].any(axis=1), weights[:, 3:].any(axis=1)
    np.testing.assert_array_equal(np.isfinite(linear.draws), events & others)
    np.testing.assert_array_equal(linear.draws == -np.inf, ~events & others)
    assert not result.n_failed["x"]


@pytest.mark.parametrize("level", ["alternate rows", "all but three", "few events"])
def test_large_fits_survive_a_level_that_a_sample_would_miss(level):
    X, y = regression("poisson", n=66_000, p=1)
    rows = np.arange(len(y))
    dummy = {"alternate rows": rows % 2, "all but three": rows > 2, "few events": rows < 300}[level]
    y[:300] = rows[:300] < 2
    model = gb.Model.from_arrays(np.c_[X, dummy], y, "poisson")
    peer = sm.GLM(y, model.design(), GLMS["poisson"]).fit(tol=1e-12)
    np.testing.assert_allclose(gb.solve(model), peer.params, atol=1e-7)


@pytest.mark.parametrize("penalty", [{}, {"penalty": "ridge", "lam": 1e-6}])
def test_an_absent_row_that_would_overflow_is_as_good_as_deleted(penalty):
    rng = np.random.default_rng(0)
    x = np.append(-1e4, rng.normal(size=99))
    y = rng.gamma(3, np.exp(np.append(0, x[1:])))
    found = gb.solve(gb.Model.from_arrays(x, y, "gamma", **penalty), np.arange(100) > 0)
    expected = gb.solve(gb.Model.from_arrays(x[1:], y[1:], "gamma", **penalty))
    np.testing.assert_allclose(found, expected, rtol=1e-6)
