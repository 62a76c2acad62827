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
# One core's seconds for a replicate at every λ and level. Rows with no weight are left out. Its
# penalty rows are fitted at the median, so its lambda is twice the weight of |b|.
QUANTREG_LASSO = """
suppressMessages(library(quantreg))
seconds <- apply(W, 1, function(w) system.time({
  spread <- sqrt(diag(cov.wt(X, w / sum(w), method = "ML")$cov))
  rows <- (cbind(1, X) * w)[w > 0, ]
  response <- (y * w)[w > 0]
  for (lam in lambdas) for (tau in taus)
    rq.fit.lasso(rows, response, tau, lambda = c(0, 2 * sum(w) * lam * spread))
}, gcFirst = FALSE)[["elapsed"]])
cat(mean(seconds[-1]), "\\n")
"""


def simulated(seed, n=N, n_signals=P - 1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, P - 1))
    noise = rng.standard_t(3, n) * (1 + 0.3 * np.abs(X[:, 0]))
    return X, 1 + X[:, :n_signals].sum(axis=1) + noise


def peer_seconds(script, X, y, taus):
    seconds = run_r(script, X=X, y=y, taus=taus)
    return seconds and seconds * DRAWS / CORES


def with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def excess_loss(design, y, weights, tau, fit):
    """A fit's loss relative to the optimum, which HiGHS finds from the dual programme."""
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
    worst = max(excess_loss(with_intercept(X), y, w, 0.5, b) for w, b in pairs)
    accuracy = f"loss within {worst:.0e} of HiGHS"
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
        rows = with_intercept(X), y, weights
        worst = max(excess_loss(*rows, TAUS[k], result.draws[0, k]) for k in (0, 9, 18))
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


def lasso_quantiles():
    lambdas, taus, draws = np.geomspace(0.2, 0.002, 20), np.arange(1, 10) / 10, 200

    def job(X, y):
        model = gb.Model.from_arrays(X, y, "lad", penalty="lasso")
        return [gb.quantile_process(model.replace(lam=lam), taus, draws, rng=1) for lam in lambdas]

    def excess(i, k):
        """The lasso is two more rows for each term, so HiGHS can find its optimum too."""
        spread = np.sqrt(np.diag(np.cov(X.T, aweights=weights[0], ddof=0)))
        axes, extra = np.eye(P)[1:], weights[0].sum() * lambdas[i] * spread
        rows = np.vstack([with_intercept(X), axes, -axes]), np.append(y, np.zeros(2 * len(axes)))
        return excess_loss(*rows, np.r_[weights[0], extra, extra], taus[k], results[i].draws[0, k])

    job(*simulated(0, 500, 3))
    X, y = simulated(1, 500, 3)
    seconds, results = timed(lambda: job(X, y))
    weights = results[0].weights(np.arange(6))
    worst = max(excess(i, k) for i in (0, 9, 19) for k in (0, 4, 8))
    each = run_r(QUANTREG_LASSO, X=X, y=y, W=weights, lambdas=lambdas, taus=taus)
    peer = "quantreg rq.fit.lasso", each and each * draws / CORES
    ours = solver_used(results[0]), f"objective within {worst:.0e} of HiGHS"
    return [Row("Lasso quantile regression", "repeat", seconds, *peer, 20, *ours)]


JOBS = {
    "median": median_regression,
    "quantile-process": quantile_process,
    "quantile-lasso": lasso_quantiles,
}
