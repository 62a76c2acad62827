"""The sweep's jobs. The main families meet every shape, and the rest a small and a large one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sweep_inputs import MAIN_FAMILIES, POWER, SIZES
from sweep_peers import (
    RNG,
    least_squares,
    newton,
    numpy_loop,
    path_peers,
    refit_peer,
    with_constant,
)

import genboot as gb
from genboot.sklearn import PenalisedClassifier, PenalisedRegressor
from genboot.solvers import exact_solver

TAUS = np.arange(1, 10) / 10
MOST_COST = 2  # nominal seconds
FEW_SHAPES = ("anes96", "2,000 clusters", "200,000 rows")


class Job(NamedTuple):
    name: str
    call: Callable  # of the data, and of `method` and `n_subgroups` if it may take a generator
    refits: int
    peer: Callable  # gives the peer's name, and its seconds for one of the refits
    words: str = ""  # of the command, if it has this job
    formula: str = ""  # if it is not the data's own


def jobs_of(shape, data):
    family, draws = data.family, SIZES[shape][2]
    if family in MAIN_FAMILIES or shape in FEW_SHAPES:
        # The costliest fits get fewer draws, which only lowers their ratios.
        affordable = int(MOST_COST / exact_solver(data.model()).fit_cost(1))
        yield from refit_jobs(data, min(draws, max(200, affordable)))
    if family in ("gaussian", "binomial", "poisson"):
        yield from path_jobs(data, draws)
    if family == "multinomial" and shape == "anes96":
        yield next(path_jobs(data, draws))
    if family in ANALYSES and shape in FEW_SHAPES:
        yield from ANALYSES[family](data, draws)


def resampled(make_model, draws, n_inner=0, then=lambda result: result):
    def call(data, **given):
        result = then(gb.bootstrap(make_model(data), draws, n_inner, rng=0, **given))
        result.conf_int()
        return result

    return call


def own_model(data):
    return data.model()


def refit_jobs(data, draws):
    family, peer, outer, count = data.family, partial(refit_peer, data), draws // 100, draws // 5
    words = f"bootstrap --family {family}" + f" --power {POWER}" * (family == "tweedie")
    plain = f"{words} --resamples {draws} --inner 0"
    yield Job("bootstrap", resampled(own_model, draws), draws, peer, plain)
    if family in MAIN_FAMILIES:
        call, words = resampled(own_model, outer, 200), f"{words} --resamples {outer} --inner 200"
        yield Job("double bootstrap", call, outer * 201, partial(peer, inner=True), words)

    def process(data, **given):
        result = gb.quantile_process(data.model(), TAUS, count, rng=0, **given)
        result.conf_int()
        return result

    if family == "lad":
        words = f"quantiles --resamples {count} --taus {','.join(map(str, TAUS))}"
        yield Job("quantile process", process, count * len(TAUS), peer, words)


def path_jobs(data, draws):
    """The lasso's jobs, which count paths."""
    count, words = max(2, draws // 500), f"--family {data.family} --penalty lasso"
    whole, path, half = (lambda k=k: path_peers(data)[k] for k in range(3))

    def tuned(procedure, **options):
        return lambda data: procedure(data.model(penalty="lasso"), rng=0, **options)

    yield Job("cv", tuned(gb.cross_validate), 1, whole, f"cv {words}")
    call = tuned(gb.cross_validate, n_resamples=count)
    yield Job("bootstrapped cv", call, 11 + 10 * count, path, f"cv {words} --resamples {count}")
    call = tuned(gb.nested_cross_validate, folds=3, inner_folds=5)
    yield Job("nested cv", call, 24, path, f"cv {words} --folds 3 --inner-folds 5")
    yield Job("stability", tuned(gb.stability_selection), 100, half, f"stability {words}")


def fit_estimator(data):
    kind = PenalisedClassifier if data.family in ("binomial", "multinomial") else PenalisedRegressor
    estimator = kind(family=data.family, n_resamples=0, n_jobs=-1, random_state=0)
    return estimator.fit(data.X, data.y, groups=data.cluster)


def from_formula(formula, family="gaussian", **options):
    return lambda data: gb.Model(formula, data.frame(extras=True), family, **options)


def gaussian_analyses(data, draws):
    frame, y, n = data.frame(extras=True), data.y, len(data.y)
    x0, x1, x2, d, g = (frame[name].to_numpy() for name in ("x0", "x1", "x2", "d", "g"))
    covariates, full = with_constant(x0, x1, x2), with_constant(x0, x1, x2, d)
    treatment = from_formula("d ~ x0 + x1 + x2", "binomial")
    start, words = gb.solve(treatment(data)), f"bootstrap --resamples {draws} --inner 0"

    def job(name, make_model, replicate, *command, **options):
        peer = partial(numpy_loop, replicate, n)
        return Job(name, resampled(make_model, draws, **options), draws, peer, *command)

    def statistic(name, *columns):
        return lambda data: gb.Model.from_statistic(name, data.frame()[list(columns)])

    yield job("ratio", statistic("ratio", "x0", "y"), lambda w: (w @ x0) / (w @ y))
    order = np.argsort(y)
    yield job("median", statistic("median", "y"), lambda w: order[w.cumsum().searchsorted(n / 2)])

    def weighted(data):
        return from_formula("y ~ d", case_weights=gb.inverse_probability(treatment(data)))(data)

    def weighted_by_hand(w):
        chance = 1 / (1 + np.exp(-covariates @ newton("binomial", covariates, d, w, start)))
        treated, others = w * d / chance, w * (1 - d) / (1 - chance)
        return treated @ y / treated.sum() - others @ y / others.sum()

    yield job("inverse probability", weighted, weighted_by_hand)
    formulas = {"a": "d ~ x0 + x1 + x2", "b": "y ~ x0 + x1 + x2 + d"}
    yield job(
        "mediation",
        lambda data: {name: from_formula(formula)(data) for name, formula in formulas.items()},
        lambda w: least_squares(covariates, d, w)[1] * least_squares(full, y, w)[4],
        then=lambda result: result.apply(lambda theta: theta["a: x0"] * theta["b: d"]),
    )

    def two_stages(w):
        weighted = covariates.T * w
        return np.linalg.solve(weighted @ regressors, weighted @ y)

    formula, regressors = "y ~ x1 + x2 + [d ~ x0]", with_constant(x1, x2, d)
    yield job("two-stage least squares", from_formula(formula), two_stages, words, formula)

    def within(w):
        means = [np.bincount(g, w * v) / np.maximum(np.bincount(g, w), 1) for v in (x0, x1, d, y)]
        centred = np.column_stack([x0, x1, d, y]) - np.column_stack(means)[g]
        return least_squares(centred[:, :3], centred[:, 3], w)

    formula = "y ~ x0 + x1 + d | g"
    yield job("absorbed effects", from_formula(formula), within, words, formula)

    # The tests' peers refit by a projection that is computed once.
    formula, projection = formulas["b"], np.linalg.pinv(full)
    restricted = y - covariates @ least_squares(covariates, y, np.ones(n))

    def t_value(response):
        theta = projection @ response
        return theta[4], projection[4] * (response - full @ theta)

    def wild(_):
        estimate, scores = t_value(restricted * (2.0 * RNG.integers(2, size=g.max() + 1) - 1)[g])
        return estimate / np.linalg.norm(np.bincount(g, scores))

    def permuted(_):
        estimate, scores = t_value(RNG.permutation(restricted))
        return estimate / np.linalg.norm(scores)

    for name, test, replicate, cluster, flags in (
        ("wild bootstrap", gb.wild_bootstrap, wild, "g", "--cluster g"),
        ("permutation test", gb.permutation_test, permuted, None, "--permute"),
    ):

        def call(data, test=test, cluster=cluster):
            return test(from_formula(formula, cluster=cluster)(data), "d", draws, rng=0).p_values()

        command = f"test --term d --resamples {draws} {flags}", formula
        yield Job(name, call, draws, partial(numpy_loop, replicate, 1), *command)


def binomial_analyses(data, draws):
    design, y, n, count = with_constant(data.X), data.y, len(data.y), draws // 5
    start = gb.solve(data.model())

    def refit(w):
        theta = newton("binomial", design, y, w, start)
        return theta, (linear := design @ theta), 1 / (1 + np.exp(-linear))

    def effects(w):
        theta, _, chance = refit(w)
        return theta * (w @ (chance * (1 - chance)))

    def scores(w):
        _, linear, chance = refit(w)
        order, errors = np.argsort(linear), (y - chance) ** 2
        events, line = y[order], with_constant(linear)
        aucs = [(own * events) @ np.cumsum(own * (1 - events)) for own in (w[order], 1.0)]
        slope = newton("binomial", line, y, np.ones(n), np.array([0.0, 1.0]))
        return aucs, w @ errors, errors.sum(), slope

    call = resampled(own_model, draws, then=lambda result: result.marginal_effects())
    words = f"bootstrap --family binomial --resamples {draws} --inner 0 --marginal-effects"
    yield Job("marginal effects", call, draws, partial(numpy_loop, effects, n), words)
    words, peer = f"validate --family binomial --resamples {count}", partial(numpy_loop, scores, n)
    call = lambda data, **_: gb.validate(data.model(), count, rng=0).corrected  # noqa: E731
    yield Job("validation", call, count, peer, words)
    units = n if data.cluster is None else len(np.unique(data.cluster))
    call = lambda data: gb.cross_validate(data.model(), folds="loo", metric="auc")  # noqa: E731
    words = "cv --family binomial --folds loo --metric auc"
    yield Job("leave-one-out", call, units, partial(refit_peer, data), words)


def survival_analyses(data, draws):
    order = np.argsort(-data.y[:, 0])
    events, times = data.y[order, 1], np.quantile(data.y[:, 0], [0.25, 0.5, 0.75])

    def curve(data):
        return gb.kaplan_meier("Surv(time, event) ~ 1", data.frame(), times)

    def by_hand(w):
        return np.cumprod((1 - w * events / np.maximum(w.cumsum(), 1))[::-1])

    peer = partial(numpy_loop, by_hand, len(order))
    yield Job("Kaplan-Meier", resampled(curve, draws), draws, peer)


ANALYSES = {"gaussian": gaussian_analyses, "binomial": binomial_analyses, "cox": survival_analyses}
