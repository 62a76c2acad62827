"""How often each kind of interval covers the truth, over simulated data sets.

python benchmarks/coverage_study.py [--data-sets 1000] [SETTING ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from harness import markdown_table
from joblib import Parallel, delayed

import genboot as gb

KINDS = ("percentile", "basic", "normal", "bca", "studentized", "calibrated", "symmetric")
LEVELS = (0.9, 0.95)
N_RESAMPLES, N_INNER = 399, 200


def skewed_mean(rng):
    """The mean of 20 exponential values."""
    return gb.Model.from_arrays(np.empty((20, 0)), rng.exponential(size=20)), 0, 1.0


def heteroskedastic_slope(rng):
    """The slope of y = x + |x|·e, with 30 normal x and e."""
    x = rng.normal(size=30)
    return gb.Model.from_arrays(x, x + np.abs(x) * rng.normal(size=30)), 1, 1.0


def small_logistic(rng):
    """The first slope of a logistic model: 60 rows, two normal predictors, slopes 1 and −0.5."""
    X = rng.normal(size=(60, 2))
    y = rng.random(60) < 1 / (1 + np.exp(-X @ [1, -0.5]))
    return gb.Model.from_arrays(X, y, "binomial"), 1, 1.0


def few_clusters(rng):
    """The slope of a cluster-level predictor: 15 clusters of 2 to 10 rows, correlation 0.5."""
    cluster = np.repeat(np.arange(15), [2, 4, 6, 8, 10] * 3)
    x, effect = rng.normal(size=(2, 15))[:, cluster]
    y = x + effect + rng.normal(size=len(x))
    return gb.Model.from_arrays(x, y, cluster=cluster), 1, 1.0


def spline_band(rng):
    """A cubic curve at 19 points, fitted by bs(x, df=6) to 100 rows with normal noise."""

    def curve(x):
        return 10 * x * (1 - x) * (1 - 2 * x)

    x, grid = rng.random(100), np.linspace(0.05, 0.95, 19)
    data = {"x": x, "y": curve(x) + 0.5 * rng.normal(size=100)}
    model = gb.Model("y ~ bs(x, df=6, lower_bound=0, upper_bound=1)", data)
    return model, {"x": grid}, curve(grid)


SETTINGS = {
    setting.__name__: setting
    for setting in (skewed_mean, heteroskedastic_slope, small_logistic, few_clusters, spline_band)
}


def one_data_set(name, weights, seed):
    """Whether each interval covers, and its width. An undefined interval counts as a miss."""
    warnings.simplefilter("ignore", gb.GenbootWarning)
    model, target, truth = SETTINGS[name](np.random.default_rng([1, seed]))
    options = {"weights": weights, "rng": seed, "n_jobs": 1, "progress": False}
    curve = isinstance(target, dict)
    picker = model.design(target) if curve else np.eye(len(model.terms))[[target]]
    statistic = gb.Statistic(lambda theta: theta @ picker.T, vectorized=True)
    double = gb.bootstrap(model, N_RESAMPLES, N_INNER, statistic=statistic, **options)
    single = gb.bootstrap(model, N_RESAMPLES, **options).predict(target) if curve else None
    records = []
    for level in LEVELS:
        limits = {kind: double.conf_int(level, kind) for kind in KINDS}
        if curve:
            limits |= {"band": single.band(level), "band, double": double.band(level)}
        for kind, table in limits.items():
            lower, upper = table.to_numpy().T
            covers = (lower <= truth) & (truth <= upper)
            covered = covers.all() if kind.startswith("band") else covers.mean()
            records.append((kind, weights, level, float(covered), np.mean(upper - lower)))
    return records


def study(name, n_data_sets, n_jobs):
    schemes = ("multinomial", "dirichlet")
    runs = Parallel(n_jobs)(
        delayed(one_data_set)(name, weights, seed)
        for weights in schemes
        for seed in range(n_data_sets)
    )
    columns = ["kind", "weights", "level", "covered", "width"]
    records = pd.DataFrame([record for run in runs for record in run], columns=columns)
    table = records.groupby(columns[:3]).agg({"covered": "mean", "width": "median"})
    pairs = [(weights, level) for weights in schemes for level in LEVELS]

    def cell(*key):
        return f"{100 * table.covered[key]:.1f} ({table.width[key]:.2f})"

    header = ["Kind", *(f"{weights}, {level:.0%}" for weights, level in pairs)]
    rows = [[kind, *(cell(kind, *pair) for pair in pairs)] for kind in records.kind.unique()]
    return f"{SETTINGS[name].__doc__}\n\n{markdown_table(header, rows)}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=list(SETTINGS))
    parser.add_argument("--data-sets", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    for setting in arguments.settings:
        print(study(setting, arguments.data_sets, arguments.jobs), flush=True)
