"""Every kind of model, with every procedure and penalty, does what docs/limits.md says."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated import quietly

import genboot as gb

N = 96
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(N, 6)), columns=[*"xzabcd"]).assign(
    g=np.arange(N) // 4,
    instrument=lambda rows: rows.x + RNG.normal(size=N) / 2,
    y=lambda rows: rows.x / 2 + RNG.normal(size=N // 4)[rows.g] + RNG.normal(size=N),
    event=lambda rows: (rows.y > 0) * 1,
    amount=lambda rows: np.exp(rows.y / 2),
    count=lambda rows: RNG.poisson(3 * rows.amount),
    level=lambda rows: np.digitize(rows.y, [-0.6, 0.6]),
    observed=RNG.random(N) < 0.8,
)


def regression(response, family="gaussian", rest="", others="abcd"):
    """Under a penalty, `others` bring most models to eight terms, so that they share code."""

    def model(penalty):
        terms = ["bs(z, df=3)", *others] if penalty else ["x"]
        formula = f"{response} ~ {' + '.join(terms)}{rest}"
        return gb.Model(formula, DATA, family, penalty=penalty)

    return model


MODELS = {
    "Gaussian": regression("y"),
    "Binomial": regression("event", "binomial"),
    "Probit": regression("event", "probit"),
    "Cloglog": regression("event", "cloglog"),
    "Poisson": regression("count", "poisson"),
    "Negative binomial": regression("count", "negbin", others="abc"),
    "Gamma": regression("amount", "gamma"),
    "Tweedie": regression("count", gb.Tweedie(1.5)),
    "Ordinal": regression("level", "ordinal", others="abc"),
    "Multinomial": regression("level", "multinomial", others=""),
    "Huber": regression("y", "huber"),
    "Quantile": regression("y", gb.Quantile(0.5)),
    "Cox": regression("Surv(amount, observed)", "cox", others="xabcd"),
    "Random intercept": regression("y", rest=" + (1 | g)"),
    "Absorbed effects, Gaussian": regression("y", rest=" | g"),
    "Absorbed effects, Poisson": regression("count", "poisson", " | g"),
    "Two-stage least squares": lambda penalty: gb.Model(
        "y ~ z + [x ~ instrument]", DATA, penalty=penalty
    ),
    "Statistic": lambda penalty: gb.Model.from_statistic(
        "mean", DATA[["x"]], **({"penalty": penalty} if penalty else {})
    ),
}


@cache
def model_of(kind):
    return MODELS[kind](None)


@cache
def boot_of(kind):
    return gb.bootstrap(model_of(kind), 20, n_inner=0, rng=0)


def slope(kind):
    return next((term for term in model_of(kind).terms if term.endswith("x")), "mean")


def reopened(kind, folder):
    boot_of(kind).save(folder / "boot")
    draws = gb.load(folder / "boot", model_of(kind)).extend(2).draws
    np.testing.assert_array_equal(draws[:20], boot_of(kind).draws)
    return draws


def calibrated(kind, _):
    return gb.bootstrap(model_of(kind), 20, n_inner=20, rng=0).conf_int(0.5, "studentized")


PROCEDURES = {
    "`bootstrap`": lambda kind, _: boot_of(kind).draws,
    "`n_inner`": calibrated,
    "`predict`": lambda kind, _: boot_of(kind).predict(DATA[:2]).draws,
    "`marginal_effects`": lambda kind, _: boot_of(kind).marginal_effects().draws,
    "`cross_validate`": lambda kind, _: gb.cross_validate(model_of(kind), folds=3, rng=0).mean,
    "`validate`": lambda kind, _: gb.validate(model_of(kind), 10, rng=0).corrected,
    "`save`": reopened,
    "`wild_bootstrap`": lambda kind, _: gb.wild_bootstrap(
        model_of(kind), slope(kind), 19, rng=0
    ).p_values(),
    "`permutation_test`": lambda kind, _: gb.permutation_test(
        model_of(kind), slope(kind), 5, rng=0
    ).p_values(),
}


class OwnLasso(gb.Penalty):
    def value(self, theta):
        return abs(theta).sum()

    def prox(self, theta, step):
        return theta - theta.clip(-step, step)


PENALTIES = {
    "Lasso": "lasso",
    "Ridge": "ridge",
    "Elastic net": gb.ElasticNet(0.5),
    "Group lasso": gb.GroupLasso(),
    "Roughness": gb.Roughness(),
    "Your own": OwnLasso(),
}


def documented():
    """By kind of model and column, whether the tables say that it works."""
    page = (Path(__file__).parent.parent / "docs/limits.md").read_text("utf-8")
    cells = {}
    for table in re.findall(r"(?m)^\| Model \|.*\n(?:\|.*\n)+", page):
        header, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
        for kind, *answers in rows:
            for column, answer in zip(header[1:], answers, strict=True):
                cells[kind, column] = {"yes": True, "no": False}[answer]
    return cells


def run(kind, column, folder):
    with quietly():
        if column in PROCEDURES:
            return PROCEDURES[column](kind, folder)
        return gb.solve(MODELS[kind](PENALTIES[column]), 1 + np.arange(N) % 2, lam=0.02)


def test_the_tables_have_every_pair():
    assert set(documented()) == {(m, column) for m in MODELS for column in PROCEDURES | PENALTIES}
    names = {model_of(kind).family.name for kind in MODELS}
    built_in = [f for f in gb.families.FAMILIES.values() if f.__module__.startswith("genboot.")]
    assert {family.name for family in built_in} <= names


@pytest.mark.parametrize(("kind", "column", "works"), [(*k, v) for k, v in documented().items()])
def test_a_pair_works_or_is_refused_with_a_remedy(kind, column, works, tmp_path):
    if works:
        assert np.isfinite(np.asarray(run(kind, column, tmp_path), float)).all()
    else:
        with pytest.raises(gb.GenbootError, match=r"\. [A-Z].*\.$"):
            run(kind, column, tmp_path)
