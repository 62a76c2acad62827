"""Seeded data and small assertions that several test files share."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd

import genboot as gb


def regression(family="gaussian", n=200, p=3, seed=0):
    """Predictors and a response of the family's kind."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    linear = 0.3 + X @ np.linspace(0.7, -0.5, p) / np.sqrt(max(p / 3, 1))
    if family == "binomial":
        return X, (rng.random(n) < 1 / (1 + np.exp(-linear))).astype(float)
    if family == "poisson":
        return X, rng.poisson(np.exp(linear)).astype(float)
    if family == "gamma":
        return X, rng.gamma(3, np.exp(linear) / 3)
    if family == "cox":
        return X, np.column_stack([rng.exponential(np.exp(-linear)), rng.random(n) < 0.7])
    return X, linear + rng.standard_t(5, n)


def model_of(family="gaussian", n=200, p=3, seed=0, **options):
    return gb.Model.from_arrays(*regression(family, n, p, seed), family, **options)


def with_rare_level(n=200, seed=0):
    """Level "c" has three rows, of which one is an event."""
    X, event = regression("binomial", n, 1, seed)
    event[:3] = 1, 0, 0
    group = ["c"] * 3 + ["a", "b"] * n
    y = regression("gaussian", n, 1, seed)[1]
    return pd.DataFrame({"x": X[:, 0], "group": group[:n], "event": event, "y": y})


@contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gb.GenbootWarning)
        yield


def assert_draws_exact(result, model, tolerance=1e-3, count=200):
    """The draws agree with float64 refits, failed terms included."""
    with quietly():
        exact = gb.solve(model, result.weights(range(count)))
    scale = result.standard_error.to_numpy()
    np.testing.assert_allclose(result.draws[:count] / scale, exact / scale, atol=tolerance, rtol=0)
