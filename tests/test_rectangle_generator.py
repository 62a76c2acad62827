"""One generator over the weights, a range of λ and a range of η."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import genboot as gb
from genboot.errors import GenbootError
from genboot.generator.choose import training_problems
from genboot.generator.generator import Generator
from genboot.generator.training import Schedule
from genboot.procedures.choice import choose_runner
from genboot.solvers import exact_solver
from genboot.weights import Grid, Plan

N = 200
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4)) * [1, 3, 1, 0.5] + [0, 2, 0, 0]
Y = 1 + X[:, 0] - X[:, 1] / 4 + RNG.standard_t(4, N)
WEIGHTS = RNG.multinomial(N, np.ones(N) / N, 64)


class Pairs(gb.Penalty):
    """A group lasso, whose value has no derivative where a pair is zero."""

    def value(self, theta):
        return jnp.linalg.norm(theta[1:].reshape(2, 2), axis=1).sum()

    def prox(self, theta, step):
        pairs = theta[1:].reshape(2, 2)
        lengths = jnp.linalg.norm(pairs, axis=1, keepdims=True)
        return theta.at[1:].set((pairs * (1 - step / jnp.maximum(lengths, step))).ravel())


def expectiles(penalty):
    def loss(theta, row, eta):
        residual = row["y"] - theta[0] - row["x"] @ theta[1:]
        return jnp.where(residual < 0, 1 - eta, eta) * residual**2

    return gb.Model.from_loss(loss, {"x": X, "y": Y}, np.zeros(5), eta=0.5, penalty=penalty)


def plan_of(model, lambdas, etas):
    return Plan.of(model, "multinomial", 1, Grid.of(np.array(lambdas)[:, None], etas))


def trained_if_need_be(model, lambdas):
    plan = plan_of(model, lambdas, [0.25, 0.75])
    return Generator.trained(exact_solver(model), plan, "anchored", Schedule(always=False))


def check_between_knots(G, eta, tolerance):
    assert G.audit.passed
    generated, exact = G(WEIGHTS, 0.071, eta), gb.solve(G.model, WEIGHTS, 0.071, eta)
    assert np.sqrt(np.mean((generated - exact) ** 2) / exact.var(axis=0).mean()) < tolerance
    assert np.mean((generated == 0) != (exact == 0)) < tolerance / 2
    assert (generated == 0).any() == G.model.selects_terms


@pytest.fixture(scope="module")
def quantiles():
    return trained_if_need_be(gb.Model.from_arrays(X, Y, "lad", penalty="lasso"), [0.005, 0.1])


def test_lasso_quantiles(quantiles, tmp_path):
    check_between_knots(quantiles, 0.41, 0.15)
    quantiles.save(tmp_path / "G.gb")
    opened = gb.load(tmp_path / "G.gb", quantiles.model)
    np.testing.assert_array_equal(opened(WEIGHTS, 0.02, 0.3), quantiles(WEIGHTS, 0.02, 0.3))
    with pytest.raises(GenbootError, match="outside the generator's trained range"):
        quantiles(WEIGHTS, 0.02, 0.9)


def test_it_serves_a_bootstrap_and_a_cross_validation_at_any_level(quantiles):
    model = quantiles.model
    boot = gb.bootstrap(model, 200, lam=0.03, eta=0.6, method=quantiles, rng=1)
    assert (boot.method, boot.audit.passed) == ("generator", True)
    options = {"lambdas": [0.1, 0.01], "folds": 5, "eta": 0.33, "rng": 1}
    learned = gb.cross_validate(model, method=quantiles, **options)
    np.testing.assert_allclose(learned.mean, gb.cross_validate(model, **options).mean, rtol=0.005)


def test_training_improves_a_group_lasso_and_depth_sets_its_blocks():
    model = expectiles(Pairs())
    G = gb.train(model, lambdas=[0.01, 0.2], etas=[0.25, 0.75], rng=1, depth=12, max_steps=30)
    check_between_knots(G, 0.41, 0.03)
    assert len(G.network.parameters["bias"]) == 12
    assert G.steps > 0


def test_a_smooth_penalty():
    check_between_knots(trained_if_need_be(expectiles("ridge"), [0.01, 1]), 0.41, 0.05)


@pytest.mark.parametrize("family", ["lad", "huber"])
def test_auto_solves_exactly_where_training_would_not_pay(family):
    model = gb.Model.from_arrays(X, Y, family, penalty="lasso", lam=0.05)
    exact, plan = exact_solver(model), plan_of(model, [0.05], [0.5])
    problem = next(training_problems(exact, plan))
    count = int(4 * problem.training_cost() / exact.fit_cost(1))
    assert choose_runner(exact, replace(plan, n_resamples=count)).method == "exact"
