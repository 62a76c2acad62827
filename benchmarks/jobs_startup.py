"""A small job in a new process: as a script, as a command, and first after installing."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, timed

IMPORTS = "import jax, pandas, formulaic, numba"
# It prints the seconds of the call, and which of the slow imports it made.
SCRIPT = """
import sys, time, pandas as pd, genboot as gb
data, Model, bootstrap = pd.read_csv("data.csv"), gb.Model, gb.bootstrap
import formulaic, numba
began = time.perf_counter()
str(bootstrap(Model(sys.argv[1], data, sys.argv[2]), rng=0).summary())
print(time.perf_counter() - began, *{"jax", "matplotlib"} & set(sys.modules))
"""
RESPONSES = {
    "gaussian": "y",
    "binomial": "event",
    "poisson": "count",
    "probit": "event",
    "huber": "y",
    "cox": "Surv(time, event)",
    "negbin": "count",
    "ordinal": "level",
    "multinomial": "level",
    "lad": "y",
}


def python(folder, *arguments, **variables):
    """The seconds of a new process in a folder that has the data, and the words that it prints."""
    if not (path := Path(folder) / "data.csv").exists():
        rng = np.random.default_rng(0)
        data = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
        y = (data.a - data.b) / 2 + rng.logistic(size=200)
        responses = {"y": y, "event": (y > 0) * 1, "level": np.digitize(y, [-1, 1])}
        positive = {"count": rng.poisson(np.exp(1 + y / 3)), "time": rng.gamma(2, np.exp(-y / 4))}
        data.assign(**responses, **positive).to_csv(path, index=False)
    options = {"cwd": folder, "env": os.environ | variables, "text": True}
    seconds, output = timed(
        lambda: subprocess.check_output([sys.executable, *arguments], **options)
    )
    return seconds, output.split()


def imported(names):
    return f"imports {', '.join(names) or 'neither JAX nor matplotlib'}"


def small_script():
    formula = "event ~ a + b + c + d"
    calls = [
        ["-c", SCRIPT, formula, "binomial"],
        ["-m", "genboot", "bootstrap", "data.csv", formula, "--family", "binomial"],
        ["-c", IMPORTS],
    ]
    with tempfile.TemporaryDirectory() as folder:
        facts = "exact", imported(python(folder, *calls[0])[1][1:])
        *ours, peer = np.min([[python(folder, *call)[0] for call in calls] for _ in range(3)], 0)
    return [
        Row(f"Logistic, 200 × 5, through the {way}", "script", seconds, IMPORTS, peer, 1, *facts)
        for way, seconds in zip(["library", "command"], ours, strict=True)
    ]


def first_use(family):
    with tempfile.TemporaryDirectory() as folder:
        arguments = "-c", SCRIPT, f"{RESPONSES[family]} ~ a + b + c + d", family
        seconds, *names = python(folder, *arguments, NUMBA_CACHE_DIR=folder)[1]
    job = f"First use after installing, {family}, 200 × 5"
    return [Row(job, "first", float(seconds), "the limit", 3, 1, "exact", imported(names))]


JOBS = {"script": small_script} | {
    f"first-use-{family}": lambda family=family: first_use(family) for family in RESPONSES
}
