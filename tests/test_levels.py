"""A factor with many levels, against statsmodels and against the dense solver."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import genboot as gb
from genboot.blas import one_blas_thread
from genboot.design.indicators import Indicators
from genboot.solvers import exact_solver, reported_coefficients
from genboot.solvers.levels.solver import LevelsSolver
from genboot.solvers.smooth.coloured_derivatives import ColouredDerivatives
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.solvers.vector import VectorSolver
from genboot.weights import Grid, Plan, Point

RESPONSES = {"gaussian": "y", "binomial": "event", "poisson": "count", "gamma": "amount"}


@pytest.fixture(scope="module")
def data():
    """Level 3 has one row, level 5 has no events, and `rare` is 1 in three rows."""
    rng, n = np.random.default_rng(0), 320
    g = np.r_[3, rng.choice(np.delete(np.arange(24), 3), n - 1)]
    x, u = rng.normal(size=(2, n)) + np.cos(g)
    linear = 0.4 * x + np.sin(g) / 2
    data = pd.DataFrame({"g": g, "x": x, "u": u + 2000, "y": rng.normal(linear)})
    data["event"] = (rng.logistic(size=n) < linear) * (g != 5) * 1
    data["count"] = rng.poisson(np.exp(linear - 0.5)) * (g != 5)
    data["amount"], data["size"] = rng.gamma(3, np.exp(linear)), rng.uniform(0.5, 2, n)
    events = np.flatnonzero(data.event * data["count"])[1:3]
    data["rare"] = data.index.isin([*events, np.flatnonzero(data.event + data["count"] == 0)[1]])
    return data


def test_the_longest_run_of_exclusive_indicators_is_found(data):
    design = gb.Model("y ~ C(x > 0) + C(g) + rare", data).design()
    found = Indicators.of(design)
    assert_array_equal(design[:, found.columns], pd.get_dummies(found.codes).iloc[:, :-1])
    assert len(found.columns) == 23
    assert Indicators.of(design * 2) is Indicators.of(design[:, :12]) is None


@pytest.mark.parametrize("family", RESPONSES)
def test_a_weighted_fit_matches_statsmodels(data, family):
    data = data[~data.g.isin([3, 5])]
    formula = f"{RESPONSES[family]} ~ C(g) + x"
    link = [sm.families.links.Log()] * (family == "gamma")
    theirs = getattr(sm.families, family.title())(*link)
    with one_blas_thread():
        fit = smf.glm(formula, data, family=theirs, var_weights=data["size"]).fit(atol=1e-13)
    model = gb.Model(formula, data, family)
    assert_allclose(gb.solve(model, data["size"]), fit.params, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x + C(g) + u + rare", "gaussian", {"cluster": "g"}),
        ("y ~ 0 + C(x > 0) + C(g)", "gaussian", {"case_weights": "size"}),
        ("event ~ x + C(g) + u + rare", "binomial", {}),
        ("event ~ 0 + C(g) + x", "probit", {"cluster": "g"}),
        ("count ~ C(g) + offset(log(size))", "poisson", {}),
        ("count ~ x + C(g) + I(u * (count == 0) * rare)", "poisson", {"cluster": "g"}),
        ("amount ~ x + C(g)", "gamma", {"case_weights": "size"}),
        ("I(count * g % 7) ~ x + C(g)", "negbin", {"case_weights": "size"}),
        ("count ~ x + C(g)", "negbin", {"cluster": "g"}),
        ("np.minimum(count, 2) ~ C(g) + x", "ordinal", {"cluster": "g"}),
    ],
)
@one_blas_thread()
def test_replicates_and_their_failures_match_the_dense_solver(data, formula, family, options):
    model = gb.Model(formula, data, family, **options)
    coded, grid = exact_solver(model), Grid.of(0.0, 0.0)
    dense = (VectorSolver if model.family.vector else SmoothSolver)(model)
    assert isinstance(coded, LevelsSolver)
    sampler = Plan.of(model, "multinomial", 0, grid).sampler
    weights = np.vstack([np.ones(len(data)), sampler.units.expand(sampler.outer(range(40)))])
    fit, known = coded.fit(Point(0.0, 0.0)), dense.fit(Point(0.0, 0.0))
    expected = reported_coefficients(dense.solve(weights, grid), known.probes)
    finite, errors = np.isfinite(expected), np.linalg.norm(known.probes, axis=0) / 2
    assert not finite.all()
    for solver, tolerance in (coded, 1e-6), (coded.for_resampling(sampler, grid, 1e-3), 1e-3):
        found = reported_coefficients(solver.solve(weights, grid), fit.probes)
        assert_array_equal(np.isfinite(found), finite)
        assert_allclose((found / errors)[finite], (expected / errors)[finite], 0, tolerance)
        infinite = np.isinf(found) & np.isinf(expected)
        assert_array_equal(found[infinite], expected[infinite])
    # Only a term that runs off to infinity in the full data needs the dense fit.
    assert (coded._about_full_fit(grid[0]) is None) == ("count == 0" in formula)
    estimated = finite[0, 0]
    assert_allclose(fit.influence()[:, estimated], known.influence()[:, estimated], atol=1e-6)


def test_hubers_replicates_reach_the_least_loss(data):
    """A level's minimum may be flat, so its effect need not be the same."""
    model = gb.Model("y ~ x + C(g)", data, gb.Huber(1.0))
    weights, grid = np.random.default_rng(0).poisson(1, (20, len(data))) * 1.0, Grid.of(0.0, 1.0)
    losses = []
    for solver in exact_solver(model), SmoothSolver(model):
        linear = solver.solve(weights, grid).coefficients[:, 0] @ model.design().T
        losses.append(np.sum(weights * model.family.loss(linear, model.response, 1.0), axis=1))
    assert_allclose(*losses, 1e-9)


def test_a_loss_of_ones_own_with_many_levels_matches_the_family(data):
    def loss(theta, row):
        linear = theta[0] * row["x"] + theta[1:][row["g"]]
        return jnp.exp(linear) - row["count"] * linear

    data = data.assign(count=data["count"] + data.g.isin([3, 5]))
    own = gb.Model.from_loss(loss, data[["x", "g", "count"]], np.zeros(25))
    assert isinstance(exact_solver(own).full_fit(Point(0.0, 0.0)).derivatives, ColouredDerivatives)
    with pytest.warns(gb.GenbootWarning):
        found, expected = (
            gb.bootstrap(model, 60, n_inner=0, weights="multinomial", rng=0).draws
            for model in (own, gb.Model("count ~ 0 + x + C(g)", data, "poisson"))
        )
    assert np.isinf(expected).any()
    assert_allclose(found, expected, 0, 2e-4)


def test_slopes_are_those_with_the_factor_absorbed(data):
    with pytest.warns(gb.GenbootWarning):
        coded = gb.bootstrap(
            gb.Model("count ~ x + C(g)", data, "poisson", cluster="g"), 200, n_inner=0, rng=0
        )
    absorbed = gb.Model("count ~ x | g", data, "poisson", cluster="g")
    assert_allclose(coded.draws[:, 1], gb.bootstrap(absorbed, 200, 0, rng=0).draws[:, 0], 0, 1e-4)
    assert np.isneginf(coded.estimate["C(g)[T.5]"])
