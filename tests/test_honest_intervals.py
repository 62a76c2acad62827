"""Data and designs on which a plain bootstrap would report a wrong number."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from simulated import model_of, quietly, regression, with_rare_level

import genboot as gb


@pytest.fixture
def counts():
    return pd.DataFrame(
        {"dose": [0.0, 1, 2, 3], "dead": [0, 31, 80, 118], "n": [60, 150, 140, 130]}
    )


def test_counts_and_proportions_are_their_long_data(counts):
    counts["dead"] = [4, 31, 80, 118]
    outcomes = np.concatenate(
        [np.arange(n) < dead for dead, n in zip(counts.dead, counts.n, strict=True)]
    )
    peer = sm.Logit(outcomes, sm.add_constant(counts.dose.repeat(counts.n).to_numpy())).fit(disp=0)
    written = gb.Model("cbind(dead, n - dead) ~ dose", counts, "binomial")
    boot = gb.bootstrap(written, 2000, rng=1)
    assert_allclose(boot.estimate, peer.params, 1e-6)
    assert_allclose(boot.standard_error, peer.bse, 0.1)
    assert boot.summary().facts["Rows"] == "4, with 480 trials"
    shares = (counts.dead / counts.n).round(5)
    arrays = gb.Model.from_arrays(counts[["dose"]], shares, "binomial", case_weights=counts.n)
    assert_array_equal(gb.bootstrap(arrays, 2000, rng=1).draws, boot.draws)
    assert_allclose(gb.solve(written.replace(cluster=range(4))), peer.params, 1e-6)
    assert_allclose(
        gb.solve(written, [1, 1, 1, 0]),
        gb.solve(gb.Model("cbind(dead, n - dead) ~ dose", counts[:3], "binomial")),
    )


def test_sampling_weights_and_clusters_keep_their_units(counts):
    assert gb.Model("I(dose > 1) ~ 1", counts, "binomial", case_weights="n").units.sizes.sum() == 4
    halves = gb.Model("I(dead / n) ~ 1", counts, "binomial", case_weights=counts.n + 0.5)
    assert halves.units.sizes.sum() == 4
    with pytest.raises(gb.GenbootError, match="whole numbers"):
        gb.Model("cbind(dead / 2, n) ~ 1", counts, "binomial")


def test_overdispersed_counts_are_pointed_to_clusters():
    rng = np.random.default_rng(0)
    data = {"s": rng.binomial(50, rng.beta(2, 2, 40)), "row": range(40)}
    model = gb.Model("cbind(s, 50 - s) ~ 1", data, "binomial")
    with pytest.warns(gb.GenbootWarning, match="overdispersion.*cluster="):
        gb.bootstrap(model, 99, rng=1)
    mean = gb.bootstrap(model.replace(cluster="row"), 2000, rng=1).apply(expit)
    assert_allclose(mean.standard_error, np.std(data["s"] / 50) / np.sqrt(40), 0.06)


def test_cluster_labels_may_restart_in_each_stratum():
    strata, labels = np.arange(200) // 20, np.arange(200) % 4
    nested, distinct = (
        model_of(cluster=c, resample_within=strata) for c in (labels, 4 * strata + labels)
    )
    assert_array_equal(
        gb.bootstrap(nested, 50, rng=1).draws, gb.bootstrap(distinct, 50, rng=1).draws
    )


def test_automatic_weights_lose_no_rare_level():
    model = gb.Model("event ~ x + group", with_rare_level(), "binomial")
    boot = gb.bootstrap(model, 200, rng=1)
    assert_array_equal(boot.draws, gb.bootstrap(model, 200, weights="mammen", rng=1).draws)
    assert np.isfinite(boot.conf_int()).all(axis=None)
    with pytest.warns(gb.GenbootWarning, match="mammen") as caught:
        assert "multinomial" in gb.bootstrap(model, 20, 5, rng=1).summary().facts["Resamples"]
    assert "dirichlet" not in str(caught[0].message).lower()
    assert "multinomial" in gb.bootstrap(model_of("binomial"), 50).summary().facts["Resamples"]


@pytest.mark.parametrize(
    ("family", "weights"),
    [
        ("gaussian", "auto"),
        ("gaussian", "dirichlet"),
        ("gamma", "auto"),
        ("lad", "dirichlet"),
        ("cox", "auto"),
    ],
)
def test_what_one_cluster_decides_has_no_interval(family, weights, tmp_path):
    X, y = regression("gamma", 200, 1)
    data = pd.DataFrame({"y": y, "e": 1, "x": X[:, 0], "firm": np.arange(200) // 5})
    data["treated"] = 1 * (data.firm == 3)
    left = "Surv(y, e)" if family == "cox" else "y"
    model = gb.Model(f"{left} ~ x + treated", data, family, cluster="firm")
    with pytest.warns(gb.GenbootWarning, match="One cluster alone decides 'treated',"):
        boot = gb.bootstrap(model, 200, weights=weights, rng=1)
    assert ("multinomial" in boot.summary().facts["Resamples"]) == (weights == "auto")
    boot.save(tmp_path / "saved")
    for result in (boot, gb.load(tmp_path / "saved")):
        table = pd.concat([result.standard_error, result.conf_int(), result.p_values()], axis=1)
        assert table.loc["treated"].isna().all()
        assert table.drop("treated").notna().all(axis=None)
        assert np.isfinite(result.estimate).all()
        np.testing.assert_allclose(np.diag(result.cov()), result.standard_error**2)
    with quietly():
        predicted = boot.predict({"x": [1.0, 1.0], "treated": [0, 1]})
        derived = boot.apply(lambda theta: [theta[-2] ** 3, theta[-1] + theta[-2]])
    assert predicted.standard_error.isna().tolist() == [False, True]
    assert derived.standard_error.isna().tolist() == [False, True]


def test_one_row_decides_its_level_unless_it_stands_for_several():
    data = with_rare_level().assign(group=["a"] + ["b", "c"] * 99 + ["c"], count=3)
    with pytest.warns(gb.GenbootWarning, match="One row alone decides 'Intercept', 'group"):
        boot = gb.bootstrap(gb.Model("y ~ x + group", data), 99, rng=1)
    assert np.isfinite(boot.apply(lambda theta: theta[3] - theta[2]).conf_int()).all(axis=None)
    repeated = gb.bootstrap(gb.Model("y ~ x + group", data, frequencies="count"), 99, rng=1)
    assert repeated.standard_error.notna().all()


def test_a_parameter_of_ones_own_loss_that_one_row_decides():
    X, y = regression(n=60, p=1)
    data = {"x": np.column_stack([X, np.arange(60) == 0]), "y": y}
    model = gb.Model.from_loss(lambda t, row: (row["y"] - row["x"] @ t) ** 2, data, [0, 0])
    with pytest.warns(gb.GenbootWarning, match="One row alone"):
        assert gb.bootstrap(model, 50, rng=1).standard_error.isna().tolist() == [False, True]


@pytest.mark.parametrize("empty", ["a", "c"])
@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_a_level_without_events_leaves_the_rest_as_it_is(family, empty):
    X, y = regression("binomial", 240, 1)
    data = pd.DataFrame({"x": X[:, 0], "g": list("abc") * 80, "t": np.cos(np.arange(240)) + 1})
    data["y"] = y * (data.g != empty)
    formula = ("Surv(t, y)" if family == "cox" else "y") + " ~ x + g"
    model, rest = gb.Model(formula, data, family), gb.Model(formula, data[data.g != empty], family)
    with pytest.warns(gb.GenbootWarning, match="separation in the full data"):
        boot = gb.bootstrap(model, 99, rng=1)
    expected = gb.solve(rest, boot.weights(range(99))[:, data.g != empty])
    assert_allclose(boot.estimate["x"], gb.solve(rest)[-2], 1e-6)
    assert_allclose(boot.draws[:, -3], expected[:, -2], atol=3e-4)
    assert boot.estimate["g[T.c]"] == (np.inf if empty == "a" else -np.inf)
    assert boot.conf_int().notna().all(axis=1)[["x", "g[T.c]"]].tolist() == [True, False]
    if empty == "a":
        gap = boot.apply(lambda theta: theta[-1] - theta[-2])
        assert_allclose(gap.draws[:, 0], expected[:, -1], atol=3e-4)
        assert np.isfinite(gap.conf_int()).all(axis=None)
    with quietly():
        assert np.isnan(gb.solve(model, data.g != empty)[-1])


def test_an_unpenalised_level_without_events_beside_a_lasso():
    X, y = regression("poisson", 120, 2)
    lonely = np.arange(120) < 20
    penalty = gb.ElasticNet(1.0, factors={"x3": 0})
    model = gb.Model.from_arrays(
        np.c_[X, lonely], y * ~lonely, "poisson", penalty=penalty, lam=0.01
    )
    with quietly():
        estimate = gb.bootstrap(model, 20, rng=1).estimate
    assert np.isfinite(estimate[:3]).all()
    assert estimate["x3"] == -np.inf


@pytest.mark.parametrize("kind", ["basic", "normal", "studentized", "symmetric"])
def test_limits_of_a_prediction_are_those_of_its_link(kind):
    with quietly():
        boot = gb.bootstrap(model_of("binomial", 100, 1), 99, 30, rng=1)
        predicted, linear = boot.predict([[5.0]]), boot.apply(lambda t: t[0] + 5 * t[1])
        assert_allclose(predicted.conf_int(kind=kind), expit(linear.conf_int(kind=kind)))
        assert predicted.conf_int(kind=kind, alternative="less").lower[0] == 0
        assert_allclose(predicted.p_values(0.6, kind), linear.p_values(np.log(1.5), kind))


def test_a_functions_limits_and_band_keep_to_its_range():
    boot = gb.bootstrap(model_of("binomial", 80, 1), 200, rng=1)
    curve = boot.apply(lambda theta: expit(theta[0] + theta[1] * np.linspace(-6, 6, 7)))
    for limits in (curve.band(), curve.conf_int(kind="normal"), curve.conf_int(kind="basic")):
        assert ((limits >= 0) & (limits <= 1)).all(axis=None)
    doubled = boot.apply(lambda theta: 2 * theta)
    assert_allclose(doubled.conf_int(0.999999, "normal"), 2 * boot.conf_int(0.999999, "normal"))


@pytest.mark.parametrize(
    "bounded", [np.abs, np.square, lambda t: np.minimum(t, 0), lambda t: -abs(t)]
)
@pytest.mark.parametrize("n_inner", [0, "auto"])
def test_an_interval_does_not_shrink_onto_a_bound(bounded, n_inner):
    y = np.random.default_rng(1).normal(size=100)
    result = gb.bootstrap(
        gb.Model("y ~ 1", {"y": y - y.mean() + 0.005}), 300, n_inner, rng=1
    ).apply(bounded)
    assert np.ptp(result.conf_int()) >= np.ptp(result.conf_int(kind="percentile"))


def test_a_bound_that_is_never_reached_leaves_bca_alone():
    boot = gb.bootstrap(model_of("binomial", 60, 3), 2000, rng=1)
    limits = boot.apply(lambda theta: np.exp(3 * theta)).conf_int()
    np.testing.assert_allclose(np.log(limits) / 3, boot.conf_int(), atol=0.3)


def test_a_function_has_no_default_null(tmp_path):
    boot = gb.bootstrap(model_of("binomial"), 500, rng=1)
    odds = boot.apply(np.exp)
    odds.save(tmp_path / "odds")
    for test in (
        odds.p_values,
        gb.load(tmp_path / "odds").p_values,
        lambda: odds.joint_test("exp[1]"),
    ):
        with pytest.raises(gb.GenbootError, match="null=1"):
            test()
    assert_allclose(odds.p_values(1, "percentile"), boot.p_values(kind="percentile"), 0.01)


def test_a_summary_of_the_data_is_not_applied_to_coefficients():
    with pytest.raises(gb.GenbootError, match="coefficients, not the data"):
        gb.bootstrap(model_of(), 50, statistic=np.std)
    mean = gb.Model("y ~ 1", {"y": np.arange(40.0)})
    with pytest.warns(gb.GenbootWarning, match="coefficients, not the data"):
        gb.bootstrap(mean, 50, statistic=lambda sample: np.quantile(sample, 0.9))
    assert gb.bootstrap(
        mean, 50, statistic=lambda theta: theta[0] * 2
    ).estimate.item() == pytest.approx(39)


def test_medians_of_groups_are_the_usual_ones():
    data = pd.DataFrame({"y": np.random.default_rng(2).normal(size=60), "g": list("abc") * 20})
    model = gb.Model("y ~ 0 + g", data, "lad")
    process = gb.quantile_process(model, [0.3, 0.5], 40, rng=1)
    assert_allclose(process.estimate.loc[0.5], data.groupby("g").y.median())
    resample = data.loc[data.index.repeat(process.weights([0])[0].astype(int))]
    assert_allclose(process.draws[0, 1], resample.groupby("g").y.median())


def test_a_weighted_function_can_refit_with_its_weights():
    model = model_of(n=30, case_weights=np.linspace(0.1, 9, 30))
    boot = gb.bootstrap(model, 20, rng=1)
    for refit in (lambda t, w: gb.solve(model, w), lambda t, w: gb.solve(model, w / w.sum())):
        assert_allclose(boot.apply(refit, weighted=True).draws, boot.draws, atol=1e-4)
    stacked = boot.apply(lambda t, w: gb.solve(model, w), weighted=True, vectorized=True)
    assert_allclose(stacked.draws, boot.draws, atol=1e-4)


def test_a_weighted_function_is_drawn_by_row_after_subgroups():
    model, other = model_of(n=2000), np.random.default_rng(9).normal(size=2000)
    grouped, rows = (gb.bootstrap(model, 99, n_subgroups=count, rng=1) for count in (200, None))
    means = [
        b.apply(lambda t, w: np.average(other, weights=w), weighted=True) for b in (grouped, rows)
    ]
    assert_array_equal(means[0].draws, means[1].draws)
    assert "Subgroups" not in means[0].summary().facts


def test_few_clusters_and_few_resamples_bring_cautions():
    with pytest.warns(gb.GenbootWarning, match="With 6 clusters"):
        gb.bootstrap(model_of(cluster=np.arange(200) % 6), 99)
    assert (
        "20 clusters" in gb.bootstrap(model_of(cluster=np.arange(200) % 20), 99).summary().notes[0]
    )
    with pytest.warns(gb.GenbootWarning, match="99 resamples cannot resolve"):
        gb.bootstrap(model_of(), 99).conf_int(0.99)
