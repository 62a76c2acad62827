import numpy as np
import pandas as pd
import pytest
from simulated import assert_draws_exact, quietly, regression, with_rare_level
from statsmodels.duration.hazard_regression import PHReg

import genboot as gb
from genboot.solvers.smooth.cox_derivatives import CoxDerivatives
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.solvers.smooth.objective import Objective
from genboot.weights.grid import Point


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("n_strata", [1, 3, 60])
def test_tied_and_stratified_fits_match_statsmodels(ties, n_strata):
    X, y = regression("cox", n=300)
    y[:, 0], strata, offset = np.ceil(4 * y[:, 0]), np.arange(300) % n_strata, X[:, 0] ** 2 / 5
    model = gb.Model.from_arrays(X, y, gb.Cox(ties, strata), offset=offset)
    peer = PHReg(y[:, 0], X, y[:, 1], strata=strata, ties=ties, offset=offset).fit(tol=1e-12)
    np.testing.assert_allclose(gb.solve(model), peer.params, atol=1e-8)


def test_summary_has_hazard_ratios_and_no_intercept():
    X, y = regression("cox")
    data = pd.DataFrame({"t": y[:, 0], "x": X[:, 0], "g": ["a", "b"] * 100})
    data["status"] = np.where(y[:, 1], "died", "survived")
    model = gb.Model("t + status ~ x + g - 1", data, "cox", cluster=np.arange(200) // 2)
    assert (model.terms, model.event) == (["x", "g[T.b]"], "status = died")
    result = gb.bootstrap(model, 200, n_inner=20, rng=0)
    assert_draws_exact(result, model)
    table = result.summary(kind="bca").table
    np.testing.assert_allclose(table.hazard_ratio, np.exp(table.estimate))
    np.testing.assert_allclose(table.ratio_upper, np.exp(table.upper))


def test_a_rare_level_fails_alone():
    data = with_rare_level().assign(time=np.arange(200.0, 0, -1) % 37)
    model = gb.Model("time + event ~ x + group", data, "cox")
    with quietly():
        result = gb.bootstrap(model, 200, rng=0)
    weights = result.weights(range(200))
    np.testing.assert_array_equal(np.isnan(result.draws[:, 2]), ~weights[:, :3].any(axis=1))
    no_event = (weights[:, 0] == 0) & weights[:, 1:3].any(axis=1)
    np.testing.assert_array_equal(result.draws[:, 2] == -np.inf, no_event)
    assert np.isfinite(result.draws[:, :2]).all()


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        ([1, 2, 3, 4], [0, 0, 0, 0], "no events"),
        ([1, -2, 3, 4], [0, 1, 1, 0], "negative"),
        ([1, 2, 3, 4], [0, 1, 2, 0], "two-valued"),
        ([1, 2, 3, 4], ["relapse", "remission"] * 2, "not clear which"),
    ],
)
def test_bad_outcomes_are_refused(time, event, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.Model("time + event ~ x", {"time": time, "event": event, "x": [1, 3, 2, 4]}, "cox")


@pytest.mark.parametrize(
    ("ties", "levels", "penalty"),
    [("efron", 4, None), ("breslow", 4, None), ("efron", 60, "ridge")],
)
def test_closed_form_derivatives_are_those_of_jax(ties, levels, penalty):
    rng, n = np.random.default_rng(levels), 300
    X = rng.normal(size=(n, 3))
    y = np.column_stack([1 + rng.integers(levels, size=n), rng.random(n) < 0.7])
    if (levels, ties) == (60, "efron"):
        y = np.column_stack([rng.integers(y[:, 0]), y])  # start times
    family = gb.Cox(ties, strata=rng.integers(3, size=n))
    design = {"case_weights": rng.uniform(0.5, 2, n), "offset": rng.normal(size=n)}
    model = gb.Model.from_arrays(X, y, family, penalty=penalty, **design)
    objective = Objective.of(model, Point(0.3, 0.0)).moved(rng.normal(size=3))
    closed, automatic = CoxDerivatives(objective), Derivatives(objective)
    inputs = rng.normal(size=(5, 3)), rng.poisson(1, (5, n))
    pairs = zip(closed.evaluate(*inputs), automatic.evaluate(*inputs), strict=True)
    for found, expected in [*pairs, (closed.scores(), automatic.scores())]:
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("penalty", [{}, {"penalty": "ridge", "lam": 0}])
def test_a_replicate_is_infinite_exactly_when_its_likelihood_is_monotone(penalty):
    """The predictor's close values and wide range take the risks far past a float's."""
    x = np.array([9, 3, 2.99, 1, 1.5, 0.2, 0.19, -1, -0.5, -30])
    times = np.arange(1.0, 11)
    model = gb.Model.from_arrays(x, np.column_stack([times, np.ones(10)]), "cox", **penalty)
    with pytest.warns(gb.GenbootWarning, match="diverged"):
        result = gb.bootstrap(model, 300, 0, weights="multinomial", rng=0)
    monotone = [(np.diff(x[weights > 0]) < 0).all() for weights in result.weights(range(300))]
    assert 50 < sum(monotone) < 250
    np.testing.assert_array_equal(result.draws[:, 0] == np.inf, monotone)
    assert not np.isnan(result.draws).any()
