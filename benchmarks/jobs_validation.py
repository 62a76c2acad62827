"""Validation beside rms, and the cross-validation of GLMs beside cv.glmnet and refits."""

import numpy as np
from harness import CORES, Row, loop_seconds, run_r, solver_used, timed
from jobs_smooth import LAST_GAIN, logistic_data, newton_refit
from sweep_inputs import SIZES, make_data
from sweep_peers import R_TIMER

import genboot as gb

RMS = """
suppressMessages(library(rms)); fit <- lrm(y ~ X, x = TRUE, y = TRUE); set.seed(1)
invisible(validate(fit, B = 5))
seconds <- system.time(table <- validate(fit, B = 300))[["elapsed"]] / 300
cat(jsonlite::toJSON(c(seconds, table[c("Dxy", "Slope"), "index.corrected"]), digits = NA))
"""
CV_GLMNET = """
suppressMessages(library(glmnet)); invisible(cv.glmnet(matrix(rnorm(150), 50), rnorm(50)))
seconds <- each(function() cv <<- cv.glmnet(X, y, family = "%s", foldid = folds + 1))
cat(jsonlite::toJSON(c(seconds, min(cv$cvm)), digits = NA))
"""


def optimism():
    def call(X, y):
        return gb.validate(gb.Model.from_arrays(X, y, "binomial"), 2000, rng=0)

    data_sets = [logistic_data(1000, 15, seed) for seed in (1, 2)]
    (first, _), (repeat, result) = (timed(lambda data=data: call(*data)) for data in data_sets)
    X, y = data_sets[1]
    each, dxy, slope = run_r(RMS, X=X, y=y) or (None, np.nan, np.nan)
    auc, own_slope = result.corrected[["auc", "calibration_slope"]]
    accuracy = f"AUC {auc:.3f} and slope {own_slope:.2f}; rms's {(dxy + 1) / 2:.3f} and {slope:.2f}"
    job, peer = "Optimism, logistic 1,000 × 15", ("rms::validate", each and each * 2000 / CORES)
    return [
        Row(job, "first", first, *peer, None, solver_used(result), accuracy),
        Row(job, "repeat", repeat, *peer, 30, solver_used(result), accuracy),
    ]


def lasso_cv(family):
    """The sweep's worst and median inputs. cv.glmnet stops its grid early, and genboot does not."""
    rows = []
    for shape in SIZES:
        data = make_data(shape, family, 2)
        folds = np.arange(len(data.y)) % 10

        def call(data=data, folds=folds):
            model = gb.Model.from_arrays(data.X, data.y, family, penalty="lasso")
            return gb.cross_validate(model, folds=folds)

        runs = [timed(call) for _ in range(2 if data.X.size > 10**6 else 6)][1:]
        peer = run_r(R_TIMER + CV_GLMNET % family, X=data.X, y=data.y, folds=folds)
        seconds, least = (peer[0] / CORES, peer[1]) if peer else (None, np.nan)
        accuracy = (
            f"least deviance within {abs(runs[0][1].mean.min() / least - 1):.0e} of the peer's"
        )
        own, job = float(np.median([run[0] for run in runs])), f"{family.title()} lasso CV, {shape}"
        rows.append(Row(job, "repeat", own, "cv.glmnet", seconds, 4, "exact", accuracy))
    rows.sort(key=lambda row: (row.peer_seconds or 0) / row.seconds)
    met = sum((row.peer_seconds or 0) >= 4 * row.seconds for row in rows)
    worst, median = rows[0], rows[len(rows) // 2]
    worst.job += f" (the worst of {len(rows)} inputs, of which {met} meet the target)"
    median.job += " (the median)"
    return [worst, median]


def leave_one_out():
    def call(X, y):
        return gb.cross_validate(gb.Model.from_arrays(X, y, "binomial", False), folds="loo")

    X, y = logistic_data(20_000, 10, 1)
    call(*logistic_data(20_000, 10, 2))
    seconds, cv = timed(lambda: call(X, y))
    start, linear = cv.coef().to_numpy(), np.log(cv.held_out / (1 - cv.held_out)).to_numpy()

    def refit(row=0, gain=LAST_GAIN):
        return X[row] @ newton_refit(X, y, 1.0 * (np.arange(len(y)) != row), start, gain)

    error = max(abs(refit(i, 1e-12) - linear[i]) for i in np.argsort(-abs(linear - X @ start))[:20])
    peer = "NumPy Newton loop", loop_seconds(refit, len(y), budget=0.5)
    accuracy = f"the 20 most influential rows' log odds within {error:.0e} of refits"
    job = "Leave-one-out, logistic 20,000 × 10"
    return [Row(job, "repeat", seconds, *peer, None, "exact", accuracy)]


JOBS = {
    "optimism": optimism,
    "binomial-lasso-cv": lambda: lasso_cv("binomial"),
    "poisson-lasso-cv": lambda: lasso_cv("poisson"),
    "leave-one-out": leave_one_out,
}
