import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from genboot.inference.concordance import Concordance, auc


def test_auc_matches_scikit_learn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    y, scores = rng.random(60) < 0.4, rng.normal(size=(4, 60)).round(1)
    weights = rng.poisson(1, (2, 4, 60)) * rng.random(60)
    expected = [
        [roc_auc_score(y, s, sample_weight=w) for s, w in zip(scores, block, strict=True)]
        for block in weights
    ]
    np.testing.assert_allclose(auc(y, scores, weights), expected)
    np.testing.assert_allclose(auc(y, scores[0], weights[:, 0]), np.array(expected)[:, 0])
    assert auc(y, scores[0], np.ones(60)) == pytest.approx(roc_auc_score(y, scores[0]))
    assert np.isnan(auc(y, scores[0], 1.0 * y))


def test_auc_of_proportions_is_that_of_their_trials():
    successes, trials, scores = np.array([1, 2, 5]), np.array([4, 3, 6]), np.array([0.1, 0.7, 0.3])
    y = np.concatenate([np.arange(n) < k for k, n in zip(successes, trials, strict=True)])
    expected = roc_auc_score(y, np.repeat(scores, trials))
    assert auc(successes / trials, scores, trials) == pytest.approx(expected)


def test_concordance_counts_every_comparable_pair():
    rng = np.random.default_rng(1)
    start, event, strata = rng.integers(0, 4, 80), rng.random(80) < 0.6, rng.integers(0, 3, 80)
    time = start + rng.integers(1, 8, 80)
    scores, weights = rng.normal(size=(3, 80)).round(1), rng.poisson(1, (3, 80)) * rng.random(80)
    t = time[:, None]
    pairs = event[:, None] & (start < t) & ((time > t) | ((time == t) & ~event))
    counts = (pairs & (strata[:, None] == strata)) * weights[:, :, None] * weights[:, None]
    agreement = (1 + np.sign(scores[:, :, None] - scores[:, None])) / 2
    expected = (counts * agreement).sum((1, 2)) / counts.sum((1, 2))
    concordance = Concordance(time, event, strata, start)
    np.testing.assert_allclose(concordance(scores, weights), expected)
    assert np.isnan(concordance(scores[0], 1.0 * ~event))
