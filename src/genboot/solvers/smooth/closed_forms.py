"""The slopes and curvatures of the commonest losses, for arrays and for `lanes` alike.

With these a job needs no JAX code compiled. Tests hold them to JAX's derivatives of the losses.
"""

from typing import Any

from numba.extending import register_jitable

from genboot import families
from genboot.families import LinearFamily
from genboot.lanes import exp, mills_ratio, where

GAUSSIAN, BINOMIAL, POISSON, GAMMA, TWEEDIE, HUBER, PROBIT, CLOGLOG = range(8)
_CODES: dict[Any, int] = {
    families.Binomial.loss: BINOMIAL,
    families.Poisson.loss: POISSON,
    families.Gamma.loss: GAMMA,
    families.Tweedie.loss: TWEEDIE,
    families.Huber.loss: HUBER,
    families.Probit.loss: PROBIT,
    families.ComplementaryLogLog.loss: CLOGLOG,
}
# The steepest slope of a row's log curvature, wherever that curvature counts. Huber's jumps.
STEEPNESS = {GAUSSIAN: 0, BINOMIAL: 1, POISSON: 1, GAMMA: 1, TWEEDIE: 1, PROBIT: 4, CLOGLOG: 12}
_PEAK = 0.3989422804014327  # of the normal density


def code_of(family: LinearFamily) -> int | None:
    """The code of this family's loss, or None if it has no closed form here."""
    return GAUSSIAN if family.quadratic else _CODES.get(type(family).loss)


@register_jitable(forceinline=True)
def slope_and_curvature(code: int, eta: float, linear: Any, y: Any) -> tuple[Any, Any]:
    """The loss's first two derivatives in the linear predictor."""
    if code == GAUSSIAN:
        return linear - y, 0 * linear + 1
    if code == BINOMIAL:
        odds = exp(-linear)
        chance = 1 / (1 + odds)
        other = odds * chance  # 1 − chance would lose its digits in one tail
        return (1 - y) * chance - y * other, chance * other
    if code == POISSON:
        mean = exp(linear)
        return mean - y, mean
    if code == GAMMA:
        ratio = y * exp(-linear)
        return 1 - ratio, ratio
    if code == TWEEDIE:
        rising, falling = exp((2 - eta) * linear), y * exp((1 - eta) * linear)
        return rising - falling, (2 - eta) * rising + (eta - 1) * falling
    if code == HUBER:
        excess = linear - y
        inside = excess * excess <= eta * eta
        return where(inside, excess, where(excess > 0, eta, -eta)), inside * 1.0
    if code == PROBIT:  # φ/Φ for the likely outcome, and for the surprising one
        sign, surprise = where(linear > 0, 1.0, -1.0), where(linear > 0, 1 - y, y)
        size, density = sign * linear, _PEAK * exp(-0.5 * linear * linear)
        ratio = mills_ratio(size)
        near, far = density / (1 - density * ratio), 1 / ratio
        likely, unlikely = (1 - surprise) * near, surprise * far
        return sign * (unlikely - likely), unlikely * (far - size) + likely * (near + size)
    # An event's slope is `h / (exp(h) − 1)` for the hazard h, with a series where h is small.
    hazard = exp(linear)
    h = where(hazard > 50, 50.0, hazard)
    series = h * (0.5 + h * (1 / 12 - h * h * (1 / 720 - h * h / 30240)))
    slope = where(h > 0.1, h / (exp(h) - 1), 1 - h + series)
    curvature = slope * where(h > 0.1, slope + h - 1, series)
    return (1 - y) * hazard - y * slope, (1 - y) * hazard + y * curvature
