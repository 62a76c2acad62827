"""The sweep's peers: a name, and one core's seconds for one warm-started refit or one path."""

from contextlib import suppress
from functools import cache

import jobs_families
import numpy as np
from harness import CORES, loop_seconds, run_r
from jobs_smooth import LAST_GAIN, LAST_INNER_GAIN, counts
from scipy.special import ndtr
from sweep_inputs import POWER

import genboot as gb

R_TIMER = """
n <- nrow(X)
each <- function(call) {
  start <- proc.time()[[3]]; count <- 0
  while (count < 1 || proc.time()[[3]] - start < 0.3) { call(); count <- count + 1 }
  (proc.time()[[3]] - start) / count
}
counts <- function() tabulate(sample.int(n, n, TRUE), n)
"""
COXPH = """
library(survival); y <- Surv(y[, 1], y[, 2]); control <- coxph.control(eps = 1e-6)
cat(each(function() {
  w <- counts(); rows <- which(w > 0)
  coxph.fit(X[rows, ], y[rows, ], NULL, NULL, start, control, w[rows], "efron", NULL, resid = FALSE)
}))
"""
# The quickest of quantreg's three ways, among those that do not stop on a singular design.
QUANTREG = """
suppressMessages(library(quantreg)); X <- cbind(1, X)
refit <- function(method) function() {
  w <- counts(); rows <- which(w > 0)
  rq.fit(X[rows, ] * w[rows], y[rows] * w[rows], method = method)
}
attempt <- function(time) tryCatch(time, error = function(e) Inf)
cat(min(attempt(each(refit("fn"))), if (n < 5000 && ncol(X) < 50) attempt(each(refit("br"))),
        if (n >= 5000 && ncol(X) < 50)
          attempt(each(function() boot.rq.pwxy(X, y, 0.5, start, R = 10)) / 10)))
"""
GLMNET = """
suppressMessages(library(glmnet)); family <- "%s"; half <- sample(n, n / 2)
invisible(cv.glmnet(matrix(rnorm(150), 50), rnorm(50)))
cat("[", each(function() cv.glmnet(X, y, family = family)), ",",
    each(function() glmnet(X, y, family)), ",",
    each(function() glmnet(X[half, ], y[half], family, dfmax = q)), "]")
"""
RNG = np.random.default_rng(0)


def scoring_terms(family, linear, y):
    """Each row's score and expected information."""
    if family in ("binomial", "custom"):
        chance = 1 / (1 + np.exp(-linear))
        return y - chance, chance * (1 - chance)
    if family == "probit":
        chance, slope = ndtr(linear), np.exp(-(linear**2) / 2) / np.sqrt(2 * np.pi)
        ratio = slope / (chance * (1 - chance) + 1e-15)
        return (y - chance) * ratio, slope * ratio
    mean = np.exp(linear)
    if family == "cloglog":
        survival = np.exp(-mean)
        ratio = mean / (1 - survival)
        return (y - 1 + survival) * ratio, mean * survival * ratio
    if family == "poisson":
        return y - mean, mean
    ratio = 1 / mean if family == "gamma" else mean ** (1 - POWER)
    return (y - mean) * ratio, mean * ratio


def newton(family, design, y, weights, start, last_gain=LAST_GAIN):
    """The loop of `jobs_smooth.newton_refit`, for any GLM."""
    rows, theta = np.flatnonzero(weights), start.copy()
    design, y, weights = design.take(rows, axis=0), y[rows], weights[rows]
    for _ in range(25):
        scores, information = scoring_terms(family, design @ theta, y)
        score = (weights * scores) @ design
        theta += (step := np.linalg.solve((design.T * (weights * information)) @ design, score))
        if step @ score < last_gain:
            break
    return theta


def least_squares(design, y, weights):
    weighted = design.T * weights
    return np.linalg.solve(weighted @ design, weighted @ y)


def with_constant(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def numpy_loop(replicate, n):
    """`replicate` takes a resample's counts. One that is singular is skipped, as a user would."""

    def one():
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            replicate(counts(RNG, n))

    return "NumPy loop", CORES * loop_seconds(one, 1, budget=0.3)


@cache
def refit_peer(data, inner=False):
    family, X, y = data.family, data.X, data.y
    design, start = with_constant(X), gb.solve(data.model())
    if inner and family in ("cox", "lad", "gaussian", "huber"):
        return refit_peer(data)
    if family in ("cox", "lad"):
        name, script = ("coxph.fit", COXPH) if family == "cox" else ("quantreg", QUANTREG)
        return name, run_r(R_TIMER + script, X=X, y=y, start=start)
    if family in jobs_families.PEERS:
        name, _, script = jobs_families.PEERS[family]
        timer = "cat(each(function() { w <- counts(); refit(X[w > 0, ], y[w > 0], w[w > 0]) }))"
        return name, run_r(f"{R_TIMER}{script}\n{timer}", X=X, y=y, start=start)

    def reweighted(weights):
        residuals = y - design @ start
        for _ in range(100):
            shrunk = weights * threshold / np.maximum(np.abs(residuals), threshold)
            before, residuals = residuals, y - design @ least_squares(design, y, shrunk)
            if np.linalg.norm(residuals - before) < 1e-3 * threshold:
                break

    if family == "gaussian":
        return numpy_loop(lambda weights: least_squares(design, y, weights), len(y))
    if family == "huber":
        threshold = 2 * np.median(np.abs(y - design @ start))
        return numpy_loop(reweighted, len(y))
    gain = LAST_INNER_GAIN if inner else LAST_GAIN
    return numpy_loop(lambda weights: newton(family, design, y, weights, start, gain), len(y))


@cache
def path_peers(data):
    """For a cross-validation, a whole path, and a half-sample's path as far as stability needs."""
    q = int(np.sqrt(data.X.shape[1] / 2))
    seconds = run_r(R_TIMER + GLMNET % data.family, X=data.X, y=data.y, q=[q]) or [None] * 3
    return list(zip(("cv.glmnet", "glmnet", "glmnet"), seconds, strict=True))
