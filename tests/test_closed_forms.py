"""The written-out derivatives, held to JAX's, and the lanes' arithmetic, held to NumPy's."""

import jax
import numpy as np
import pytest
from numba import njit
from scipy import stats

from genboot import families, xla
from genboot.arrays import aligned_empty
from genboot.lanes import WIDTH, any_of, as_lanes, exp, filled, mills_ratio, where
from genboot.solvers.smooth.closed_forms import code_of, slope_and_curvature

LINEAR = np.linspace(-12, 12, 8 * WIDTH).astype(np.float32).astype(float)
SHARES, AMOUNTS = np.resize([0, 1, 0.25], len(LINEAR)), np.resize([0, 1, 7.5], len(LINEAR))
CASES = [
    (families.Gaussian(), AMOUNTS),
    (families.Binomial(), SHARES),
    (families.Probit(), SHARES),
    (families.ComplementaryLogLog(), SHARES),
    (families.Poisson(), AMOUNTS),
    (families.Gamma(), AMOUNTS + 0.5),
    (families.Tweedie(1.25), AMOUNTS),
    (families.Huber(2.0), AMOUNTS),
]


def in_lanes(*rows):
    table = aligned_empty((np.size(rows) // WIDTH, WIDTH), np.float32)
    table[:] = np.reshape(rows, table.shape)
    return table


@njit
def replace_by_derivatives(code, eta, linear, y):
    first, second = as_lanes(linear), as_lanes(y)
    for i in range(len(linear)):
        first[i], second[i] = slope_and_curvature(code, eta, first[i], second[i])


@pytest.mark.parametrize(("family", "y"), CASES, ids=[family.name for family, _ in CASES])
def test_slopes_and_curvatures_match_jax(family, y):
    code, eta = code_of(family), float(family.eta or 0)
    slope = jax.grad(lambda linear, y: family.loss(linear, y, eta))
    with xla.settings():
        both = jax.jit(jax.vmap(jax.value_and_grad(slope)))
        expected = np.array(both(LINEAR, y))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(slope_and_curvature(code, eta, LINEAR, y), expected, 1e-9, 1e-13)
    slopes, curvatures = in_lanes(LINEAR), in_lanes(y)
    replace_by_derivatives(code, eta, slopes, curvatures)
    np.testing.assert_allclose(slopes.ravel(), expected[0], 2e-6, 2e-6)
    np.testing.assert_allclose(curvatures.ravel(), expected[1], 1e-4, 1e-6)


def test_a_subclass_with_its_own_loss_has_no_closed_form():
    class Doubled(families.Poisson, register=False):
        def loss(self, linear, y, eta):
            return 2 * super().loss(linear, y, eta)

    assert code_of(Doubled()) is None


@njit
def operate(table):
    rows = as_lanes(table)
    x, y = rows[0], rows[1]
    rows[0], rows[1] = (2 - x) * y / 3 + -x, where(x > y, min(x, 1), y <= 0.5)
    rows[2], rows[3] = exp(rows[2]), mills_ratio(rows[3])
    return any_of(x > 100), any_of(x <= table[4, 0]), any_of(filled(0))


def test_lanes_compute_what_numpy_does():
    x, y = np.random.default_rng(0).normal(size=(2, WIDTH)).astype(np.float32) * 2
    powers = np.r_[-1e30, np.linspace(-60, 60, WIDTH - 2), np.inf].astype(np.float32)
    sizes = np.r_[0, np.geomspace(1e-3, 30, WIDTH - 1)]
    table = in_lanes(x, y, powers, sizes, np.full(WIDTH, x.min()))
    assert operate(table) == (False, True, False)
    np.testing.assert_allclose(table[0], (2 - x) * y / 3 - x, atol=1e-6)
    np.testing.assert_array_equal(table[1], np.where(x > y, np.minimum(x, 1), y <= 0.5))
    np.testing.assert_allclose(table[2], np.exp(powers.clip(-60, 60).astype(float)), 5e-6)
    np.testing.assert_allclose(table[3], stats.norm.sf(sizes) / stats.norm.pdf(sizes), 1e-6)
