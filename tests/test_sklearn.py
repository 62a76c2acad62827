"""The scikit-learn estimators."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from genboot import GenbootError
from genboot.sklearn import PenalisedClassifier, PenalisedRegressor


@parametrize_with_checks(
    [
        PenalisedRegressor(),
        PenalisedRegressor(0.5, family="poisson", cv=3, n_resamples=10),
        PenalisedClassifier(cv=3, n_resamples=10),
    ]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_regressor_agrees_with_lasso_cv(intercept):
    x, y = load_diabetes(return_X_y=True)
    x, y, grid = x[:440], y[:440], np.geomspace(2, 0.002, 30)
    shared = {"cv": KFold(5), "fit_intercept": intercept}
    peer = LassoCV(alphas=grid, tol=1e-12, max_iter=10**6, **shared).fit(x, y)
    ours = PenalisedRegressor(lambdas=grid, standardize=False, **shared).fit(x, y)
    assert ours.lambda_ == peer.alpha_
    np.testing.assert_allclose(ours.predict(x), peer.predict(x), atol=1e-5)


def test_the_classifier_works_in_a_pipeline_and_agrees_with_logistic_regression():
    x, y = load_breast_cancer(return_X_y=True)
    labels = np.array(["malignant", "benign"])[y]
    pipeline = make_pipeline(StandardScaler(), PenalisedClassifier(0, cv=3, n_resamples=50))
    assert cross_val_score(pipeline, x, labels, cv=2).min() > 0.93
    ours, z = pipeline.fit(x, labels)[-1], pipeline[0].transform(x)
    peer = LogisticRegression(alpha=len(y) * ours.lambda_, solver="newton-cholesky", tol=1e-12)
    np.testing.assert_allclose(
        ours.predict_proba(z), peer.fit(z, labels).predict_proba(z), atol=1e-6
    )
    lower, upper = ours.predict_interval(z).T
    assert ((lower >= 0) & (lower <= ours.predict_proba(z)[:, 1]) & (upper <= 1)).all()


@pytest.mark.parametrize("copies", [1, 4])
def test_intervals_match_normal_theory_and_respect_groups(copies):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 3))
    y = x.sum(axis=1) + rng.normal(size=1000)
    groups = np.arange(1000).repeat(copies) if copies > 1 else None
    fitted = PenalisedRegressor(n_resamples=2000, random_state=0)
    fitted.fit(x.repeat(copies, 0), y.repeat(copies), groups=groups)
    widths = np.ptp(fitted.predict_interval(x[:5]), axis=1)
    np.testing.assert_allclose(widths, 3.92 * np.sqrt((1 + (x[:5] ** 2).sum(1)) / 1000), rtol=0.15)


def test_splits_that_are_not_a_partition_are_refused():
    with pytest.raises(GenbootError, match="exactly once"):
        PenalisedRegressor(cv=ShuffleSplit(3)).fit(*load_diabetes(return_X_y=True))
