import numpy as np
import pytest
import statsmodels.api as sm
from simulated import model_of, quietly, regression, with_rare_level

import genboot as gb
from genboot.generator.problem import TrainingProblem


@pytest.fixture(scope="module")
def model():
    return model_of("binomial", n=500, p=30, intercept=False)


@pytest.fixture(scope="module")
def generator(model):
    return gb.train(model, rng=0)


def rms_error(generated, exact):
    return np.sqrt(np.mean(((generated - exact) / exact.std(axis=0)) ** 2))


def test_training_beats_the_start_and_the_audit_tells_the_truth(model, generator):
    audit = generator.audit
    assert audit.passed
    assert audit.n_solves >= 200
    assert audit.error <= 0.02 < 0.2 < audit.linear_error
    assert generator.history.error.iloc[-1] < generator.history.error.iloc[0]
    weights = np.random.default_rng(1).multinomial(500, np.full(500, 1 / 500), 300)
    exact = gb.solve(model, weights)
    assert rms_error(generator(weights), exact) == pytest.approx(audit.error, rel=0.5)
    np.testing.assert_allclose(generator(1e6 * weights[0]), generator(weights)[0], atol=1e-5)

    peer = sm.Logit(model.response, model.design()).fit(disp=False)
    first_order = peer.params + weights @ peer.model.score_obs(peer.params) @ peer.cov_params()
    assert rms_error(first_order, exact) == pytest.approx(audit.linear_error, rel=0.1)
    assert len(generator.plot().axes) == 2


def test_both_solvers_get_the_same_weights(model, generator):
    exact, learned = (gb.bootstrap(model, 300, method=m, rng=3) for m in ("exact", generator))
    np.testing.assert_array_equal(exact.weights(range(300)), learned.weights(range(300)))
    np.testing.assert_array_equal(exact.estimate, learned.estimate)
    assert rms_error(learned.draws, exact.draws) < 0.02
    assert learned.method == "generator"
    assert learned.audit.error != generator.audit.error  # audited again, on the job's own weights


def test_double_bootstrap_limits_agree_between_solvers():
    model = model_of("binomial", n=400, p=8)
    exact, learned = (
        gb.bootstrap(model, 200, 200, method=m, rng=0) for m in ("exact", "generator")
    )
    assert learned.audit.n_solves >= 400
    gap = np.abs(learned.conf_int(0.8) - exact.conf_int(0.8))
    assert (gap <= exact.monte_carlo_error(0.8)).all(axis=None)


def test_the_plain_network_learns():
    model = model_of(n=40, p=2)
    with quietly():
        trained = gb.train(model, "dirichlet", architecture="mlp", rng=0, max_steps=1000)
    assert trained.audit.steps > 0
    assert trained.audit.error < trained.audit.linear_error


@pytest.mark.parametrize(
    ("family", "n"), [("poisson", 1200), ("gamma", 400), ("huber", 400), ("cox", 400)]
)
def test_every_family_passes_with_clusters_and_strata(family, n):
    cluster = np.arange(n) // 2
    model = model_of(family, n, cluster=cluster, resample_within=cluster % 4)
    exact, learned = (gb.bootstrap(model, 200, 0, method=m, rng=0) for m in ("exact", "generator"))
    assert rms_error(learned.draws, exact.draws) < 0.03


def test_one_generator_serves_a_range():
    model = model_of("gamma", n=400, penalty="ridge")
    trained = gb.train(model, lambdas=[0.01, 1], rng=0)
    weights = np.random.default_rng(0).poisson(1, (100, 400))
    assert rms_error(trained(weights, lam=0.037), gb.solve(model, weights, lam=0.037)) < 0.03
    with pytest.raises(gb.GenbootError, match="trained range"):
        trained(weights, lam=2)


def test_the_weight_multiplicative_network_passes():
    model = model_of("binomial", p=4, intercept=False)
    assert gb.train(model, architecture="wm-mlp", rng=0).audit.passed


def test_a_failed_audit_warns_with_its_figures():
    with pytest.warns(gb.GenbootWarning, match="FAILED.*RMS error"):
        poor = gb.train(model_of(n=40, p=2), architecture="mlp", max_steps=10, rng=0)
    with pytest.warns(gb.GenbootWarning, match="FAILED"):
        assert not gb.bootstrap(poor.model, 50, method=poor, rng=0).audit.passed
    with pytest.raises(gb.GenbootError, match="other data"):
        gb.bootstrap(model_of(n=40, p=2, seed=1), method=poor)


@pytest.fixture
def free_generator(monkeypatch):
    """Make "auto" believe that the generator is always the faster."""
    monkeypatch.setattr("genboot.solvers.exact.ExactSolver.least_training_cost", 0)
    monkeypatch.setattr(TrainingProblem, "cost", lambda self, plan: 0)
    monkeypatch.setattr("genboot.procedures.choice._MOST_TRAINING_SHARE", 1e4)


@pytest.mark.usefixtures("free_generator")
def test_auto_solves_the_generators_extreme_draws_exactly():
    model = model_of("binomial", n=1000, p=3)
    result = gb.bootstrap(model, rng=0)
    assert result.method == "generator"
    moves = result.draws - result.estimate.to_numpy()
    farthest = np.sum(moves @ np.linalg.inv(result.cov()) * moves, axis=1).argmax()
    weights = result.weights([farthest])
    np.testing.assert_allclose(result.draws[farthest], gb.solve(model, weights)[0], atol=1e-4)


@pytest.mark.usefixtures("free_generator")
@pytest.mark.parametrize("rare", ["rows", "events"])
def test_auto_does_not_hide_failures_too_rare_for_the_audit(rare):
    X, y = regression("binomial", n=1000, p=1)
    level = np.arange(1000) < (8 if rare == "rows" else 200)
    y[level] = np.arange(level.sum()) < (4 if rare == "rows" else 8)
    family = "gaussian" if rare == "rows" else "binomial"
    with pytest.warns(gb.GenbootWarning, match="'x2'"):
        result = gb.bootstrap(gb.Model.from_arrays(np.c_[X, level], y, family), rng=1)
    assert result.method == "exact"
    assert result.n_failed.iloc[2] > 0


def test_a_forced_generator_warns_of_failures_that_it_hides():
    model = gb.Model("y ~ x + group", with_rare_level())
    with pytest.warns(gb.GenbootWarning, match="had no estimate"):
        gb.bootstrap(model, 100, weights="multinomial", method="generator", rng=0)
