"""How often tests at the 5% level reject a true null hypothesis.

python benchmarks/size_study.py [--data-sets 2000]
"""

import argparse
import warnings

import numpy as np
from harness import markdown_table
from joblib import Parallel, delayed
from scipy.special import expit

import genboot as gb

RUN = {"n_resamples": 399, "n_jobs": 1, "progress": False}


def clustered(rng, sizes):
    """Labels, a predictor and an error, each half shared within a cluster."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    x, e = rng.normal(size=(2, len(sizes)))[:, g] + rng.normal(size=(2, len(g)))
    return g, x, e


def wild_rows(rng):
    """Wild: 40 rows, with an error's SD that grows with abs(x)"""
    x = rng.normal(size=40)
    model = gb.Model.from_arrays(x, (0.5 + np.abs(x)) * rng.normal(size=40))
    return gb.wild_bootstrap(model, "x1", rng=rng, **RUN).p_values()


def wild_few(rng):
    """Wild: 8 equal clusters, Webb's weights"""
    g, x, e = clustered(rng, [15] * 8)
    return gb.wild_bootstrap(gb.Model.from_arrays(x, e, cluster=g), "x1", rng=rng, **RUN).p_values()


def wild_uneven(rng):
    """WCR31: 20 clusters of 2 to 100 rows"""
    g, x, e = clustered(rng, np.geomspace(2, 100, 20).astype(int))
    model = gb.Model.from_arrays(x, e, cluster=g)
    return gb.wild_bootstrap(model, "x1", jackknife=True, rng=rng, **RUN).p_values()


def wild_two_way(rng):
    """Wild: 12 × 20 crossed clusters"""
    (g, x, e), h = clustered(rng, [20] * 12), np.arange(240) % 20
    x, e = np.array([x, e]) + rng.normal(size=(2, 20))[:, h]
    model = gb.Model.from_arrays(x, e, cluster=[g, h])
    return gb.wild_bootstrap(model, "x1", rng=rng, **RUN).p_values()


def wild_score(rng):
    """Score: logistic, 15 clusters"""
    g, x, e = clustered(rng, [15] * 15)
    model = gb.Model.from_arrays(x, e > 0, "binomial", cluster=g)
    return gb.wild_bootstrap(model, "x1", rng=rng, **RUN).p_values()


def permuted_residuals(rng):
    """Permutation: 30 rows, skewed errors, a correlated covariate"""
    z = rng.normal(size=30)
    model = gb.Model.from_arrays(np.c_[z + rng.normal(size=30), z], z + rng.exponential(size=30))
    return gb.permutation_test(model, "x1", rng=rng, **RUN).p_values()


def permuted_unequal(rng):
    """Permutation: groups of 20 and 40, with SDs of 2 and 1"""
    x = np.arange(60) < 20
    model = gb.Model.from_arrays(x, (1 + x) * rng.normal(size=60))
    return gb.permutation_test(model, "x1", rng=rng, **RUN).p_values()


def permuted_clusters(rng):
    """Permutation: 4 of 14 uneven clusters treated at random"""
    g, _, e = clustered(rng, np.arange(2, 30, 2))
    model = gb.Model.from_arrays(rng.permutation(14)[g] < 4, e, cluster=g)
    return gb.permutation_test(model, "x1", rng=rng, **RUN).p_values()


def permuted_logistic(rng):
    """Permutation: logistic, 60 rows, a random treatment and a covariate"""
    X = np.c_[rng.permutation(60) < 30, rng.normal(size=60)]
    model = gb.Model.from_arrays(X, rng.random(60) < expit(X[:, 1]), "binomial")
    return gb.permutation_test(model, "x1", rng=rng, **RUN).p_values()


def six_nulls(rng):
    return gb.Model.from_arrays(
        rng.normal(size=(80, 6)) + rng.normal(size=(80, 1)), rng.normal(size=80)
    )


def stepdown_wild(rng):
    """Step-down over 6 correlated slopes on 80 rows: wild"""
    model = six_nulls(rng)
    return gb.wild_bootstrap(model, model.terms[1:], rng=rng, **RUN).p_values(adjust="stepdown")


def stepdown_permutation(rng):
    """The same: permutation"""
    model = six_nulls(rng)
    return gb.permutation_test(model, model.terms[1:], rng=rng, **RUN).p_values(adjust="stepdown")


def stepdown_bootstrap(rng):
    """The same, with the intercept: bootstrap"""
    return gb.bootstrap(six_nulls(rng), 1999, rng=rng, n_jobs=1).p_values(adjust="stepdown")


SETTINGS = (
    *(wild_rows, wild_few, wild_uneven, wild_two_way, wild_score),
    *(permuted_residuals, permuted_unequal, permuted_clusters, permuted_logistic),
    *(stepdown_wild, stepdown_permutation, stepdown_bootstrap),
)


def rejects(setting, seed):
    warnings.simplefilter("ignore", gb.GenbootWarning)
    return (setting(np.random.default_rng([2, seed])) <= 0.05).any()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    print(markdown_table(["Test and design", "Rejected (%)"], []))
    for setting in SETTINGS:
        seeds = range(arguments.data_sets)
        found = Parallel(arguments.jobs)(delayed(rejects)(setting, seed) for seed in seeds)
        print(f"| {setting.__doc__} | {100 * np.mean(found):.1f} |", flush=True)
