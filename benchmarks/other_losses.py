"""Three costly losses on real data, to which nothing was tuned: 500 × 500 double bootstraps.

python benchmarks/other_losses.py
"""

import json
import sys
import warnings

import jax.numpy as jnp
import numpy as np
from harness import in_fresh_process, markdown_table, solver_used, timed
from jax.nn import log_sigmoid, logsumexp
from jax.scipy.stats import norm
from run import import_everything

import genboot as gb


def measurement_error():
    """A vote's logit on a self-placement that is known only to within half a point."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)

    def loss(theta, row):
        linear = theta[0] + theta[1] * (row["selfLR"] + nodes / 2) + theta[2] * row["income"]
        return -logsumexp(log_sigmoid((2 * row["vote"] - 1) * linear), b=masses / masses.sum())

    return gb.Model.from_loss(loss, gb.datasets.load("anes96"), np.zeros(3))


def mixture():
    """Flights' delays, as a mixture of an ordinary and a disrupted regression on the hour."""

    def loss(theta, row):
        hour, y = (row["hour"] - 13) / 4, jnp.arcsinh((row["delay"] + 10) / 20)
        means = theta[:2] + theta[2:4] * hour
        shares = log_sigmoid(jnp.array([1, -1]) * theta[6])
        return -logsumexp(shares + norm.logpdf(y, means, jnp.exp(theta[4:6])))

    return gb.Model.from_loss(loss, gb.datasets.load("shuttle"), [0, 2, 0, 0, -0.5, -0.5, 1.5])


def poisson_intercept():
    data = gb.datasets.load("shuttle").eval("quarters = (delay + abs(delay)) // 30")
    return gb.Model("quarters ~ hour + (1 | date)", data, "poisson")


MODELS = {
    "Logit with measurement error (anes96)": measurement_error,
    "Mixture of two regressions (shuttle)": mixture,
    "Random-intercept Poisson (shuttle)": poisson_intercept,
}


def measured(make, method, n_resamples=500):
    return timed(lambda: gb.bootstrap(make(), n_resamples, 500, method=method, rng=0))


if __name__ == "__main__" and sys.argv[1:]:
    import_everything()
    warnings.simplefilter("ignore", gb.GenbootWarning)
    make = MODELS[sys.argv[1]]
    if sys.argv[2] == "auto":
        seconds, result = measured(make, "auto")
        print(json.dumps([seconds, solver_used(result)]))
    else:  # a first call, and then the cost of further replicates scaled up
        first, few, more = (measured(make, "exact", count)[0] for count in (2, 2, 14))
        print(json.dumps([first + (more - few) * 498 / 12, "exact"]))
elif __name__ == "__main__":
    print(markdown_table(["Loss", "The default took", "Default (s)", "Exact (s)", "Ratio"], []))
    for name in MODELS:
        (auto, used), (exact, _) = (in_fresh_process(__file__, name, m) for m in ("auto", "exact"))
        print(f"| {name} | {used} | {auto:.1f} | {exact:.0f} | {exact / auto:.2g}× |", flush=True)
