import numpy as np
import pandas as pd
import pytest
from simulated import assert_draws_exact, quietly
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import genboot as gb
from genboot.solvers import exact_solver
from genboot.weights import Point

START_STOP = "Surv(start, stop, event) ~ x + z"
TIMES = [0, 2, 5, 9.5]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 160
    x, z, start = rng.normal(size=n), rng.integers(2, size=n), rng.integers(5, size=n) - 0.5
    length = np.ceil(rng.exponential(6 * np.exp(-0.5 * x - 0.3 * z)))
    columns = {"x": x, "z": z, "start": start, "stop": start + 0.5 + length}
    extras = {"id": np.arange(n) // 2, "site": rng.choice(["a", "b"], n), "w": rng.uniform(1, 3, n)}
    return pd.DataFrame(columns | extras | {"event": (rng.random(n) < 0.7) * 1})


def boot(model, count=200, **options):
    return gb.bootstrap(model, count, n_inner=0, rng=1, **options)


def test_heart_transplants_match_r(reference):
    case, frame = reference("heart_cox_start_stop", "analyses")
    errors = np.array(case["bootstrap_se"])
    for ties, plain, weighted in [
        ("breslow", "coef_breslow", "weighted_coef_breslow"),
        ("efron", "coef", "weighted_coef_efron_weights"),
    ]:
        model = gb.Model(case["formula"], frame, gb.Cox(ties), cluster=case["cluster"])
        fits = gb.solve(model, [np.ones(len(frame)), case["weights"]])
        np.testing.assert_allclose((fits - [case[plain], case[weighted]]) / errors, 0, atol=1e-4)
    gaps = boot(model, 10_000).standard_error - errors
    assert (np.abs(gaps) < 4.5 * np.array(case["bootstrap_se_mc_error"])).all()


def test_lung_curves_match_r(reference):
    case, frame = reference("lung_survival_curve", "analyses")
    fits = boot(gb.Model(case["formula"], frame, "cox"), 4000)
    curves = fits.survival(case["times"], pd.DataFrame(case["new_data"]))
    np.testing.assert_allclose(curves.estimate, np.ravel(case["survival"]), 1e-6)
    np.testing.assert_allclose(curves.standard_error, np.ravel(case["survival_bootstrap_se"]), 0.08)
    plain = boot(gb.kaplan_meier("Surv(time, event) ~ 1", frame, case["times"]), 4000)
    np.testing.assert_allclose(plain.estimate, case["kaplan_meier"], 1e-12)
    np.testing.assert_allclose(plain.standard_error, case["kaplan_meier_bootstrap_se"], 0.05)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_late_entry_matches_statsmodels(data, ties):
    model = gb.Model(f"{START_STOP} + strata(site)", data, gb.Cox(ties))
    X, entry = data[["x", "z"]], data.start.clip(0)
    peer = PHReg(data.stop, X, data.event, entry, data.site, ties=ties).fit(tol=1e-12)
    np.testing.assert_allclose(gb.solve(model), peer.params, atol=1e-8)


def split(data):
    """Each row that lasts past time 3 as two."""
    late, whole = data[data.stop > 3], data.assign(start=0.0)
    first = whole.assign(stop=data.stop.clip(upper=3), event=data.event * (data.stop <= 3))
    return whole, pd.concat([first, late.assign(start=3.0)])


@pytest.mark.parametrize("penalty", [{}, {"penalty": "lasso", "lam": 0.02}])
def test_splitting_follow_up_changes_no_draw(data, penalty):
    whole, pieces = split(data)
    options = {"cluster": "id", "case_weights": "w"}
    model = gb.Model(f"{START_STOP} + strata(site)", pieces, "cox", **options, **penalty)
    if penalty:  # the loss is a mean over the rows
        penalty = penalty | {"lam": 0.02 * pieces.w.sum() / whole.w.sum()}
    plain = gb.Model("Surv(stop, event) ~ x + z + strata(site)", whole, "cox", **options, **penalty)
    if penalty:  # whose columns are standardised over the rows too
        np.testing.assert_allclose(gb.solve(model), gb.solve(plain), atol=0.005)
        return
    ours, new = boot(model), pd.DataFrame({"x": [0, 1], "z": [1, 0], "site": ["b", "a"]})
    assert_draws_exact(ours, model)
    theirs = boot(plain)
    np.testing.assert_allclose(ours.draws, theirs.draws, atol=1e-3)
    np.testing.assert_allclose(*(r.survival(TIMES, new).draws for r in (ours, theirs)), atol=1e-3)


def test_risks_that_differ_widely_over_time_cost_no_digits(data):
    """An offset that all rows at risk share has no effect."""
    pieces = split(data)[1]
    plain = gb.Model(START_STOP, pieces, "cox", cluster="id")
    for step in (10, 300):
        shifted = plain.replace(offset=step * pieces.start.to_numpy())
        np.testing.assert_allclose(gb.solve(shifted), gb.solve(plain), atol=1e-7)
        np.testing.assert_allclose(boot(shifted, 40).draws, boot(plain, 40).draws, atol=1e-3)


def test_subjects_in_pieces_ask_for_a_cluster(data):
    with pytest.warns(gb.GenbootWarning, match="cluster="):
        boot(gb.Model(START_STOP, split(data)[1], "cox"), 20)


def test_each_replicate_has_its_own_baseline(data):
    model = gb.Model(START_STOP, data, gb.Cox("breslow", "site"), case_weights="w")
    fits = boot(model, 5)
    curves = fits.survival(TIMES, {"x": [1.0], "z": [0], "site": ["b"]})
    for theta, weights, found in zip(fits.draws, fits.weights(range(5)), curves.draws, strict=True):
        own = data.assign(w=data.w * weights).query("site == 'b' and w > 0")
        risks = own.w * np.exp(own[["x", "z"]] @ theta - theta[0])
        events = own[own.event == 1]
        steps = events.w / [risks[(own.start < t) & (t <= own.stop)].sum() for t in events.stop]
        np.testing.assert_allclose(found, [np.exp(-steps[events.stop <= t].sum()) for t in TIMES])


def test_curves_stay_between_0_and_1_and_are_saved(data, tmp_path):
    fits = boot(gb.Model(START_STOP, data, gb.Cox("breslow", "site"), case_weights="w"))
    new = pd.DataFrame({"x": [-3, 3], "z": [0, 1], "site": "a"}, index=["low", "$high$"])
    fits.survival(TIMES, new).save(tmp_path / "curves")
    for curves in (
        gb.load(tmp_path / "curves"),
        boot(gb.kaplan_meier("Surv(stop, event) ~ z", data, [0, 1, 20])),
    ):
        with quietly():
            tables = [
                curves.band(0.99),
                *(curves.conf_int(0.99, k) for k in ("bca", "normal", "basic")),
            ]
            lines = curves.plot().axes[0].lines
        assert all(((table >= 0) & (table <= 1)).all(axis=None) for table in tables)
        np.testing.assert_allclose(np.ravel([line.get_ydata() for line in lines]), curves.estimate)


def test_kaplan_meier_matches_statsmodels_in_each_replicate(data):
    options = {"restricted_mean": 8, "differences": True, "cluster": "id"}
    model = gb.kaplan_meier("Surv(start, stop, event) ~ site", data, [5, 2], **options)
    assert model.terms[2::3] == [f"{g}: RMST(8)" for g in ("site=a", "site=b", "site=b - site=a")]
    result = boot(model, 4)
    for weights, found in zip(result.weights(range(4)), result.draws, strict=True):
        expected = []
        for _, own in data.loc[data.index.repeat(weights.astype(int))].groupby("site"):
            peer = SurvfuncRight(own.stop, own.event, entry=own.start)
            curve = np.append(1, peer.surv_prob)[peer.surv_times.searchsorted(range(8), "right")]
            expected.append(np.array([curve[5], curve[2], curve.sum()]))
        np.testing.assert_allclose(found, np.r_[*expected, expected[1] - expected[0]], atol=1e-12)


def test_kaplan_meier_influence_is_the_derivative_in_each_weight(data):
    options = {"restricted_mean": 8, "differences": True, "case_weights": "w"}
    model, step = (
        gb.kaplan_meier("Surv(start, stop, event) ~ z", data, TIMES, **options),
        1e-5 * np.eye(160),
    )
    slopes = (gb.solve(model, 1 + step) - gb.solve(model, 1 - step)) / 2e-5
    np.testing.assert_allclose(exact_solver(model).fit(Point(0, 0)).influence(), slopes, atol=1e-8)


def test_a_band_is_finite_where_a_replicate_can_lack_the_first_event():
    frame = {"t": np.arange(1, 21), "e": np.ones(20)}
    curve = gb.bootstrap(gb.kaplan_meier("Surv(t, e) ~ 1", frame, [1, 10]), 400, rng=1)
    assert curve.default_kind == "calibrated"
    assert 0.1 < curve.band().lower.iloc[1] < curve.conf_int().lower.iloc[1]


def test_a_summary_counts_the_baselines(data):
    summary = boot(gb.Model(f"{START_STOP} + strata(site)", data, "cox"), 400).summary()
    assert summary.facts["Baseline hazards"] == "2 strata"


def test_a_time_past_follow_up_is_a_warning(data):
    with pytest.warns(gb.GenbootWarning, match="Use times up to 10"):
        gb.kaplan_meier("Surv(pmin(stop, 10), event * (stop < 10)) ~ 1", data, [11])


def curves_of(data, formula, times, new):
    return boot(gb.Model(formula, data, "cox"), 20).survival(times, new)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: gb.Model("Surv(stop, start, event) ~ x", d, "cox"), "must come after its start"),
        (lambda d: gb.kaplan_meier("Surv(stop, stop + 0, event) ~ 1", d, 1), "after its start"),
        (lambda d: gb.kaplan_meier("stop ~ 1", d, 1), "not a survival time"),
        (lambda d: gb.kaplan_meier("Surv(stop, event) ~ 1 | site", d, 1), "and its groups"),
        (lambda d: gb.kaplan_meier("Surv(stop, event) ~ x", d, 1), "continuous variable"),
        (lambda d: gb.kaplan_meier("Surv(stop, event) ~ 1", d), "times must be"),
        (lambda d: gb.kaplan_meier("Surv(stop, event) ~ 1", d, [1, np.nan]), "times must be"),
        (lambda d: gb.kaplan_meier("Surv(stop, event) ~ 1", d, 1, differences=True), "two groups"),
        (lambda d: gb.kaplan_meier("Surv(stop, event) ~ 1", d, 1, restricted_mean=True), "up to"),
        (lambda d: boot(gb.Model("x ~ z", d), 20).survival(1, d), "needs a Cox model"),
        (
            lambda d: curves_of(d, f"{START_STOP} + strata(site)", 1, d[["x", "z"]]),
            "no column 'site'",
        ),
        (
            lambda d: curves_of(d, f"{START_STOP} + strata(site)", 1, d.assign(site="c")),
            "no baseline",
        ),
    ],
)
def test_bad_input_names_its_cause(data, call, message):
    with pytest.raises(gb.GenbootError, match=message):
        call(data)


def test_a_heavy_row_that_enters_late_leaves_the_earlier_curve_alone():
    frame = {"a": [0, 0, 0, 5], "b": [1, 2, 3, 9], "e": [1, 1, 1, 0], "w": [0.1, 0.2, 0.4, 1e14]}
    model = gb.kaplan_meier("Surv(a, b, e) ~ 1", frame, [1, 2, 3], case_weights="w")
    np.testing.assert_allclose(gb.solve(model), [6 / 7, 4 / 7, 0], 1e-12)
