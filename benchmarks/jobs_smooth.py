"""The bootstrap of smooth models, beside scikit-learn, NumPy loops and R's survival."""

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
    timed,
)

import genboot as gb

SKLEARN = "scikit-learn newton-cholesky"


def logistic_data(n, p, seed):
    rng = np.random.default_rng(seed)
    X = correlated_normals(rng, n, p)
    chance = 1 / (1 + np.exp(-X @ np.linspace(-1, 1, p) * np.sqrt(30 / p)))
    return X, (rng.random(n) < chance).astype(float)


def counts(rng, n):
    return np.bincount(rng.integers(n, size=n), minlength=n).astype(float)


def sklearn_loop(X, y, n_replicates):
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", fit_intercept=False)
    start = peer.set_params(warm_start=True).fit(X, y).coef_.copy()

    def refit():
        peer.coef_ = start.copy()
        peer.fit(X, y, sample_weight=counts(rng, len(y)))

    with config_context(assume_finite=True, skip_parameter_validation=True):
        return loop_seconds(refit, n_replicates)


def newton_loop(X, y, start, n_replicates):
    """What an expert would write: warm-started Newton steps, to 1e-3 of a standard error."""
    rng = np.random.default_rng(0)

    def refit():
        weights, theta = counts(rng, len(y)), start.copy()
        for _ in range(25):
            chance = 1 / (1 + np.exp(-(X @ theta)))
            score = (weights * (y - chance)) @ X
            step = np.linalg.solve((X.T * (weights * chance * (1 - chance))) @ X, score)
            theta += step
            if step @ score < 1e-3:  # the error after this step is about its square
                break

    return loop_seconds(refit, n_replicates)


def whole_call(make_model, **options):
    """Time everything from the arrays to the intervals."""

    def call():
        result = gb.bootstrap(make_model(), rng=0, **options)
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


def logistic():
    job, data = "Logistic bootstrap, 500 × 30", [logistic_data(500, 30, seed) for seed in (1, 2)]
    calls, rows = [logistic_call(*arrays) for arrays in data], []
    for name, target, arrays, (seconds, result, make) in zip(
        ("first", "repeat"), (10, 40), data, calls, strict=True
    ):
        notes = solver_used(result), draw_error(result, make)
        rows.append(Row(job, name, seconds, SKLEARN, sklearn_loop(*arrays, 9999), target, *notes))
    expert = newton_loop(*data[1], result.estimate.to_numpy(), 9999)
    return [*rows, Row(job, "repeat", seconds, "NumPy Newton loop", expert, None, *notes)]


def double():
    job, (X, y) = "Logistic double bootstrap, 1,000 × 1,000", logistic_data(500, 30, 1)
    seconds, result, make = logistic_call(X, y, n_resamples=1000, n_inner=1000)
    memory = f"{peak_megabytes():.0f} MB"
    notes = solver_used(result), f"{draw_error(result, make)}; {memory}"
    expert = newton_loop(X, y, result.estimate.to_numpy(), 1_001_000)
    return [
        Row(job, "first", seconds, SKLEARN, sklearn_loop(X, y, 1_001_000), 100, *notes),
        Row(job, "first", seconds, "NumPy Newton loop", expert, None, *notes),
    ]


def large_logistic(job, n, target, **options):
    X, y = logistic_data(n, 20, 1)
    seconds, result, make = logistic_call(X, y, **options)
    memory = f"{peak_megabytes():.0f} MB"
    # On this much data the row-level bootstrap's standard errors are the sandwich's.
    estimate = result.estimate.to_numpy()
    chance = 1 / (1 + np.exp(-(X @ estimate)))
    bread = np.linalg.inv((X.T * (chance * (1 - chance))) @ X)
    sandwich = np.sqrt(np.diag(bread @ ((X.T * (y - chance) ** 2) @ X) @ bread))
    gap = np.abs(result.standard_error / sandwich - 1).max()
    accuracy = f"SEs within {gap:.1%} of the sandwich's (Monte Carlo SD 0.7%); {memory}"
    notes = solver_used(result), f"{draw_error(result, make, 4)}; {accuracy}"
    return [
        Row(job, "first", seconds, SKLEARN, sklearn_loop(X, y, 9999), target, *notes),
        Row(
            job,
            "first",
            seconds,
            "NumPy Newton loop",
            newton_loop(X, y, estimate, 9999),
            None,
            *notes,
        ),
    ]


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
    "large": lambda: large_logistic("Logistic, 100,000 × 20", 100_000, 50),
    "large-exact": lambda: large_logistic(
        "Logistic, 100,000 × 20, exact alone", 100_000, 15, method="exact"
    ),
    "huge": lambda: large_logistic("Logistic, 1,000,000 × 20", 1_000_000, 200),
    "least-squares": least_squares,
    "cox": cox,
    "from-loss": custom_loss,
}
