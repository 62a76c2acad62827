"""The elastic-net path solver, against glmnet, scikit-learn and the KKT conditions."""

import pickle

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import enet_path, lars_path

from genboot.design.design import Design
from genboot.families import as_family
from genboot.penalties import ElasticNet
from genboot.solvers.interface import Status
from genboot.solvers.path import PathSolver
from genboot.weights.grid import Grid

FAMILIES = ["gaussian", "binomial", "poisson"]
MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}


def simulate(rng, n, p, family, correlation=0.5):
    x = np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    x += np.sqrt(correlation) * rng.normal(size=(n, 1))
    eta = x[:, :3] @ np.array([0.6, -1.0, 0.6])[:p]
    if family == "gaussian":
        return x, eta + rng.normal(size=n)
    draw = rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(n) < expit(eta)
    return x, draw.astype(float)


def problem(x, y, family="gaussian", intercept=True, free=(), **changes):
    design = np.column_stack([np.ones(len(x)), x]) if intercept else x
    factors = np.ones(design.shape[1])
    factors[[0] * intercept + list(free)] = 0
    return {
        "design": design,
        "response": y,
        "base_weights": np.ones(len(y)),
        "offset": None,
        "family": family,
        "intercept": intercept,
        "l1_ratio": 1.0,
        "factors": factors,
        "standardize": True,
    } | changes


def solver_for(spec):
    offset = 0.0 if spec["offset"] is None else spec["offset"]
    design = Design(spec["design"], spec["base_weights"], spec["intercept"], offset)
    net = ElasticNet(spec["l1_ratio"], spec["standardize"])
    return PathSolver(design, spec["response"], as_family(spec["family"]), net, spec["factors"])


def fit(spec, grid, weights=None):
    weights = np.ones(len(spec["response"])) if weights is None else weights
    return solver_for(spec).solve(np.atleast_2d(weights), Grid.of(grid, 0))


def kkt_residual(spec, weights, grid, path):
    """The largest violation, on unit-norm columns and in the response's standard deviations."""
    w = weights * spec["base_weights"]
    keep = w > 0
    x, y, w = spec["design"][keep], spec["response"][keep], w[keep] / w.sum()
    offset = 0 if spec["offset"] is None else spec["offset"][keep]
    spread = np.sqrt(w @ (x - w @ x) ** 2) * (np.ptp(x, axis=0) > 0)
    unit = spread if spec["standardize"] else np.ones(len(spread))
    pinned = (unit == 0) & (spec["factors"] > 0)
    assert not path[:, pinned].any()
    strength = np.outer(grid, spec["factors"])
    score = (w * (y - MEANS[spec["family"]](path @ x.T + offset))) @ x
    score -= strength * (1 - spec["l1_ratio"]) * unit**2 * path
    l1 = strength * spec["l1_ratio"] * unit
    excess = np.where(path == 0, np.abs(score) - l1, np.abs(score - l1 * np.sign(path)))
    excess /= np.maximum(np.sqrt(w @ x**2), 1e-300) * (spec["response"].std() or 1)
    return excess[:, ~pinned].max(initial=0)


@pytest.mark.parametrize("name", ["diabetes_lasso", "parkinsons_binomial_lasso_wide"])
def test_path_matches_glmnet(reference, name):
    case, data = reference(name)
    x = data[case["terms"][1:]].to_numpy(float)
    y = data[case["formula"].split(" ~")[0]].to_numpy(float)
    path = fit(problem(x, y, case["family"]), case["lambdas"]).coefficients[0]
    expected = np.array(case["path"])
    ours, theirs = path[:, 1:] * x.std(axis=0), expected[:, 1:] * x.std(axis=0)
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()
    np.testing.assert_array_equal(ours == 0, theirs == 0)
    np.testing.assert_allclose(path[:, 0], expected[:, 0], atol=1e-3 * np.abs(expected[:, 0]).max())


@pytest.mark.parametrize("shape", [(200, 30), (40, 150)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_path_matches_scikit_learn(shape, l1_ratio):
    x, y = simulate(np.random.default_rng(0), *shape, "gaussian")
    grid = np.geomspace(1, 0.01, 20)
    spec = problem(x, y, intercept=False, standardize=False, l1_ratio=l1_ratio)
    expected = enet_path(x, y, l1_ratio=l1_ratio, alphas=grid, tol=1e-13, max_iter=10**6)[1].T
    np.testing.assert_allclose(fit(spec, grid).coefficients[0], expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(100, 10), (30, 600)])
def test_ridge_matches_its_closed_form(shape):
    x, y = simulate(np.random.default_rng(1), *shape, "gaussian")
    grid = [10, 1, 0.1]
    path = fit(problem(x, y, l1_ratio=0.0), grid).coefficients[0]
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    for lam, coefficients in zip(grid, path, strict=True):
        expected = np.linalg.solve(z.T @ z + len(y) * lam * np.eye(shape[1]), z.T @ y)
        np.testing.assert_allclose(coefficients[1:] * x.std(axis=0), expected, atol=1e-7)


def awkward_problem(seed):
    rng = np.random.default_rng(seed)
    family = FAMILIES[seed % 3]
    n, p = rng.choice([12, 50, 300]), rng.choice([1, 6, 30, 90, 600])
    x, y = simulate(rng, n, p, family, rng.choice([0, 0.5, 0.99]))
    if rng.random() < 0.3:
        x = (x > 1).astype(float)
    if p > 5 and rng.random() < 0.5:
        x[:, 3], x[:, 4], x[:, 5] = -x[:, 0], 2.5, x[:, 1] + x[:, 2]
    intercept, standardize = rng.random(2) < 0.7
    if standardize:
        x = x * 10.0 ** rng.integers(-6, 7, p)
    spec = problem(
        x,
        y,
        family,
        bool(intercept),
        standardize=standardize,
        l1_ratio=rng.choice([1, 1, 0.5, 0.02, 0]),
        offset=0.3 * rng.normal(size=n) if rng.random() < 0.3 else None,
        base_weights=rng.uniform(0.5, 2, n),
    )
    if rng.random() < 0.5:
        spec["factors"] *= rng.uniform(0.2, 3, len(spec["factors"]))
        spec["factors"][: min(p - 1, 2)] = 0
    weights = np.stack([rng.multinomial(n, np.ones(n) / n), rng.exponential(size=n)])
    top = solver_for(spec).largest_lambda() or 1.0
    return spec, weights, top * np.geomspace(1, 1e-3, rng.choice([2, 25]))[::-1]


@pytest.mark.parametrize("seed", range(150))
def test_kkt_conditions_hold_on_awkward_problems(seed):
    spec, weights, grid = awkward_problem(seed)
    solutions = fit(spec, grid, weights)
    assert np.all(solutions.status != Status.UNCONVERGED)
    for row, path in zip(weights, solutions.coefficients, strict=True):
        assert kkt_residual(spec, row, grid, path) < 1e-7


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_a_long_uneven_path_equals_its_separate_fits(family, l1_ratio):
    rng = np.random.default_rng(0)
    spec = problem(*simulate(rng, 400, 6, family), family, l1_ratio=l1_ratio)
    grid = np.r_[np.geomspace(0.5, 0.01, 60), 0.01, 0.01 - 1e-15, rng.uniform(0, 0.01, 20), 0]
    separate = [fit(spec, [lam]).coefficients[0, 0] for lam in grid]
    np.testing.assert_allclose(fit(spec, grid).coefficients[0], separate, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_counts_equal_repeated_rows_and_grid_order_does_not_matter(family):
    rng = np.random.default_rng(2)
    x, y = simulate(rng, 80, 8, family)
    counts, grid = rng.poisson(1, 80), np.array([0.01, 0.2, 0, 0.05, 0.2])
    weighted = fit(problem(x, y, family), grid, 7 * counts.astype(np.float32)).coefficients[0]
    repeated = problem(np.repeat(x, counts, axis=0), np.repeat(y, counts), family)
    for lam, coefficients in zip(grid, weighted, strict=True):
        np.testing.assert_allclose(coefficients, fit(repeated, [lam]).coefficients[0, 0], atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_folds_equal_zero_weights(family):
    rng = np.random.default_rng(3)
    x, y = simulate(rng, 90, 7, family)
    folds = rng.integers(0, 4, 90)
    x[:, 5] = (folds == 2) * rng.normal(size=90)
    x[0, 6] = 1e9
    weights, grid = rng.exponential(size=(2, 90)), np.geomspace(0.3, 0.003, 8)
    spec = problem(x, y, family)
    solver = pickle.loads(pickle.dumps(solver_for(spec)))
    training = (weights[:, None] * (folds != np.arange(4)[:, None])).reshape(8, 90)
    bounds = np.r_[0, np.cumsum(np.bincount(folds))]
    shared = solver.solve_folds(weights, np.argsort(folds), bounds, Grid.of(grid, 0)).coefficients
    np.testing.assert_allclose(
        shared, solver.solve(training, Grid.of(grid, 0)).coefficients, atol=1e-7
    )
    for row, path in zip(training, shared, strict=True):
        assert kkt_residual(spec, row, grid, path) < 1e-7


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("intercept", [True, False])
def test_largest_lambda_is_where_the_first_term_enters(family, intercept):
    rng = np.random.default_rng(4)
    x, y = simulate(rng, 100, 9, family)
    spec = problem(x + 1, y, family, intercept, free=[2], l1_ratio=0.7)
    weights = rng.exponential(size=100)
    top = solver_for(spec | {"base_weights": weights}).largest_lambda()
    path = fit(spec, [top, 0.9999 * top], weights).coefficients[0][:, spec["factors"] > 0]
    assert np.count_nonzero(path, axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("grid", [np.geomspace(2, 1e-3, 30), np.array([1e-3])])
def test_a_stopped_path_holds_the_first_terms_that_lars_enters(grid):
    x, y = simulate(np.random.default_rng(5), 60, 100, "gaussian", correlation=0)
    solver = solver_for(problem(x, y, intercept=False, standardize=False))
    entered = np.logical_or.accumulate(lars_path(x, y, method="lasso")[2].T != 0)
    for most in (1, 4, 9):
        path = solver.solve_until(np.ones((1, 60)), Grid.of(grid, 0), most).coefficients[0]
        expected = entered[np.argmax(entered.sum(axis=1) == most)]
        np.testing.assert_array_equal(path.any(axis=0), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_lost_level_is_partial_only_if_it_is_unpenalised(family):
    x, y = simulate(np.random.default_rng(6), 80, 5, family)
    x[:, 4], y[:4] = np.arange(80) < 4, [0, 1, 0, 1]
    weights = np.stack([np.ones(80), 1 - x[:, 4]])
    penalised = fit(problem(x, y, family), [0.01, 0.1], weights)
    assert not penalised.status.any()
    assert not penalised.coefficients[1, :, 5].any()
    free = fit(problem(x, y, family, free=[5]), [0.01, 0.1], weights)
    assert free.status.tolist() == [[Status.SOLVED] * 2, [Status.PARTIAL] * 2]
    assert np.flatnonzero(free.directions[0, 0]).tolist() == [5]
    assert not free.directions[:, 1].any()
    np.testing.assert_allclose(free.coefficients[1, :, :5], penalised.coefficients[1, :, :5], 1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_an_unpenalised_level_with_no_events_diverges(family):
    x, y = simulate(np.random.default_rng(7), 80, 5, family)
    x[:, 4], y[:4] = np.arange(80) < 4, 0
    solutions = fit(problem(x, y, family, free=[5]), [0.02, 0])
    assert np.all(solutions.status == Status.PARTIAL)
    assert not solutions.directions[:, 0].any()
    assert np.sign(solutions.directions[:, 1]).tolist() == [[0, 0, 0, 0, 0, -1]] * 2
    without = fit(problem(x[4:, :4], y[4:], family), [0]).coefficients[0, 0]
    np.testing.assert_allclose(solutions.coefficients[0, 1, :5], without, atol=1e-6)


def test_a_replicate_with_one_class_has_a_diverging_intercept():
    x, y = simulate(np.random.default_rng(8), 40, 5, "binomial")
    solutions = fit(problem(x, y, "binomial"), [0.05], np.stack([y, 1 - y]))
    assert np.all(solutions.status == Status.PARTIAL)
    assert np.sign(solutions.directions[:, 1, 0]).tolist() == [1, -1]
    assert not solutions.coefficients[..., 1:].any()


def test_separation_matters_only_without_a_penalty():
    x, _ = simulate(np.random.default_rng(9), 60, 3, "binomial")
    solutions = fit(problem(x, 1.0 * (x[:, 0] > 0), "binomial"), [0, 1e-6, 0.1])
    assert solutions.status.tolist() == [[Status.PARTIAL, Status.SOLVED, Status.SOLVED]]
    assert solutions.directions[0, 1, 1] > 0


@pytest.mark.parametrize("family", FAMILIES)
def test_an_unmet_tolerance_is_reported(family, monkeypatch):
    monkeypatch.setattr("genboot.solvers.path.solver._TOLERANCE", 1e-30)
    x, y = simulate(np.random.default_rng(10), 50, 8, family)
    solutions = fit(problem(x, y, family), [0.001])
    assert solutions.status[0, 0] == Status.UNCONVERGED
    assert np.isfinite(solutions.coefficients).all()
