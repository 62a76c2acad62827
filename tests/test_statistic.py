import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from simulated import quietly
from sklearn.metrics import roc_auc_score

import genboot as gb
from genboot.solvers import exact_solver
from genboot.weights import Point

from_statistic = gb.Model.from_statistic


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=60).round(1) + 0.1
    y = x + rng.normal(size=60)
    return pd.DataFrame(
        {
            "x": x,
            "y": y,
            "e": (y > 1) * 1.0,
            "user": np.arange(60) // 3,
            "arm": np.repeat(["b", "a"], 30),
            "k": rng.integers(1, 4, 60),
        }
    )


def boot(model, count=200, **options):
    return gb.bootstrap(model, count, n_inner=0, rng=1, **options)


PEERS = {
    "mean": (["x"], np.mean),
    "median": (["x"], np.median),
    "sd": (["x"], lambda x: np.std(x, ddof=1)),
    "correlation": (["x", "y"], lambda x, y: np.corrcoef(x, y)[0, 1]),
    "ratio": (["y", "x"], lambda y, x: y.mean() / x.mean()),
    "auc": (["e", "x"], roc_auc_score),
}


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("design", [{}, {"frequencies": "k"}, {"cluster": "user"}])
def test_named_statistics_match_their_peers_on_repeated_rows(data, name, design):
    columns, peer = PEERS[name]
    model = from_statistic(name, data[[*columns, *design.values()]], **design)
    result = boot(model, 20)
    counts = np.rint(np.vstack([np.ones(60), result.weights(range(20))]) * model.weights)
    expected = np.array(
        [peer(*data[columns].to_numpy().repeat(c, 0).T) for c in counts.astype(int)]
    )
    if name == "sd":  # its factor is that of the data's size
        sizes = counts.sum(axis=1)
        expected *= np.sqrt((1 - 1 / sizes) / (1 - 1 / sizes[0]))
    np.testing.assert_allclose(np.r_[result.estimate, result.draws[:, 0]], expected, rtol=1e-6)
    np.testing.assert_allclose(gb.solve(model, result.weights(range(20))), result.draws, 1e-12)


@pytest.mark.parametrize("name", [name for name in PEERS if name != "median"])
def test_influence_is_the_derivative_in_each_weight(data, name):
    model = from_statistic(name, data[PEERS[name][0]], case_weights=data.k / 7)
    slopes = (
        gb.solve(model, 1 + 1e-5 * np.eye(60)) - gb.solve(model, 1 - 1e-5 * np.eye(60))
    ) / 2e-5
    np.testing.assert_allclose(exact_solver(model).fit(Point(0, 0)).influence(), slopes, atol=1e-8)


def test_bca_limits_match_scipy(data):
    x = data.x.to_numpy()
    ours = boot(from_statistic(np.std, x), 2000)
    same_draws = SimpleNamespace(bootstrap_distribution=ours.draws[:, 0])
    theirs = stats.bootstrap((x,), np.std, n_resamples=0, bootstrap_result=same_draws)
    np.testing.assert_allclose(ours.conf_int(kind="bca").iloc[0], theirs.confidence_interval)


@pytest.mark.parametrize(
    ("form", "function"),
    [
        (lambda d: d[["x", "y"]], lambda d: d.y.mean() / d.x.mean()),
        (lambda d: d[["x", "y"]].to_numpy(), lambda m: m[:, 1].mean() / m[:, 0].mean()),
        (lambda d: {"x": d.x.to_numpy(), "y": list(d.y)}, lambda d: d["y"].sum() / d["x"].sum()),
        (lambda d: (d.x, d.y), lambda x, y: y.mean() / x.mean()),
        (lambda d: (d.x, d.y), lambda pair: pair[1].mean() / pair[0].mean()),
        (lambda d: (d.x, d.y), lambda x, y, axis: np.mean(y, axis) / np.mean(x, axis)),
        (lambda d: (d.x, d.y), lambda x, y, axis=None: np.mean(y) / np.mean(x)),
        (
            lambda d: pl.DataFrame({"x": list(d.x), "y": list(d.y)}),
            lambda d: d["y"].sum() / d["x"].sum(),
        ),
    ],
)
def test_a_function_gets_the_data_in_its_own_form(data, form, function):
    ours, named = (
        boot(from_statistic(function, form(data)), 50),
        boot(from_statistic("ratio", data[["y", "x"]]), 50),
    )
    np.testing.assert_allclose(ours.draws, named.draws)


@pytest.mark.parametrize("weights", ["multinomial", "dirichlet", "poisson", "mammen"])
def test_a_weighted_function_serves_every_scheme_and_design(data, weights):
    design = {"cluster": "user", "resample_within": "arm", "case_weights": data.k / 7}
    own = from_statistic(lambda d, w: np.average(d.x, weights=w), data, True, **design)
    regression = gb.Model("x ~ 1", data, **design)
    result = boot(own, 30, weights=weights)
    np.testing.assert_allclose(result.draws, gb.solve(regression, result.weights(range(30))))


def test_repeats_within_strata_keep_their_sizes_mean_and_variance():
    rng = np.random.default_rng(0)
    x, strata = rng.normal(size=100) + np.arange(100) // 5, np.minimum(np.arange(100) // 5, 16)
    model = from_statistic(lambda x: [x.sum(), len(x)], x, resample_within=strata)
    result = boot(model, 6000)
    groups = pd.Series(x).groupby(strata)
    error = np.sqrt((groups.var() * groups.size()).sum())
    assert (result.draws[:, 1] == 100).all()
    assert abs(result.bias.iloc[0]) < 0.05 * error
    assert result.standard_error.iloc[0] == pytest.approx(error, rel=0.03)
    np.testing.assert_allclose(gb.solve(model, result.weights(range(9))), result.draws[:9])


def test_samples_of_different_lengths_are_resampled_apart(data):
    x, y = data.x.to_numpy(), data.y.to_numpy()[:15]
    result = boot(from_statistic(lambda x, y: x.mean() - y.mean(), (x, y)), 4000)
    welch = np.hypot(stats.sem(x), stats.sem(y))
    assert result.standard_error.iloc[0] == pytest.approx(welch, rel=0.04)


@pytest.mark.parametrize("labels", [lambda u: u, lambda u: "u" + u.astype(str)])
def test_a_cluster_drawn_twice_is_two_clusters(data, labels):
    frame = data.assign(user=labels(data.user))
    model = from_statistic(lambda d: d.groupby("user").size().max(), frame, cluster="user")
    assert (boot(model, 20).draws == 3).all()


def test_moving_blocks_keep_a_series_in_runs():
    x = np.random.default_rng(0).normal(size=400)
    model = from_statistic(lambda x: np.corrcoef(x[1:], x[:-1])[0, 1], x)
    result = boot(model, weights=gb.MovingBlock(20))
    assert abs(result.bias.iloc[0]) < 0.02
    assert result.standard_error.iloc[0] == pytest.approx(400**-0.5, rel=0.3)


def test_names_come_from_keys_and_groups(data):
    model = from_statistic(lambda d: {"q": d.x.quantile([0.1, 0.9]), "v": [1, 2], "m": 0}, data)
    assert model.terms == ["q[0.1]", "q[0.9]", "v[0]", "v[1]", "m"]
    shares = boot(from_statistic(lambda d: d.arm.value_counts(normalize=True), data), 30)
    expected = shares.weights(range(30)) @ (data.arm == shares.estimate.index[0]) / 60
    np.testing.assert_allclose(shares.draws[:, 0], expected)
    grouped = from_statistic("median", data[["x", "y", "arm"]], by="arm")
    assert grouped.terms == ["median(x)[a]", "median(y)[a]", "median(x)[b]", "median(y)[b]"]
    np.testing.assert_allclose(gb.solve(grouped), data.groupby("arm")[["x", "y"]].median().stack())


def test_an_undefined_value_fails_alone():
    x = np.r_[0.0, 0, np.arange(1, 9)]
    model = from_statistic(
        lambda x: [x.mean(), np.log((x == 0).sum()), 1 if x.min() == 0 else np.nan], x
    )
    with quietly():
        result = boot(model)
    lacks = ~result.weights(range(200))[:, :2].any(axis=1)
    assert lacks.any()
    np.testing.assert_allclose(result.draws[:, 0], result.weights(range(200)) @ x / 10)
    np.testing.assert_array_equal(result.draws[:, 1] == -np.inf, lacks)
    np.testing.assert_array_equal(np.isnan(result.draws[:, 2]), lacks)


def test_a_group_in_one_cluster_has_no_interval(data):
    model = from_statistic("mean", data[["x", "user"]], by=data.user == 0, cluster="user")
    with pytest.warns(gb.GenbootWarning, match="One cluster alone decides"):
        errors = boot(model).standard_error
    assert errors.isna().tolist() == [False, True]


def test_limits_stay_within_a_statistics_range():
    x = np.arange(8.0)
    result = boot(from_statistic("correlation", (x, x + np.cos(5 * x))))
    assert result.conf_int(0.999, "normal").upper.item() == 1


def test_a_double_bootstrap_is_saved_and_has_no_default_null(data, tmp_path):
    model = from_statistic(np.mean, data.x)
    result = gb.bootstrap(model, 100, n_inner=50, rng=1)
    regression = gb.bootstrap(gb.Model("x ~ 1", data), 100, n_inner=50, rng=1)
    np.testing.assert_allclose(result.conf_int(0.8), regression.conf_int(0.8), rtol=1e-3)
    with pytest.raises(gb.GenbootError, match="no default null"):
        result.p_values()
    result.save(tmp_path / "saved")
    opened = gb.load(tmp_path / "saved", pickle.loads(pickle.dumps(model)))
    np.testing.assert_allclose(opened.apply(np.log).draws, np.log(result.draws))
    with pytest.raises(gb.GenbootError, match="another model"):
        gb.load(tmp_path / "saved", from_statistic(np.median, data.x))


def test_a_function_that_loops_over_its_axis_is_too_costly_to_nest(data):
    def looping(x, axis):
        return np.apply_along_axis(lambda row: row.std() / row.mean(), axis, x)

    kinds = [gb.bootstrap(from_statistic(f, data.x[:12]), 400, rng=1) for f in (np.std, looping)]
    assert [result.default_kind for result in kinds] == ["calibrated", "widened"]


def test_large_data_get_balanced_subgroups():
    rng = np.random.default_rng(0)
    user = np.arange(140_000) // 2
    x = rng.exponential(size=70_000)[user]
    result = boot(from_statistic("mean", x, cluster=user), 4000)
    assert "Subgroups" in str(result.summary())
    assert result.standard_error.item() == pytest.approx(stats.sem(x[::2]), rel=0.04)
    median = from_statistic("median", x)
    result = boot(median, 3)
    expected = [np.median(x.repeat(w.astype(int))) for w in result.weights(range(3))]
    np.testing.assert_allclose(result.draws[:, 0], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: from_statistic(lambda d: d.z, d), "raised AttributeError on the data"),
        (
            lambda d: from_statistic(lambda d: 1 // int((d.user == 0).sum()), d),
            "ZeroDivisionError on a resample",
        ),
        (lambda d: from_statistic(np.unique, d.x), "changed its length"),
        (lambda d: from_statistic(lambda d: {d.x.max(): 1}, d), "changed its names"),
        (lambda d: from_statistic(lambda d: None, d), "returned NoneType"),
        (lambda d: from_statistic(np.mean, np.r_[d.x, np.nan]), "missing values"),
        (lambda d: from_statistic(np.mean, d.x, case_weights=d.k / 7), "weighted=True"),
        (lambda d: from_statistic(np.mean, d.x, penalty="ridge"), "takes no 'penalty'"),
        (lambda d: from_statistic("mode", d.x), "no statistic 'mode'"),
        (lambda d: from_statistic(d.x, np.mean), "It comes first"),
        (lambda d: from_statistic("ratio", d), "takes two columns"),
        (lambda d: from_statistic("ratio", (d.x, 0 * d.y)), "denominator's mean is 0"),
        (lambda d: from_statistic("ratio", (d.x, d.y[::-1])), "another order"),
        (lambda d: from_statistic("correlation", (d.x, 0 * d.y + 0.1)), "constant"),
        (lambda d: from_statistic("auc", d[["x", "e"]]), "must have two values"),
        (lambda d: from_statistic("mean", d), "'arm' holds text"),
        (lambda d: from_statistic("mean", []), "empty"),
    ],
)
def test_bad_input_names_its_cause(data, call, message):
    with pytest.raises(gb.GenbootError, match=message):
        boot(call(data))


def test_a_summary_of_coefficients_points_here(data):
    with pytest.raises(gb.GenbootError, match="from_statistic"):
        gb.bootstrap(gb.Model("x ~ 1", data), statistic=np.median)
