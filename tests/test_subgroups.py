import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from simulated import assert_draws_exact, model_of, quietly, regression

import genboot as gb

N = 20_000


def group_level_errors(result, model, peer):
    """The sandwich standard errors of the groups in which a result's weights are shared."""
    labels = np.unique(result.weights(range(30)), axis=1, return_inverse=True)[1].ravel()
    options = {"groups": labels, "use_correction": False}
    return peer.model.fit(cov_type="cluster", cov_kwds=options).bse, labels


@pytest.mark.parametrize("order", ["shuffled", "by response"])
def test_groups_keep_the_row_level_standard_errors(order):
    X, y = regression("binomial", N, 5)
    X[:, 4] = np.arange(N) < 100  # a rare level
    rows = np.argsort(y) if order == "by response" else np.random.default_rng(0).permutation(N)
    model = gb.Model.from_arrays(X[rows], y[rows], "binomial")
    result = gb.bootstrap(model, 40_000, method="generator", rng=0)
    peer = sm.GLM(y[rows], model.design(), sm.families.Binomial()).fit(cov_type="HC0")
    errors, labels = group_level_errors(result, model, peer)
    assert labels.max() + 1 == 1024
    np.testing.assert_allclose(errors, peer.bse, rtol=0.005)
    np.testing.assert_allclose(result.standard_error[:5], peer.bse[:5], rtol=0.015)
    assert "1,024" in result.summary().facts["Subgroups"]
    assert_draws_exact(result, model, tolerance=0.1, count=20)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "huber", "custom"])
def test_groups_respect_clusters_and_strata(family):
    cluster = np.random.default_rng(0).integers(6000, size=N)
    design = {"cluster": cluster, "resample_within": cluster % 7}
    if family == "custom":
        X, y = regression("poisson", N)

        def loss(theta, row):
            return jnp.exp(row["x"] @ theta) - row["y"] * (row["x"] @ theta)

        model = gb.Model.from_loss(loss, {"x": X, "y": y}, np.zeros(3), **design)
    else:
        model = model_of(family, N, **design)
    result = gb.bootstrap(model, 100, 20, method="generator", rng=0)
    labels = result.generator.subgroups
    assert labels.max() < 1100
    assert len(set(zip(cluster, labels, strict=True))) == len(set(cluster))
    assert len(set(zip(cluster % 7, labels, strict=True))) == len(set(labels))
    assert_draws_exact(result, model, tolerance=0.05, count=10)


def test_a_grouped_generator_refuses_weights_that_vary_in_a_group():
    model = model_of(n=2000)
    trained = gb.train(model, n_subgroups=200, rng=0)
    weights = np.random.default_rng(0).exponential(size=2000)
    shared = weights[trained.subgroups]
    np.testing.assert_allclose(trained(shared), gb.solve(model, shared), atol=1e-3)
    with pytest.raises(gb.GenbootError, match="equal within"):
        trained(weights)


@pytest.mark.parametrize("family", ["binomial", "cox", "lad"])
def test_the_exact_solver_takes_subgroups_for_any_loss(family):
    model = model_of(family, n=2000)
    grouped = gb.bootstrap(model, 3000, n_subgroups=200, method="exact", rng=0)
    assert np.unique(grouped.weights(range(40)), axis=1).shape[1] == 200
    by_row = gb.bootstrap(model, 3000, method="exact", rng=0)
    np.testing.assert_allclose(grouped.standard_error, by_row.standard_error, rtol=0.1)


def test_both_solvers_get_the_same_groups():
    model = model_of(n=2000)
    with quietly():
        exact, learned = (
            gb.bootstrap(model, 20, n_subgroups=200, method=m, rng=0)
            for m in ("exact", "generator")
        )
    np.testing.assert_array_equal(exact.weights(range(20)), learned.weights(range(20)))
