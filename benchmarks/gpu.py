"""The jobs that JAX solves, on the machine's GPU and on its own CPU.

python benchmarks/gpu.py
"""

import json
import os
import sys
from functools import partial

import numpy as np
from harness import in_fresh_process, markdown_table, timed


def jobs():
    import jax.numpy as jnp
    from costly_models import drug_model
    from jobs_smooth import logistic_data

    import genboot as gb

    def loss(theta, row):
        linear = row["x"] @ theta
        return jnp.logaddexp(0, linear) - row["y"] * linear

    def logistic(n, p):
        X, y = logistic_data(n, p, 1)
        return gb.Model.from_loss(loss, {"x": X, "y": y}, np.zeros(p))

    return {
        "Logistic by from_loss, 500 × 30, 9,999 draws": (logistic(500, 30), 9999, 0, "exact"),
        "The same, 20,000 × 30": (logistic(20_000, 30), 9999, 0, "exact"),
        "An ODE on 200 rows, 9,999 draws": (drug_model(), 9999, 0, "exact"),
        "The same, 200 × 500": (drug_model(), 200, 500, "exact"),
        "The same, 1,000 × 1,000, by the generator": (drug_model(), 1000, 1000, "generator"),
    }


def measured():
    """Each job's first and repeat seconds, and its draws' error in standard errors."""
    import genboot as gb

    found = {}
    for name, (model, outer, inner, method) in jobs().items():
        call = partial(gb.bootstrap, model, outer, inner, method=method, rng=0)
        (first, _), (repeat, boot) = timed(call), timed(call)
        errors = (
            boot.draws[:16] - gb.solve(model, boot.weights(range(16)))
        ) / boot.standard_error.to_numpy()
        found[name] = f"{first:.3g}", f"{repeat:.3g}", f"{np.abs(errors).max():.0e}"
        print(name, found[name], file=sys.stderr)
    return found


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measured()))
        sys.exit()
    gpu = in_fresh_process(__file__, "--here")
    os.environ["JAX_PLATFORMS"] = "cpu"
    cpu = in_fresh_process(__file__, "--here")
    header = (
        "Job",
        "GPU, first (s)",
        "GPU, repeat (s)",
        "CPU, first (s)",
        "CPU, repeat (s)",
        "GPU's error (SE)",
    )
    print(markdown_table(header, [(k, *gpu[k][:2], *cpu[k][:2], gpu[k][2]) for k in gpu]))
