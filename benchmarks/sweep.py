"""Every family, procedure and interface on awkward inputs, beside a loop of the fastest peer.

python benchmarks/sweep.py [--shapes "50 rows" ...] [--only TEXT]

Prints CSV. `first` follows clearing JAX's caches or, for the command, starts from an empty one.
`error` is the largest error of a standard error against `method="exact"` on the same weights, where
the default took the generator.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from harness import CORES, subgroups_used, timed
from run import import_everything
from sweep_inputs import FAMILIES, SIZES, make_data
from sweep_peers import path_peer, refit_peer

import genboot as gb
from genboot.sklearn import PenalisedClassifier, PenalisedRegressor

TAUS = np.arange(1, 10) / 10
COMMAND_SHAPES = ("anes96", "200,000 rows")
COLUMNS = "shape family procedure interface first repeat peer peer_seconds solver error"


def with_limits(result):
    result.conf_int()
    return result


def refit_jobs(family, draws):
    """Name, function, refits and the command's words, for each procedure of a plain model."""
    outer = draws // 100
    yield (
        "bootstrap",
        lambda data, **given: with_limits(gb.bootstrap(data.model(), draws, rng=0, **given)),
        draws,
        f"bootstrap --family {family} --resamples {draws}",
    )
    yield (
        "double bootstrap",
        lambda data, **given: with_limits(gb.bootstrap(data.model(), outer, 200, rng=0, **given)),
        outer * 201,
        f"bootstrap --family {family} --resamples {outer} --inner 200",
    )
    if family == "lad":
        count = draws // 5
        yield (
            "quantile process",
            lambda data, **given: with_limits(
                gb.quantile_process(data.model(), TAUS, count, rng=0, **given)
            ),
            count * len(TAUS),
            f"quantiles --resamples {count} --taus {','.join(map(str, TAUS))}",
        )


def path_jobs(family, draws):
    """The same for the lasso, counting paths."""
    count, words = max(2, draws // 500), f"--family {family} --penalty lasso"

    def tuned(procedure, **options):
        return lambda data: procedure(data.model(penalty="lasso"), rng=0, **options)

    yield "cv", tuned(gb.cross_validate), 11, f"cv {words}"
    resampled = tuned(gb.cross_validate, n_resamples=count)
    yield "bootstrapped cv", resampled, 11 + 10 * count, f"cv {words} --resamples {count}"
    nested = tuned(gb.nested_cross_validate, folds=3, inner_folds=5)
    yield "nested cv", nested, 24, f"cv {words} --folds 3 --inner-folds 5"
    yield "stability", tuned(gb.stability_selection), 100, f"stability {words}"


def fit_estimator(data):
    options = {"n_resamples": 0, "n_jobs": -1, "random_state": 0}
    if data.family == "binomial":
        return PenalisedClassifier(**options).fit(data.X, data.y, groups=data.cluster)
    return PenalisedRegressor(family=data.family, **options).fit(
        data.X, data.y, groups=data.cluster
    )


def time_function(call, data_sets):
    jax.clear_caches()
    (first, _), (repeat, result) = (timed(lambda data=data: call(data)) for data in data_sets)
    solver, error = getattr(result, "method", "exact"), ""
    if solver == "generator":
        groups = subgroups_used(result)
        solver += " with subgroups" * bool(groups)
        exact = call(data_sets[1], method="exact", n_subgroups=groups)
        error = f"{np.abs(result.standard_error / exact.standard_error - 1).max(axis=None):.5f}"
    return first, repeat, solver, error


def time_command(words, data):
    frame = pd.DataFrame(data.X).add_prefix("x")
    responses = ["time", "event"] if data.family == "cox" else ["y"]
    frame[responses] = data.y.reshape(len(frame), -1)
    name, *options = words.split()
    with tempfile.TemporaryDirectory() as folder:
        frame.to_parquet(file := Path(folder) / "data.parquet")
        command = [sys.executable, "-m", "genboot", name, file, " + ".join(responses) + " ~ ."]
        settings = {"env": os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}, "check": True}
        runs = [
            timed(lambda: subprocess.run([*command, *options], capture_output=True, **settings))
            for _ in range(2)
        ]
    (first, _), (repeat, done) = runs
    return first, repeat, "with subgroups" * (b"Subgroups" in done.stdout), ""


def rows_of(shape, family, only):
    data_sets = [make_data(shape, family, seed) for seed in (1, 2)]
    data, draws = data_sets[1], SIZES[shape][2]
    jobs = [job for job in refit_jobs(family, draws) if only in f"{family} {job[0]}"]
    peers = [refit_peer(data)] * len(jobs) if jobs else []
    paths = [job for job in path_jobs(family, draws) if only in f"{family} {job[0]}"]
    if paths and family in ("gaussian", "binomial", "poisson"):
        whole, half = path_peer(data, int(np.sqrt(data.X.shape[1] / 2)))
        peers += [("glmnet", half if job[0] == "stability" else whole) for job in paths]
        jobs += paths
    for (procedure, call, refits, words), (peer, each) in zip(jobs, peers, strict=True):
        timings = {"function": time_function(call, data_sets)}
        if procedure == "cv":
            timings["estimator"] = time_function(fit_estimator, data_sets)
        if shape in COMMAND_SHAPES and family != "custom":
            timings["command"] = time_command(words, data)
        for interface, (first, repeat, *rest) in timings.items():
            loop = "" if each is None else f"{each * refits / CORES:.3f}"
            yield (
                shape,
                family,
                procedure,
                interface,
                f"{first:.3f}",
                f"{repeat:.3f}",
                peer,
                loop,
                *rest,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--only", default="", help="such as 'cox', 'cv' or 'gamma bootstrap'")
    arguments = parser.parse_args()
    import_everything()
    warnings.simplefilter("ignore", gb.GenbootWarning)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(COLUMNS.split())
    for shape in arguments.shapes:
        for family in FAMILIES:
            for row in rows_of(shape, family, arguments.only):
                writer.writerow(row)
                sys.stdout.flush()
