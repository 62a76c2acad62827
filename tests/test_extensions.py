"""A new family, penalty or scheme is one class, written with public names alone."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.special import log_ndtr
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.stats import expectile, norm
from simulated import regression

import genboot as gb
from genboot.families import Binomial, Gaussian, LinearFamily
from genboot.weights.schemes import Scheme


class Probit(Binomial):
    """It keeps its parent's name, so only its class tells it from the logit."""

    def loss(self, linear, y, eta):
        log_cdf = norm.logcdf if isinstance(linear, np.ndarray) else log_ndtr
        return -y * log_cdf(linear) - (1 - y) * log_cdf(-linear)

    def mean(self, linear):
        return norm.cdf(linear)


class LogGaussian(Gaussian):
    def loss(self, linear, y, eta):
        return (y - linear.__array_namespace__().exp(linear)) ** 2 / 2

    def mean(self, linear):
        return np.exp(linear)


class Euclidean(gb.Penalty):
    """The group lasso with one group."""

    def value(self, theta):
        return jnp.linalg.norm(theta)

    def prox(self, theta, step):
        return theta * jnp.maximum(1 - step / jnp.maximum(jnp.linalg.norm(theta), 1e-300), 0)


class NonNegative(gb.Penalty):
    separable = True

    def value(self, theta):
        return jnp.where((theta < 0).any(), jnp.inf, 0.0)

    def prox(self, theta, step):
        return jnp.maximum(theta, 0)


@dataclass(frozen=True)
class HalfOrMore(Scheme):
    name = "half-or-more"
    skewness = 1.5
    drops_units = False

    def draw(self, rng, units, size):
        return np.where(rng.random((size, units.count)) < 0.2, 3.0, 0.5)


def probit_gradient(model, theta, weights):
    peer = sm.Probit(model.response, model.design())
    return -weights @ peer.score_obs(theta) / weights.sum()


def spreads(model, weights):
    """The intercept's is 0, so it is free."""
    X = model.design()
    return np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))


def assert_kkt(gradient, theta, spread, lam, l1_ratio, atol=1e-7):
    gradient = gradient + lam * (1 - l1_ratio) * spread**2 * theta
    bound = lam * l1_ratio * spread
    expected = np.where(theta == 0, gradient.clip(-bound, bound), -bound * np.sign(theta))
    assert_allclose(gradient, expected, atol=atol)


def test_a_new_link_matches_statsmodels():
    X, y = regression("binomial", 300, 3)
    model, peer = gb.Model.from_arrays(X, y, Probit()), sm.Probit(y, sm.add_constant(X)).fit(disp=0)
    assert_allclose(gb.solve(model), peer.params, atol=1e-7)
    boot = gb.bootstrap(model, 2000, rng=0)
    assert_allclose(boot.standard_error, peer.bse, rtol=0.15)
    assert_allclose(boot.predict(X[:3]).estimate, peer.predict()[:3], atol=1e-7)

    folds, errors = np.arange(300) % 3, []
    for fold in range(3):
        held, design = folds == fold, sm.add_constant(X)
        fit = sm.Probit(y[~held], design[~held]).fit(disp=0)
        errors.append(-2 * sm.Probit(y[held], design[held]).loglike(fit.params))
    assert_allclose(gb.cross_validate(model, folds=folds).mean, sum(errors) / 300, rtol=1e-6)


@pytest.mark.parametrize(("penalty", "l1_ratio"), [("ridge", 0), ("lasso", 1)])
def test_a_new_link_takes_a_penalty(penalty, l1_ratio):
    X, y = regression("binomial", 200, 5)
    model = gb.Model.from_arrays(X * [1, 100, 1, 0.01, 1], y, Probit(), penalty=penalty, lam=0.04)
    boot = gb.bootstrap(model, 20, rng=0)
    weights = boot.weights(range(20))
    fits = gb.solve(model, weights)
    for w, theta in zip(weights, fits, strict=True):
        assert_kkt(probit_gradient(model, theta, w), theta, spreads(model, w), 0.04, l1_ratio, 1e-6)
    assert (np.abs(boot.draws - fits) <= 1e-3 * fits.std(axis=0)).all()
    assert (fits == 0).any() == (penalty == "lasso")

    folds, ones, errors = np.arange(200) % 2, np.ones(200), 0
    cv = gb.cross_validate(model, [0.3, 0.03, 0.003], folds)
    for held in (folds == 0, folds == 1):
        peer = sm.Probit(y[held], model.design()[held])
        errors -= np.array([peer.loglike(fit) for fit in gb.solve(model, ~held, cv.lambdas)])
    assert_allclose(cv.mean, errors / 100, rtol=1e-6)
    for lam, theta in zip(cv.lambdas, cv.path, strict=True):
        gradient = probit_gradient(model, theta, ones)
        assert_kkt(gradient, theta, spreads(model, ones), lam, l1_ratio, 1e-6)


def test_a_subclass_of_least_squares_is_not_taken_for_it():
    X, y = regression("gamma", 200, 2)
    family = sm.families.Gaussian(sm.families.links.Log())
    peer = sm.GLM(1000 * y, sm.add_constant(X), family).fit(tol=1e-14, tol_criterion="params")
    model = gb.Model.from_arrays(X, 1000 * y, LogGaussian())
    boot = gb.bootstrap(model, 10, rng=0)
    assert_allclose(boot.estimate, peer.params, atol=1e-6)
    assert_allclose(boot.draws, gb.solve(model, boot.weights(range(10))), atol=1e-3)


def test_a_new_loss_that_is_not_smooth_is_not_taken_for_a_quantile():
    class Insensitive(gb.Quantile):
        def loss(self, linear, y, eta):
            return (abs(y - linear) - eta).clip(0)

    with pytest.raises(gb.GenbootError, match=r"No solver.*gb\.Quantile's own"):
        gb.solve(gb.Model.from_arrays(*regression(), Insensitive()))


def test_two_instances_of_a_family_keep_their_own_settings():
    class Expectile(LinearFamily):
        name = "expectile"

        def __init__(self, level):
            self.level = level

        def loss(self, linear, y, eta):
            return abs(self.level - (y < linear)) * (y - linear) ** 2

    y = regression()[1]
    for level in (0.1, 0.9):
        fit = gb.solve(gb.Model("y ~ 1", {"y": y}, Expectile(level)))
        assert_allclose(fit, expectile(y, level), atol=1e-7)


def test_a_new_eta_varies_beside_lambda():
    @dataclass(frozen=True)
    class Expectile(gb.Quantile):
        smooth = True

        def loss(self, linear, y, eta):
            return abs(eta - (y < linear)) * (y - linear) ** 2

    X, y = regression(n=150, p=3)
    model = gb.Model.from_arrays(X, y, Expectile(), penalty="lasso")
    lambdas, etas = [0.02, 0.2], [0.2, 0.9]
    for lam, row in zip(lambdas, gb.solve(model, lam=np.c_[lambdas], eta=etas), strict=True):
        for eta, theta in zip(etas, row, strict=True):
            residuals = y - model.design() @ theta
            gradient = -2 * (abs(eta - (residuals < 0)) * residuals) @ model.design() / 150
            assert_kkt(gradient, theta, spreads(model, np.ones(150)), lam, 1)
    assert_allclose(gb.bootstrap(model, 5, lam=0.2, eta=0.9, rng=0).estimate, theta, atol=1e-7)


def test_a_new_penalty_meets_its_optimality_conditions():
    X, y = regression(n=120, p=4)
    model = gb.Model.from_arrays(X * [1, 30, 1, 0.1], y + 50, penalty=Euclidean(), lam=0.2)
    design, boot = model.design(), gb.bootstrap(model, 20, rng=0)
    for w, theta in zip(boot.weights(range(20)), boot.draws, strict=True):
        slopes = (w * (model.response - design @ theta)) @ design / 120
        assert_allclose(slopes, np.r_[0, 0.2 * theta[1:] / np.linalg.norm(theta[1:])], atol=1e-6)

    cv = gb.cross_validate(model, folds=3, rng=0)
    top = np.linalg.norm((y - y.mean()) @ design[:, 1:] / 120)
    assert_allclose(cv.lambdas[0], top, rtol=1e-4)
    assert [bool(path[1:].any()) for path in cv.path[:2]] == [False, True]
    assert_allclose(gb.solve(model, lam=2 * top), [y.mean() + 50, 0, 0, 0, 0], atol=1e-9)


def test_a_constraint_is_a_penalty(tmp_path):
    X, y = regression(n=80, p=6)
    model = gb.Model.from_arrays(X, y, intercept=False, penalty=NonNegative(), lam=1)
    boot = gb.bootstrap(model, 10, rng=0)
    for root, theta in zip(np.sqrt(boot.weights(range(10))), boot.draws, strict=True):
        assert_allclose(theta, nnls(X * root[:, None], y * root)[0], atol=1e-7)
    boot.save(tmp_path / "boot")
    assert len(gb.load(tmp_path / "boot", model).extend(5).draws) == 15
    with pytest.raises(gb.GenbootError, match="fingerprints differ"):
        gb.load(tmp_path / "boot", model.replace(penalty=Euclidean()))


def test_a_penalty_in_numpy_is_refused_with_the_remedy():
    class Plain(Euclidean):
        def prox(self, theta, step):
            return np.maximum(theta, 0)

    with pytest.raises(gb.GenbootError, match=r"jax\.numpy"):
        gb.solve(gb.Model.from_arrays(*regression(), penalty=Plain(), lam=1))


def test_a_new_scheme_serves_every_procedure():
    X, y = regression(n=200, p=2)
    model = gb.Model.from_arrays(X, y)
    boot = gb.bootstrap(model, 4000, weights="half-or-more", rng=0)
    weights, design = boot.weights([0])[0], sm.add_constant(X)
    assert set(weights) == {0.5, 3}
    assert_allclose(gb.solve(model, weights), sm.WLS(y, design, weights).fit().params, atol=1e-9)
    assert_allclose(boot.standard_error, sm.OLS(y, design).fit().HC0_se, rtol=0.06)
    cv = gb.cross_validate(model, n_resamples=200, weights=HalfOrMore(), rng=0)
    assert cv.band().lower.item() < cv.mean[0] < cv.band().upper.item()
