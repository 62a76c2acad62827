"""Absorbed effects against fixest, and their memory on a million rows."""

import numpy as np
import pandas as pd
from harness import CORES, Row, peak_megabytes, run_r, timed

import genboot as gb

# Each refit takes the drawn firms as weights, and skips the variance and the residuals.
FIXEST = """
suppressMessages(library(fixest))
data <- data.frame(y, x1, x2, x3, firm, year)
fit <- function(w) %s(y ~ x1 + x2 + x3 | firm + year, data, weights = w, only.coef = TRUE,
                      notes = FALSE, nthreads = 1)
firms <- max(firm) + 1
refit <- function() fit(tabulate(sample(firms, replace = TRUE), firms)[firm + 1])
invisible(refit())
seconds <- system.time(for (b in 1:100) refit())[["elapsed"]] / 100
cat(jsonlite::toJSON(list(seconds = seconds, fit = fit(rep(1, length(y)))), digits = NA))
"""
FORMULA = "y ~ x1 + x2 + x3 | firm + year"


def panel(n_rows, n_firms, family="gaussian"):
    """Unbalanced, over ten years."""
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.sort(rng.permutation(10 * n_firms)[:n_rows]), 10)
    effects = rng.normal(size=n_firms)[firm] / 2 + rng.normal(size=10)[year] / 2
    x1, x2, x3 = rng.normal(size=(3, n_rows)) + effects
    linear = 0.3 * x1 - 0.2 * x2 + effects
    y = rng.poisson(np.exp(linear)) if family == "poisson" else rng.normal(linear)
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "x3": x3, "firm": firm, "year": year})


def with_limits(data, count, family="gaussian"):
    model = gb.Model(FORMULA, data, family, cluster="firm")
    result = gb.bootstrap(model, count, n_inner=0, rng=0)
    result.conf_int()
    return result


def against_fixest(family, function, count, target):
    data = panel(16_000, 2000, family)
    with_limits(data, 400, family)
    seconds, result = timed(lambda: with_limits(data, count, family))
    peer, accuracy = None, "exact"
    if found := run_r(FIXEST % function, **data):
        peer = found["seconds"][0] * count / CORES
        gap = np.abs((result.estimate - found["fit"]) / result.standard_error).max()
        accuracy = f"estimate within {gap:.0e} SE of fixest's"
    job = f"Two absorbed effects, {family}, 16,000 rows, 2,000 + 10 levels, {count:,} draws"
    return [Row(job, "repeat", seconds, f"fixest::{function}", peer, target, "exact", accuracy)]


def million_rows():
    data = panel(1_000_000, 100_000)
    seconds, _ = timed(lambda: with_limits(data, 999))
    job = "Two absorbed effects, a million rows, 100,000 + 10 levels, 999 draws"
    return [Row(job, "first", seconds, "–", None, None, "exact", f"{peak_megabytes():,.0f} MB")]


JOBS = {
    "absorbed": lambda: against_fixest("gaussian", "feols", 9999, 20),
    "absorbed-poisson": lambda: against_fixest("poisson", "fepois", 999, None),
    "absorbed-large": million_rows,
}
