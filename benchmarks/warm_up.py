"""Call every Numba kernel once, so that its machine code is in the cache on disk."""

import compileall
import warnings

import numpy as np

import genboot as gb

compileall.compile_dir(gb.__path__[0], quiet=1)  # as pip does, unless the install is editable

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
y = X.sum(axis=1) + rng.normal(size=len(X))
warnings.simplefilter("ignore", gb.GenbootWarning)
gb.bootstrap(gb.Model.from_arrays(X, y), 20, n_inner=20, n_subgroups=20)
gb.solve(gb.Model.from_arrays(X, y, "lad"))
gb.solve(gb.Model.from_arrays(X, y, penalty=gb.GroupLasso()), lam=0.1)
gb.bootstrap(gb.Model.from_arrays(X, np.digitize(y, [-1, 1]), "ordinal"), 20, n_inner=0)
gb.solve(gb.Model.from_arrays(X, np.column_stack([np.abs(y), y > 0]), "cox"))
gb.solve(gb.Model.from_arrays(X, y, penalty="lasso"), lam=0.1)
gb.solve(gb.Model.from_arrays(X, y > 0, "binomial", penalty="lasso"), lam=0.1)
tall = gb.Model.from_arrays(np.tile(X, (3, 1)), np.tile(y > 0, 3), "binomial", penalty="lasso")
gb.cross_validate(tall)
gb.validate(gb.Model.from_arrays(X, y > 0, "binomial"), 20)
gb.solve(gb.Model("y ~ (1 | g)", {"y": y, "g": np.arange(len(y)) % 20}))
panel = {"y": np.abs(y), "x": X[:, 0], "g": np.arange(len(y)) % 20, "t": np.arange(len(y)) % 7}
for family in ("gaussian", "poisson"):
    gb.solve(gb.Model("y ~ x | g + t", panel, family))
gb.bootstrap(gb.Model("y ~ x + C(g)", panel, cluster="g"), 20, n_inner=0)
gb.bootstrap(gb.Model.from_arrays(X, y, "huber"), 20, n_inner=0)
gb.bootstrap(gb.Model.from_arrays(X, np.column_stack([np.abs(y), y > 0]), "cox"), 20, n_inner=0)
gb.bootstrap(gb.kaplan_meier("Surv(y, g > 5) ~ 1", panel, 1), 20, n_inner=0)
for statistic in ("mean", "median", np.mean):
    gb.bootstrap(gb.Model.from_statistic(statistic, y), 20, n_inner=0)
