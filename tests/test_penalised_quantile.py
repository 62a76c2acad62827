"""The check loss with a lasso, ridge or elastic net, solved exactly."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from sklearn.linear_model import QuantileRegressor
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app
from genboot.errors import GenbootError, GenbootWarning
from genboot.solvers import exact_solver


def simulated(n=80, p=5, discrete=False):
    rng = np.random.default_rng(n + p)
    X = rng.normal(size=(n, p)) * rng.uniform(0.2, 5, p) + 1
    X = X.round() if discrete else X
    y = X[:, 0] / X[:, 0].std() * 2 + rng.standard_t(3, n)
    return X, y.round() if discrete else y, rng.multinomial(n, np.ones(n) / n, 3) * 1.0


def spreads(X, weights):
    return np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0)))


def lasso(n=80, p=5, penalty="lasso"):
    return gb.Model.from_arrays(*simulated(n, p)[:2], "lad", penalty=penalty)


@pytest.mark.parametrize(
    "shape", [(80, 5, False), (80, 5, True), (20, 30, False), (1500, 3, False)]
)
@pytest.mark.parametrize("standardize", [False, True])
def test_the_lasso_reaches_scikit_learns_objective(shape, standardize):
    X, y, weights = simulated(*shape)
    model = gb.Model.from_arrays(X, y, "lad", penalty=gb.ElasticNet(1, standardize))
    for w, lam, tau in zip(weights, [0.2, 0.03, 1e-3], [0.5, 0.9, 0.23], strict=True):
        scales = spreads(X, w) if standardize else 1
        peer = QuantileRegressor(quantile=tau, alpha=lam).fit(X / scales, y, w)
        fits = np.array([gb.solve(model, w, lam, tau), [peer.intercept_, *peer.coef_ / scales]])
        residuals = y - fits[:, :1] - fits[:, 1:] @ X.T
        losses = (residuals * (tau - (residuals < 0))) @ w / w.sum()
        ours, theirs = losses + lam * np.abs(fits[:, 1:] * scales).sum(axis=1)
        assert ours == pytest.approx(theirs, rel=1e-8)
        if not shape[2]:
            np.testing.assert_array_equal(fits[0] == 0, np.abs(fits[1]) < 1e-10)


@pytest.mark.parametrize("shape", [(80, 5, False), (80, 5, True), (20, 30, False)])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_a_ridge_meets_its_optimality_conditions(shape, l1_ratio):
    X, y, weights = simulated(*shape)
    own, factors = np.linspace(0.5, 2, len(y)), np.r_[0, 0, 3, np.ones(shape[1] - 2)]
    net = gb.ElasticNet(l1_ratio, factors={"x1": 0, "x2": 3})
    model = gb.Model.from_arrays(X, y, "lad", penalty=net, case_weights=own)
    design = np.column_stack([np.ones(len(y)), X])
    for w, lam, tau in zip(weights, [0.5, 0.03, 1e-4], [0.5, 0.9, 0.23], strict=True):
        fit, shares = gb.solve(model, w, lam, tau), w * own / (w @ own)
        scales, residuals = np.r_[0, spreads(X, shares)], y - design @ fit
        l1, l2 = lam * factors * l1_ratio * scales, lam * factors * (1 - l1_ratio) * scales**2
        # The rows on the fit and the terms at zero may take any slope in their ranges.
        on, zero = np.abs(residuals) < 1e-7, fit == 0
        slope = (shares * ~on * (tau - (residuals < 0))) @ design - l2 * fit - l1 * np.sign(fit)
        columns = np.hstack([design[on].T * shares[on], np.diag(l1)[:, zero]])
        if columns.size:
            ends = [np.r_[[tau - k] * on.sum(), [1 - 2 * k] * zero.sum()] for k in (1, 0)]
            slope += columns @ lsq_linear(columns, -slope, ends, "bvls", tol=1e-14).x
        np.testing.assert_allclose(slope, 0, atol=1e-7)


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_no_penalty_and_an_overwhelming_one(penalty):
    model = lasso(penalty=penalty)  # an even count, whose median is a midpoint
    fits = gb.solve(model, lam=[0, 1e12])
    np.testing.assert_allclose(fits[0], gb.solve(model.replace(penalty=None)), atol=1e-9)
    np.testing.assert_allclose(fits[1], [np.median(model.response), *[0] * 5], atol=1e-8)
    with pytest.raises(GenbootError, match="Use a positive lam"):
        gb.bootstrap(lasso(20, 30, penalty), lam=0)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_a_lost_term_is_undetermined_if_free_and_zero_if_penalised(l1_ratio):
    X, y, _ = simulated(81)
    X[:, 1], X[:, 2] = np.arange(81) < 4, np.arange(81) < 2
    model = gb.Model.from_arrays(X, y, "lad", penalty=gb.ElasticNet(l1_ratio, factors={"x2": 0}))
    with pytest.warns(GenbootWarning, match="no finite estimate of 'x2'"):
        fit = gb.solve(model, np.arange(81) >= 4, lam=0.01)
    np.testing.assert_array_equal(np.isnan(fit), np.arange(6) == 2)
    assert fit[3] == 0


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_a_wild_response_counts_only_by_its_side(penalty):
    X, y, _ = simulated(81)
    fits = []
    for size in (1e3, 1e12):
        model = gb.Model.from_arrays(X, np.r_[size, y[1:]], "lad", penalty=penalty)
        fits.append(gb.solve(model, lam=0.02))
    np.testing.assert_allclose(*fits, atol=1e-7)


@pytest.mark.parametrize("penalty", ["lasso", gb.ElasticNet(0.3)])
def test_the_first_term_enters_at_the_largest_lambda(penalty):
    top = exact_solver(model := lasso(penalty=penalty)).largest_lambda()
    fits = gb.solve(model, lam=[top, 0.99 * top])
    assert np.count_nonzero(fits[:, 1:], axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_cross_validation_at_another_level(penalty, tmp_path):
    model = lasso(penalty=penalty)
    cv = gb.cross_validate(model, folds=3, eta=0.8, rng=1)
    same = model.replace(family=gb.Quantile(0.8))
    np.testing.assert_allclose(
        cv.mean[::20], gb.cross_validate(same, cv.lambdas[::20], 3, rng=1).mean
    )
    assert cv.mean.min() < 0.8 * cv.mean[0]
    assert "quantile (0.8)" in str(cv.summary())
    cv.save(tmp_path / "cv.gb")
    np.testing.assert_allclose(
        gb.load(tmp_path / "cv.gb", model).coef(0.0123), gb.solve(same, lam=0.0123)
    )


def test_nested_cross_validation_at_another_level():
    model, options = lasso(), {"lambdas": [0.1, 0.01], "folds": 3, "inner_folds": 3, "rng": 1}
    same = gb.nested_cross_validate(model.replace(family=gb.Quantile(0.8)), **options)
    assert gb.nested_cross_validate(model, eta=0.8, **options).mean == same.mean
    with pytest.raises(GenbootError, match="one eta"):
        gb.cross_validate(model, eta=[0.2, 0.8])
    with pytest.raises(GenbootError, match="no parameter eta"):
        gb.cross_validate(model.replace(family="gaussian"), eta=0.8)


def test_a_process_gives_a_spread_and_no_tests(tmp_path):
    model = lasso().replace(lam=0.05)
    process = gb.quantile_process(model, [0.25, 0.75], 200, rng=1)
    boot = gb.bootstrap(model.replace(lam=None), 200, lam=0.05, eta=0.75, rng=1)
    np.testing.assert_allclose(process.draws[:, 1], boot.draws)
    np.testing.assert_allclose(boot.draws[:3], gb.solve(model, boot.weights(range(3)), eta=0.75))
    process.save(tmp_path / "process.gb")
    for result in (process, gb.load(tmp_path / "process.gb", model)):
        summary = result.summary()
        assert "Spread" in summary.facts
        assert "p_constant" not in summary.table
        with pytest.warns(GenbootWarning, match="not valid confidence"):
            result.band()
        for test in (result.constancy_test, result.gap(0.75, 0.25).p_values):
            with pytest.raises(GenbootError, match="no valid test"):
                test()


def test_stability_selection_finds_the_signal():
    assert gb.stability_selection(lasso(100, 12), n_pairs=10, rng=1).selected == ["x1"]


def test_other_penalties_are_refused():
    with pytest.raises(GenbootError, match="at most a lasso, ridge or elastic net"):
        gb.solve(lasso(penalty=lambda theta: (theta**4).sum()), lam=0.1)


@pytest.mark.parametrize(
    "words",
    [
        "bootstrap --family quantile --tau 0.8 --lam 0.05 --resamples 99",
        "cv --family quantile --tau 0.8 --lambdas 0.1,0.01 --folds 3",
        "quantiles --taus 0.2,0.8 --lam 0.05 --resamples 99",
    ],
)
def test_the_commands(words, tmp_path):
    X, y, _ = simulated()
    pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1]}).to_csv(
        file := tmp_path / "d.csv", index=False
    )
    command, *options = f"{words} --penalty lasso --format json".split()
    result = CliRunner().invoke(app, [command, str(file), "y ~ a + b", *options])
    assert result.exit_code == 0, result.stderr
    assert "lasso" in str(json.loads(result.stdout))
