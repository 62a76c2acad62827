import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats
from test_cli import genboot

import genboot as gb

Y = np.random.default_rng(0).normal(size=14)
MODEL = gb.Model("y ~ 1", {"y": Y}, case_weights=np.full(14, 30.0))
JK1 = 30 * (1 - np.eye(14)) * 14 / 13


def test_the_jackknife_of_a_mean_is_students_interval(tmp_path):
    boot = gb.bootstrap(MODEL, weights=gb.ReplicateWeights(JK1, "JK1"))
    exact = stats.ttest_1samp(Y, 0)
    assert_allclose(boot.conf_int().iloc[0], exact.confidence_interval(), 1e-4)
    assert_allclose(boot.summary().table["p_value"], exact.pvalue, 1e-4)
    assert_allclose(boot.cov(), stats.sem(Y) ** 2, 1e-4)
    assert_allclose(boot.joint_test("Intercept").p_value, exact.pvalue, atol=0.02)
    boot.save(tmp_path / "boot")
    assert_array_equal(gb.load(tmp_path / "boot").conf_int(), boot.conf_int())
    doubled = gb.load(tmp_path / "boot", MODEL).apply(lambda theta: 2 * theta)
    assert_allclose(doubled.conf_int(), 2 * boot.conf_int())
    with pytest.raises(gb.GenbootError, match="no percentile interval"):
        boot.conf_int(kind="percentile")


@pytest.mark.parametrize(("kind", "rho"), [("BRR", None), ("Fay", 0.3)])
def test_half_samples_give_the_stratified_variance(kind, rho):
    signs = np.kron(linalg.hadamard(8)[1:], [[1], [-1]])
    weights = gb.ReplicateWeights(30 * (1 + (1 - (rho or 0)) * signs), kind, rho=rho, mse=True)
    expected = np.linalg.norm(Y[::2] - Y[1::2]) / 14
    assert_allclose(gb.bootstrap(MODEL, weights=weights).standard_error, expected, 1e-4)


def test_bootstrap_replicates_count_the_base_weight_once():
    rng = np.random.default_rng(1)
    base, counts = rng.uniform(1, 50, 14), rng.multinomial(14, np.ones(14) / 14, 200)
    model, complete = MODEL.replace(case_weights=base), counts * base
    boot = gb.bootstrap(model, weights=gb.ReplicateWeights(complete.T, "bootstrap"))
    assert_allclose(boot.standard_error, np.std(complete @ Y / complete.sum(1), ddof=1), 1e-4)
    with pytest.raises(gb.GenbootError, match="ReplicateWeights"):
        gb.bootstrap(model, weights=complete)
    with pytest.raises(gb.GenbootError, match="include the base weight"):
        gb.bootstrap(model, weights=gb.ReplicateWeights(counts.T, "bootstrap"))


def test_a_bare_jackknife_matrix_is_refused():
    with pytest.raises(gb.GenbootError, match="ReplicateWeights"):
        gb.bootstrap(MODEL, weights=JK1)
    with pytest.raises(gb.GenbootError, match="rscales"):
        gb.ReplicateWeights(JK1)


def test_the_command(tmp_path):
    table = pd.DataFrame(JK1, columns=[f"r{k:02}" for k in range(1, 15)]).assign(y=Y, w=30)
    table.to_csv(tmp_path / "d.csv", index=False)
    options = "--case-weights w --replicates r01..r14 --replicate-type jk1".split()  # noqa: SIM905
    printed = genboot("bootstrap", tmp_path / "d.csv", "y ~ 1", *options).stdout
    assert f"{stats.sem(Y):.4f}" in printed
    assert "13 degrees of freedom" in printed


def test_the_api_case(reference):
    case, data = reference("apistrat_replicate_weights", "analyses")
    settings = {key: case[key] for key in ("type", "scale", "rscales", "rho", "mse")}
    weights = gb.ReplicateWeights(list(data.filter(like="rep")), **settings)
    boot = gb.bootstrap(gb.Model(case["formula"], data, case_weights="w"), weights=weights)
    assert_allclose(boot.estimate, case["coef"])
    assert_allclose(boot.standard_error, case["se"], 1e-4)
