"""One lasso cross-validation by five solvers. Draws docs/lasso-example.png and prints its table."""

import warnings
from pathlib import Path

import numpy as np
from harness import markdown_table, run_r
from jobs_lasso import FOLDS, LAMBDAS, simulated
from matplotlib.figure import Figure
from sklearn.linear_model import lars_path

import genboot as gb

GLMNET = """
suppressMessages(library(glmnet))
cv <- cv.glmnet(X, y, lambda = lambdas, foldid = folds + 1, intercept = FALSE, standardize = FALSE)
cat(jsonlite::toJSON(cv$cvm, digits = NA))
"""
STYLES = {
    "Exact solver": {"color": "#bdbdbd", "linewidth": 5},
    "Anchored generator": {"color": "#0072b2"},
    "Plain MLP generator": {"color": "#d55e00", "linestyle": "--"},
    "scikit-learn LARS": {"color": "#009e73", "linestyle": "", "marker": "o", "markevery": (0, 6)},
    "cv.glmnet": {"color": "#1a1a1a", "linestyle": "", "marker": "x", "markevery": (3, 6)},
}


def lars_curve(X, y):
    errors = []
    for fold in range(10):
        rest, held = fold != FOLDS, fold == FOLDS
        knots, _, path = lars_path(X[rest], y[rest], method="lasso")
        fits = np.array([np.interp(LAMBDAS, knots[::-1], term[::-1]) for term in path])
        errors.append(np.mean((y[held, None] - X[held] @ fits) ** 2, axis=0))
    return np.mean(errors, axis=0)


def curves(X, y):
    penalty = gb.ElasticNet(1, standardize=False)
    model = gb.Model.from_arrays(X, y, intercept=False, penalty=penalty)
    found = {"Exact solver": gb.cross_validate(model, LAMBDAS, FOLDS).mean}
    for name, architecture in [("Anchored generator", "anchored"), ("Plain MLP generator", "mlp")]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gb.GenbootWarning)  # the audit is printed instead
            G = gb.train(
                model, None, lambdas=LAMBDAS, folds=FOLDS, architecture=architecture, rng=0
            )
            found[name] = gb.cross_validate(model, LAMBDAS, FOLDS, method=G, rng=0).mean
        print(G, flush=True)
    found["scikit-learn LARS"] = lars_curve(X, y)
    if glmnet := run_r(GLMNET, X=X, y=y, lambdas=LAMBDAS, folds=FOLDS):
        found["cv.glmnet"] = np.array(glmnet)
    return found


def main():
    X, y = simulated(0)
    responses = {"Raw y": y, "Standardised y": (y - y.mean()) / y.std()}
    figure, rows = Figure(figsize=(9, 6.2), layout="constrained"), {}
    panels = figure.subplots(2, 2, sharex=True, height_ratios=[3, 2])
    for (title, response), (above, below) in zip(responses.items(), panels.T, strict=True):
        found = curves(X, response)
        for name, curve in found.items():
            gap = np.abs(curve / found["Exact solver"] - 1)
            above.plot(LAMBDAS, curve, label=name, markersize=4, **STYLES[name])
            if name != "Exact solver":
                below.plot(LAMBDAS, np.maximum(gap, 1e-9), markersize=4, **STYLES[name])
            rows.setdefault(name, [name]).extend(
                [f"{LAMBDAS[curve.argmin()]:.4f}", f"{gap.max():.1e}"]
            )
        below.axhline(0.005, color="#767676", linewidth=1, linestyle=":", label="0.5%")
        above.set(title=title, xscale="log", xlim=(LAMBDAS[0], LAMBDAS[-1]))
        below.set(xlabel="λ", yscale="log", ylim=(4e-10, 1))
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    panels[0, 0].set_ylabel("Held-out squared error")
    panels[1, 0].set_ylabel("Relative gap to exact\n(drawn at 10⁻⁹ if smaller)")
    handles = [line for axes in panels[:, 0] for line in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(Path(__file__).parent.parent / "docs" / "lasso-example.png", dpi=110)
    header = [f"{title}: {what}" for title in responses for what in ("lambda_min", "largest gap")]
    print(markdown_table(["Solver", *header], rows.values()))


if __name__ == "__main__":
    main()
