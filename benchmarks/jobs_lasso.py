"""Lasso paths and their cross-validation, beside glmnet."""

import numpy as np
from harness import CORES, Row, correlated_normals, run_r, solver_used, timed

import genboot as gb

LAMBDAS = np.exp(np.linspace(-1, -9, 100))
FOLDS = np.arange(500) // 50
DRAWS = 1000

PRELUDE = """
suppressMessages(library(glmnet))
typical <- function(call, times) {
  call()
  median(replicate(5, system.time(for (i in 1:times) call(), FALSE)[["elapsed"]])) / times
}
"""
CROSS_VALIDATION = """
call <- function(...) cv.glmnet(X, y, lambda = lambdas, foldid = folds + 1, intercept = FALSE,
                                standardize = FALSE, ...)
seconds <- typical(call, 4)
cat(jsonlite::toJSON(list(seconds = seconds, curve = call(thresh = 1e-14)$cvm), digits = NA))
"""
# Only the fits are timed: not the weights, the predictions or the errors.
RESAMPLED_FOLD = """
w <- tabulate(sample(500, replace = TRUE), 500) * (folds != 0)
X <- X[w > 0, ]; y <- y[w > 0]; w <- w[w > 0]
cat(typical(function() glmnet(X, y, weights = w, lambda = lambdas, intercept = FALSE,
                               standardize = FALSE), 100))
"""
PATH = """
call <- function(thresh) glmnet(X, y, if (all(y %in% 0:1)) "binomial" else "gaussian",
                                lambda = lambdas, thresh = thresh, maxit = 1e7)
answer <- function(seconds, fit) list(seconds = seconds, path = t(as.matrix(coef(fit))))
default <- answer(typical(function() call(1e-7), 2), call(1e-7))
seconds <- system.time(fit <- call(1e-16))[["elapsed"]]
cat(jsonlite::toJSON(list(default, answer(seconds, fit)), digits = NA))
"""


def simulated(seed, n=500, p=50):
    rng = np.random.default_rng(seed)
    X = correlated_normals(rng, n, p)
    return X, X[:, :3] @ [1, -2, 1] + rng.normal(size=n)


def cross_validated(X, y, n_resamples=0):
    penalty = gb.ElasticNet(1, standardize=False)
    model = gb.Model.from_arrays(X, y, intercept=False, penalty=penalty)
    cv = gb.cross_validate(model, LAMBDAS, FOLDS, n_resamples, rng=1)
    if n_resamples:
        cv.band()
    return cv


def median_time(call, data_sets):
    """For calls of milliseconds: the median over new data sets, and the last result."""
    runs = [timed(lambda data=data: call(*data)) for data in data_sets]
    return float(np.median([seconds for seconds, _ in runs[1:]])), runs[-1][1]


def lasso_cv():
    data_sets = [simulated(seed) for seed in range(10)]
    seconds, cv = median_time(cross_validated, data_sets)
    X, y = data_sets[-1]
    peer = run_r(PRELUDE + CROSS_VALIDATION, X=X, y=y, lambdas=LAMBDAS, folds=FOLDS)
    peer_seconds, accuracy = None, "–"
    if peer:
        peer_seconds = peer["seconds"][0] / CORES
        accuracy = f"curve within {np.abs(cv.mean / peer['curve'] - 1).max():.0e} of cv.glmnet"
    peer_row = "cv.glmnet", peer_seconds, 3
    return [Row("Lasso CV", "repeat", seconds, *peer_row, solver_used(cv), accuracy)]


def bootstrapped_lasso_cv():
    from sklearn.linear_model import lasso_path

    cross_validated(*simulated(0), DRAWS)
    X, y = simulated(1)
    seconds, cv = timed(lambda: cross_validated(X, y, DRAWS))
    counts = gb.bootstrap(gb.Model.from_arrays(X, y), 2, rng=1).weights([0])[0].astype(int)
    curve = 0
    for fold in range(10):
        rows = np.arange(len(y)).repeat(counts * (fold != FOLDS))
        path = lasso_path(X[rows], y[rows], alphas=LAMBDAS, tol=1e-12, max_iter=10**6)[1]
        curve += (counts * (fold == FOLDS)) @ (y[:, None] - X @ path) ** 2 / len(y)
    accuracy = f"a curve within {np.abs(cv.draws[0] / curve - 1).max():.0e} of scikit-learn"
    one = run_r(PRELUDE + RESAMPLED_FOLD, X=X, y=y, lambdas=LAMBDAS, folds=FOLDS)
    peer_row = "glmnet", one and one * 10 * DRAWS / CORES, 10
    return [Row("Bootstrapped lasso CV", "repeat", seconds, *peer_row, solver_used(cv), accuracy)]


def kkt_residual(model, lambdas, path):
    """The largest violation of the optimality conditions, on standardised columns."""
    X, path = model.design(), np.asarray(path)
    residuals = model.response - model.family.mean(path @ X.T)
    pull = residuals @ ((X[:, 1:] - X[:, 1:].mean(axis=0)) / X[:, 1:].std(axis=0)) / len(X)
    signs, lambdas = np.sign(path[:, 1:]), lambdas[: len(path), None]
    return np.where(signs == 0, np.abs(pull) - lambdas, np.abs(pull - lambdas * signs)).max()


def default_grid(X, y, depth):
    """glmnet's own: 100 values down from the λ at which the first term enters."""
    top = np.abs((y - y.mean()) @ (X / X.std(axis=0))).max() / len(y)
    return top * np.geomspace(1, depth, 100)


def one_path(name, family, n, p, depth):
    """One path uses one core on both sides, so glmnet's time is not halved."""

    def job(X, y, lambdas):
        model = gb.Model.from_arrays(X, y, family, penalty="lasso")
        return model, gb.solve(model, lam=lambdas)

    data_sets = [simulated(seed, n, p) for seed in range(6)]
    if family == "binomial":
        noise = np.random.default_rng(0).logistic(size=n)
        data_sets = [(X, 1.0 * (y + noise > 0)) for X, y in data_sets]
    data_sets = [(X, y, default_grid(X, y, depth)) for X, y in data_sets]
    seconds, (model, path) = median_time(job, data_sets)
    X, y, lambdas = data_sets[-1]
    answers, rows = run_r(PRELUDE + PATH, X=X, y=y, lambdas=lambdas) or [None, None], []
    for setting, answer in zip(("default", "1e-16"), answers, strict=True):
        accuracy = f"KKT residual {kkt_residual(model, lambdas, path):.0e}"
        if answer:
            accuracy += f"; glmnet's {kkt_residual(model, lambdas, answer['path']):.0e}"
        peer = f"glmnet, {setting} threshold", answer and answer["seconds"][0]
        rows.append(Row(name, "repeat", seconds, *peer, 1, "exact", accuracy))
    return rows


JOBS = {
    "lasso-cv": lasso_cv,
    "bootstrapped-lasso-cv": bootstrapped_lasso_cv,
    "binomial-path": lambda: one_path(
        "Binomial lasso path, 2,000 × 100", "binomial", 2000, 100, 1e-4
    ),
    "wide-path": lambda: one_path("Wide lasso path, 200 × 5,000", "gaussian", 200, 5000, 1e-2),
}
