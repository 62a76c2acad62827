"""No result depends on a column's origin or units, or on another row's size."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from simulated import quietly, regression

import genboot as gb

CHANGES = [(1e9, 1.0), (0.0, 1e-9), (-3e12, 1e6)]


def pair(family, origin, unit, n=150, p=4, **options):
    """The same model twice. The values are multiples of 2⁻¹⁰, so moving them rounds nothing."""
    X, y = regression(family, n, p, seed=3)
    X = np.round(X * 1024) / 1024
    moved = np.column_stack([X[:, :-1], origin + unit * X[:, -1]])
    return [gb.Model.from_arrays(values, y, family, **options) for values in (X, moved)]


def slopes(values, unit):
    values = np.array(values)[..., -4:]
    values[..., -1] *= unit
    return values


@pytest.mark.parametrize(("origin", "unit"), CHANGES)
@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "poisson", "gamma", "huber", "lad", "cox"]
)
def test_bootstrap(family, origin, unit):
    plain, moved = (gb.bootstrap(m, 100, rng=1) for m in pair(family, origin, unit))
    assert_allclose(slopes(moved.draws, unit), slopes(plain.draws, 1), atol=3e-4)
    assert_allclose(slopes(moved.conf_int().T, unit), slopes(plain.conf_int().T, 1), atol=1e-3)


@pytest.mark.parametrize(("origin", "unit"), CHANGES)
@pytest.mark.parametrize(
    ("family", "penalty"),
    [
        ("gaussian", "lasso"),
        ("gaussian", "ridge"),
        ("gaussian", None),
        ("binomial", "lasso"),
        ("poisson", "ridge"),
        ("gamma", "ridge"),
        ("cox", "ridge"),
    ],
)
def test_cross_validation(family, penalty, origin, unit):
    models = pair(family, origin, unit, 300, penalty=penalty)
    lambdas = [1, 0.1, 0.01] if family in ("gamma", "cox") else None
    plain, moved = (gb.cross_validate(m, lambdas, 5, 3, rng=1) for m in models)
    assert_allclose(moved.lambdas, plain.lambdas, 1e-5)
    assert_allclose(moved.mean, plain.mean, 1e-5)
    assert_allclose(moved.draws, plain.draws, 1e-3)
    assert_allclose(slopes(moved.path, unit), slopes(plain.path, 1), atol=1e-5)


@pytest.mark.parametrize(("origin", "unit"), CHANGES)
def test_other_procedures(origin, unit):
    lasso, median = pair("gaussian", origin, unit, 300, penalty="lasso"), pair("lad", origin, unit)
    assert_allclose(*(gb.nested_cross_validate(m, None, 3, 3, rng=1).mean for m in lasso), 1e-5)
    assert_allclose(*(gb.stability_selection(m, 10, max_false=2, rng=1).frequencies for m in lasso))
    plain, moved = (gb.quantile_process(m, [0.3, 0.7], 50, rng=1).draws for m in median)
    assert_allclose(slopes(moved, unit), slopes(plain, 1), atol=1e-5)


@pytest.mark.parametrize("terms", ["t * g", "0 + g + t", "t * x", "t + I(t * x) + x"])
def test_a_timestamp_spans_what_its_seconds_do(terms):
    X, y = regression(n=90, p=1)
    data = pd.DataFrame({"y": y, "x": X[:, 0], "t": np.arange(90.0), "g": list("abc") * 30})
    plain, moved = (gb.Model(f"y ~ {terms}", data.assign(t=data.t + t)) for t in (0, 1.7e9))
    assert_allclose(moved.design() @ gb.solve(moved), plain.design() @ gb.solve(plain), atol=1e-4)


def test_columns_that_repeat_a_distant_one_are_still_dropped():
    X, y = regression(n=90, p=2)
    data = {"y": y, "start": 1e12 + X[:, 0], "end": 1e12 + X.sum(axis=1), "length": X[:, 1]}
    data |= {"same": np.resize([0.1 + 0.2, 0.3], 90), "single": X[:, 0] ** 2}
    data["rounded"] = data["single"].astype(np.float32)
    with pytest.warns(gb.GenbootWarning, match="collinear"):
        assert gb.Model("y ~ .", data).dropped == ("length", "same", "rounded")


def test_a_cox_row_too_extreme_for_float64_never_gives_a_wrong_fit():
    """Whether the fit converges depends on the processor's rounding."""
    X, y = regression("cox", 200, 2)
    X[0, 0], y[0] = 1e12, (1e-6, 1)
    try:
        fit = gb.solve(gb.Model.from_arrays(X, y, "cox"))
    except gb.GenbootError as error:
        assert "extreme values" in str(error)  # noqa: PT017
    else:
        np.testing.assert_allclose(fit, gb.solve(gb.Model.from_arrays(X[1:], y[1:], "cox")), 1e-4)


@pytest.mark.parametrize(
    ("family", "size"),
    [
        *product(["gaussian", "binomial", "poisson", "huber", "lad"], [999999, 1e12]),
        ("cox", 999999),
    ],
)
def test_replicates_without_an_extreme_row_are_those_of_the_rest(family, size):
    X, y = regression(family, 200, 2)
    X[0, 0] = size
    y[0] = {"binomial": 1, "cox": (1e-6, 1)}.get(family, y[0])
    family = gb.Huber(1.0) if family == "huber" else family
    with quietly():
        boot = gb.bootstrap(
            gb.Model.from_arrays(X, y, family), 100, 0, weights="multinomial", rng=1
        )
    weights = boot.weights(range(100))
    lacking = weights[:, 0] == 0
    rest = gb.solve(gb.Model.from_arrays(X[1:], y[1:], family), weights[lacking, 1:])
    assert_allclose(boot.draws[lacking], rest, atol=3e-4)
    assert np.isfinite(boot.draws).all()
    assert np.isfinite(boot.standard_error).all()


@pytest.mark.parametrize("event", [0, 1])
def test_an_extreme_row_is_not_separation(event):
    X, y = regression("binomial", 200, 2)
    X[0, 0], y[0] = 999999, event
    model = gb.Model.from_arrays(X, y, "binomial")
    fit, design = gb.solve(model), model.design()
    score = (y - model.family.mean(design @ fit)) @ design
    assert_allclose(score, 0, atol=1e-4)
    if event:
        assert_allclose(fit, sm.Logit(y[1:], design[1:]).fit(disp=0).params, 1e-6)


def test_an_extreme_row_in_a_loss_of_ones_own():
    X, y = regression(n=200, p=1)
    data = {"x": np.r_[999999, X[1:, 0]], "y": y}
    model = gb.Model.from_loss(
        lambda t, row: (row["y"] - t[0] - t[1] * row["x"]) ** 2, data, [0, 0]
    )
    built_in = gb.bootstrap(gb.Model("y ~ x", data), 50, 0, rng=1)
    assert_allclose(gb.bootstrap(model, 50, 0, rng=1).draws, built_in.draws, atol=3e-4)
