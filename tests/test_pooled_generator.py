"""The generator for many terms on very many rows, made small by lowering the size that calls it."""

import numpy as np
from numpy.testing import assert_allclose
from simulated import quietly

import genboot as gb
from genboot.generator import expansion


def test_its_draws_are_near_exact_ones_and_keep_their_bias(monkeypatch, tmp_path):
    monkeypatch.setattr(expansion, "_MAX_CURVATURE_ENTRIES", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 12))
    model = gb.Model.from_arrays(X, rng.logistic(size=8000) < X.sum(axis=1) / 2, "binomial")
    boot, exact = (
        gb.bootstrap(model, 400, n_inner=0, method=method, rng=0)
        for method in ("generator", "exact")
    )
    assert "pooled Hessian" in str(boot.summary())
    assert boot.audit.passed
    errors = (boot.draws - exact.draws) / exact.standard_error.to_numpy()
    assert np.sqrt(np.mean(errors**2)) < 0.06
    assert abs(errors[:, 1:].mean()) < 0.01
    boot.save(tmp_path / "boot")
    assert_allclose(
        gb.load(tmp_path / "boot", model).extend(5).draws, boot.extend(5).draws, atol=1e-7
    )


def test_a_weight_multiplicative_network_on_such_data_is_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(expansion, "_MAX_CURVATURE_ENTRIES", 0)
    rng = np.random.default_rng(0)
    model = gb.Model.from_arrays(rng.normal(size=500), rng.normal(size=500))
    with quietly():  # so few steps fail the audit
        generator = gb.train(model, architecture="wm-mlp", width=4, max_steps=10, rng=0)
    generator.save(tmp_path / "generator")
    weights = rng.exponential(size=500)
    assert_allclose(gb.load(tmp_path / "generator", model)(weights), generator(weights))
