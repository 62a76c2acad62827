"""What every benchmark job shares: the clock, the peers' rules and a row of the table.

A job is a function of no arguments that returns a list of `Row`. It runs in a process of its own,
so that its first call pays for compilation.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

CORES = 2


@dataclass
class Row:
    job: str
    call: str  # "first", "repeat", or "new shape" for a later call with another number of rows
    seconds: float
    peer: str
    peer_seconds: float | None  # None where the peer is not installed
    target: float | None
    solver: str
    accuracy: str
    subgroups: int | None = None  # how many genboot weighted, where the peer weights each row


def timed(call):
    """Return the wall-clock seconds of a call, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def loop_seconds(fit_one, n_replicates, budget=2.0):
    """A Python peer's time for the whole job: a sample on one core, scaled up, on all cores."""
    with threadpool_limits(1):
        fit_one()
        start, count = time.perf_counter(), 0
        while count < 3 or time.perf_counter() - start < budget:
            fit_one()
            count += 1
        return (time.perf_counter() - start) / count * n_replicates / CORES


def run_r(script, **arrays):
    """Run R on one core with these arrays as variables, and return the JSON that it prints.

    Returns None where R or one of the script's packages is missing.
    """
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for name, values in arrays.items():
            values = np.asarray(values, dtype=float)
            values.T.tofile(Path(folder) / name)
            lines.append(f'{name} <- readBin("{name}", "double", {values.size})')
            if values.ndim > 1:
                lines.append(f"dim({name}) <- c{values.shape}")
        (Path(folder) / "peer.R").write_text("\n".join([*lines, script]))
        command = ["env", "OPENBLAS_NUM_THREADS=1", "OMP_NUM_THREADS=1", "Rscript", "peer.R"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if "there is no package called" in done.stderr:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.strip().splitlines()[-1])


def in_fresh_process(script, *arguments):
    """Run a script, and return the JSON on its last line."""
    # These pin OpenBLAS to an old kernel on some machines, which would slow the peers.
    pinned = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {key: value for key, value in os.environ.items() if key not in pinned}
    command = [sys.executable, script, *arguments]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def solver_used(result):
    """The solver, and for a generator its training and audit."""
    if result.audit is None:
        return "exact"
    steps = result.audit.steps
    training = f"{steps} steps" if steps else "untrained"
    errors = f"error {result.audit.error:.2g}"
    if steps and result.audit.expansion_error:
        errors += f", expansion {result.audit.expansion_error:.2g}"
    errors += f", first-order {result.audit.linear_error:.2g}"
    return f"generator, {training}; {errors}"


def subgroups_used(result):
    """How many groups of rows shared a weight, or None. By default only a generator has any."""
    labels = None if result.generator is None else result.generator.subgroups
    return None if labels is None else int(labels.max()) + 1


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def correlated_normals(rng, n, p):
    """Standard normal columns with pairwise correlation 0.5."""
    values = rng.normal(size=(n, p))
    values += rng.normal(size=(n, 1))
    values *= np.sqrt(0.5)
    return values


def markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
