"""The sweep's peers: one core's seconds for one warm-started refit, or for one path."""

import warnings

import numpy as np
from harness import CORES, loop_seconds, run_r
from sklearn import config_context
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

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
cat("[", each(function() glmnet(X, y, family)), ",",
    each(function() glmnet(X[half, ], y[half], family, dfmax = q)), "]")
"""


def refit_peer(data):
    """The peer's name and its seconds."""
    family, X, y = data.family, data.X, data.y
    start = gb.solve(data.model())
    if family in ("cox", "lad"):
        name, script = ("coxph.fit", COXPH) if family == "cox" else ("quantreg", QUANTREG)
        return name, run_r(R_TIMER + script, X=X, y=y, start=start)
    rng, design = np.random.default_rng(0), np.column_stack([np.ones(len(X)), X])

    def counts():
        return np.bincount(rng.integers(len(y), size=len(y)), minlength=len(y)).astype(float)

    def least_squares(weights):
        weighted = design.T * weights
        return np.linalg.solve(weighted @ design, weighted @ y)

    def reweighted():
        weights, residuals = counts(), y - design @ start
        for _ in range(100):
            shrunk = weights * threshold / np.maximum(np.abs(residuals), threshold)
            before, residuals = residuals, y - design @ least_squares(shrunk)
            if np.linalg.norm(residuals - before) < 1e-3 * threshold:
                break

    def newton():
        peer.coef_, peer.intercept_ = (np.copy(part) for part in fitted)
        peer.fit(X, y, sample_weight=counts())

    if family == "gaussian":
        name, refit = "NumPy", lambda: least_squares(counts())
    elif family == "huber":
        threshold = 2 * np.median(np.abs(y - design @ start))
        name, refit = "NumPy IRLS", reweighted
    else:
        kind = {"poisson": PoissonRegressor, "gamma": GammaRegressor}.get(family)
        peer = kind(alpha=0) if kind else LogisticRegression(C=np.inf)
        peer.set_params(solver="newton-cholesky", warm_start=True).fit(X, y)
        name, refit, fitted = "scikit-learn", newton, (peer.coef_, peer.intercept_)
    with (
        config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        return name, CORES * loop_seconds(refit, 1, budget=0.3)


def path_peer(data, q):
    """glmnet's seconds for a whole path, and for a half-sample's path up to q terms."""
    return run_r(R_TIMER + GLMNET % data.family, X=data.X, y=data.y, q=[q]) or (None, None)
