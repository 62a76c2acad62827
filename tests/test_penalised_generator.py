"""The generator over weights, λ and folds."""

from dataclasses import replace

import numpy as np
import pytest

import genboot as gb

GRID = np.geomspace(1, 0.002, 30)


def data(n=200, p=10):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * np.sqrt(0.5)
    return x * np.geomspace(0.01, 100, p) + 5, x[:, :3] @ [1, -2, 1] + rng.normal(size=n) + 100


@pytest.fixture(scope="module")
def generator():
    model = gb.Model.from_arrays(*data(), penalty="lasso")
    return gb.train(model, lambdas=GRID, folds=5, rng=0)


def test_training_lowers_the_error_and_passes_the_audit(generator):
    assert generator.audit.passed
    assert generator.audit.curve_error < 0.005
    assert generator.history.error.min() < generator.history.error.iloc[0] / 2
    assert generator.audit.error < generator.audit.linear_error / 10


@pytest.mark.parametrize("lam", [0.002, 0.0123, 0.1, 0.31, 1])
def test_any_lambda_in_range_gives_the_exact_fit_with_exact_zeros(generator, lam):
    weights = np.random.default_rng(1).multinomial(200, np.ones(200) / 200, 100)
    exact, generated = gb.solve(generator.model, weights, lam), generator(weights, lam)
    scale = gb.solve(generator.model, weights, 0).std(axis=0)
    assert np.sqrt(np.mean(((generated - exact) / scale) ** 2)) < 0.02
    assert (exact == 0).any()
    assert np.mean((exact == 0) != (generated == 0)) < 0.005


def test_a_lambda_outside_the_range_is_refused(generator):
    with pytest.raises(gb.GenbootError, match="outside"):
        generator(np.ones(200), lam=2)
    with pytest.raises(gb.GenbootError, match="outside"):
        gb.cross_validate(generator.model, [0.1, 1e-5], method=generator)


def test_curves_are_within_half_a_percent(generator):
    learned, exact = (
        gb.cross_validate(generator.model, GRID, 10, 10, method=method, rng=2)
        for method in (generator, "auto")
    )
    assert (learned.method, exact.method) == ("generator", "exact")
    np.testing.assert_allclose(learned.mean, exact.mean, rtol=0.005)
    np.testing.assert_allclose(learned.draws, exact.draws, rtol=0.005)
    np.testing.assert_allclose(learned.path, exact.path)
    assert not np.array_equal(learned.mean, exact.mean)


def test_it_serves_nested_folds_and_half_samples(generator):
    model, methods = generator.model, (generator, "exact")
    first, second = (gb.nested_cross_validate(model, GRID, 3, 3, method=m, rng=0) for m in methods)
    assert first.mean == pytest.approx(second.mean, rel=0.005)
    first, second = (gb.stability_selection(model, max_false=2, method=m, rng=0) for m in methods)
    assert first.selected == second.selected
    np.testing.assert_allclose(first.frequencies, second.frequencies, atol=0.06)


def test_a_poor_network_fails_on_the_curve_and_warns(generator):
    parameters = dict(generator.network.parameters)
    parameters["bias"] = parameters["bias"] - np.float32([0, 9, 0, 0])
    poor = replace(generator, network=replace(generator.network, parameters=parameters))
    with pytest.warns(gb.GenbootWarning, match="FAILED"):
        cv = gb.cross_validate(generator.model, GRID, 5, method=poor, rng=0)
    exact = gb.cross_validate(generator.model, GRID, 5, rng=0)
    assert cv.audit.curve_error == pytest.approx(np.abs(cv.mean / exact.mean - 1).max())
    assert cv.audit.curve_error > 0.005


def test_it_saves_and_loads_with_its_folds(generator, tmp_path):
    generator.save(tmp_path / "generator")
    loaded = gb.load(tmp_path / "generator", generator.model)
    weights = np.random.default_rng(3).exponential(size=200)
    np.testing.assert_array_equal(loaded(weights, 0.05), generator(weights, 0.05))
    assert str(loaded.summary()) == str(generator.summary())
    assert loaded.summary().facts["Folds"] == "5"


def test_a_binomial_elastic_net_with_a_rare_column():
    x, y = data(p=6)
    x[:, 5] = np.arange(200) < 6
    model = gb.Model.from_arrays(x, y > 100, "binomial", penalty=gb.ElasticNet(0.7), lam=0.03)
    boot = gb.bootstrap(model, 300, method="generator", rng=0)
    exact = gb.bootstrap(model, 300, method="exact", rng=0)
    np.testing.assert_allclose(boot.standard_error, exact.standard_error, rtol=0.02)
    assert boot.generator(1 - x[:, 5])[6] == 0


def test_an_unpenalised_model_trains_on_folds():
    model = gb.Model.from_arrays(*data(p=4))
    learned = gb.cross_validate(model, folds=5, method="generator", rng=0)
    assert learned.audit.passed
    assert learned.mean == pytest.approx(gb.cross_validate(model, folds=5, rng=0).mean, rel=0.005)
