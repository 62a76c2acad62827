"""Absorbed effects, against R and against fits that have a column for every level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import qr
from typer.testing import CliRunner

import genboot as gb
from genboot.blas import one_blas_thread
from genboot.cli.app import app
from genboot.design.effects import Effects
from genboot.solvers import exact_solver
from genboot.weights import Point

FORMULA = "y ~ x + u | firm + year"
COUNTS = "count ~ x + u + offset(log(size)) | firm + year"


def panel(n_firms=40, n_years=6, kept=0.75, seed=0):
    """Unbalanced, with singletons and with firms whose counts are all 0."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    effect = rng.normal(size=n_firms)[firm] + rng.normal(size=n_years)[year] / 2
    x, u = rng.normal(size=(2, len(firm))) + effect / 2
    size = rng.uniform(1, 3, len(firm))
    data = pd.DataFrame({"firm": firm, "year": year, "x": x, "u": u, "size": size})
    data["y"] = x - u + effect + rng.normal(size=len(firm))
    data["count"] = rng.poisson(size * np.exp(0.3 * x + effect)) * (firm % 10 != 5)
    data["shift"] = rng.integers(4, size=len(firm))
    chosen = np.where(firm < 3, year == 1, rng.random(len(firm)) < kept)
    return data[chosen].sample(frac=1, random_state=seed).reset_index(drop=True)


@pytest.fixture(scope="module")
def data():
    return panel()


@one_blas_thread()
def with_dummies(data, weights, factors=("firm", "year"), poisson=False):
    """The slopes of x and u, from NumPy or statsmodels."""
    data = data.assign(w=weights).query("w > 0")
    for name in factors * poisson:
        data = data[data.groupby(name)["count"].transform("sum") > 0]
    design = np.hstack([data[["x", "u"]], *(pd.get_dummies(data[name]) for name in factors)])
    if poisson:
        offset = np.log(data["size"])
        _, factor, order = qr(design[:, 2:].astype(float), mode="economic", pivoting=True)
        design = design[:, [0, 1, *2 + order[: np.sum(np.abs(np.diag(factor)) > 1e-8)]]]
        glm = sm.GLM(data["count"], design, sm.families.Poisson(), offset, var_weights=data.w)
        return glm.fit(tol=1e-12).params.to_numpy()[:2]
    roots = np.sqrt(data.w.to_numpy())
    return np.linalg.lstsq(design * roots[:, None], data.y * roots, 1e-10)[0][:2]


@pytest.mark.parametrize(
    ("name", "family"),
    [("fatalities_fixed_effects", "gaussian"), ("epil_fixed_effects_poisson", "poisson")],
)
def test_matches_r(reference, name, family):
    case, data = reference(name, "analyses")
    model = gb.Model(case["formula"], data, family, cluster=case["cluster"])
    se = np.array(case["bootstrap_se"])
    assert model.terms == case["terms"]
    assert_allclose((gb.solve(model) - case["coef"]) / se, 0, atol=1e-6)
    assert_allclose((gb.solve(model, case["weights"]) - case["weighted_coef"]) / se, 0, atol=1e-6)
    found = gb.bootstrap(model, n_inner=0, rng=0).standard_error
    assert (np.abs(found - se) < 6 * np.array(case["bootstrap_se_mc_error"])).all()


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("poisson", [False, True])
@pytest.mark.parametrize(
    ("factors", "options"),
    [
        (("firm",), {"cluster": "firm", "resample_within": "half"}),
        (("firm", "year"), {"cluster": "firm", "case_weights": "size"}),
        (("year", "firm"), {}),
        (("firm", "year", "shift"), {"cluster": "firm"}),
        (("firm", "half", "shift"), {"frequencies": "copies"}),
    ],
)
def test_replicates_match_fits_with_dummies(data, factors, options, poisson):
    data = data.assign(half=data.firm % 2, copies=data.year % 3 + 1)
    formula = (COUNTS if poisson else FORMULA).replace("firm + year", " + ".join(factors))
    model = gb.Model(formula, data, "poisson" if poisson else "gaussian", **options)
    boot = gb.bootstrap(model, 100, n_inner=0, weights="multinomial", rng=0)
    weights = np.vstack([boot.weights(range(3)), np.linspace(0.1, 2, len(data))])
    expected = np.array([with_dummies(data, w * model.weights, factors, poisson) for w in weights])
    se = boot.standard_error.to_numpy()
    assert np.isfinite(boot.draws).all()
    assert ("resampled singly" in str(boot.summary(0.8))) == (not options)
    assert_allclose((boot.draws[:3] - expected[:3]) / se, 0, atol=1e-3)
    assert_allclose((gb.solve(model, weights) - expected) / se, 0, atol=1e-6)


@pytest.mark.parametrize("poisson", [False, True])
def test_two_large_factors_that_are_barely_connected(poisson):
    data = panel(120, 4, kept=1)
    data["year"] = data.firm + data["shift"] % 3  # a chain, which resamples break into pieces
    model = gb.Model(COUNTS if poisson else FORMULA, data, "poisson" if poisson else "gaussian")
    assert not Effects(model.absorbed, len(data)).layout.direct
    weights = np.random.default_rng(0).poisson(1.5, len(data))
    assert_allclose(gb.solve(model, weights), with_dummies(data, weights, poisson=poisson), 0, 1e-7)


@pytest.mark.parametrize(("formula", "family"), [(FORMULA, "gaussian"), (COUNTS, "poisson")])
def test_influence_is_the_derivative_in_each_weight(data, formula, family):
    model = gb.Model(formula, data, family, case_weights="size")
    steps = 1e-3 * np.eye(len(data))[:20]
    slopes = (gb.solve(model, 1 + steps) - gb.solve(model, 1 - steps)) / 2e-3
    assert_allclose(exact_solver(model).fit(Point(0, 0)).influence()[:20], slopes, 0, 1e-7)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_one_treated_firm_has_no_interval_and_spoils_no_other_term(data, response, family):
    treated = (data.firm == data.groupby("firm")["count"].min().idxmax()) & (data.year > 2)
    formula = f"{response} ~ x + treated | firm + year"
    model = gb.Model(formula, data.assign(treated=treated), family, cluster="firm")
    with pytest.warns(gb.GenbootWarning, match="One cluster alone decides 'treated',"):
        boot = gb.bootstrap(model, 300, n_inner=0, rng=0)
    assert "multinomial" in str(boot.summary())
    assert np.isfinite(boot.estimate).all()
    assert np.isfinite(boot.draws[:, 0]).all()
    assert boot.conf_int().isna().all(axis=1).tolist() == [False, True]


def test_two_treated_firms_get_weights_that_lose_neither(data):
    data = data.assign(treated=data.firm.isin([7, 8]) & (data.year > 2))
    model = gb.Model("y ~ x + treated | firm + year", data, cluster="firm")
    boot = gb.bootstrap(model, 300, n_inner=0, rng=0)
    assert "mammen" in str(boot.summary())
    with pytest.warns(gb.GenbootWarning, match="no finite estimate of 'treated':"):
        fit = gb.solve(model, ~data.firm.isin([7, 8]))
    assert np.isnan(fit).tolist() == [False, True]


def test_a_slope_diverges_where_its_rows_have_no_counts(data):
    flag = (data.index % 4 == 0) * 1
    model = gb.Model("count ~ x + flag | firm + year", data.assign(flag=flag), "poisson")
    with pytest.warns(gb.GenbootWarning, match="no finite estimate of 'flag':"):
        fit = gb.solve(model, (flag == 0) | (data["count"] == 0))
    rest = gb.solve(gb.Model("count ~ x | firm + year", data[flag == 0], "poisson"))
    assert_allclose(fit, [rest[0], -np.inf], 1e-6)
    separated = data.assign(flag=flag * (data["count"] == 0))
    with pytest.raises(gb.GenbootError, match=r"separation.*'flag' has no finite"):
        gb.solve(gb.Model("count ~ x + flag | firm + year", separated, "poisson"))


def test_units_origins_and_an_extreme_row_cost_no_digits(data):
    far = data.assign(
        x=data.x * 1e-6 + 1e-2 * data.firm, y=data.y + 1e7 * data.year, u=data.u + 1e7
    )
    expected = with_dummies(data, np.ones(len(data)))
    assert_allclose(gb.solve(gb.Model(FORMULA, far)), expected * [1e6, 1], 1e-7)
    weights = 1.0 * (data.index != 0)
    coded = gb.Model(FORMULA, data.assign(x=data.x.where(weights > 0, 99999999)))
    assert_allclose(gb.solve(coded, weights), with_dummies(data, weights), 1e-7)
    flows = gb.Model(COUNTS, data.assign(count=data["count"] * 1e9), "poisson")
    assert_allclose(gb.solve(flows), gb.solve(gb.Model(COUNTS, data, "poisson")), 1e-7)


def test_factors_can_be_text_dates_computed_crossed_or_missing(data):
    named = data.assign(
        firm=data.firm.map("no. {}".format).mask(data.index == 4),
        year=pd.to_datetime(data.year, unit="D"),
    )
    model = gb.Model("y ~ x + u | C(firm) + year^shift", named)
    cells = data.assign(year=data.year * 4 + data["shift"])
    assert (model.n_missing, len(model.absorbed), model.instruments) == (1, 2, None)
    assert_array_equal(model.absorbed[1], cells.year.drop(4))
    assert_allclose(gb.solve(model), with_dummies(cells, 1.0 * (data.index != 4)))
    assert gb.Model("y ~ . | firm", data[["y", "x", "firm"]]).terms == ["x"]
    assert len(gb.Model("y ~ 0 + C(shift) | firm", data).terms) == 3
    assert gb.Model("y ~ x", data).absorbed == ()


def test_an_absorbed_predictor_is_dropped_with_its_cause(data):
    data = data.assign(age=data.year - np.sqrt(data.firm), twice=2 * data.x + data.firm)
    message = "'age': absorbed by the effects of 'firm', 'year'.*'twice': collinear"
    with pytest.warns(gb.GenbootWarning, match=message):
        assert gb.Model("y ~ age + x + twice | firm + year", data).terms == ["x"]
    with pytest.warns(gb.GenbootWarning, match="'z': absorbed"):  # it varies only among zeros
        gb.Model("count ~ x + z | firm", data.assign(z=data.u * (data.firm == 5)), "poisson")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ I(2 * firm) | firm", {}, "No term is left.*absorbed by the effects of 'firm'"),
        ("y ~ 1 | firm", {}, "no terms to estimate"),
        ("I(y > 0) ~ x | firm", {"family": "binomial"}, "does not work with this binomial"),
        ("y ~ x | firm", {"penalty": "ridge"}, "takes no penalty"),
        ("y ~ x + (1 | year) | firm", {}, "takes no random intercept"),
        ("y ~ x | firm[u]", {}, "slopes cannot be absorbed"),
        ("y ~ x | firm | year", {}, r"One '\|'"),
        ("y ~ x |", {}, r"One '\|'"),
        ("y ~ x | firm | u ~ size", {}, "Instruments go in brackets"),
        ("y ~ x | frim", {}, "nearest names are 'firm'"),
    ],
)
def test_refusals(data, formula, options, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.Model(formula, data, **options)


def test_double_bootstrap_saving_and_what_needs_the_effects(data, tmp_path):
    model = gb.Model(FORMULA, data, cluster="firm")
    boot = gb.bootstrap(model, 200, n_inner=100, rng=0)
    dense = gb.Model("y ~ x + u + C(year) | firm", data, cluster="firm")
    same = gb.bootstrap(dense, 200, n_inner=100, rng=0)
    for kind in ("calibrated", "bca"):
        assert_allclose(boot.conf_int(0.8, kind), same.conf_int(0.8, kind)[:2], 1e-6)
    boot.save(tmp_path / "boot")
    assert_allclose(gb.load(tmp_path / "boot", model).extend(5).draws, boot.extend(5).draws)
    with pytest.raises(gb.GenbootError, match="another model"):
        gb.load(tmp_path / "boot", gb.Model("y ~ x + u | firm^year", data.assign(year=0)))
    assert model.fingerprint() != gb.Model("y ~ x + u | year + firm", data).fingerprint()
    for call in (lambda: boot.predict(data), lambda: gb.cross_validate(model)):
        with pytest.raises(gb.GenbootError, match="absorbed and not estimated"):
            call()
    with pytest.raises(gb.GenbootError, match="No generator"):
        gb.train(model)


def test_a_short_panel_is_resampled_by_level_and_has_the_right_standard_error(tmp_path):
    data = panel(400, 2, kept=1)
    model = gb.Model("y ~ x + u | firm", data)
    boot = gb.bootstrap(model, 2000, n_inner=0, rng=0)
    changes = data.set_index(["year", "firm"])[["y", "x", "u"]]
    changes = (changes.loc[1] - changes.loc[0]).dropna()
    expected = sm.OLS(changes.y, changes[["x", "u"]]).fit(cov_type="HC1").bse
    assert_allclose(boot.standard_error, expected, 0.05)
    assert "'firm' have few rows each" in str(boot.summary())
    boot.save(tmp_path / "boot")
    assert_allclose(gb.load(tmp_path / "boot", model).extend(5).draws, boot.extend(5).draws)
    for rows in (model, "multinomial"), ({"a": model}, "auto"):
        by_row = gb.bootstrap(rows[0], 400, n_inner=0, weights=rows[1], rng=0)
        assert "resampled singly" in str(by_row.summary(0.8))


def test_the_wild_bootstrap_of_counts_agrees_with_dummies(data):
    data = data[data.groupby("firm")["count"].transform("sum") > 0]
    absorbed, dummies = (
        gb.wild_bootstrap(gb.Model(formula, data, "poisson", cluster="firm"), "u", 199, rng=0)
        for formula in (COUNTS, COUNTS.replace("| firm + year", "+ C(firm) + C(year)"))
    )
    assert_allclose(absorbed.statistic, dummies.statistic, 1e-6)
    assert_allclose(absorbed.conf_int(0.8), dummies.conf_int(0.8), 1e-3)


def test_marginal_effects_need_the_effects_under_a_link(data):
    boot = gb.bootstrap(gb.Model(FORMULA, data), 20, n_inner=0, rng=0)
    assert_allclose(boot.marginal_effects().draws, boot.draws)
    with pytest.raises(gb.GenbootError, match="absorbed and not estimated"):
        gb.bootstrap(gb.Model(COUNTS, data, "poisson"), 20, n_inner=0, rng=0).marginal_effects()


def test_the_command_reads_absorbed_columns_as_labels(data, tmp_path):
    labels = data.firm.map(lambda code: f"{code}" if code else "head office")
    data.assign(firm=labels).to_csv(path := tmp_path / "panel.csv", index=False)
    formula = "y ~ u + [x ~ I(x + size)] | firm + year"
    done = CliRunner().invoke(app, ["bootstrap", str(path), formula, "--resamples", "200"])
    assert done.exit_code == 0, done.output
    assert "firm (40 levels), year (6 levels)" in done.output
    assert "First stage" in done.output
