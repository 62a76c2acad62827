"""scikit-learn estimators that tune λ by cross-validation and bootstrap their predictions.

They need the extra: `pip install "genboot[sklearn]"`.
"""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import as_family
from genboot.limits import require_choice, require_count, require_share
from genboot.model.model import Model
from genboot.penalties import ElasticNet
from genboot.procedures.bootstrap.run import bootstrap
from genboot.procedures.cross_validation.result import RULES
from genboot.procedures.cross_validation.run import cross_validate
from genboot.solvers import split

__all__ = ["PenalisedClassifier", "PenalisedRegressor"]


class _Penalised(BaseEstimator):
    family: str

    def __init__(
        self,
        l1_ratio: float = 1.0,
        *,
        lambdas: Any = None,
        cv: Any = 10,
        rule: str = "min",
        standardize: bool = True,
        fit_intercept: bool = True,
        n_resamples: int = 500,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.lambdas = lambdas
        self.cv = cv
        self.rule = rule
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.n_resamples = n_resamples
        self.random_state = random_state
        self.n_jobs = n_jobs

    def predict_interval(self, X: Any, confidence_level: float = 0.95) -> Array:
        """Percentile limits (n, 2) of the fitted mean or probability, over refits at `lambda_`.

        They show how much the prediction moves with the sample. They leave out the penalty's bias
        and the noise of a new response.
        """
        tail = (1 - require_share("confidence_level", confidence_level)) / 2
        X = self._checked(X)
        if not len(self.coef_draws_):
            raise GenbootError("Intervals need draws. Fit with n_resamples above 0.")
        limits = []
        for rows in split(range(len(X)), 1 + 2**22 // len(self.coef_draws_)):
            linear = X[rows] @ self.coef_draws_.T + self.intercept_draws_
            limits.append(np.nanquantile(linear, [tail, 1 - tail], axis=1).T)
        return as_family(self.family).mean(np.vstack(limits))

    def _tune(self, X: Array, y: Array, sample_weight: Any, groups: Any) -> Array:
        """Fit everything but the coefficients, which are returned with the intercept first."""
        require_choice("rule", self.rule, RULES)
        require_count("n_resamples", self.n_resamples, 0)
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if sample_weight.shape != y.shape:
                raise GenbootError(
                    f"sample_weight needs shape {y.shape}, not {sample_weight.shape}."
                )
        penalty = ElasticNet(self.l1_ratio, self.standardize)
        options = {"penalty": penalty, "case_weights": sample_weight, "cluster": groups}
        model = Model.from_arrays(X, y, self.family, self.fit_intercept, **options)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        run: dict[str, Any] = {"rng": seed, "n_jobs": self.n_jobs or 1, "progress": False}
        cv = cross_validate(model, self.lambdas, self._folds(model, X, groups, seed), **run)
        self.lambdas_, self.cv_mean_, self.cv_se_ = cv.lambdas, cv.mean, cv.se
        self.lambda_ = cv.lambda_min if self.rule == "min" else cv.lambda_1se

        fits = cv.coef(self.rule).to_numpy()[None]
        if self.n_resamples:  # Dirichlet weights keep every row, so no draw loses a class
            tuned = model.replace(lam=self.lambda_)
            boot = bootstrap(tuned, self.n_resamples, weights="dirichlet", method="exact", **run)
            fits = np.vstack([fits, boot.draws])
        fits = np.pad(fits, [(0, 0), (int(not self.fit_intercept), 0)])
        self.intercept_draws_, self.coef_draws_ = fits[1:, 0], fits[1:, 1:]
        return fits[0].copy()

    def _folds(self, model: Model, X: Array, groups: Any, seed: int) -> Any:
        """The `folds` of `cross_validate`."""
        splitter, y = self.cv, model.response
        if isinstance(splitter, Integral):
            count = min(int(splitter), int(np.count_nonzero(model.weights)), model.units.count)
            if self.family != "binomial" or groups is not None:
                return count
            count = min(count, int(min(y.sum(), len(y) - y.sum())))
            if count < 2:
                raise GenbootError("Cross-validation needs at least 2 samples of each class.")
            splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
        labels, times = np.zeros(len(y), int), np.zeros(len(y), int)
        for fold, (train, test) in enumerate(check_cv(splitter).split(X, y, groups)):
            labels[test] = fold
            times[test] += 1 + (len(train) + len(test) != len(y))
        if (times != 1).any():
            raise GenbootError(
                "cv must hold out every sample exactly once and train on all the others, as KFold "
                "and GroupKFold do."
            )
        return labels

    def _checked(self, X: Any) -> Array:
        check_is_fitted(self, "coef_")
        return validate_data(self, X, dtype=float, reset=False)


class PenalisedRegressor(RegressorMixin, _Penalised):
    """Lasso, ridge or elastic-net regression, with λ chosen by cross-validation.

    Args:
        l1_ratio: 1 for the lasso, 0 for ridge.
        family: "gaussian" or "poisson".
        lambdas: The values of λ to try. By default, a grid that suits the data.
        cv: A count of random folds (fewer if the data are smaller), or a splitter or list of splits
            that holds out each sample once.
        rule: "min" takes the λ with the least error; "1se" the largest within a standard error.
        standardize: Whether to penalise the coefficients of standardised columns.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        n_resamples: Bayesian bootstrap refits for `predict_interval`; 0 skips them.
        random_state: Seeds the folds and the resamples.
        n_jobs: Threads; None is one and −1 is all.

    Attributes:
        coef_: (n_features,).
        intercept_: The intercept, or 0.
        lambda_: The chosen λ.
        lambdas_: The grid, with the held-out deviance `cv_mean_` and its standard error `cv_se_`.
        coef_draws_: (n_resamples, n_features), with `intercept_draws_`.
    """

    def __init__(
        self,
        l1_ratio: float = 1.0,
        *,
        family: str = "gaussian",
        lambdas: Any = None,
        cv: Any = 10,
        rule: str = "min",
        standardize: bool = True,
        fit_intercept: bool = True,
        n_resamples: int = 500,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            l1_ratio,
            lambdas=lambdas,
            cv=cv,
            rule=rule,
            standardize=standardize,
            fit_intercept=fit_intercept,
            n_resamples=n_resamples,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.family = family

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune, fit and resample. Samples with the same `groups` label stay together."""
        require_choice("family", self.family, ("gaussian", "poisson"))
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2)
        fit = self._tune(X, y, sample_weight, groups)
        self.intercept_, self.coef_ = float(fit[0]), fit[1:]
        return self

    def predict(self, X: Any) -> Array:
        """The fitted means."""
        linear = self._checked(X) @ self.coef_ + self.intercept_
        return as_family(self.family).mean(linear)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags


class PenalisedClassifier(ClassifierMixin, _Penalised):
    """Two-class logistic regression, with its penalty's λ chosen by cross-validation.

    The arguments are those of `PenalisedRegressor`, but for `family`. Random folds are stratified
    by class unless there are `groups`. `predict_interval` is for the probability of `classes_[1]`.
    As in scikit-learn, `coef_` is (1, n_features) and `intercept_` is (1,).
    """

    family = "binomial"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune, fit and resample. Samples with the same `groups` label stay together."""
        X, y = validate_data(self, X, y, dtype=float, ensure_min_samples=2)
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise GenbootError("Only binary classification is supported. Use OneVsRestClassifier.")
        self.classes_, events = np.unique(y, return_inverse=True)
        counted = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        if counted.shape == y.shape and len(np.unique(events[counted != 0])) == 1:
            raise GenbootError("The samples hold only one class, so there is nothing to learn.")
        fit = self._tune(X, events.astype(float), sample_weight, groups)
        self.intercept_, self.coef_ = fit[:1], fit[None, 1:]
        return self

    def decision_function(self, X: Any) -> Array:
        """The log odds of `classes_[1]`."""
        return self._checked(X) @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: Any) -> Array:
        """(n, 2) probabilities, in the order of `classes_`."""
        return as_family(self.family).mean(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likelier class."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
