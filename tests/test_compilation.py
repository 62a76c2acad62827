import gc
import subprocess
import sys
import time
from collections import OrderedDict
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from simulated import assert_draws_exact, model_of, quietly, regression

import genboot as gb
from genboot import xla
from genboot.families import Binomial


@contextmanager
def compilations():
    """Collects what XLA compiles meanwhile, in any thread."""
    names = []

    def note(event, _, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture
def nothing_kept(monkeypatch):
    monkeypatch.setattr(xla, "_kept", OrderedDict())


class OwnLogit(Binomial, register=False):
    """Its loss is not one that has a closed form, so JAX differentiates it."""

    def loss(self, linear, y, eta):
        return super().loss(linear, y, eta)


def double_bootstrap(n):
    model = gb.Model.from_arrays(*regression("binomial", n), OwnLogit())
    gb.bootstrap(model, 4, 64, rng=0, method="exact")


def ridge(n):
    model = model_of("gamma", n, penalty="ridge", lam=0.1)
    assert_draws_exact(gb.bootstrap(model, 20, rng=0), model, count=20)


def cox_with_ties_and_strata(n):
    X, outcome = regression("cox", n, 1)
    columns = {"time": np.ceil(4 * outcome[:, 0]), "event": outcome[:, 1], "x": X[:, 0]}
    data = pd.DataFrame(columns | {"site": np.arange(n) % 3})
    model = gb.Model("time + event ~ x", data, gb.Cox(strata="site"), penalty="ridge", lam=0.1)
    assert_draws_exact(gb.bootstrap(model, 20, rng=0), model, count=20)


def new_loss(n):
    """Its second term rests on a few rows, whose number changes too."""
    data = {"rare": np.arange(n) < 2 + n % 4, "y": regression(n=n)[1]}
    return gb.Model.from_loss(lambda t, r: (r["y"] - t[0] - t[1] * r["rare"]) ** 2, data, [0, 0])


def screened_loss(n):
    model = new_loss(n)
    result = gb.bootstrap(model, 20, rng=0)
    weights = result.weights(range(20)) * (np.arange(n) >= 2 + n % 4)
    means = weights @ regression(n=n)[1] / weights.sum(axis=1)
    np.testing.assert_allclose(result.draws[:, 0], means, atol=1e-4)


def scored_loss(n):
    model = new_loss(n).replace(penalty=lambda t: t[1] ** 2, lam=1.0)
    gb.cross_validate(model, lambdas=[1.0, 0.1], folds=3, rng=0)


@pytest.mark.parametrize(
    "job", [double_bootstrap, ridge, cox_with_ties_and_strata, screened_loss, scored_loss]
)
def test_models_of_about_as_many_rows_share_their_code(job, nothing_kept):
    with quietly():
        with compilations() as first:
            job(225)
        with compilations() as later:
            for n in (230, 243, 256):
                job(n)
    assert first
    assert not later


SMALL_JOBS = """
import sys, numpy as np, genboot as gb
from genboot.cli import main
rng = np.random.default_rng(0)
data = {"x": rng.normal(size=200), "y": rng.poisson(2, 200), "e": rng.integers(2, size=200)}
models = [gb.Model("e ~ x", data, family) for family in ("binomial", "probit", "cloglog")]
models += [gb.Model("y ~ x", data, family) for family in ("gaussian", "poisson", "huber")]
models += [gb.Model("Surv(y, e) ~ x", data, "cox"), gb.Model.from_statistic("mean", data)]
for model in models:
    str(gb.bootstrap(model, 999, n_inner=0, rng=0).summary())
sys.argv[1:] = "bootstrap", str(gb.datasets.path("anes96")), "vote ~ age", "--family", "binomial"
try:
    main()
finally:
    assert not {"jax", "matplotlib", "scipy.stats", "scipy.optimize"} & set(sys.modules)
"""


def test_small_jobs_import_only_what_they_need():
    done = subprocess.run([sys.executable, "-c", SMALL_JOBS], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr


def test_sizes_are_few_and_waste_little():
    rows = np.arange(1, 200_000)
    sizes = np.array([xla.padded_size(n) for n in rows.tolist()])
    assert len(set(sizes[:2048])) == 20
    assert (sizes >= rows).all()
    assert (sizes <= np.maximum(rows + 31, 1.25 * rows)).all()
    assert (sizes[rows > 50_000] < 1.025 * rows[rows > 50_000]).all()


def test_only_the_code_last_used_stays_in_memory(nothing_kept, monkeypatch):
    def check_a_loss(k):
        gb.Model.from_loss(lambda t, row: k * t[0] * row["y"], {"y": np.ones(5)}, [0])

    def alive():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(xla, "_MOST_KEPT", 3)
    before = alive()
    with compilations() as names:
        for k in range(2, 10):
            check_a_loss(k)
            check_a_loss(0.5)
    assert sum("losses" in name for name in names) == 9
    assert alive() - before <= 3


def inside_jit(k):
    factors = np.full(2, k)
    return jax.jit(lambda x: (x * factors).sum())


def in_a_rule(k):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda at, along: (at[0], k * along[0]))
    return function


def in_a_callback(k):
    function = jax.custom_jvp(
        lambda x: jax.pure_callback(lambda y: k * y, x, x, vmap_method="expand_dims")
    )
    function.defjvp(lambda at, along: (function(at[0]), along[0]))
    return function


@pytest.mark.parametrize("hidden", [inside_jit, in_a_rule, in_a_callback])
def test_losses_that_print_alike_do_not_share_code(hidden):
    def model(k):
        inner = hidden(k)
        return gb.Model.from_loss(lambda t, row: inner(t[0]) * row["y"], {"y": np.ones(5)}, [0])

    model(1.0)
    with pytest.raises(gb.GenbootError, match="not finite"):
        model(np.nan)


STRICT = {
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
    "jax_default_matmul_precision": "bfloat16",
    "jax_debug_nans": True,
    "jax_debug_infs": True,
    "jax_disable_jit": True,
    "jax_check_tracer_leaks": True,
    "jax_transfer_guard": "disallow_explicit",
    "jax_enable_x64": True,
}


def test_the_users_settings_change_nothing_and_are_left_alone():
    X, y = regression("poisson", 40, 2)

    def loss(theta, row):
        linear = (row["x"][None] * theta).sum()
        return jnp.exp(linear) - row["y"] * linear

    def draws():
        xla._kept.clear()
        custom = gb.Model.from_loss(loss, {"x": X, "y": y.astype(int)}, np.zeros(2))
        with quietly():
            generator = gb.train(model_of("poisson", 40, 2), architecture="mlp", max_steps=1, rng=0)
            return gb.bootstrap(custom, 5000, rng=0, n_jobs=2).draws, generator.history.to_numpy()

    expected, before = draws(), {name: jax.config.values[name] for name in STRICT}
    try:
        for name, value in STRICT.items():
            jax.config.update(name, value)
        np.testing.assert_equal(draws(), expected)
        assert {name: jax.config.values[name] for name in STRICT} == STRICT
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def test_a_loss_with_its_own_derivative_is_differentiated_by_one_thread_at_a_time():
    """JAX shares such a rule's working state between threads, as it does for `jnp.logaddexp`."""

    @jax.custom_jvp
    def square(x):
        return x * x

    @square.defjvp
    def slow_rule(primals, tangents):
        time.sleep(0.3)
        return primals[0] ** 2, 2 * primals[0] * tangents[0]

    rows, x = jax.vmap(jax.jit(square)), np.array([3.0])
    backward = xla.compiled(lambda x: jax.grad(lambda at: rows(at).sum())(x))
    forward = xla.compiled(lambda x: jax.jvp(rows, (x,), (x / x,))[1])
    for future in backward.executable(x), forward.executable(x):
        future.result()
    assert backward(x) == forward(x) == 6
