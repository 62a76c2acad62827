from dataclasses import replace

import numpy as np
import pytest

import genboot as gb
from genboot.generator.audit import Comparison
from genboot.weights.grid import Grid

TAUS = np.arange(2, 19, 2) / 20


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = x.sum(axis=1) + rng.standard_t(3, 2000) * (1 + 0.3 * np.abs(x[:, 0]))
    return gb.Model.from_arrays(x * [1, 1e-4, 1e5, 1] + [0, 0, 0, 1e3], 1e6 * y, family="lad")


@pytest.fixture(scope="module")
def generator(model):
    return gb.train(model, etas=[0.1, 0.9], rng=1, max_steps=50)


def test_one_generator_serves_any_level_in_its_range(model, generator):
    assert generator.audit.passed
    assert generator.audit.error < 0.5 * generator.audit.linear_error
    weights = np.random.default_rng(2).multinomial(2000, np.full(2000, 1 / 2000), 300)
    exact = gb.solve(model, weights, eta=0.37)
    misses = (generator(weights, eta=0.37) - exact) / exact.std(axis=0)
    assert np.sqrt(np.mean(misses**2, axis=0)).max() < 0.2
    with pytest.raises(gb.GenbootError, match="outside the generator's trained range"):
        generator(weights, eta=0.95)


def test_the_process_has_the_exact_standard_errors_at_every_level(model, generator):
    generated = gb.quantile_process(model, TAUS, 1000, method=generator, rng=3)
    exact = gb.quantile_process(model, TAUS, 1000, method="exact", rng=3)
    assert (generated.method, exact.method) == ("generator", "exact")
    assert generated.estimate.equals(exact.estimate)
    np.testing.assert_allclose(generated.standard_error, exact.standard_error, rtol=0.05)
    gaps = [result.gap(0.9, 0.1).standard_error for result in (generated, exact)]
    np.testing.assert_allclose(*gaps, rtol=0.05)


def test_the_audit_sees_errors_that_show_only_between_levels(generator):
    rng = np.random.default_rng(4)
    grid = Grid.of(0, [0.1, 0.9])
    centres, bases = map(np.array, zip(*map(generator.problem.frame, grid), strict=True))
    shared, own, error = rng.normal(size=(3, 2000, 2, 5)) @ bases[0].T
    exact = centres + shared[:, :1] + 0.1 * own
    case = Comparison("outer", np.empty(0), grid, exact, exact, exact, 0)
    assert generator.problem.measure([case]).passed
    audit = generator.problem.measure([replace(case, generated=exact + 0.1 * error)])
    assert audit.error < 0.15
    assert not audit.passed


def test_a_saved_generator_gives_the_same_fits(model, generator, tmp_path):
    generator.save(tmp_path / "generator")
    weights = np.random.default_rng(5).exponential(size=2000)
    loaded = gb.load(tmp_path / "generator", model)
    np.testing.assert_allclose(loaded(weights, eta=TAUS), generator(weights, eta=TAUS), rtol=1e-6)


def test_clusters_case_weights_and_inner_weights():
    rng = np.random.default_rng(6)
    x, cluster = rng.normal(size=(1500, 2)), np.arange(1500) // 3
    y = x.sum(axis=1) + rng.normal(size=500)[cluster] + rng.normal(size=1500)
    options = {"cluster": cluster, "case_weights": rng.uniform(100, 300, 1500)}
    model = gb.Model.from_arrays(x, y, gb.Quantile(0.3), **options)
    boot = gb.bootstrap(model, 30, 20, "dirichlet", method="generator", rng=1)
    assert boot.audit.passed
    assert boot.audit.n_solves == 2 * boot.generator.problem.n_audit


def test_plateaus_of_ties_fail_the_audit_aloud(model):
    rng = np.random.default_rng(7)
    x = rng.integers(3, size=(600, 2))
    tied = gb.Model.from_arrays(x, np.round(x.sum(axis=1) + rng.normal(size=600)), "lad")
    with pytest.warns(gb.GenbootWarning, match="FAILED"):
        generator = gb.train(tied, rng=1, max_steps=10)
    assert np.abs(generator(rng.exponential(size=(20, 600))) - gb.solve(tied)).max() < 1


def test_auto_keeps_the_exact_solver_for_few_terms(model):
    assert gb.quantile_process(model, TAUS, 200, rng=1).method == "exact"
