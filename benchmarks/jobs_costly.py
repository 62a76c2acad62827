"""Costly losses: a random intercept against lme4, and generators against our own exact solver."""

import numpy as np
from costly_models import MIXED, drug_model, mixed_data
from harness import CORES, Row, run_r, solver_used, timed

import genboot as gb

# Each refit sets out from the full fit, and skips the Hessian and the convergence checks.
GLMER = """
suppressMessages(library(lme4))
data <- data.frame(y, x1, x2, x3, group = factor(group))
formula <- y ~ x1 + x2 + x3 + (1 | group)
full <- glmer(formula, data, binomial, nAGQ = 25)
start <- getME(full, c("theta", "fixef"))
control <- glmerControl("nloptwrap", calc.derivs = FALSE, nAGQ0initStep = FALSE)
rows <- split(seq_along(y), group)
refit <- function() {
  drawn <- rows[sample(length(rows), replace = TRUE)]
  resample <- data[unlist(drawn), ]
  resample$group <- factor(rep(seq_along(drawn), lengths(drawn)))
  glmer(formula, resample, binomial, start = start, control = control)
}
invisible(refit())
seconds <- system.time(for (b in 1:30) refit())[["elapsed"]] / 30
cat(jsonlite::toJSON(list(seconds = seconds, fit = c(fixef(full), start$theta)), digits = NA))
"""
_GLMER = "lme4::glmer (Laplace)"


def mixed_model(n_groups):
    return gb.Model(MIXED, mixed_data(n_groups), "binomial")


def with_limits(make, *arguments):
    result = gb.bootstrap(make(), *(arguments or (9999, 0)), rng=0)
    result.conf_int()
    return result


def glmer_seconds(n_groups, count):
    found = run_r(GLMER, **mixed_data(n_groups))
    return found and found["seconds"][0] * count / CORES, found and found["fit"]


def random_intercept():
    seconds, result = timed(lambda: with_limits(lambda: mixed_model(150)))
    peer, fit = glmer_seconds(150, 9999)
    exact = gb.solve(mixed_model(150), result.weights(range(100)))
    error = np.abs((result.draws[:100] - exact) / result.standard_error.to_numpy()).max()
    accuracy = f"draws within {error:.0e} SE"
    if fit:
        gap = np.abs((result.estimate - fit) / result.standard_error).max()
        accuracy += f"; estimate within {gap:.0e} SE of nAGQ=25"
    job = "Random-intercept logistic, 150 groups of 10"
    return [Row(job, "first", seconds, _GLMER, peer, 150, solver_used(result), accuracy)]


def double(job, make, target, n_groups=None):
    """The exact solver's time is scaled up from 1,000 × 30, after it has compiled."""
    seconds, result = timed(lambda: with_limits(make, 1000, 1000))
    model = make()
    outer = timed(lambda: gb.bootstrap(model, 1000, 0, method="exact", rng=0))[0]
    both = timed(lambda: gb.bootstrap(model, 30, 1000, method="exact", rng=0))[0]
    setting_up = timed(lambda: gb.bootstrap(model, 30, 0, method="exact", rng=0))[0]
    exact = outer + (both - setting_up) * 1000 / 30
    accuracy = "exact"
    if result.generator:
        methods = ("exact", result.generator)
        ours, theirs = (gb.bootstrap(model, 200, 100, method=m, rng=1) for m in methods)
        gap = (ours.conf_int(0.8) - theirs.conf_int(0.8)).abs().max(axis=1) / ours.standard_error
        accuracy = f"calibrated 80% limits within {gap.max():.1g} SE of exact ones at 200 × 100"
    job, used = f"{job}, 1,000 × 1,000", (solver_used(result), accuracy)
    rows = [Row(job, "first", seconds, "genboot's exact solver", exact, target, *used)]
    if n_groups:
        peer = glmer_seconds(n_groups, 1_001_000)[0]
        rows.append(Row(job, "first", seconds, _GLMER, peer, 2000, *used))
    return rows


JOBS = {
    "random-intercept": random_intercept,
    "random-intercept-double": lambda: double(
        "Random-intercept logistic, 150 groups", lambda: mixed_model(150), 15, 150
    ),
    "few-groups-double": lambda: double(
        "Random-intercept logistic, 40 groups", lambda: mixed_model(40), 15
    ),
    "ode-double": lambda: double("A drug's ODE, 200 rows", drug_model, 30),
}
