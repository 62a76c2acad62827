"""How often a penalised spline's 95% limits cover the true curve, in simulation.

Run as `python benchmarks/spline_coverage.py [DATA_SETS]`. It prints the table of docs/splines.md.
"""

import sys
import warnings

import numpy as np

import genboot as gb

CURVES = {
    "Sine": lambda x: np.sin(2 * np.pi * x),
    "Peak": lambda x: x + 2 * np.exp(-((x - 0.5) ** 2) / (2 * 0.05**2)),
}
# A penalty's knots are compiled in, so the data sets share theirs.
FORMULA = "y ~ bs(x, knots=seq(1/18, 17/18, length.out=17), Boundary.knots=c(0, 1))"
LAMBDAS, POINTS, DRAWS = np.geomspace(1, 1e-6, 13), np.linspace(0.05, 0.95, 37), 399
SHARES = {"λ": 1, "λ/10": 0.1}


def trial(rng, curve, n):
    """For each share of the chosen λ, whether each point is in its limits and in the band."""
    x = rng.uniform(size=n)
    model = gb.Model(
        FORMULA, {"x": x, "y": curve(x) + rng.normal(0, 0.5, n)}, penalty=gb.Roughness()
    )
    chosen, truth = gb.cross_validate(model, LAMBDAS, rng=rng, n_jobs=1).lambda_min, curve(POINTS)
    covered = []
    for share in SHARES.values():
        boot = gb.bootstrap(model, DRAWS, lam=share * chosen, method="exact", rng=rng, n_jobs=1)
        fit = boot.predict({"x": POINTS})
        limits = fit.conf_int(), fit.band()
        covered.append([(each["lower"] <= truth) & (truth <= each["upper"]) for each in limits])
    return covered


def cell(outcomes):
    """A mean over the data sets, with its Monte Carlo standard error."""
    return f"{outcomes.mean():.1%} ± {100 * outcomes.std(ddof=1) / np.sqrt(len(outcomes)):.1f}"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The penalty biases")
    data_sets = int(sys.argv[1]) if sys.argv[1:] else 200
    print("| Curve | Rows | Fitted at | Pointwise, mean | Pointwise, worst point | Band |")
    print("|---" * 6 + "|")
    for name, curve in CURVES.items():
        for n in (100, 500):
            rng = np.random.default_rng(n)
            trials = np.array([trial(rng, curve, n) for _ in range(data_sets)])
            for label, (pointwise, band) in zip(SHARES, trials.transpose(1, 2, 0, 3), strict=True):
                worst = pointwise[:, pointwise.mean(axis=0).argmin()]
                cells = map(cell, (pointwise.mean(axis=1), worst, band.all(axis=1)))
                print(f"| {name} | {n} | {label} |", " | ".join(cells), "|", flush=True)
