"""The bootstrap of smooth models, beside NumPy loops and R's fastglm and survival."""

import warnings

import numpy as np
from harness import (
    CORES,
    Row,
    correlated_normals,
    loop_seconds,
    peak_megabytes,
    run_r,
    solver_used,
    subgroups_used,
    timed,
)

import genboot as gb

# The peers stop once a step lowers the deviance by less than this. That leaves them within
# genboot's own tolerances: 1e-3 of a standard error for a draw, and 1e-2 for an inner draw.
LAST_GAIN, LAST_INNER_GAIN = 1e-2, 1e-1

# Prints one core's seconds for a refit. Method 3, LDLT, is fastglm's quickest.
FASTGLM = """
suppressMessages(library(fastglm))
n <- nrow(X); family <- binomial()
deviance <- sum(family$dev.resids(y, plogis(drop(X %*% start)), 1))
refit <- function() {
  w <- tabulate(sample.int(n, n, TRUE), n); rows <- which(w > 0)
  fastglmPure(X[rows, ], y[rows], family, w[rows], start = start, method = 3,
              tol = last_gain / deviance)
}
invisible(refit()); count <- 0; began <- proc.time()[["elapsed"]]
while ((seconds <- proc.time()[["elapsed"]] - began) < 2 || count < 3) {
  refit(); count <- count + 1
}
cat(seconds / count, "\\n")
"""


def logistic_data(n, p, seed):
    rng = np.random.default_rng(seed)
    X = correlated_normals(rng, n, p)
    chance = 1 / (1 + np.exp(-X @ np.linspace(-1, 1, p) * np.sqrt(30 / p)))
    return X, (rng.random(n) < chance).astype(float)


def counts(rng, n):
    return np.bincount(rng.integers(n, size=n), minlength=n).astype(float)


def newton_refit(X, y, weights, start, last_gain):
    """What an expert would write: warm-started Newton steps on the rows that were drawn."""
    rows, theta = np.flatnonzero(weights), start.copy()
    X, y, weights = X.take(rows, axis=0), y[rows], weights[rows]
    for _ in range(25):
        chance = 1 / (1 + np.exp(-(X @ theta)))
        score = (weights * (y - chance)) @ X
        step = np.linalg.solve((X.T * (weights * chance * (1 - chance))) @ X, score)
        theta += step
        if step @ score < last_gain:
            break
    return theta


def fastest_peer(X, y, result):
    """The name and seconds of the faster peer, for as many refits as the result has."""
    rng, start = np.random.default_rng(0), result.estimate.to_numpy()
    refits = len(result.draws) * (1 + result.n_inner)
    gain = LAST_INNER_GAIN if result.n_inner else LAST_GAIN
    loop = loop_seconds(lambda: newton_refit(X, y, counts(rng, len(y)), start, gain), refits)
    each = run_r(FASTGLM, X=X, y=y, start=start, last_gain=[gain])
    if each is None:
        return "NumPy Newton loop (fastglm is not installed)", loop
    times = [(loop, "NumPy Newton loop"), (each * refits / CORES, "fastglm")]
    (seconds, name), (slower, other) = sorted(times)
    return f"{name} ({other} takes {slower / seconds:.1f} times as long)", seconds


def whole_call(make_model, n_inner=0, **options):
    """Time everything from the arrays to the intervals, with as many refits as the peer's."""

    def call():
        result = gb.bootstrap(make_model(), n_inner=n_inner, rng=0, **options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gb.GenbootWarning)
            result.conf_int()
        return result

    seconds, result = timed(call)
    return seconds, result, make_model


def logistic_call(X, y, **options):
    return whole_call(lambda: gb.Model.from_arrays(X, y, "binomial", intercept=False), **options)


def draw_error(result, make_model, count=32):
    """The largest error of some draws against float64 Newton, in standard errors."""
    model, scale = make_model(), result.standard_error.to_numpy()
    exact = np.vstack([gb.solve(model, result.weights([b])) for b in range(count)])
    return f"draws within {np.abs((result.draws[:count] - exact) / scale).max():.1g} SE"


def logistic_row(job, call, target, arrays, timing, remark=None, checked=32):
    """A timed `logistic_call` on these arrays, beside the fastest peer."""
    seconds, result, make = timing
    accuracy = "; ".join(filter(None, [draw_error(result, make, checked), remark]))
    notes = solver_used(result), accuracy, subgroups_used(result)
    return Row(job, call, seconds, *fastest_peer(*arrays, result), target, *notes)


def logistic():
    job, sizes = "Logistic bootstrap, 500 × 30", (500, 500, 460, 480, 520, 540, 560)
    data = [logistic_data(n, 30, seed) for seed, n in enumerate(sizes, 1)]
    first, repeat, *others = [(arrays, logistic_call(*arrays)) for arrays in data]
    # Only some new sizes compile again, so any one alone would mislead.
    others.sort(key=lambda run: run[1][0])
    median, slowest = others[len(others) // 2], others[-1][1][0]
    remark = f"the median of {len(others)} sizes from 460 to 560 rows; the slowest {slowest:.2g} s"
    return [
        logistic_row(job, "first", None, *first),
        logistic_row(job, "repeat", 16, *repeat),
        logistic_row(job, "new shape", 12, *median, remark),
    ]


def double():
    job, arrays = "Logistic double bootstrap, 1,000 × 1,000", logistic_data(500, 30, 1)
    timing = logistic_call(*arrays, n_resamples=1000, n_inner=1000)
    return [logistic_row(job, "first", 30, arrays, timing, f"{peak_megabytes():.0f} MB")]


def large_logistic(job, n, target, **options):
    X, y = logistic_data(n, 20, 1)
    timing = logistic_call(X, y, **options)
    result, memory = timing[1], f"{peak_megabytes():.0f} MB"
    # On this much data the row-level bootstrap's standard errors are the sandwich's.
    estimate = result.estimate.to_numpy()
    chance = 1 / (1 + np.exp(-(X @ estimate)))
    bread = np.linalg.inv((X.T * (chance * (1 - chance))) @ X)
    sandwich = np.sqrt(np.diag(bread @ ((X.T * (y - chance) ** 2) @ X) @ bread))
    gap = np.abs(result.standard_error / sandwich - 1).max()
    accuracy = f"SEs within {gap:.1%} of the sandwich's (Monte Carlo SD 0.7%); {memory}"
    return [logistic_row(job, "first", target, (X, y), timing, accuracy, checked=4)]


def least_squares():
    for seed in (1, 2):
        rng = np.random.default_rng(seed)
        X = correlated_normals(rng, 10_000, 20)
        y = X.sum(axis=1) + rng.normal(size=len(X))
        seconds, result, make = whole_call(
            lambda X=X, y=y: gb.Model.from_arrays(X, y, intercept=False)
        )

    def refit():
        weighted = X.T * counts(rng, len(y))
        np.linalg.solve(weighted @ X, weighted @ y)

    peer, notes = loop_seconds(refit, 9999), (solver_used(result), draw_error(result, make))
    job = "Least squares, 10,000 × 20"
    return [Row(job, "repeat", seconds, "NumPy normal equations", peer, 4, *notes)]


COXPH = """
library(survival)
y <- Surv(outcome[, 1], outcome[, 2]); n <- nrow(X); control <- coxph.control(eps = 1e-6)
refit <- function(rows, w, init) coxph.fit(X[rows, ], y[rows, ], NULL, NULL, init, control, w,
                                           "efron", NULL, resid = FALSE)$coefficients
start <- refit(1:n, rep(1, n), NULL)
seconds <- system.time(for (b in 1:1000) {
  w <- tabulate(sample.int(n, n, TRUE), n); rows <- which(w > 0); refit(rows, w[rows], start)
})[["elapsed"]]
cat(seconds / 1000, "\\n")
"""


def cox():
    for seed in (1, 2):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2000, 10))
        outcome = np.column_stack(
            [rng.exponential(np.exp(-0.3 * X.sum(axis=1))), rng.random(len(X)) < 0.7]
        )
        seconds, result, make = whole_call(lambda X=X, y=outcome: gb.Model.from_arrays(X, y, "cox"))
    each = run_r(COXPH, X=X, outcome=outcome)
    peer, notes = each and each * 9999 / CORES, (solver_used(result), draw_error(result, make))
    return [Row("Cox, 2,000 × 10", "repeat", seconds, "survival::coxph.fit", peer, 10, *notes)]


def custom_loss():
    import jax.numpy as jnp

    def loss(theta, row):
        linear = row["x"] @ theta
        return jnp.logaddexp(0, linear) - row["y"] * linear

    for seed in (1, 2):
        X, y = logistic_data(500, 30, seed)
        built_in, expected, _ = logistic_call(X, y)
        seconds, result, _ = whole_call(
            lambda X=X, y=y: gb.Model.from_loss(loss, {"x": X, "y": y}, np.zeros(30))
        )
    gap = np.abs((result.draws - expected.draws) / expected.standard_error.to_numpy()).max()
    notes = solver_used(result), f"draws within {gap:.1g} SE of the built-in's"
    job = "Logistic by from_loss, 500 × 30"
    return [Row(job, "repeat", seconds, "genboot's built-in family", built_in, 1 / 3, *notes)]


JOBS = {
    "logistic": logistic,
    "double": double,
    "large": lambda: large_logistic("Logistic, 100,000 × 20", 100_000, None),
    "large-exact": lambda: large_logistic(
        "Logistic, 100,000 × 20, exact alone", 100_000, 25, method="exact"
    ),
    "huge": lambda: large_logistic("Logistic, 1,000,000 × 20", 1_000_000, None),
    "least-squares": least_squares,
    "cox": cox,
    "from-loss": custom_loss,
}
