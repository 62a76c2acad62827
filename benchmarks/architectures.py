"""The three architectures and the first-order map, on the logistic job.

python benchmarks/architectures.py
"""

import warnings

import numpy as np
from harness import markdown_table, timed
from jobs_smooth import logistic_data
from run import import_everything

import genboot as gb


def draw_microseconds(model, method):
    gb.bootstrap(model, 2000, 0, method=method, rng=0)
    return 1e6 * timed(lambda: gb.bootstrap(model, 100_000, 0, method=method, rng=0))[0] / 100_000


def main():
    import_everything()
    warnings.simplefilter("ignore", gb.GenbootWarning)
    model, rows = gb.Model.from_arrays(*logistic_data(500, 30, 1), "binomial", intercept=False), []
    for architecture in ("anchored", "wm-mlp", "mlp"):
        seconds, G = timed(lambda name=architecture: gb.train(model, architecture=name, rng=0))
        audit, ratios = G.audit, np.quantile(G.audit.se_ratio, [0, 1])
        training = f"{seconds:.1f}", f"{G.audit.steps:,}", f"{draw_microseconds(model, G):.1f}"
        accuracy = f"{audit.error:.2g}", "{:.3f} to {:.3f}".format(*ratios)
        rows.append((architecture, *training, *accuracy, "passed" if audit.passed else "failed"))
    rows.append(("first-order map", "none", "–", "–", f"{audit.linear_error:.2g}", "–", "–"))
    rows.append(("exact solver", "none", "–", f"{draw_microseconds(model, 'exact'):.1f}", *"–––"))
    header = "", "Training (s)", "Steps", "A draw (µs)", "RMS error (SE)", "SE ÷ exact", "Audit"
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
