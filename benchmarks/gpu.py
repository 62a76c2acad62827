"""The jobs that JAX solves, on the machine's GPU and on its own CPU, each in a fresh process.

python benchmarks/gpu.py
"""

import json
import os
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from costly_models import drug_model
from harness import in_fresh_process, markdown_table, timed
from jobs_smooth import logistic_data

import genboot as gb
from genboot.xla import accelerated

CHECKED = 64  # draws


def logistic(n, p):
    def loss(theta, row):
        linear = row["x"] @ theta
        return jnp.logaddexp(0, linear) - row["y"] * linear

    X, y = logistic_data(n, p, 1)
    return gb.Model.from_loss(loss, {"x": X, "y": y}, np.zeros(p))


JOBS = {
    "Logistic loss, 500 rows, 30 terms, 9,999 draws": (partial(logistic, 500, 30), 9999, 0),
    "Logistic loss, 20,000 rows, 30 terms, 9,999 draws": (partial(logistic, 20_000, 30), 9999, 0),
    "ODE, 200 rows, 9,999 draws": (drug_model, 9999, 0),
    "ODE, 200 rows, 1,000 × 1,000 draws": (drug_model, 1000, 1000),
    "The same by the generator": (drug_model, 1000, 1000, "generator"),
}


def measured(build, outer, inner, method="exact"):
    """A job's first and repeat seconds, its first draws, and their precise solves."""
    on_gpu, model = accelerated(), build()
    call = partial(gb.bootstrap, model, outer, inner, method=method, rng=0, progress=False)
    first, boot = timed(call)
    return {
        "on_gpu": on_gpu,
        "first": first,
        "repeat": np.median([timed(call)[0] for _ in range(3 if first < 15 else 1)]),
        "draws": boot.draws[:CHECKED].tolist(),
        "precise": gb.solve(model, boot.weights(range(CHECKED))).tolist(),
        "standard_error": boot.standard_error.tolist(),
    }


def row(name):
    os.environ.pop("JAX_PLATFORMS", None)
    gpu = in_fresh_process(__file__, name)
    if not gpu["on_gpu"]:
        sys.exit(f"JAX {jax.__version__} finds no GPU.")
    os.environ["JAX_PLATFORMS"] = "cpu"
    cpu = in_fresh_process(__file__, name)
    error = np.abs(np.subtract(gpu["draws"], cpu["precise"]) / cpu["standard_error"]).max()
    seconds = (f"{side[call]:.3g}" for call in ("first", "repeat") for side in (gpu, cpu))
    cells = name, *seconds, f"{error:.0e}"
    print(*cells, file=sys.stderr)
    return cells


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measured(*JOBS[sys.argv[1]])))
    else:
        calls = (f"{side}, {call} (s)" for call in ("first", "repeat") for side in ("GPU", "CPU"))
        print(markdown_table(("Job", *calls, "GPU's error (SE)"), list(map(row, JOBS))))
