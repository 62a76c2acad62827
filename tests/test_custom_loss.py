import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.special import gammaln
from scipy.optimize import curve_fit
from simulated import assert_draws_exact, quietly, regression, with_rare_level

import genboot as gb


def logistic(theta, row):
    linear = row["x"] @ theta
    return jnp.logaddexp(0, linear) - row["y"] * linear


def twins(model, **options):
    data = {"x": model.design(), "y": model.response}
    return gb.Model.from_loss(logistic, data, np.zeros(len(model.terms)), **options)


def test_logistic_gives_the_built_in_draws_failures_and_intervals():
    built_in = gb.Model("event ~ x + group", with_rare_level(), "binomial")
    with quietly():
        models = twins(built_in), built_in
        ours, theirs = (gb.bootstrap(model, 500, 0, "multinomial", rng=0) for model in models)
    assert ours.n_failed.iloc[3] > 100
    np.testing.assert_allclose(ours.draws, theirs.draws, atol=5e-4)
    np.testing.assert_allclose(ours.conf_int()[:3], theirs.conf_int()[:3], atol=1e-3)


@pytest.mark.parametrize("complete", [False, True])
def test_separation_is_refused(complete):
    data = with_rare_level()
    data["event"] = data.x > 0 if complete else data.event * (data.group != "c")
    with pytest.raises(gb.GenbootError, match="separation"):
        gb.solve(twins(gb.Model("event ~ x + group", data, "binomial")))


def test_nonlinear_least_squares_matches_scipy_from_a_poor_start():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2000, 80)
    y = 200 * x / (300 + x) + rng.normal(0, 8, 80)

    def loss(theta, row):
        return (row["y"] - theta["top"] * row["x"] / (theta["half"] + row["x"])) ** 2 / 2

    model = gb.Model.from_loss(loss, {"x": x, "y": y}, {"top": 1.0, "half": 1.0})
    assert model.terms == ["top", "half"]
    peer = curve_fit(
        lambda x, top, half: top * x / (half + x), x, y, [200, 300], xtol=1e-14, ftol=1e-14
    )
    np.testing.assert_allclose(gb.solve(model), peer[0], rtol=1e-6)
    assert_draws_exact(gb.bootstrap(model, 200, rng=0), model)


def test_negative_binomial_matches_statsmodels():
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=300))
    y = rng.poisson(rng.gamma(2, np.exp(X @ [1, 0.5]) / 2))

    def loss(theta, row):
        size, mean, y = jnp.exp(-theta["log_alpha"]), jnp.exp(row["x"] @ theta["b"]), row["y"]
        likelihood = gammaln(y + size) - gammaln(size) + size * jnp.log(size) + y * jnp.log(mean)
        return (size + y) * jnp.log(size + mean) - likelihood

    model = gb.Model.from_loss(loss, {"x": X, "y": y}, {"b": np.zeros(2), "log_alpha": 0.0})
    assert model.terms == ["b[0]", "b[1]", "log_alpha"]
    peer = sm.NegativeBinomial(y, X).fit(method="newton", tol=1e-12, disp=False).params
    np.testing.assert_allclose(gb.solve(model), [*peer[:2], np.log(peer[2])], atol=1e-7)
    assert_draws_exact(gb.bootstrap(model, 200, 0, rng=0), model)


def test_eta_and_a_penalty_have_closed_forms():
    y = regression()[1]

    def loss(theta, row, eta):
        return (row["y"] * eta - theta[0]) ** 2 / 2

    model = gb.Model.from_loss(loss, {"y": y}, [0.0], eta=1.0)
    np.testing.assert_allclose(gb.solve(model, eta=[1, 3])[:, 0], y.mean() * np.array([1, 3]))
    shrunk = model.replace(penalty=lambda theta: theta[0] ** 2 / 2, lam=1.0)
    fits = gb.solve(shrunk, lam=[1, 4], eta=[[1], [3]])[..., 0]
    np.testing.assert_allclose(fits, y.mean() * np.outer([1, 3], [1 / 2, 1 / 5]))


def test_a_parameter_that_does_nothing_is_named():
    model = gb.Model.from_loss(lambda t, row: (row["y"] - t[0]) ** 2, {"y": [1.0, 2, 4]}, [0.0, 0])
    with pytest.raises(gb.GenbootError, match=r"do not determine 'theta\[1\]'"):
        gb.solve(model)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda theta, row: np.exp(theta[0]) - row["y"], "jax.numpy"),
        (lambda theta, row: theta[0] if row["y"] > 0 else -theta[0], "jnp.where"),
        (lambda theta, row: (theta - row["y"]) ** 2, "scalar"),
        (lambda theta, row: jnp.log(theta[0]) * row["y"], "not finite at init"),
        (lambda theta, row: theta[0] * row["z"], "no numeric entry 'z'"),
        (lambda theta: theta[0], r"loss\(theta, row\)"),
    ],
)
def test_faulty_losses_say_how_to_mend_them(loss, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.Model.from_loss(loss, {"y": np.arange(5.0)}, np.zeros(2))


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_start_on_the_wrong_scale_still_reaches_the_answer(unit):
    y = unit * regression()[1]
    model = gb.Model.from_loss(normal, {"y": y}, np.zeros(2))
    np.testing.assert_allclose(gb.solve(model), [y.mean(), np.log(y.std())], rtol=1e-7)


def normal(theta, row):
    return ((row["y"] - theta[0]) * jnp.exp(-theta[1])) ** 2 / 2 + theta[1]


def test_a_changed_constant_is_not_served_from_compiled_code():
    def loss(theta, row):
        return (factor * row["y"] - theta[0]) ** 2

    for factor in (1.0, 10.0):
        result = gb.bootstrap(gb.Model.from_loss(loss, {"y": np.arange(50.0)}, [0]), 20, rng=0)
        means = result.weights(range(20)) @ np.arange(50) / 50
        np.testing.assert_allclose(result.draws[:, 0], factor * means, rtol=1e-4)


def test_only_the_entries_that_the_loss_reads_matter_and_integers_do_not_wrap():
    data = {"a": np.uint8([1, 2, 3]), "b": np.uint8([9, 2, 7]), "unused": [np.nan, np.inf, 1]}

    def loss(theta, row):
        a, b, _ = (row[name] for name in data)
        return (a - b - theta[0]) ** 2

    np.testing.assert_allclose(gb.solve(gb.Model.from_loss(loss, data, [0])), [-4])


def test_a_loss_with_corners_and_a_numpy_penalty_are_refused():
    data = {"y": np.arange(6.0) ** 2}
    with pytest.raises(gb.GenbootError, match="no curvature"):
        gb.solve(gb.Model.from_loss(lambda t, row: jnp.abs(row["y"] - t[0]), data, [0.5]))
    with pytest.raises(gb.GenbootError, match="penalty uses NumPy"):
        gb.solve(gb.Model.from_loss(normal, data, [0, 0], penalty=np.linalg.norm, lam=1))
