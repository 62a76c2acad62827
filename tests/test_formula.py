"""What formulas mean, against columns that are computed by hand."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import genboot as gb
from genboot.model.format_1 import saved_model

N = 48


@pytest.fixture
def data():
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"y": rng.normal(size=N), "a": rng.uniform(1, 5, N)})
    frame = frame.assign(b=rng.normal(size=N), g=list("pqr") * 16, k=np.int8([50, 100] * 24))
    frame.loc[[2, 20], "y"], frame.loc[[7, 30], "a"], frame.loc[11, "g"] = np.nan, np.nan, None
    return frame


def known(values, *needed):
    return pd.Series(np.asarray(values, float)).where(pd.concat(needed, axis=1).notna().all(axis=1))


TERMS = {
    "I(a^2 + 1)": lambda d: d.a**2 + 1,
    "I(2^-b)": lambda d: 2**-d.b,
    "I(k * k)": lambda d: d.k.astype(float) ** 2,
    "exp10(b)": lambda d: 10**d.b,
    "log(a, 2)": lambda d: np.log2(d.a),
    "pmax(a, 3)": lambda d: np.maximum(d.a, 3),
    "I(a > 3)": lambda d: known(d.a > 3, d.a),
    "I(g != 'p')": lambda d: known(d.g != "p", d.g),
    "I(g %in% c('p', 'r'))": lambda d: 1.0 * ((d.g == "p") | (d.g == "r")),
    "I(!(g %in% c('p', NA)))": lambda d: 1.0 * ((d.g == "q") | (d.g == "r")),
    "I(k %in% c('50'))": lambda d: 1.0 * (d.k == 50),
    "I(1 - k %in% c(50) * 3)": lambda d: 1.0 - 3 * (d.k == 50),
    "I(30 * k %/% 30)": lambda d: d.k.map({50: 30, 100: 90}),
    "I((30 * k) %/% 30)": lambda d: 1.0 * d.k,
    "I(12 / k %% 7 %% 3)": lambda d: d.k.map({50: 12, 100: 6}),
    "I(2 * k % 7)": lambda d: d.k.map({50: 2, 100: 4}),
    "as.numeric(factor(k))": lambda d: d.k / 50,
    "as.integer(relevel(factor(g), 'r'))": lambda d: d.g.map({"r": 1, "p": 2, "q": 3}),
    "cut(a, seq(1, 5, by=2), labels=FALSE)": lambda d: known(1 + (d.a > 3), d.a),
    "cut(a, seq(1, 5, length.out=5), labels=FALSE)": lambda d: np.floor(d.a),
    "I(a - base::mean(a, na.rm=TRUE))": lambda d: d.a - d.a.mean(),
    "g.isin(['p'])": lambda d: known(d.g == "p", d.g),
    "g.str.startswith('q')": lambda d: known(d.g == "q", d.g),
    "I((a > 3).astype(int))": lambda d: known(d.a > 3, d.a),
    "I((a > 3) + (b > 0))": lambda d: known(1 * (d.a > 3) + 1 * (d.b > 0), d.a),
    "I(!(a > 3))": lambda d: known(d.a <= 3, d.a),
    "I(a > 3 & b > 0)": lambda d: known((d.a > 3) & (d.b > 0), d.a.mask(d.b <= 0, 0)),
    "I((a > 3) | (b > 0))": lambda d: known((d.a > 3) | (d.b > 0), d.a.mask(d.b > 0, 0)),
    "ifelse(a > 3, b, 0)": lambda d: known(np.where(d.a > 3, d.b, 0), d.a),
    "np.where(a > 3, 1, 0)": lambda d: known(d.a > 3, d.a),
    "ifelse(b > 0, log(b), 0)": lambda d: np.log(d.b.where(d.b > 0, 1)),
    "ifelse(is.na(a), 0, a)": lambda d: d.a.fillna(0),
    "b.where(a > 3, 0)": lambda d: known(d.b.where(d.a > 3, 0), d.a),
    "a.where(a < 4)": lambda d: d.a.where(d.a < 4),
    "a.fillna(a.mean())": lambda d: d.a.fillna(d.a.mean()),
    "a.between(2, 4)": lambda d: known(d.a.between(2, 4), d.a),
    "np.digitize(a, [2, 4])": lambda d: known(np.digitize(d.a, [2, 4]), d.a),
    "scale(a)": lambda d: (d.a - d.a.mean()) / d.a.std(),
    "I(a - mean(a))": lambda d: d.a - d.a.mean(),
    "I(a > np.quantile(a, 0.3))": lambda d: known(d.a > d.a.quantile(0.3), d.a),
    "I(a / a.max())": lambda d: d.a / d.a.max(),
}
ACROSS_ROWS = {
    "lag(a)": lambda d: d.a.shift(),
    "lag(b > 0)": lambda d: (1.0 * (d.b > 0)).shift(),
    "b.diff()": lambda d: d.b.diff(),
    "b.cumsum()": lambda d: d.b.cumsum(),
    "a.ffill()": lambda d: d.a.ffill(),
    "a.rank()": lambda d: d.a.rank(),
    "np.argsort(b)": lambda d: 1.0 * np.argsort(d.b),
    "b.groupby(g).transform('mean')": lambda d: d.b.groupby(d.g).transform("mean"),
}


@pytest.mark.parametrize("term", TERMS | ACROSS_ROWS)
def test_a_term_sees_every_row_and_is_missing_where_r_would_be(data, term):
    column = (TERMS | ACROSS_ROWS)[term](data)
    model = gb.Model(f"y ~ {term}", data)
    assert_array_equal(model.rows, np.flatnonzero(column.notna() & data.y.notna()))
    assert_allclose(model.design()[:, 1], column[model.rows])


@pytest.mark.parametrize(
    "term",
    [
        *TERMS,
        *("splines::ns(a, 3)", "cr(a, df=3) - 1", "poly(a, 2):g", "cut(a, 3)", "C(k):b"),
        *("C(a > 3)", "I(a > 3):b", "relevel(factor(g), ref='q')", "relevel(k, '100')"),
        *("factor(k, labels=c('A', 'B'))", "factor(g, labels=c(3, 1, 2))"),
    ],
)
def test_a_new_row_means_what_it_did_in_the_data(data, term):
    model = pickle.loads(pickle.dumps(gb.Model(f"y ~ {term}", data)))
    for places in ([0], [5, 3], range(20, 30)):
        assert_allclose(
            model.design(data.iloc[model.rows[places]]), model.design()[places], 0, 1e-12
        )


@pytest.mark.parametrize("term", ACROSS_ROWS)
def test_a_term_that_reads_other_rows_predicts_nothing(data, term):
    with pytest.raises(gb.GenbootError, match="depends on the other rows"):
        gb.Model(f"y ~ {term}", data).design(data)


@pytest.mark.parametrize(
    "name", ["1", "0", "x.1", "2nd", "yield", "log", "a b", "m²", ".", "T", "np"]
)
def test_any_name_works_as_a_term_and_inside_calls(data, name):
    renamed, expected = data.rename(columns={"a": name}), gb.Model("y ~ a + log(a)", data).design()
    model = gb.Model(f"y ~ `{name}` + np.log(`{name}`)", renamed)
    assert model.terms[1] == name
    assert_array_equal(model.design(), expected)
    assert name in gb.Model("y ~ .", renamed).terms
    if name not in ("1", "0", "a b", "."):
        assert_array_equal(gb.Model(f"y ~ {name} + log({name})", renamed).design(), expected)


def test_dot_leaves_out_every_column_with_another_role(data):
    data = data.assign(y=data.y.abs(), site=np.arange(N) // 4, w=data.k / 50)[
        ["y", "a", "b", "site", "w"]
    ]
    model = gb.Model("scale(y) ~ . + offset(2 * b)", data, cluster="site", case_weights=data.w)
    assert model.terms == ["Intercept", "a"]
    assert model.replace(cluster=None).terms == ["Intercept", "a", "site"]
    assert gb.Model("y ~ . - w - site", data, cluster="site").terms == ["Intercept", "a", "b"]
    assert gb.Model("Surv(y, b > 0) ~ . + strata(w)", data, gb.Cox(strata="site")).terms == ["a"]
    with pytest.raises(gb.GenbootError, match="holds the folds"):
        gb.cross_validate(gb.Model("y ~ .", data), folds="site")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + a^2", r"I\(a\^2\)"),
        ("y ~ (log(a))**2", r"I\(log"),
        ("y ~ a * a", r"I\(a\*a\)"),
        ("y ~ a - b", "removes nothing"),
        ("y ~ -a", "removes nothing"),
        ("y ~ a + y", "among the terms"),
        ("y ~ a:offset(b)", "interaction"),
        ("y ~ a + strata(g)", "Cox"),
        ("cbind(k, k) ~ a", "binomial"),
        ("Surv(a, b > 0) ~ g", "cox"),
        ("y ~ factor(g, levels=c('p', 'q'))", "'r'"),
        ("y ~ g.map({'p': 1, 'q': 2})", "undefined"),
        ("y ~ sqr(a)", "no function 'sqr'.*'sqrt'"),
        ("y ~ mean(a)", "each row"),
        ("y ~ poly(a, b, degree=2)", "only one column"),
        ("y ~ pmax(a, 2, na.rm=TRUE)", "fails on"),
        ("y ~ factor(g, labels=c('A', 'B'))", "one label for each"),
        ("y ~ as.numeric(cut(a, 2, labels=c(5, 9)))", "positions or their values"),
        ("y ~ bs(a, df=2001)", "limit"),
        ("y ~ ns(a, 1500) + poly(b, 600)", "limit"),
    ],
)
def test_what_would_be_ignored_or_misread_is_refused(data, formula, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.Model(formula, data)


def test_factors_as_r_writes_them(data):
    formula = "y ~ relevel(factor(g), ref='q') + as.factor(k) + cut(a, c(0, 3, 9))"
    assert [term.split("[T.")[-1] for term in gb.Model(formula, data).terms[1:]] == [
        "p]",
        "r]",
        "100]",
        "(3,9]]",
    ]
    binary = gb.Model("factor(k, levels=c(100, 50)) ~ b", data, "binomial")
    assert_array_equal(binary.response, data.k == 50)


FLAGS = {"y": [1.0, 2, 3, 4, 6, 5, 9, 7], "flag": [False, True] * 4, "x": np.arange(8.0) ** 2}


@pytest.mark.parametrize("term", ["factor(flag)", "flag", "interaction(flag)", "C(I(flag))"])
@pytest.mark.parametrize(
    "fitted", [FLAGS["flag"], [None, True] + [False, True] * 3, [0, 1] * 4, [0.0, 1.0] * 4]
)
@pytest.mark.parametrize("new", [[True, False, None], [1, 0, None], [1.0, 0.0, np.nan]])
def test_a_level_is_known_in_whatever_type_it_comes(term, fitted, new):
    model = gb.Model(f"y ~ {term}", FLAGS | {"flag": fitted})
    assert_array_equal(model.design({"flag": new[:2]})[:, 1], [1, 0])
    with pytest.warns(gb.GenbootWarning, match="new row 2"):
        assert_array_equal(model.design({"flag": new})[:, 1], [1, 0, np.nan])


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_a_missing_value_does_not_rename_levels(make):
    data = make(FLAGS | {"flag": [None, *FLAGS["flag"][1:]], "k": [None, 5] + [5, 10, 20] * 2})
    model = gb.Model("y ~ factor(flag) + relevel(factor(k), ref='10')", data)
    assert [term.split("[T.")[1] for term in model.terms[1:]] == ["True]", "5]", "20]"]
    assert gb.Model("y ~ C(k)", data).terms[1:] == ["C(k)[T.10]", "C(k)[T.20]"]
    for term in ("flag.fillna(0)", "flag.fillna(False)", "np.nan_to_num(flag)"):
        assert_array_equal(gb.Model(f"y ~ {term}", data).design()[:, 1], FLAGS["flag"])


@pytest.mark.parametrize("term", ["factor(k, labels=c(1, 2))", "I(as.numeric(factor(k)) > 1)"])
def test_a_new_value_is_not_taken_for_a_label_or_a_code(data, term):
    with pytest.warns(gb.GenbootWarning, match="new row 1"):
        design = gb.Model(f"y ~ {term}", data).design({"k": [100, 2]})
    assert_array_equal(design[:, 1], [1, np.nan])


@pytest.mark.parametrize("first", [False, None])
@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("flag / x", "Intercept flag flag[False]:x flag[True]:x"),
        ("flag:x", "Intercept flag[False]:x flag[True]:x"),
        ("flag - 1", "flag[False] flag[True]"),
        ("flag * x", "Intercept flag x flag:x"),
        ("x + flag:x", "Intercept x flag:x"),
        ("flag + g - 1", "flag g[p] g[q]"),
    ],
)
def test_a_logical_is_a_factor_where_that_gives_another_model(terms, names, first):
    data = FLAGS | {"flag": [first, *FLAGS["flag"][1:]], "g": list("ppqq") * 2}
    model = gb.Model(f"y ~ {terms}", data)
    assert model.terms == names.split()
    true, q = np.array(FLAGS["flag"], float), np.array([0, 0, 1, 1] * 2)
    columns = {"Intercept": np.ones(8), "x": FLAGS["x"], "g[p]": 1 - q, "g[q]": q}
    columns |= {"flag": true, "flag[True]": true, "flag[False]": 1 - true}
    expected = [np.prod([columns[n] for n in name.split(":")], axis=0) for name in model.terms]
    assert_array_equal(model.design(), np.transpose(expected)[model.rows])
    assert_array_equal(model.design(data | {"flag": true}), np.transpose(expected))


@pytest.mark.parametrize(
    ("term", "name", "fingerprint"),
    [
        ("flag:x", "flag:x", "1a707b65a64661d9c1fde2d0894974fc47c978852459600872b015700851cb60"),
        (
            "C(k)",
            "C(k)[T.10.0]",
            "b58bc6672b4787e01e76f4291011867aaa5c868bfec9a973f53828f09969de91",
        ),
        (
            "C(gap)",
            "C(gap)[T.1.0]",
            "847209f3aef40168c5d62ff89894511f290bd1ba745aa73e9553cc956808fd87",
        ),
    ],
)
def test_the_call_still_finds_the_model_of_a_released_file(term, name, fingerprint):
    """The fingerprints are those that version 0.1.0 saves."""
    data = FLAGS | {"k": [None, 5] + [5, 10, 20] * 2, "gap": [None, *FLAGS["flag"][1:]]}
    assert saved_model(gb.Model(f"y ~ {term}", data), fingerprint).terms[1] == name


def test_natural_splines_are_those_of_r():
    """From R: predict(ns(1:12, df = 3), c(2.5, 14))."""
    model = gb.Model("y ~ ns(x, df=3)", {"x": np.arange(1.0, 13), "y": np.cos(np.arange(12))})
    assert_allclose(
        model.design({"x": [2.5, 14]})[:, 1:],
        [[-0.0873417, 0.29625688, -0.19750458], [-0.72727273, 0.54545455, 1.18181818]],
        atol=1e-7,
    )


def test_offsets_add_up_in_the_fit_and_in_predictions(data):
    data = data.dropna().assign(y=lambda d: np.floor(3 * d.y.abs()))
    model = gb.Model("y ~ g + offset(log(a))", data, "poisson", offset="b")
    peer = sm.GLM(data.y, model.design(), sm.families.Poisson(), np.log(data.a) + data.b).fit(
        tol=1e-12
    )
    assert_allclose(gb.bootstrap(model, 50, rng=0).predict(data).estimate, peer.fittedvalues, 1e-6)


def test_survival_formulas_and_times_tied_by_rounding(data):
    data = data.dropna().assign(t=lambda d: np.ceil(2 * d.a) / 10, status=lambda d: 1 + (d.y > -1))
    strata = data.g + data.k.astype(str)
    peer = sm.PHReg(data.t, data[["b"]], data.status - 1, strata=strata, ties="efron").fit()
    data["t"] = (data.t + 1990 + data.a) - (1990 + data.a)
    model = gb.Model("Surv(t, event=status == 2) ~ b + strata(g, k)", data, "cox")
    assert_allclose(gb.solve(model), peer.params, 1e-6)


@pytest.mark.parametrize(
    "bad",
    [{"a": np.nan}, {"a": np.inf}, {"a": 99.0}, {"a": "?"}, {"g": "z"}, {"b": None}, {"k": 7}],
)
def test_a_bad_new_row_costs_only_itself(data, bad):
    model = gb.Model("y ~ bs(a, df=4) + g + C(k + 1)", data, offset="b")
    boot, good = gb.bootstrap(model, 99, rng=0), {"a": 2.0, "g": "q", "b": 0.5, "k": 50}
    with pytest.warns(gb.GenbootWarning, match="new row 1"):
        predicted = boot.predict(pd.DataFrame([good, good | bad]))
    assert predicted.estimate.isna().tolist() == [False, True]
    assert_allclose(predicted.conf_int().head(1), boot.predict(pd.DataFrame([good])).conf_int())


@pytest.mark.parametrize("make", [dict, pl.DataFrame, pa.table])
def test_long_labels_stay_apart_beside_a_missing_one(make):
    data = {"y": np.cos(np.arange(9)), "id": [None, *(2**56 + i // 2 for i in range(8))]}
    assert gb.Model("y ~ 1", make(data), cluster="id").units.count == 4
    assert gb.Model("y ~ 1", make(data), cluster=data["id"]).units.count == 4
    assert len(gb.Model("y ~ C(id)", make(data)).terms) == 4
    with pytest.raises(gb.GenbootError, match="too long"):
        gb.Model("y ~ 1", pd.DataFrame(data), cluster="id")


def test_an_arrow_dictionary_is_sorted_unless_its_order_was_declared():
    words = ["yes", "no", "no", "yes", "no"]
    stored = pa.table({"y": pa.array(words).dictionary_encode()})
    declared = pa.Table.from_pandas(pd.DataFrame({"y": pd.Categorical(words, ["yes", "no"])}))
    assert gb.Model("y ~ 1", stored, "binomial").event == "y = yes"
    assert gb.Model("y ~ 1", declared, "binomial").event == "y = no"


@pytest.mark.parametrize("kind", ["datetime64[D]", "timedelta64[ms]"])
@pytest.mark.parametrize("wrap", [np.asarray, pd.Series, pd.DataFrame, pl.DataFrame, list])
def test_arrays_of_dates_are_refused(kind, wrap):
    days = np.array([1, 5, "NaT", 9], dtype=object).astype(kind)
    with pytest.raises(gb.GenbootError, match="dates or times"):
        gb.Model.from_arrays(wrap(days), [1.0, 2, 3, 5])
