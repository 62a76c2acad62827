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
from genboot.families import Family, as_family
from genboot.families.glm import log_odds, logistic
from genboot.limits import require_choice, require_count, require_share
from genboot.model.model import Model
from genboot.penalties import ElasticNet, Penalty
from genboot.procedures.bootstrap.run import bootstrap
from genboot.procedures.cross_validation.result import RULES
from genboot.procedures.cross_validation.run import cross_validate
from genboot.procedures.prediction import split_terms
from genboot.solvers import split

__all__ = ["PenalisedClassifier", "PenalisedRegressor"]

_POSITIVE = ("poisson", "negbin", "gamma", "tweedie")


class _Penalised(BaseEstimator):
    def __init__(
        self,
        l1_ratio: float = 1.0,
        *,
        family: str | Family = "gaussian",
        penalty: Penalty | None = None,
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
        self.family = family
        self.penalty = penalty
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
        and the noise of a new response. The ordinal and multinomial families give (n, classes, 2).
        """
        tail = (1 - require_share("confidence_level", confidence_level)) / 2
        X = self._checked(X)
        if not len(self.coef_draws_):
            raise GenbootError("Intervals need draws. Fit with n_resamples above 0.")
        family, parts = self._family, []
        for rows in split(range(len(X)), 1 + 2**22 // self._slopes[..., 0].size):
            links = family.links(*self._predictors(X[rows], np.s_[1:]))
            parts.append(np.nanquantile(links, [tail, 1 - tail], axis=0).T)
        limits = family.mean(np.vstack(parts))
        return limits if family.predicted_levels else limits[:, 0]

    def _predictors(self, X: Array, fits: Any = 0) -> tuple[Array, Array]:
        """The linear predictors (..., k, n) and the family's own terms. Fit 0 is the full one."""
        slopes = self._slopes[fits]
        return slopes[..., 1:] @ X.T + slopes[..., :1], self._own[fits]

    def _tune(self, X: Array, y: Array, sample_weight: Any, groups: Any) -> Array:
        """Fit all but the coefficients, which are returned (k, 1 + n_features), intercept first."""
        require_choice("rule", self.rule, RULES)
        require_count("n_resamples", self.n_resamples, 0)
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if sample_weight.shape != y.shape:
                raise GenbootError(
                    f"sample_weight needs shape {y.shape}, not {sample_weight.shape}."
                )
        penalty = self.penalty or ElasticNet(self.l1_ratio, self.standardize)
        names = getattr(self, "feature_names_in_", None) if self.penalty else None
        options = {"penalty": penalty, "case_weights": sample_weight, "cluster": groups}
        model = Model.from_arrays(X, y, self.family, self.fit_intercept, names, **options)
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
        self._family = model.family
        slopes, self._own = split_terms(model.family, fits, model.design().shape[1])
        # Columns that the penalty leaves free are dropped if they are collinear.
        kept = [model.intercept, *~np.isin(model.table.terms[model.intercept :], model.dropped)]
        self._slopes = np.zeros((*slopes.shape[:2], len(kept)))
        self._slopes[..., kept] = slopes
        draws = self._slopes[1:] if model.family.prefixes[0] else self._slopes[1:, 0]
        self.intercept_draws_, self.coef_draws_ = draws[..., 0], draws[..., 1:]
        return self._slopes[0]

    def _folds(self, model: Model, X: Array, groups: Any, seed: int) -> Any:
        """The `folds` of `cross_validate`."""
        splitter, y = self.cv, model.response
        if isinstance(splitter, Integral):
            count = min(int(splitter), int(np.count_nonzero(model.weights)), model.units.count)
            if not _classifies(model.family) or groups is not None:
                return count
            count = min(count, int(np.bincount(y.astype(int)).min()))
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
        family: "gaussian", "poisson", "negbin", "gamma", or a family such as `gb.Tweedie(1.5)`.
        penalty: Such as `gb.GroupLasso(groups=...)`, in place of `l1_ratio` and `standardize`.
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
        dispersion_: The negative binomial's α.
        lambda_: The chosen λ.
        lambdas_: The grid, with the held-out deviance `cv_mean_` and its standard error `cv_se_`.
        coef_draws_: (n_resamples, n_features), with `intercept_draws_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune, fit and resample. Samples with the same `groups` label stay together."""
        if _classifies(family := as_family(self.family)) or family.has_baseline:
            raise GenbootError(
                f"The {family.name} family predicts no amount. Use one such as 'gaussian' or "
                "'poisson'; for classes, use PenalisedClassifier."
            )
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2)
        (fit,) = self._tune(X, y, sample_weight, groups)
        self.intercept_, self.coef_ = float(fit[0]), fit[1:]
        if family.own_terms:
            self.dispersion_ = float(self._own[0, 0])
        return self

    def predict(self, X: Any) -> Array:
        """The fitted means."""
        linear = self._checked(X) @ self.coef_ + self.intercept_
        return self._family.mean(linear)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(self.family, "name", self.family) in _POSITIVE
        return tags


class PenalisedClassifier(ClassifierMixin, _Penalised):
    """Logistic regression and its kin, with the penalty's λ chosen by cross-validation.

    The arguments are those of `PenalisedRegressor`. For two classes `family` is "binomial",
    "probit" or "cloglog", and `predict_interval` is for the probability of `classes_[1]`. For more
    it is "multinomial", or "ordinal" in the order of `classes_`. Random folds are stratified by
    class unless there are `groups`.

    Attributes:
        coef_: (1, n_features), with `intercept_` (1,). A multinomial model has a row for each
            class after the first, against which they are measured.
        cut_points_: An ordinal model's, which stand in for the intercept.
    """

    def __init__(
        self,
        l1_ratio: float = 1.0,
        *,
        family: str | Family = "binomial",
        penalty: Penalty | None = None,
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
            family=family,
            penalty=penalty,
            lambdas=lambdas,
            cv=cv,
            rule=rule,
            standardize=standardize,
            fit_intercept=fit_intercept,
            n_resamples=n_resamples,
            random_state=random_state,
            n_jobs=n_jobs,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune, fit and resample. Samples with the same `groups` label stay together."""
        X, y = validate_data(self, X, y, dtype=float, ensure_min_samples=2)
        check_classification_targets(y)
        if not _classifies(family := as_family(self.family)):
            raise GenbootError(
                f"The {family.name} family predicts no class. Use one such as 'binomial' or "
                "'multinomial'; for amounts, use PenalisedRegressor."
            )
        if family.binary and type_of_target(y) != "binary":
            raise GenbootError(
                "Only binary classification is supported. For more classes, pass "
                "family='multinomial' or 'ordinal'."
            )
        self.classes_, events = np.unique(y, return_inverse=True)
        counted = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        present = np.unique(events[counted != 0] if counted.shape == y.shape else events)
        if len(present) == 1:
            raise GenbootError("The samples hold only one class, so there is nothing to learn.")
        if 0 < len(present) < len(self.classes_):
            raise GenbootError("Some class has a sample_weight of 0 throughout. Leave it out of y.")
        fit = self._tune(X, events.astype(float), sample_weight, groups)
        self.intercept_, self.coef_ = fit[:, 0], fit[:, 1:]
        if self._family.own_terms:
            self.cut_points_ = self._own[0]
        return self

    def decision_function(self, X: Any) -> Array:
        """The log odds of `classes_[1]` or, with more than two classes, (n, classes) of each."""
        X = self._checked(X)
        linear, own = self._predictors(X)
        if len(self.classes_) > 2:
            return self._family.links(linear, own).T
        if self._family.name == "binomial":
            return linear[0]
        return log_odds(self._family.means(linear, own)[-1])

    def predict_proba(self, X: Any) -> Array:
        """(n, classes) probabilities, in the order of `classes_`."""
        odds = self.decision_function(X)
        return logistic(odds if odds.ndim > 1 else np.outer(odds, [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        odds = self.decision_function(X)
        return self.classes_[odds.argmax(axis=1) if odds.ndim > 1 else (odds > 0).astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.family in ("multinomial", "ordinal")
        return tags


def _classifies(family: Family) -> bool:
    return family.binary or hasattr(family, "levels")
