"""The default generator's stages: the expansion, a trained network, and exact solves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated import model_of, regression
from test_generator import rms_error

import genboot as gb
from genboot.generator import training
from genboot.generator.audit import Limits
from genboot.solvers import exact_solver


@pytest.fixture(scope="module")
def flights():
    return gb.Model("late ~ hour + (1 | date)", gb.datasets.load("shuttle"), "binomial")


@pytest.fixture(scope="module")
def trained(flights):
    return gb.train(flights, nested=True, rng=1)


def test_training_mends_an_expansion_that_fails(flights, trained):
    audit = trained.audit
    assert audit.passed
    assert audit.error < 0.06 < 0.1 < audit.expansion_error
    assert 0 < audit.steps <= trained.steps
    assert "weight-multiplicative" in str(trained.summary())
    exact, learned = (gb.bootstrap(flights, 100, 100, method=m, rng=2) for m in ("exact", trained))
    gap = (learned.conf_int(0.8) - exact.conf_int(0.8)).abs().max(axis=1)
    assert (gap < 0.1 * exact.standard_error).all()


def test_a_saved_network_gives_the_same_draws(flights, trained, tmp_path):
    trained.save(tmp_path / "generator")
    loaded = gb.load(tmp_path / "generator", flights)
    weights = gb.bootstrap(flights, 50, rng=3).weights(range(50))
    assert_allclose(loaded(weights), trained(weights), atol=1e-5)
    assert loaded.steps == trained.steps


def test_an_expansion_that_passes_is_not_trained_and_reads_no_data():
    model = model_of("poisson", 1000, 2)
    boot = gb.bootstrap(model, 300, method="generator", rng=0)
    assert (boot.audit.steps, boot.audit.expansion_error) == (0, boot.audit.error)
    assert "the expansion, needed no training" in boot.summary().facts["Solver"]
    assert rms_error(boot.draws, gb.solve(model, boot.weights(range(300)))) < 0.02
    assert not any(
        np.array_equal(leaf, model.response) for leaf in jax.tree.leaves(boot.generator.task.tree)
    )


def test_weights_that_the_audit_did_not_cover_are_solved_exactly():
    model = model_of("poisson", 1000, 2, cluster=np.arange(1000) // 2)
    generator = gb.bootstrap(model, 10, method="generator", rng=0).generator
    far = np.repeat(1 + 9 * (model.response[::2] > 3), 2)
    uneven = 1 + 0.5 * (np.arange(1000) % 2)
    assert_allclose(generator([far, uneven]), gb.solve(model, [far, uneven]), atol=1e-8)


def test_steps_that_were_thrown_away_are_not_counted():
    generator = gb.train(model_of("poisson", 1000, 2), max_steps=20, learning_rate=1e4, rng=0)
    assert generator.steps == 20
    assert generator.audit.passed
    assert generator.audit.steps == 0


def test_a_loop_counts_for_every_turn_and_has_the_right_derivatives():
    X, y = regression(n=60, p=1)

    def model_with(turns):
        def loss(theta, row):
            def turn(total, _):
                return total + (theta[0] + theta[1] * row["x"]) / turns, None

            return (row["y"] - jax.lax.scan(turn, jnp.zeros_like(row["y"]), None, turns)[0]) ** 2

        return gb.Model.from_loss(loss, {"x": X[:, 0], "y": y}, np.zeros(2))

    short, long = (exact_solver(model_with(turns)).fit_cost(1) for turns in (100, 1000))
    assert long == pytest.approx(10 * short, rel=0.1)
    looped, plain = (
        gb.bootstrap(m, 20, rng=0) for m in (model_with(4), gb.Model.from_arrays(X, y))
    )
    assert_allclose(looped.draws, plain.draws, atol=2e-4)


def test_auto_spends_little_on_a_generator_that_cannot_pass(monkeypatch):
    steps, run = [], training._Optimiser.run
    monkeypatch.setattr(training._Optimiser, "run", lambda o, r: steps.append(len(r)) or run(o, r))
    monkeypatch.setattr("genboot.solvers.exact.ExactSolver.cost", lambda self, plan: 1e4)
    monkeypatch.setattr("genboot.generator.problem.TrainingProblem.limits", Limits(1e-4, 1e-4))
    assert gb.bootstrap(model_of("poisson", 1000, 2), 50, rng=0).method == "exact"
    assert sum(steps) == 400  # one cycle, of the thirteen that the budget allows


@pytest.mark.parametrize("architecture", ["mlp", "wm-mlp"])
def test_the_authors_networks_take_a_width_and_a_depth_and_reload(architecture, tmp_path):
    with pytest.warns(gb.GenbootWarning, match="FAILED"):
        generator = gb.train(
            model_of("binomial", 60, 3),
            "dirichlet",
            architecture=architecture,
            width=9,
            depth=1,
            max_steps=10,
            rng=0,
        )
    generator.save(tmp_path / "generator")
    weights = np.random.default_rng(0).exponential(size=60)
    loaded = gb.load(tmp_path / "generator", generator.model)
    assert_allclose(loaded(weights), generator(weights), atol=1e-5)
    parameters = generator.network.parameters
    assert parameters["first"].shape == (60, 9)
    assert len(parameters["rates" if architecture == "wm-mlp" else "bias"]) == 1
