"""Probit, cloglog, negative binomial, Tweedie, ordinal and multinomial models."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import nbinom
from simulated import quietly
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app
from genboot.sklearn import PenalisedClassifier, PenalisedRegressor
from genboot.solvers import exact_solver
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.weights import Point

N = 200
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 2))
LINEAR = X @ [0.7, -0.3]
LEVELS = np.digitize(LINEAR + RNG.logistic(size=N), [-1, 0, 1])
COUNTS = RNG.poisson(np.exp(1 + LINEAR) * RNG.gamma(2, 0.5, N))
WEIGHTS = RNG.poisson(1, N)
DESIGN = sm.add_constant(X)


def multinomial_peer():
    return LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)


@pytest.mark.parametrize(
    "name",
    [
        "swisslabor_probit",
        "psid_tweedie",
        "biochemists_negbin",
        "housing_ordinal",
        "chile_multinomial",
    ],
)
def test_rs_fits_and_spreads(reference, name):
    case, data = reference(name, "analyses")
    family = gb.Tweedie(case["power"]) if "power" in case else case["kind"]
    model, errors = gb.Model(case["formula"], data, family), np.array(case["bootstrap_se"])
    assert model.terms == case["terms"]
    assert_allclose((gb.solve(model) - case["coef"]) / errors, 0, atol=1e-4)
    weighted = gb.solve(model, case["weights"])
    assert_allclose((weighted - case["weighted_coef"]) / errors, 0, atol=1e-4)
    boot = gb.bootstrap(model, case["n_resamples"], n_inner=0, rng=1)
    gaps = (boot.standard_error - errors) / case["bootstrap_se_mc_error"]
    assert_allclose(gaps, 0, atol=4 * np.sqrt(2))  # both have that Monte Carlo error
    exact = gb.solve(model, boot.weights(range(10)))
    assert_allclose((boot.draws[:10] - exact) / errors, 0, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "peer", "y"),
    [
        ("probit", sm.families.Binomial(sm.families.links.Probit()), LEVELS > 1),
        ("cloglog", sm.families.Binomial(sm.families.links.CLogLog()), LEVELS > 1),
        (gb.Tweedie(1.2), sm.families.Tweedie(var_power=1.2), COUNTS * 1.3),
    ],
)
def test_links_against_statsmodels(family, peer, y):
    offset = X[:, 0] ** 2 / 5
    fit = sm.GLM(y * 1.0, DESIGN, peer, offset=offset, freq_weights=WEIGHTS).fit(tol=1e-13)
    model = gb.Model.from_arrays(X, y, family, offset=offset)
    assert_allclose(gb.solve(model, WEIGHTS), fit.params, atol=1e-6)


@pytest.mark.parametrize("family", ["negbin", "ordinal", "multinomial"])
def test_closed_forms_are_the_derivatives_of_the_loss(family):
    model = gb.Model.from_arrays(X, COUNTS if family == "negbin" else LEVELS, family)
    ours = exact_solver(model).full_fit(Point(0.0, 0.0)).derivatives
    # Lost levels tie cut points, and a long move takes α below 0.
    weights = WEIGHTS * np.array([LEVELS >= 0, LEVELS != 0, LEVELS != 2, LEVELS % 3 == 0])
    delta = np.random.default_rng(1).normal(size=(4, len(model.terms)))
    delta[0, -1] = -20 * (family == "negbin") * np.sign(ours.objective.basis[-1, -1])
    values, gradients, hessians = ours.evaluate(delta, weights)
    expected = Derivatives(ours.objective).values_and_gradients(delta, weights)
    assert_allclose(np.c_[values, gradients], np.column_stack(expected), atol=1e-9)
    for axis in np.eye(len(model.terms)):
        ahead, behind = (ours.evaluate(delta + h * axis, weights)[1] for h in (1e-5, -1e-5))
        assert_allclose(hessians @ axis, (ahead - behind) / 2e-5, atol=1e-5)
        assert_allclose(ours.within(axis[:, None])(delta, weights).ravel(), hessians @ axis @ axis)


@pytest.mark.parametrize("scale", [1, 10**6])
def test_negbin_maximises_scipys_likelihood(scale):
    y = np.random.default_rng(2).poisson(scale * (COUNTS + 0.5))
    fit = gb.solve(gb.Model.from_arrays(X, y, "negbin"), WEIGHTS)

    def likelihood(theta):
        mean, alpha = np.exp(DESIGN @ theta[:3]), theta[3]
        return WEIGHTS @ nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mean))

    slopes = [(likelihood(fit + step) - likelihood(fit - step)) / 2e-4 for step in np.eye(4) * 1e-4]
    assert_allclose(slopes, 0, atol=1e-3)


def test_no_overdispersion_is_an_estimate_of_zero():
    y = np.random.default_rng(5).poisson(np.exp(1 + LINEAR))
    boot = gb.bootstrap(gb.Model.from_arrays(X, y, "negbin"), 200, n_inner=0, rng=0)
    zero = boot.draws[:, -1] == 0
    assert boot.estimate["alpha"] == 0
    assert boot.draws[:, -1].min() == 0
    assert 0.5 < zero.mean() < 0.95
    assert boot.conf_int().loc["alpha", "lower"] == 0 < boot.conf_int().loc["alpha", "upper"]
    (first, *_) = np.flatnonzero(zero)
    poisson = sm.GLM(y, DESIGN, sm.families.Poisson(), freq_weights=boot.weights([first])[0]).fit()
    assert_allclose(boot.draws[first, :-1], poisson.params, atol=1e-4)


@pytest.mark.parametrize("family", ["negbin", "ordinal", "multinomial"])
def test_quick_draws_are_exact_with_rare_levels_and_distant_columns(family):
    rare = np.where((LEVELS == 2) & (np.cumsum(LEVELS == 2) > 3), 1, LEVELS)
    columns = np.column_stack([X[:, 0] + 2000, np.arange(N) < 12])
    model = gb.Model.from_arrays(columns, COUNTS if family == "negbin" else rare, family)
    with quietly():
        boot = gb.bootstrap(model, 100, n_inner=0, weights="multinomial", rng=0)
        exact = gb.solve(model, boot.weights(range(100)))
        errors = np.ma.masked_invalid(exact).std(axis=0).filled(1)
    assert_allclose(boot.draws / errors, exact / errors, rtol=0, atol=1e-3)


def test_an_ordinal_replicate_that_loses_a_level_is_the_fit_without_it():
    model = gb.Model.from_arrays(X, LEVELS, "ordinal")
    for level, limit in [(0, -np.inf), (2, None), (3, np.inf)]:
        kept = level != LEVELS
        smaller = gb.solve(gb.Model.from_arrays(X[kept], LEVELS[kept], "ordinal"))
        expected = np.insert(smaller, min(2 + level, 4), smaller[3] if limit is None else limit)
        with quietly():
            assert_allclose(gb.solve(model, kept * 1.0), expected, atol=1e-6)


def test_a_multinomial_replicate_that_loses_a_level_keeps_the_others():
    kept = LEVELS != 3
    with quietly():
        fit = gb.solve(gb.Model.from_arrays(X, LEVELS, "multinomial"), kept * 1.0)
    peer = multinomial_peer().fit(X[kept], LEVELS[kept])
    expected = np.column_stack([peer.intercept_, peer.coef_])
    assert_allclose(fit[:6], (expected[1:] - expected[0]).ravel(), atol=1e-6)
    assert_array_equal(fit[6:], [-np.inf, np.nan, np.nan])


def test_an_empty_cell_leaves_the_other_terms_finite():
    rare = (LEVELS != 2) & (np.arange(N) < 60)
    model = gb.Model.from_arrays(np.column_stack([X[:, 0], rare]), LEVELS, "multinomial")
    with quietly():
        fit = gb.solve(model)
    peer = sm.MNLogit(LEVELS, model.design()).fit(method="bfgs", gtol=1e-11, maxiter=999, disp=0)
    assert fit[model.terms.index("2:x2")] == -np.inf
    assert_allclose(np.delete(fit, 5), np.delete(peer.params.T.ravel(), 5), atol=1e-5)


def test_held_out_probabilities_are_scikit_learns_and_can_be_saved(tmp_path):
    folds, names = np.arange(N) % 3, np.array([*"abcd"])[LEVELS]
    model = gb.Model.from_arrays(X, names, "multinomial")
    splits = PredefinedSplit(folds)
    expected = cross_val_predict(multinomial_peer(), X, names, cv=splits, method="predict_proba")
    cv = gb.cross_validate(model, folds=folds)
    assert_allclose(cv.mean, 2 * log_loss(names, expected))
    brier = np.sum((np.eye(4)[LEVELS] - expected) ** 2) / N
    assert_allclose(gb.cross_validate(model, folds=folds, metric="brier").mean, brier)
    cv.save(tmp_path / "cv")
    held_out = gb.load(tmp_path / "cv").held_out
    pd.testing.assert_frame_equal(held_out, pd.DataFrame(expected, columns=[*"abcd"]), atol=1e-7)


def test_the_classifier_takes_many_classes():
    fitted = PenalisedClassifier(family="multinomial", lambdas=[0], cv=3, n_resamples=20)
    fitted, peer = fitted.fit(X, LEVELS), multinomial_peer().fit(X, LEVELS)
    assert_allclose(fitted.predict_proba(X), peer.predict_proba(X), atol=1e-6)
    assert_array_equal(fitted.predict(X), peer.predict(X))
    assert_allclose(fitted.coef_, peer.coef_[1:] - peer.coef_[0], atol=1e-6)
    limits = fitted.predict_interval(X[:5])
    assert (np.diff(np.insert(limits, 1, peer.predict_proba(X[:5]), axis=2)) > 0).all()


def test_the_regressor_takes_the_negative_binomial():
    fitted = PenalisedRegressor(family="negbin", lambdas=[0], cv=3, n_resamples=20).fit(X, COUNTS)
    peer = sm.NegativeBinomial(COUNTS, DESIGN).fit(method="bfgs", gtol=1e-9, disp=0)
    assert_allclose([fitted.intercept_, *fitted.coef_, fitted.dispersion_], peer.params, atol=1e-5)
    assert_allclose(fitted.predict(X), peer.predict(), rtol=1e-4)


def test_the_command_takes_a_power_and_an_order(tmp_path):
    words = np.array(["low", "fair", "good", "high"])
    frame = pd.DataFrame({"y": COUNTS, "grade": words[LEVELS], "x1": X[:, 0], "x2": X[:, 1]})
    frame.to_csv(file := tmp_path / "data.csv", index=False)
    for response, options, y, family in [
        ("y", "--family tweedie --power 1.2", COUNTS, gb.Tweedie(1.2)),
        (f"factor(grade, levels={words.tolist()})", "--family ordinal", LEVELS, "ordinal"),
    ]:
        arguments = [str(file), f"{response} ~ x1 + x2", *options.split(), "--format", "csv"]
        done = CliRunner().invoke(app, ["cv", *arguments])
        expected = gb.solve(gb.Model.from_arrays(X, y, family))
        assert_allclose(pd.read_csv(io.StringIO(done.stdout))["estimate"], expected)


@pytest.mark.parametrize("power", [1, 2, 0.5, np.nan])
def test_a_tweedie_power_lies_between_one_and_two(power):
    with pytest.raises(gb.GenbootError, match="power must lie strictly between 1 and 2"):
        gb.Tweedie(power)


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("ordinal", np.array([*"abcd"])[LEVELS], "needs an order.*words with none"),
        ("ordinal", np.ones(N), "constant"),
        ("negbin", COUNTS - 1, "cannot be negative"),
        ("tweedie", COUNTS - 1, "cannot be negative"),
        ("probit", LEVELS, "two-valued"),
    ],
)
def test_a_response_that_does_not_suit_is_refused(family, y, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.Model.from_arrays(X, y, family)
