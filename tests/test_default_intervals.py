"""`n_inner="auto"`, step-down p-values, and summaries for papers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from simulated import model_of, quietly, with_rare_level

import genboot as gb
from genboot.inference.tests import exceedances
from genboot.report.summary import Summary


def mean_of(y, family="gaussian", **options):
    return gb.Model.from_arrays(np.empty((len(y), 0)), y, family, **options)


@pytest.fixture(scope="module")
def model():
    return model_of(n=25, p=2)


@pytest.fixture(scope="module")
def boot(model):
    return gb.bootstrap(model, 2000, rng=1)


def test_small_data_are_calibrated_and_large_data_are_left_alone(boot):
    assert (boot.default_kind, boot.n_inner) == ("calibrated", 256)
    assert "1,000 × 256" in boot.summary().facts["Correction"]
    large = model_of("binomial", n=3000, p=2)
    default, plain = (gb.bootstrap(large, 500, n_inner, rng=1) for n_inner in ("auto", 0))
    assert (default.default_kind, default.n_inner) == ("bca", 0)
    assert_allclose(default.conf_int(), plain.conf_int())


def test_the_default_agrees_with_the_whole_double_bootstrap(model, boot):
    plain, double = (gb.bootstrap(model, 2000, n_inner, rng=1) for n_inner in (0, 256))
    assert_array_equal(boot.draws, plain.draws)
    assert plain.default_kind == "bca"
    error = boot.monte_carlo_error(0.9)
    assert (np.abs(boot.conf_int(0.9) - double.conf_int(0.9)) < 3 * error).all(axis=None)
    assert error.mean(axis=None) > boot.monte_carlo_error(0.9, "percentile").mean(axis=None)
    assert_allclose(boot.double_bias_corrected, double.double_bias_corrected, atol=0.02)


def test_widening_gives_students_interval_for_a_normal_mean():
    y = stats.norm.ppf((np.arange(12) + 0.5) / 12)
    boot = gb.bootstrap(mean_of(y), 40_000, n_subgroups=12, rng=0)
    assert boot.default_kind == "widened"
    exact = stats.ttest_1samp(y, 0).confidence_interval()
    assert_allclose(boot.conf_int().iloc[0], exact, rtol=0.06)


@pytest.mark.parametrize("family", ["gaussian", "lad"])
def test_few_resamples_and_quantiles_are_widened(family):
    model = model_of(family, n=25, p=2)
    boot = gb.bootstrap(model, 150 if family == "gaussian" else 1000, rng=1)
    assert boot.default_kind == "widened"
    wide, plain = (boot.conf_int(0.8, kind).diff(axis=1)["upper"] for kind in (None, "bca"))
    assert (wide >= plain).all()
    assert (wide > plain).any()


@pytest.mark.parametrize("weights", ["dirichlet", "moving-block"])
def test_other_weights_and_penalties_are_not_corrected(model, weights):
    assert gb.bootstrap(model, 300, weights=weights).default_kind == "percentile"
    ridge = gb.bootstrap(model.replace(penalty="ridge", lam=0.1), 300).summary()
    assert "penalty" in ridge.facts["Correction"]
    assert "p_value" not in ridge.table


def test_strata_of_two_are_widened_where_nesting_is_refused():
    model = model_of(n=24, p=1, resample_within=np.arange(24) // 2)
    assert gb.bootstrap(model, 300, rng=0).default_kind == "widened"
    with pytest.raises(gb.GenbootError, match="at least 3 units"):
        gb.bootstrap(model, 300, 10)


def test_a_rare_level_is_widened_the_most_and_spoils_no_other_term():
    boot = gb.bootstrap(gb.Model("y ~ x + group", with_rare_level(3000)), 2000, rng=0)
    wide, plain = (boot.conf_int(kind=k).diff(axis=1)["upper"] for k in (None, "percentile"))
    assert wide["group[T.c]"] > 1.5 * plain["group[T.c]"]
    assert_allclose(wide["x"], plain["x"], rtol=0.03)


def test_extending_saving_and_functions_keep_the_calibration(model, boot, tmp_path):
    assert_allclose(gb.bootstrap(model, 150, rng=1).extend(1850).conf_int(), boot.conf_int(), 1e-4)
    boot.save(tmp_path / "boot")
    assert_array_equal(gb.load(tmp_path / "boot").summary().table, boot.summary().table)
    for source in (boot, gb.load(tmp_path / "boot", model)):
        chosen = source.apply(lambda theta: theta[:, "x2"], vectorized=True)
        assert_allclose(chosen.conf_int().iloc[0], boot.conf_int().loc["x2"], 1e-4)


def test_apply_reuses_the_inner_fits(boot, monkeypatch):
    monkeypatch.setattr("genboot.solvers.smooth.resampler.Resampler.solve", None)
    assert boot.predict([[1.0, 2.0]]).default_kind == "calibrated"


def test_apply_judges_its_own_quantity():
    rng = np.random.default_rng(0)
    y = np.append(rng.uniform(size=299), 1.2)
    boot = gb.bootstrap(mean_of(y), 300, rng=0)
    tail = boot.apply(lambda theta, w: w @ y**30 / w.sum(), weighted=True)
    assert (boot.default_kind, tail.default_kind) == ("bca", "widened")


@pytest.mark.parametrize("weights", ["multinomial", "mammen"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_p_values_agree_with_the_limits_and_with_exp(family, weights):
    with quietly():
        boot = gb.bootstrap(model_of(family, n=70, p=3), 1000, weights=weights, rng=2)
        ratios = boot.exp()
    table = boot.summary().table
    for term, p in table["p_value"][lambda p: (p > 0.002) & (p < 0.9)].items():
        inside, outside = (boot.conf_int(1 - p * k).loc[term].prod() for k in (0.97, 1.03))
        assert inside <= 0 <= outside
    assert_allclose(ratios.conf_int(), np.exp(boot.conf_int()), 1e-6)
    assert_allclose(ratios.summary().table["p_value"], table["p_value"], 1e-4)


def test_terms_by_name(boot):
    assert_array_equal(boot.apply(lambda t: t[["x2", "x1"]]).draws, boot.draws[:, [2, 1]])
    with pytest.raises(gb.GenbootError, match="x3"):
        boot.apply(lambda theta: theta["x3"])
    process = gb.quantile_process(model_of("lad", n=25, p=2), [0.3, 0.6], 300, rng=0)
    assert process.at(0.3).default_kind == "widened"
    assert_array_equal(process.apply(lambda t: t["x1"]).draws, process.draws[:, :, 1])


def test_step_down_is_holm_sidak_for_independent_terms_and_free_for_copies():
    rng, group = np.random.default_rng(0), np.arange(1200) % 3
    y = rng.normal(size=1200)
    y += np.array([0.11, 0.09, 0.03])[group] - (np.bincount(group, y) / 400)[group]
    boot = gb.bootstrap(gb.Model("y ~ 0 + C(g)", {"y": y, "g": group}), rng=0)
    single = np.sort(boot.p_values())
    expected = np.maximum.accumulate(1 - (1 - single) ** [3, 2, 1])
    assert_allclose(np.sort(boot.summary(adjust="stepdown").table["p_adjusted"]), expected, 0.1)
    copies = boot.apply(lambda t: t[:, [0, 0, 0]], vectorized=True)
    assert_allclose(copies.p_values(0, adjust="stepdown"), copies.p_values(0), atol=3e-4)


def test_step_down_counts_by_hand():
    drawn = np.array([[1.0, 4, 0], [3.5, 0, 0], [0, 0, 1.5], [0, 2.5, 0]])
    assert exceedances(np.array([3.0, 2, 1]), drawn, step_down=True).tolist() == [2, 2, 2]


def test_tables_for_papers_keep_text_as_text():
    table = pd.DataFrame(
        {"p_value": [0.012345, 1.0]}, pd.Index(["[a]_b & 5%", "<i>|*x*"], name="term")
    )
    summary = Summary("Title", {}, table)
    latex, markdown = summary.to_latex(caption="A $t$ test"), summary.to_markdown()
    assert "{}[a]\\_b \\& 5\\% & 0.01235" in latex
    assert "\\textless{}i" in latex
    assert "\\caption{A $t$ test}" in latex
    assert "&lt;i&gt;\\|\\*x\\*" in markdown
    assert "p_value" in markdown


def test_a_wrong_n_inner_is_named(model):
    with pytest.raises(gb.GenbootError, match="'auto'"):
        gb.bootstrap(model, n_inner="yes")


def test_a_lasso_in_the_first_stage_gives_percentile_limits():
    data = gb.datasets.load("anes96")
    first = gb.Model("vote ~ age + educ", data, "binomial", penalty="lasso", lam=0.01)
    model = gb.Model("income ~ vote", data, case_weights=gb.inverse_probability(first))
    boot = gb.bootstrap(model, 99, rng=0)
    np.testing.assert_allclose(boot.conf_int().T, np.quantile(boot.draws, [0.025, 0.975], axis=0))


def test_a_null_just_past_the_last_draw_gets_a_p_value_like_one_just_inside():
    model = gb.Model("foodexp ~ income", gb.datasets.load("engel"), gb.Quantile(0.9))
    boot = gb.bootstrap(model, 2000, rng=1)
    lowest, spread = boot.draws.min(axis=0), boot.standard_error.to_numpy()
    inside, past, far = (boot.p_values(lowest - k * spread).iloc[0] for k in (-0.01, 0.01, 99))
    assert 0.5 * inside < past <= inside
    assert far == pytest.approx(1 / 2001)
