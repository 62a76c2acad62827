"""The general solver for penalties that are not smooth."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import quietly, regression
from statsmodels.duration.hazard_regression import PHReg
from test_extensions import assert_kkt, spreads

import genboot as gb
from genboot.families import Binomial, Gaussian, Poisson


def twin(parent):
    """The same loss in a subclass, which the tuned path solver does not take."""
    return type("Twin", (parent,), {})()


@pytest.mark.parametrize(
    ("parent", "n", "p", "penalty"),
    [
        (Gaussian, 30, 50, gb.ElasticNet(1.0)),
        (Binomial, 150, 6, gb.ElasticNet(0.5, factors={"x1": 0, "x2": 3})),
        (Poisson, 150, 6, gb.ElasticNet(1.0, standardize=False)),
    ],
)
def test_it_agrees_with_the_tuned_solver(parent, n, p, penalty):
    X, y = regression(parent.name, n, p)
    X = (X + X[:, :1]) * np.geomspace(0.01, 1000, p) + 1e4
    tuned, general = (
        gb.Model.from_arrays(X, y, f, penalty=penalty) for f in (parent(), twin(parent))
    )
    weights = np.random.default_rng(0).exponential(size=(3, 1, n))
    lambdas = np.geomspace(0.5, 0.01, 6)
    expected, found = (gb.solve(model, weights, lambdas) for model in (tuned, general))
    assert_array_equal(found == 0, expected == 0)
    assert_allclose(found[..., 1:] * X.std(axis=0), expected[..., 1:] * X.std(axis=0), atol=1e-5)


def test_cross_validation_and_stability_agree_with_the_tuned_solver():
    X, y = regression("binomial", 150, 6)
    models = [gb.Model.from_arrays(X, y, f, penalty="lasso") for f in (Binomial(), twin(Binomial))]
    tuned, general = (gb.cross_validate(model, folds=3, rng=0) for model in models)
    assert_allclose(general.lambdas, tuned.lambdas, rtol=1e-4)
    assert_allclose(general.mean, tuned.mean, rtol=1e-4)
    tuned, general = (gb.stability_selection(model, 5, max_false=2, rng=0) for model in models)
    assert_allclose(general.frequencies, tuned.frequencies, atol=0.11)


@pytest.mark.parametrize(("n", "p"), [(150, 6), (30, 50)])
def test_the_cox_lasso_meets_its_optimality_conditions(n, p):
    X, y = regression("cox", n, p)
    model = gb.Model.from_arrays(X, y, "cox", penalty="lasso")
    lambdas = [0.3, 0.1, 0.05]
    for lam, theta in zip(lambdas, gb.solve(model, lam=lambdas), strict=True):
        gradient = -PHReg(y[:, 0], X, y[:, 1]).score(theta) / n
        assert_kkt(gradient, theta, X.std(axis=0), lam, 1)
    assert 0 < np.count_nonzero(theta) < p


def test_the_huber_lasso_meets_its_optimality_conditions():
    X, y = regression("huber", 150, 6)
    y[:5] += 1000
    model = gb.Model.from_arrays(X, y, gb.Huber(0.5), penalty="lasso", lam=0.05)
    boot, design = gb.bootstrap(model, 40, rng=0), model.design()
    for w, theta in zip(boot.weights(range(40)), boot.draws, strict=True):
        gradient = -(w * (y - design @ theta).clip(-0.5, 0.5)) @ design / 150
        assert_kkt(gradient, theta, spreads(model, w), 0.05, 1, 1e-6)


def test_a_loss_of_ones_own_takes_the_lasso():
    X, y = regression(n=100, p=6)

    def squared_error(theta, row):
        return (row["y"] - jnp.dot(row["x"], theta)) ** 2 / 2

    own = gb.Model.from_loss(squared_error, {"x": X, "y": y}, np.zeros(6), penalty="lasso")
    built_in = gb.Model.from_arrays(X, y, intercept=False, penalty=gb.ElasticNet(1.0, False))
    found, expected = (gb.cross_validate(m, [0.5, 0.1, 0], 4, 3, rng=0) for m in (own, built_in))
    assert_allclose(found.path, expected.path, atol=1e-7)
    assert_allclose(found.draws, expected.draws, rtol=1e-6)


def test_a_free_term_that_a_replicate_loses_is_marked_as_by_the_tuned_solver():
    X, y = regression("binomial", 150, 6)
    X[:, 0], y[:3] = np.arange(150) < 3, [0, 1, 1]
    options = {"penalty": gb.ElasticNet(1.0, factors={"x1": 0}), "lam": 0.03}
    with quietly():
        tuned, general = (
            gb.bootstrap(gb.Model.from_arrays(X, y, f, **options), 60, weights="multinomial", rng=0)
            for f in (Binomial(), twin(Binomial))
        )
    assert np.isinf(tuned.draws).any()
    assert_allclose(general.draws, tuned.draws, atol=1e-5)


def test_what_it_cannot_do_is_refused():
    X, y = regression("cox", 20, 2001)
    with pytest.raises(gb.GenbootError, match=r"No solver.*2,000 terms"):
        gb.solve(gb.Model.from_arrays(X, y, "cox", penalty="lasso", lam=1))
