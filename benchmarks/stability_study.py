"""Does stability selection keep its bound and find planted signals? Prints one table."""

import numpy as np
from harness import markdown_table

import genboot as gb

DATA_SETS = 200
SIGNALS = 5
# Family, rows, terms, how the columns are correlated, and the size of each signal.
SETTINGS = [
    ("gaussian", 200, 500, "independent", 0),
    ("gaussian", 200, 500, "independent", 0.3),
    ("gaussian", 200, 500, "independent", 0.6),
    ("gaussian", 200, 500, "all pairs 0.5", 0.6),
    ("gaussian", 200, 500, "neighbours 0.9", 0.6),
    ("gaussian", 200, 500, "5 proxies of the signal", 0.6),
    ("binomial", 400, 200, "independent", 1),
    ("poisson", 200, 200, "independent", 0.4),
]


def simulated(rng, family, n, p, correlation, size):
    X, planted = rng.normal(size=(n, p)), np.arange(SIGNALS) * (p // SIGNALS)
    if correlation == "all pairs 0.5":
        X = (X + rng.normal(size=(n, 1))) * np.sqrt(0.5)
    elif correlation == "neighbours 0.9":
        for j in range(1, p):
            X[:, j] = 0.9 * X[:, j - 1] + np.sqrt(1 - 0.81) * X[:, j]
    linear = size * X[:, planted] @ (-1.0) ** np.arange(SIGNALS)
    if correlation == "5 proxies of the signal":
        # Irrelevant, yet each predicts better than any one signal.
        X[:, planted + 1] += linear[:, None]
    if family == "gaussian":
        y = linear + rng.normal(size=n)
    elif family == "binomial":
        y = linear + rng.logistic(size=n) > 0
    else:
        y = rng.poisson(np.exp(linear))
    model = gb.Model.from_arrays(X, y, family, penalty="lasso")
    return model, {model.terms[j + 1] for j in planted if size}


def study(setting):
    false, found = [], []
    for seed in range(DATA_SETS):
        model, planted = simulated(np.random.default_rng(seed), *setting)
        result = gb.stability_selection(model, rng=seed)
        false.append(len(set(result.selected) - planted))
        found.append(len(set(result.selected) & planted))
    family, n, p, correlation, size = setting
    errors = f"{np.mean(false):.2f} ± {np.std(false) / np.sqrt(DATA_SETS):.2f}"
    share = f"{np.mean(found) / SIGNALS:.0%}" if size else "–"
    return family, f"{n} × {p}", correlation, size, f"{result.bound:.2f}", errors, share


if __name__ == "__main__":
    header = "Family", "Size", "Columns", "Signal", "Bound", "False selections", "Signals found"
    print(markdown_table(header, map(study, SETTINGS)))
