"""Each exact solver's nominal cost beside its measured time. "auto" relies on their agreement.

python benchmarks/costs.py
"""

import numpy as np
from costly_models import MIXED, drug_model, mixed_data
from harness import markdown_table, timed

import genboot as gb
from genboot.solvers import exact_solver

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 10))
y = X[:, 0] + rng.logistic(size=2000)
survival = np.column_stack([np.exp(-y), rng.random(2000) < 0.7])
lasso = {"penalty": "lasso", "lam": 0.02}
MODELS = {
    "Logistic": gb.Model.from_arrays(X, y > 0, "binomial"),
    "Cox": gb.Model.from_arrays(X, survival, "cox"),
    "Median": gb.Model.from_arrays(X, y, "lad"),
    "Logistic lasso": gb.Model.from_arrays(X, y > 0, "binomial", **lasso),
    "Cox lasso": gb.Model.from_arrays(X, survival, "cox", **lasso),
    "Random intercept": gb.Model(MIXED, mixed_data(150), "binomial"),
    "ODE": drug_model(),
}

rows = []
for name, model in MODELS.items():
    solver = exact_solver(model)
    count = int(np.clip(0.5 / solver.fit_cost(1), 500, 50_000))
    _, few, many = (
        timed(lambda m=model, b=b: gb.bootstrap(m, b, 0, "multinomial", method="exact", rng=0))[0]
        for b in (count, count, 3 * count)
    )
    measured = (many - few) / (2 * count)
    rows.append([name, f"{1e6 * solver.fit_cost(1):.0f}", f"{1e6 * measured:.0f}"])
print(markdown_table(["Model", "Nominal µs a fit", "Measured µs a fit"], rows))
