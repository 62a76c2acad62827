"""Median regression and the quantile process, beside quantreg and conquer."""

import numpy as np
from harness import CORES, Row, run_r, solver_used, timed
from scipy.optimize import linprog

import genboot as gb

N, P, DRAWS = 5000, 20, 2000
TAUS = np.arange(1, 20) / 20

# Each prints one core's seconds for a replicate at every level. The full fits are not timed.
QUANTREG = """
suppressMessages(library(quantreg))
X <- cbind(1, X)
count <- ceiling(600 / length(taus))
seconds <- sapply(taus, function(tau) {
  fit <- rq.fit(X, y, tau, method = "fn")$coefficients
  system.time(boot.rq.pwxy(X, y, tau, fit, R = count))[["elapsed"]] / count
})
cat(sum(seconds), "\\n")
"""
CONQUER = """
library(conquer)
seconds <- sapply(taus, function(tau) {
  alone <- system.time(conquer(X, y, tau))[["elapsed"]]
  (system.time(conquer(X, y, tau, ci = "bootstrap", B = 100))[["elapsed"]] - alone) / 100
})
cat(sum(seconds), "\\n")
"""


def simulated(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, P - 1))
    return X, 1 + X.sum(axis=1) + rng.standard_t(3, N) * (1 + 0.3 * np.abs(X[:, 0]))


def peer_seconds(script, X, y, taus):
    seconds = run_r(script, X=X, y=y, taus=taus)
    return seconds and seconds * DRAWS / CORES


def excess_loss(X, y, weights, tau, fit):
    """A fit's loss relative to the optimum, which HiGHS finds from the dual programme."""
    design = np.column_stack([np.ones(len(X)), X])
    bounds = np.column_stack([(tau - 1) * weights, tau * weights])
    best = -linprog(-y, A_eq=design.T, b_eq=np.zeros(P), bounds=bounds).fun
    residuals = y - design @ fit
    return abs(weights @ (residuals * (tau - (residuals < 0))) / best - 1)


def median_regression():
    def job(X, y):
        boot = gb.bootstrap(gb.Model.from_arrays(X, y, "lad"), DRAWS, method="exact", rng=1)
        boot.conf_int()
        return boot

    job(*simulated(0))
    X, y = simulated(1)
    seconds, boot = timed(lambda: job(X, y))
    pairs = zip(boot.weights(np.arange(5)), boot.draws, strict=False)
    accuracy = f"loss within {max(excess_loss(X, y, w, 0.5, b) for w, b in pairs):.0e} of HiGHS"
    peer = "quantreg boot.rq.pwxy", peer_seconds(QUANTREG, X, y, [0.5])
    return [Row("Median regression", "repeat", seconds, *peer, 6, solver_used(boot), accuracy)]


def quantile_process():
    X, y = simulated(0)

    def job(**options):
        result = gb.quantile_process(gb.Model.from_arrays(X, y, "lad"), TAUS, DRAWS, **options)
        result.conf_int(), result.band()
        return result

    def accuracy(result):
        if result.method == "generator":
            worst = np.abs(result.standard_error / exact.standard_error - 1).max(axis=None)
            return f"standard errors within {worst:.1%} of exact at every level"
        weights = result.weights([0])[0]
        worst = max(excess_loss(X, y, weights, TAUS[k], result.draws[0, k]) for k in (0, 9, 18))
        return f"loss within {worst:.0e} of HiGHS"

    seconds, default = timed(lambda: job(rng=1))
    forced_seconds, forced = timed(lambda: job(rng=1, method="generator"))
    exact = job(rng=1, method="exact")
    quantreg = "quantreg boot.rq.pwxy", peer_seconds(QUANTREG, X, y, TAUS)
    conquer = "conquer (smoothed)", peer_seconds(CONQUER, X, y, TAUS)
    ours, network = ((solver_used(result), accuracy(result)) for result in (default, forced))
    return [
        Row("Quantile process", "first", seconds, *quantreg, 15, *ours),
        Row("Quantile process", "first", seconds, *conquer, None, *ours),
        Row("Quantile process, generator", "first", forced_seconds, *quantreg, None, *network),
    ]


JOBS = {"median": median_regression, "quantile-process": quantile_process}
