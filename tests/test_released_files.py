"""Files that released versions saved must open, whole, in every later one. Never remake them."""

import json
from pathlib import Path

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
