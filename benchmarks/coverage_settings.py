"""The simulated data of the coverage study. Each function makes one data set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, ndtri

import genboot as gb


@dataclass
class Case:
    model: gb.Model | dict[str, gb.Model]
    truth: float | np.ndarray
    term: int = 1
    then: Callable | None = None  # makes another result from that for the coefficients
    band: bool = False


def plain(y, family="gaussian"):
    return gb.Model.from_arrays(np.empty((len(y), 0)), y, family)


def skewed_mean(rng):
    """The mean of 20 exponential values"""
    return Case(plain(rng.exponential(size=20)), 1.0, 0)


def heteroskedastic_slope(rng):
    """The slope of y = x + abs(x)·e, with 30 normal x and e"""
    x = rng.normal(size=30)
    return Case(gb.Model.from_arrays(x, x + np.abs(x) * rng.normal(size=30)), 1.0)


def small_logistic(rng):
    """A logistic slope of 1, with 60 rows and two normal predictors"""
    X = rng.normal(size=(60, 2))
    return Case(gb.Model.from_arrays(X, rng.random(60) < expit(X @ [1, -0.5]), "binomial"), 1.0)


def clustered(sizes, rng):
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    x, effect = rng.normal(size=(2, len(sizes)))[:, cluster]
    y = x + effect + rng.normal(size=len(x))
    return Case(gb.Model.from_arrays(x, y, cluster=cluster), 1.0)


def few_clusters(rng):
    """A cluster-level slope, with 15 clusters of 2 to 10 rows"""
    return clustered([2, 4, 6, 8, 10] * 3, rng)


def spline(rng):
    """A cubic curve, pointwise at 19 places, by a spline of 6 terms on 100 rows"""

    def curve(x):
        return 10 * x * (1 - x) * (1 - 2 * x)

    x, grid = rng.random(100), np.linspace(0.05, 0.95, 19)
    data = {"x": x, "y": curve(x) + 0.5 * rng.normal(size=100)}
    model = gb.Model("y ~ bs(x, df=6, lower_bound=0, upper_bound=1)", data)
    return Case(model, curve(grid), slice(None), lambda boot: boot.predict({"x": grid}))


def gamma_mean(rng):
    """The log mean of 25 gamma values of shape 0.5, in the gamma family"""
    return Case(plain(rng.gamma(0.5, 2, 25), "gamma"), 0.0, 0)


def overdispersed(rng):
    """A Poisson slope for 50 negative binomial counts of size 1"""
    x = rng.normal(size=50)
    y = rng.poisson(np.exp(1 + 0.5 * x) * rng.exponential(size=50))
    return Case(gb.Model.from_arrays(x, y, "poisson"), 0.5)


def leverage(rng):
    """The slope on 40 lognormal x, with errors of variance x"""
    x = rng.lognormal(size=40)
    return Case(gb.Model.from_arrays(x, x + np.sqrt(x) * rng.normal(size=40)), 1.0)


def uneven_clusters(count):
    setting = partial(clustered, np.geomspace(2, 20, count).round().astype(int))
    setting.__doc__ = f"A cluster-level slope, with {count} clusters of 2 to 20 rows"
    return setting


def with_rare_level(rng):
    x, rare = rng.normal(size=50), np.arange(50) < 3
    y = x + rare + np.where(rare, 1, np.abs(x)) * rng.normal(size=50)
    return gb.Model.from_arrays(np.column_stack([x, rare]), y)


def rare_level(rng):
    """The effect of a level with 3 of 50 rows"""
    return Case(with_rare_level(rng), 1.0, 2)


def beside_rare_level(rng):
    """A heteroskedastic slope beside that level"""
    return Case(with_rare_level(rng), 1.0, 1)


def rare_logistic(rng):
    """The log odds ratio of a level with 12 of 100 rows"""
    X = np.column_stack([np.arange(100) < 12, rng.normal(size=100)])
    y = rng.random(100) < expit(X @ [0.5, 0.7] - 0.8)
    return Case(gb.Model.from_arrays(X, y, "binomial"), 0.5)


def median(rng):
    """The median of 25 exponential values"""
    return Case(plain(rng.exponential(size=25), "lad"), np.log(2), 0)


def median_slope(rng):
    """The slope of a median regression on 50 rows, with t errors of 3 degrees of freedom"""
    x = rng.normal(size=50)
    return Case(gb.Model.from_arrays(x, x + rng.standard_t(3, 50), "lad"), 1.0)


def upper_quantile(rng):
    """The 0.9 quantile of 60 normal values"""
    return Case(plain(rng.normal(size=60), gb.Quantile(0.9)), ndtri(0.9), 0)


def cox(rng):
    """A Cox slope of 0.7, with two predictors and 30 events in 50 rows"""
    X = rng.normal(size=(50, 2))
    times = rng.exponential(np.exp(-X @ [0.7, -0.3]))
    end = np.sort(times)[29]
    outcome = np.column_stack([np.minimum(times, end), times <= end])
    return Case(gb.Model.from_arrays(X, outcome, "cox"), 0.7, 0)


def random_intercept(rng):
    """A Gaussian random intercept's SD of 1, with 25 groups of 5"""
    group, x = np.repeat(np.arange(25), 5), rng.normal(size=125)
    data = {"g": group, "x": x, "y": x + rng.normal(size=25)[group] + rng.normal(size=125)}
    return Case(gb.Model("y ~ x + (1 | g)", data), 1.0, 2)


def ratio(rng):
    """The ratio of two slopes, 1 and 2, on 40 rows with skewed errors"""
    X = rng.normal(size=(40, 2))
    model = gb.Model.from_arrays(X, X @ [1, 2] + 2 * rng.exponential(size=40))
    return Case(
        model, 0.5, 0, lambda boot: boot.apply(lambda t: t[:, 1] / t[:, 2], vectorized=True)
    )


def band(rng):
    """A simultaneous band for a quadratic Poisson curve at 15 places, on 60 rows"""
    x, grid = rng.uniform(-1, 1, 60), np.linspace(-0.9, 0.9, 15)
    X, new = (np.column_stack([at, at**2]) for at in (x, grid))
    model = gb.Model.from_arrays(X, rng.poisson(np.exp(1.5 + X @ [0.5, -0.8])), "poisson")
    truth = np.exp(1.5 + new @ [0.5, -0.8])
    return Case(model, truth, slice(None), lambda boot: boot.predict(new), band=True)


def indirect_effect(rng):
    """An indirect effect of 0.5 × 0.4 through two regressions, on 60 rows"""
    x = rng.normal(size=60)
    m = 0.5 * x + rng.normal(size=60)
    data = {"x": x, "m": m, "y": 0.2 * x + 0.4 * m + rng.normal(size=60)}
    models = {"m": gb.Model("m ~ x", data), "y": gb.Model("y ~ x + m", data)}
    return Case(
        models, 0.2, 0, lambda boot: boot.apply(lambda t: t["m: x"] * t["y: m"], vectorized=True)
    )


def weighted_effect(rng):
    """A treatment effect by inverse probability weights, with two confounders and 300 rows"""
    X = rng.normal(size=(300, 2))
    treated = rng.random(300) < expit(X @ [0.8, -0.5])
    weights = gb.inverse_probability(gb.Model.from_arrays(X, treated, "binomial"))
    y = treated + X @ [1, 0.5] + rng.normal(size=300)
    return Case(gb.Model.from_arrays(treated, y, case_weights=weights), 1.0)


def correlation(rng):
    """A correlation of 0.6, from 20 normal pairs"""
    pairs = rng.normal(size=(20, 2)) @ [[1, 0.6], [0, 0.8]]
    return Case(gb.Model.from_statistic("correlation", pairs), 0.6, 0)


# The rule for default intervals was chosen on these.
TUNING = {
    setting.__name__: setting
    for setting in (
        *(skewed_mean, heteroskedastic_slope, small_logistic, few_clusters, spline, gamma_mean),
        *(overdispersed, leverage, rare_level, beside_rare_level, rare_logistic),
        *(median, median_slope, upper_quantile),
    )
} | {f"clusters_{count}": uneven_clusters(count) for count in (8, 40)}
HELD_OUT = {
    setting.__name__: setting
    for setting in (
        cox,
        random_intercept,
        ratio,
        band,
        indirect_effect,
        weighted_effect,
        correlation,
    )
}
SETTINGS = TUNING | HELD_OUT
