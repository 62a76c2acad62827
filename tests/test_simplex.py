import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from formulaic import model_matrix
from scipy.optimize import linprog

from genboot.solvers.interface import Status
from genboot.solvers.simplex import SimplexSolver, solver


def loss(design, response, weights, tau, coefficients):
    residuals = response - design @ coefficients
    return weights @ (residuals * (tau - (residuals < 0)))


def highs(design, response, weights, tau):
    """The coefficients, as the multipliers of the dual programme."""
    bounds = np.column_stack([(tau - 1) * weights, tau * weights])
    zero = np.zeros(design.shape[1])
    return -linprog(-response, A_eq=design.T, b_eq=zero, bounds=bounds).eqlin.marginals


def assert_optimal(design, response, weights, taus, solutions):
    assert not (solutions.status == Status.UNCONVERGED).any()
    for row, fits in zip(weights, solutions.coefficients, strict=True):
        for tau, fit in zip(taus, fits, strict=True):
            best = loss(design, response, row, tau, highs(design, response, row, tau))
            rounding = 1e-13 * row.sum()
            assert loss(design, response, row, tau, fit) <= best * (1 + 1e-9) + rounding


def solve(design, response, weights, taus):
    return SimplexSolver(design, response, np.ones(len(design))).solve(weights, np.array(taus))


def continuous(rng, n, p):
    design = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    return design, design.sum(axis=1) + rng.standard_t(3, n)


def counts(rng, size, n):
    return rng.multinomial(n, np.full(n, 1 / n), size).astype(float)


@pytest.mark.parametrize("name", ["engel_quantile50", "birthwt_quantile25"])
def test_objectives_match_r(reference, name):
    case, data = reference(name)
    response, design = (np.asarray(m, float) for m in model_matrix(case["formula"], data))
    response = response.ravel()
    weights = np.vstack([np.ones(len(design)), case["weights"]])
    fits = solve(design, response, weights, [case["tau"]]).coefficients[:, 0]
    found = [loss(design, response, w, case["tau"], b) for w, b in zip(weights, fits, strict=True)]
    np.testing.assert_allclose(found, [case["objective"], *case["weighted_objective"]], rtol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_small_tied_inputs_match_highs(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([8, 20, 60, 200]), rng.integers(1, 7)
    design = np.zeros((n, p))
    while np.linalg.matrix_rank(design) < p:
        design = rng.integers(0, rng.integers(2, 4), (n, p)).astype(float)
        design[:, 0] = 1 if seed % 5 else design[:, 0]
    response = design @ rng.integers(-1, 2, p) + rng.integers(0, seed % 4 + 1, n)
    weights = np.vstack(
        [np.ones(n), counts(rng, 2, n), rng.gamma(0.1, size=n), 10 ** rng.uniform(-4, 4, n)]
    )
    taus = [0.5, rng.choice([0.001, 0.25, 1 / 3, 0.9])]
    solutions = solve(design, response, weights, taus)
    assert_optimal(design, response, weights, taus, solutions)
    lost_rank = [np.linalg.matrix_rank(design[row > 0]) < p for row in weights]
    np.testing.assert_array_equal(solutions.status[:, 0] == Status.PARTIAL, lost_rank)


@pytest.mark.parametrize("kind", ["continuous", "rounded", "mostly zero", "sorted", "clustered"])
def test_rows_outside_the_band_are_respected(kind):
    rng = np.random.default_rng(1)
    n = 3000
    design, response = continuous(rng, n, 4)
    weights = np.vstack([np.ones(n), counts(rng, 2, n), rng.gamma(0.02, size=n)])
    if kind == "rounded":
        design, response = design.round(), response.round()
    elif kind == "mostly zero":
        response *= rng.random(n) < 0.4
    elif kind == "sorted":
        design, response = design[response.argsort()], np.sort(response)
    elif kind == "clustered":
        cluster = np.digitize(response - design.sum(axis=1), [-1, 0, 0.5, 2])
        weights = rng.exponential(size=(4, 5))[:, cluster]
    taus = [0.8, 0.02, 0.5]
    assert_optimal(design, response, weights, taus, solve(design, response, weights, taus))


@pytest.mark.parametrize("n", [40, 4000])
def test_an_absent_level_is_reported_and_the_rest_is_optimal(n):
    rng = np.random.default_rng(2)
    design, response = continuous(rng, n, 3)
    design = np.column_stack([design, np.arange(n) < 2, np.arange(n) == 5])
    weights = counts(rng, 3, n)
    weights[:, [0, 1, 5]] = [[1, 0, 2], [0, 0, 1], [0, 0, 0]]
    solutions = solve(design, response, weights, [0.3])
    assert_optimal(design, response, weights, [0.3], solutions)
    assert solutions.status.ravel().tolist() == [Status.SOLVED, Status.PARTIAL, Status.PARTIAL]
    touched = np.abs(solutions.directions[:, 0]) > 1e-9
    assert touched.astype(int).tolist() == [[0, 0, 0, 1, 0], [0, 0, 0, 1, 1]]
    assert not solutions.directions[:, 1:].any()


def test_units_and_conditioning_do_not_matter():
    rng = np.random.default_rng(3)
    design, response = continuous(rng, 800, 4)
    weights = counts(rng, 20, 800)
    change = np.diag([1, 1e-9, 1e7, 1.0])
    change[0, 3] = 1e5
    plain = solve(design, response, weights, [0.4]).coefficients
    changed = solve(design @ change, 1e-20 * response, 1e9 * weights, [0.4]).coefficients
    np.testing.assert_allclose(1e20 * changed @ change.T, plain, atol=1e-8)


def test_a_wild_response_or_weight_leaves_the_fit_exact():
    rng = np.random.default_rng(4)
    design, response = continuous(rng, 1000, 3)
    weights = counts(rng, 10, 1000)
    response[0], weights[:, 1] = 1e3, 1e4
    mild = solve(design, response, weights, [0.5]).coefficients
    response[0], weights[:, 1] = 1e15, 1e14
    np.testing.assert_allclose(solve(design, response, weights, [0.5]).coefficients, mild, 1e-10)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_a_perfect_fit_is_found_in_any_units(unit):
    design = np.column_stack([np.ones(4), np.arange(4)])
    fits = solve(design, unit * design @ [2, -1], np.ones((1, 4)), [0.25, 0.5]).coefficients
    np.testing.assert_allclose(fits[0] / unit, [[2, -1]] * 2, rtol=1e-12)


def test_base_weights_repeat_or_delete_rows():
    rng = np.random.default_rng(5)
    design, response = continuous(rng, 300, 3)
    repeats = rng.integers(0, 4, 300)
    weighted = SimplexSolver(design, response, repeats.astype(float))
    rows = np.repeat(np.arange(300), repeats)
    long = solve(design[rows], response[rows], np.ones((1, len(rows))), [0.7])
    found = weighted.solve(np.ones((1, 300), np.float32), np.array([0.7]))
    np.testing.assert_allclose(found.coefficients, long.coefficients, rtol=1e-10)


def test_tied_optima_do_not_depend_on_blocks_threads_or_pickling():
    rng = np.random.default_rng(6)
    n = 2000
    design = np.column_stack([np.ones(n), rng.integers(5, size=(n, 1)) == np.arange(1, 5)])
    response, weights, taus = rng.normal(size=n), counts(rng, 48, n), np.array([0.5, 0.25])
    shared = SimplexSolver(design, response, np.ones(n))
    with ThreadPoolExecutor(4) as pool:
        blocks = pool.map(lambda w: shared.solve(w, taus).coefficients, np.split(weights, 16))
    whole = pickle.loads(pickle.dumps(shared)).solve(weights, taus[::-1]).coefficients
    np.testing.assert_allclose(np.concatenate(list(blocks)), whole[:, ::-1], atol=1e-12)


def test_a_failed_solve_is_not_called_solved(monkeypatch):
    def give_up(*arguments):
        arguments[-1][:] = False

    monkeypatch.setattr(solver, "refit_band", give_up)
    design, response = continuous(np.random.default_rng(7), 2000, 3)
    solutions = solve(design, response, np.ones((2, 2000)), [0.5])
    assert (solutions.status == Status.UNCONVERGED).all()
    assert np.isfinite(solutions.coefficients).all()
