import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from simulated import model_of, regression

import genboot as gb


@pytest.fixture
def data():
    X, y = regression(n=60, p=2)
    return pd.DataFrame({"y": y, "x": X[:, 0], "z": X[:, 1], "g": list("abc") * 20})


def test_pandas_polars_and_arrays_agree(data):
    fit = gb.solve(gb.Model("y ~ x + z", data))
    np.testing.assert_allclose(fit, sm.OLS(data.y, sm.add_constant(data[["x", "z"]])).fit().params)
    np.testing.assert_allclose(gb.solve(gb.Model("y ~ x + z", pl.from_pandas(data))), fit)
    arrays = gb.Model.from_arrays(data[["x", "z"]], data.y)
    assert arrays.terms == ["Intercept", "x", "z"]
    np.testing.assert_allclose(gb.solve(arrays), fit)


def test_rows_with_missing_values_are_left_out_and_counted(data):
    data["w"], data["unused"] = 1.0, np.nan
    data.loc[3, "y"], data.loc[5, "g"], data.loc[8, "w"], data.loc[9, "x"] = (
        np.nan,
        None,
        np.nan,
        np.nan,
    )
    model = gb.Model("y ~ bs(x, df=4) + g", data, case_weights="w")
    assert set(range(60)) - set(model.rows) == {3, 5, 8, 9}
    assert "4 left out" in str(gb.bootstrap(model, 50, weights="dirichlet", rng=0).summary())
    complete = gb.Model("y ~ x + g", data.iloc[model.rows])
    linear = gb.Model("y ~ x + g", data, case_weights="w")
    np.testing.assert_allclose(gb.solve(linear, np.ones(60)), gb.solve(complete))


def test_later_collinear_columns_are_dropped_by_name(data):
    data["both"] = 1e6 * (data.x - 2 * data.z)
    with pytest.warns(gb.GenbootWarning, match="'both'"):
        model = gb.Model("y ~ x + z + both + g", data)
    assert model.terms == ["Intercept", "x", "z", "g[T.b]", "g[T.c]"]
    np.testing.assert_array_equal(model.design(data.head(2)), model.design()[:2])


@pytest.mark.parametrize(
    ("values", "event"), [(("no", "Yes"), "Yes"), ((False, True), "True"), ((1, 2), "2")]
)
def test_two_valued_responses_name_their_event(values, event):
    X, y = regression("binomial")
    data = pd.DataFrame({"x": X[:, 0], "y": np.array(values)[y.astype(int)]})
    model = gb.Model("y ~ x", data, "binomial")
    assert model.facts()["Event"] == f"y = {event}"
    np.testing.assert_array_equal(model.response, y)


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ x", {"y": 2.0}, {}, "constant"),
        ("y ~ x", {"x": np.inf}, {}, "infinite"),
        ("y ~ np.log(x)", {}, {}, r"np.log\(x\)' is infinite or undefined"),
        ("y ~ bs(xx, df=4)", {}, {}, "no column 'xx'"),
        ("y ~ x", {}, {"offset": "nope"}, "no column 'nope'"),
        ("y ~ x", {}, {"case_weights": "z"}, "negative"),
        ("y ~ x", {"f": 1.5}, {"frequencies": "f"}, "whole"),
        ("y ~ x", {}, {"cluster": [1, 2]}, "has 2 values"),
        ("y ~ x", {}, {"cluster": np.ones(60)}, "only one cluster"),
        ("y ~ x", {}, {"resample_within": ["a"] + ["b"] * 59}, "at least two units.*'a'"),
        ("y ~ x + C(z)", {}, {}, "fewer rows"),
        ("y ~ C(x):C(z)", {}, {}, "columns, and the limit"),
        ("y ~ x", {}, {"family": "poisson"}, "negative"),
        ("y ~ x", {}, {"family": "gamma"}, "positive"),
        ("y ~ x", {}, {"family": "binomial"}, "two-valued"),
        ("g ~ x", {}, {"family": "binomial"}, "3 values"),
        ("y ~ x", {}, {"family": "logit"}, "Unknown family"),
        ("y ~ x", {}, {"lam": 0.1}, "needs a penalty"),
        ("y ~ x +", {}, {}, "formula"),
        ("y - z ~ x", {}, {}, r"Wrap any arithmetic in I"),
        ("y**2 ~ x", {}, {}, r"Wrap any arithmetic in I"),
        ("-y ~ x", {}, {}, r"Wrap any arithmetic in I"),
        ("y ~ x", {}, {"offset": pd.Series(range(60), range(59, -1, -1))}, "another order"),
        ("y ~ x ~ g", {}, {}, "one response"),
        ("x", {}, {}, "formula looks like"),
        ("y ~ x", {"y": [np.nan, 1] * 30, "x": [1, np.nan] * 30}, {}, "no rows"),
    ],
)
def test_refusals_name_the_cause(data, formula, change, options, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.Model(formula, data.assign(**change), **options)


def test_arrays_are_checked_and_copied():
    X, y = regression()
    model = gb.Model.from_arrays(X, y)
    before = gb.solve(model)
    X[0, 1], y[:] = np.inf, y[::-1]
    np.testing.assert_array_equal(gb.solve(model), before)
    with pytest.raises(gb.GenbootError, match="'x2' is infinite"):
        gb.Model.from_arrays(X, y)
    with pytest.raises(gb.GenbootError, match="200 rows, but y has 5"):
        gb.Model.from_arrays(X, y[:5])


def test_replace_leaves_the_model_alone():
    model = model_of("gamma", penalty="ridge", lam=0.1)
    assert (model.replace(lam=0.5).lam, model.lam) == (0.5, 0.1)
    assert model.replace(penalty=None, lam=None).fingerprint() == model_of("gamma").fingerprint()
    with pytest.raises(AttributeError, match="immutable"):
        model.lam = 1


def test_new_data_must_have_known_levels_and_no_gaps(data):
    model = gb.Model("y ~ x + g", data)
    np.testing.assert_array_equal(model.design({"x": [2.0], "g": ["c"]}), [[1, 2, 0, 1]])
    with pytest.raises(gb.GenbootError, match="'d', which the model has not seen"):
        model.design({"x": [1.0], "g": ["d"]})
    with pytest.warns(gb.GenbootWarning, match="row 0, 'x' is missing"):
        design = model.design({"x": [np.nan, 1], "g": ["a", "a"]})
    np.testing.assert_array_equal(design, [[np.nan] * 4, [1, 1, 0, 0]])


def test_new_rows_that_the_data_cannot_estimate_are_missing(data):
    with pytest.warns(gb.GenbootWarning, match="collinear"):
        model = gb.Model("y ~ g", data, case_weights=data.g != "b")
    np.testing.assert_array_equal(model.design({"g": ["a", "c"]}), [[1, 0], [1, 1]])
    with pytest.warns(gb.GenbootWarning, match="new row 1"):
        np.testing.assert_array_equal(model.design({"g": ["a", "b"]}), [[1, 0], [np.nan] * 2])


def test_terms_that_depend_on_other_rows_are_refused_for_new_data(data):
    model = gb.Model("y ~ center(x) + scale(z) + poly(x * z, 2)", data)
    np.testing.assert_allclose(model.design(data[5:6]), model.design()[5:6])
    with pytest.raises(gb.GenbootError, match="depends on the other rows"):
        gb.Model("y ~ x.rank()", data).design(data[5:6])
