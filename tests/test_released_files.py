"""Files that released versions saved must open, whole, in every later one. Never remake them."""

import json
from pathlib import Path

import changed_calls
import numpy as np
import pytest

import genboot as gb

SAVED = Path(__file__).parent / "saved" / "format-1"
EXPECTED = json.loads((SAVED / "expected.json").read_text("utf-8"))


def model_for(name):
    return gb.Model(data=gb.datasets.load("anes96"), **EXPECTED[name]["model"])


@pytest.mark.parametrize("name", EXPECTED)
def test_the_summary_is_the_one_that_was_saved(name):
    table = gb.load(SAVED / name, model_for(name)).summary().table.select_dtypes("number")
    table = table.drop(columns="p_value", errors="ignore")  # which format 1's summaries lacked
    np.testing.assert_allclose(table, EXPECTED[name]["table"], rtol=1e-9)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("bootstrap")])
def test_the_seed_still_gives_the_saved_replicates(name):
    model = model_for(name)
    result = gb.load(SAVED / name, model)
    np.testing.assert_allclose(
        gb.solve(model, result.weights([0, 39])), result.draws[[0, 39]], 1e-3
    )
    if result.n_inner:
        replayed = result.apply(lambda theta: theta).double_bias_corrected
        np.testing.assert_allclose(replayed, result.double_bias_corrected, rtol=1e-3)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("generator")])
def test_a_generator_still_gives_its_saved_answer(name):
    generator = gb.load(SAVED / name, model_for(name))
    groups = np.arange(944) if generator.subgroups is None else generator.subgroups
    np.testing.assert_allclose(generator(groups % 3), EXPECTED[name]["fit"], rtol=1e-3, atol=1e-5)


CHANGED = json.loads((SAVED / "changed" / "expected.json").read_text("utf-8"))


@pytest.mark.filterwarnings("ignore::genboot.errors.GenbootWarning")
@pytest.mark.parametrize("name", CHANGED)
def test_a_call_that_now_gives_another_model_continues_the_saved_one(name, tmp_path):
    expected = CHANGED[name]
    result = gb.load(SAVED / "changed" / name, changed_calls.model_for(name))
    assert list(result.estimate.index) == expected["terms"]
    np.testing.assert_array_equal(result.estimate, expected["estimate"])
    np.testing.assert_allclose(result.standard_error, expected["standard_error"], rtol=1e-9)
    result.save(tmp_path / "again")
    longer = gb.load(tmp_path / "again", changed_calls.model_for(name)).extend(20)
    error = np.abs(longer.draws[-1] - expected["last_of_60"]) / expected["standard_error"]
    assert error.max() < 2e-3


@pytest.mark.filterwarnings("ignore::genboot.errors.GenbootWarning")
@pytest.mark.parametrize("name", [name for name in CHANGED if "generated" in CHANGED[name]])
def test_so_does_its_generator(name):
    model, expected = changed_calls.model_for(name), CHANGED[name]
    weights = gb.load(SAVED / "changed" / name, model).weights([0])[0]
    generator = gb.load(SAVED / "changed" / f"{name}-generator", model)
    error = np.abs(generator(weights) - expected["generated"]) / expected["standard_error"]
    assert error.max() < 0.05
    if name == "spline":  # training compiles for ten seconds, so one of them stands for all
        answer = generator(weights)
        assert generator.train(50).steps > generator.steps
        np.testing.assert_array_equal(generator(weights), answer)
