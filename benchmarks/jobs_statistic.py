"""Plain statistics against `scipy.stats.bootstrap`, and an A/B test on five million rows."""

import numpy as np
import pandas as pd
from harness import Row, loop_seconds, peak_megabytes, timed
from scipy import stats

import genboot as gb

N_RESAMPLES = 9999
PEER = "scipy.stats.bootstrap"
VECTORISED = {
    "mean": np.mean,
    "ratio": lambda y, x, axis: y.mean(axis) / x.mean(axis),
    "correlation": lambda y, x, axis: stats.pearsonr(y, x, axis=axis).statistic,
}


def with_limits(statistic, data, count=N_RESAMPLES, **options):
    result = gb.bootstrap(gb.Model.from_statistic(statistic, data, **options), count, 0, rng=0)
    result.conf_int()
    return result


def scipy_seconds(function, samples):
    """In batches that fit the cache, and with percentile limits, which need no jackknife."""
    batch = max(1, 2**17 // len(samples[0]))
    count, options = max(2, 8 * batch * (batch > 1)), {"paired": True, "method": "percentile"}

    def some():
        stats.bootstrap(samples, function, n_resamples=count, batch=batch, **options)

    return loop_seconds(some, N_RESAMPLES / count, budget=1)


def simulated(n):
    rng = np.random.default_rng(0)
    x = rng.exponential(size=n)
    return x + rng.normal(size=n), x


def delta_method(name, y, x):
    if name == "mean":
        return stats.sem(y)
    if name == "ratio":
        return stats.sem(y - x * y.mean() / x.mean()) / x.mean()
    y, x = stats.zscore(y), stats.zscore(x)
    return stats.sem(y * x - np.mean(y * x) * (y**2 + x**2) / 2)


def accuracy(result, error):
    ratio = result.standard_error.item() / error
    return f"SE {ratio:.3f} of the delta method's; {peak_megabytes():,.0f} MB"


def subgroups(result):
    count = result.summary().facts.get("Subgroups")
    return count and int(count.split()[0].strip(",;").replace(",", ""))


def named(n, names=tuple(VECTORISED)):
    (y, x), rows = simulated(n), []
    for name in names:
        data = (y,) if name == "mean" else (y, x)
        with_limits(name, tuple(column[:100_000] for column in data))
        seconds, result = timed(lambda name=name, data=data: with_limits(name, data))
        facts = "exact", accuracy(result, delta_method(name, y, x)), subgroups(result)
        peer = scipy_seconds(VECTORISED[name], data)
        rows.append(Row(f"{name}, {n:,} rows", "repeat", seconds, PEER, peer, 10, *facts))
    return rows


def python_function():
    def variation(x):
        return x.std() / x.mean()

    x = simulated(1000)[1]
    with_limits(variation, x, 999)
    seconds, result = timed(lambda: with_limits(variation, x))
    # A Python function holds the interpreter's lock, so neither side gains from a second core.
    peer, theirs = timed(lambda: stats.bootstrap((x,), variation, batch=128, rng=0))
    gap = np.abs(result.conf_int().iloc[0] - theirs.confidence_interval).max()
    facts = "exact", f"BCa limits within {gap / theirs.standard_error:.2f} SE of SciPy's"
    return [Row("A Python function, 1,000 rows", "repeat", seconds, PEER, peer, 1, *facts)]


def ab_test():
    """The difference between two arms in revenue for each click, with 500,000 users."""
    rng, n_users = np.random.default_rng(0), 500_000
    user = rng.integers(n_users, size=5_000_000)
    clicks = rng.poisson(rng.gamma(2, 1, n_users)[user])
    revenue = clicks * rng.lognormal(size=n_users)[user]
    data = pd.DataFrame({"revenue": revenue, "clicks": clicks, "user": user, "arm": user % 2})

    def call():
        model = gb.Model.from_statistic("ratio", data, by="arm", cluster="user")
        arms = gb.bootstrap(model, N_RESAMPLES, 0, rng=0)
        lift = arms.apply(lambda theta: theta[:, 1] - theta[:, 0], vectorized=True)
        lift.conf_int()
        return lift

    seconds, result = timed(call)
    arms = data.groupby(["arm", "user"]).sum().groupby("arm")
    error = np.hypot(*(delta_method("ratio", arm.revenue, arm.clicks) for _, arm in arms))
    job = "A/B ratio of means, 5 million rows, by user"
    facts = "exact", accuracy(result, error), subgroups(result)
    return [Row(job, "first", seconds, "–", None, None, *facts)]


JOBS = {
    "statistics": lambda: named(10_000) + python_function(),
    **{f"{name}-large": lambda name=name: named(5_000_000, [name]) for name in VECTORISED},
    "ab-test": ab_test,
}
