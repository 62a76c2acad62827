"""How often the default intervals cover the truth, over simulated data sets.

python benchmarks/coverage_study.py [--data-sets 1000] [SETTING ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from coverage_settings import SETTINGS
from harness import markdown_table
from joblib import Parallel, delayed
from scipy import stats

import genboot as gb

LEVELS = (0.9, 0.95)


def scipy_bca(case, boot, seed):
    """SciPy's BCa limits at each level. It resamples the units, and our solver does its refits."""
    runner, quantity = boot._replicates.runner, boot._quantity
    units, grid, solver = runner.exact.model.units, runner.plan.grid, runner.solver()

    def statistic(picks, axis):
        rows = picks.reshape(-1, picks.shape[-1])
        rows = rows + units.count * np.arange(len(rows))[:, None]
        counts = np.bincount(rows.ravel(), minlength=len(rows) * units.count)
        weights = units.expand(counts.reshape(len(rows), -1).astype(np.float32))
        values = quantity.draws(solver.solve(weights, grid), weights if quantity.weighted else None)
        return values[:, case.term].T.reshape((-1, *picks.shape[:-1]))

    data, result = (np.arange(units.count),), None
    for level in LEVELS:
        result = stats.bootstrap(
            data,
            statistic,
            n_resamples=0 if result else 1999,
            confidence_level=level,
            bootstrap_result=result,
            rng=seed,
        )
        yield np.array(result.confidence_interval)


def one_data_set(name, seed):
    """Whether each interval covers, and its width. An undefined interval counts as a miss."""
    warnings.simplefilter("ignore")
    case = SETTINGS[name](np.random.default_rng([1, seed]))
    try:
        boot = gb.bootstrap(case.model, rng=seed, n_jobs=1, progress=False)
    except gb.GenbootError:  # such as separation of the whole data
        return [("none", 0, 0, 0, False, "")]
    boot = case.then(boot) if case.then else boot
    estimate = boot.estimate.to_numpy()[case.term]
    if not np.isfinite(estimate).all():
        return [("none", 0, 0, 0, False, "")]
    limits = boot.band if case.band else boot.conf_int
    found = {"genboot": [limits(level).to_numpy().T[:, case.term] for level in LEVELS]}
    if not case.band:
        found["SciPy"] = list(scipy_bca(case, boot, seed))
    records = []
    for source, pairs in found.items():
        for level, (lower, upper) in zip(LEVELS, pairs, strict=True):
            covers = (lower <= case.truth) & (case.truth <= upper)
            covered = covers.all() if case.band else np.mean(covers)
            finite = np.isfinite([lower, upper]).all()
            width = np.mean(upper - lower)
            records.append((source, level, float(covered), width, finite, boot.default_kind))
    return records


def study(name, n_data_sets, n_jobs):
    """A row of the table, and the default's distances from nominal coverage."""
    runs = Parallel(n_jobs)(delayed(one_data_set)(name, seed) for seed in range(n_data_sets))
    columns = ["source", "level", "covered", "width", "finite", "kind"]
    records = pd.DataFrame([record for run in runs for record in run], columns=columns)
    table = records.groupby(columns[:2]).agg({"covered": "mean", "width": "median"})
    own = records[(records.source == "genboot") & (records.level == LEVELS[-1])]

    def cell(*key):
        if key not in table.index:
            return "–"
        return f"{100 * table.covered[key]:.1f} ({table.width[key]:.2f})"

    cells = [cell(source, level) for source in ("genboot", "SciPy") for level in LEVELS]
    shares = (own.kind == "calibrated").mean(), 1 - len(own) / n_data_sets, 1 - own.finite.mean()
    row = [SETTINGS[name].__doc__, *cells, *(f"{100 * share:.1f}" for share in shares)]
    return row, [100 * abs(table.covered["genboot", level] - level) for level in LEVELS]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=list(SETTINGS))
    parser.add_argument("--data-sets", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    header = [
        "Setting",
        "90%",
        "95%",
        "SciPy, 90%",
        "SciPy, 95%",
        "Nested",
        "No estimate",
        "Infinite",
    ]
    print(markdown_table(header, []))
    distances = []
    for setting in arguments.settings:
        row, own = study(setting, arguments.data_sets, arguments.jobs)
        distances += own
        print(f"| {' | '.join(row)} |", flush=True)
    print(f"\nMean distance {np.mean(distances):.2f} points, largest {max(distances):.1f}")
