"""Several models on the same resamples, and estimated weights and offsets."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from simulated import assert_draws_exact, quietly
from statsmodels.api import families

import genboot as gb
from genboot.solvers import exact_solver
from genboot.weights import Point


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    treated = 1 * (rng.random(120) < expit(0.7 * x))
    frame = pd.DataFrame({"x": x, "treated": treated, "y": x + treated + rng.normal(size=120)})
    frame = frame.assign(count=rng.poisson(np.exp(0.3 * x)), g=np.arange(120) // 3)
    frame.loc[:9, "y"], frame["w"] = np.nan, rng.uniform(1, 2, 120)
    return frame.set_axis([f"id{k}" for k in range(120)])


def test_models_share_their_resamples_over_the_union_of_their_rows(data, tmp_path):
    counts = data.iloc[:100].sort_values("x")
    models = {
        "a": gb.Model("y ~ x", data),
        "b": gb.Model("count ~ x", counts, "poisson", cluster="g"),
    }
    with pytest.raises(gb.GenbootError, match="have no cluster"):
        gb.bootstrap(models)
    models["a"] = models["a"].replace(cluster="g")
    boot = gb.bootstrap(models, 300, 0, rng=0)
    assert list(boot.estimate.index) == ["a: Intercept", "a: x", "b: Intercept", "b: x"]
    weights = pd.Series(boot.weights([7])[0], data.index)
    assert (weights.groupby(data["g"]).nunique() == 1).all()
    first = smf.wls("y ~ x", data, weights=weights).fit()
    second = smf.glm(
        "count ~ x", counts, family=families.Poisson(), freq_weights=weights[counts.index]
    ).fit()
    assert_allclose(boot.draws[7], [*first.params, *second.params], atol=1e-4)
    boot.save(tmp_path / "boot")
    assert_allclose(gb.load(tmp_path / "boot", models).extend(1).draws[:300], boot.draws)


def test_a_model_gets_the_same_draws_alone_or_beside_one_that_fails(data):
    alone, rare = gb.Model("count ~ x", data), gb.Model("count ~ I(g == 0)", data)
    with quietly():
        both = gb.bootstrap({"a": alone, "b": rare}, 300, 0, "multinomial", rng=0)
    single = gb.bootstrap(alone, 300, 0, rng=0)
    assert both.n_failed.iloc[:3].sum() == 0 < both.n_failed.iloc[3]
    assert_allclose(both.conf_int().iloc[:2], single.conf_int(), atol=1e-5)


def test_rows_that_cannot_be_matched(data):
    model, plain = gb.Model("y ~ x", data, cluster="g"), data.reset_index(drop=True)
    with pytest.raises(gb.GenbootError, match="conflict in their cluster"):
        gb.bootstrap({"a": model, "b": gb.Model("count ~ x", data, cluster=data["g"] // 2)})
    for other in (plain.dropna(), plain.sort_values("x")):
        with pytest.raises(gb.GenbootError, match="misaligned"):
            gb.bootstrap(
                {
                    "a": gb.Model("y ~ x", plain),
                    "b": gb.Model("y ~ x", other.reset_index(drop=True)),
                }
            )
    with pytest.raises(gb.GenbootError, match="arrays have no index"):
        gb.bootstrap({"a": model, "b": gb.Model.from_arrays(np.arange(9.0), np.arange(9.0) ** 2)})


@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_every_stage_is_refitted(data, estimand):
    propensity = gb.Model("treated ~ x", data, "binomial", case_weights="w", cluster="g")
    model = gb.Model("y ~ treated", data, case_weights=gb.inverse_probability(propensity, estimand))
    boot = gb.bootstrap(model, 200, 0, rng=0)
    assert boot.summary().facts["Clusters"] == "40"
    own = boot.weights([3])[0] * data["w"]
    e = smf.glm("treated ~ x", data, family=families.Binomial(), freq_weights=own).fit().predict()
    pair = {"ate": (1 / e, 1 / (1 - e)), "att": (1, e / (1 - e)), "overlap": (1 - e, e)}[estimand]
    expected = (
        smf.wls("y ~ treated", data, weights=own * np.where(data["treated"], *pair)).fit().params
    )
    assert_allclose(boot.draws[3], expected, atol=1e-4)
    assert_draws_exact(boot, model)


@pytest.mark.parametrize("role", ["case_weights", "offset"])
def test_influence_counts_the_first_stage(data, role):
    first = gb.Model("count ~ x", data, "poisson")
    fitted = gb.Fitted(first, lambda theta: np.exp(theta["x"] * data["x"]))
    model = gb.Model("y ~ treated", data, **{role: fitted})
    steps = 1e-2 * np.eye(120)[[0, 50]]  # the first has no y, so only the first stage sees it
    slopes = (gb.solve(model, 1 + steps) - gb.solve(model, 1 - steps)) / 2e-2
    assert_allclose(exact_solver(model).fit(Point(0, 0)).influence()[[0, 50]], slopes, 0.01, 1e-6)


@pytest.mark.parametrize("family", ["poisson", "lad"])
def test_an_estimated_offset(data, family, tmp_path):
    first = gb.Model("y ~ x", data)
    fitted = gb.Fitted(first, lambda theta: 0.2 * theta @ first.design().T, vectorized=True)
    model = gb.Model("count ~ w", data.sort_values("x"), family, offset=fitted)
    boot = gb.bootstrap(model, 20, 0, rng=0)
    weights = pd.Series(boot.weights([3])[0], data.sort_values("x").index[model.rows])
    rows = data.dropna().assign(own=weights)
    offset = 0.2 * smf.wls("y ~ x", rows, weights=rows["own"]).fit().predict()
    fixed = gb.Model("count ~ w", rows, family, offset=offset)
    assert_allclose(boot.draws[3], gb.solve(fixed, rows["own"]), atol=1e-4)
    boot.save(tmp_path / "boot")
    assert_array_equal(gb.load(tmp_path / "boot", model).draws, boot.draws)


def test_trimming_follows_each_replicate(data):
    first = gb.Model("treated ~ x", data, "binomial")

    def kept(theta):
        return np.abs(theta[0] + theta[1] * data["x"].to_numpy()) < 0.6

    model = gb.Model("count ~ treated", data, case_weights=gb.Fitted(first, kept))
    boot = gb.bootstrap(model, 20, 0, rng=0)
    weights = boot.weights(range(20))
    trimmed = weights * [kept(theta) for theta in gb.solve(first, weights)]
    assert_allclose(boot.draws, gb.solve(gb.Model("count ~ treated", data), trimmed), atol=1e-4)


def test_refusals_and_extreme_weights(data):
    for formula in ("treated ~ I(treated * (x > 1))", "treated ~ I(treated + x / 100)"):
        with quietly(), pytest.raises(gb.GenbootError, match="propensity of 0 or 1"):
            gb.inverse_probability(gb.Model(formula, data, "binomial"))
    first = gb.Model("treated ~ x", data, "binomial")
    with pytest.raises(gb.GenbootError, match="gives 2 values"):
        gb.Model("y ~ x", data, case_weights=gb.Fitted(first, np.exp))
    heavy = gb.Fitted(first, lambda theta: np.exp(8 * theta[1] * data["x"]))
    model = gb.Model("count ~ 1", data, case_weights=heavy)
    with pytest.warns(gb.GenbootWarning, match="extreme weight"):
        gb.bootstrap(model, 20, 0, rng=0)
    for procedure in (gb.wild_bootstrap, gb.cross_validate, gb.validate):
        with pytest.raises(gb.GenbootError, match="are estimated"):
            procedure(model)


def test_the_lalonde_case(reference):
    case, data = reference("lalonde_ipw", "analyses")
    weights = gb.inverse_probability(gb.Model(case["treatment_formula"], data, "binomial"))
    model = gb.Model(case["outcome_formula"], data, case_weights=weights)
    boot = gb.bootstrap(model, n_inner=0, rng=0)
    assert_allclose(boot.estimate, case["coef"], 1e-5)
    assert_allclose(gb.solve(model, case["weights"])[1], case["weighted_estimate"], 1e-5)
    assert (
        abs(boot.standard_error["treat"] - case["bootstrap_se"]) < 4 * case["bootstrap_se_mc_error"]
    )


def test_the_mediation_case(reference):
    case, data = reference("talor_mediation", "analyses")
    models = {key: gb.Model(case[f"{key}_formula"], data) for key in ("mediator", "outcome")}
    boot = gb.bootstrap(models, 100_000, 0, rng=0)
    indirect = boot.apply(
        lambda t: t["mediator: front_page"] * t["outcome: influence"], vectorized=True
    )
    assert_allclose(indirect.estimate, case["estimate"], 1e-5)
    assert_allclose(
        gb.solve(models, case["weights"])[[1, 4]].prod(), case["weighted_estimate"], 1e-5
    )
    assert_allclose(
        indirect.standard_error, case["bootstrap_se"], atol=4 * case["bootstrap_se_mc_error"]
    )
    assert_allclose(indirect.conf_int(kind="percentile").iloc[0], case["percentile"], atol=0.005)


def test_several_plain_statistics_have_no_default_null():
    x = np.random.default_rng(0).normal(size=50)
    models = {name: gb.Model.from_statistic(name, x) for name in ("mean", "sd")}
    alone, both = (gb.bootstrap(m, 200, 0, rng=0).summary() for m in (models["sd"], models))
    assert list(both.table.columns) == list(alone.table.columns)
