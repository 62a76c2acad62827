"""The sweep's inputs: shapes of data that differ from the benchmark jobs', for every family."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd

import genboot as gb

MAIN_FAMILIES = ("gaussian", "binomial", "poisson", "gamma", "huber", "lad", "cox", "custom")
FAMILIES = (*MAIN_FAMILIES, "probit", "cloglog", "tweedie", "negbin", "ordinal", "multinomial")
POWER = 1.5  # Tweedie's
SIZES = {  # rows, columns, bootstrap draws
    "50 rows": (50, 3, 9999),
    "200,000 rows": (200_000, 10, 2000),
    "300 terms": (4000, 300, 1000),
    "100-level factor": (6000, 101, 2000),
    "heavy ties": (2000, 6, 9999),
    "rare events": (10_000, 8, 5000),
    "2,000 clusters": (20_000, 8, 5000),
    "nearly collinear": (1000, 12, 9999),
    "anes96": (944, 6, 9999),
}


@dataclass(eq=False)
class Data:
    family: str
    X: np.ndarray
    y: np.ndarray
    cluster: np.ndarray | None

    @property
    def formula(self):
        return "Surv(time, event) ~ ." if self.family == "cox" else "y ~ ."

    def frame(self, extras=False):
        """The columns x0, x1, ... and y. The extras are a treatment d and a grouping g."""
        frame = pd.DataFrame(self.X).add_prefix("x")
        frame[["time", "event"] if self.family == "cox" else ["y"]] = self.y.reshape(len(frame), -1)
        if not extras:
            return frame
        noise = np.random.default_rng(0).logistic(size=len(frame))
        treated = noise < (frame.x0 - frame.x0.mean()) / frame.x0.std()
        groups = frame.index // 10 if self.cluster is None else self.cluster
        return frame.assign(d=1.0 * treated, g=groups)

    def model(self, **options):
        if self.family != "custom":
            family = gb.Tweedie(POWER) if self.family == "tweedie" else self.family
            return gb.Model.from_arrays(self.X, self.y, family, cluster=self.cluster, **options)
        columns = {"x": np.column_stack([np.ones(len(self.X)), self.X]), "y": self.y}
        return gb.Model.from_loss(
            logistic, columns, np.zeros(1 + self.X.shape[1]), cluster=self.cluster
        )


def logistic(theta, row):
    linear = row["x"] @ theta
    return jnp.logaddexp(0, linear) - row["y"] * linear


def make_data(shape, family, seed):
    if shape == "anes96":
        return _votes(family)
    rng, (n, p, _) = np.random.default_rng(seed), SIZES[shape]
    X, slopes, cluster, base = rng.normal(size=(n, p)), np.cos(np.arange(p)) / p**0.5, None, 0.2
    if shape == "100-level factor":  # from about 20 rows a level to 100
        level = rng.choice(100, n, p=np.linspace(1, 5, 100) / 300)
        X[:, 2:] = level[:, None] == np.arange(99)
    elif shape == "heavy ties":
        X = np.round(X)
    elif shape == "nearly collinear":
        X = X[:, :1] + 1e-4 * X
    elif shape == "2,000 clusters":
        cluster = rng.integers(2000, size=n)
        base = 0.5 * rng.normal(size=2000)[cluster]
    rare = shape == "rare events"
    linear = base + X @ slopes - 5 * rare
    if family in ("binomial", "custom", "probit", "cloglog"):
        y = 1.0 * (rng.logistic(size=n) < linear)
    elif family == "poisson":
        y = 1.0 * rng.poisson(np.exp(linear))
    elif family == "negbin":
        y = 1.0 * rng.poisson(rng.gamma(2, np.exp(linear) / 2))
    elif family == "tweedie":
        y = rng.gamma(rng.poisson(np.exp(linear / 2)), np.exp(linear / 2))
    elif family in ("ordinal", "multinomial"):
        y = 1.0 * np.digitize(linear + rng.logistic(size=n), [-1, 0, 1.5])
    elif family == "gamma":
        y = rng.gamma(2, np.exp(linear))
    elif family == "cox":
        y = np.column_stack(
            [rng.exponential(np.exp(-linear)), rng.random(n) < (0.01 if rare else 0.6)]
        )
    else:
        y = linear + rng.standard_t(4, n)
    return Data(family, X, np.ceil(y) if shape == "heavy ties" else y, cluster)


def _votes(family):
    votes = gb.datasets.load("anes96").astype(float)
    responses = dict.fromkeys(("binomial", "custom", "probit", "cloglog"), "vote")
    responses |= dict.fromkeys(("poisson", "negbin", "tweedie"), "TVnews")
    responses |= {"ordinal": "PID", "multinomial": "PID", "cox": ["age", "vote"]}
    y = votes[responses.get(family, "age")].to_numpy()
    X = votes[["selfLR", "ClinLR", "DoleLR", "educ", "income", "popul"]].to_numpy()
    return Data(family, X, y, None)
