"""Every family, procedure and interface on awkward inputs, beside a loop of the fastest peer.

python benchmarks/sweep.py [--shapes "50 rows" ...] [--only TEXT]

Prints CSV. `first` follows clearing JAX's caches or, for the command, starts from an empty one.
A job of over 15 seconds is run once, and that counts as its repeat too.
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
from functools import partial
from pathlib import Path

import jax
import numpy as np
from harness import CORES, subgroups_used, timed
from run import import_everything
from sweep_inputs import FAMILIES, SIZES, make_data
from sweep_jobs import fit_estimator, jobs_of

import genboot as gb

COMMAND_SHAPES = ("anes96", "200,000 rows")
LONG = 15  # seconds
COLUMNS = "shape family procedure interface first repeat peer peer_seconds solver error"


def timed_twice(call, inputs):
    """The first and the repeat's seconds, and the last result with its input."""
    first, result = timed(lambda: call(inputs[0]))
    if first > LONG:
        return first, first, result, inputs[0]
    return first, *timed(lambda: call(inputs[1])), inputs[1]


def time_function(call, data_sets):
    jax.clear_caches()
    first, repeat, result, data = timed_twice(call, data_sets)
    solver, error = getattr(result, "method", "exact"), ""
    if solver == "generator":
        groups = subgroups_used(result)
        solver += " with subgroups" * bool(groups)
        exact = call(data, method="exact", n_subgroups=groups)
        error = f"{np.abs(result.standard_error / exact.standard_error - 1).max(axis=None):.5f}"
    return first, repeat, solver, error


def time_command(job, data):
    name, *options = job.words.split()
    formula = job.formula or data.formula
    with tempfile.TemporaryDirectory() as folder:
        data.frame(job.formula).to_parquet(file := Path(folder) / "data.parquet")
        command = [sys.executable, "-m", "genboot", name, file, formula, *options]
        settings = {"env": os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}, "check": True}
        run = partial(subprocess.run, capture_output=True, **settings)
        first, repeat, done, _ = timed_twice(run, [command] * 2)
    return first, repeat, "with subgroups" * (b"Subgroups" in done.stdout), ""


def rows_of(shape, family, only):
    data_sets = [make_data(shape, family, seed) for seed in (1, 2)]
    data = data_sets[1]
    for job in jobs_of(shape, data):
        if only not in f"{family} {job.name}":
            continue
        timings = {"function": time_function(job.call, data_sets)}
        if job.name == "cv":
            timings["estimator"] = time_function(fit_estimator, data_sets)
        if shape in COMMAND_SHAPES and job.words and family != "custom":
            timings["command"] = time_command(job, data)
        peer, each = job.peer()
        loop = "" if each is None else f"{each * job.refits / CORES:.3f}"
        for interface, (first, repeat, *rest) in timings.items():
            times = f"{first:.3f}", f"{repeat:.3f}"
            yield shape, family, job.name, interface, *times, peer, loop, *rest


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
