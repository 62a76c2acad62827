"""The quick path for replicates, held against float64 Newton."""

import jax.numpy as jnp
import numpy as np
import pytest

import genboot as gb
from genboot.solvers.choose import exact_solver
from genboot.solvers.exact import INNER_TOLERANCE, OUTER_TOLERANCE
from genboot.weights.grid import Grid
from genboot.weights.plan import Plan


def badly_scaled(kind, n, p):
    rng = np.random.default_rng(n + p)
    X = rng.normal(size=(n, p)) * np.geomspace(0.01, 100, p)
    linear = X @ (1 / X.std(axis=0)) / np.sqrt(p)
    events = rng.random(n) < 1 / (1 + np.exp(-linear))
    if kind == "custom":

        def loss(theta, row):
            return jnp.logaddexp(0, row["x"] @ theta) - row["y"] * (row["x"] @ theta)

        return gb.Model.from_loss(loss, {"x": X, "y": events * 1.0}, np.zeros(p))
    if kind == "cox":
        times = np.ceil(10 * rng.exponential(np.exp(-linear)))
        return gb.Model.from_arrays(X, np.column_stack([times, events]), "cox")
    if kind == "late":
        times = np.ceil(10 * rng.exponential(np.exp(-linear)))
        response = np.column_stack([np.floor(times * rng.random(n)), times, events])
        return gb.Model.from_arrays(X, response, gb.Cox("breslow", np.arange(n) % 3))
    if kind in ("probit", "cloglog", "tweedie"):
        return gb.Model.from_arrays(X, events * 1.0, kind)
    if kind == "huber":
        return gb.Model.from_arrays(X, 1e4 + linear + rng.standard_t(3, n), "huber")
    if kind == "design":
        design = {"cluster": rng.integers(n // 3, size=n), "case_weights": rng.uniform(1, 3, n)}
        return gb.Model.from_arrays(X, rng.poisson(np.exp(linear / 2)), "poisson", **design)
    if kind == "rare":
        X[:, 0] = np.arange(n) < 8
    ridge = {"penalty": "ridge", "lam": 0.01} if kind == "ridge" else {}
    return gb.Model.from_arrays(X, events, "binomial", **ridge)


def solver_for(model, tolerance):
    exact = exact_solver(model)
    grid = Grid.of(*exact.checked())
    sampler = Plan.of(model, "multinomial", 0, grid, n_inner=1).sampler
    return exact, sampler, grid, exact.for_resampling(sampler, grid, tolerance)


def assert_agree(found, expected, tolerance):
    np.testing.assert_array_equal(found.status, expected.status)
    solved = expected.status[:, 0] == 0
    truth = expected.coefficients[solved]
    assert (np.abs(found.coefficients[solved] - truth) < tolerance * truth.std(axis=0)).all()


@pytest.mark.parametrize(
    ("kind", "n", "p", "count"),
    [
        *[(kind, 400, 10, 800) for kind in ("plain", "custom", "cox", "huber", "design", "rare")],
        *[(kind, 400, 10, 200) for kind in ("ridge", "late", "probit", "cloglog", "tweedie")],
        ("cox", 4096, 3, 64),
        ("cox", 4100, 3, 64),
        ("plain", 2000, 4, 200),
        ("plain", 30_000, 3, 64),
    ],
)
def test_inner_replicates_reach_their_tolerance(kind, n, p, count):
    exact, sampler, grid, solver = solver_for(badly_scaled(kind, n, p), INNER_TOLERANCE)
    for b, outer in enumerate(sampler.outer(range(2))):
        start = exact.solve(sampler.units.expand(outer[None]), grid).coefficients
        weights = sampler.units.expand(sampler.inner(b, outer, range(count), count))
        found = solver.solve(weights, grid, start.repeat(count, axis=0))
        assert_agree(found, exact.solve(weights, grid), INNER_TOLERANCE)


@pytest.mark.parametrize(("kind", "p"), [("plain", 25), ("custom", 10), ("cox", 10), ("late", 10)])
def test_the_slowest_replicates_of_every_block_are_finished(kind, p):
    exact, sampler, grid, solver = solver_for(badly_scaled(kind, 400, p), OUTER_TOLERANCE)
    weights = sampler.outer(range(1100))
    assert_agree(solver.solve(weights, grid), exact.solve(weights, grid), OUTER_TOLERANCE)


@pytest.mark.parametrize("distance", [0, 0.01, 2, 1e4, np.nan])
def test_no_start_changes_the_answer(distance):
    exact, sampler, grid, solver = solver_for(badly_scaled("plain", 2000, 4), OUTER_TOLERANCE)
    weights = sampler.outer(range(100))
    expected = exact.solve(weights, grid)
    fits = expected.coefficients
    starts = fits + distance * fits.std(axis=0) * np.random.default_rng(0).normal(size=fits.shape)
    assert_agree(solver.solve(weights, grid, starts), expected, OUTER_TOLERANCE)


def complementary_log_log(theta, row):
    rate = jnp.exp(row["x"] @ theta)
    return jnp.where(row["y"] > 0, -jnp.log(-jnp.expm1(-rate)), rate)


@pytest.mark.parametrize(
    ("family", "n", "size"),
    [
        (family, n, size)
        for family in ("binomial", "probit", "cloglog", "custom")
        for n, size in ((200, 6), (200, 60), (600, 150))
        if family != "custom" or size == 6  # JAX would compile it all again
    ],
)
def test_a_step_that_overshoots_into_the_flat_does_not_hide_separation(family, n, size):
    """A level's one non-event is an outlier, so a standard error is many units of log odds."""
    for seed in range(18):
        rng = np.random.default_rng(seed)
        x = rng.standard_t([3, 30][seed % 2], size=n)
        y = 1.0 * (rng.normal(size=n) < [0.5, 1.5, 3][seed % 3] * x)
        y[:size] = np.arange(size) > 0
        X = np.column_stack([np.ones(n), np.arange(n) < size, x])
        if family == "custom":
            model = gb.Model.from_loss(complementary_log_log, {"x": X, "y": y}, np.zeros(3))
        else:
            model = gb.Model.from_arrays(X[:, 1:], y, family)
        with pytest.warns(gb.GenbootWarning):
            result = gb.bootstrap(model, 100, 0, weights="multinomial", rng=0)
        lacks_non_events = result.weights(range(100))[:, 0] == 0
        assert not np.isfinite(result.draws[lacks_non_events, 1]).any()


def test_replicates_that_run_out_of_sweeps_go_to_newton(monkeypatch):
    """The limit is compiled in, so no other test may use this shape."""
    monkeypatch.setattr("genboot.solvers.smooth.lbfgs.MAX_ITERATIONS", 2)
    exact, sampler, grid, solver = solver_for(badly_scaled("custom", 397, 7), OUTER_TOLERANCE)
    weights = sampler.outer(range(1100))
    assert_agree(solver.solve(weights, grid), exact.solve(weights, grid), OUTER_TOLERANCE)
