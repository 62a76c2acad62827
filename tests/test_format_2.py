"""Files of format 2 must open, whole, in every later release. Never remake them."""

import json
from pathlib import Path

import numpy as np
import pytest

import genboot as gb

SAVED = Path(__file__).parent / "saved" / "format-2"
VOTES = gb.datasets.load("anes96").head(120).assign(g=np.arange(120) % 12, w=2.0)


def model(formula="selfLR ~ age", family="gaussian", **options):
    return gb.Model(formula, VOTES, family, **options)


MODELS = {
    "calibrated": lambda: model("vote ~ selfLR", "binomial"),
    "widened": lambda: model(family="lad"),
    "replicate-weights": lambda: model(case_weights="w"),
    "several": lambda: {"a": model(), "b": model("TVnews ~ age", "poisson")},
    "weighted": lambda: model(
        "age ~ vote", case_weights=gb.inverse_probability(MODELS["calibrated"]())
    ),
    "statistic": lambda: gb.Model.from_statistic("correlation", VOTES[["age", "income"]]),
    "absorbed": lambda: model("selfLR ~ age | g", cluster="g"),
    "ordinal": lambda: model(family="ordinal"),
    "ratios": lambda: None,
    "wild": lambda: model(cluster="g"),
    "permutation": model,
    "validation": model,
    "cross-validation": lambda: model("selfLR ~ age + income", penalty="lasso"),
    "generator": lambda: model("vote ~ age", "binomial"),
}


@pytest.mark.filterwarnings("ignore::genboot.errors.GenbootWarning")
@pytest.mark.parametrize("name", MODELS)
def test_it_opens_with_its_figures_and_its_replicates(name):
    expected = json.loads((SAVED / "expected.json").read_text("utf-8"))[name]
    source = MODELS[name]()
    opened = gb.load(SAVED / name, source)
    if name == "generator":
        np.testing.assert_allclose(opened(np.arange(120) % 3), expected, 1e-3)
        return
    for result in (opened, gb.load(SAVED / name)):
        for column, values in expected.items():
            np.testing.assert_allclose(result.summary().table[column], values, 1e-6)
    if source and hasattr(opened, "weights") and name != "widened":  # a median may not be unique
        refit = gb.solve(source, opened.weights([5]))[0]
        assert (np.abs(refit - opened.draws[5]) < 2e-3 * opened.standard_error).all()
