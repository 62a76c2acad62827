"""How often the quantile process's 95% limits cover, and its 5% test rejects, in simulation.

Run as `python benchmarks/quantile_coverage.py`. It prints the table of docs/quantiles.md.
"""

import numpy as np
from scipy.special import ndtri

import genboot as gb

TAUS = np.arange(1, 10) / 10
DATA_SETS, DRAWS = 1000, 399


def trial(rng, n):
    """`y = 1 + x + z + (1 + x)·e`, so the slope of x varies with the level and z's does not."""
    X = rng.uniform(size=(n, 2))
    y = 1 + X.sum(axis=1) + (1 + X[:, 0]) * rng.normal(size=n)
    model = gb.Model.from_arrays(X, y, "quantile", names=["x", "z"])
    process = gb.quantile_process(model, TAUS, DRAWS, method="exact", rng=rng, n_jobs=1)
    slopes = 1 + ndtri(TAUS)

    def covers(limits, truth):
        return np.asarray((limits["lower"] <= truth) & (truth <= limits["upper"]))

    pointwise = covers(process.conf_int().xs("x", level="term"), slopes)
    return {
        "Pointwise, τ = 0.5": pointwise[4],
        "Pointwise, τ = 0.9": pointwise[8],
        "Band": covers(process.band().xs("x", level="term"), slopes).all(),
        "90–10 gap": covers(process.gap(0.9, 0.1).conf_int().loc["x"], slopes[8] - slopes[0]),
        "Rejects a constant slope": process.constancy_test("z").p_value <= 0.05,
        "Rejects a varying slope": process.constancy_test("x").p_value <= 0.05,
    }


if __name__ == "__main__":
    for position, n in enumerate((100, 500, 2000)):
        rng = np.random.default_rng(n)
        trials = [trial(rng, n) for _ in range(DATA_SETS)]
        if not position:
            print("| Rows |", " | ".join(trials[0]), "|\n|" + "---|" * (1 + len(trials[0])))
        shares = (np.mean([outcome[name] for outcome in trials]) for name in trials[0])
        print(f"| {n:,} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)
