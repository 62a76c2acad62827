"""Wide and awkward models: many terms, and factors with many levels."""

import warnings

import numpy as np
from harness import CORES, Row, peak_megabytes, run_r, solver_used
from jobs_panel import FIXEST, panel
from jobs_smooth import draw_error, logistic_call, logistic_data, whole_call
from sweep_inputs import Data, make_data
from sweep_peers import refit_peer

import genboot as gb


def many_terms():
    """The exact solver's time is a short job's, plus that of further draws scaled up."""
    arrays = logistic_data(100_000, 200, 1)
    seconds, result, make = logistic_call(*arrays, n_inner=0)
    accuracy = f"{draw_error(result, make, 2)}; {peak_megabytes():,.0f} MB"
    used = solver_used(result)
    del result
    few, more = (
        logistic_call(*arrays, n_resamples=count, n_inner=0, method="exact")[0]
        for count in (128, 1152)
    )
    peer = few + (more - few) * (9999 - 128) / 1024
    job = "Logistic, 100,000 × 200"
    return [Row(job, "first", seconds, "genboot's exact solver", peer, 4, used, accuracy)]


def loss_with_levels():
    for seed, count in (1, 64), (2, 2000):
        data = make_data("100-level factor", "custom", seed)
        seconds, result, _ = whole_call(data.model, n_resamples=count, n_inner=0)
    built_in = Data("binomial", data.X, data.y, None)
    name, each = refit_peer(built_in)
    notes = solver_used(result), draw_error(result, built_in.model)
    job = "Logistic by from_loss, a 100-level factor, 6,000 rows, 2,000 draws"
    return [Row(job, "repeat", seconds, name, each * 2000 / CORES, 3, *notes)]


def factor_as_terms():
    """fixest absorbs the firms, and reports no effect for them."""
    data, formula = panel(4360, 545, "poisson"), "y ~ x1 + x2 + x3 + C(firm) + C(year)"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gb.GenbootWarning)
        for count in 64, 2000:
            seconds, result, _ = whole_call(
                lambda: gb.Model(formula, data, "poisson", cluster="firm"),
                n_resamples=count,
                n_inner=0,
            )
    peer, accuracy = None, "exact"
    if found := run_r(FIXEST % "fepois", **data):
        peer = found["seconds"][0] * 2000 / CORES
        gap = np.abs((result.estimate[1:4] - found["fit"]) / result.standard_error[1:4]).max()
        accuracy = f"slopes within {gap:.0e} SE of fixest's"
    job = "Poisson with C(firm), 545 + 10 levels, 4,360 rows, 2,000 draws"
    return [Row(job, "repeat", seconds, "fixest::fepois", peer, None, "exact", accuracy)]


JOBS = {"wide": many_terms, "from-loss-levels": loss_with_levels, "levels": factor_as_terms}
