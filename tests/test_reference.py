"""Smooth models against R's answers on real data."""

import numpy as np
import pytest
from simulated import quietly

import genboot as gb

CASES = [
    "airquality_gamma",
    "auto_gaussian_rare_level",
    "birthwt_binomial",
    "epil_poisson_cluster",
    "insurance_poisson_offset",
    "longley_gaussian",
    "whiteside_gaussian_interaction",
    "stackloss_huber",
    "veteran_cox",
]


def model_for(case, data):
    family = gb.Huber(case["delta"]) if "delta" in case else case["family"]
    options = {name: case.get(name) for name in ("offset", "cluster")}
    return gb.Model(case["formula"], data, family, **options)


@pytest.mark.parametrize("name", CASES)
def test_fits_match(reference, name):
    case, data = reference(name)
    model = model_for(case, data)
    assert model.terms == case["terms"]
    np.testing.assert_allclose(gb.solve(model), case["coef"], rtol=1e-6)
    np.testing.assert_allclose(gb.solve(model, case["weights"]), case["weighted_coef"], rtol=1e-6)


def test_breslow_fits_match(reference):
    case, data = reference("veteran_cox")
    fits = gb.solve(gb.Model(case["formula"], data, gb.Cox("breslow")), case["weights"])
    np.testing.assert_allclose(fits, case["weighted_coef_breslow"], rtol=1e-6)


def test_cox_frequencies_match_repeated_rows(reference):
    case, data = reference("veteran_cox")
    model = gb.Model(case["formula"], data, "cox", frequencies=case["weights"][0])
    np.testing.assert_allclose(gb.solve(model), case["weighted_coef_efron_duplicated"][0], 1e-6)


@pytest.mark.parametrize("name", CASES)
def test_bootstrap_matches_within_monte_carlo_error(reference, name):
    case, data = reference(name)
    expected = case["bootstrap"]
    count = expected["n_resamples"]
    with quietly():
        short = gb.bootstrap(model_for(case, data), count // 4, 0, weights="multinomial", rng=1)
        result = short.extend(4 * count - count // 4)
    # Five joint Monte Carlo errors, as there are 300 comparisons and the errors are estimates too.
    # This is in units of R's error; ours is half that, from four times the draws.
    allowance = 5 * np.sqrt(1 + 1 / 4)
    failed = np.count_nonzero(~np.isfinite(result.draws).all(axis=1)) / 4
    assert abs(failed - expected["n_failed"]) <= allowance * np.sqrt(expected["n_failed"] + 0.25)
    if name != "longley_gaussian":  # whose draws are too heavy-tailed to have a stable SD
        gap = np.abs(result.standard_error - expected["se"])
        assert (gap <= allowance * np.array(expected["se_mc_error"])).all()
    # R has four times the draws of the short run, and so half its error.
    errors = {k: short.monte_carlo_error(kind=k).to_numpy() / 2 for k in ("percentile", "bca")}
    errors["basic"] = errors["percentile"][:, ::-1]  # the same quantiles, reflected
    for kind, error in errors.items():
        gap = np.abs(result.conf_int(kind=kind) - np.array(expected[kind]))
        assert (gap <= allowance * error).all(axis=None), kind
