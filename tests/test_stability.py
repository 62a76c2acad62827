"""Stability selection, against LARS and in simulation."""

import io

import numpy as np
import pytest
from sklearn.linear_model import lars_path

import genboot as gb
from genboot.procedures.cross_validation.folds import weighted_copies
from genboot.procedures.cross_validation.stability import _halves
from genboot.solvers import exact_solver
from genboot.weights import Grid


def planted(seed, n=150, p=200, family="gaussian", signal=1.0, **options):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    y = signal * x[:, :4] @ [1, -1, 1, -1] + rng.logistic(scale=0.5, size=n)
    y = y > 0 if family == "binomial" else y
    return gb.Model.from_arrays(x, y, family, **{"penalty": "lasso"} | options)


def test_frequencies_are_those_of_the_first_terms_that_lars_enters():
    model = planted(0, n=90, p=60, signal=0.3, cluster=np.arange(90) // 3)
    result = gb.stability_selection(model, n_pairs=6, rng=1)
    assert result.q == 5
    counts = np.zeros(60)
    for pair in range(6):
        halves = _halves(model.units, weighted_copies(model), 1, pair).training(range(2)) > 0
        assert (halves[0] != halves[1]).all()
        assert sorted(halves[0].reshape(30, 3).sum(axis=1)) == [0] * 15 + [3] * 15
        for rows in halves:
            x, y = model.design()[rows, 1:], model.response[rows]
            path = lars_path((x - x.mean(axis=0)) / x.std(axis=0), y - y.mean(), method="lasso")[2]
            entered = np.logical_or.accumulate(path.T != 0)
            counts += entered[np.argmax(entered.sum(axis=1) == 5)]
    np.testing.assert_allclose(result.frequencies, counts / 12)
    assert (np.diff(result.paths, axis=0) >= 0).all()


@pytest.mark.parametrize(("family", "n"), [("gaussian", 150), ("binomial", 300)])
def test_the_bound_holds_and_planted_signals_are_found(family, n):
    signals, found, false = {"x1", "x2", "x3", "x4"}, [], []
    for seed in range(10):
        result = gb.stability_selection(planted(seed, n, family=family), 25, rng=seed)
        found.append(len(signals & set(result.selected)))
        false.append(len(set(result.selected) - signals))
    assert np.mean(false) <= result.bound <= 1
    assert np.mean(found) > 3.8


def test_a_dominant_term_does_not_keep_the_others_out():
    model = planted(1, p=40)
    x = model.design()[:, 1:]
    model = gb.Model.from_arrays(x, model.response + 1e5 * x[:, 9], penalty="lasso")
    assert gb.stability_selection(model, 5, rng=0).frequencies.sum() == pytest.approx(4)


def test_unpenalised_terms_are_not_candidates():
    model = planted(2, p=51, penalty=gb.ElasticNet(0.8, factors={"x1": 0}))
    result = gb.stability_selection(model, 10, rng=0)
    assert (len(result.candidates), result.q, result.selected) == (50, 5, ["x2", "x3", "x4"])


def test_the_result_saves_loads_and_plots(tmp_path):
    result = gb.stability_selection(planted(3), 10, rng=0)
    result.save(tmp_path / "result")
    loaded = gb.load(tmp_path / "result")
    assert repr(loaded) == repr(result)
    assert "assumes" in repr(loaded)
    loaded.plot().savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("penalty", "options", "message"),
    [
        (None, {}, "needs penalty='lasso'"),
        ("ridge", {}, "needs penalty='lasso'"),
        ("lasso", {"threshold": 0.5}, "above 0.5"),
        ("lasso", {"max_false": 0}, "positive"),
        ("lasso", {"max_false": 0.1}, "at least 0.2"),
        ("lasso", {"max_false": 100}, "all 10 terms"),
        ("lasso", {"n_pairs": 0}, "n_pairs"),
    ],
)
def test_refusals_name_their_cause(penalty, options, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.stability_selection(planted(0, p=10, penalty=penalty), **options)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_tall_path_from_its_moments_is_the_path_from_its_rows(intercept):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 4)) * [1, 1e3, 1, 1] + [0, 0, 5, 0]
    y, weights = x @ [0.1, 2e-4, 0.05, 0] + rng.normal(size=6000), rng.poisson(1, (2, 6000)) * 1.0
    x[:, 3] = weights[0] == 0  # constant in the first replicate
    model = gb.Model.from_arrays(x, y, intercept=intercept, penalty="lasso")
    path, grid = exact_solver(model).path, Grid.of(np.geomspace(0.3, 1e-3, 8), 0)
    found = path.solve_until(weights, grid, 9).coefficients
    np.testing.assert_allclose(found, path.solve(weights, grid).coefficients, 1e-6, 1e-10)
