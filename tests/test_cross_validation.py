"""Cross-validation, its bootstrap and its nested form, against glmnet and plain loops."""

import io

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import PredefinedSplit
from statsmodels.duration.hazard_regression import PHReg

import genboot as gb
from genboot.procedures.cross_validation.folds import read_folds
from genboot.solvers.choose import exact_solver
from genboot.weights.grid import Point

RAW_LASSO = gb.ElasticNet(1, standardize=False)
GRID = np.geomspace(1, 0.005, 12)


def simulate(family="gaussian", n=120, p=6, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    eta = x[:, :3] @ [0.5, -1, 0.5]
    if family == "cox":
        return x, np.column_stack([rng.exponential(np.exp(-eta)), rng.random(n) < 0.7])
    draws = {
        "binomial": 1.0 * (rng.random(n) < expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(2, np.exp(eta) / 2),
    }
    return x, draws.get(family, eta + rng.normal(size=n))


def lasso(family="gaussian", penalty="lasso", **options):
    return gb.Model.from_arrays(*simulate(family), family, penalty=penalty, **options)


LABELS = np.arange(120) % 5


@pytest.mark.parametrize("name", ["diabetes_lasso", "parkinsons_binomial_lasso_wide"])
def test_matches_cv_glmnet_in_any_grid_order(reference, name):
    case, data = reference(name)
    model = gb.Model(case["formula"], data, case["family"], penalty="lasso")
    shuffled = np.random.default_rng(0).permutation(case["lambdas"])
    cv = gb.cross_validate(model, shuffled, case["foldid"])
    np.testing.assert_array_equal(cv.lambdas, case["lambdas"])
    np.testing.assert_allclose(cv.mean, case["cv_mean"], rtol=1e-5)
    np.testing.assert_allclose(cv.se, case["cv_se"], rtol=1e-5)
    assert (cv.lambda_min, cv.lambda_1se) == (case["lambda_min"], case["lambda_1se"])
    scale = model.design().std(axis=0)
    expected = np.array(case["path"]) * scale
    np.testing.assert_allclose(cv.path * scale, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(120, 6), (40, 100), (3000, 4)])
def test_fold_errors_match_scikit_learn(shape):
    x, y = simulate("gaussian", *shape)
    labels, y = np.arange(len(y)) % 5, y + 1e4
    peer = LassoCV(alphas=GRID, cv=PredefinedSplit(labels), tol=1e-12, max_iter=10**6).fit(x, y)
    cv = gb.cross_validate(gb.Model.from_arrays(x, y, penalty=RAW_LASSO), GRID, labels)
    np.testing.assert_allclose(cv.fold_errors, peer.mse_path_.T, rtol=1e-6)
    assert cv.lambda_min == peer.alpha_
    np.testing.assert_allclose(cv.predict(x[:5]), peer.predict(x[:5]), atol=1e-6)


def test_leave_one_out_matches_the_press_formula():
    x, y = simulate()
    model = gb.Model.from_arrays(x, y)
    hat = model.design() @ np.linalg.pinv(model.design())
    squares = ((y - hat @ y) / (1 - np.diag(hat))) ** 2
    cv = gb.cross_validate(model, folds="loo")
    assert cv.lambdas.tolist() == [0]
    np.testing.assert_allclose([cv.mean[0], cv.se[0]], [squares.mean(), squares.std() / 119**0.5])


@pytest.mark.parametrize(
    ("family", "penalty", "measure", "metric"),
    [
        ("poisson", "lasso", "deviance", metrics.mean_poisson_deviance),
        ("gamma", "ridge", "deviance", metrics.mean_gamma_deviance),
        ("lad", None, "deviance", metrics.mean_absolute_error),
        ("huber", "ridge", "mae", metrics.mean_absolute_error),
        ("binomial", "ridge", "mse", metrics.brier_score_loss),
        (
            "binomial",
            None,
            "misclassification",
            lambda y, p, **weights: metrics.zero_one_loss(y, p > 0.5, **weights),
        ),
        ("gaussian", "lasso", lambda y, p: abs(y - p), metrics.mean_absolute_error),
    ],
)
def test_measures_match_scikit_learn(family, penalty, measure, metric):
    rng = np.random.default_rng(1)
    own, offset = rng.uniform(0.5, 2, 120), 0.2 * rng.normal(size=120)
    model = lasso(family, penalty, case_weights=own, offset=offset)
    lam = 0.05 if penalty else None
    cv = gb.cross_validate(model, lam, LABELS, measure=measure)
    fits = gb.solve(model, np.arange(5)[:, None] != LABELS, lam=lam)
    predicted = model.family.mean(np.sum(model.design() * fits[LABELS], axis=1) + offset)
    assert cv.mean[0] == pytest.approx(metric(model.response, predicted, sample_weight=own))


def test_cox_error_is_the_cross_validated_partial_likelihood():
    x, y = simulate("cox")
    cv = gb.cross_validate(gb.Model.from_arrays(x, y, "cox"), folds=LABELS)
    whole, total = PHReg(y[:, 0], x, y[:, 1]), 0
    for fold in range(5):
        rest = PHReg(y[fold != LABELS, 0], x[fold != LABELS], y[fold != LABELS, 1])
        fit = rest.fit().params
        total -= 2 * (whole.loglike(fit) - rest.loglike(fit))
    assert cv.mean[0] == pytest.approx(total / 120, rel=1e-6)


def test_a_loss_of_ones_own_is_scored_like_the_built_in():
    x, y = simulate()

    def loss(theta, row):
        return (row["y"] - row["x"] @ theta) ** 2 / 2

    own = gb.Model.from_loss(loss, {"x": x, "y": y}, np.zeros(6), penalty="ridge")
    built_in = gb.Model.from_arrays(x, y, intercept=False, penalty=gb.ElasticNet(0, False))
    first, second = (gb.cross_validate(m, GRID[:3], LABELS, 4, rng=0) for m in (own, built_in))
    np.testing.assert_allclose(first.mean, second.mean, rtol=1e-6)
    np.testing.assert_allclose(first.draws, second.draws, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "penalty"),
    [
        ("gaussian", "lasso"),
        ("gaussian", "ridge"),
        ("gaussian", gb.ElasticNet(0.5)),
        ("binomial", "ridge"),
        ("poisson", "lasso"),
        ("gamma", "ridge"),
        ("cox", "ridge"),
    ],
)
def test_the_automatic_grid_runs_from_no_fit_to_no_penalty(family, penalty):
    x, y = simulate(family)
    y = y * 1e6 if family == "gaussian" else y
    cv = gb.cross_validate(gb.Model.from_arrays(x * 50, y, family, penalty=penalty), folds=3, rng=0)
    free = gb.solve(gb.Model.from_arrays(x * 50, y, family))[-6:]
    assert np.abs(cv.path[0, -6:]).max() < 0.01 * np.abs(free).max()
    assert np.abs(cv.path[-1, -6:] - free).max() < 0.01 * np.abs(free).max()


def test_the_automatic_grid_respects_the_weights():
    x, y = simulate()
    counts = np.random.default_rng(2).poisson(2, 120)
    weighted = gb.Model.from_arrays(x, y, penalty="lasso", case_weights=counts)
    long = gb.Model.from_arrays(x.repeat(counts, 0), y.repeat(counts), penalty="lasso")
    first = gb.cross_validate(weighted, folds=LABELS)
    second = gb.cross_validate(long, folds=LABELS.repeat(counts))
    np.testing.assert_allclose(first.lambdas, second.lambdas)
    np.testing.assert_allclose([first.mean, first.se], [second.mean, second.se])
    assert np.count_nonzero(first.path[:2, 1:], axis=1).tolist() == [0, 1]


def test_the_automatic_grid_goes_on_while_the_error_falls():
    x, noise = simulate("gaussian", 80, 100)
    model = gb.Model.from_arrays(x, 3000 * x[:, 9] + noise, penalty="lasso")
    cv = gb.cross_validate(model, rng=0)
    assert cv.lambdas[-1] < cv.lambda_min
    assert cv.mean.min() < 2


def test_frequencies_are_cross_validated_as_individuals():
    table = pd.DataFrame({"x": [0, 0, 1, 1, 2, 2], "y": [0, 1] * 3, "n": [30, 9, 20, 21, 8, 32]})
    short = gb.Model("y ~ x", table, "binomial", frequencies="n", penalty="lasso")
    long = gb.Model("y ~ x", table.loc[table.index.repeat(table.n)], "binomial", penalty="lasso")
    first, second = (gb.cross_validate(model, GRID, "loo") for model in (short, long))
    np.testing.assert_allclose([first.mean, first.se], [second.mean, second.se], rtol=1e-6)
    first, second = (gb.cross_validate(model, GRID, repeats=400, rng=0) for model in (short, long))
    np.testing.assert_allclose(first.mean, second.mean, rtol=0.005)
    np.testing.assert_allclose(first.se, second.se, rtol=0.1)


def test_random_folds_keep_clusters_whole_and_share_out_strata():
    cluster, strata = np.arange(120) // 3, np.arange(120) // 30
    model = lasso(cluster=cluster, resample_within=strata)
    folds = read_folds(model, 5, seed=0, repeats=2)
    held = 1 - folds.training(range(10))
    assert (held.reshape(2, 5, 120).sum(axis=1) == 1).all()
    assert (np.ptp(held.reshape(10, 40, 3), axis=2) == 0).all()
    assert (held.reshape(10, 4, 30).sum(axis=2) == 6).all()
    assert len(gb.cross_validate(model, GRID, "loo").fold_errors) == 40


def test_repeats_average_the_curve_without_shrinking_its_standard_error():
    model = lasso()
    cv = gb.cross_validate(model, GRID, 5, repeats=3, rng=4)
    training = read_folds(model, 5, 4, 3).training(range(15)).reshape(3, 5, 120)
    parts = [gb.cross_validate(model, GRID, labels) for labels in training.argmin(axis=1)]
    np.testing.assert_allclose(cv.mean, np.mean([part.mean for part in parts], axis=0))
    np.testing.assert_allclose(cv.se**2, np.mean([part.se**2 for part in parts], axis=0))


@pytest.mark.parametrize(
    ("family", "penalty"), [("gaussian", "lasso"), ("binomial", "lasso"), ("gamma", None)]
)
def test_a_resampled_curve_is_the_cross_validation_of_the_resample(family, penalty):
    model, grid = lasso(family, penalty), GRID if penalty else None
    cv = gb.cross_validate(model, grid, LABELS, 20, rng=3)
    fixed = model.replace(lam=0.1) if penalty else model
    counts = gb.bootstrap(fixed, 20, rng=3).weights([17])[0].astype(int)
    x, y = simulate(family)
    resample = gb.Model.from_arrays(x.repeat(counts, 0), y.repeat(counts), family, penalty=penalty)
    expected = gb.cross_validate(resample, grid, LABELS.repeat(counts)).mean
    np.testing.assert_allclose(cv.draws[17], expected, rtol=1e-6 if penalty else 1e-3)


def test_the_band_is_centred_on_the_plain_curve():
    cv = gb.cross_validate(lasso(), GRID, LABELS, 400, rng=0)
    assert np.median(cv.draws[:, -1]) > cv.mean[-1]
    narrow, wide = cv.band(0.02), cv.band(0.95)
    np.testing.assert_allclose(narrow.mean(axis=1), cv.mean, rtol=0.01)
    np.testing.assert_allclose(wide.upper - wide.lower, 3.92 * cv.draws.std(axis=0), rtol=0.15)
    assert set(cv.lambda_draws) <= set(GRID)
    assert "not a confidence interval" in " ".join(cv.summary().notes)


def test_draws_depend_on_the_seed_alone():
    model = lasso()
    many = gb.cross_validate(model, GRID, 4, 300, rng=5, n_jobs=2)
    with joblib.parallel_config(backend="loky"):
        few = gb.cross_validate(model, GRID, 4, 7, rng=5, n_jobs=2)
    np.testing.assert_allclose(few.draws, many.draws[:7])


def test_rows_that_no_fit_can_predict_are_left_out_and_counted():
    x, y = simulate()
    x[:, 5] = np.isin(np.arange(120), [0, 5])
    model = gb.Model.from_arrays(x, y, penalty=gb.ElasticNet(1, factors={"x6": 0}))
    with pytest.warns(gb.GenbootWarning, match="2 held-out rows"):
        cv = gb.cross_validate(model, GRID, LABELS)
    fit, rows = gb.solve(model.replace(penalty="lasso"), LABELS != 0, GRID), np.arange(10, 120, 5)
    expected = ((fit @ model.design()[rows].T - y[rows]) ** 2).mean(axis=1)
    np.testing.assert_allclose(cv.fold_errors[0], expected)


def test_a_fold_that_diverges_gives_an_infinite_error_and_a_warning():
    x, y = simulate("poisson")
    x[:, 5], y[:4] = np.arange(120) < 4, [3, 0, 0, 0]
    with pytest.warns(gb.GenbootWarning, match="not finite"):
        cv = gb.cross_validate(gb.Model.from_arrays(x, y, "poisson"), folds=LABELS)
    assert cv.mean[0] == np.inf
    assert np.isfinite(cv.fold_errors[1:]).all()


def test_resamples_that_lose_a_term_are_counted():
    x, y = simulate()
    x[:, 5] = np.arange(120) < 3
    with pytest.warns(gb.GenbootWarning, match=r"of 50 resamples.*mammen"):
        cv = gb.cross_validate(gb.Model.from_arrays(x, y), None, LABELS, 50, rng=0)
    assert np.isfinite(cv.draws).all()


def test_coefficients_off_the_grid_are_solved_exactly():
    x, y = simulate()
    cv = gb.cross_validate(lasso(penalty=RAW_LASSO), GRID, LABELS)
    peer = Lasso(0.123, tol=1e-12).fit(x, y)
    np.testing.assert_allclose(cv.coef(0.123), [peer.intercept_, *peer.coef_], atol=1e-8)
    np.testing.assert_allclose(cv.predict(x, 0.123), peer.predict(x), atol=1e-8)
    assert cv.coef("1se").equals(cv.coef(cv.lambda_1se))


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_nested_error_matches_a_plain_loop(rule):
    x, y = simulate(n=40)
    labels = np.arange(40) % 4
    model = gb.Model.from_arrays(x, y, penalty="lasso")
    nested = gb.nested_cross_validate(model, GRID, labels, 30, rule=rule)
    errors = np.empty(40)
    for fold in range(4):
        rest, held = labels != fold, labels == fold
        inner = gb.cross_validate(
            gb.Model.from_arrays(x[rest], y[rest], penalty="lasso"), GRID, "loo"
        )
        errors[held] = (inner.predict(x[held], rule) - y[held]) ** 2
        assert nested.fold_lambdas[fold] == getattr(inner, f"lambda_{rule}")
    assert nested.mean == pytest.approx(errors.mean())


def test_nesting_removes_the_optimism_on_pure_noise():
    plain, nested = [], []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        model = gb.Model.from_arrays(
            rng.normal(size=(30, 40)), rng.normal(size=30), penalty="lasso"
        )
        result = gb.nested_cross_validate(model, GRID, 5, 5, rng=seed)
        plain.append(result.cv.mean.min() / model.response.var())
        nested.append(result.mean / model.response.var())
    assert np.mean(plain) + 0.05 < np.mean(nested)
    assert np.mean(nested) > 1


def test_results_save_load_and_plot(tmp_path):
    model = lasso(names=["$x$", "<b>", "c", "d", "e", "f"])
    results = [
        gb.cross_validate(model, [*GRID, 0], 4, 30),
        gb.cross_validate(model.replace(penalty=None), None, 4, 30),
        gb.nested_cross_validate(model, GRID, 3, 3),
    ]
    for result in results:
        result.save(tmp_path / "result")
        loaded = gb.load(tmp_path / "result")
        assert repr(loaded) == repr(result)
        assert "<b>" not in loaded._repr_html_()
        loaded.plot().savefig(io.BytesIO())
    results[0].plot_path().savefig(io.BytesIO())
    results[0].save(tmp_path / "result")
    x = simulate()[0]
    assert (gb.load(tmp_path / "result", model).predict(x) == results[0].predict(x)).all()
    with pytest.raises(gb.GenbootError, match="needs the data"):
        gb.load(tmp_path / "result").predict(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": 61}, "61 folds need as many"),
        ({"folds": LABELS}, "splits a cluster"),
        ({"folds": LABELS[:7]}, "7 labels"),
        ({"folds": 0 * LABELS}, "two different labels"),
        ({"folds": np.where(LABELS, 1, np.nan)}, "no label for 24"),
        ({"folds": "loo", "repeats": 2}, "Only random folds"),
        ({"lambdas": []}, "empty"),
        ({"lambdas": [1, -1]}, "at least 0"),
        ({"measure": "auc"}, "must be one of"),
        ({"measure": "misclassification"}, "binomial"),
        ({"measure": metrics.mean_squared_error}, "for each row"),
        ({"n_resamples": 10**9}, "limit is"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.cross_validate(lasso(cluster=np.arange(120) // 2), **options)


def test_an_unpenalised_model_has_nothing_to_tune():
    with pytest.raises(gb.GenbootError, match="needs a model with a penalty"):
        gb.cross_validate(lasso(penalty=None), GRID)
    with pytest.raises(gb.GenbootError, match="nothing to tune"):
        gb.nested_cross_validate(lasso(penalty=None))


def test_a_lasso_bootstrap_matches_refits_and_reports_selection():
    x, y = simulate()
    boot = gb.bootstrap(lasso(penalty=RAW_LASSO, lam=0.1), 200, rng=0)
    peer = Lasso(0.1, tol=1e-12).fit(x, y, boot.weights([5])[0])
    np.testing.assert_allclose(boot.draws[5], [peer.intercept_, *peer.coef_], atol=1e-7)
    summary = boot.summary()
    assert any(
        np.allclose(column, (boot.draws != 0).mean(axis=0)) for column in summary.table.T.values
    )
    assert "confidence" in " ".join(summary.notes)


@pytest.mark.parametrize("standardize", [True, False])
def test_ridge_influence_is_the_derivative_in_each_weight(standardize):
    model = lasso("poisson", gb.ElasticNet(0, standardize), case_weights=1.0 + LABELS)
    nudges = 1e-3 * np.eye(120)[:8]
    slopes = (gb.solve(model, 1 + nudges, 0.5) - gb.solve(model, 1 - nudges, 0.5)) / 2e-3
    np.testing.assert_allclose(
        exact_solver(model).fit(Point(0.5, 0.0)).influence()[:8], slopes, atol=1e-5
    )


def test_separation_is_refused_only_for_unpenalised_terms():
    x = simulate()[0]
    model = gb.Model.from_arrays(x, x[:, 0] > 0, "binomial", penalty="lasso", lam=0.01)
    assert np.isfinite(gb.solve(model)).all()
    with pytest.raises(gb.GenbootError, match=r"separation.*x1"):
        gb.solve(model.replace(penalty=gb.ElasticNet(1, factors={"x1": 0})))


@pytest.mark.parametrize("weights", ["multinomial", "dirichlet"])
def test_frequencies_are_resampled_as_individuals_within_their_folds(weights):
    rng = np.random.default_rng(0)
    X, y, counts = rng.normal(size=(12, 6)), rng.normal(size=12), np.full(12, 8)
    table = gb.Model.from_arrays(X, y, frequencies=counts)
    long = gb.Model.from_arrays(X.repeat(counts, axis=0), y.repeat(counts))

    def excess(model):
        """Resampled errors over plain ones. Scaling all of a row at once gives under 1."""
        ridge = model.replace(penalty="ridge")
        cv = gb.cross_validate(ridge, [0.05], 3, 100, repeats=10, weights=weights, rng=1)
        return cv.draws.mean() / cv.mean[0]

    assert excess(table) == pytest.approx(excess(long), abs=0.05)
