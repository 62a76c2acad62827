"""Whole-fold metrics, held-out predictions, and the quick ways to solve many folds."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from simulated import model_of, regression
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, cross_val_predict

import genboot as gb
from genboot.solvers import exact_solver
from genboot.weights import Grid

LABELS = np.arange(200) % 5


def test_the_auc_a_function_and_held_out_match_scikit_learn():
    (X, y), model = regression("binomial"), model_of("binomial")
    peer = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    chance = cross_val_predict(peer, X, y, cv=PredefinedSplit(LABELS), method="predict_proba")[:, 1]
    for metric, function, more in [
        ("auc", metrics.roc_auc_score, True),
        (metrics.average_precision_score, metrics.average_precision_score, True),
        (metrics.log_loss, metrics.log_loss, False),
        (lambda y, p: (y - p) ** 2, metrics.brier_score_loss, False),
    ]:
        cv = gb.cross_validate(model, folds=LABELS, metric=metric)
        expected = [function(y[f == LABELS], chance[f == LABELS]) for f in range(5)]
        np.testing.assert_allclose(cv.fold_errors[:, 0], expected, rtol=1e-6)
        assert cv.greater_is_better == more
    np.testing.assert_allclose(cv.held_out, chance, atol=1e-7)


def test_the_best_auc_chooses_lambda_and_held_out_keeps_the_index(tmp_path):
    X, y = regression("binomial", 200, 6)
    data = pd.DataFrame(X, np.arange(200) + 1000).add_prefix("x").assign(y=y)
    data.iloc[3, 0] = np.nan
    model = gb.Model("y ~ .", data, "binomial", penalty="lasso")
    cv = gb.cross_validate(model, folds=LABELS, metric="auc")
    assert cv.lambda_1se >= cv.lambda_min == cv.lambdas[cv.mean.argmax()]
    assert cv.held_out.index.equals(data.index.drop(1003))
    folds = data.assign(fold=LABELS, chance=cv.held_out).dropna().groupby("fold")
    expected = [metrics.roc_auc_score(fold.y, fold.chance) for _, fold in folds]
    np.testing.assert_allclose(cv.fold_errors[:, cv.mean.argmax()], expected)
    cv.save(tmp_path / "cv.genboot")
    pd.testing.assert_series_equal(gb.load(tmp_path / "cv.genboot", model).held_out, cv.held_out)


def test_leave_one_out_pools_its_predictions_for_the_auc():
    model = model_of("binomial")
    cv = gb.cross_validate(model, folds="loo", metric="auc")
    assert cv.mean[0] == pytest.approx(metrics.roc_auc_score(model.response, cv.held_out))
    assert np.isnan(cv.se[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "auc"}, "binary response"),
        ({"metric": "roc"}, "concordance"),
        ({"metric": lambda y, p: 1 / 0}, "ZeroDivisionError"),
        ({"metric": lambda y, p: y[:2]}, "returned shape"),
        ({"metric": "mse", "measure": "mae"}, "only one"),
        ({"greater_is_better": True}, "for a function"),
    ],
)
def test_bad_metrics_are_refused(options, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.cross_validate(model_of(), **options)


def test_leave_one_out_least_squares_is_exact():
    X, y = regression(n=40)
    expected = cross_val_predict(LinearRegression(), X, y, cv=LeaveOneOut())
    cv = gb.cross_validate(gb.Model.from_arrays(X, y), folds="loo")
    np.testing.assert_allclose(cv.held_out, expected, atol=1e-10)
    assert cv.mean[0] == pytest.approx(((y - expected) ** 2).mean())


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_leave_one_out_in_one_step_matches_refits(family):
    X, y = regression(family, 3000)
    X[0], y[0] = (-6, 0, 6), 1  # so influential that it needs a refit
    design, peer = sm.add_constant(X), getattr(sm.families, family.title())()
    full = sm.GLM(y, design, peer).fit()
    linear = peer.link(gb.cross_validate(gb.Model.from_arrays(X, y, family), folds="loo").held_out)
    for i in np.argsort(-abs(linear - design @ full.params))[[0, 1, 2, 10, 100, 1000]]:
        refit = sm.GLM(np.delete(y, i), np.delete(design, i, 0), peer).fit()
        error = np.sqrt(design[i] @ full.cov_params() @ design[i])
        assert linear[i] == pytest.approx(design[i] @ refit.params, abs=1e-3 * error)


def test_leave_one_out_by_the_quick_solver_knows_a_lost_level():
    X, y = regression("binomial", 600)
    X[:, 2] = np.arange(600) < 3
    y[:3] = 1, 0, 0
    cv = gb.cross_validate(gb.Model.from_arrays(X, y, "binomial"), folds="loo")
    assert cv.held_out[0] == 0  # without its one event, the level's coefficient is −inf
    for i in (1, 5, 9):
        peer = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
        expected = peer.fit(np.delete(X, i, 0), np.delete(y, i)).predict_proba(X[[i]])[0, 1]
        assert cv.held_out[i] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(16))
def test_folds_solved_together_match_the_precise_paths(seed):
    """Among them are rare columns, huge counts and near separation, which do not all settle."""
    rng, family, n = np.random.default_rng(seed), ["binomial", "poisson"][seed % 2], 601
    X = rng.normal(size=(n, 8)) + rng.choice([0, 3]) * rng.normal(size=(n, 1))
    X[:, -1] = np.arange(n) < rng.choice([1, 3, 300])
    offset = rng.choice([0, 1]) * rng.normal(size=n)
    linear = offset + rng.choice([1, 6]) * np.tanh(X[:, 0]) + rng.choice([-3, 0, 8 * (seed % 2)])
    y = rng.poisson(np.exp(linear)) if seed % 2 else rng.logistic(size=n) < linear
    net = gb.ElasticNet(rng.choice([0, 0.5, 1, 1]), standardize=seed % 3 > 0)
    options = {"offset": offset, "case_weights": rng.exponential(size=n), "intercept": seed % 5 > 0}
    model = gb.Model.from_arrays(X * np.arange(1, 9), y, family, penalty=net, **options)
    solver, grid = exact_solver(model).path, Grid.of(np.geomspace(1, 1e-4, 40) * y.std(), 0)
    assert solver.fold_width(grid.lam) > 1
    count, order = [3, 5, 12][seed % 3], rng.permutation(n)
    weights, bounds = rng.poisson(3, (3, n)), np.linspace(0, n, count + 1).astype(int)
    labels = np.searchsorted(bounds, np.argsort(order), "right") - 1
    training = (weights[:, None] * (labels != np.arange(count)[:, None])).reshape(-1, n)
    found, expected = solver.solve_folds(weights, order, bounds, grid), solver.solve(training, grid)
    np.testing.assert_array_equal(found.status, expected.status)
    gaps = (found.coefficients - expected.coefficients) @ model.design().T
    fitted = model.family.mean(expected.coefficients @ model.design().T + offset)
    shares = training * model.weights / (training @ model.weights)[:, None]
    squares = np.vecdot(gaps**2 * model.family.variance(fitted), shares[:, None])
    assert np.sqrt(squares * n / 9).max() < 3e-3  # in standard errors
