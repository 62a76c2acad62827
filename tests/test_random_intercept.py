import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from simulated import quietly
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app

FORMULA = "y ~ x + (1 | g)"


def grouped(family="gaussian", sd=0.8, n_groups=25, seed=0):
    """Groups of 1 to 12 rows, in no order."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(n_groups), rng.integers(1, 13, n_groups)))
    x = rng.normal(size=len(g))
    linear = 0.3 + 0.7 * x + sd * rng.normal(size=n_groups)[g]
    y = {
        "gaussian": linear + rng.normal(size=len(g)),
        "binomial": rng.logistic(size=len(g)) < linear,
        "poisson": rng.poisson(np.exp(linear)),
    }[family]
    return pd.DataFrame({"y": y * 1.0, "x": x, "g": g})


@pytest.mark.parametrize(
    "name", ["bacteria_mixed_binomial", "epil_mixed_poisson", "sleepstudy_mixed_gaussian"]
)
def test_it_matches_lme4(reference, name):
    case, data = reference(name, "analyses")
    model, se = gb.Model(case["formula"], data, name.split("_")[-1]), np.array(case["bootstrap_se"])
    assert model.terms == case["terms"]
    assert_allclose(gb.solve(model) / se, case["coef"] / se, atol=1e-4)
    assert_allclose(gb.solve(model, case["weights"]) / se, case["weighted_coef"] / se, atol=1e-4)
    with quietly():
        boot = gb.bootstrap(model, 4000, weights="multinomial", rng=0)
        exact = gb.solve(model, boot.weights(range(300)))
    assert (np.abs(boot.standard_error - se) < 5 * np.array(case["bootstrap_se_mc_error"])).all()
    assert_allclose(boot.draws[:300] / se, exact / se, atol=1e-3)
    assert not np.isnan(boot.draws).any()


def test_the_gaussian_fit_is_that_of_statsmodels_at_any_origin():
    data = grouped()
    peer = smf.mixedlm("y ~ x", data, groups=data.g).fit(reml=False, method="powell", xtol=1e-10)
    expected = [*peer.fe_params, peer.cov_re.iloc[0, 0] ** 0.5, peer.scale**0.5]
    assert_allclose(gb.solve(gb.Model(FORMULA, data)), expected, atol=2e-3)
    moved = gb.solve(gb.Model(FORMULA, data.assign(x=data.x + 1e7, y=1e-3 * data.y + 1e4)))
    assert_allclose(1e3 * moved[1:], gb.solve(gb.Model(FORMULA, data))[1:], rtol=1e-5)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_fit_maximises_the_integral_that_scipy_gives(family):
    data, b = grouped(family), np.linspace(-8, 8, 801)

    def loss(theta):
        linear = theta[0] + theta[1] * data.x.to_numpy()[:, None] + theta[2] * b
        y = data.y.to_numpy()[:, None]
        rows = y * linear - (np.logaddexp(0, linear) if family == "binomial" else np.exp(linear))
        groups = np.exp(pd.DataFrame(rows).groupby(data.g).sum() + stats.norm.logpdf(b))
        return -np.log(integrate.trapezoid(groups, b)).sum()

    fit = gb.solve(gb.Model(FORMULA, data, family))
    assert_allclose(fit, optimize.minimize(loss, fit + 0.1, tol=1e-6).x, atol=1e-4)


def test_a_weight_of_two_is_a_second_group():
    data = grouped("poisson")
    copied = pd.concat([data, data[data.g < 5].assign(g=lambda part: part.g + 100)])
    expected, weights = gb.solve(gb.Model(FORMULA, copied, "poisson")), 1.0 + (data.g < 5)
    assert_allclose(gb.solve(gb.Model(FORMULA, data, "poisson"), weights), expected, atol=1e-6)
    weighted = gb.Model(FORMULA, data, "poisson", case_weights=weights)
    assert_allclose(gb.solve(weighted), expected, atol=1e-6)


def test_counts_give_the_long_datas_fit():
    data = grouped("binomial").round()
    table = data.groupby(["g", "x"]).y.agg(k="sum", n="size").reset_index()
    expected = gb.solve(gb.Model(FORMULA, data, "binomial"))
    for model in (
        gb.Model("cbind(k, n - k) ~ x + (1 | g)", table, "binomial"),
        gb.Model("I(k / n) ~ (1 | g) + x", table, "binomial", case_weights="n"),
        gb.Model(FORMULA, data.value_counts().reset_index(), "binomial", frequencies="count"),
    ):
        assert_allclose(gb.solve(model), expected, atol=1e-6)


@pytest.mark.parametrize(("family", "seed"), [("gaussian", 1), ("binomial", 1)])
def test_zero_is_an_estimate_and_some_replicates_leave_it(family, seed):
    models = (gb.Model(FORMULA, grouped(family, 0, 40, seed + k), family) for k in range(10))
    model = next(model for model in models if gb.solve(model)[2] == 0)
    boot = gb.bootstrap(model, 400, rng=0)
    assert 0.03 < np.mean(boot.draws[:, 2] > 0) < 0.7
    assert not boot.n_failed.any()
    assert_allclose(boot.draws, gb.solve(model, boot.weights(range(400))), atol=2e-4)
    lower, upper = boot.conf_int().iloc[2]
    assert lower == 0 < upper
    with pytest.warns(gb.GenbootWarning, match="pile up"):
        assert np.isnan(boot.conf_int(kind="basic").upper.iloc[2])
    plain = gb.Model("y ~ x", model.source.frame, family)
    assert_allclose(boot.estimate[:2], gb.solve(plain), atol=1e-6)


def unbalanced(sizes, seed):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=len(g))
    y = 0.5 * x + 0.7 * rng.normal(size=len(sizes))[g] + rng.normal(size=len(g))
    return gb.Model(FORMULA, pd.DataFrame({"g": g, "x": x, "y": y}))


def best_ratio(model, weights):
    """The variance ratio that maximises the profile likelihood, on a fine grid."""
    g, X, y = model.groups.of_row, model.design(), model.response
    sizes, ratios, values = np.bincount(g), np.r_[0, np.geomspace(1e-4, 1e2, 600)], []
    columns = np.c_[X, y]
    means = (pd.DataFrame(columns).groupby(g).transform("mean")).to_numpy()
    for ratio in ratios:
        rows = (columns - means * (1 - (1 + sizes[g, None] * ratio) ** -0.5)) * weights[
            :, None
        ] ** 0.5
        squares = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[1].item()
        values.append(weights @ (np.log(squares) + np.log1p(sizes[g] * ratio) / sizes[g]))
    return ratios[np.argmin(values)]


def test_the_higher_of_two_maxima_is_found():
    model = unbalanced([100, 60, 40] + [1, 2, 3] * 6, 9)
    assert gb.solve(model.replace(family=model.family))[2] == 0  # as lmer finds
    boot = gb.bootstrap(model, 40, rng=1)
    expected = [best_ratio(model, weights) for weights in boot.weights(range(40))]
    assert_allclose((boot.draws[:, 2] / boot.draws[:, 3]) ** 2, expected, rtol=0.03, atol=2e-4)


def test_a_replicate_of_single_rows_has_no_standard_deviations():
    model = unbalanced([200] + [1] * 25, 1)
    with quietly():
        boot = gb.bootstrap(model, 60, weights="multinomial", rng=1)
    lacking = boot.weights(range(60))[:, 0] == 0
    assert np.isnan(boot.draws).tolist() == [[False, False, lost, lost] for lost in lacking]
    assert not gb.bootstrap(model, 60, rng=1).n_failed.any()


def test_replicates_with_a_large_standard_deviation_converge():
    model = gb.Model(FORMULA, grouped("binomial", 7, 40, 2), "binomial")
    with quietly():
        draws = gb.bootstrap(model, 60, weights="multinomial", rng=1).draws
    assert draws[:, 2].max() > 10
    assert not np.isnan(draws).any()


def test_predictions_correlation_cross_validation_and_saving(tmp_path):
    model = gb.Model("y ~ . + (1 | g)", grouped("binomial", n_groups=60), "binomial")
    boot = gb.bootstrap(model, 300, rng=0)
    assert model.terms == ["Intercept", "x", "sd(g)"]
    prediction = boot.predict({"x": [2.0]})
    assert_allclose(prediction.draws[:, 0], special.expit(boot.draws[:, :2] @ [1, 2]))
    share = boot.apply(lambda theta: theta[2] ** 2 / (theta[2] ** 2 + np.pi**2 / 3))
    assert 0 <= share.conf_int(kind="normal").lower.item() < share.estimate.item() < 1
    assert 0.8 < gb.cross_validate(model, folds=3, rng=0).mean[0] < 1.5
    boot.save(tmp_path / "boot")
    assert_allclose(gb.load(tmp_path / "boot", model).extend(10).draws[:300], boot.draws)
    with pytest.raises(gb.GenbootError, match="fingerprints differ"):
        gb.load(tmp_path / "boot", gb.Model("y ~ x", model.source.frame, "binomial", cluster="g"))


def test_the_command_reads_the_group_as_a_label(tmp_path):
    data = grouped()
    data.assign(g=data.g + 10**17).to_csv(path := tmp_path / "data.csv", index=False)
    arguments = ["bootstrap", str(path), FORMULA, "--resamples", "99", "--format", "csv"]
    lines = CliRunner().invoke(app, arguments).stdout.splitlines()[1:]
    assert_allclose(
        [float(line.split(",")[1]) for line in lines], gb.solve(gb.Model(FORMULA, data))
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (x | g)", {}, "Random slopes"),
        ("y ~ x + (1 + x || g)", {}, "Random slopes"),
        ("y ~ x + (1 | g) + (1 | h)", {}, "crossed"),
        ("y ~ x + (1 | g/h)", {}, "nested"),
        ("y ~ x * (1 | g)", {}, "added as in"),
        ("y ~ x + (1 | x)", {}, "each has one row"),
        ("I(g % 3) ~ x + (1 | g)", {}, "never varies within"),
        ("I(g % 2) ~ x + (1 | g)", {"family": "binomial"}, "never varies within"),
        ("I(y^2) ~ x + (1 | g)", {"family": "gamma"}, "does not work with"),
        (FORMULA, {"cluster": "h"}, "cluster must be the same"),
        (FORMULA, {"case_weights": "h"}, "case_weights must be the same"),
        (FORMULA, {"penalty": "ridge", "lam": 1}, "leave the penalty out"),
    ],
)
def test_other_random_effects_are_refused(formula, options, message):
    data = grouped().assign(h=lambda rows: 1 + np.arange(len(rows)) % 9)
    with pytest.raises(gb.GenbootError, match=message):
        gb.solve(gb.Model(formula, data, **options))


def test_weights_that_vary_in_a_group_are_refused():
    model = gb.Model(FORMULA, grouped())
    with pytest.raises(gb.GenbootError, match="weights must be the same"):
        gb.solve(model, 1 + np.arange(len(model.rows)))
