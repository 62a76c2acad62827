"""The bootstrap of negative binomial, multinomial and ordinal models, beside R's fitters."""

import numpy as np
from harness import CORES, Row, correlated_normals, run_r, solver_used, timed

import genboot as gb

N_ROWS, N_COLUMNS, N_RESAMPLES = 2000, 10, 9999

# Each peer refits the rows that were drawn, with their counts as weights, from the full fit.
LOOP = """
n <- nrow(X)
draw <- function() {
  w <- tabulate(sample.int(n, n, TRUE), n); rows <- which(w > 0)
  refit(X[rows, ], y[rows], w[rows])
}
invisible(draw()); count <- 0; began <- proc.time()[["elapsed"]]
while ((seconds <- proc.time()[["elapsed"]] - began) < 2) { draw(); count <- count + 1 }
cat(seconds / count, "\\n")
"""
PEERS = {
    "negbin": (
        "MASS::glm.nb",
        50,
        """suppressMessages(library(MASS)); p <- length(start)
        refit <- function(X, y, w) glm.nb(
          y ~ X, weights = w, start = start[-p], init.theta = 1 / start[p], model = FALSE)""",
    ),
    "multinomial": (
        "nnet::multinom",
        50,
        """library(nnet); y <- factor(y); Wts <- multinom(y ~ X, trace = FALSE)$wts
        refit <- function(X, y, w) multinom(y ~ X, weights = w, Wts = Wts, trace = FALSE)""",
    ),
    "ordinal": (
        "rms::lrm.fit",
        25,
        """suppressMessages(library(rms)); initial <- coef(lrm.fit(X, y))
        refit <- function(X, y, w)
          lrm.fit(X, y, weights = w, initial = initial, compstats = FALSE)""",
    ),
}


def simulated(family):
    """Counts with α = 0.5, four unordered levels, or five ordered ones."""
    rng = np.random.default_rng(0)
    X, slopes = correlated_normals(rng, N_ROWS, N_COLUMNS), 0.4 * np.cos(2 * np.arange(N_COLUMNS))
    linear = X @ slopes
    if family == "negbin":
        return X, rng.poisson(np.exp(1 + linear) * rng.gamma(2, 0.5, N_ROWS))
    if family == "ordinal":
        return X, np.digitize(linear + rng.logistic(size=N_ROWS), [-1.5, -0.5, 0.5, 1.5])
    utilities = np.column_stack([0 * linear, linear, -linear, X @ slopes[::-1]])
    return X, (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)


def family_job(family):
    (X, y), (peer, target, script) = simulated(family), PEERS[family]

    def call():
        return gb.bootstrap(gb.Model.from_arrays(X, y, family), N_RESAMPLES, n_inner=0, rng=1)

    first, (repeat, result) = timed(call)[0], timed(call)
    exact = gb.solve(gb.Model.from_arrays(X, y, family), result.weights(range(100)))
    error = np.abs((result.draws[:100] - exact) / result.standard_error.to_numpy()).max()
    each = run_r(script + LOOP, X=X, y=y, start=result.estimate)
    job, theirs = f"{family}, 2,000 × 10", each and each * N_RESAMPLES / CORES
    facts = solver_used(result), f"draws within {error:.1g} SE"
    return [
        Row(job, "first", first, peer, theirs, None, *facts),
        Row(job, "repeat", repeat, peer, theirs, target, *facts),
    ]


JOBS = {family: lambda family=family: family_job(family) for family in PEERS}
