"""The slopes and curvatures of the commonest losses, for arrays and for `lanes` alike.

With these a job needs no JAX code compiled. Tests hold them to JAX's derivatives of the losses.
"""

from typing import Any

from numba.extending import register_jitable

from genboot.families import Binomial, Gamma, LinearFamily, Poisson
from genboot.lanes import exp

GAUSSIAN, BINOMIAL, POISSON, GAMMA = range(4)
_CODES: dict[Any, int] = {Binomial.loss: BINOMIAL, Poisson.loss: POISSON, Gamma.loss: GAMMA}


def code_of(family: LinearFamily) -> int | None:
    """The code of this family's loss, or None if it has no closed form here."""
    return GAUSSIAN if family.quadratic else _CODES.get(type(family).loss)


@register_jitable(forceinline=True)
def slope_and_curvature(code: int, linear: Any, y: Any) -> tuple[Any, Any]:
    """The loss's first two derivatives in the linear predictor."""
    if code == GAUSSIAN:
        return linear - y, 0 * linear + 1
    power = exp(linear if code == POISSON else -linear)
    if code == POISSON:
        return power - y, power
    if code == GAMMA:
        return 1 - y * power, y * power
    chance = 1 / (1 + power)
    other = power * chance  # 1 − chance would lose its digits in one tail
    return (1 - y) * chance - y * other, chance * other
