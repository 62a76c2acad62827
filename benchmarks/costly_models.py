"""Models whose losses are costly, which is where a generator earns its place."""

import jax
import jax.numpy as jnp
import numpy as np

import genboot as gb

MIXED = "y ~ x1 + x2 + x3 + (1 | group)"


def mixed_data(n_groups, seed=0, size=10):
    """A logistic model with three predictors and an intercept of standard deviation 1."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(n_groups), size)
    X = rng.normal(size=(len(group), 3))
    linear = X @ [1, 0.5, -0.5] + rng.normal(size=n_groups)[group]
    y = (rng.logistic(size=len(group)) < linear) * 1.0
    return {"y": y, "group": group} | {f"x{j + 1}": X[:, j] for j in range(3)}


def concentration(theta, dose, time):
    """First-order absorption and saturable elimination, by 40 steps of Runge–Kutta."""
    rate, most, half = jnp.exp(theta)
    h = time / 40

    def slope(t, level):
        return dose * rate * jnp.exp(-rate * t) - most * level / (half + level)

    def step(state, _):
        t, level = state
        k1 = slope(t, level)
        k2 = slope(t + h / 2, level + h / 2 * k1)
        k3 = slope(t + h / 2, level + h / 2 * k2)
        k4 = slope(t + h, level + h * k3)
        return (t + h, level + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)), None

    return jax.lax.scan(step, (0 * h, 0 * h * rate), None, 40)[0][1]


def drug_model(n=200, seed=0):
    rng, truth = np.random.default_rng(seed), np.log([1.2, 2.0, 4.0])
    data = {"dose": rng.choice([5.0, 10.0, 20.0], n), "time": rng.uniform(0.2, 12, n)}
    level = jax.vmap(concentration, (None, 0, 0))(truth, data["dose"], data["time"])
    data["level"] = np.asarray(level, float) + rng.normal(size=n)

    def squared_error(theta, row):
        return (row["level"] - concentration(theta, row["dose"], row["time"])) ** 2 / 2

    names = ["log absorption", "log Vmax", "log Km"]
    return gb.Model.from_loss(squared_error, data, np.log([1.0, 1.5, 3.0]), names=names)
