"""Average marginal effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import genboot as gb
from genboot.procedures.prediction import LinearPredictor

N = 200
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(1, 3, N), "d": RNG.integers(2, size=N)}).assign(
    z=RNG.normal(size=N),
    g=RNG.choice([*"abc"], N),
    w=RNG.uniform(0.5, 2, N),
    level=lambda rows: np.digitize(rows.x + RNG.logistic(size=N), [1, 2, 3]),
    y=lambda rows: RNG.poisson(rows.x * RNG.gamma(2, 0.5, N)),
)


def test_rs_effects_and_spreads(reference):
    case, data = reference("swisslabor_marginal_effects", "analyses")
    model = gb.Model(case["formula"], data, "binomial")
    effects = gb.bootstrap(model, case["n_resamples"], n_inner=0, rng=1).marginal_effects()
    assert list(effects.estimate.index) == case["terms"]
    assert_allclose(effects.estimate, case["estimate"], rtol=1e-5)
    gaps = (effects.standard_error - case["bootstrap_se"]) / case["bootstrap_se_mc_error"]
    assert_allclose(gaps, 0, atol=4 * np.sqrt(2))  # both have that Monte Carlo error
    given = gb.bootstrap(model, weights=np.array([case["weights"], np.ones(len(data))]))
    gaps = given.marginal_effects().draws[0] - case["weighted_estimate"]
    assert_allclose(gaps / case["bootstrap_se"], 0, atol=1e-3)


def test_probit_effects_are_statsmodels():
    data = DATA.assign(event=(DATA.level > 1) * 1)
    peer = smf.probit("event ~ x + d + z", data).fit(disp=0).get_margeff(dummy=True)
    boot = gb.bootstrap(gb.Model("event ~ x + d + z", data, "probit"), 1000, n_inner=0, rng=0)
    effects = boot.marginal_effects()
    assert_allclose(effects.estimate, peer.margeff, rtol=1e-6)
    assert_allclose(effects.standard_error, peer.margeff_se, rtol=0.15)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ ns(x, df=3) * d + g * log(x) + I(z**2) + offset(log(x))", "poisson"),
        ("y ~ poly(x, 2) + x:z + C(g):d", "gaussian"),
        ("level ~ x * d + g + z", "ordinal"),
        ("level ~ x + d + g + z", "multinomial"),
    ],
)
def test_each_draw_averages_its_own_predictions(formula, family):
    model = gb.Model(formula, DATA, family, case_weights="w")
    boot = gb.bootstrap(model, 4, n_inner=0, weights="dirichlet", rng=0)
    effects, weights = boot.marginal_effects(), boot.weights(range(4)) * DATA.w.to_numpy()

    def mean(**changes):
        links = LinearPredictor.of(model, DATA.assign(**changes))(boot.draws).reshape(4, N, -1)
        return np.einsum("bn,bnl->bl", weights, model.family.mean(links)) / weights.sum(1)[:, None]

    expected = {
        name: (mean(**{name: DATA[name] + 1e-6}) - mean(**{name: DATA[name] - 1e-6})) / 2e-6
        for name in "xz"
    }
    expected["d"] = mean(d=1) - mean(d=0)
    factor = "C(g)" if "C(g)" in formula else "g"
    expected |= {f"{factor}[T.{level}]": mean(g=level) - mean(g="a") for level in "bc"}
    draws = pd.DataFrame(effects.draws, columns=effects.estimate.index)
    prefixes = [f"{level}:" for level in model.family.predicted_levels] or [""]
    assert draws.shape[1] == len(prefixes) * len(expected)
    for name, values in expected.items():
        assert_allclose(draws[[prefix + name for prefix in prefixes]], values, atol=1e-5)


def test_variables_can_be_chosen():
    boot = gb.bootstrap(gb.Model("y ~ x + z", DATA), 20, n_inner=0, rng=0)
    assert_allclose(boot.marginal_effects("z").draws, boot.draws[:, [2]])
    with pytest.raises(gb.GenbootError, match="variable 'w'"):
        boot.marginal_effects(["w"])
