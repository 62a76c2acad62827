"""Two-stage least squares, against R, statsmodels and the closed form."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import genboot as gb
from genboot.solvers import exact_solver
from genboot.weights import Point

FORMULA = "y ~ w + [x ~ z1 + z2]"


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 300
    data = pd.DataFrame(rng.normal(size=(n, 5)), columns=["w", "z1", "z2", "z3", "noise"])
    hidden = rng.normal(size=n) * (1 + np.abs(data.z1) / 2)
    data["g"], data["k"] = rng.integers(40, size=n), rng.choice(list("abc"), n)
    data["x"] = data.z1 + data.z2 / 2 + data.w + hidden + (data.k == "b")
    data["v"] = data.z3 + data.z2 + rng.normal(size=n)
    data["y"] = data.x + data.v - data.w + hidden + rng.normal(size=n)
    return data.assign(size=rng.uniform(0.5, 2, n), one=1.0)


def two_stages(X, Z, y, weights):
    X, Z, y = (
        np.asarray(a, float).reshape(len(y), -1) * np.sqrt(weights)[:, None] for a in (X, Z, y)
    )
    return np.linalg.lstsq(Z @ np.linalg.lstsq(Z, X, 1e-10)[0], y, 1e-10)[0][:, 0]


def test_matches_r(reference):
    case, data = reference("psid_iv", "analyses")
    model = gb.Model(case["formula"], data)
    assert model.terms == case["terms"]
    assert_allclose(gb.solve(model), case["coef"], 1e-9)
    assert_allclose(gb.solve(model, case["weights"]), case["weighted_coef"], 1e-9)
    boot = gb.bootstrap(model, n_inner=0, rng=0)
    error = np.abs(boot.standard_error - case["bootstrap_se"])
    assert (error < 6 * np.array(case["bootstrap_se_mc_error"])).all()
    assert "education: F = 55.4" in str(boot.summary())  # Wooldridge, Example 15.5


@pytest.mark.parametrize("absorbed", ["", " | g + k"])
@pytest.mark.parametrize("options", [{}, {"cluster": "g", "case_weights": "size"}])
def test_both_stages_are_refitted_and_count_in_the_influence(data, options, absorbed):
    model = gb.Model("y ~ [x + v ~ z1 + z2 + z3] + w + offset(noise)" + absorbed, data, **options)
    assert model.terms == ["Intercept", "w", "x", "v"][bool(absorbed) :]
    constants = pd.get_dummies(data[["g", "k"]].astype(str)) if absorbed else data[["one"]]
    X, Z = (np.hstack([constants, data[c]]) for c in (["w", "x", "v"], ["w", "z1", "z2", "z3"]))
    boot = gb.bootstrap(model, 50, n_inner=0, rng=0)
    for draw, weights in zip(boot.draws, boot.weights(range(3)), strict=False):
        expected = two_stages(X, Z, data.y - data.noise, weights * model.weights)
        assert_allclose(draw, expected[-len(draw) :], 1e-8)
    steps = 1e-3 * np.eye(len(data))[:20]
    slopes = (gb.solve(model, 1 + steps) - gb.solve(model, 1 - steps)) / 2e-3
    assert_allclose(exact_solver(model).fit(Point(0, 0)).influence()[:20], slopes, 0, 1e-8)


def test_factors_and_interactions_in_either_stage(data):
    model = gb.Model("y ~ 0 + w + [x + x:w ~ k + z1:w + w]", data)
    Z = np.column_stack([data.w, pd.get_dummies(data.k), data.z1 * data.w])
    X = np.column_stack([data.w, data.x, data.x * data.w])
    assert_array_equal(model.instruments, Z)
    assert_allclose(gb.solve(model), two_stages(X, Z, data.y, data.one.to_numpy()))
    assert gb.Model("y ~ . + [x ~ z1]", data[["y", "x", "z1", "w"]]).terms == [
        "Intercept",
        "w",
        "x",
    ]
    assert gb.Model("y ~ [x ~ z1]", data.assign(z1=data.z1.shift())).n_missing == 1


def test_the_first_stage_agrees_with_statsmodels(data):
    first = smf.ols("x ~ w + z1 + z2", data)
    stage = gb.Model(FORMULA, data).first_stage
    assert_allclose(stage.f, first.fit().f_test("z1 = 0, z2 = 0").fvalue)
    # With one instrument, the effective F is the squared robust t.
    one = smf.wls("x ~ w + z1", data, weights=data["size"])
    for cluster, robust in (
        (None, one.fit(cov_type="HC1")),
        ("g", one.fit(cov_type="cluster", cov_kwds={"groups": data.g})),
    ):
        model = gb.Model("y ~ w + [x ~ z1]", data, cluster=cluster, case_weights="size")
        assert_allclose(model.first_stage.effective_f, robust.tvalues["z1"] ** 2)
    dummies = smf.ols("x ~ w + z1 + z2 + C(g) + k", data).fit().f_test("z1 = 0, z2 = 0")
    assert_allclose(gb.Model(FORMULA + " | g + k", data).first_stage.f, dummies.fvalue)


@pytest.mark.parametrize("formula", ["y ~ w + [x ~ noise]", "y ~ [x + I(x + noise) ~ z1 + z2]"])
def test_weak_instruments_bring_a_caution(data, formula, tmp_path):
    """In the second, each first stage is strong, but they are nearly the same."""
    with pytest.warns(gb.GenbootWarning, match="instruments are weak for 'x'"):
        gb.bootstrap(gb.Model(formula, data), 200, n_inner=0, rng=0).save(tmp_path / "boot")
    assert "instruments are weak" in str(gb.load(tmp_path / "boot").summary())


def test_prediction_and_cross_validation_need_no_instruments(data):
    model = gb.Model(FORMULA, data)
    boot = gb.bootstrap(model, 100, n_inner=20, rng=0)
    assert_allclose(boot.predict({"w": [1], "x": [2]}).draws[:, 0], boot.draws @ [1, 1, 2])
    folds, X = data.g.to_numpy() % 3, model.design()
    fits = np.array(
        [two_stages(X, model.instruments, data.y, 1.0 * (folds != k)) for k in range(3)]
    )
    errors = data.y - np.sum(X * fits[folds], axis=1)
    assert_allclose(gb.cross_validate(model, folds=folds).mean, np.mean(errors**2))
    assert model.fingerprint() != gb.Model("y ~ w + [x ~ z1 + z1:z2]", data).fingerprint()


def test_an_instrument_of_one_row_decides_the_slope(data):
    model = gb.Model("y ~ [x ~ z]", data.assign(z=data.x == data.x.max()))
    with pytest.warns(gb.GenbootWarning, match="One row alone decides 'Intercept', 'x'"):
        assert gb.bootstrap(model, 100, n_inner=0, rng=0).standard_error.isna().all()


def test_warnings_about_the_formula(data):
    with pytest.warns(gb.GenbootWarning, match="'x:w' is taken as exogenous"):
        gb.Model("y ~ x:w + [x ~ z1]", data)
    with pytest.warns(gb.GenbootWarning, match="Dropped the instrument 'one'"):
        assert gb.Model("y ~ [x ~ one + z1]", data).instruments.shape[1] == 2


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ [x + v ~ z1]", {}, "too few instruments: 1 for 2"),
        ("y ~ [k ~ z1]", {}, "too few instruments: 1 for 2"),
        ("y ~ w + [x ~ w]", {}, "too few instruments: 0 for 1"),
        ("y ~ [x ~ 1]", {}, "too few instruments: 0 for 1"),
        ("y ~ w + [x ~ I(2 * w)]", {}, "too few.*collinear with the exogenous"),
        ("y ~ [x ~ sqrt(g)] | g", {}, "too few.*absorbed effects"),
        ("y ~ [I(resid) ~ z1]", {}, "do not identify"),
        ("y ~ w + [I(2 * w) ~ z1]", {}, "No endogenous term is left"),
        ("y ~ x + [x ~ z1]", {}, "also stands outside"),
        ("y ~ [x ~ x + z1]", {}, "its own instruments"),
        ("y ~ [x ~ y]", {}, "cannot stand inside"),
        ("y ~ [x ~ z1] + [v ~ z2]", {}, "one pair of brackets"),
        ("y ~ w * [x ~ z1]", {}, "one pair of brackets"),
        ("y ~ [x ~ ]", {}, "too few instruments"),
        ("y ~ [x ~ z1", {}, "brackets"),
        ("size ~ [x ~ z1]", {"family": "poisson"}, "does not work with this poisson"),
        (FORMULA, {"penalty": "lasso"}, "takes no penalty"),
    ],
)
def test_refusals(data, formula, options, message):
    data = data.assign(resid=smf.ols("x ~ z1", data).fit().resid)
    with pytest.raises(gb.GenbootError, match=message):
        gb.Model(formula, data, **options)


def test_leaving_one_out_refits_both_stages(data):
    model = gb.Model(FORMULA, data := data[:60])
    X, Z = model.design(), model.instruments
    expected = [X[i] @ two_stages(X, Z, data.y, 1.0 * (np.arange(60) != i)) for i in range(60)]
    assert_allclose(gb.cross_validate(model, folds="loo").held_out, expected, 1e-8)
