"""Counts that vary more than Poisson counts do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import prod
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.families.base import refuse_values
from genboot.families.glm import Poisson
from genboot.families.vector import RowParts, VectorFamily

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STEPS = 6


@dataclass(frozen=True)
class NegativeBinomial(VectorFamily):
    """The log link, with variance `μ + α μ²` and α by maximum likelihood (Lawless 1987).

    At α = 0 it is the Poisson model. Below 0 the loss goes on as a parabola, so its minimum is
    negative just where the estimate is 0, and the solver then takes the Poisson fit.
    """

    name = "negbin"
    own_terms = ("alpha",)
    n_bounded = 1
    at_bound = Poisson()
    row_cost = 3.5e-9

    def check_response(self, y: Array, name: str) -> None:
        refuse_values(y < 0, y, name, "A negative binomial response cannot be negative")

    def outcomes(self, y: Array) -> list[Array]:
        return [y > 0]

    def total(self, linear: Any, own: Any, y: Any, loaded: Any) -> Any:
        return (loaded * _differentiable_losses()(linear[:, 0], own, y)).sum(axis=-1)

    def row_parts(self, linear: Array, own: Array, y: Array, loaded: Any) -> RowParts:
        linear, step = linear[:, 0], 1e-7 * (np.abs(own) + 1 / (1 + y.max()))
        slopes = np.stack(_slopes(linear, own, y), axis=1)
        # A difference in α keeps seven digits where trigamma functions would cancel to none.
        across, last = (
            (np.stack(_slopes(linear, own + step, y), 1) - slopes).swapaxes(0, 1)
        ) / step
        return RowParts(
            np.vecdot(loaded, _losses(linear, own, y)),
            slopes * loaded[:, None],
            [np.stack([_linear_curvature(linear, own, y), across], axis=1) * loaded[:, None]],
            np.vecdot(loaded, last)[:, None, None],
        )

    def deviances(self, linear: Array, own: Array, y: Array) -> Array:
        """From a perfect Poisson fit, so that they compare with that family's."""
        return 2 * _losses(linear[..., 0, :].clip(-300, 300), own, y)

    def null_fit(self, design: Design, y: Array) -> tuple[Array, Array]:
        offset = np.zeros(len(y)) + design.offset
        exposure = np.exp(offset - offset.max())
        rate = (design.shares @ y) / (design.shares @ exposure)
        excess = design.shares @ ((y - rate * exposure) ** 2 - y)
        alpha = np.clip(excess / (design.shares @ (rate * exposure) ** 2), 0, 1)
        return np.array([np.log(rate) - offset.max()]), np.array([alpha])

    def contrasts(self, matrix: Array, y: Array) -> tuple[Array, Array]:
        rows, alpha = np.pad(-matrix, [(0, 0), (0, 1)]), np.eye(matrix.shape[1] + 1)[-1]
        return np.vstack([rows, alpha]), np.append(np.arange(len(y)), y.argmax())

    def mean(self, linear: Array) -> Array:
        return np.exp(linear)

    mean_slope = mean


def _losses(linear: Any, signed: Any, y: Any) -> Any:
    """The negative log-likelihood in its saddle-point form (Loader 2000).

    The usual gamma functions cancel at large counts and at small α, and these terms do not.
    """
    xp = linear.__array_namespace__()
    alpha, below, mean, spread, shrink = _parts(linear, signed, y)
    residual = (y - mean) * shrink
    excess = xp.where(y > 0, (y - mean) / (xp.where(y > 0, mean, 1) * spread), 0)
    deviance = y * xp.log1p(excess) - residual * _log_ratio(alpha * residual, spread * shrink)
    deviance += _by_count(_gammas, alpha, y)
    return deviance + below * (y - (y - mean) ** 2 + below * _curvature(mean, y)) / 2


def _slopes(linear: Any, signed: Any, y: Any) -> tuple[Any, Any]:
    """The derivatives of `_losses` in the linear predictor and in α."""
    alpha, below, mean, spread, shrink = _parts(linear, signed, y)
    residual, gammas = (y - mean) * shrink, _by_count(_gamma_slopes, alpha, y)
    by_alpha = gammas - residual**2 * _log_remainder(alpha * residual, spread * shrink)
    by_linear = below * mean * (y - mean + below * mean / 2) - residual
    return by_linear, by_alpha + below * _curvature(mean, y)


def _gammas(alpha: Any, y: Any) -> Any:
    """The part of the loss that does not depend on the mean."""
    xp, spread = alpha.__array_namespace__(), 1 + alpha * y
    errors = _stirling_error(xp.concat([alpha, alpha / spread], axis=-1))
    return xp.log(spread) / 2 + errors[..., :1] - errors[..., 1:]


def _gamma_slopes(alpha: Any, y: Any) -> Any:
    xp, inverse = alpha.__array_namespace__(), 1 / (1 + alpha * y)
    errors = _stirling_slope(xp.concat([alpha, alpha * inverse], axis=-1))
    return errors[..., :1] + (y / 2 - errors[..., 1:] * inverse) * inverse


def _by_count(function: Callable[[Any, Any], Any], alpha: Any, y: Any) -> Any:
    """NumPy, unlike compiled code, can work on the few distinct counts alone."""
    if not isinstance(alpha, np.ndarray):
        return function(alpha, y)
    counts = np.unique(y)
    return function(alpha, counts).take(counts.searchsorted(y), axis=-1)


def _linear_curvature(linear: Any, signed: Any, y: Any) -> Any:
    _, below, mean, spread, shrink = _parts(linear, signed, y)
    return mean * (spread * shrink**2 + below * (y - 2 * mean + below * mean))


@cache
def _differentiable_losses() -> Any:
    """JAX's own derivatives of these formulas take several times as long to compile and to run."""
    import jax

    losses, slopes = jax.custom_jvp(_losses), jax.custom_jvp(_slopes)

    @losses.defjvp
    def first(point: Any, moves: Any) -> Any:
        by_linear, by_alpha = slopes(*point)
        return losses(*point), by_linear * moves[0] + by_alpha * moves[1]

    @slopes.defjvp
    def second(point: Any, moves: Any) -> Any:
        linear, alpha, y = point
        found, (across, last) = jax.jvp(lambda at: _slopes(linear, at, y), (alpha,), (alpha**0,))
        twice = _linear_curvature(*point)
        return found, (twice * moves[0] + across * moves[1], across * moves[0] + last * moves[1])

    return losses


def _parts(linear: Any, signed: Any, y: Any) -> tuple[Any, ...]:
    """α above 0, α below 0, μ, `1 + α y` and `1 / (1 + α μ)`."""
    xp = linear.__array_namespace__()
    alpha, below = xp.where(signed > 0, signed, 0), xp.where(signed > 0, 0, signed)
    mean = xp.exp(linear)
    return alpha, below, mean, 1 + alpha * y, 1 / (1 + alpha * mean)


def _curvature(mean: Any, y: Any) -> Any:
    """Of the parabola. The second term keeps it bounded for a response between 0 and 1."""
    return (mean**2 + y * (1 - y) * (y < 1)) / 2


def _log_remainder(x: Any, one_plus: Any) -> Any:
    """`(x − log(1 + x)) / x²`. Near 0 it is a series in `x / (2 + x)`, which keeps its digits."""
    xp, n_terms = x.__array_namespace__(), 7 if x.dtype == float else 3
    small = xp.abs(x) < 0.2
    inverse = 1 / xp.where(small, 2 + x, x)
    series = _polynomial([2 / (2 * j + 3) for j in range(n_terms)], (x * inverse) ** 2)
    return inverse * xp.where(small, 1 - x * inverse**2 * series, 1 - xp.log(one_plus) * inverse)


def _log_ratio(x: Any, one_plus: Any) -> Any:
    """`log(1 + x) / x`."""
    xp, tiny = x.__array_namespace__(), abs(x) < 1e-30
    return xp.where(tiny, 1, xp.where(x < -0.5, xp.log(one_plus), xp.log1p(x)) / (x + tiny))


def _stirling_error(u: Any) -> Any:
    """`log Γ(z)` less Stirling's formula, at `z = 1/u`. The series is taken some steps past z."""
    grown = 1 + _STEPS * u
    series = u / grown * _polynomial(_STIRLING, (u / grown) ** 2)
    shift = _log_ratio(_STEPS * u, grown) * (grown - u / 2)
    product = prod(1 + j * u for j in range(1, _STEPS))
    return series + _STEPS * (shift - 1) - u.__array_namespace__().log(product)


def _stirling_slope(u: Any) -> Any:
    """The derivative of `_stirling_error`. Each division is a kernel for XLA to compile."""
    steps = _STEPS if u.dtype == float else 3
    shrink = 1 / (1 + steps * u)
    terms = [(2 * j + 1) * term for j, term in enumerate(_STIRLING)]
    series = shrink * (shrink * _polynomial(terms, (u * shrink) ** 2) - steps / 2)
    product = np.poly(-np.arange(1, steps)).tolist()  # of `1 + j u`, from the lowest power
    derivative = [power * term for power, term in enumerate(product)][1:]
    fractions = _polynomial(derivative, u) / _polynomial(product, u)
    return series + steps**2 * _log_remainder(steps * u, 1 + steps * u) - fractions


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1])
