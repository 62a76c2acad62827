"""The default call, the wild bootstrap, and analyses of several stages."""

import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import Row, loop_seconds, timed
from jobs_smooth import LAST_GAIN, counts, draw_error, newton_refit, whole_call
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import genboot as gb


def median_time(call, count=5):
    """Of repeat calls, with the last result."""
    call()
    runs = [timed(call) for _ in range(count)]
    return float(np.median([seconds for seconds, _ in runs])), runs[-1][1]


def plain_loop(X, y, family):
    """The name and seconds of the faster library's 9,999 warm-started draws."""
    rng, design = np.random.default_rng(0), sm.add_constant(X)
    estimator = {
        "binomial": LogisticRegression(alpha=0, solver="newton-cholesky", warm_start=True),
        "poisson": PoissonRegressor(alpha=0, solver="newton-cholesky", warm_start=True),
    }[family]
    glm = getattr(sm, {"binomial": "Logit", "poisson": "Poisson"}[family])
    start = glm(y, design).fit(disp=0).params

    def by_statsmodels():
        rows = rng.integers(len(y), size=len(y))
        glm(y[rows], design[rows], check_rank=False).fit(start, disp=0, tol=1e-3, skip_hessian=True)

    loops = {
        "scikit-learn": lambda: estimator.fit(X, y, sample_weight=counts(rng, len(y))),
        "statsmodels": by_statsmodels,
    }
    with warnings.catch_warnings(action="ignore"):
        seconds, name = min((loop_seconds(loop, 9999, 1), name) for name, loop in loops.items())
    return f"{name}, 9,999 plain draws", seconds


def default_call():
    rows = []
    for family, n, p in (("binomial", 200, 10), ("poisson", 200, 10), ("poisson", 40, 3)):
        rng = np.random.default_rng(1)
        X = rng.normal(size=(n, p - 1))
        linear = X @ np.linspace(-0.5, 0.5, p - 1)
        y = rng.poisson(np.exp(linear)) if family == "poisson" else rng.logistic(size=n) < linear

        def make(X=X, y=y, family=family):
            return gb.Model.from_arrays(X, y, family)

        seconds, (_, result, _) = median_time(lambda make=make: whole_call(make, "auto"), 3)
        accuracy = f"{draw_error(result, make)}; {result.summary().facts['Correction']}"
        peer = plain_loop(X, y * 1.0, family)
        rows.append(
            Row(
                f"The default call, {family} {n} × {p}",
                "repeat",
                seconds,
                *peer,
                3,
                "exact",
                accuracy,
            )
        )
    return rows


def wild():
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(19)]
    g = rng.integers(50, size=10_000)
    data = pd.DataFrame(rng.normal(size=(10_000, 19)), columns=names)
    data = data.assign(g=g, y=rng.normal(size=50)[g] + rng.normal(size=10_000) + 0.02 * data["x0"])
    formula = f"y ~ {' + '.join(names)}"
    seconds, p = median_time(
        lambda: (
            gb.wild_bootstrap(gb.Model(formula, data, cluster="g"), "x0", rng=0).p_values().item()
        )
    )
    peer, accuracy = None, f"p = {p:.3f}"
    if find_spec("pyfixest") and find_spec("wildboottest"):
        import pyfixest

        def theirs():
            fit = pyfixest.feols(formula, data, vcov={"CRV1": "g"})
            return float(fit.wildboottest(9999, param="x0", seed=0)["Pr(>|t|)"])

        peer, other = median_time(theirs)
        accuracy += f", and the peer's {other:.3f}"
    job = "Wild cluster p-value, 10,000 × 20, 50 clusters"
    return [Row(job, "repeat", seconds, "pyfixest", peer, 5, "cluster sums", accuracy)]


def least_squares(X, y, weights):
    weighted = X.T * weights
    return np.linalg.solve(weighted @ X, weighted @ y)


def stages():
    rng, n = np.random.default_rng(0), 1000
    X = rng.normal(size=(n, 7))
    treated = 1.0 * (rng.logistic(size=n) < X @ np.linspace(-0.4, 0.4, 7))
    m = treated + rng.normal(size=n)
    y = treated + m + X[:, 0] + rng.normal(size=n)
    design, arms = sm.add_constant(X), sm.add_constant(treated)
    first, second = np.c_[arms, X], np.c_[arms, m, X]
    start = newton_refit(design, treated, np.ones(n), np.zeros(8), 1e-10)

    def weighted():
        weights = gb.inverse_probability(gb.Model.from_arrays(X, treated, "binomial"))
        return gb.Model.from_arrays(treated, y, case_weights=weights)

    def weighted_loop():
        drawn = counts(rng, n)
        chance = 1 / (1 + np.exp(-design @ newton_refit(design, treated, drawn, start, LAST_GAIN)))
        return least_squares(arms, y, drawn / np.where(treated, chance, 1 - chance))

    def mediation():
        return {
            "m": gb.Model.from_arrays(first[:, 1:], m),
            "y": gb.Model.from_arrays(second[:, 1:], y),
        }

    def mediation_loop():
        drawn = counts(rng, n)
        return least_squares(first, m, drawn)[1] * least_squares(second, y, drawn)[2]

    indirect = gb.Statistic(lambda theta: theta["m: x1"] * theta["y: x2"], vectorized=True)
    rows = []
    for job, make, loop, statistic in (
        ("Inverse probability weights, 1,000 × 8", weighted, weighted_loop, None),
        ("Mediation, 1,000 × 10", mediation, mediation_loop, indirect),
    ):
        seconds, _ = median_time(lambda m=make, s=statistic: whole_call(m, statistic=s))
        accuracy = draw_error(gb.bootstrap(make(), 500, 0), make)
        peer = "NumPy loop", loop_seconds(loop, 9999, 1)
        rows.append(Row(f"{job}, 9,999 draws", "repeat", seconds, *peer, 10, "exact", accuracy))
    return rows


JOBS = {"default": default_call, "wild": wild, "stages": stages}
