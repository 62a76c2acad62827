"""The arithmetic of an L-BFGS step (Nocedal 1980), which JAX and Numba share."""

from typing import Any

from numba.extending import register_jitable

MAX_ITERATIONS = 100
LEAST_CURVATURE = 0.01  # separation takes a replicate's curvature towards 0


@register_jitable(forceinline=True)
def secant_step(
    weight: Any,
    weight0: Any,
    sg: Any,
    yg: Any,
    s0g: Any,
    y0g: Any,
    yy: Any,
    s0y: Any,
    y0y: Any,
    y0y0: Any,
) -> tuple[Any, Any, Any, Any]:
    """The two-loop recursion for two remembered steps, written on inner products.

    The letters are the usual ones: moves s, and changes y in the gradient g, the older with 0.
    Each weight is `1 / sᵀy`. For the result (a, b, c, d) the next move is
    `a·y + b·y0 − c·s0 − d·s − g`.
    """
    on_y = weight * sg
    on_y0 = weight0 * (s0g - on_y * s0y)
    on_s0 = on_y0 - weight0 * (y0g - on_y * y0y - on_y0 * y0y0)
    return on_y, on_y0, on_s0, on_y - weight * (yg - on_y * yy - on_y0 * y0y + on_s0 * s0y)
