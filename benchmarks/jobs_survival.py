"""Survival curves, against a loop of R's `coxph` and `survfit`."""

import numpy as np
from harness import CORES, Row, correlated_normals, run_r, timed

import genboot as gb

N_RESAMPLES, TIMES = 9999, np.array([5.0, 10, 20, 30, 40])

# The peer takes the drawn rows with their counts as weights, starts from the full fit, and skips
# the variances.
LOOP = """
library(survival)
n <- nrow(X); Y <- if (ncol(y) == 3) Surv(y[, 1], y[, 2], y[, 3]) else Surv(y[, 1], y[, 2])
rows_wanted <- X[1:2, ]; start <- coef(coxph(Y ~ X))
refit <- function(w) {
  rows <- which(w > 0); Y <- Y[rows]; X <- X[rows, ]; w <- w[rows]
  curves <- %s
  c(summary(curves, times = times)$surv)
}
count <- 0; first <- refit(weights); began <- proc.time()[["elapsed"]]
while ((seconds <- proc.time()[["elapsed"]] - began) < 2) {
  refit(tabulate(sample.int(n, n, TRUE), n)); count <- count + 1
}
cat(jsonlite::toJSON(list(seconds = seconds / count, first = first), digits = NA))
"""
COX = """survfit(coxph(Y ~ X, weights = w, init = start, robust = FALSE, x = TRUE),
                 data.frame(X = I(rows_wanted)), se.fit = FALSE)"""
KAPLAN_MEIER = "survfit(Y ~ 1, weights = w, se.fit = FALSE, robust = FALSE)"


def simulated(late_entry=False):
    """500 rows and 5 predictors, with ties."""
    rng = np.random.default_rng(0)
    X = correlated_normals(rng, 500, 5)
    stop = np.ceil(30 * rng.exponential(np.exp(-X @ (0.4 * np.cos(2 * np.arange(5))))))
    starts = [np.floor(stop * rng.random(500) / 2) + 0.5] * late_entry
    return X, np.column_stack([*starts, stop, rng.random(500) < 0.7])


def against_r(job, call, peer, script, target, X, y):
    def with_limits():
        result = call()
        result.conf_int()
        return result

    with_limits()
    (seconds, result), theirs, accuracy = timed(with_limits), None, "exact"
    arrays = {"X": X, "y": y, "times": TIMES, "weights": result.weights([0])[0]}
    if found := run_r(LOOP % script, **arrays):
        theirs = found["seconds"][0] * N_RESAMPLES / CORES
        gap = np.abs((result.draws[0] - found["first"]) / result.standard_error).max()
        accuracy = f"a draw within {gap:.0e} SE of R's"
    return [Row(job, "repeat", seconds, peer, theirs, target, "exact", accuracy)]


def cox_curves(late_entry):
    X, y = simulated(late_entry)

    def call():
        fits = gb.bootstrap(gb.Model.from_arrays(X, y, "cox"), N_RESAMPLES, 0, rng=0)
        return fits.survival(TIMES, X[:2])

    job = "Cox survival curves, 500 × 5" + ", start and stop times" * late_entry
    return against_r(job, call, "coxph and survfit", COX, 10, X, y)


def kaplan_meier():
    X, y = simulated()

    def call():
        model = gb.kaplan_meier("Surv(time, event) ~ 1", {"time": y[:, 0], "event": y[:, 1]}, TIMES)
        return gb.bootstrap(model, N_RESAMPLES, 0, rng=0)

    return against_r("Kaplan–Meier, 500 rows", call, "survfit", KAPLAN_MEIER, None, X, y)


JOBS = {"survival": lambda: cox_curves(False) + cox_curves(True) + kaplan_meier()}
