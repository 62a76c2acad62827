"""The group lasso, against its optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import genboot as gb
from genboot.cli.options import PenaltyOptions

N = 200
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": 10 * RNG.normal(size=N), "g": RNG.choice([*"abc"], N)}).assign(
    h=RNG.choice([*"pqr"], N), y=lambda rows: rows.x / 20 + (rows.g == "b") + RNG.normal(size=N)
)


def assert_optimal(gradient, scaled, groups, lam):
    """Both are in standardised terms. Returns whether each group is in the model."""
    for group in groups:
        limit, size = lam * np.sqrt(scaled[..., group].size), np.linalg.norm(scaled[..., group])
        if size:
            assert_allclose(gradient[..., group], -limit * scaled[..., group] / size, atol=1e-7)
        else:
            assert np.linalg.norm(gradient[..., group]) <= limit
    return [scaled[..., group].any() for group in groups]


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_a_weighted_fit_is_optimal_and_takes_terms_whole(family):
    data = DATA if family == "gaussian" else DATA.assign(y=np.digitize(DATA.y, [0, 1]))
    lam = 0.1 if family == "gaussian" else 0.04
    model = gb.Model("y ~ x + g + h", data, family, penalty=gb.GroupLasso(), lam=lam)
    weights, design = np.random.default_rng(1).dirichlet(np.ones(N)), model.design()
    fit = np.reshape(gb.solve(model, weights), (-1, design.shape[1]))
    residuals = fit @ design.T - model.response
    if family == "multinomial":
        chances = softmax(np.vstack([np.zeros(N), fit @ design.T]), axis=0)
        residuals = (chances - np.eye(3)[:, data.y])[1:]
    gradient = residuals * weights @ design
    spread = np.sqrt(weights @ (design - weights @ design) ** 2)[1:]
    assert_allclose(gradient[:, 0], 0, atol=1e-8)
    found = assert_optimal(
        gradient[:, 1:] / spread, fit[:, 1:] * spread, [[0], [1, 2], [3, 4]], lam
    )
    assert found == [True, True, False]


def test_the_path_starts_empty_and_takes_terms_whole():
    model = gb.Model("y ~ x + g + h", DATA, penalty=PenaltyOptions("group-lasso").chosen())
    path = gb.cross_validate(model, folds=2, rng=0).path[:, 1:]
    assert not path[0].any()
    assert path[1].any()
    assert ((path[:, [1, 3]] == 0) == (path[:, [2, 4]] == 0)).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"factors": {"x": -1}}, "from 0 up"),
        ({"factors": {"g[T.b]": 2}}, "Use the groups 'x', 'g', 'h'"),
        ({"groups": {"a": ["x", "g"], "b": ["g"]}}, "cannot overlap"),
        ({"groups": {"a": ["age"]}}, "groups names 'age'"),
    ],
)
def test_bad_groups_are_refused(settings, message):
    with pytest.raises(gb.GenbootError, match=message):
        gb.Model("y ~ x + g + h", DATA, penalty=gb.GroupLasso(**settings))
